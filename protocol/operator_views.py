"""What a live host tells an operator about itself."""

from typing import Literal, TypeAlias

from .base import Data
from .cluster.workers import WorkerState
from .events import CallMark
from .views.sites import node_name


class ActorView(Data, frozen=True):
    id: str
    kind: str
    state: str
    mailbox_depth: int
    age_ms: int
    parent: str | None
    waits_for: str | None
    name: str | None = None
    stuck_ms: int | None = None
    """How long it has been in one handler, if that is far too long."""
    node: str | None = None
    node_address: str | None = None
    worker: str | None = None
    """Where it runs, if not on the host."""


class Why(Data, frozen=True):
    """The reason for a wait: a code for programs, and a phrase that follows "waits for"."""

    code: str
    reason: str
    cause: str | None = None
    """For a wait in the Semaphore, the part of `reason` that says what is in the way."""
    question_id: str | None = None
    """The approval that is waited for, if any."""

    @classmethod
    def because(cls, code: str, awaited: str, cause: str) -> "Why":
        return cls(code, f"{awaited}: {cause}", cause)


class Holder(Data, frozen=True):
    run_id: str
    task_id: str
    name: str | None
    held_ms: int
    seat: Literal["task", "lead", "member", "leaf"]
    """A member has one entry, `member:<name>`, for its turn and for owning leaves."""
    member: str | None = None
    node: str | None = None
    node_address: str | None = None


class Waiters(Data, frozen=True):
    """One run's or member's requests for slots."""

    run_id: str
    workflow: str | None
    count: int
    next_task_id: str
    longest_ms: int
    reason: str
    code: str
    """The `Why.code` of the next request."""
    member: str | None = None


class ScopeHolder(Data, frozen=True):
    run_id: str
    task_id: str
    paths: tuple[str, ...]


class WorkerView(Data, frozen=True):
    id: str
    state: WorkerState
    tasks: int
    pid: int
    """On its own node; 0 until it is ready."""


NodeState: TypeAlias = WorkerState | Literal["refused"]


class NodeView(Data, frozen=True):
    id: str
    address: str
    state: NodeState
    """That of its healthiest worker, or "refused" if no worker can run there."""
    tasks: int
    ready_workers: int
    total_workers: int
    workers: tuple[WorkerView, ...] = ()
    problem: str | None = None
    """Why it is refused, or else why it cannot confine commands as the host does."""

    @property
    def name(self) -> str:
        return node_name(self.id, self.address)


class ClusterView(Data, frozen=True):
    address: str
    """The `ray` setting."""
    nodes: tuple[NodeView, ...]
    workers_lost: int
    gone: str | None = None
    """Why the host has no cluster now."""


class CapacityView(Data, frozen=True):
    limit: int
    used: int
    """Resident slots: tasks, leaves and members."""
    queued: int
    holders: tuple[Holder, ...]
    queue: tuple[Waiters, ...]
    """In the order in which they will be served."""
    leaves: int
    leaf_limit: int
    members: int
    leads: int
    lead_limit: int
    """The interactive slots, which `limit` and `used` leave out."""
    scope_holders: tuple[ScopeHolder, ...] = ()
    cluster: ClusterView | None = None


class QueuedTask(Data, frozen=True):
    id: str
    name: str
    phase: str | None
    call: CallMark
    wait: str
    """What it waits for."""


class Queue(Data, frozen=True):
    """Some of a run's tasks that have had no child yet."""

    total: int
    tasks: tuple[QueuedTask, ...]
