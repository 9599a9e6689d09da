"""The fold from a run's events to its state. The live run, recovery and every reader share it."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, assert_never

from . import events, script_events
from .abilities.lack import Lack
from .base import Json, Permission
from .batches.state import OpenBatch
from .cluster.placement import StayReason
from .events import RunEnding, RunStarted, StoredEvent
from .evidence import Evidence
from .older_events import error_quoted_in
from .questions import Question
from .tasks import NO_SPEND, Amount, Spend, TaskResult, Unreported, WorktreePath
from .teams.events import CheckRan, GateRan, TeamDefined, TeamEventData
from .teams.fold import apply_to_team, start_afresh
from .teams.state import TeamState

RunStatus: TypeAlias = Literal["running", "paused", "interrupted", "completed", "failed", "stopped", "denied"]
TERMINAL: tuple[RunStatus, ...] = ("completed", "failed", "stopped", "denied")
_UNMETERED = ("function", "acp")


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


def fold(records: Iterable[StoredEvent]) -> RunState:
    stream = iter(records)
    first = next(stream)
    assert isinstance(first.fact, RunStarted)
    state = RunState(first.fact, first.fact.permissions, first.time, first.time)
    state.max_tokens, state.max_cost = first.fact.max_tokens, first.fact.max_cost
    state.batch = first.fact.batch
    for record in stream:
        apply(state, record)
    return state


def apply(state: RunState, record: StoredEvent) -> None:
    state.event_count = record.seq + 1
    state.updated_at = record.time
    match fact := record.fact:
        case events.Replied():
            state.replies += 1
        case events.TasksQueued():
            state.queued = Counter(fact.by_phase)
        case events.AgentStarted():
            _start_child(state, fact, record.time)
        case events.AgentCompleted() | events.TaskStopped():
            _end_task(state, state.tasks[fact.task_id], fact.result)
        case events.ModelResponded():
            _count_response(state, fact)
        case events.WorkflowUsed():
            note_workflow_use(state, fact)
        case events.WorkflowAsked():
            state.workflow_questions[fact.run_id] = fact.questions
        case events.RequestReserved():
            state.reserved[fact.task_id] = fact
        case events.RequestReleased():
            reserved = state.reserved.pop(fact.task_id, None)
            state.assumed += fact.assumed
            state.cut_off += not reserved or fact.assumed != Amount()
        case (
            events.RequestQueued() | events.BatchPlanned() | events.BatchCreated() | events.BatchUnanswered()
        ):
            _apply_to_batches(state, fact)
        case events.CacheHit(result=result):
            provider = result.provider or ""
            task = TaskState(fact.task_id, result.name, fact.phase, provider, result.model, result.started_at)
            state.tasks[task.id], task.hit = task, fact
            state.hits += 1
            _end_task(state, task, result)
        case events.AgentLost():
            state.active.discard(fact.task_id)
            state.tasks[fact.task_id].lost += 1
            state.tasks[fact.task_id].displaced = fact.reason
        case events.AgentWaiting():
            state.active.discard(fact.task_id)
        case events.AgentContinued():
            _activate(state, fact)
        case events.SaveRecorded():
            (state.unsaved.discard if fact.saved else state.unsaved.add)(fact.task_id)
        case events.TaskRetried():
            state.tasks[fact.task_id].first_entry = fact.first_entry
            state.tasks[fact.task_id].started_over |= fact.started_over
            state.unsaved.discard(fact.task_id)
        case events.AgentWrote():
            state.writers.add(fact.task_id)
        case events.ConfigChanged():
            state.config_changes += fact.files
        case events.QuestionAsked():
            _ask(state, fact, record.time)
        case events.QuestionAnswered():
            del state.questions[fact.question_id]
            state.answers[fact.question_id] = fact.value
        case events.QuestionWithdrawn():
            del state.questions[fact.question_id]
        case events.ToolRefused():
            state.refusals.setdefault(fact, []).append(record.time)
        case events.AbilityMissed():
            state.missing.setdefault(fact.lack, {}).setdefault(fact.task_id, fact.detail)
        case events.ArtifactWritten():
            state.artifacts[fact.name] = fact.path
        case events.Warned():
            state.warnings[fact.message] = fact.error or error_quoted_in(fact.message)
            state.limit_reached = fact.limit or state.limit_reached
        case events.EvidenceRecorded(place=place):
            _note_lacks(state, fact.evidence, fact.task_id)
            if place:
                state.check_places[place.path] = place
        case (
            events.AgentMessaged()
            | events.AgentTimed()
            | events.TasksPaired()
            | events.FilesRecorded()
            | events.ProviderAwaited()
            | events.BaselineRecorded()
            | events.ToolUsed()
            | events.VerificationFailed()
        ):
            pass
        case _:
            if isinstance(fact, script_events.ScriptEvent):
                _apply_note(state, fact)
            elif isinstance(fact, TeamEventData):
                if state.team is None:
                    assert isinstance(fact, TeamDefined)
                    state.team = TeamState(fact.goal)
                apply_to_team(state.team, fact, record.time)
                if isinstance(fact, CheckRan):
                    _note_lacks(state, fact.run.evidence, None)
                for evidence in fact.evidence if isinstance(fact, GateRan) else ():
                    _note_lacks(state, evidence, None)
            else:
                _change_status(state, fact)


def _note_lacks(state: RunState, evidence: Evidence, task_id: str | None) -> None:
    for lack in evidence.lacks:
        state.missing.setdefault(lack, {}).setdefault(task_id, shlex.join(evidence.argv))


def _change_status(state: RunState, fact: events.StatusChange) -> None:
    match fact:
        case events.RunStarted() | events.RunResumed():
            state.status, state.pause = "running", None
            if state.team:
                start_afresh(state.team)
        case events.RunRecovered():
            lose_host(state)
            state.limit_reached, state.batch = None, fact.batch
            state.permissions, state.max_tokens, state.max_cost = (
                fact.permissions,
                fact.max_tokens,
                fact.max_cost,
            )
            state.status = "paused" if state.status == "paused" else "running"
        case events.RunPaused():
            state.status, state.pause = "paused", fact
            state.pauses += 1
        case events.RunEnding():
            state.ending = fact
            state.phases_cut_short = {name for name, blocks in state.phases.items() if blocks}
            state.phases_cut_short |= {t.phase for t in state.tasks.values() if t.phase and not t.result}
            state.questions.clear()
            state.workflow_questions.clear()
        case events.RunCompleted():
            state.status, state.result, state.result_summary = "completed", fact.result, fact.result_summary
        case events.RunFailed():
            state.status, state.error = "failed", fact.error
        case events.RunStopped():
            state.status, state.error = "denied" if fact.denied else "stopped", fact.reason
        case events.RunInterrupted():
            lose_host(state)
        case _:
            assert_never(fact)


def in_flight(state: RunState) -> Unreported:
    """The requests that the loss of the host would cut off now. Every commit asks, so it must be quick."""
    if state.max_tokens is not None or state.max_cost is not None:
        tokens, cost = 0, 0
        for each in state.reserved.values():
            tokens += each.likely.tokens
            cost += each.likely.cost
        return Unreported(len(state.reserved), Amount(tokens, cost))
    tasks, free = [*map(state.tasks.__getitem__, state.active)], {*_UNMETERED, "rehearsal"}
    if state.batch:
        # A task whose requests go in batches is active only while it runs its tools.
        tasks = [task for task in tasks if task.next_entry is None]
    return Unreported(len([task for task in tasks if task.provider not in free]))


def lose_host(state: RunState) -> None:
    """Update the state of a run whose host is gone: no child is active, and a paused run stays paused."""
    lost = in_flight(state)
    state.cut_off += lost.requests
    state.assumed += lost.assumed
    state.active.clear()
    state.reserved.clear()
    state.unbatched.clear()
    if state.status == "running":
        state.status = "interrupted"


def _apply_to_batches(
    state: RunState,
    fact: events.RequestQueued | events.BatchPlanned | events.BatchCreated | events.BatchUnanswered,
) -> None:
    match fact:
        case events.RequestQueued(id):
            state.active.discard(id)
            state.tasks[id].next_entry = fact.entry
            if id not in state.batch_of:
                state.unbatched.add(id)
        case events.BatchPlanned(token):
            state.batches[token] = OpenBatch.of(fact)
            state.batch_of |= dict.fromkeys(fact.requests, token)
            state.unbatched.difference_update(fact.requests)
        case events.BatchCreated(token):
            state.batches[token].id = fact.batch_id
        case events.BatchUnanswered(token):
            for id in fact.task_ids:
                most = _leave_batch(state, token, id)
                if fact.reason in ("gone", "unreadable"):
                    state.assumed += most
                    state.cut_off += 1
                if (task := state.tasks.get(id)) and not task.result:
                    state.unbatched.add(id)


def _leave_batch(state: RunState, token: str, task_id: str) -> Amount:
    """Return what was reserved for the task's request."""
    batch = state.batches[token]
    most = batch.settle(task_id)
    del state.batch_of[task_id]
    if not batch.requests:
        del state.batches[token]
    return most


