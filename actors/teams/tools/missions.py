"""The lead's commands: members, missions, and the team's end."""

from collections.abc import Callable

from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD, RUNTIME, USER, MissionBudget
from ....protocol.teams.state import Member, TeamState
from ....protocol.teams.waits import wait_of
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.effects import PendingCall
from ..state.freshness import refresh
from ..state.next_steps import owed_steps
from ..state.notifications import cancel_work
from ..state.prompt_text import mission_text
from . import arguments as a
from .duplicates import normalised

_LISTED = 8


def define(ctx: TeamContext, _: Caller, args: a.DefineArgs) -> Result:
    if args.goal and args.goal != ctx.team.goal:
        ctx.record(f.TeamDefined(args.goal))
    return {"team_id": ctx.out.state.run_id, "goal": ctx.team.goal, "roster": list(ctx.team.members)}


def create_member(ctx: TeamContext, _: Caller, args: a.MemberCreateArgs) -> Result:
    name, members = args.name.strip(), ctx.team.members
    if name.casefold() in (USER, RUNTIME, *map(str.casefold, members)):
        raise Refused(
            "MEMBER_EXISTS", f"The name '{name}' is taken.", "Assign it a mission, or pick another."
        )
    most = ctx.settings.max_members or ctx.settings.capacity.max_members
    if len(members) > most:
        raise Refused(
            "MAX_MEMBERS",
            f"The team has its {most} members (max_members).",
            "Assign the mission to one that it has: a member can own several.",
        )
    scopes = normalised(args.write_scopes, ctx.roots, "write_scopes") if args.write_scopes else None
    ctx.record(f.MemberCreated(name, args.description, scopes))
    return {"member": name}


def assign_mission(ctx: TeamContext, _: Caller, args: a.MissionAssignArgs) -> Result:
    team, member = ctx.team, ctx.member(args.member)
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
    ctx.record(order)
    ctx.record(f.MessagePosted(member.name, "mission", mission_text(order, 0), order.mission_id))
    return {"mission_id": order.mission_id, "plan_revision": 0}


def cancel_mission(ctx: TeamContext, caller: Caller, args: a.MissionCancelArgs) -> Result:
    mission = ctx.mission(args.mission_id, caller)
    unfinished = [work for id in mission.works if not (work := ctx.team.works[id]).settled]
    if unfinished or mission.unplanned:
        ctx.record(f.MissionCancelled(mission.id, args.reason))
        for work in unfinished:
            cancel_work(ctx, work, args.reason)
        text = f"The mission '{mission.id}' is cancelled: {args.reason}"
        ctx.record(f.MessagePosted(mission.order.member, "mission", text, mission.id))
        if caller.role == "user":
            ctx.record(f.MessagePosted(LEAD, "mission", text, mission.id))
    return {"mission_id": mission.id, "cancelled": [work.id for work in unfinished]}


def send_message(ctx: TeamContext, caller: Caller, args: a.SendMessageArgs) -> Result:
    member = ctx.member(args.target)
    if member.name == caller.member:
        raise Refused("MESSAGE_TO_SELF", "That is you.", "Go on with your work, or end your turn.")
    ctx.record(f.MessagePosted(member.name, "instruction" if caller.role == "user" else "message", args.text))
    held = "paused" if member.paused else None if member.available else member.phase
    return {"warnings": [f"{member.name} is {held}, and reads it once a person resumes it."]} if held else {}


def unfinished(team: TeamState) -> list[str]:
    """Why the team cannot finish yet: the first few reasons, and a count of the rest."""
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


def finish(
    ctx: TeamContext,
    args: a.FinishArgs,
    refuse_unread: Callable[[], None],
    pass_gate: Callable[[Callable[[], None]], PendingCall],
) -> PendingCall:
    team = ctx.team
    _refuse_to_finish(team)
    yield from refresh(ctx, team.works.values())

    def refuse_unfinished() -> None:
        _refuse_to_finish(team)
        refuse_unread()

    refuse_unfinished()
    yield from pass_gate(refuse_unfinished)
    refuse_unfinished()
    ctx.record(f.TeamFinished(args.summary))
    return {"turn_over": True}


def _refuse_to_finish(team: TeamState) -> None:
    if lines := unfinished(team):
        stale = any(work.stale for work in team.works.values())
        code = "EVIDENCE_STALE" if stale else "WORK_UNFINISHED" if team.unsettled else "MISSION_UNPLANNED"
        raise Refused(
            code, " ".join(lines), f"{_whom_to_move(team)} To give up a mission, use team_mission_cancel."
        )


def _whom_to_move(team: TeamState) -> str:
    if gone := [m.name for m in team.members.values() if not m.available and _has_work(team, m)]:
        return f"Only a person can resume {', '.join(gone)}."
    idle = (m for m in team.members.values() if not (m.in_turn or m.paused or team.unread(m.name)))
    if names := [m.name for m in idle if any(owed_steps(team, m))]:
        return f"Tell {', '.join(names)} to go on, with team_message."
    return "End your turn: you are woken when a mission is done."


def _has_work(team: TeamState, member: Member) -> bool:
    return bool(member.open_works) or any(team.missions[id].unplanned for id in member.missions)
