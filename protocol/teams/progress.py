"""A team's events in plain words, for a command's progress and the workbench's log."""

import shlex

from ..evidence import Evidence
from . import events as f
from .gate import failures
from .plans import LEAD, USER


def check_word(evidence: Evidence) -> str:
    passed = "passed but proves nothing" if evidence.doubt else "passed"
    words = {"completed": passed, "spawn-error": "could not start", "timeout": "timed out"}
    word = words.get(evidence.status, evidence.status)
    return word if evidence.exit_code is None else f"{word}, exit code {evidence.exit_code}"


def team_line(fact: f.TeamEventData, everything: bool) -> str | None:
    """Without `everything`, only what went wrong or needs a person gets a line."""
    return _trouble(fact) or (_routine(fact) if everything else None)


def _trouble(fact: f.TeamEventData) -> str | None:
    match fact:
        case f.TeamStalled():
            return f"stalled, and the lead is told: {fact.reason}"
        case f.GateRan() if failed := failures(fact.evidence):
            checks = "; ".join(f"{shlex.join(each.argv)} {check_word(each)}" for each in failed)
            return f"your checks fail at the {fact.stage}: {checks}"
        case f.GateRan() if any(each.doubt for each in fact.evidence):
            return f"your checks pass at the {fact.stage}, but prove nothing"
        case f.MemberChanged():
            phase = "active" if fact.phase == "provisioning" else fact.phase
            cause = f": {fact.reason}" if fact.reason else ""
            return f"{fact.member} is {'paused' if fact.paused else phase}{cause}"
        case f.TurnEnded() if fact.error:
            return f"a turn of {fact.member} failed: {fact.error}"
        case f.MissionCancelled():
            return f"cancelled mission {fact.mission_id}: {fact.reason}"
        case f.AttemptClosed(outcome="failed"):
            return f"failed {fact.work_id}: {fact.detail or 'its leaf gave no reason'}"
        case f.WorkJudged(outcome="rejected"):
            return f"rejected {fact.work_id}: {fact.note}"
        case f.EvidenceStale():
            return f"stale {fact.work_id}: {', '.join(fact.paths)} changed after acceptance"
        case _:
            return None


def _routine(fact: f.TeamEventData) -> str | None:
    match fact:
        case f.TeamWaiting() if fact.reason:
            return f"waiting for {fact.reason}"
        case f.GateRan():
            return f"your checks pass at the {fact.stage}"
        case f.MemberCreated() if fact.member != LEAD:
            return f"member {fact.member}: {fact.description}"
        case f.MissionAssigned():
            return f"mission {fact.mission_id} to {fact.member}: {fact.title}"
        case f.PlanSubmitted():
            works = f"{len(fact.deliverables)} work{'s' * (len(fact.deliverables) != 1)}"
            return f"planned {fact.mission_id}, revision {fact.plan_revision}: {works}"
        case f.AttemptReserved() if fact.task_id:
            return f"started {fact.work_id} ({fact.task_id})"
        case f.WorkRunStarted():
            return f"started {fact.work_id} as a workflow ({fact.run_id[:12]})"
        case f.ChecksChanged():
            return f"checks of {fact.work_id}: {fact.text}"
        case f.AttemptWaiting():
            return f"waiting {fact.work_id}: {fact.reason}"
        case f.WorkReported(outcome="produced"):
            return f"produced {fact.work_id}, not yet verified"
        case f.CheckRan(run=run):
            return f"check {run.check_id} of {fact.work_id}: {check_word(run.evidence)}"
        case f.WorkJudged():
            return f"accepted {fact.work_id} on {', '.join(fact.run_ids)}"
        case f.WorkCancelled():
            return f"cancelled {fact.work_id}: {fact.reason}"
        case f.MessagePosted() if fact.by == USER:
            return f"a person to {fact.to}: {fact.text}"
        case _:
            return None