def _count_response(state: RunState, fact: events.ModelResponded) -> None:
    spend = Spend.of(fact.usage, fact.price, batched=bool(fact.batch))
    if task := state.tasks.get(fact.task_id):
        task.spend += spend
        task.last_tools = fact.tools
    state.spend += spend
    state.spend_by_model[fact.model] = state.spend_by_model.get(fact.model, NO_SPEND) + spend
    if state.team:
        state.team.requests.append(fact)
        state.own_spend[fact.model] = state.own_spend.get(fact.model, NO_SPEND) + spend
    if fact.unpriced:
        state.unpriced[fact.unpriced] += 1
    if fact.batch:
        most = _leave_batch(state, fact.batch, fact.task_id)
    else:
        most = reserved.most if (reserved := state.reserved.pop(fact.task_id, None)) else None
    if most:
        state.assumed += Amount(0 if fact.usage else most.tokens, 0 if fact.price else most.cost)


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


def note_workflow_use(state: RunState, used: events.WorkflowUsed) -> None:
    """Replace a run's share of its team's totals."""
    old = state.workflows.get(used.run_id) or events.WorkflowUsed(used.run_id, used.work_id)
    state.workflows[used.run_id] = used
    was, now = old.unreported, used.unreported
    state.cut_off += now.requests - was.requests
    state.assumed += Amount(now.assumed.tokens - was.assumed.tokens, now.assumed.cost - was.assumed.cost)
    state.unpriced = state.unpriced + Counter(used.unpriced) - Counter(old.unpriced)
    state.spend_by_model = by_model = dict(state.own_spend)
    for each in state.workflows.values():
        for model, spend in each.by_model.items():
            by_model[model] = by_model.get(model, NO_SPEND) + spend
    state.spend = sum(by_model.values(), NO_SPEND)
    if used.ended:
        state.workflow_questions.pop(used.run_id, None)


