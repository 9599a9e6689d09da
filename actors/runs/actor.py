"""The Run actor: carries out a run's effects on its script, its children and the I/O loop."""

import threading
from types import MappingProxyType

from msgspec.structs import replace

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.operator_views import QueuedTask
from ...protocol.ports import Script
from ...protocol.scripts import Delivery, ScriptGone, ScriptReport
from ...protocol.views.batches import batch_waits
from ...storage.images import load_image
from ...storage.reader import Reader
from ..core import effects as e
from ..core.actor import Details, JournaledActor, StartRun, now_ms
from ..core.child_actors import ChildActors
from ..core.moved import after_moves
from ..core.replay import resuming_its_wait
from ..shared_thread import Description
from ..wiring import Wiring
from .children import with_conversation
from .decisions import RunDecisions
from .effects import AbortScript, CloseScript, ReloadChild, RunIoRequest, StartScript
from .io import perform


class Run(JournaledActor):
    def __init__(
        self, wiring: Wiring, start: StartRun, semaphore: m.Address, journal: m.Address, supervisor: m.Address
    ) -> None:
        self._logic = RunDecisions(start.opening, wiring.settings, str(wiring.root), now_ms())
        self._reader = Reader(wiring.root)
        self._script: Script | None = None
        self._script_gone = threading.Event()
        super().__init__(wiring, start, self._logic, semaphore, journal, supervisor)
        self._children = ChildActors(wiring, self.address, self._remains)

    def on_receive(self, message: Message) -> None:
        if isinstance(message, m.ChildEnded):
            self._children.ended(message.task_id)
        super().on_receive(message)

    def deliver(self, deliveries: list[Delivery]) -> None:
        if self._script:
            self._script.deliver(deliveries)

    def carry_out(self, effect: e.Effect) -> None:
        if isinstance(effect, ReloadChild):
            turn = effect.assignment.turn
            entries = self._reader.conversation(turn.run_id, turn.task_id)[effect.first_entry :]
            effect = e.StartChild(with_conversation(effect.assignment, resuming_its_wait(entries)))
        if self._launch.moves:
            effect = after_moves(effect, self._launch.moves)
        match effect:
            case e.StartChild(assignment):
                self._children.start(self._with_images(assignment))
            case e.TellChild(task_id, message):
                self._children.tell(task_id, message)
            case StartScript(boot):
                self._script = self._wiring.engine.start(boot, self._script_reported)
                self._remains.add(self._script_gone)
            case AbortScript(fault):
                if self._script:
                    self._script.abort(fault)
            case CloseScript():
                if self._script:
                    self._script.close()
            case _:
                super().carry_out(effect)

    def _with_images(self, assignment: m.Assignment) -> m.Assignment:
        """Load a task's images only as its child starts, so that a long queue holds none."""
        turn, root, first_run = assignment.turn, self._wiring.root, self._launch.first_run_id
        if not turn.images or turn.setup.kind != "model":
            return assignment
        images = tuple(replace(each, shown=load_image(root, first_run, each.digest)) for each in turn.images)
        return replace(assignment, turn=replace(turn, images=images))

    async def _perform(self, call: int, request: RunIoRequest) -> m.IoDone:
        return await perform(self._wiring, call, request, self._launch, self._logic.access)

    def _script_reported(self, report: ScriptReport) -> None:
        """Runs on the I/O thread."""
        if isinstance(report, ScriptGone):
            self._script_gone.set()
        self.address(report)

    def describe(self) -> Description:
        state, logic = self._logic.state, self._logic
        waits = ["the journal"] if self._driver.committing else []
        if logic.script.phase == "running" and not logic.script.quiet:
            waits.append("its script")
        if state.ending or state.status == "paused":
            waits.append("its children to end" if state.ending else "a resume")
        if state.questions:
            first, more = next(iter(state.questions)), len(state.questions) - 1
            waits.append(f"an answer to {first}" + (f" and {more} more" if more else ""))
        if checks := len(logic.checks.running):
            waits.append(f"{checks} checks")
        if held := len(logic.ledger.waiting):
            waits.append(f"room in its budget for {held} requests")
        if children := len(self._children.running):
            waits.append(f"{children} children")
        waits += batch_waits(state)
        if queued := len(logic.admission.queued):
            waits.append(
                f"a check of its next task's set-up ({queued} queued)"
                if logic.admission.vetting
                else f"slots for {queued} tasks"
            )
        status = "ending" if state.ending else "replaying" if logic.script.replaying else state.status
        return Description(state.run_id, state.start.workflow, status, ", ".join(waits) or None)

    def publish_details(self) -> None:
        state, admission = self._logic.state, self._logic.admission
        if state.status == "paused":
            wait = "the run to be resumed"
        elif admission.wait_reasons():
            wait = "room under the manifest's maxConcurrency"
        else:
            wait = "a check of its set-up"
        queued = tuple(
            QueuedTask(task.id, task.name, task.phase, task.call, wait)
            for task in admission.queued.values()
            if task.id not in state.tasks
        )
        names = {id: task.name for id in state.active if (task := self._logic.children.open(id))}
        self.details = Details(MappingProxyType(names), queued)

    def _let_go(self) -> None:
        self._children.interrupt("The run cannot go on.")
        if self._script:
            self._script.close()
