"""The tools between a leaf and its owner: receipts, questions and answers."""

from ....protocol.teams import events as f
from ....protocol.teams.plans import Produced, leaf_name
from ....protocol.teams.state import Work
from ....protocol.teams.waits import blocked, out_of_attempts, state_of
from ....protocol.values import clip
from ..state.context import Caller, Refused, Result, TeamContext
from ..state.effects import PendingCall
from ..state.freshness import accepted_producers, refresh
from ..state.next_steps import next_step
from ..state.notifications import PREVIEW_CHARS, change_work, close_attempt, preview
from . import arguments as a
from .duplicates import relative
from .intents import refuse_terminal
from .schemas import violation


def report(ctx: TeamContext, caller: Caller, args: a.WorkReportArgs) -> PendingCall:
    if (work_id := args.work_id or caller.work_id) is None:
        raise _not_the_leaf("For your own `self` work, pass its work_id.")
    work = ctx.work(work_id, caller)
    artifacts = tuple(Produced(relative(each.path, ctx.roots), each.version) for each in args.artifacts)
    receipt = f.WorkReported(
        work.id, args.outcome, caller.attempt_id, artifacts, args.summary, args.unresolved
    )
    if caller.role == "leaf":
        _refuse_late(ctx, caller, work, receipt)
    elif work.spec.execution != "self":
        raise _not_the_leaf(next_step(ctx.team, work, caller))
    if args.outcome == "produced" and not artifacts:
        raise Refused(
            "ARTIFACTS_REQUIRED",
            "`produced` needs artifacts.",
            f"List each file as {{path, version}}: {', '.join(work.spec.outputs[:10])}.",
        )
    if caller.role == "leaf":
        settle(ctx, work, receipt, args.code)
        return {"work_id": work.id, "state": state_of(ctx.team, work), "turn_over": True}
    _refuse_own_report(ctx, work, caller)
    yield from refresh(ctx, accepted_producers(ctx.team, work))
    _refuse_own_report(ctx, work, caller)
    change_work(ctx, work, receipt)
    if args.outcome == "cancelled":
        change_work(ctx, work, f.WorkCancelled(work.id, args.summary or "Its owner gave it up."))
    elif args.outcome == "produced":
        return {"work_id": work.id, "state": work.stage, "next": next_step(ctx.team, work, caller)}
    return {"work_id": work.id, "state": work.stage}


def _not_the_leaf(hint: str) -> Refused:
    return Refused("LEAF_IDENTITY_REQUIRED", "Only its leaf reports delegated work.", hint)


def _refuse_own_report(ctx: TeamContext, work: Work, caller: Caller) -> None:
    refuse_terminal(work)
    hint = next_step(ctx.team, work, caller)
    if work.stage != "self_running":
        raise Refused("ALREADY_SETTLED", f"'{work.id}' is {work.stage}.", hint)
    if why := blocked(ctx.team, work):
        raise Refused("WORK_BLOCKED", f"'{work.id}' waits for {why.reason}.", hint)


def _refuse_late(ctx: TeamContext, caller: Caller, work: Work, receipt: f.WorkReported | None = None) -> None:
    attempt = next(each for each in reversed(work.attempts) if each.id == caller.attempt_id)
    if attempt is work.attempt and attempt.epoch == caller.epoch:
        return
    if attempt.receipt:
        raise Refused("ALREADY_SETTLED", f"{attempt.id} has its receipt.", "End your turn.")
    code = "LEASE_EXPIRED" if attempt.code == "LEASE_EXPIRED" else "LEASE_EPOCH_STALE"
    if receipt:
        ctx.record(
            f.LateResult(work.id, attempt.id, code, receipt.outcome, receipt.artifacts, receipt.summary)
        )
    raise Refused(code, f"{attempt.id} is no longer yours: {attempt.detail}", "End your turn.")