def open_workflows(state: RunState) -> list[str]:
    """The ids of a team's runs whose end it has not recorded."""
    return [id for id, used in state.workflows.items() if not used.ended]


def open_questions(state: RunState) -> tuple[Question, ...]:
    """A run's open questions. A team's include those of its runs."""
    return (*state.questions.values(), *(each for some in state.workflow_questions.values() for each in some))


def _start_child(state: RunState, fact: events.AgentStarted, time: int) -> None:
    task = state.tasks.get(fact.task_id)
    if task is None:
        task = TaskState(fact.task_id, fact.name, fact.phase, fact.provider, fact.model, time)
        state.tasks[task.id] = task
        if (waiting := state.queued.get(phase := fact.phase or "", 0)) > 1:
            state.queued[phase] = waiting - 1
        else:
            state.queued.pop(phase, None)
    task.worktree = fact.worktree
    task.child_id = task.last_child_id = fact.child_id
    state.children += 1
    state.unmetered |= fact.provider in _UNMETERED
    _activate(state, fact)


def _activate(state: RunState, fact: events.AgentStarted | events.AgentContinued) -> None:
    task = state.tasks[fact.task_id]
    task.node, task.worker, task.stays = fact.node, fact.worker, fact.stays
    task.node_address, task.displaced = fact.node_address, None
    state.active.add(task.id)
    state.unbatched.discard(task.id)
    state.peak = max(state.peak, len(state.active))


def _end_task(state: RunState, task: TaskState, result: TaskResult | None) -> None:
    task.child_id, task.result = None, result
    state.active.discard(task.id)
    state.unbatched.discard(task.id)
    if result:
        state.ended[result.status] += 1


def _ask(state: RunState, fact: events.QuestionAsked, time: int) -> None:
    state.questions_asked += 1
    state.questions[fact.question_id] = Question(
        id=fact.question_id,
        run_id=state.run_id,
        kind=fact.kind,
        text=fact.text,
        asked_at=time,
        schema=fact.schema,
        task_id=fact.task_id,
        tool=fact.tool,
        arguments=fact.arguments,
        source=fact.source,
        deadline=fact.deadline,
        default=fact.default,
    )


def _apply_note(state: RunState, note: script_events.ScriptEvent) -> None:
    state.notes += 1
    match note:
        case script_events.PhaseStarted(name):
            state.phases[name] = state.phases.get(name, 0) + 1
            state.phase = name
        case script_events.PhaseCompleted(name):
            state.phases[name] = state.phases.get(name, 1) - 1
            (state.phases_failed.add if note.failed else state.phases_failed.discard)(name)
        case script_events.ItemDropped():
            state.dropped[note] += 1
        case script_events.Unhandled(error):
            state.warnings[f"An error was never handled: {error}"] = error
        case (
            script_events.Logged()
            | script_events.NestedStarted()
            | script_events.NestedCompleted()
            | script_events.SynthesisStarted()
            | script_events.SynthesisCompleted()
        ):
            pass
        case _:
            assert_never(note)
