"""The requests that a host accepts, from its own program or over its control socket."""

from typing import Any, Literal, TypeAlias

from msgspec import UNSET

from .base import Data, Json, Message
from .evidence import CheckOutcome
from .launch import Cast
from .messages import Order
from .operator_views import ActorView, CapacityView, Queue
from .retention import DEFAULT_KEEP, Pruned
from .views.snapshot import Snapshot


class Terms(Data, frozen=True):
    """The options, args and approval choices of the caller that starts or resumes a run."""

    options: dict[str, Json]
    """Changes to the run's `Options`."""
    args: Json = UNSET
    approved: bool = False
    attended: bool | None = None
    """Whether a person will answer its approvals. None leaves them to the host's approver or setting."""
    always_approve: bool = False
    """Whether the caller's own `approval_mode` is `always`."""


class Start(Message, frozen=True):
    terms: Terms
    target: str | None = None
    source: str | None = None
    workspace: str | None = None
    key: str | None = None
    generated: bool = False
    manifest: Json = None
    """A capsule's manifest, for `source`."""
    function: str | None = None
    """Run a Python function in place of a script: the name under which the host's program registered it."""
    check_outcome: CheckOutcome = "silent"
    """How checks end, if the run is a rehearsal."""


class StartTeam(Message, frozen=True):
    terms: Terms
    goal: str
    cast: Cast
    workspace: str | None = None
    key: str | None = None
    generated: bool = False


class OrderTeam(Message, frozen=True):
    run_id: str
    order: Order


class Rerun(Message, frozen=True):
    terms: Terms
    target: str
    workspace: str | None = None


class ResumeRun(Message, frozen=True):
    terms: Terms
    run_id: str
    script: str | None = None
    stored: bool = False
    redo: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    source: str | None = None
    """In place of `script`, the text of a script that a model wrote."""


class ForkRun(ResumeRun, frozen=True):
    """Start a run that is independent of the named one, and reuses its results."""

    before: str | None = None
    """A task's id or name. The fork goes back to the moment before it began."""
    key: str | None = None


class TakeUp(Message, frozen=True):
    """Resume, unchanged, a run whose host has gone. A paused run stays paused."""

    run_id: str


Resumption: TypeAlias = Literal["lifted", "running", "continued", "linked", "complete", "forked"]


class Resumed(Data, frozen=True):
    run_id: str
    how: Resumption


class Steering(Message, frozen=True):
    run_id: str
    action: Literal["pause", "resume", "stop", "interrupt"]
    reason: str = ""


class SendMessage(Message, frozen=True):
    run_id: str
    task_id: str
    content: str
    key: str | None = None
    """Idempotency key: a message with a key that the run has taken before is not delivered again."""


class AnswerQuestion(Message, frozen=True):
    question_id: str
    value: Json
    typed: bool = False
    """Whether `value` is raw text from a person, to be parsed into the type that the question expects."""


class GetSnapshot(Message, frozen=True):
    run_id: str
    brief: bool


class AwaitEnd(Message, frozen=True):
    run_id: str
    seconds: float


class NameRun(Message, frozen=True):
    run_id: str
    name: str


class DeleteRun(Message, frozen=True):
    run_id: str
    force: bool = False


class Prune(Message, frozen=True):
    keep: int = DEFAULT_KEEP
    older_than: float | None = None
    """In seconds."""
    dry_run: bool = False


class GetActors(Message, frozen=True):
    pass


class GetCapacity(Message, frozen=True):
    pass


class GetQueue(Message, frozen=True):
    run_id: str
    skip: int
    count: int
    phase: str | None = None
    named: str = ""
    """Filter: only tasks whose case-folded name contains this."""


class GetMetrics(Message, frozen=True):
    pass


Read: TypeAlias = GetSnapshot | GetActors | GetCapacity | GetQueue | GetMetrics

Request: TypeAlias = (
    Start
    | StartTeam
    | OrderTeam
    | Rerun
    | ResumeRun
    | ForkRun
    | TakeUp
    | Steering
    | SendMessage
    | AnswerQuestion
    | AwaitEnd
    | NameRun
    | DeleteRun
    | Prune
    | Read
)

RESULTS: dict[type, Any] = {
    Start: str,
    StartTeam: str,
    OrderTeam: dict[str, Any],
    Rerun: str,
    ResumeRun: Resumed,
    ForkRun: Resumed,
    TakeUp: bool,
    Steering: bool,
    SendMessage: bool,
    AnswerQuestion: str,
    GetSnapshot: Snapshot | None,
    AwaitEnd: bool,
    NameRun: None,
    DeleteRun: tuple[str, ...],
    Prune: Pruned,
    GetActors: list[ActorView],
    GetCapacity: CapacityView,
    GetQueue: Queue,
    GetMetrics: str,
}
"""The type of each request's result."""
