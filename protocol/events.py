"""The events in a run's stream. A tag or field, once released, keeps its meaning."""

from typing import Literal, TypeAlias

import msgspec

from .abilities.lack import Lack
from .base import Data, Json, Permission
from .catalog import Execution
from .cluster.placement import StayReason
from .evidence import Evidence
from .launch import Origin, RunOwner
from .questions import Question, QuestionKind
from .script_events import ErrorOrigin, EventData, ScriptEvent
from .scripts import Budget, Fault
from .tasks import (
    Amount,
    EarlierUse,
    Price,
    RecordedFiles,
    Spend,
    TaskImage,
    TaskResult,
    Unreported,
    Usage,
    WorktreePath,
)
from .teams.events import TeamEventData

PauseCause: TypeAlias = Literal["budget", "quota", "outage", "stalled", "cluster", "only"]
RunLimit: TypeAlias = Literal["maxTokens", "maxCost", "maxAgents"]


class RunStarted(EventData, frozen=True, tag="workflow-started"):
    run_id: str
    workflow: str
    source: Origin
    permissions: Permission
    model: str | None = None
    rehearsal: bool = False
    phases: tuple[str, ...] = ()
    source_run_id: str | None = None
    resumed_from_run_id: str | None = None
    redo: tuple[str, ...] = ()
    max_tokens: int | None = None
    max_cost: float | None = None
    execution: Execution = "capability-generated"
    earlier: EarlierUse | None = None
    batch: bool = False
    forked_from_run_id: str | None = None
    forked_before: str | None = None
    owner: RunOwner | None = None


class RunRecovered(EventData, frozen=True, tag="workflow-recovered"):
    """A host resumed the run under the same id. If it was paused, it stays paused."""

    run_id: str
    permissions: Permission
    max_tokens: int | None = None
    max_cost: float | None = None
    batch: bool = False


class RunPaused(EventData, frozen=True, tag="workflow-paused"):
    run_id: str
    cause: PauseCause | None = None
    """Set if the run paused itself. It then lets go of its children and script until it is resumed."""
    wait_reason: str | None = None
    limit: RunLimit | None = None
    """The limit that it reached, if the cause is "budget"."""


class RunResumed(EventData, frozen=True, tag="workflow-resumed"):
    run_id: str


class RunEnding(EventData, frozen=True, tag="workflow-ending"):
    """The run will end with this status, once its children have ended."""

    status: Literal["failed", "stopped", "denied"]
    reason: str
    origin: ErrorOrigin | None = None
    """Set if the run fails because its JavaScript threw."""


class RunCompleted(EventData, frozen=True, tag="workflow-completed"):
    result_summary: str
    result: Json


class RunFailed(EventData, frozen=True, tag="workflow-failed"):
    error: str


class RunStopped(EventData, frozen=True, tag="workflow-stopped"):
    reason: str
    denied: bool = False


class RunInterrupted(EventData, frozen=True, tag="workflow-interrupted"):
    """The host closed. A killed host leaves the same state without this event."""

    reason: str


class Warned(EventData, frozen=True, tag="workflow-warning"):
    message: str
    allow: str | None = None
    """In a rehearsal: the `--allow` pattern that a real run would need for a check."""
    error: str | None = None
    """The error that `message` quotes. If the run then fails with it, the warning is not shown."""
    limit: RunLimit | None = None
    """Set if the run was refused something because it has reached this limit."""


class CallMark(msgspec.Struct, frozen=True, rename="camel"):
    """Which call of the script something belongs to, so that a replay can find it again."""

    id: int
    digest: int
    """A checksum of what the call asked."""
    after: int
    """How many replies the script had received when it made the call."""


class TasksQueued(EventData, frozen=True, tag="tasks-queued"):
    """How many tasks the script has asked for that have not started. Each later start takes one off."""

    by_phase: dict[str, int]
    """Those in no phase are under the empty name."""


