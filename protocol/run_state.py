"""A run's state, as `fold` computes it from the run's events."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from . import events, script_events
from .abilities.lack import Lack
from .base import Json, Permission
from .batches.state import OpenBatch
from .cluster.placement import StayReason
from .events import RunEnding, RunStarted
from .questions import Question
from .tasks import NO_SPEND, Amount, Spend, TaskResult, Unreported, WorktreePath
from .teams.state import TeamState

RunStatus: TypeAlias = Literal["running", "paused", "interrupted", "completed", "failed", "stopped", "denied"]
TERMINAL: tuple[RunStatus, ...] = ("completed", "failed", "stopped", "denied")
UNMETERED = ("function", "acp")
"""The providers whose agents may spend without reporting it."""


@dataclass(slots=True)
class TaskState:
    """A task that has had a child, or an earlier run's result."""

    id: str
    name: str
    phase: str | None
    provider: str
    model: str | None
    started_at: int
    child_id: str | None = None
    """The child that has started and not yet ended, if any."""
    last_child_id: str = ""
    result: TaskResult | None = None
    spend: Spend = NO_SPEND
    last_tools: tuple[str, ...] = ()
    hit: events.CacheHit | None = None
    worktree: WorktreePath | None = None
    first_entry: int = 0
    """Where its last child's conversation starts among its stored entries."""
    next_entry: int | None = None
    """Where the response to its last batched request belongs among its stored entries."""
    node: str | None = None
    node_address: str | None = None
    worker: str | None = None
    stays: StayReason | None = None
    """Where its child last ran, or why that was the host."""
    lost: int = 0
    """How many times it had to leave a worker."""
    displaced: str | None = None
    """Why it had to, until it goes on."""
    started_over: bool = False
    """Whether it began again from its prompt, because its edits could not be restored."""


@dataclass(slots=True)
class RunState:
    start: RunStarted
    permissions: Permission
    started_at: int
    updated_at: int
    status: RunStatus = "running"
    event_count: int = 1
    pause: events.RunPaused | None = None
    pauses: int = 0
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
    hits: int = 0
    writers: set[str] = field(default_factory=set[str])
    config_changes: list[events.ConfigChange] = field(default_factory=list[events.ConfigChange])
    check_places: dict[str, WorktreePath] = field(default_factory=dict[str, WorktreePath])
    """The worktrees in which the script's checks ran, by path."""
    spend: Spend = NO_SPEND
    spend_by_model: dict[str, Spend] = field(default_factory=dict[str, Spend])
    unpriced: Counter[str] = field(default_factory=Counter[str])
    """Requests with no price, by reason."""
    max_tokens: int | None = None
    max_cost: float | None = None
    reserved: dict[str, events.RequestReserved] = field(default_factory=dict[str, events.RequestReserved])
    """By task."""
    assumed: Amount = field(default_factory=Amount)
    """What is counted against the limits for requests whose use was never reported."""

    questions: dict[str, Question] = field(default_factory=dict[str, Question])
    """Those that are open, oldest first."""
    questions_asked: int = 0
    answers: dict[str, Json] = field(default_factory=dict[str, Json])

    replies: int = 0
    notes: int = 0
    phases: dict[str, int] = field(default_factory=dict[str, int])
    """Each phase begun, with how many of its blocks are open."""
    phase: str | None = None
    artifacts: dict[str, str] = field(default_factory=dict[str, str])
    warnings: dict[str, str | None] = field(default_factory=dict[str, str | None])
    """Each with the error that it quotes, if any."""
    dropped: Counter[script_events.ItemDropped] = field(default_factory=Counter[script_events.ItemDropped])
    refusals: dict[events.ToolRefused, list[int]] = field(default_factory=dict[events.ToolRefused, list[int]])
    """Each with the times at which it happened."""
    team: TeamState | None = None
    name: str | None = None
    """The name that a person gave it. The reader sets it, since an ended run takes no more events."""
    queued: Counter[str] = field(default_factory=Counter[str])
    """The tasks that were asked for and have not started, by phase."""
    phases_cut_short: set[str] = field(default_factory=set[str])
    """Those that were unfinished when the run began to end."""
    phases_failed: set[str] = field(default_factory=set[str])
    """Those whose latest block ended with an error."""
    cut_off: int = 0
    """At most how many requests gave no response, and may have been paid for."""
    limit_reached: events.RunLimit | None = None
    """The limit for which a call was refused, since the run last started or was recovered."""
    unmetered: bool = False
    """Whether a function or an ACP agent has run, which may spend without reporting it."""
    batch: bool = False
    """Whether it was last started or resumed with batches."""
    batches: dict[str, OpenBatch] = field(default_factory=dict[str, OpenBatch])
    """By token, those with unanswered requests. They outlast the host."""
    batch_of: dict[str, str] = field(default_factory=dict[str, str])
    """By task, the token of the batch that has its request."""
    unbatched: set[str] = field(default_factory=set[str])
    """The tasks whose requests wait to join a batch."""
    unsaved: set[str] = field(default_factory=set[str])
    """The tasks whose conversations remember edits that the host does not have."""
    missing: dict[Lack, dict[str | None, str]] = field(default_factory=dict[Lack, dict[str | None, str]])
    """For each, the first call or command that needed it, by task. None is for checks of no task."""
    workflows: dict[str, events.WorkflowUsed] = field(default_factory=dict[str, events.WorkflowUsed])
    """By id, the runs that a team has started. `spend`, `assumed` and the like include what they used."""
    workflow_questions: dict[str, tuple[Question, ...]] = field(
        default_factory=dict[str, tuple[Question, ...]]
    )
    own_spend: dict[str, Spend] = field(default_factory=dict[str, Spend])
    """By model, what a team has spent apart from those runs."""

    @property
    def run_id(self) -> str:
        return self.start.run_id


def in_flight(state: RunState) -> Unreported:
    """The requests that the loss of the host would cut off now. Every commit asks, so it must be quick."""
    if state.max_tokens is not None or state.max_cost is not None:
        tokens, cost = 0, 0
        for each in state.reserved.values():
            tokens += each.likely.tokens
            cost += each.likely.cost
        return Unreported(len(state.reserved), Amount(tokens, cost))
    tasks, free = [*map(state.tasks.__getitem__, state.active)], {*UNMETERED, "rehearsal"}
    if state.batch:
        # A task whose requests go in batches is active only while it runs its tools.
        tasks = [task for task in tasks if task.next_entry is None]
    return Unreported(len([task for task in tasks if task.provider not in free]))


def use_of_run(state: RunState) -> events.WorkflowUsed:
    """What a run that belongs to a team has used, as that team records it."""
    assert state.start.owner
    unreported = Unreported(state.cut_off, state.assumed)
    return events.WorkflowUsed(
        state.run_id,
        state.start.owner.work_id,
        dict(state.spend_by_model),
        unreported,
        dict(state.unpriced),
        agents=len(state.tasks) - state.hits,
    )


def open_workflows(state: RunState) -> list[str]:
    """The ids of a team's runs whose end it has not recorded."""
    return [id for id, used in state.workflows.items() if not used.ended]


def open_questions(state: RunState) -> tuple[Question, ...]:
    """A run's open questions. A team's include those of its runs."""
    return (*state.questions.values(), *(each for some in state.workflow_questions.values() for each in some))
