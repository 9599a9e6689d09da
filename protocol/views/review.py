"""The result of `scoped-review` as typed data, and which of its findings fail a gate."""

from typing import Literal, TypeAlias, get_args

import msgspec

from ..base import Data
from .snapshot import Snapshot

Severity: TypeAlias = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""Worst first."""


class ReviewFinding(Data, frozen=True):
    severity: Severity
    location: str
    file: str
    line: int
    """0 for the file as a whole."""
    claim: str
    evidence: str
    disposition: Literal["confirmed", "unresolved", "refuted", "misplaced"]
    ruling: str
    suggested_fix: str | None = None
    was: Severity | None = None
    """The reviewer's severity, if the verifier changed it."""
    severity_reason: str | None = None


class OmittedFile(Data, frozen=True):
    path: str
    reason: str


class _Audit(Data, frozen=True):
    audit: tuple[ReviewFinding, ...]


class _PacketResult(Data, frozen=True):
    result: _Audit


class Review(Data, frozen=True):
    summary: str
    quality_verdict: Literal["approved", "needs-fixes"]
    spec_verdict: Literal["compliant", "not-verifiable", "issues"]
    unverified_requirements: tuple[str, ...]
    actionable: tuple[ReviewFinding, ...]
    """Worst first."""
    omitted: tuple[OmittedFile, ...]
    packet_results: tuple[_PacketResult, ...]
    misplaced: tuple[ReviewFinding, ...] = ()
    """Findings whose file or line does not exist."""
    fail_on: Severity | None = None

    @property
    def refuted(self) -> int:
        return sum(f.disposition == "refuted" for each in self.packet_results for f in each.result.audit)

    @property
    def blocking(self) -> list[ReviewFinding]:
        """The findings that are as severe as `fail_on`, or worse."""
        failing = SEVERITIES[: SEVERITIES.index(self.fail_on) + 1] if self.fail_on else ()
        return [each for each in self.actionable if each.severity in failing]


def review_of(run: Snapshot) -> Review | None:
    """The run's result, if the run is a review that completed."""
    if run.workflow != "scoped-review" or run.status != "completed":
        return None
    try:
        return msgspec.convert(run.result, Review)
    except msgspec.ValidationError:
        # A user's script may have the same name and a different result.
        return None
