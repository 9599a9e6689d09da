"""The messages between actors. docs/architecture.md shows who sends which."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import UNSET

from .base import Data, Json, Message
from .cluster.placement import Needs, StayReason
from .cluster.workers import WorkerInfo
from .events import RunEnding, StoredEvent, WorkflowUsed
from .evidence import Evidence, VerificationReport
from .launch import Launch, RunOwner
from .operator_views import Why
from .questions import Question
from .retention import Upkeep
from .scripts import Fault
from .tasks import Amount, Worktree, WorktreePath
from .turns import BatchRequest, Entry, Progress, RequestWanted, ToolRan, Turn
from .views.snapshot import Snapshot

Address: TypeAlias = Callable[[Message], None]
"""Puts a message in a mailbox. What is sent to a dead actor is dropped."""

Answer: TypeAlias = Callable[[object], None]
"""Hands a value, or an exception to raise, to a caller outside the actors."""


# To the Semaphore. An owner is a run; a ticket is one of its tasks.


class Join(Message, frozen=True):
    owner: str
    reply_to: Address


SlotKind: TypeAlias = Literal["task", "lead", "turn", "leaf", "scopes"]
"""What a slot is for: a workflow's child; a lead's turn, a member's turn or a leaf; or `scopes`, for a
waiting attempt that needs its write scopes back after a restart, and no slot."""


class AcquireSlot(Message, frozen=True):
    owner: str
    ticket: str
    first: bool = False
    """Go ahead of the owner's other requests: a child that has begun wants its slot back."""
    scopes: tuple[str, ...] = ()
    """Real paths. Tickets whose scopes overlap never hold them together."""
    seat: SlotKind = "task"
    member: str | None = None
    priority: int = 0
    """Among one member's leaves, the highest goes first."""
    serial: int = 0
    """The grant repeats it, so that the grant of a request that was taken back can be told apart."""
    needs: Needs | None = None
    """Set if the host has a cluster."""


class ReleaseSlot(Message, frozen=True):
    """Free the ticket's slot, or take its request back."""

    owner: str
    ticket: str
    keep_scopes: bool = False
    in_use: bool = False
    """A run works in the scopes that are kept, so the owner is not idle."""


class Withdraw(Message, frozen=True):
    """Drop the owner's waiting requests. No grant follows the `Withdrawn` that confirms it."""

    owner: str


class Leave(Message, frozen=True):
    """Drop the owner's requests and free its slots, grants still on their way included."""

    owner: str


class Explain(Message, frozen=True):
    """Why does this ticket wait? Answered by `Explained`, after any grant."""

    owner: str
    ticket: str
    call: int


class SlotGranted(Message, frozen=True):
    ticket: str
    serial: int = 0
    worker: WorkerInfo | None = None
    stays: StayReason | None = None
    """With a cluster: where the child runs, or why that is the host."""


class ClusterLost(Message, frozen=True):
    """The owner has or wants children on workers, and the cluster is gone."""

    reason: str


class Explained(Message, frozen=True):
    call: int
    why: Why | None
    """None if the ticket does not wait."""


class Withdrawn(Message, frozen=True):
    pass


# To the Journal.


class IndexedEntry(Data, frozen=True):
    """A conversation's entry, with its place."""

    task_id: str
    index: int
    entry: Entry


class Append(Message, frozen=True):
    """Written whole or not at all, and answered by `Committed` or `CommitFailed`."""

    records: tuple[StoredEvent, ...]
    lines: tuple[IndexedEntry, ...]
    row: Snapshot
    reply_to: Address
    launch: Launch | None = None
    """Set on the first append of a Run actor."""


class Supersede(Message, frozen=True):
    """Close what a run left open, because a linked run takes its work over."""

    by: str


class RecordAnswer(Message, frozen=True):
    question_id: str
    value: Json


class Order(Data, frozen=True):
    """A person's call of a team's tool."""

    tool: str
    arguments: dict[str, Json]
    key: str | None = None
    """Idempotency key, which is recorded with the events that the order causes."""