def settle(ctx: TeamContext, work: Work, receipt: f.WorkReported, code: str | None) -> None:
    assert work.attempt
    attempt_id = work.attempt.id
    change_work(ctx, work, receipt)
    unresolved = f"\nUnresolved: {'; '.join(receipt.unresolved)}" if receipt.unresolved else ""
    if receipt.outcome != "produced":
        code = code or f"LEAF_{receipt.outcome.upper()}"
        close_attempt(ctx, work, receipt.outcome, code, receipt.summary + unresolved)
        return
    ctx.record(f.AttemptClosed(work.id, attempt_id, "produced"))
    files = clip(", ".join(f"{each.path} v{each.version}" for each in receipt.artifacts), 300)
    head = f"'{work.id}' is produced ({files}), and awaits your verification."
    text, shown = (
        "\n".join(filter(None, (head, summary + clip(unresolved, 600))))
        for summary in (preview(work, receipt.summary), clip(receipt.summary, PREVIEW_CHARS))
    )
    ctx.record(f.MessagePosted(work.owner, "receipt", text, work.id, None if shown == text else shown))


def ask_owner(ctx: TeamContext, caller: Caller, args: a.AskOwnerArgs) -> Result:
    work = ctx.work(args.work_id or caller.work_id or "", caller)
    text = "\n".join(filter(None, (args.report, args.question)))
    if not text:
        raise violation("question", "Give a question or a report")
    _refuse_late(ctx, caller, work)
    assert work.attempt
    waits = args.question is not None if args.needs_input is None else args.needs_input
    says = f"The leaf of '{work.id}' says: {clip(text, 8000)}"
    if not waits:
        ctx.record(f.MessagePosted(work.owner, "question", says))
        return {}
    says += "\nIt waits for your answer"
    ctx.record(f.MessagePosted(work.owner, "question", f"{says} by team_work_continue.", shown=f"{says}."))
    if work.attempt.state == "executing":
        ctx.record(f.AttemptWaiting(work.id, work.attempt.id, f"its leaf asked: {clip(text, 200)}"))
    return {"turn_over": True}


def continue_work(ctx: TeamContext, caller: Caller, args: a.WorkContinueArgs) -> Result:
    work = ctx.work(args.work_id, caller)
    refuse_terminal(work)
    text = args.message
    if work.attempt and work.attempt.run_id and work.attempt.state == "executing":
        how = "interrupt its attempt" if caller.role == "user" else "end it with team_interrupt"
        hint = f"Wait for its receipt, or {how}."
        raise Refused("WORK_NOT_CONTINUABLE", f"A workflow is doing '{work.id}', and takes no message.", hint)
    if not work.attempt:
        _refuse_to_repair(ctx, work, caller)
        whose = f"The workflow '{work.spec.workflow}' made the outputs. Its" if work.by_workflow else "Your"
        ctx.record(f.WorkContinued(work.id))
        text = f"{whose} work was rejected: {work.verdicts[-1].note}\n{text}\nRepair it, then report again."
    if work.spec.execution != "self":
        ctx.record(f.MessagePosted(leaf_name(work.id), "message", text))
    elif caller.member != work.owner:
        ctx.record(f.MessagePosted(work.owner, "instruction", f"About '{work.id}': {text}"))
    result: Result = {"work_id": work.id, "state": state_of(ctx.team, work)}
    if work.spec.execution == "self" and caller.member == work.owner:
        result["next"] = next_step(ctx.team, work, caller)
    return result


def _refuse_to_repair(ctx: TeamContext, work: Work, caller: Caller) -> None:
    hint = next_step(ctx.team, work, caller)
    if work.stage == "awaiting_verification" and caller.role != "user":
        hint = "Reject it with team_work_verify first, then continue it."
    if work.stage != "rejected":
        raise Refused("WORK_NOT_CONTINUABLE", f"'{work.id}' has no open attempt, and is not rejected.", hint)
    if work.spec.execution != "self" and not work.authorized:
        message = f"The authorisation of '{work.id}' was withdrawn."
        raise Refused("DISPATCH_NOT_AUTHORIZED", message, "Authorise it again, or cancel it.")
    if why := out_of_attempts(ctx.team, work):
        raise Refused(
            why.code,
            f"'{work.id}' waits for {why.reason}.",
            "Revise it, or cancel it." if caller.role == "user" else hint,
        )
