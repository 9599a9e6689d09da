"""Noticing that nobody in a team can act."""

from ...protocol.teams.state import TeamState
from .identity import overlapping
from .missions import unfinished
from .seats import Seats


def held_by_a_person(team: TeamState) -> list[str]:
    """The paused members that would have something to do."""
    return [m.name for m in team.members.values() if m.paused and (team.unread(m.name) or m.open_works)]


def will_be_seated(seats: Seats) -> bool:
    """Whether any request can be granted while the team's waiting attempts keep their scopes."""
    if seats.held:
        return True
    kept = tuple(
        path for ticket, paths in seats.resting.items() if ticket not in seats.asked for path in paths
    )
    for ticket, request in seats.asked.items():
        if ticket in seats.resting or not overlapping(request.scopes, kept):
            return True
        # Later requests wait behind this one.
        kept += request.scopes
    return False


def stall_reason(team: TeamState) -> str:
    failed = [f"{m.name} has failed. {m.reason}" for m in team.members.values() if m.phase == "failed"]
    return (
        " ".join([*failed[:3], *unfinished(team)]) or "No work is left, and team_finish has not been called."
    )
