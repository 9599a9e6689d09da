"""The Run actor: a thin shell that journals what its decisions record, then carries out their effects."""

import threading
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, assert_never

import pykka

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.errors import StorageError
from ...protocol.events import Record
from ...protocol.launch import Launch
from ...protocol.ports import Script
from ...protocol.questions import Question
from ...protocol.scripts import Delivery, ScriptGone, ScriptReport
from ...protocol.snapshot import Snapshot
from ..child import Child
from ..stage import Description, StageActor, address_of
from ..wiring import Wiring
from . import effects as e
from .decisions import RunDecisions, RunMessage
from .errands import check, run_errand, sweep, vet
from .opening import Opening


class Observer(Protocol):
    """Follows one run from outside the actors. Called on the actors' thread, so it must not block."""

    def committed(self, records: Sequence[Record]) -> None: ...

    def asked(self, question: Question) -> None:
        """The host's approver is wanted."""
        ...

    def finished(self, outcome: Snapshot | StorageError) -> None: ...


class StartRun(Message, frozen=True):
    opening: Opening
    observer: Observer


class RunOver(Message, frozen=True):
    """The Run actor has stopped."""

    run_id: str
    outcome: Snapshot | StorageError | str
    """Text if the actor died, and so could not end its stream."""
    remains: tuple[threading.Event, ...]
    """Each is set once a child or the script is gone. After an orderly end, all are."""


class _Flush(Message, frozen=True):
    pass


