"""Why a work or a member is waiting. The Team schedules by these reasons, and users see them."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

from ..operator_views import Why
from .plans import LEAD, Dependency, leaf_name
from .state import Member, Stage, TeamState, Work

WorkState: TypeAlias = Stage | Literal["blocked"]

QUEUED = Why("QUEUED", "a slot")
"""Waiting for a slot. Only the live Semaphore knows which limit is the cause."""

NOT_RETRIED = {"WORKFLOW_STOPPED": "was stopped", "WORKFLOW_REFUSED": "could not start"}
"""An attempt that fails with one of these codes is not made again by itself."""


_NAMED_NEEDS = 10
_STAGE_WORDS: dict[WorkState, str] = {
    "ready": "queued",
    "executing": "in progress",
    "self_running": "in progress",
    "awaiting_verification": "produced",
}


def is_met(team: TeamState, need: Dependency) -> bool:
    producer = team.works[need.work_id]
    produced = producer.stage == "awaiting_verification" and need.requires != "verified-result"
    return (producer.verified or (produced and not producer.stale)) and producer.version >= need.version


def _lack(team: TeamState, need: Dependency, word: Callable[[Work], str]) -> str:
    producer = team.works[need.work_id]
    name = f"'{producer.id}' of {producer.owner}"
    if producer.stale:
        return f"{name} to be verified again, as its evidence is stale"
    if need.requires == "verified-result" and producer.stage != "accepted":
        return f"{name} to be accepted; it is {word(producer)}"
    if producer.stage not in ("accepted", "awaiting_verification"):
        return f"{name} to be produced; it is {word(producer)}"
    return f"version {need.version} of {name}, which is at {producer.version}"


def unmet_needs(team: TeamState, work: Work, word: Callable[[Work], str], named: bool = False) -> Why | None:
    """Lists the needs that are not met. `word` gives the state of a needed work.

    With `named`, here and below, the reason says which work it is about.
    """
    if not (needs := [need for need in work.spec.dependencies if not is_met(team, need)]):
        return None
    reasons = [_lack(team, need, word) for need in needs[:_NAMED_NEEDS]]
    if more := len(needs[_NAMED_NEEDS:]):
        reasons.append(f"{more} more")
    stale = team.works[needs[0].work_id].stale
    reason = f"what '{work.id}' needs: {'; and '.join(reasons)}" if named else ", and for ".join(reasons)
    return Why("EVIDENCE_STALE" if stale else "DEPENDENCY_UNMET", reason)


def _unstarted(work: Work) -> bool:
    return work.stage in ("planned", "ready", "self_running")


def _for(work: Work, named: bool) -> str:
    return f" for '{work.id}'" if named else ""


def _needs_new_plan(team: TeamState, work: Work, named: bool = False) -> Why | None:
    if work.last_code and (cause := NOT_RETRIED.get(work.last_code)):
        return Why(work.last_code, f"a new plan{_for(work, named)}, as its workflow {cause}")
    if work.repeated:
        reason = f"a new plan{_for(work, named)}, as it failed twice in the same way"
        return Why("REPEATED_IDENTICAL_FAILURE", reason)
    return out_of_attempts(team, work, named) if work.stage == "ready" else None


def blocked(team: TeamState, work: Work, named: bool = False) -> Why | None:
    if not _unstarted(work):
        return None
    return _needs_new_plan(team, work, named) or unmet_needs(team, work, partial(state_word, team), named)


def blocks(team: TeamState, work: Work) -> tuple[str, ...]:
    """The ids of the works that cannot start without this one, for as long as it is unfinished."""
    return () if work.verified else tuple(id for id in work.dependants if _unstarted(team.works[id]))


def out_of_attempts(team: TeamState, work: Work, named: bool = False) -> Why | None:
    if work.tries >= work.spec.max_attempts:
        reason = f"a new plan{_for(work, named)}, as its attempts are spent ({work.tries} made)"
        return Why("ATTEMPT_BUDGET_EXHAUSTED", reason)
    mission = team.missions[work.mission_id]
    most = mission.order.budget.max_attempts
    if most is not None and mission.attempts >= most and work.spec.execution != "self":
        reason = f"a new mission{_for(work, named)}, as the {most} attempts of this one are spent"
        return Why("ATTEMPT_BUDGET_EXHAUSTED", reason)
    return None


def state_of(team: TeamState, work: Work) -> WorkState:
    # Not by way of `blocked`, whose reason tells the state of each need, and so would walk the whole graph.
    needs = (is_met(team, need) for need in work.spec.dependencies)
    return "blocked" if _unstarted(work) and (_needs_new_plan(team, work) or not all(needs)) else work.stage


def state_word(team: TeamState, work: Work) -> str:
    """A work's state in plain words."""
    state = state_of(team, work)
    return "stale" if work.stale else _STAGE_WORDS.get(state, state)