class AgentStarted(EventData, frozen=True, tag="agent-started"):
    """A child started. Each child has exactly one of these."""

    task_id: str
    name: str
    child_id: str
    provider: str
    """A model's provider, or "function" or "rehearsal"."""
    prompt: str
    cache_key: str = ""
    call: CallMark | None = None
    """The script's call that asked for the task. A team has no script, so there it is None."""
    phase: str | None = None
    model: str | None = None
    worktree: WorktreePath | None = None
    node: str | None = None
    worker: str | None = None
    """Where it runs, if not on the host."""
    stays: StayReason | None = None
    """Why it runs on the host, if there is a cluster."""
    node_address: str | None = None
    images: tuple[TaskImage, ...] = ()


class AgentCompleted(EventData, frozen=True, tag="agent-completed"):
    """A child ended. Each child has exactly one of these."""

    task_id: str
    outcome: Literal["completed", "failed", "stopped"]
    child_id: str
    error: str | None = None
    result: TaskResult | None = None
    """None if the child was interrupted, which leaves its task to be done."""


class AgentWaiting(EventData, frozen=True, tag="agent-waiting"):
    """A child gave up its slot while it waits for a person or, in a team, for its next turn."""

    task_id: str
    question_id: str | None = None
    provider_failed: bool = False
    """In a team: a provider's error ended its turn."""


class AgentContinued(EventData, frozen=True, tag="agent-continued"):
    """A child has a slot again, after a wait or an interruption. The other fields are as at its start."""

    task_id: str
    child_id: str
    node: str | None = None
    worker: str | None = None
    stays: StayReason | None = None
    node_address: str | None = None


class AgentLost(EventData, frozen=True, tag="agent-lost"):
    """A child's worker was lost, or could not take it. The child queues for a slot, to go on elsewhere."""

    task_id: str
    node: str | None
    reason: str


class SaveRecorded(EventData, frozen=True, tag="edits-saved"):
    """Whether the host has all the edits that a remote child's conversation remembers. At first it does."""

    task_id: str
    saved: bool


class AgentTimed(EventData, frozen=True, tag="agent-timed"):
    """How long the child of a task with a `timeoutMs` has worked so far."""

    task_id: str
    worked_ms: int


class TaskRetried(EventData, frozen=True, tag="task-retried"):
    """A task's child failed, and it gets another."""

    task_id: str
    first_entry: int
    """Where the next child's conversation starts among the task's stored entries."""
    started_over: bool = False
    """The child's edits could not be restored. This uses none of the task's retries."""


class AgentWrote(EventData, frozen=True, tag="agent-wrote"):
    """A task's first call of a tool that can change files."""

    task_id: str


class ConfigChange(Data, frozen=True, order=True):
    path: str
    """From the workspace; in a worktree, from its top."""
    in_worktree: bool = False


class ConfigChanged(EventData, frozen=True, tag="config-changed"):
    """While a writing task ran, files changed that configure agents or run automatically (hooks, CI)."""

    task_id: str
    files: tuple[ConfigChange, ...]


class FilesRecorded(EventData, frozen=True, tag="files-recorded"):
    """What the checkout or a worktree holds now, so that a fork can go back to it."""

    folder: str
    files: RecordedFiles | None
    """None if git failed."""
    found: bool = False
    """Read before a step, so that whatever has changed is not the run's work."""


class TaskStopped(EventData, frozen=True, tag="task-stopped"):
    """A task was stopped while it had no child: its last was interrupted, and no other had started."""

    task_id: str
    result: TaskResult


class CacheHit(EventData, frozen=True, tag="cache-hit"):
    """A task reused an earlier run's result, and started no child."""

    task_id: str
    cache_key: str
    from_run_id: str
    call: CallMark
    result: TaskResult
    phase: str | None = None
    possibly_stale: bool = False
    """Whether it was requested after a child of this run may have changed files."""
    kept: bool = False
    """Whether the result answers an earlier prompt, options or model, and `--only` kept it."""