class Run(StageActor):
    def __init__(
        self, wiring: Wiring, start: StartRun, semaphore: m.Address, journal: m.Address, supervisor: m.Address
    ) -> None:
        super().__init__(wiring.stage)
        self._wiring = wiring
        self._launch = launch = start.opening.launch
        self._observer = start.observer
        self._semaphore, self._journal, self._supervisor = semaphore, journal, supervisor
        self._logic = RunDecisions(start.opening, wiring.settings, str(wiring.root), _now())
        self._out = self._logic.out
        self._uncommitted: deque[Sequence[Record]] = deque()
        self._children: dict[str, pykka.ActorRef[Child]] = {}
        self._script: Script | None = None
        self._script_gone = threading.Event()
        self._errands: set[Future[Any]] = set()
        self._unstored: Launch | None = launch
        self._outcome: Snapshot | StorageError | None = None
        self._flush_due = True
        semaphore(m.Join(launch.run_id, self.address))
        self.address(_Flush())

    def on_receive(self, message: RunMessage | m.Committed | m.CommitFailed | _Flush) -> None:
        if self._outcome:
            return
        match message:
            case m.Committed():
                self._observer.committed(self._uncommitted.popleft())
                self._carry_out(self._out.confirm())
            case _Flush():
                self._flush_due = False
                records, lines = self._out.seal()
                self._uncommitted.append(records)
                launch, self._unstored = self._unstored, None
                self._journal(m.Append(records, lines, self._logic.brief(), self.address, launch))
            case m.CommitFailed(code, error):
                self._finish(StorageError(code, error))
            case _:
                if isinstance(message, m.ChildEnded):
                    del self._children[message.task_id]
                self._logic.decide(message, _now())
                if not self._out.has_writes:
                    self._carry_out(self._out.ready())
                elif not self._flush_due:
                    # Behind what is in the mailbox now, so that one append takes all of it.
                    self._flush_due = True
                    self.address(_Flush())

    def _carry_out(self, effects: list[e.Effect]) -> None:
        deliveries: list[Delivery] = []
        for effect in effects:
            match effect:
                case Delivery():
                    deliveries.append(effect)
                case m.AcquireSlot() | m.ReleaseSlot() | m.Withdraw():
                    self._semaphore(effect)
                case e.StartChild(assignment):
                    child = Child.start(self._wiring, assignment, self.address)
                    self._children[assignment.turn.task_id] = child
                case e.TellChild(task_id, message):
                    if child := self._children.get(task_id):
                        address_of(child)(message)
                case e.StartScript(boot):
                    self._script = self._wiring.engine.start(boot, self._script_reported)
                case e.AbortScript(fault):
                    self._deliver(deliveries)
                    if script := self._script:
                        script.abort(fault)
                case e.CloseScript():
                    if script := self._script:
                        script.close()
                case e.Vet():
                    self._errand(vet(self._wiring, effect, self._launch))
                case e.RunCheck():
                    self._errand(check(self._wiring, effect, self._logic.access))
                case e.Sweep():
                    self._errand(sweep(effect, self._launch.workspace))
                case e.LoadWorkflow() | e.ReadFile() | e.WriteArtifact() | e.PrepareQuestion():
                    self._errand(run_errand(self._wiring, effect, self._launch, self._logic.access))
                case e.StartTimer(seconds, message):
                    self._keep(self._wiring.io.later(seconds, partial(self.address, message)))
                case e.Announce(question):
                    self._observer.asked(question)
                case e.Respond(answer, value):
                    answer(value)
                case e.Finish(snapshot):
                    self._finish(snapshot)
                case _:
                    assert_never(effect)
        self._deliver(deliveries)

    def _deliver(self, deliveries: list[Delivery]) -> None:
        if deliveries and (script := self._script):
            script.deliver(deliveries.copy())
        deliveries.clear()

    def _script_reported(self, report: ScriptReport) -> None:
        """Runs on the I/O thread."""
        if isinstance(report, ScriptGone):
            self._script_gone.set()
        self.address(report)

    def _errand(self, work: Coroutine[Any, Any, Message]) -> None:
        def answer(done: Future[Message]) -> None:
            if not done.cancelled():
                error = done.exception()
                self.address(m.Fail(f"Internal error: {error!r}") if error else done.result())

        future = self._wiring.io.submit(work)
        future.add_done_callback(answer)
        self._keep(future)

    def _keep(self, future: Future[Any]) -> None:
        self._errands.add(future)
        future.add_done_callback(self._errands.discard)

    def describe(self) -> Description:
        state, logic = self._logic.state, self._logic
        waits = ["the journal"] if self._uncommitted else []
        if logic.script.phase == "running" and not logic.script.quiet:
            waits.append("its script")
        if state.ending or state.status == "paused":
            waits.append("its children to end" if state.ending else "a resume")
        if questions := list(state.questions):
            waits.append(
                f"an answer to {questions[0]}" + (f" and {len(questions) - 1} more" if questions[1:] else "")
            )
        if checks := len(logic.checks.running):
            waits.append(f"{checks} checks")
        if held := len(logic.ledger.waiting):
            waits.append(f"room in its budget for {held} requests")
        if self._children:
            waits.append(f"{len(self._children)} children")
        if queued := len(logic.admission.queued):
            waits.append(
                f"a check of its next task's set-up ({queued} queued)"
                if logic.admission.vetting
                else f"slots for {queued} tasks"
            )
        status = "ending" if state.ending else "replaying" if logic.script.replaying else state.status
        return Description(state.run_id, state.start.workflow, status, ", ".join(waits) or None)

    def task_name(self, task_id: str) -> str | None:
        """Any thread may call it."""
        task = self._logic.children.open(task_id)
        return task.name if task else None

    def _finish(self, outcome: Snapshot | StorageError) -> None:
        self._outcome = outcome
        self.stop()

    def on_stop(self) -> None:
        self._clear_up(self._outcome or "its Run actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._clear_up(f"its Run actor died: {exception_value!r}")

    def _clear_up(self, outcome: Snapshot | StorageError | str) -> None:
        """After an orderly end this finds nothing left."""
        for future in self._errands.copy():
            future.cancel()
        for child in self._children.values():
            address_of(child)(m.StopChild("The run cannot go on.", interrupt=True))
        remains = [child.actor_stopped for child in self._children.values()]
        if self._script:
            self._script.close()
            remains.append(self._script_gone)
        self._semaphore(m.Withdraw(self._launch.run_id))
        self._supervisor(RunOver(self._launch.run_id, outcome, tuple(remains)))


def _now() -> int:
    return time.time_ns() // 1_000_000
