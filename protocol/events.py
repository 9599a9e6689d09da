"""The facts that a run's stream holds. A tag or field, once released, keeps its meaning."""

from typing import Literal, TypeAlias

import msgspec

from .base import Json, Permission
from .launch import Origin
from .notes import Fact, Note
from .scripts import Budget, Fault
from .tasks import TaskResult, Usage


class RunStarted(Fact, frozen=True, tag="workflow-started"):
    run_id: str
    workflow: str
    source: Origin
    permissions: Permission
    model: str | None = None
    rehearsal: bool = False
    phases: tuple[str, ...] = ()
    source_run_id: str | None = None


class RunPaused(Fact, frozen=True, tag="workflow-paused"):
    run_id: str


class RunResumed(Fact, frozen=True, tag="workflow-resumed"):
    run_id: str


class RunEnding(Fact, frozen=True, tag="workflow-ending"):
    """The run's fate is settled; it only waits for its children to end."""

    status: Literal["failed", "stopped"]
    reason: str


class RunCompleted(Fact, frozen=True, tag="workflow-completed"):
    result_summary: str
    result: Json


class RunFailed(Fact, frozen=True, tag="workflow-failed"):
    error: str


class RunStopped(Fact, frozen=True, tag="workflow-stopped"):
    reason: str


class RunInterrupted(Fact, frozen=True, tag="workflow-interrupted"):
    """The host closed. A killed host leaves the same state without this event."""

    reason: str


class Warned(Fact, frozen=True, tag="workflow-warning"):
    message: str


class CallMark(msgspec.Struct, frozen=True, rename="camel"):
    """Which call of the script something belongs to, so that a replay can find it again."""

    id: int
    digest: int
    """A checksum of what the call asked."""
    after: int
    """How many replies the script had taken when it asked."""


class AgentStarted(Fact, frozen=True, tag="agent-started"):
    """A child's start edge."""

    task_id: str
    name: str
    child_id: str
    provider: str
    """A model's provider, or "function" or "rehearsal"."""
    cache_key: str
    call: CallMark
    prompt: str
    phase: str | None = None
    model: str | None = None


class AgentCompleted(Fact, frozen=True, tag="agent-completed"):
    """A child's end edge."""

    task_id: str
    outcome: Literal["completed", "failed", "stopped"]
    child_id: str
    error: str | None = None
    result: TaskResult | None = None
    """None if the child was interrupted, which leaves its task to be done."""


class ModelResponded(Fact, frozen=True, tag="model-request"):
    task_id: str
    child_id: str
    model: str
    usage: Usage | None = None
    """None if the provider reported none."""
    tools: tuple[str, ...] = ()
    repair: bool = False


class AgentMessaged(Fact, frozen=True, tag="agent-message"):
    task_id: str
    content: str


class ToolRefused(Fact, frozen=True, tag="tool-refused"):
    task_id: str
    tool: str
    needs: Permission
    detail: str


class ArtifactWritten(Fact, frozen=True, tag="artifact-written"):
    name: str
    path: str


class Replied(Fact, frozen=True, tag="script-reply"):
    """A reply to the script. The script gets these in stream order, each only once it is durable."""

    call: CallMark
    budget: Budget
    result_of: str | None = None
    """A task whose result is the value, so that it is not stored twice."""
    value: Json = None
    fault: Fault | None = None


RunFact: TypeAlias = (
    RunStarted
    | RunPaused
    | RunResumed
    | RunEnding
    | RunCompleted
    | RunFailed
    | RunStopped
    | RunInterrupted
    | Warned
    | AgentStarted
    | AgentCompleted
    | ModelResponded
    | AgentMessaged
    | ToolRefused
    | ArtifactWritten
    | Replied
    | Note
)


class Event(msgspec.Struct, frozen=True):
    """An event as users see it. `time` is in epoch milliseconds, and `data` is its camelCase JSON."""

    seq: int
    time: int
    type: str
    data: dict[str, Json]


class Record(msgspec.Struct, frozen=True, array_like=True):
    """An event as it is stored and folded."""

    seq: int
    time: int
    fact: RunFact

    def event(self) -> Event:
        data = msgspec.json.decode(msgspec.json.encode(self.fact))
        return Event(self.seq, self.time, data.pop("type"), data)
