"""The fold from a run's events to its state. The live run, recovery and every reader share it."""

import shlex
from collections import Counter
from collections.abc import Iterable
from typing import assert_never

from . import events, script_events
from .batches.state import OpenBatch
from .events import RunStarted, StoredEvent
from .evidence import Evidence
from .older_events import error_quoted_in
from .questions import Question
from .run_state import TERMINAL, UNMETERED, RunState, RunStatus, TaskState, in_flight
from .tasks import NO_SPEND, Amount, Spend, TaskResult
from .teams.events import CheckRan, GateRan, TeamDefined, TeamEventData
from .teams.fold import apply_to_team, start_afresh
from .teams.state import TeamState

# The state's names were released from this module.
__all__ = [
    "TERMINAL",
    "RunState",
    "RunStatus",
    "TaskState",
    "apply",
    "fold",
    "lose_host",
    "note_workflow_use",
]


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
    state.unmetered |= fact.provider in UNMETERED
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
