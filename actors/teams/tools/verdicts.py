"""Accepting work on recorded checks, or rejecting it."""

from collections.abc import Iterator

from ....protocol.teams import events as f
from ....protocol.teams.plans import CheckRun
from ....protocol.teams.state import TeamState, Work
from ....protocol.values import clip
from ..state.context import Caller, Refused, TeamContext
from ..state.effects import Hash, PendingCall
from ..state.freshness import refresh
from ..state.next_steps import next_step
from ..state.notifications import change_work
from . import arguments as a
from .intents import refuse_terminal
from .schemas import violation


def verify(ctx: TeamContext, caller: Caller, args: a.WorkVerifyArgs) -> PendingCall:
    team, work = ctx.team, ctx.work(args.work_id, caller)
    if args.outcome == "rejected" and not (args.note or "").strip():
        raise violation("note", "A rejection needs a note that says what is wrong")
    yield from refresh(ctx, [work])
    if work.verified and args.outcome == "accepted":
        return {"work_id": work.id, "state": "accepted", "reused": True}
    _refuse_unproduced(team, work, caller)
    if args.outcome == "rejected":
        change_work(ctx, work, f.WorkJudged(work.id, "rejected", args.run_ids, args.note))
        if caller.member != work.owner:
            ctx.record(
                f.MessagePosted(work.owner, "receipt", f"'{work.id}' is rejected: {args.note}", work.id)
            )
        then = next_step(team, work, caller) if caller.member == work.owner else f"{work.owner} is told."
        return {"work_id": work.id, "state": "rejected", "next": then}

    cited = [run for id in args.run_ids if (run := team.runs.get(id)) and run.work_id == work.id]
    hashed = {each.path: None for run in cited for each in run.evidence.artifacts}
    now: dict[str, str | None] = (yield Hash(tuple(hashed))) if hashed else {}
    _refuse_unproduced(team, work, caller)
    if gaps := list(_gaps(team, work, args.run_ids, now)):
        hint = _how_to_prove(team, work, now)
        raise Refused("EVIDENCE_INSUFFICIENT", clip(" ".join(gaps), 4000), hint, gaps=gaps[:50])
    scope = "batch" if all(run.scope == "batch" for run in cited) else "offline"
    hashes = {path: sha256 for path, sha256 in now.items() if sha256}
    change_work(ctx, work, f.WorkJudged(work.id, "accepted", args.run_ids, args.note, scope, hashes))
    return {"work_id": work.id, "state": "accepted", "scope": scope}


def _refuse_unproduced(team: TeamState, work: Work, caller: Caller) -> None:
    if work.stage != "awaiting_verification" and not work.stale:
        refuse_terminal(work)
        hint = next_step(team, work, caller)
        raise Refused("WORK_NOT_PRODUCED", f"'{work.id}' is {work.stage}: it has no receipt to judge.", hint)


def _how_to_prove(team: TeamState, work: Work, now: dict[str, str | None]) -> str:
    if not all(now.get(path, True) for path in work.spec.outputs):
        return (
            "Reject the work, to have the missing output made. If it is not meant to exist, give"
            " team_plan_submit just {work_id, outputs} without it, which keeps what was produced."
        )
    latest = {run.evidence.argv: run for run in map(team.runs.__getitem__, work.runs)}.values()
    passed = [
        run.evidence.id
        for run in latest
        if run.plan_revision == work.revision
        and run.evidence.status == "completed"
        and not any(e.after and now.get(e.path) not in (None, e.after.sha256) for e in run.evidence.artifacts)
    ]
    ids = ", ".join(each.check_id for each in work.spec.checks)
    so_far = f" (so far {', '.join(passed)})" if passed else ""
    return (
        f"Run its checks ({ids}) with team_exec_check, and give as run_ids the run_id of each that passes"
        f"{so_far}. Or reject the work."
    )


def _gaps(team: TeamState, work: Work, run_ids: tuple[str, ...], now: dict[str, str | None]) -> Iterator[str]:
    good: list[CheckRun] = []
    if not run_ids:
        yield "No check run is cited; a claim is not evidence."
    for id in run_ids:
        if (run := team.runs.get(id)) is None:
            yield f"There is no check run '{id}'."
        elif run.work_id != work.id:
            yield f"{id} checked '{run.work_id}', not this work."
        elif run.plan_revision != work.revision:
            yield f"{id} is of plan revision {run.plan_revision}, and the work is at {work.revision}."
        elif run.evidence.status != "completed":
            yield f"{id} did not pass: {run.evidence.status}, exit code {run.evidence.exit_code}."
        elif changed := [
            e.path for e in run.evidence.artifacts if (e.after and e.after.sha256) != now.get(e.path)
        ]:
            yield f"{', '.join(changed)} changed after {id}."
        else:
            good.append(run)
    covered = {index for run in good for index in run.acceptance_indexes}
    for index, criterion in enumerate(work.spec.acceptance):
        if index not in covered:
            yield f"No passing run covers criterion {index}: {clip(criterion, 200)}"
    seen = {each.path for run in good for each in run.evidence.artifacts if each.after}
    for path in work.spec.outputs:
        if path not in seen:
            missing = "" if now.get(path, True) else ", which is missing"
            yield f"No passing run hashed the output {path}{missing}."
