"""Accepting work on recorded checks, or rejecting it."""

from collections.abc import Iterator

from ....protocol.teams import events as f
from ....protocol.teams.plans import CheckRun
from ....protocol.teams.state import TeamState, Work
from ....protocol.values import clip
from ..state.context import Caller, Refused, TeamContext
from ..state.effects import Hash, PendingCall
from ..state.freshness import refresh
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
    _refuse_unproduced(work)
    if args.outcome == "rejected":
        change_work(ctx, work, f.WorkJudged(work.id, "rejected", args.run_ids, args.note))
        if caller.member != work.owner:
            ctx.record(
                f.MessagePosted(work.owner, "receipt", f"'{work.id}' is rejected: {args.note}", work.id)
            )
        return {"work_id": work.id, "state": "rejected", "next": "team_work_continue has it repaired."}

    cited = [run for id in args.run_ids if (run := team.runs.get(id)) and run.work_id == work.id]
    hashed = {each.path: None for run in cited for each in run.evidence.artifacts}
    now: dict[str, str | None] = (yield Hash(tuple(hashed))) if hashed else {}
    _refuse_unproduced(work)
    if gaps := list(_gaps(team, work, args.run_ids, now)):
        hint = "Run the declared checks with team_exec_check and cite the runs that pass, or reject the work."
        raise Refused("EVIDENCE_INSUFFICIENT", clip(" ".join(gaps), 4000), hint, gaps=gaps[:50])
    scope = "batch" if all(run.scope == "batch" for run in cited) else "offline"
    hashes = {path: sha256 for path, sha256 in now.items() if sha256}
    change_work(ctx, work, f.WorkJudged(work.id, "accepted", args.run_ids, args.note, scope, hashes))
    return {"work_id": work.id, "state": "accepted", "scope": scope}


def _refuse_unproduced(work: Work) -> None:
    if work.stage != "awaiting_verification" and not work.stale:
        refuse_terminal(work)
        hint = "Wait for its receipt. Report your own `self` work with team_work_report."
        raise Refused("WORK_NOT_PRODUCED", f"'{work.id}' is {work.stage}: it has no receipt to judge.", hint)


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
