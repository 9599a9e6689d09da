"""Drives the script engine by hand, in the place of a Run."""

import asyncio
import functools
import queue
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

import msgspec
from msgspec import UNSET

from callboard.protocol.script_events import ScriptEvent
from callboard.protocol.scripts import (
    Boot,
    Budget,
    Call,
    Delivery,
    Fault,
    Returned,
    ScriptGone,
    ScriptReport,
    Source,
    Step,
    Threw,
)
from callboard.protocol.tasks import TaskResult, TaskStatus
from callboard.sandbox.quickjs_worker.engine import QuickJsEngine

PATIENCE = 60
NO_BUDGET = Budget()

Answer = Callable[[Call], Any]
"""Gives a call's value, or a `Fault`."""


@functools.cache
def io_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="script-driver-io", daemon=True).start()
    return loop


def dialect(text: str, name: str = "audit") -> Source:
    return Source(name, f"{name}.js", text, "dialect")


def wf(body: str, name: str = "audit") -> Source:
    """A script whose `run` has this body, starting on line 1."""
    return Source(name, f"{name}.js", f"async function run(wf, args) {{ {body}\n}}", "wf")


def payload(call: Call) -> Any:
    return msgspec.json.decode(call.payload)


def task_result(text: str = "", status: TaskStatus = "completed", structured: Any = UNSET) -> TaskResult:
    return TaskResult("task-1", "task", status, text, 1, 2, 1, "executed", (), "child-1", structured)


def echo(call: Call) -> Any:
    """Answers with the prompt, which may ask for a failure: "failed", "stopped", "refused" or "fatal"."""
    prompt = payload(call)["prompt"]
    if prompt in ("refused", "fatal"):
        return Fault(prompt.upper(), f"It was {prompt}.", fatal=prompt == "fatal")
    return task_result(prompt, prompt if prompt in ("failed", "stopped") else "completed")


def loading(*sources: Source) -> Answer:
    """As `echo`, and knows these scripts by name and by file."""

    def answer(call: Call) -> Any:
        if call.op != "load":
            return echo(call)
        (target,) = payload(call).values()
        found = (source for source in sources if target in (source.name, source.file))
        return next(found, Fault("UNKNOWN_WORKFLOW", f"No workflow is named {target}."))

    return answer


class Driver:
    """A started script, and all that it has reported."""

    def __init__(
        self,
        source: Source | str,
        args: Any = UNSET,
        *,
        budget: Budget = NO_BUDGET,
        cpu_seconds: float = 20,
        memory_mb: int = 64,
    ) -> None:
        self.calls: list[Call] = []
        self.notes: list[ScriptEvent] = []
        self.pending: dict[int, Call] = {}
        self.ended: Returned | Threw | None = None
        self.gone: ScriptGone | None = None
        self.reports: queue.SimpleQueue[ScriptReport] = queue.SimpleQueue()
        source = dialect(source) if isinstance(source, str) else source
        boot = Boot(source, "run-1", budget, cpu_seconds, memory_mb, args)
        self.script = QuickJsEngine(io_loop()).start(boot, self.reports.put)
        self.first = self.next()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.script.close()
        self.wait_until_gone()

    def next(self) -> ScriptReport:
        report = self.reports.get(timeout=PATIENCE)
        if isinstance(report, ScriptGone):
            self.gone = report
            return report
        for output in report.outputs:
            if isinstance(output, Call):
                self.calls.append(output)
                self.pending[output.id] = output
            else:
                self.notes.append(output)
        if report.ended is not None:
            assert self.ended is None, "a script ends once"
            self.ended = report.ended
        return report

    def step(self) -> Step:
        report = self.next()
        assert isinstance(report, Step), report
        return report

    def wait_until_gone(self) -> ScriptGone:
        while self.gone is None:
            self.next()
        return self.gone

    def send(self, *calls: Call, answer: Answer = echo, budget: Budget = NO_BUDGET) -> None:
        """Deliver one batch, without waiting for its step."""
        values = [(call.id, answer(self.pending.pop(call.id))) for call in calls]
        self.script.deliver(
            [
                Delivery(id, budget, fault=value) if isinstance(value, Fault) else Delivery(id, budget, value)
                for id, value in values
            ]
        )

    def finish(self, answer: Answer = echo, *, backwards: bool = False) -> Self:
        """Answer all pending calls, batch after batch, until the script ends or is stuck."""
        while self.pending and self.ended is None and self.gone is None:
            calls = list(self.pending.values())
            self.send(*(reversed(calls) if backwards else calls), answer=answer)
            self.next()
        return self

    @property
    def value(self) -> Any:
        assert isinstance(self.ended, Returned), self.ended or self.gone
        return self.ended.value

    @property
    def error(self) -> str:
        assert isinstance(self.ended, Threw), self.ended or self.gone
        return self.ended.error


def run(
    source: Source | str, args: Any = UNSET, answer: Answer = echo, *, backwards: bool = False, **limits: Any
) -> Driver:
    """Run a script to its end, and close it."""
    with Driver(source, args, **limits) as driver:
        return driver.finish(answer, backwards=backwards)
