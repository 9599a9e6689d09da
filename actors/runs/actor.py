"""The Run actor: a thin shell around a run's decisions, which drives its script and its children."""

import threading

import pykka

from ...protocol import messages as m
from ...protocol.ports import Script
from ...protocol.scripts import Delivery, ScriptGone, ScriptReport
from ..child.actor import Child
from ..core import effects as e
from ..core.actor import JournaledActor, StartRun, now_ms
from ..shared_thread import Description, address_of
from ..wiring import Wiring
from .admission import OpenTask
from .decisions import RunDecisions, RunMessage
from .io import check, run_errand, sweep, vet
from .moved import after_moves


class Run(JournaledActor):
    def __init__(
        self, wiring: Wiring, start: StartRun, semaphore: m.Address, journal: m.Address, supervisor: m.Address
    ) -> None:
        self._logic = RunDecisions(start.opening, wiring.settings, str(wiring.root), now_ms())
        self._children: dict[str, pykka.ActorRef[Child]] = {}
        self._script: Script | None = None
        self._script_gone = threading.Event()
        super().__init__(wiring, start, self._logic, semaphore, journal, supervisor)

    def _decide(self, message: RunMessage) -> None:
        if isinstance(message, m.ChildEnded):
            del self._children[message.task_id]
        self._logic.decide(message, now_ms())

    def _carry_out(self, effects: list[e.Effect]) -> None:
        deliveries: list[Delivery] = []
        for effect in effects:
            if self._launch.moves:
                effect = after_moves(effect, self._launch.moves)
            match effect:
                case Delivery():
                    deliveries.append(effect)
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
                    self._errand(check(self._wiring, effect, self._launch.run_id, self._logic.access))
                case e.Sweep():
                    self._errand(sweep(effect, self._launch.workspace))
                case (
                    e.LoadWorkflow() | e.CheckArgs() | e.ReadFile() | e.WriteArtifact() | e.PrepareQuestion()
                ):
                    self._errand(run_errand(self._wiring, effect, self._launch, self._logic.access))
                case _:
                    assert not isinstance(effect, e.TeamEffect)
                    self._do(effect)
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

    def queued(self) -> tuple[list[OpenTask], str]:
        """For any thread: the tasks that have had no child, and what holds back those not yet asked for."""
        logic = self._logic
        tasks = [task for task in list(logic.admission.queued.values()) if task.id not in logic.state.tasks]
        if logic.state.status == "paused":
            return tasks, "the run to be resumed"
        return (
            tasks,
            "room under the manifest's maxConcurrency"
            if logic.admission.wait_reasons()
            else "a check of its set-up",
        )

    def task_name(self, task_id: str) -> str | None:
        task = self._logic.children.open(task_id)
        return task.name if task else None

    def _let_go(self) -> list[threading.Event]:
        """After an orderly end this finds nothing left."""
        for child in self._children.values():
            address_of(child)(m.StopChild("The run cannot go on.", interrupt=True))
        remains = [child.actor_stopped for child in self._children.values()]
        if self._script:
            self._script.close()
            remains.append(self._script_gone)
        return remains