class TasksPaired(EventData, frozen=True, tag="tasks-paired"):
    """What `--only` decided for each request, by its cache key. It follows the run's first event."""

    results: dict[str, str]
    """The task whose result the request gets. Later linked runs keep to this, if that task succeeded."""
    anew: tuple[str, ...]
    """The selected requests."""
    waiting: tuple[str, ...] = ()
    """Those that an unfinished run never had answered. They start once the run has paused for them."""


class QuestionAsked(EventData, frozen=True, tag="question-asked"):
    question_id: str
    kind: QuestionKind
    text: str
    cache_key: str | None = None
    schema: Json = None
    task_id: str | None = None
    tool: str | None = None
    arguments: Json = None
    source: str | None = None
    call: CallMark | None = None
    deadline: int | None = None
    default: Json = msgspec.UNSET


class QuestionAnswered(EventData, frozen=True, tag="question-answered"):
    question_id: str
    value: Json
    timed_out: bool = False
    """Nobody answered by the deadline, and the value is the question's default."""


class QuestionWithdrawn(EventData, frozen=True, tag="question-withdrawn"):
    question_id: str
    timed_out: bool = False
    """Nobody answered by the deadline, and the question has no default."""


class RequestReserved(EventData, frozen=True, tag="request-reserved"):
    """Budget was reserved for a task's next model request, since the run has a limit."""

    task_id: str
    most: Amount
    likely: Amount


class RequestReleased(EventData, frozen=True, tag="request-released"):
    """A request gave no response. With no limit, only one that may have been paid for is recorded."""

    task_id: str
    assumed: Amount = Amount()
    """What it counts against the limits, since it may have been paid for."""


class RequestQueued(EventData, frozen=True, tag="request-queued"):
    """A child gave up its slot, since its next request goes in a batch."""

    task_id: str
    entry: int
    """Where the response belongs among the task's stored entries."""


class BatchPlanned(EventData, frozen=True, tag="batch-planned"):
    """The intent to create a batch. A linked run repeats it for each open batch that it takes over."""

    token: str
    """Unique to this attempt. It is part of each request's id, so the batch can be found after a kill."""
    model: str
    at: int
    requests: dict[str, Amount]
    """By task, what is reserved for its request."""
    repairs: tuple[str, ...] = ()
    """The tasks whose requests are format repairs."""
    size: int | None = None
    """In a batch that was taken over, how many requests it began with."""


class BatchCreated(EventData, frozen=True, tag="batch-created"):
    token: str
    batch_id: str


UnansweredReason: TypeAlias = Literal[
    "expired", "errored", "canceled", "not created", "queue full", "gone", "unreadable"
]


class BatchUnanswered(EventData, frozen=True, tag="batch-unanswered"):
    """These requests of a batch got no response. They are free, unless they are "gone" or "unreadable"."""

    token: str
    task_ids: tuple[str, ...]
    reason: UnansweredReason


class ProviderAwaited(EventData, frozen=True, tag="provider-wait"):
    """Requests wait for a provider's limit or back-off. Recorded at most once in half a minute."""

    reason: str


class EvidenceRecorded(EventData, frozen=True, tag="evidence-recorded"):
    evidence: Evidence
    task_id: str | None = None
    place: WorktreePath | None = None
    """The shared worktree in which a script's check ran."""


class BaselineRecorded(EventData, frozen=True, tag="verification-baseline"):
    task_id: str
    baseline: Json


class ToolUsed(EventData, frozen=True, tag="tool-used"):
    """Recorded only for a task with a verification."""

    task_id: str
    tool: str
    mutates: bool
    path: str | None = None


class VerificationFailed(EventData, frozen=True, tag="verification-failed"):
    """A task failed verification, and its child is asked to try again."""

    task_id: str
    reasons: tuple[str, ...]
    follow_up: str


class ModelResponded(EventData, frozen=True, tag="model-request"):
    task_id: str
    child_id: str
    model: str
    usage: Usage | None = None
    """None if the provider reported none."""
    tools: tuple[str, ...] = ()
    repair: bool = False
    price: Price | None = None
    """None if it is unknown."""
    duration_ms: int | None = None
    unpriced: str | None = None
    """Why there is no `price`: one of `turns.Unpriced`."""
    batch: str | None = None
    """The token of its batch. If that was taken over, this run may never start the task."""
    warming: bool = False
    """The request only wrote a shared prefix to the prompt cache, ahead of a batch."""


