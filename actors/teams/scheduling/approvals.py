"""A team's questions to people: approval of the team itself, and of tool calls beyond its permissions."""

from msgspec.structs import replace

from ....protocol import events
from ....protocol.base import Json
from ....protocol.messages import PatienceOver
from ....protocol.turns import ToolApproval, ToolWanted
from ...core.effects import Announce, StartTimer, TellChild
from ...core.opening import Opening
from ...runs.questions import PATIENCE_SECONDS, particulars, question_id, terms_of
from ..state.context import TeamContext
from .children import RunningChild, TeamChildren
from .slot_requests import SlotRequests


class Approvals:
    def __init__(self, ctx: TeamContext, crew: TeamChildren, seats: SlotRequests, opening: Opening) -> None:
        self._ctx = ctx
        self._out = ctx.out
        self._state = ctx.out.state
        self._crew = crew
        self._seats = seats
        self._launch = opening.launch
        self._askers: dict[str, tuple[str, int]] = {}
        """By question, the task and its request."""
        self._own = self._seek_approval(opening) if opening.launch.needs_approval else None
        for id in [id for id in self._state.questions if id != self._own]:
            self._out.record(events.QuestionWithdrawn(id))

    def _seek_approval(self, opening: Opening) -> str | None:
        launch, state = self._launch, self._state
        key, terms = terms_of(launch.options)
        asked = (
            each.question_id
            for each in (opening.past.questions if opening.past else ())
            if each.cache_key == key
        )
        if (id := next((id for id in asked if id in state.questions or id in state.answers), None)) is None:
            text = f"Start a team with {terms}?"
            shown = particulars(launch)
            id = self._ask(
                events.QuestionAsked("", "run", text, key, arguments=shown, source=launch.source.text)
            )
        elif id in state.questions:
            self._announce(id)
        if opening.approved:
            self.answer(id, True)
        return id

    @property
    def approved(self) -> bool | None:
        return True if self._own is None else self._state.answers.get(self._own)

    def _ask(self, fact: events.QuestionAsked) -> str:
        self._out.record(replace(fact, question_id=(id := question_id(self._state))))
        self._announce(id)
        return id

    def _announce(self, id: str) -> None:
        if self._launch.approvals_by == "approver":
            self._out.do(Announce(self._state.questions[id]))

    def tool_wanted(self, hand: RunningChild, wanted: ToolWanted) -> None:
        if hand.stopping or self._state.ending:
            self._out.do(TellChild(hand.task_id, ToolApproval(wanted.request, False)))
            return
        text = f"Let {hand.caller.name} ({hand.task_id}) use {wanted.tool}: {wanted.detail}"
        id = self._ask(
            events.QuestionAsked("", "tool", text, None, None, hand.task_id, wanted.tool, wanted.arguments)
        )
        self._askers[id] = hand.task_id, wanted.request
        self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(hand.task_id)))

    def asked_by(self, task_id: str) -> list[str]:
        return [
            id for id, asker in self._askers.items() if asker[0] == task_id and id in self._state.questions
        ]

    def answer(self, id: str, value: Json) -> bool:
        if id not in self._state.questions:
            return False
        self._out.record(events.QuestionAnswered(id, value))
        if id in self._askers:
            task_id, request = self._askers.pop(id)
            hand = self._crew.by_task[task_id]
            hand.verdicts.append(ToolApproval(request, value is True))
            self._ctx.look_at(hand.caller.name)
        else:
            self._ctx.look_at_all()
        return True

    def patience_over(self, task_id: str) -> None:
        if (waiting := self.asked_by(task_id)) and task_id in self._state.active:
            self._out.record(events.AgentWaiting(task_id, waiting[0]))
            self._ctx.look_at(self._crew.by_task[task_id].caller.name)

    def seat(self, hand: RunningChild, may_start: bool, scopes: tuple[str, ...] = ()) -> None:
        """A child that waits for a person has no slot, and needs one again before it hears the answer."""
        task_id, seats, role = hand.task_id, self._seats, hand.caller.role
        if task_id not in self._state.active:
            if not (hand.verdicts and may_start and not hand.stopping):
                if scopes:
                    seats.rest(hand.ticket, scopes)
                else:
                    seats.give_up(hand.ticket)
                return
            if hand.ticket not in seats.held:
                seat = role if role in ("lead", "leaf") else "turn"
                seats.ask(hand.ticket, seat, hand.caller.member, scopes, first=True)
                return
            self._out.record(events.AgentContinued(task_id, self._state.tasks[task_id].last_child_id))
            if self.asked_by(task_id):
                self._out.do(StartTimer(PATIENCE_SECONDS, PatienceOver(task_id)))
        while hand.verdicts:
            hand.active_at = self._out.now
            self._out.do(TellChild(task_id, hand.verdicts.pop(0)))

    def withdraw_those_of(self, task_id: str) -> None:
        for id in self.asked_by(task_id):
            del self._askers[id]
            self._out.record(events.QuestionWithdrawn(id))
