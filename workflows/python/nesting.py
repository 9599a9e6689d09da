"""Runs a sandboxed script inside a Python workflow, which forwards the script's calls as its own."""

import asyncio
from functools import partial
from queue import SimpleQueue

from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.ports import Engine, Script
from ...protocol.scripts import Boot, Call, Delivery, Fault, Returned, ScriptGone, ScriptReport, Source, Threw
from .bridge import PHASE, Bridge
from .errors import WorkflowError

_TOO_DEEP = Fault(
    "NESTED_TOO_DEEP", "A nested workflow cannot start another: workflows nest one level deep.", fatal=True
)


class Nesting:
    def __init__(self, engine: Engine, boot: Boot) -> None:
        self._engine = engine
        self._boot = boot
        self._scripts: set[Script] = set()

    def close(self) -> None:
        """Any thread may call it."""
        for script in self._scripts.copy():
            script.close()

    async def run(self, line: Bridge, source: Source, args: Json) -> Json:
        reports, replies = SimpleQueue[ScriptReport](), asyncio.Queue[Delivery]()
        boot = replace(self._boot, source=source, args=args, budget=line.budget)
        script = self._engine.start(boot, reports.put)
        self._scripts.add(script)
        report: ScriptReport | None = None
        faults: list[Fault] = []
        owed = 0

        def answered(call: int, reply: asyncio.Future[Delivery]) -> None:
            replies.put_nowait(replace(reply.result(), call=call))

        try:
            # This blocks on purpose: the workflow's step must not end before the script's does.
            while not isinstance(report := reports.get(), ScriptGone):
                for output in report.outputs:
                    if not isinstance(output, Call):
                        line.note(output)
                        continue
                    owed += 1
                    if output.op == "load":
                        replies.put_nowait(Delivery(output.id, line.budget, fault=_TOO_DEEP))
                    else:
                        phase = output.phase or PHASE.get()
                        reply = line.send(output.op, bytes(output.payload), phase, output.ignored)
                        reply.add_done_callback(partial(answered, output.id))
                if isinstance(report.ended, Returned):
                    return report.ended.value
                if report.ended:
                    raise _error(report.ended, faults)
                if not owed:
                    stuck = f"{source.file}: the script waits on a promise that nothing will settle."
                    raise WorkflowError("NESTED_FAILED", stuck, fatal=True)
                delivery = await replies.get()
                owed -= 1
                faults += [delivery.fault] if delivery.fault else []
                script.deliver([delivery])
            raise WorkflowError("NESTED_FAILED", report.reason or "The run is ending.", fatal=True)
        finally:
            script.close()
            while not isinstance(report, ScriptGone):
                report = reports.get()
            self._scripts.discard(script)


def _error(threw: Threw, faults: list[Fault]) -> WorkflowError:
    """The nested script's error. If it is one of the `faults` that it was given, it keeps its code."""
    code = threw.origin and threw.origin.code
    cause = next((fault for fault in reversed(faults) if fault.code == code), None)
    return WorkflowError(cause.code if cause else "NESTED_FAILED", threw.error, bool(cause and cause.fatal))
