"""The lead's commands: members, missions, and the team's end."""

from collections.abc import Callable

from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD, RUNTIME, USER, MissionBudget
from ....protocol.teams.state import TeamState
from ....protocol.teams.waits import wait_of
from ..state.context import Caller, Desk, Refused, Result
from ..state.effects import Job
from ..state.freshness import refresh
from ..state.notifications import cancel_work
from ..state.prompt_text import mission_text
from . import arguments as a
from .duplicates import normalised

_LISTED = 8


def define(desk: Desk, _: Caller, args: a.Define) -> Result:
    if args.goal and args.goal != desk.team.goal:
        desk.record(f.TeamDefined(args.goal))
    return {"team_id": desk.out.state.run_id, "goal": desk.team.goal, "roster": list(desk.team.members)}


def create_member(desk: Desk, _: Caller, args: a.MemberCreate) -> Result:
    name, members = args.name.strip(), desk.team.members
    if name.casefold() in (USER, RUNTIME, *map(str.casefold, members)):
        raise Refused(
            "MEMBER_EXISTS", f"The name '{name}' is taken.", "Assign it a mission, or pick another."
        )
    most = desk.settings.max_members or desk.settings.capacity.max_members
    if len(members) > most:
        raise Refused(
            "MAX_MEMBERS",
            f"The team has its {most} members (max_members).",
            "Assign the mission to one that it has: a member can own several.",
        )
    scopes = normalised(args.write_scopes, desk.workspace, "write_scopes") if args.write_scopes else None
    desk.record(f.MemberCreated(name, args.description, scopes))
    return {"member": name}


def assign_mission(desk: Desk, _: Caller, args: a.MissionAssign) -> Result:
    team, member = desk.team, desk.member(args.member)
    if member.name == LEAD:
        raise Refused("TEAM_MEMBER_REQUIRED", "The lead has no missions.", "Create a member and assign it.")
    if known := team.missions.get(args.mission_id or ""):
        if known.order.member != member.name:
            owner = known.order.member
            raise Refused(
                "MISSION_ID_TAKEN", f"'{known.id}' is {owner}'s.", "Give another mission_id, or none."
            )
        return {"mission_id": known.id, "plan_revision": known.plan_revision, "reused": True}
    if not member.available:
        raise Refused(
            "OWNER_UNAVAILABLE", f"{member.name} is {member.phase}: {member.reason}", "Create another member."
        )
    number = len(team.missions) + 1
    while f"mission-{number}" in team.missions:
        number += 1
    order = f.MissionAssigned(
        args.mission_id or f"mission-{number}",
        member.name,
        args.title,
        args.goal,
        args.boundaries,
        args.inputs,
        args.acceptance,
        MissionBudget(args.budget.max_concurrent_leaves, args.budget.max_attempts),
    )
    desk.record(order)
    desk.record(f.MessagePosted(member.name, "mission", mission_text(order, 0), order.mission_id))
    return {"mission_id": order.mission_id, "plan_revision": 0}


def cancel_mission(desk: Desk, caller: Caller, args: a.MissionCancel) -> Result:
    mission = desk.mission(args.mission_id, caller)
    unfinished = [work for id in mission.works if not (work := desk.team.works[id]).settled]
    if unfinished or mission.unplanned:
        desk.record(f.MissionCancelled(mission.id, args.reason))
        for work in unfinished:
            cancel_work(desk, work, args.reason)
        text = f"The mission '{mission.id}' is cancelled: {args.reason}"
        desk.record(f.MessagePosted(mission.order.member, "mission", text, mission.id))
        if caller.role == "user":
            desk.record(f.MessagePosted(LEAD, "mission", text, mission.id))
    return {"mission_id": mission.id, "cancelled": [work.id for work in unfinished]}


def send_message(desk: Desk, caller: Caller, args: a.SendMessage) -> Result:
    member = desk.member(args.target)
    if member.name == caller.member:
        raise Refused("MESSAGE_TO_SELF", "That is you.", "Go on with your work, or end your turn.")
    desk.record(
        f.MessagePosted(member.name, "instruction" if caller.role == "user" else "message", args.text)
    )
    held = "paused" if member.paused else None if member.available else member.phase
    return {"warnings": [f"{member.name} is {held}, and reads it once a person resumes it."]} if held else {}


def unfinished(team: TeamState) -> list[str]:
    """What stands between the team and its end. Past the first few, only a count."""
    lines = [
        f"The mission '{mission.id}' of {mission.order.member} has no plan."
        for mission in team.missions.values()
        if mission.unplanned
    ]
    for member in team.members.values():
        for work in map(team.works.__getitem__, member.open_works):
            why = wait_of(team, work)
            lines.append(
                f"'{work.id}' waits for {why.reason}." if why else f"'{work.id}' is being worked on."
            )
    return [*lines[:_LISTED], f"And {len(lines) - _LISTED} more."] if len(lines) > _LISTED else lines


def finish(desk: Desk, args: a.Finish, refuse_unread: Callable[[], None]) -> Job:
    team = desk.team
    _refuse_to_finish(team)
    yield from refresh(desk, team.works.values())
    _refuse_to_finish(team)
    refuse_unread()
    desk.record(f.TeamFinished(args.summary))
    return {"turn_over": True}


def _refuse_to_finish(team: TeamState) -> None:
    if lines := unfinished(team):
        stale = any(work.stale for work in team.works.values())
        code = "EVIDENCE_STALE" if stale else "WORK_UNFINISHED" if team.unsettled else "MISSION_UNPLANNED"
        hint = "End your turn: you are woken when a mission is done. To give one up, use team_mission_cancel."
        raise Refused(code, " ".join(lines), hint)
