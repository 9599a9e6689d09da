"""Stall detection: noticing that nobody in a team can act."""

from ....protocol.operator_views import Why
from ....protocol.teams.events import REMINDER
from ....protocol.teams.gate import failures
from ....protocol.teams.state import Member, TeamState
from ...core.outbox import Outbox
from ...core.slots import SlotClient
from ...semaphore.deadlock import EVERY_TICKET
from ..state.context import TeamContext
from ..state.effects import AskWhy, PendingCall
from ..state.gate_text import how_it_ended
from ..state.next_steps import listed_steps, owed_steps
from ..state.pending_calls import PendingCalls
from ..state.prompt_text import prompt
from ..tools.missions import unfinished


def held_by_a_person(team: TeamState) -> list[str]:
    """The paused members that would have something to do."""
    return [m.name for m in team.members.values() if m.paused and (team.unread(m.name) or m.open_works)]


class Prospects:
    """Whether a team with no child at work will get a slot. Only the Semaphore sees all who keep scopes."""

    def __init__(self, out: Outbox, slots: SlotClient, pending: PendingCalls) -> None:
        self._state = out.state
        self._slots = slots
        self._pending = pending
        self._asked_at: tuple[int, list[int]] | None = None
        """The stream's length and the requests at the last question. The answer holds until one changes."""
        self._why: Why | None = None

    def dead_end(self) -> str | None:
        """None if a slot may still come. Otherwise what blocks the team's requests, or "" if it has none."""
        slots = self._slots
        if slots.held or (slots.asked and not slots.resting):
            return None
        if not slots.asked:
            return ""
        now = self._state.event_count, [request.serial for request in slots.asked.values()]
        if self._asked_at != now:
            self._asked_at, self._why = now, None
            self._pending.start(self._ask(), lambda _: None)
        return self._why and f" Its queued work waits for {self._why.reason}."

    def _ask(self) -> PendingCall:
        self._why = yield AskWhy(EVERY_TICKET)
        return {}


def remind_members(ctx: TeamContext) -> bool:
    """Tell members of the steps that they left undone, which costs less than going through the lead."""
    team, told = ctx.team, False
    for member in team.members.values():
        if not member.available or member.name in team.reminded or _has_a_stopped_leaf(team, member):
            continue
        if steps := listed_steps(owed_steps(team, member)):
            text = prompt("idle").substitute(steps=steps)
            ctx.tell(member.name, "notice", text, REMINDER, "Nobody is at work, and it has steps left.")
            told = True
    return told


def _has_a_stopped_leaf(team: TeamState, member: Member) -> bool:
    """A leaf that somebody stopped on purpose is not set going again by a reminder."""
    works = map(team.works.__getitem__, member.open_works)
    return any(work.attempt and work.log[-1].call == "team_interrupt" for work in works)


def stall_reason(team: TeamState) -> str:
    failed = [f"{m.name} has failed. {m.reason}" for m in team.members.values() if m.phase == "failed"]
    refused = [f"The user's check {how_it_ended(each)}." for each in failures(team.gate.at_finish)]
    return (
        " ".join([*failed[:3], *(unfinished(team) or refused)])
        or "No work is left, and the lead has not finished the team."
    )
