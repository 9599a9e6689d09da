"""Records changes to a work, and notifies its owner, the owners of its dependants, and the lead."""

import hashlib

from ....protocol.teams import events as f
from ....protocol.teams.fold import HOST_LOST
from ....protocol.teams.plans import LEAD, Outcome
from ....protocol.teams.state import Mission, Work
from ....protocol.teams.waits import blocked
from ....protocol.values import clip
from .context import TeamContext
from .next_steps import owed_step, why_never_met

PREVIEW_CHARS = 600
PAGE_CHARS = 4000
"""How much of a summary `team_context_query` gives by default."""


def preview(work: Work, text: str) -> str:
    """The start of a receipt's summary, and how to read the rest."""
    if len(text) <= PREVIEW_CHARS:
        return text
    gives = f"all {len(text):,} characters"
    if len(text) > PAGE_CHARS:
        gives = f"{PAGE_CHARS:,} of its {len(text):,} characters; pass next_cursor as cursor for the next"
    return f"{clip(text, PREVIEW_CHARS)} [team_context_query(work_id='{work.id}') gives {gives}]"


def change_work(ctx: TeamContext, work: Work, fact: f.WorkFact) -> None:
    """Record an event that may block or unblock dependants, or complete a mission, and notify of that."""
    team, mission = ctx.team, ctx.team.missions[work.mission_id]
    dependants = [team.works[id] for id in work.dependants]
    held, unsettled = {each.id for each in dependants if blocked(team, each)}, mission.unsettled
    ctx.record(fact)
    for each in dependants:
        why = blocked(team, each)
        lost = any(why_never_met(team, need) for need in each.spec.dependencies if need.work_id == work.id)
        if why and (lost or isinstance(fact, f.EvidenceStale)):
            shown = f"'{each.id}' waits for {why.reason}."
            step = owed_step(team, each) if lost else None
            ctx.tell(each.owner, "dependency", f"{shown} {step}" if step else shown, each.id, step and shown)
        elif not why and each.id in held and each.stage != "ready":
            step = "Do it now" if each.stage == "self_running" else "Authorise it"
            ctx.tell(each.owner, "dependency", f"'{each.id}' has what it depends on. {step}.", each.id)
    if unsettled and not mission.unsettled and mission.cancelled is None:
        _tell_of_completion(ctx, mission)


def _tell_of_completion(ctx: TeamContext, mission: Mission) -> None:
    cancelled = [id for id in mission.works if ctx.team.works[id].stage == "cancelled"]
    but = f"; {len(cancelled)} cancelled ({clip(', '.join(cancelled), 300)})" if cancelled else ""
    text = (
        f"The mission '{mission.id}' of {mission.order.member} has no work left:"
        f" {len(mission.works) - len(cancelled)} accepted{but}."
    )
    works = map(ctx.team.works.__getitem__, mission.works)
    if changes := [f"'{w.id}': {clip(e.text, PREVIEW_CHARS)}" for w in works for e in w.check_changes]:
        text += "\nChecks were changed after work had begun. Judge whether they still prove the mission:\n"
        text += clip("\n".join(changes), PAGE_CHARS)
    ctx.tell(LEAD, "mission", text, mission.id)


def cancel_work(ctx: TeamContext, work: Work, reason: str) -> None:
    if work.attempt:
        ctx.record(f.AttemptClosed(work.id, work.attempt.id, "cancelled", "WORK_CANCELLED", reason))
    change_work(ctx, work, f.WorkCancelled(work.id, reason))


def close_attempt(
    ctx: TeamContext, work: Work, outcome: Outcome, code: str, detail: str, tell: bool = True
) -> None:
    """End the open attempt with nothing produced."""
    assert work.attempt
    attempt_id, receipt = work.attempt.id, work.attempt.receipt
    ctx.record(f.AttemptClosed(work.id, attempt_id, outcome, code, clip(detail, 2000)))
    if outcome == "failed" and code not in HOST_LOST:
        fingerprint = hashlib.sha256(f"{work.id}/{work.revision}/{code}".encode()).hexdigest()[:16]
        advice = "Change the deliverable, its brief or its inputs with team_plan_submit."
        ctx.record(
            f.FailureNoted(work.id, fingerprint, "leaf", code, "deterministic", clip(detail, 300), advice)
        )
    if not work.authorized:
        change_work(ctx, work, f.WorkCancelled(work.id, "Its authorisation was withdrawn."))
    if tell:
        why = blocked(ctx.team, work)
        again = (
            "It runs again, and reuses its finished tasks."
            if work.by_workflow
            else "A fresh leaf will try again."
        )
        then = f"It waits for {why.reason}." if why else again
        then = "It is cancelled, as you withdrew it." if work.stage == "cancelled" else then
        summary = receipt.summary if receipt else ""  # team_context_query has no more of any other detail.
        told = preview(work, summary) + clip(detail.removeprefix(summary), PREVIEW_CHARS)
        text = f"{attempt_id} of '{work.id}' ended {outcome} ({code}): {told}\n{then}"
        ended = "failed" if outcome == "failed" else "was cancelled"
        cause = clip(detail, PREVIEW_CHARS) or "Its leaf gave no reason."
        shown = f"Attempt {len(work.attempts)} of '{work.id}' {ended}: {cause}\n{then}"
        ctx.tell(work.owner, "receipt", text, work.id, shown)