Amendment: TypeAlias = RunEnding | Supersede | RecordAnswer | Order


class Amend(Message, frozen=True):
    """Add to the stream of a run that has no actor. Answered with its snapshot, or a `StorageError`."""

    run_id: str
    change: Amendment
    answer: Answer


class Tidy(Message, frozen=True):
    """One transaction of naming or removal. Answered with whether the job is done, or a `CallboardError`."""

    job: Upkeep
    answer: Answer


class Committed(Message, frozen=True):
    """The oldest unconfirmed `Append` is durable."""


class CommitFailed(Message, frozen=True):
    """The oldest unconfirmed `Append` failed, and so will all later ones of this run."""

    code: str
    error: str


# To a Child, besides its agent's reports, `Steer` and `Recorded`.


class Assignment(Data, frozen=True):
    turn: Turn
    worktree_note_at: int | None = None
    """Where in the prompt to name the worktree, once it is made."""
    repairs: tuple[Entry, ...] = ()
    """What a repair had said before an interruption."""
    place: WorktreePath | None = None
    """Its worktree, if it is isolated."""
    baseline: Json = None
    tools_ran: tuple[ToolRan, ...] = ()
    follow_ups: tuple[str, ...] = ()
    """What its verification had recorded before an interruption."""
    parent: str | None = None
    """The actor that starts it, if that is not its run."""
    repairing: bool = False
    """`repairs` are the last that was said, so they belong to the conversation's last answer."""
    worker: str | None = None
    """The worker that runs it, if the host does not."""
    validated_by: int | None = None
    """The script's call, if its answer must pass that call's `Validators` too."""


class StopChild(Message, frozen=True):
    reason: str
    interrupt: bool = False
    """The task is not given up: it goes on when the run is resumed."""


# From a Child to its Run.


class BaselineTaken(Message, frozen=True):
    """The workspace before the task's first turn, in a form that only verification reads. Keep it small."""

    baseline: Json


class Checked(Message, frozen=True):
    evidence: Evidence


class SentBack(Message, frozen=True):
    """The verification failed. `follow_up` joins the conversation as a `send` message would."""

    reasons: tuple[str, ...]
    follow_up: str


class ConfigFilesSeen(Message, frozen=True):
    """The files that configure agents or run by themselves, after a child that may have written."""

    changed_at: dict[str, int]
    """When each one in the workspace last changed, in epoch milliseconds."""
    in_worktree: tuple[str, ...] = ()
    """Those that its worktree has changes to."""


class EditsSaved(Message, frozen=True):
    """From a worker: whether the host has all the edits that the conversation remembers from here on."""

    saved: bool


ChildNews: TypeAlias = Progress | BaselineTaken | Checked | SentBack | ConfigFilesSeen | EditsSaved


class ChildReported(Message, frozen=True):
    """A Child's own `ToolWanted`, for a check, has a negative `request`."""

    task_id: str
    report: ChildNews


class ChildSteered(Message, frozen=True):
    """The child took the oldest unconfirmed `Steer`."""

    task_id: str


ChildStatus: TypeAlias = Literal["completed", "completed_unverified", "failed", "stopped", "interrupted"]


class ChildEnded(Message, frozen=True):
    task_id: str
    status: ChildStatus
    text: str = ""
    structured: Json = UNSET
    reason: str | None = None
    fatal: bool = False
    limit_reached: bool = False
    warning: str | None = None
    verification: VerificationReport | None = None
    worktree: Worktree | None = None
    repaired: bool = False
    resumable: bool = False
    abandoned: bool = False
    """Its agent ignored a cancellation, and may still be at work."""
    deferred: BatchRequest | None = None
    """With "interrupted": it goes on once a batch has answered this request."""
    lost: bool = False
    """Its worker was lost, and has surely stopped."""
    stranded: bool = False
    """Its workspace cannot travel, so the task goes on with the host's disk."""


# To a Run, from its own I/O and timers.


