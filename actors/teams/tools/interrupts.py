"""Stopping part of a team: a turn, an attempt, a work, a member, or all."""

from ....protocol.events import RunEnding
from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD
from ....protocol.teams.state import Member, Work
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.notifications import cancel_work, close_attempt
from . import arguments as a
from .intents import refuse_terminal
from .schemas import violation


def interrupt(ctx: TeamContext, caller: Caller, args: a.InterruptArgs) -> Result:
    team, scope, reason = ctx.team, args.scope, f"{caller.name} interrupted it."
    if caller.role == "member" and (scope in ("members", "team") or args.member not in (None, caller.member)):
        raise Refused("TEAM_LEAD_REQUIRED", "Only the lead stops other members.", "Tell the lead why.")
    if scope == "team":
        reason = f"{caller.name} stopped the team."
        ctx.out.record(RunEnding("stopped", reason))
        for work in [work for work in team.works.values() if not work.settled]:
            if work.attempt:
                ctx.record(f.AttemptClosed(work.id, work.attempt.id, "cancelled", "WORK_CANCELLED", reason))
            ctx.record(f.WorkCancelled(work.id, reason))
        for member in team.members.values():
            ctx.record(f.MemberChanged(member.name, "stopped", False, reason))
        return {"turn_over": True}
    if scope == "members":
        members = [member for member in team.members.values() if member.name != LEAD]
        works = [team.works[id] for member in members for id in member.open_works]
        stopped = [each.name for each in members if _stop_turn(ctx, each)]
        return {"members": stopped, "work_ids": [work.id for work in works if _hold(ctx, work, reason)]}
    if args.work_id is None:
        if scope != "turn" or not (name := args.member or caller.member):
            raise violation(
                "work_id", f"The scope `{scope}` needs a work_id{' or a member' * (scope == 'turn')}"
            )
        return {"stopped": _stop_turn(ctx, ctx.member(name)), "turn_over": name == caller.member}

    work = ctx.work(args.work_id, caller)
    if scope == "work":
        if not work.stale:
            refuse_terminal(work)
        cancel_work(ctx, work, f"{caller.name} cancelled it.")
        if caller.member != work.owner:
            ctx.record(f.MessagePosted(work.owner, "receipt", f"'{work.id}' is cancelled.", work.id))
    elif work.attempt is None:
        raise Refused(
            "NO_OPEN_ATTEMPT",
            f"'{work.id}' has no attempt in progress.",
            "To cancel it, use the scope `work`.",
        )
    elif scope == "attempt":
        close_attempt(ctx, work, "cancelled", "INTERRUPTED", reason, tell=False)
    else:
        _hold(ctx, work, reason)
    return {"work_id": work.id, "state": work.stage}


def _stop_turn(ctx: TeamContext, member: Member) -> bool:
    if stopped := member.in_turn:
        ctx.record(f.TurnEnded(member.name))
    return stopped


def _hold(ctx: TeamContext, work: Work, reason: str) -> bool:
    if work.attempt is None or work.attempt.state != "executing":
        return False
    ctx.record(f.AttemptWaiting(work.id, work.attempt.id, reason))
    return True


def stop_member(ctx: TeamContext, caller: Caller, args: a.MemberStopArgs) -> Result:
    member = ctx.member(args.name)
    if member.name == LEAD:
        raise Refused("LEAD_NOT_STOPPABLE", "A team needs its lead.", "Stop the team, or pause the lead.")
    works = [work for id in member.open_works if (work := ctx.team.works[id]).attempt]
    if member.phase != "stopped":
        reason = f"{caller.name} stopped it: {args.reason}"
        ctx.record(f.MemberChanged(member.name, "stopped", False, reason))
        _stop_turn(ctx, member)
        for work in works:
            close_attempt(ctx, work, "cancelled", "OWNER_STOPPED", reason, tell=False)
        if caller.role == "user":
            ctx.record(
                f.MessagePosted(LEAD, "notice", f"{member.name} is stopped: {args.reason}", member.name)
            )
    return {"member": member.name, "work_ids": [work.id for work in works]}


def pause_member(ctx: TeamContext, _: Caller, args: a.MemberPauseArgs) -> Result:
    member = ctx.member(args.name)
    if not member.paused:
        ctx.record(f.MemberChanged(member.name, member.phase, True, member.reason))
    return {"member": member.name}


def resume_member(ctx: TeamContext, _: Caller, args: a.MemberResumeArgs) -> Result:
    member = ctx.member(args.name)
    if not member.available:
        revive(ctx, member)
    elif member.paused:
        ctx.record(f.MemberChanged(member.name, member.phase, False))
    return {"member": member.name}


def revive(ctx: TeamContext, member: Member) -> None:
    ctx.record(f.MemberChanged(member.name, "active" if member.turns else "provisioning", False))
    ctx.tell(
        member.name, "recovery", "A person has resumed you. See where things stand, and go on.", "resumed"
    )
