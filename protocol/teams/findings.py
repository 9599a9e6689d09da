"""Findings and errors: what a team has verified, as opposed to what it has only claimed or begun."""

from typing import Literal, TypeAlias

from ..base import Data
from ..values import clip
from .events import FailureClass
from .plans import Scope
from .state import TeamState, Work
from .waits import blocked, wait_of

FindingKind: TypeAlias = Literal["verified", "invalidated", "rejected", "unfinished", "in_progress"]
FINDING_KINDS: tuple[FindingKind, ...] = ("verified", "invalidated", "rejected", "unfinished", "in_progress")


class Finding(Data, frozen=True):
    kind: FindingKind
    work_id: str
    owner: str
    title: str
    text: str
    """What was proven, or what is missing."""
    run_ids: tuple[str, ...] = ()
    scope: Scope | None = None


class ErrorGroup(Data, frozen=True):
    fingerprint: str
    work_id: str
    owner: str
    tool: str
    code: str
    kind: FailureClass
    count: int
    first_at: int
    last_at: int
    detail: str
    advice: str
    forced: int


def finding_of(team: TeamState, work: Work) -> Finding:
    def found(kind: FindingKind, text: str, proven: bool = False) -> Finding:
        runs, scope = (work.verdicts[-1].run_ids, work.verdicts[-1].scope) if proven else ((), None)
        return Finding(kind, work.id, work.owner, work.spec.title, clip(text, 1000), runs, scope)

    if work.stale:
        return found("invalidated", f"EVIDENCE_STALE: {', '.join(work.stale)} changed after acceptance.")
    match work.stage:
        case "accepted":
            return found("verified", "; ".join(work.spec.acceptance), proven=True)
        case "rejected":
            return found("rejected", work.verdicts[-1].note or "")
        case "cancelled":
            return found("unfinished", f"Cancelled: {work.cancelled_for}")
        case _:
            why = wait_of(team, work)
            stuck = work.stage == "awaiting_verification" or blocked(team, work)
            return found("unfinished" if stuck else "in_progress", f"Waits for {why.reason}." if why else "")


def errors_of(team: TeamState) -> list[ErrorGroup]:
    """The team's failures, grouped by fingerprint, latest first."""
    return [
        ErrorGroup(
            fingerprint=fingerprint,
            work_id=each.last.work_id,
            owner=team.works[each.last.work_id].owner,
            tool=each.last.tool,
            code=each.last.code,
            kind=each.last.kind,
            count=each.count,
            first_at=each.first_at,
            last_at=each.last_at,
            detail=each.last.detail,
            advice=each.last.advice,
            forced=each.forced,
        )
        for fingerprint, each in reversed(team.failures.items())
    ]