class WorkflowUsed(EventData, frozen=True, tag="work-run-used"):
    """In a team's stream: all that one of its runs has used so far. It counts as the team's own use."""

    run_id: str
    work_id: str
    by_model: dict[str, Spend] = msgspec.field(default_factory=dict[str, Spend])
    unreported: Unreported = Unreported()
    unpriced: dict[str, int] = msgspec.field(default_factory=dict[str, int])
    ended: bool = False
    """The run will not go on, so this is final."""
    agents: int = 0
    """The tasks that it has started."""


class WorkflowAsked(EventData, frozen=True, tag="work-run-asked"):
    """In a team's stream: the questions that one of its runs now has open."""

    run_id: str
    questions: tuple[Question, ...]


class AgentMessaged(EventData, frozen=True, tag="agent-message"):
    task_id: str
    content: str
    request_key: str | None = None
    """The sender's idempotency key."""


class ToolRefused(EventData, frozen=True, tag="tool-refused"):
    task_id: str
    tool: str
    needs: Permission
    detail: str
    rule: str | None = None
    """Why a deny rule forbids it, if one does. No permission would then allow it."""


class AbilityMissed(EventData, frozen=True, tag="ability-missing"):
    """A task first needed something that it did not have. A task that is reused repeats these."""

    task_id: str
    ability: str
    cause: str
    remedy: str
    detail: str
    """The call or command."""

    @property
    def lack(self) -> Lack:
        return Lack(self.ability, self.cause, self.remedy)


class ArtifactWritten(EventData, frozen=True, tag="artifact-written"):
    name: str
    path: str


class Replied(EventData, frozen=True, tag="script-reply"):
    """A reply to the script. The script gets these in stream order, each only once it is durable."""

    call: CallMark
    budget: Budget
    result_of: str | None = None
    """A task whose result is the value, so that it is not stored twice."""
    value: Json = None
    fault: Fault | None = None
    replayed: bool = False
    """Whether the reply was reused from an earlier run."""


StatusChange: TypeAlias = (
    RunStarted
    | RunRecovered
    | RunPaused
    | RunResumed
    | RunEnding
    | RunCompleted
    | RunFailed
    | RunStopped
    | RunInterrupted
)
RunEventData: TypeAlias = (
    StatusChange
    | Warned
    | TasksQueued
    | AgentStarted
    | AgentCompleted
    | AgentWaiting
    | AgentContinued
    | AgentLost
    | SaveRecorded
    | AgentTimed
    | TaskRetried
    | AgentWrote
    | ConfigChanged
    | FilesRecorded
    | TaskStopped
    | CacheHit
    | TasksPaired
    | QuestionAsked
    | QuestionAnswered
    | QuestionWithdrawn
    | RequestReserved
    | RequestReleased
    | RequestQueued
    | BatchPlanned
    | BatchCreated
    | BatchUnanswered
    | ProviderAwaited
    | EvidenceRecorded
    | BaselineRecorded
    | ToolUsed
    | VerificationFailed
    | ModelResponded
    | WorkflowUsed
    | WorkflowAsked
    | AgentMessaged
    | ToolRefused
    | AbilityMissed
    | ArtifactWritten
    | Replied
    | ScriptEvent
    | TeamEventData
)


class Event(msgspec.Struct, frozen=True):
    """An event as users see it. `time` is in epoch milliseconds, and `data` is its camelCase JSON."""

    seq: int
    time: int
    type: str
    data: dict[str, Json]


class StoredEvent(msgspec.Struct, frozen=True, array_like=True):
    """An event as it is stored and folded."""

    seq: int
    time: int
    fact: RunEventData

    def event(self) -> Event:
        data = msgspec.json.decode(msgspec.json.encode(self.fact))
        return Event(self.seq, self.time, data.pop("type"), data)
