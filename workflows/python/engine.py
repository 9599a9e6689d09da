"""The `Script` port for trusted Python: one thread for each workflow, driven from reply to reply."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from msgspec import UNSET

from ...protocol.base import Json
from ...protocol.ports import Engine
from ...protocol.script_events import Unhandled
from ...protocol.scripts import Boot, Delivery, Fault, Returned, ScriptGone, ScriptReport, Source, Step, Threw
from .bridge import Bridge, OutputModels, as_data
from .errors import Places, WorkflowError
from .functions import accepts
from .loop import Loop, new_loop
from .models import typed_args
from .nesting import Nesting
from .workflow import Workflow

log = logging.getLogger("callboard")

_FIRST_LOOK_SECONDS = 0.001
_LONGEST_LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class Program:
    file: str
    """The file name in its code objects."""
    load: Callable[[], Callable[..., Any]]
    """Gives the entry point. Called on the workflow's thread."""


def _module_name() -> str:
    return f"callboard_workflow_{threading.get_ident()}"


def execute(source: Source) -> Callable[..., Any]:
    """Run the stored text's top level in a namespace of its own, and give its `run`."""
    # Dataclasses and validators look their module up by name, to read their type hints.
    module = sys.modules[_module_name()] = ModuleType(_module_name())
    module.__file__ = source.path
    names = vars(module)
    exec(compile(source.text, source.file, "exec", dont_inherit=True), names)
    if not callable(run := names.get("run")):
        raise WorkflowError("NO_ENTRY_POINT", "The file must define `async def run(wf, args)`.", fatal=True)
    return run


class PythonScript:
    """Runs a Python workflow on its own thread. Any thread may call the public methods.

    Reports go through the `io` loop, so that none is sent after `ScriptGone`.
    """

    def __init__(
        self,
        program: Program,
        boot: Boot,
        report: Callable[[ScriptReport], None],
        io: asyncio.AbstractEventLoop,
        sandbox: Engine,
        grace_seconds: float,
    ) -> None:
        self._program = program
        self._boot = boot
        self._report = report
        self._io = io
        self._grace_seconds = grace_seconds
        self._places = Places(program.file)
        self._nesting = Nesting(sandbox, boot)
        self._inbox = SimpleQueue[Sequence[Delivery] | Fault | None]()
        self._closed = self._leaving = self._told_end = False
        self.output_models: OutputModels = {}
        self._ended: Returned | Threw | None = None
        self._thread = threading.Thread(target=self._live, name=f"callboard-{boot.source.name}", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            self._on_io(
                self._leave, ScriptGone(f"{program.file}: the workflow's thread could not start: {error}.")
            )

    def deliver(self, deliveries: Sequence[Delivery]) -> None:
        self._inbox.put(deliveries)

    def abort(self, fault: Fault) -> None:
        self._inbox.put(fault)

    def close(self) -> None:
        self._on_io(self._leave, ScriptGone())

    def _on_io(self, method: Callable[..., None], argument: object) -> None:
        # An abandoned workflow may outlive the loop.
        with suppress(RuntimeError):
            self._io.call_soon_threadsafe(method, argument)

    # On the I/O loop.

    def _pass_on(self, step: Step) -> None:
        if not self._leaving:
            self._report(step)

    def _leave(self, gone: ScriptGone) -> None:
        if not self._leaving:
            self._leaving = self._closed = True
            self._inbox.put(None)
            self._nesting.close()
            self._await_thread(gone, self._io.time() + self._grace_seconds, _FIRST_LOOK_SECONDS)

    def _await_thread(self, gone: ScriptGone, deadline: float, pause: float) -> None:
        if self._thread.is_alive():
            if self._io.time() < deadline:
                longer = min(pause * 2, _LONGEST_LOOK_SECONDS)
                self._io.call_later(pause, self._await_thread, gone, deadline, longer)
                return
            self._nesting.close()
            log.warning(
                "Abandoned the Python workflow %s (%s) of %s: its thread did not end within %g s.",
                self._boot.source.name,
                self._program.file,
                self._boot.run_id,
                self._grace_seconds,
            )
        self._report(gone)

    # On the workflow's thread.

    def _live(self) -> None:
        loop = new_loop(self._places, partial(self._inbox.put, None))
        with loop.running():
            try:
                gone = self._serve(loop, Bridge(loop, self._places, self._boot.budget, self.output_models))
            except BaseException as error:
                gone = ScriptGone(self._places.describe(error))
            self._on_io(self._leave, gone)
            loop.cancel_all()
        sys.modules.pop(_module_name(), None)

    def _serve(self, loop: Loop, line: Bridge) -> ScriptGone:
        """Give the workflow its replies until it is closed, or cannot go on."""
        settle = partial(loop.settle, lambda: self._closed or loop.breach is not None)
        main = loop.create_task(self._main(line))
        request: Sequence[Delivery] | Fault | None = ()
        settle()
        while request is not None and not self._closed:
            if isinstance(request, Fault):
                line.abort(request)
                settle()
            else:
                for delivery in request:
                    if not (loop.breach or line.settle(delivery)):
                        return ScriptGone(f"Call {delivery.call} is not pending.", diverged=True)
                    settle()
            self._step(loop, line, main, aborted=isinstance(request, Fault))
            request = None if loop.breach else self._inbox.get()
        return ScriptGone(loop.breach)

    def _step(self, loop: Loop, line: Bridge, main: asyncio.Task[None], aborted: bool) -> None:
        ended = Threw(loop.breach) if loop.breach else self._ended
        if not line.pending:
            for error in loop.unseen_errors():
                line.note(Unhandled(self._places.describe(error)))
            ended = ended or Threw(
                f"{self._places.waiting_at(main.get_coro())}: the workflow waits for something that is not a"
                " `wf` call, and none of its calls is pending."
            )
        step = Step(line.delivered, line.take_outputs(), None if self._told_end else ended, aborted)
        self._told_end = self._told_end or ended is not None
        self._on_io(self._pass_on, step)

    async def _main(self, line: Bridge) -> None:
        try:
            function = self._program.load()
            wf = Workflow(line, self._nesting, self._boot.run_id, self._args())
            result = await (
                function(wf, typed_args(function, self._args())) if accepts(function, 2) else function(wf)
            )
            self._ended = Returned(as_data(result, "The result"))
        except BaseException as error:
            self._ended = Threw(self._places.describe(error))

    def _args(self) -> Json:
        return {} if self._boot.args is UNSET else as_data(self._boot.args, "The args")
