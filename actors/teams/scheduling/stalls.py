"""Stall detection: noticing that nobody in a team can act."""

from ....protocol.operator_views import Why
from ....protocol.teams.gate import failures
from ....protocol.teams.state import TeamState
from ...core.outbox import Outbox
from ...core.slots import SlotClient
from ...semaphore.deadlock import EVERY_TICKET
from ..state.effects import AskWhy, PendingCall
from ..state.gate_text import how_it_ended
from ..state.pending_calls import PendingCalls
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


def stall_reason(team: TeamState) -> str:
    failed = [f"{m.name} has failed. {m.reason}" for m in team.members.values() if m.phase == "failed"]
    refused = [f"The user's check {how_it_ended(each)}." for each in failures(team.gate.at_finish)]
    return (
        " ".join([*failed[:3], *(unfinished(team) or refused)])
        or "No work is left, and the lead has not finished the team."
    )
