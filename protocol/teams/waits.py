"""Why a work or a member is waiting. The Team schedules by these reasons, and users see them."""

from typing import Literal, TypeAlias

from ..operator_views import Why
from .plans import LEAD, Dependency, leaf_name
from .state import Member, Stage, TeamState, Work

WorkState: TypeAlias = Stage | Literal["blocked"]

QUEUED = Why("QUEUED", "a slot")
"""Waiting for a slot. Only the live Semaphore knows which limit is the cause."""


def unmet(team: TeamState, dependency: Dependency) -> str | None:
    producer = team.works[dependency.work_id]
    name = f"'{producer.id}' of {producer.owner}"
    if producer.stale:
        return f"{name} to be verified again, as its evidence is stale"
    if dependency.requires == "verified-result" and producer.stage != "accepted":
        return f"{name} to be accepted; it is {producer.stage}"
    if producer.stage not in ("accepted", "awaiting_verification"):
        return f"{name} to be produced; it is {producer.stage}"
    if producer.version < dependency.version:
        return f"version {dependency.version} of {name}, which is at {producer.version}"
    return None


def blocked(team: TeamState, work: Work) -> Why | None:
    if work.stage not in ("planned", "ready", "self_running"):
        return None
    if work.repeated:
        return Why("REPEATED_IDENTICAL_FAILURE", f"a new plan, as it failed twice with {work.last_code}")
    if work.stage == "ready" and (spent := out_of_attempts(team, work)):
        return spent
    for dependency in work.spec.dependencies:
        if reason := unmet(team, dependency):
            stale = team.works[dependency.work_id].stale
            return Why("EVIDENCE_STALE" if stale else "DEPENDENCY_UNMET", reason)
    return None


def out_of_attempts(team: TeamState, work: Work) -> Why | None:
    if work.tries >= work.spec.max_attempts:
        return Why("ATTEMPT_BUDGET_EXHAUSTED", f"a new plan, as its {work.tries} attempts are spent")
    mission = team.missions[work.mission_id]
    most = mission.order.budget.max_attempts
    if most is not None and mission.attempts >= most and work.spec.execution == "delegate":
        return Why("ATTEMPT_BUDGET_EXHAUSTED", f"a new mission, as the {most} attempts of this one are spent")
    return None


def state_of(team: TeamState, work: Work) -> WorkState:
    return "blocked" if blocked(team, work) else work.stage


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
    if why := blocked(team, work) or owner_holds(team.members[work.owner]):
        return why
    owner = "a turn in which" if as_owner else work.owner
    if work.stale:
        return Why("EVIDENCE_STALE", f"{owner} to verify it again: {', '.join(work.stale)} changed")
    if work.attempt and not team.unread(leaf_name(work.id)):
        detail = (work.attempt.detail or "").removesuffix(".")
        return Why("ATTEMPT_WAITING", f"{owner} to continue it: {detail}")
    match work.stage:
        case "awaiting_verification":
            return Why("AWAITING_VERIFICATION", f"{owner} to verify it")
        case "rejected":
            return Why("WORK_REJECTED", f"{owner} to continue, replan or cancel it")
        case "self_running":
            return None if team.members[work.owner].in_turn else Why("SELF_WORK", f"{owner} to do it")
        case _ if not (work.attempt or work.authorized):
            return Why("DISPATCH_NOT_AUTHORIZED", f"{owner} to authorise it")
        case _:
            return QUEUED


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
        return Why("capacity", f"a slot, to read {unread} messages")
    for mission in map(team.missions.__getitem__, member.missions):
        if mission.unplanned:
            return Why("planning", f"its own plan for '{mission.id}'")
    for work in map(team.works.__getitem__, member.open_works):
        if why := wait_of(team, work, as_owner=True):
            return Why(_WORDS.get(why.code, "repair"), f"{why.reason} ('{work.id}')")
    if member.open_works:
        return Why("leaves", "its leaves")
    return Why("members", "its members") if member.name == LEAD else Why("idle", "a message")
