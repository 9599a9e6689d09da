"""The Team actor: carries out a team's effects on its members and the I/O loop."""

import threading
from types import MappingProxyType

import pykka

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.teams.situation import Situation
from ..core import effects as e
from ..core.actor import Details, JournaledActor, StartRun, now_ms
from ..core.moved import after_moves
from ..shared_thread import Description, address_of
from ..wiring import Wiring
from .decisions import TeamDecisions
from .io import TeamIo, ask_catalog
from .member_actor import Dismiss, MemberActor
from .state.effects import CatalogRequest, Forget, ResumeWait, StartMember, TeamIoRequest


class Team(JournaledActor):
    def __init__(
        self, wiring: Wiring, start: StartRun, semaphore: m.Address, journal: m.Address, supervisor: m.Address
    ) -> None:
        self._logic = TeamDecisions(start.opening, wiring.settings, str(wiring.root), now_ms())
        self._io = TeamIo(wiring, start.opening.launch, self._logic.access)
        self._stored = dict(start.opening.replay.conversations) if start.opening.replay else {}
        assert start.workflows
        self._workflows = start.workflows
        self._members: dict[str, pykka.ActorRef[MemberActor]] = {}
        super().__init__(wiring, start, self._logic, semaphore, journal, supervisor)

    def carry_out(self, effect: e.Effect) -> None:
        if self._launch.moves:
            effect = after_moves(effect, self._launch.moves)
        match effect:
            case e.TellChild(task_id) | Forget(task_id) | ResumeWait(task_id):
                self._pass_on(task_id, effect)
            case e.StartChild(assignment):
                self._pass_on(assignment.turn.task_id, effect)
            case StartMember(name):
                self._start_member(name)
            case m.OpenWorkflow():
                self._open_workflow(effect)
            case _:
                super().carry_out(effect)

    async def _perform(self, call: int, request: TeamIoRequest | CatalogRequest) -> m.IoDone:
        if isinstance(request, CatalogRequest):
            return await ask_catalog(self._workflows, call, request, self._launch)
        return await self._io.perform(call, request)

    def _open_workflow(self, order: m.OpenWorkflow) -> None:
        # If this actor dies meanwhile, the Supervisor waits for the run, and then interrupts it.
        self._remains.add(opened := threading.Event())

        def report(over: m.WorkflowOver | None) -> None:
            opened.set()
            if over:
                self.address(over)

        self._workflows.open(self._launch, order, report)

    def _start_member(self, name: str) -> None:
        parts = self._logic.team.parts
        own = {id: self._stored.pop(id) for id in list(self._stored) if parts[id].member == name}
        description = self._describe_member(name, Situation(self._logic.state, self._logic.team))
        self._members[name] = MemberActor.start(self._wiring, self.address, description, own, self._remains)
        self._remains.add(self._members[name].actor_stopped)

    def _pass_on(self, task_id: str, message: Message) -> None:
        if ref := self._members.get(self._logic.team.parts[task_id].member):
            if ref.is_alive():
                address_of(ref)(message)
            elif isinstance(message, e.StartChild):
                self.address(m.ChildEnded(task_id, "interrupted"))

    def describe(self) -> Description:
        logic = self._logic
        state = logic.state
        waits = ["the journal"] if self._driver.committing else []
        if state.ending or state.status == "paused":
            waits.append("its children to end" if state.ending else "a resume")
        counts = {
            "answers": state.questions,
            "checks or hashes": logic.io.waiting,
            "requests to fit its budget": logic.ledger.waiting,
            "children": logic.children.by_task,
            "workflows": logic.workflows.opened,
            "slots": logic.slots.asked,
        }
        waits += [f"{len(these)} {what}" for what, these in counts.items() if these]
        status = "ending" if state.ending else state.status
        return Description(state.run_id, state.start.workflow, status, ", ".join(waits) or None)

    def _describe_member(self, name: str, now: Situation) -> Description:
        team, run_id = self._logic.team, self._launch.run_id
        member = team.members[name]
        state = "in a turn" if member.in_turn else "paused" if member.paused else member.phase
        why = now.member_wait(member)
        return Description(f"{run_id}/{name}", name, state, why and why.reason, parent=run_id)

    def publish_details(self) -> None:
        team = self._logic.team
        names = {f"work:{work.id}": work.spec.title for work in team.works.values()}
        now = Situation(self._logic.state, team)
        members = tuple(self._describe_member(name, now) for name in self._members)
        self.details = Details(MappingProxyType(names), members=members)

    def _let_go(self) -> None:
        for member in self._members.values():
            address_of(member)(Dismiss())
