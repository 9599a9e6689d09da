"""`Player`: plays a run's script against what is stored, until it needs something new."""

import dataclasses
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from msgspec.structs import replace

from ...actors.core import effects as e
from ...actors.core.actor import now_ms
from ...actors.core.driver import Driver
from ...actors.core.opening import Opening
from ...actors.runs import effects as run_effects
from ...actors.runs.decisions import RunDecisions
from ...actors.runs.io import serve_script
from ...protocol.base import Message
from ...protocol.errors import CallboardError
from ...protocol.events import StoredEvent
from ...protocol.messages import Committed, IoDone
from ...protocol.ports import Script
from ...protocol.scripts import Delivery, Returned, ScriptGone
from ...protocol.settings import Settings
from ...protocol.views.snapshot import Snapshot, full_snapshot
from ...workflows.python.functions import Function, Functions
from ..scripts.engines import Engines
from ..scripts.loader import ScriptLoader


class Player:
    """An `EffectHandler` that grants no slot, so no child starts, and that stores no event."""

    def __init__(
        self, loader: ScriptLoader, opening: Opening, settings: Settings, function: Function | None = None
    ) -> None:
        """`function` is the workflow, if that is one."""
        self._launch = launch = replace(opening.launch, needs_approval=False)
        self._loader, self._now = loader, now_ms()
        opening = dataclasses.replace(opening, launch=launch, records_files=False)
        self._logic = RunDecisions(opening, settings, str(loader.root), self._now)
        functions = Functions()
        if function:
            functions.by_run[launch.run_id] = function
        self._engine = Engines(loader.io.loop, functions, None, settings, loader.root)
        self._enough: Callable[[], bool] = lambda: False
        self._inbox = SimpleQueue[Message]()
        self._script: Script | None = None
        self.checks: list[str] = []

    @property
    def returned(self) -> bool:
        return isinstance(self._logic.script.ended, Returned)

    def play(self, until: Callable[[], bool] = lambda: False) -> Snapshot:
        """Once `until` holds, the script gets no more replies."""
        logic, inbox, self._enough = self._logic, self._inbox, until
        driver = Driver(
            self._launch, logic, self, inbox.put, lambda _: None, lambda _: inbox.put(Committed())
        )
        try:
            while not inbox.empty() or (logic.script.phase == "running" and not logic.script.quiet):
                message = inbox.get()
                if isinstance(message, ScriptGone):
                    self._script = None
                driver.receive(message, self._now)
                if until() and self._script:
                    break
            return full_snapshot(logic.state, logic.admission.queued.values())
        finally:
            if self._script:
                self._script.close()
                while not isinstance(inbox.get(), ScriptGone):
                    pass

    def committed(self, records: Sequence[StoredEvent]) -> None:
        pass

    def deliver(self, deliveries: list[Delivery]) -> None:
        if self._script and not self._enough():
            self._script.deliver(deliveries)

    def carry_out(self, effect: e.Effect) -> None:
        loader, answer = self._loader, self._inbox.put
        match effect:
            case run_effects.StartScript(boot):
                self._script = self._engine.start(boot, answer)
            case e.StartIo(call, run_effects.Vet()):
                answer(IoDone(call, run_effects.Vetted()))
            case e.StartIo(call, run_effects.ValidateReused(asking, value)):
                problems = ""
                with suppress(CallboardError):
                    problems = loader.check(self._engine.validate(self._launch.run_id, asking, value))
                answer(IoDone(call, problems))
            case e.StartIo(_, run_effects.RunCheck(check)):
                self.checks.append(shlex.join(check.argv))
            case e.StartIo(call, run_effects.WriteArtifact()):
                answer(IoDone(call, "(not written in a dry run)"))
            case e.StartIo(call, request) if isinstance(request, run_effects.ScriptIoRequest):
                if isinstance(request, run_effects.ReadImages):
                    request = replace(request, keep=False)
                answer(loader.check(serve_script(loader, call, request, self._launch, self._logic.access)))
            case _:
                pass
