"""The fold from a run's events to its state. The live run, recovery and every reader share it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, assert_never

from . import events, notes
from .base import Json
from .events import Record, RunEnding, RunStarted
from .tasks import TaskResult, Usage, add_usage

RunStatus: TypeAlias = Literal["running", "paused", "interrupted", "completed", "failed", "stopped", "denied"]
TERMINAL: tuple[RunStatus, ...] = ("completed", "failed", "stopped", "denied")


@dataclass(slots=True)
class TaskState:
    """A task that has had a child."""

    id: str
    name: str
    phase: str | None
    provider: str
    model: str | None
    started_at: int
    child_id: str | None = None
    """The child whose end edge is still to come."""
    result: TaskResult | None = None
    usage: Usage | None = None
    requests: int = 0
    last_tools: tuple[str, ...] = ()


@dataclass(slots=True)
class RunState:
    start: RunStarted
    started_at: int
    updated_at: int
    status: RunStatus = "running"
    event_count: int = 1
    ending: RunEnding | None = None
    result: Json = None
    result_summary: str | None = None
    error: str | None = None

    tasks: dict[str, TaskState] = field(default_factory=dict[str, TaskState])
    active: set[str] = field(default_factory=set[str])
    """The tasks whose children are at work."""
    ended: Counter[str] = field(default_factory=Counter[str])
    """Tasks with a result, by its status."""
    children: int = 0
    peak: int = 0
    usage: Usage | None = None
    requests: int = 0
    unmeasured_requests: int = 0

    replies: int = 0
    notes: int = 0
    phases: dict[str, int] = field(default_factory=dict[str, int])
    """Each phase begun, with how many of its blocks are open."""
    phase: str | None = None
    artifacts: dict[str, str] = field(default_factory=dict[str, str])
    warnings: dict[str, None] = field(default_factory=dict[str, None])
    dropped: Counter[str] = field(default_factory=Counter[str])
    refusals: list[events.ToolRefused] = field(default_factory=list[events.ToolRefused])

    @property
    def run_id(self) -> str:
        return self.start.run_id


def fold(records: Iterable[Record]) -> RunState:
    stream = iter(records)
    first = next(stream)
    assert isinstance(first.fact, RunStarted)
    state = RunState(first.fact, first.time, first.time)
    for record in stream:
        apply(state, record)
    return state


def apply(state: RunState, record: Record) -> None:
    state.event_count = record.seq + 1
    state.updated_at = record.time
    match fact := record.fact:
        case events.Replied():
            state.replies += 1
        case events.AgentStarted():
            _start_child(state, fact, record.time)
        case events.AgentCompleted():
            task = state.tasks[fact.task_id]
            task.child_id, task.result = None, fact.result
            state.active.discard(task.id)
            if fact.result:
                state.ended[fact.result.status] += 1
        case events.ModelResponded():
            task = state.tasks[fact.task_id]
            task.usage, state.usage = add_usage(task.usage, fact.usage), add_usage(state.usage, fact.usage)
            task.requests += 1
            task.last_tools = fact.tools
            state.requests += 1
            state.unmeasured_requests += fact.usage is None
        case events.ToolRefused():
            state.refusals.append(fact)
        case events.ArtifactWritten():
            state.artifacts[fact.name] = fact.path
        case events.Warned():
            state.warnings[fact.message] = None
        case events.RunPaused():
            state.status = "paused"
        case events.RunResumed():
            state.status = "running"
        case events.RunEnding():
            state.ending = fact
        case events.RunCompleted():
            state.status, state.result, state.result_summary = "completed", fact.result, fact.result_summary
        case events.RunFailed():
            state.status, state.error = "failed", fact.error
        case events.RunStopped():
            state.status, state.error = "stopped", fact.reason
        case events.RunInterrupted():
            lose_host(state)
        case events.RunStarted() | events.AgentMessaged():
            pass
        case _:
            _apply_note(state, fact)


def lose_host(state: RunState) -> None:
    """Show a run as it stands with no host: nothing is at work, and a pause holds."""
    state.active.clear()
    if state.status == "running":
        state.status = "interrupted"


def _start_child(state: RunState, fact: events.AgentStarted, time: int) -> None:
    task = state.tasks.get(fact.task_id)
    if task is None:
        task = TaskState(fact.task_id, fact.name, fact.phase, fact.provider, fact.model, time)
        state.tasks[task.id] = task
    task.child_id = fact.child_id
    state.children += 1
    state.active.add(task.id)
    state.peak = max(state.peak, len(state.active))


def _apply_note(state: RunState, note: notes.Note) -> None:
    state.notes += 1
    match note:
        case notes.PhaseStarted(name):
            state.phases[name] = state.phases.get(name, 0) + 1
            state.phase = name
        case notes.PhaseCompleted(name):
            state.phases[name] = state.phases.get(name, 1) - 1
        case notes.ItemDropped(error):
            state.dropped[error] += 1
        case (
            notes.Logged()
            | notes.NestedStarted()
            | notes.NestedCompleted()
            | notes.SynthesisStarted()
            | notes.SynthesisCompleted()
        ):
            pass
        case _:
            assert_never(note)
