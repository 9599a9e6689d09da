"""Findings and errors: what a team has verified, as opposed to what it has only claimed or begun."""

import hashlib
from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec.structs import replace

from ..base import Data
from ..operator_views import Why
from ..run_state import RunState
from ..values import clip
from .events import FailureClass
from .plans import CHECK_TOOL, Scope
from .situation import check_commands, denied_checks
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
    rehearsed: bool = False
    """It was accepted in a rehearsal, where no check runs."""
    in_doubt: bool = False
    """It was accepted on a check that may have tested other code."""


class ErrorGroup(Data, frozen=True):
    fingerprint: str
    work_id: str
    """Empty for an error of a member's own, such as a failed turn."""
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
    remedy: str = ""
    """What a person can do about it. `advice` is for the team's agents."""
    title: str = ""
    """What `code` means, in plain words."""


def finding_of(team: TeamState, work: Work) -> Finding:
    return finding_with(team, work, wait_of(team, work))


def finding_with(team: TeamState, work: Work, why: Why | None, *, halted: bool = False) -> Finding:
    """`why` is what the work waits for, and `halted` says that the team's state keeps it from going on."""

    def found(kind: FindingKind, text: str, runs: tuple[str, ...] = ()) -> Finding:
        scope = work.verdicts[-1].scope if runs else None
        return Finding(kind, work.id, work.owner, work.spec.title, clip(text, 1000), runs, scope)

    cited = work.verdicts[-1].run_ids if work.verdicts else ()
    if work.stale:
        return found("invalidated", f"{', '.join(work.stale)} changed after acceptance.", cited)
    match work.stage:
        case "accepted" if work.doubt:
            return replace(found("verified", f"Nothing is proven. {work.doubt}", cited), in_doubt=True)
        case "accepted":
            changed = "Its checks were changed after it had begun. " if work.check_changes else ""
            return found("verified", changed + "; ".join(work.spec.acceptance), cited)
        case "rejected":
            return found("rejected", work.verdicts[-1].note or "", _grounds(team, work))
        case "cancelled":
            return found("unfinished", f"Cancelled: {work.cancelled_for}")
        case _:
            stuck = halted or work.stage == "awaiting_verification" or blocked(team, work)
            return found("unfinished" if stuck else "in_progress", f"Waits for {why.reason}." if why else "")


def _grounds(team: TeamState, work: Work) -> tuple[str, ...]:
    """The checks that a rejection cites, or else those that ran on the rejected attempt."""
    if cited := tuple(id for id in work.verdicts[-1].run_ids if id in work.runs):
        return cited
    attempt_id = work.attempts[-1].id if work.attempts else None
    runs = map(team.runs.__getitem__, work.runs)
    return tuple(
        r.evidence.id for r in runs if (r.plan_revision, r.attempt_id) == (work.revision, attempt_id)
    )


def as_rehearsed(finding: Finding) -> Finding:
    if finding.kind != "verified":
        return finding
    return replace(finding, text="Nothing is proven: no check runs in a rehearsal.", rehearsed=True)


def errors_for_people(state: RunState, team: TeamState) -> list[ErrorGroup]:
    """Denied checks, then the failures of works and of members' turns, latest first, in words for people."""
    turns = [
        replace(
            _error(member, "turn", "TURN_FAILED", error, each.count),
            first_at=each.first_at,
            last_at=each.last_at,
        )
        for (member, error), each in team.failed_turns.items()
    ]
    failures = sorted([*errors_of(team), *turns], key=lambda each: -each.last_at)
    errors = (*_denials(state, team), *(replace(e, title=_title(e), remedy=_remedy(e)) for e in failures))
    return [replace(each, remedy=_outcome(team, each) or each.remedy) for each in errors]


def _outcome(team: TeamState, error: ErrorGroup) -> str | None:
    """Why an error no longer needs a remedy."""
    if (work := team.works.get(error.work_id)) and work.settled:
        return f"The work has since been {work.stage}."
    return None if team.summary is None else "The team has since finished."


def _denials(state: RunState, team: TeamState) -> Iterator[ErrorGroup]:
    for denial in denied_checks(state):
        member, command, times = team.parts[denial.task_id].member, denial.detail, state.refusals[denial]
        works = (work for work in team.works.values() if command in check_commands(work))
        work = min(works, key=lambda work: (work.owner != member, work.settled), default=None)
        detail = f"The check `{command}` was not allowed to run."
        grant = "To let it run, resume the team with --allow and the command, or with --permissions shell."
        yield replace(
            _error(member, CHECK_TOOL, "CHECK_DENIED", detail, len(times)),
            kind="permission",
            work_id=work.id if work else "",
            first_at=times[0],
            last_at=times[-1],
            title="A check was denied",
            remedy=f"No permission would let it run: {denial.rule}" if denial.rule else grant,
        )


def _error(member: str, tool: str, code: str, detail: str, count: int) -> ErrorGroup:
    fingerprint = hashlib.sha256(f"{member}/{code}/{detail}".encode()).hexdigest()[:16]
    return ErrorGroup(fingerprint, "", member, tool, code, "deterministic", count, 0, 0, detail, "", 0)


def _title(error: ErrorGroup) -> str:
    if error.tool != "leaf":
        return "A turn failed" if error.tool == "turn" else "A check did not pass"
    # A leaf may give a code of its own and nothing else.
    return "An attempt failed" + ("" if error.detail else f" ({error.code.replace('_', ' ').lower()})")


def _remedy(error: ErrorGroup) -> str:
    if error.tool == "turn":
        return f"A failed turn is tried again. After three in a row, mend the cause and resume {error.owner}."
    if error.tool == "leaf":
        return f"If it keeps failing, tell {error.owner} to plan the work differently."
    if error.kind in ("transient-network", "source-changed"):
        return f"It may pass if {error.owner} runs it again."
    return f"{error.owner} can have the work repaired, or change its check."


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
