"""A team's state. Only `fold` changes it."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ..base import Data
from ..events import ModelResponded
from . import events as f
from .gate import GateState
from .plans import CheckRun, Deliverable, Outcome

Stage: TypeAlias = Literal[
    "planned",
    "ready",
    "executing",
    "self_running",
    "awaiting_verification",
    "accepted",
    "rejected",
    "cancelled",
]
"""A work's state, except `blocked`, which `waits` derives from its dependencies and failures."""

LOGGED = 40


class Change(Data, frozen=True):
    """A log entry: who changed a member, mission or work, and how."""

    time: int
    type: str
    by: str
    call: str | None = None
    plan_revision: int | None = None
    work_id: str | None = None
    attempt_id: str | None = None


def _log() -> deque[Change]:
    return deque(maxlen=LOGGED)


@dataclass(slots=True)
class Inbox:
    letters: list[f.MessagePosted] = field(default_factory=list[f.MessagePosted])
    cursor: int = 0

    @property
    def unread(self) -> int:
        return len(self.letters) - self.cursor


@dataclass(slots=True)
class Member:
    name: str
    description: str
    write_scopes: tuple[str, ...] | None
    phase: f.Phase = "provisioning"
    paused: bool = False
    reason: str | None = None
    task_id: str | None = None
    in_turn: bool = False
    turns: int = 0
    failures: int = 0
    """Consecutive failed turns."""
    last_text: str = ""
    missions: list[str] = field(default_factory=list[str])
    works: list[str] = field(default_factory=list[str])
    open_works: dict[str, None] = field(default_factory=dict[str, None])
    """The ids of its works that are neither verified nor cancelled, oldest first."""
    log: deque[Change] = field(default_factory=_log)

    @property
    def available(self) -> bool:
        return self.phase in ("provisioning", "active")


@dataclass(slots=True)
class Mission:
    order: f.MissionAssigned
    plan_revision: int = 0
    cancelled: str | None = None
    attempts: int = 0
    unsettled: int = 0
    works: dict[str, None] = field(default_factory=dict[str, None])
    plans: list[tuple[int, tuple[str, ...]]] = field(default_factory=list[tuple[int, tuple[str, ...]]])
    """When each revision was submitted, and the works that it listed."""
    log: deque[Change] = field(default_factory=_log)

    @property
    def id(self) -> str:
        return self.order.mission_id

    @property
    def unplanned(self) -> bool:
        return not self.plan_revision and self.cancelled is None


@dataclass(slots=True)
class Attempt:
    reservation: f.AttemptReserved
    started_at: int
    epoch: int
    state: Literal["executing", "waiting"] | Outcome = "executing"
    code: str | None = None
    detail: str | None = None
    """Why it waits, or why it was closed."""
    receipt: f.WorkReported | None = None
    ended_at: int | None = None
    run_id: str | None = None
    """The run that makes it, in place of a leaf."""
    reminded: bool = False
    """Whether its leaf has been reminded to report."""

    @property
    def id(self) -> str:
        return self.reservation.attempt_id


@dataclass(slots=True)
class Intent:
    id: str
    state: Literal["authorized", "consumed", "cancelled"] = "authorized"


@dataclass(slots=True)
class Work:
    spec: Deliverable
    owner: str
    mission_id: str
    number: int
    revision: int = 0
    stage: Stage = "planned"
    intent: Intent | None = None
    epoch: int = 0
    attempt: Attempt | None = None
    """The attempt in progress."""
    attempts: list[Attempt] = field(default_factory=list[Attempt])
    tries: int = 0
    """Attempts at this revision, or for `self` work, receipts."""
    last_code: str | None = None
    repeated: bool = False
    """Whether its last two attempts both failed with `last_code`."""
    task_id: str | None = None
    """The task whose conversation the next attempt may continue."""
    receipt: f.WorkReported | None = None
    verdicts: list[f.WorkJudged] = field(default_factory=list[f.WorkJudged])
    runs: list[str] = field(default_factory=list[str])
    stale: tuple[str, ...] = ()
    cancelled_for: str | None = None
    check_changes: list[f.ChecksChanged] = field(default_factory=list[f.ChecksChanged])
    late: list[f.LateResult] = field(default_factory=list[f.LateResult])
    dependants: dict[str, None] = field(default_factory=dict[str, None])
    log: deque[Change] = field(default_factory=_log)
    run_ids: list[str] = field(default_factory=list[str])
    """The runs of workflows that have made its attempts, oldest first."""
    sent_back: bool = False
    """Whether it was sent back for repair at this revision."""
    doubt: str | None = None
    """Why a check that its last acceptance cites proves nothing."""

    @property
    def id(self) -> str:
        return self.spec.work_id

    @property
    def by_workflow(self) -> bool:
        """Whether its open or next attempt is a run. A script takes no feedback, so a leaf makes repairs."""
        return self.spec.execution == "workflow" and not self.sent_back

    @property
    def verified(self) -> bool:
        return self.stage == "accepted" and not self.stale

    @property
    def in_doubt(self) -> bool:
        return self.verified and self.doubt is not None

    @property
    def settled(self) -> bool:
        return self.verified or self.stage == "cancelled"

    @property
    def authorized(self) -> bool:
        return self.intent is not None and self.intent.state != "cancelled"

    @property
    def version(self) -> int:
        return max((each.version for each in self.receipt.artifacts), default=0) if self.receipt else 0


@dataclass(slots=True)
class Failure:
    last: f.FailureNoted
    first_at: int
    last_at: int
    count: int = 0
    forced: int = 0


@dataclass(slots=True)
class FailedTurns:
    """A member's turns that failed with the same error."""

    first_at: int
    last_at: int
    count: int = 0


class Part(NamedTuple):
    """The owner of a task: a member, and the work if the task is a leaf's."""

    member: str
    work_id: str | None = None


@dataclass(slots=True)
class TeamState:
    goal: str
    members: dict[str, Member] = field(default_factory=dict[str, Member])
    """By name, including the lead."""
    inboxes: dict[str, Inbox] = field(default_factory=dict[str, Inbox])
    missions: dict[str, Mission] = field(default_factory=dict[str, Mission])
    works: dict[str, Work] = field(default_factory=dict[str, Work])
    stages: Counter[str] = field(default_factory=Counter[str])
    unsettled: int = 0
    in_doubt: int = 0
    runs: dict[str, CheckRun] = field(default_factory=dict[str, CheckRun])
    failures: dict[str, Failure] = field(default_factory=dict[str, Failure])
    """By fingerprint, the latest last."""
    failed_turns: dict[tuple[str, str], FailedTurns] = field(
        default_factory=dict[tuple[str, str], FailedTurns]
    )
    """By member and error."""
    parts: dict[str, Part] = field(default_factory=dict[str, Part])
    """By task id."""
    intents: int = 0
    attempts: int = 0
    progress: Change | None = None
    idle_turns: int = 0
    """Turns taken since the last progress."""
    stall: str | None = None
    """The stall that the lead has been told of since the last progress, if any."""
    gate: GateState = field(default_factory=GateState)
    waits_for: str | None = None
    """What the host is doing that holds the whole team up."""
    reminded: set[str] = field(default_factory=set[str])
    """The members that get no reminder until the next progress: they had one, or their turn was stopped."""
    summary: str | None = None
    requests: deque[ModelResponded] = field(default_factory=lambda: deque(maxlen=LOGGED))
    """The most recent model responses."""
    log: deque[Change] = field(default_factory=_log)

    def unread(self, reader: str) -> int:
        return inbox.unread if (inbox := self.inboxes.get(reader)) else 0
