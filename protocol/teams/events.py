"""The events that only teams record. A tag or field, once released, keeps its meaning."""

import shlex
from typing import Literal, TypeAlias

from ..evidence import Evidence
from ..script_events import EventData
from .gate import ChangedTest, CommandLines
from .plans import RUNTIME, CheckRun, DeclaredCheck, Deliverable, MissionBudget, Outcome, Produced, Scope

Phase: TypeAlias = Literal["provisioning", "active", "failed", "stopped"]
Topic: TypeAlias = Literal[
    "mission", "instruction", "message", "receipt", "question", "dependency", "recovery", "notice"
]
REMINDER = "reminder"
"""The subject of the message to a member that ended its turn with a step left undone."""
FailureClass: TypeAlias = Literal["deterministic", "permission", "transient-network", "source-changed"]


class Attributed(EventData, frozen=True, kw_only=True):
    by: str = RUNTIME
    """A member's name, `work:ID` for a leaf, or `user`. The runtime sets it, never the caller."""
    call: str | None = None
    """The tool that was called."""
    request_key: str | None = None
    """The idempotency key of the order that caused it."""


class TeamDefined(Attributed, frozen=True, tag="team-defined"):
    goal: str


class TeamStalled(Attributed, frozen=True, tag="team-stalled"):
    """Nobody can act, and the lead is told so."""

    reason: str


class TeamWaiting(Attributed, frozen=True, tag="team-waiting"):
    """No turn starts while the host sets the team's worktree up, or runs the user's checks."""

    reason: str | None = None
    """None once that is over."""


class GateSet(Attributed, frozen=True, tag="gate-set"):
    """The user's checks, as they were given at the start or changed at a resume."""

    checks: CommandLines


class GateRan(Attributed, frozen=True, tag="gate-ran"):
    stage: Literal["start", "finish"]
    evidence: tuple[Evidence, ...]
    test_hashes: dict[str, str] | None = None
    """At the start, by path."""


class TestsChanged(Attributed, frozen=True, tag="tests-changed"):
    """All that differ from the start, in place of those recorded before."""

    files: tuple[ChangedTest, ...]


class TeamFinished(Attributed, frozen=True, tag="team-finished"):
    summary: str


class MemberCreated(Attributed, frozen=True, tag="member-created"):
    member: str
    description: str
    write_scopes: tuple[str, ...] | None = None


class MemberChanged(Attributed, frozen=True, tag="member-changed"):
    member: str
    phase: Phase
    paused: bool
    reason: str | None = None


class TurnStarted(Attributed, frozen=True, tag="turn-started"):
    member: str
    task_id: str


class TurnEnded(Attributed, frozen=True, tag="turn-ended"):
    member: str
    text: str = ""
    error: str | None = None


class MessagePosted(Attributed, frozen=True, tag="message-posted"):
    to: str
    topic: Topic
    text: str
    subject: str | None = None
    """Deduplication key: of unread messages with the same topic and subject, only the newest is delivered."""
    shown: str | None = None
    """What people read instead of `text`, if that names tools or codes for its agent."""


class InboxRead(Attributed, frozen=True, tag="inbox-read"):
    reader: str
    cursor: int
    """How many of the reader's messages have been delivered."""


class MissionAssigned(Attributed, frozen=True, tag="mission-assigned"):
    mission_id: str
    member: str
    title: str
    goal: str
    boundaries: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    acceptance: tuple[str, ...] = ()
    budget: MissionBudget = MissionBudget()


class MissionCancelled(Attributed, frozen=True, tag="mission-cancelled"):
    mission_id: str
    reason: str


class PlanSubmitted(Attributed, frozen=True, tag="plan-submitted"):
    mission_id: str
    plan_revision: int
    deliverables: tuple[Deliverable, ...]
    kept: tuple[str, ...] = ()
    """The listed works that keep their attempt, receipt and authorisation. The others start afresh."""


class ChecksChanged(Attributed, frozen=True, tag="checks-changed"):
    """A plan changed how a work is proven, after the work had begun. What it produced is verified anew."""

    work_id: str
    plan_revision: int
    changed: tuple[str, ...]
    """Which of `checks`, `acceptance` and `outputs`."""
    before: tuple[DeclaredCheck, ...]
    after: tuple[DeclaredCheck, ...]
    dropped: tuple[str, ...] = ()
    """The criteria and outputs that it no longer has."""

    @property
    def text(self) -> str:
        before, after = (
            ", ".join(f"`{shlex.join(each.words)}`" for each in checks) or "no check"
            for checks in (self.before, self.after)
        )
        names = {"checks": "what its checks cover", "acceptance": "its criteria", "outputs": "its outputs"}
        if before != after:
            names["checks"] = f"{before} to {after}"
        dropped = ", ".join(f'"{each}"' for each in self.dropped)
        what = ", and ".join(names[each] for each in self.changed)
        return f"{self.by} changed {what}" + (dropped and f", dropping {dropped}")