class IoDone(Message, frozen=True):
    call: int
    value: Json = None
    fault: Fault | None = None


class WaitExpired(Message, frozen=True):
    task_id: str
    call: int


class QueueWaited(Message, frozen=True):
    """A task was queued a moment ago, with no event to show it."""

    task_id: str


class ClockTicked(Message, frozen=True):
    """It is time to look at how long a child with a `timeoutMs` has worked."""

    task_id: str


class BatchTicked(Message, frozen=True):
    """It is time to look at a batch again; or, with no token, at the requests that wait to join one."""

    token: str | None = None


class DeadlineTicked(Message, frozen=True):
    """It is time to look at whether a question's deadline has passed."""

    question_id: str


class PatienceOver(Message, frozen=True):
    """A tool call has waited long enough for approval that its child's slot should go to another."""

    task_id: str


class AbortExpired(Message, frozen=True):
    """The script has had its time to see that the run was stopped."""


# To a Run, from outside.


class Pause(Message, frozen=True):
    answer: Answer


class Resume(Message, frozen=True):
    answer: Answer


class Stop(Message, frozen=True):
    reason: str
    answer: Answer


class Describe(Message, frozen=True):
    brief: bool
    answer: Answer


class Send(Message, frozen=True):
    task_id: str
    content: str
    answer: Answer
    key: str | None = None
    """Idempotency key, which is recorded with the message."""


class GiveAnswer(Message, frozen=True):
    """`value` has been checked against the question."""

    question_id: str
    value: Json
    answer: Answer


class GiveOrder(Message, frozen=True):
    """Answered with the tool's result, or False if no team can take it."""

    order: Order
    answer: Answer


Control: TypeAlias = Pause | Resume | Stop | Describe | Send | GiveAnswer | GiveOrder


class Interrupt(Message, frozen=True):
    """The host is closing."""

    reason: str


class Drain(Message, frozen=True):
    """Start no child or model request. Once none is in progress, act as on an `Interrupt`."""

    reason: str


class Fail(Message, frozen=True):
    """Something that the run cannot do without has died."""

    error: str


# Between a team and the runs that belong to it.


class OpenWorkflow(Message, frozen=True):
    """Start this run, or resume it if it is stored. Exactly one `WorkflowOver` follows."""

    run_id: str
    owner: RunOwner
    workflow: str
    args: Json = None
    earlier: tuple[str, ...] = ()
    """The work's earlier runs, oldest first. A new run reuses their results. Some may not be stored."""
    used: Amount = Amount()
    """What the team has used so far."""
    stop: str | None = None
    """If set, nothing starts: the stored run is stopped, for this reason."""


class WorkflowReported(Message, frozen=True):
    """How a run stands. It is sent at the start and after each change, once that is durable."""

    used: WorkflowUsed
    questions: tuple[Question, ...]
    requests: dict[int, RequestWanted]
    """By serial, the model requests that wait for the team's budget, or are under way."""
    heard: int
    """The serial of the last `HoldWorkflow` that has taken effect."""
    agents_wanted: int = 0
    """If a new task waits for the team's leave: how many the run would have had with it."""
    idle: bool = False
    """That task is all that the run could work on."""


class BudgetGranted(Message, frozen=True):
    serial: int
    elsewhere: int = 0
    """The tokens that the team has used, without those of this run."""


class AgentsGranted(Message, frozen=True):
    total: int
    """How many tasks the run may have had, within the team's `max_agents`."""


class HoldWorkflow(Message, frozen=True):
    """Pause the run, or lift that pause."""

    held: bool
    serial: int


class WorkflowOver(Message, frozen=True):
    """The run has no actor any more, or got none."""

    run_id: str
    snapshot: Snapshot | None
    error: str | None = None
    """Why there is no snapshot."""


class Forward(Message, frozen=True):
    """Has the Supervisor pass a message to a run. It is dropped if that has no actor."""

    run_id: str
    request: Control | Drain | Interrupt | WorkflowReported | BudgetGranted | AgentsGranted | HoldWorkflow