def owner_holds(owner: Member) -> Why | None:
    if owner.paused:
        return Why("WORK_PAUSED_BY_USER", f"a person to resume {owner.name}")
    if not owner.available:
        return Why("OWNER_UNAVAILABLE", f"a person to resume {owner.name}, which is {owner.phase}")
    return None


def wait_of(team: TeamState, work: Work, *, as_owner: bool = False) -> Why | None:
    """Why a work waits: None if it is finished or being worked on, `QUEUED` if it may start.

    With `as_owner`, the reason is worded as what the work's owner waits for.
    """
    if work.settled or (work.attempt and work.attempt.state == "executing"):
        return None
    if why := blocked(team, work, as_owner) or owner_holds(team.members[work.owner]):
        return why
    owner, it = ("a turn in which", f"'{work.id}'") if as_owner else (work.owner, "it")
    if work.stale:
        return Why("EVIDENCE_STALE", f"{owner} to verify {it} again: {', '.join(work.stale)} changed")
    if work.attempt and not team.unread(leaf_name(work.id)):
        detail = (work.attempt.detail or "").removesuffix(".")
        return Why("ATTEMPT_WAITING", f"{owner} to continue {it}: {detail}")
    match work.stage:
        case "awaiting_verification":
            return Why("AWAITING_VERIFICATION", f"{owner} to verify {it}")
        case "rejected":
            repair = Why("WORK_REJECTED", f"{owner} to continue, replan or cancel {it}")
            return out_of_attempts(team, work, as_owner) or repair
        case "self_running":
            return None if team.members[work.owner].in_turn else Why("SELF_WORK", f"{owner} to do {it}")
        case _ if not (work.attempt or work.authorized):
            return Why("DISPATCH_NOT_AUTHORIZED", f"{owner} to authorise {it}")
        case _:
            return Why(QUEUED.code, f"a slot for {it}") if as_owner else QUEUED


_WORDS = {
    "DISPATCH_NOT_AUTHORIZED": "authorisation",
    "DEPENDENCY_UNMET": "dependency",
    "QUEUED": "capacity",
    "AWAITING_VERIFICATION": "verification",
    "EVIDENCE_STALE": "verification",
}


def member_wait(team: TeamState, member: Member) -> Why | None:
    """Why a member waits. The code is one word, such as pause, planning, dependency or capacity."""
    if held := owner_holds(member):
        return Why("pause" if member.paused else member.phase, held.reason)
    if member.in_turn:
        return None
    if unread := team.unread(member.name):
        return Why("capacity", f"a slot, to read {unread} message{'s' * (unread > 1)}")
    for mission in map(team.missions.__getitem__, member.missions):
        if mission.unplanned:
            return Why("planning", f"its own plan for '{mission.id}'")
    for work in map(team.works.__getitem__, member.open_works):
        if why := wait_of(team, work, as_owner=True):
            return Why(_WORDS.get(why.code, "repair"), why.reason)
    if member.open_works:
        doers = {"workflows" if team.works[id].by_workflow else "leaves" for id in member.open_works}
        return Why("leaves", f"its {' and '.join(sorted(doers))}")
    return Why("members", "its members") if member.name == LEAD else Why("idle", "a message")
