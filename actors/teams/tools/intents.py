"""The tools with which a member authorises its leaves to start (an intent), or withdraws that."""

from ....protocol.teams import events as f
from ....protocol.teams.plans import leaf_name
from ....protocol.teams.state import Work
from ....protocol.teams.waits import blocked, owner_holds, state_of
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.effects import AskWhy, PendingCall
from ..state.next_steps import listed_steps, next_step, owed_step, owed_steps
from ..state.notifications import cancel_work
from . import arguments as a


def authorize(ctx: TeamContext, caller: Caller, args: a.DispatchAuthorizeArgs) -> Result:
    works = [ctx.work(id, caller) for id in dict.fromkeys(args.work_ids)]
    # A plan may list accepted work again, and leave it as it is.
    works = [work for work in works if work.stage != "accepted"] or works
    for work in works:
        _refuse_undelegable(ctx, work, args.plan_revision)
    intents: list[Result] = []
    for work in works:
        if not (reused := work.authorized):
            ctx.record(f.WorkAuthorized(work.id, f"intent-{ctx.team.intents + 1}"))
        assert work.intent
        state = state_of(ctx.team, work)
        intents.append({"work_id": work.id, "intent_id": work.intent.id, "state": state, "reused": reused})
    owed = listed_steps(filter(None, (owed_step(ctx.team, work) for work in works)))
    if not owed and all(blocked(ctx.team, work) for work in works):
        owed = listed_steps(owed_steps(ctx.team, ctx.team.members[caller.member]))
    return {"intents": intents, "next": owed or "End your turn: each receipt wakes you."}


def _refuse_undelegable(ctx: TeamContext, work: Work, revision: int | None) -> None:
    # A work is unchanged by later plans that omit it, so any revision since its own is valid.
    newest = ctx.team.missions[work.mission_id].plan_revision
    if revision is not None and not work.revision <= revision <= newest:
        raise Refused(
            "PLAN_REVISION_STALE",
            f"'{work.id}' is at plan revision {work.revision}, not {revision}.",
            f"Pass plan_revision {newest}.",
        )
    if work.spec.execution == "self":
        hint = "Leave it out here. Its owner does it, then calls team_work_report with its work_id."
        raise Refused("EXECUTION_SELF", f"'{work.id}' is the member's own to do.", hint)
    refuse_terminal(work)


def refuse_terminal(work: Work) -> None:
    if work.stage in ("accepted", "cancelled"):
        anew = "To do it again, its owner lists it alone in a new plan."
        again = "Verify it again, or reject it." if work.stale else anew
        raise Refused("WORK_TERMINAL", f"'{work.id}' is {work.stage}.", again)


def cancel_plan(ctx: TeamContext, caller: Caller, args: a.PlanCancelArgs) -> Result:
    works = [ctx.work(id, caller) for id in dict.fromkeys(args.work_ids)]
    for work in works:
        if work.stage in ("executing", "awaiting_verification"):
            if work.authorized:
                ctx.record(f.IntentWithdrawn(work.id, args.reason))
        elif work.stage not in ("accepted", "cancelled"):
            cancel_work(ctx, work, args.reason)
    result: Result = {"works": [{"work_id": work.id, "state": work.stage} for work in works]}
    if going := [work.id for work in works if not work.settled]:
        result["next"] = f"To cancel {', '.join(going)} too, use team_interrupt with the scope `work`."
    return result


def start(ctx: TeamContext, caller: Caller, args: a.SubagentStartArgs) -> PendingCall:
    """Report on an authorised work's start. It is queued already, so this cannot start it twice or early."""
    work = ctx.work(args.work_id, caller)
    _refuse_undelegable(ctx, work, args.plan_revision)
    if work.attempt:
        return _attempt(work, reused=True)
    _refuse_to_start(ctx, work, caller)
    if args.brief and args.brief != work.spec.brief:
        ctx.record(f.WorkBriefed(work.id, args.brief))
    begun = len(work.attempts)
    why = yield AskWhy(leaf_name(work.id))
    if len(work.attempts) > begun:
        return _attempt(work, reused=False)
    _refuse_to_start(ctx, work, caller)
    queued = "It starts by itself when it can. End your turn."
    if why:
        raise Refused(why.code, f"'{work.id}' waits for {why.reason}.", queued)
    mission = ctx.team.missions[work.mission_id]
    most = mission.order.budget.max_concurrent_leaves
    if most and sum(bool(ctx.team.works[id].attempt) for id in mission.works) >= most:
        raise Refused("MISSION_BUDGET_FULL", f"The mission '{mission.id}' has its {most} leaves.", queued)
    return {"work_id": work.id, "state": "starting", "reused": False}


def _attempt(work: Work, reused: bool) -> Result:
    attempt = work.attempts[-1]
    by = {"workflow_run_id": attempt.run_id} if attempt.run_id else {"child_id": attempt.reservation.child_id}
    return {"work_id": work.id, "attempt_id": attempt.id, **by, "reused": reused}


def _refuse_to_start(ctx: TeamContext, work: Work, caller: Caller) -> None:
    why, hint = blocked(ctx.team, work), next_step(ctx.team, work, caller)
    if why and why.code != "ATTEMPT_BUDGET_EXHAUSTED":
        raise Refused("WORK_BLOCKED", f"'{work.id}' waits for {why.reason}.", hint, cause=why.code)
    if ctx.out.state.status == "paused":
        raise Refused("WORK_PAUSED_BY_USER", "The team is paused.", "End your turn.")
    if held := owner_holds(ctx.team.members[work.owner]):
        raise Refused(held.code, f"'{work.id}' waits for {held.reason}.", "End your turn.")
    if not work.authorized:
        message = f"'{work.id}' has no intent at plan revision {work.revision}."
        raise Refused("DISPATCH_NOT_AUTHORIZED", message, hint)
    if why:
        raise Refused(why.code, f"'{work.id}' waits for {why.reason}.", hint)
    if work.stage != "ready":
        raise Refused("WORK_NOT_READY", f"'{work.id}' is {work.stage}.", hint)
