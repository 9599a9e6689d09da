"""What an agent should do next about a work. Hints come from here, so none tells it to wait in vain."""

from collections.abc import Iterator

from ....protocol.teams.plans import Dependency, leaf_name
from ....protocol.teams.state import Member, TeamState, Work
from ....protocol.teams.waits import NOT_RETRIED, blocked, out_of_attempts, wait_of
from .context import Caller

CORRECT_CHECKS = "give team_plan_submit just {work_id, checks} for it, which keeps what was produced"
_MOST_STEPS = 5


def why_never_met(team: TeamState, need: Dependency) -> str | None:
    """Why only a new plan can meet this need."""
    producer = team.works[need.work_id]
    if producer.stage == "cancelled":
        return f"'{producer.id}', which is cancelled"
    if producer.verified and producer.version < need.version:
        return f"version {need.version} of '{producer.id}', which was accepted at version {producer.version}"
    return None


def owed_step(team: TeamState, work: Work) -> str | None:
    """What its owner must do before the work can move. None if it is finished, or moves without that."""
    name = f"'{work.id}'"
    if work.settled:
        return None
    if work.attempt:
        waits = work.attempt.state == "waiting" and not team.unread(leaf_name(work.id))
        return f"{name} waits for your team_work_continue." if waits else None
    if work.stale or work.stage == "awaiting_verification":
        ids = ", ".join(each.check_id for each in work.spec.checks)
        return f"Verify {name}: team_exec_check with each check_id ({ids}), then team_work_verify."
    given_up = work.repeated or work.last_code in NOT_RETRIED
    if given_up or (work.stage in ("ready", "rejected") and out_of_attempts(team, work)):
        if mission_is_spent(team, work.mission_id) and work.spec.execution != "self":
            return f"The mission has no attempt left for {name}: plan it as `self` work, or tell the lead."
        return f"Revise {name} with team_plan_submit, or give it up with team_plan_cancel."
    if lost := next(filter(None, (why_never_met(team, need) for need in work.spec.dependencies)), None):
        return f"{name} depends on {lost}: revise it with team_plan_submit, or use team_plan_cancel."
    if work.spec.execution != "self" and not work.authorized:
        return f"Authorise {name} with team_dispatch_authorize, at plan_revision {work.revision}."
    if work.stage == "rejected":
        return f"Have {name} repaired with team_work_continue."
    if work.stage == "self_running" and not blocked(team, work):
        return f"Do {name} yourself, then call team_work_report with its work_id."
    return None


def mission_is_spent(team: TeamState, mission_id: str) -> bool:
    mission = team.missions[mission_id]
    most = mission.order.budget.max_attempts
    return most is not None and mission.attempts >= most


def owed_steps(team: TeamState, member: Member) -> Iterator[str]:
    for id in member.missions:
        if team.missions[id].unplanned:
            yield f"Plan the mission '{id}' with team_plan_submit, at expected_plan_revision 0."
    yield from filter(None, (owed_step(team, team.works[id]) for id in member.open_works))


def listed_steps(steps: Iterator[str]) -> str:
    """The first few steps, as one text."""
    first = [step for _, step in zip(range(_MOST_STEPS), steps, strict=False)]
    return " ".join(first) + (" team_snapshot lists the rest." if next(steps, None) else "")


def next_step(team: TeamState, work: Work, caller: Caller) -> str:
    if work.settled:
        return f"'{work.id}' is {work.stage}. To do it again, its owner lists it alone in a new plan."
    step = owed_step(team, work)
    if caller.member != work.owner:
        why = wait_of(team, work)
        state = f"It waits for {why.reason}." if why else "It is being worked on."
        if caller.role == "user":
            return state
        return f"{state} Tell {work.owner} with team_message." if step else f"{state} End your turn."
    if step:
        return step
    # What it waits for may be another work that only this member can move.
    first = listed_steps(owed_steps(team, team.members[work.owner])) if blocked(team, work) else ""
    return first or "End your turn: you are woken when it needs you."