class WorkAuthorized(Attributed, frozen=True, tag="work-authorized"):
    work_id: str
    intent_id: str


class IntentWithdrawn(Attributed, frozen=True, tag="intent-withdrawn"):
    work_id: str
    reason: str


class WorkBriefed(Attributed, frozen=True, tag="work-briefed"):
    work_id: str
    brief: str


class WorkContinued(Attributed, frozen=True, tag="work-continued"):
    """Rejected work was returned to the agent that did it, for another try."""

    work_id: str


class WorkCancelled(Attributed, frozen=True, tag="work-cancelled"):
    work_id: str
    reason: str


class AttemptReserved(Attributed, frozen=True, tag="attempt-reserved"):
    work_id: str
    attempt_id: str
    intent_id: str
    plan_revision: int
    lease_epoch: int
    task_id: str
    child_id: str
    """Both are empty if a workflow makes the attempt."""


class WorkRunStarted(Attributed, frozen=True, tag="work-run-started"):
    """A run of the work's workflow makes this attempt. Recorded before the run's own first event."""

    work_id: str
    attempt_id: str
    run_id: str


class AttemptWaiting(Attributed, frozen=True, tag="attempt-waiting"):
    work_id: str
    attempt_id: str
    reason: str
    reminded: bool = False
    """Its leaf ended without a report, and gets one more turn."""


class AttemptResumed(Attributed, frozen=True, tag="attempt-resumed"):
    work_id: str
    attempt_id: str
    lease_epoch: int


class AttemptClosed(Attributed, frozen=True, tag="attempt-closed"):
    work_id: str
    attempt_id: str
    outcome: Outcome
    code: str | None = None
    detail: str | None = None


class WorkReported(Attributed, frozen=True, tag="work-reported"):
    """A receipt: an agent's report on its work. It is only a claim until checks prove it."""

    work_id: str
    outcome: Outcome
    attempt_id: str | None = None
    artifacts: tuple[Produced, ...] = ()
    summary: str = ""
    unresolved: tuple[str, ...] = ()


class LateResult(Attributed, frozen=True, tag="late-result"):
    """A receipt that came after its attempt was closed. It changes nothing."""

    work_id: str
    attempt_id: str
    code: str
    outcome: Outcome
    artifacts: tuple[Produced, ...] = ()
    summary: str = ""


class CheckRan(Attributed, frozen=True, tag="check-ran"):
    work_id: str
    run: CheckRun


class WorkJudged(Attributed, frozen=True, tag="work-judged"):
    work_id: str
    outcome: Literal["accepted", "rejected"]
    run_ids: tuple[str, ...] = ()
    note: str | None = None
    scope: Scope | None = None
    hashes: dict[str, str] | None = None
    """The hashes, by path, of the files that the acceptance depends on."""


class EvidenceStale(Attributed, frozen=True, tag="evidence-stale"):
    work_id: str
    paths: tuple[str, ...]


class FailureNoted(Attributed, frozen=True, tag="failure-noted"):
    work_id: str
    fingerprint: str
    tool: str
    code: str
    kind: FailureClass
    detail: str
    advice: str


class RepeatForced(Attributed, frozen=True, tag="repeat-forced"):
    work_id: str
    fingerprint: str
    reason: str


class FileCopied(Attributed, frozen=True, tag="file-copied"):
    work_id: str
    source: str
    target: str
    sha256: str


WorkFact: TypeAlias = (
    WorkAuthorized
    | IntentWithdrawn
    | ChecksChanged
    | WorkBriefed
    | WorkContinued
    | WorkCancelled
    | AttemptReserved
    | WorkRunStarted
    | AttemptWaiting
    | AttemptResumed
    | AttemptClosed
    | WorkReported
    | LateResult
    | CheckRan
    | WorkJudged
    | EvidenceStale
    | FailureNoted
    | RepeatForced
    | FileCopied
)
GateFact: TypeAlias = GateSet | GateRan | TestsChanged
MemberFact: TypeAlias = MemberCreated | MemberChanged | TurnStarted | TurnEnded
TeamEventData: TypeAlias = (
    TeamDefined
    | TeamStalled
    | TeamWaiting
    | GateFact
    | TeamFinished
    | MessagePosted
    | InboxRead
    | MissionAssigned
    | MissionCancelled
    | PlanSubmitted
    | MemberFact
    | WorkFact
)
