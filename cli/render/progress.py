"""A run's progress as plain lines: all that a pipe gets, and what scrolls by on a terminal."""

from ...protocol import events, script_events
from ...protocol.events import StoredEvent
from ...protocol.questions import moment
from ...protocol.run_state import RunState
from ...protocol.scripts import WOULD_FAIL
from ...protocol.teams.events import TeamEventData
from ...protocol.teams.progress import team_line
from ...protocol.values import as_text
from ...protocol.views.batches import batch_waits
from .summary import REHEARSAL_LABEL
from .text import count, duration, one_line


def progress_line(state: RunState, record: StoredEvent, every_task: bool) -> str | None:
    """`state` already includes `record`. Without `every_task`, only tasks that failed get a line."""
    fact = record.fact
    if isinstance(fact, TeamEventData):
        inherited = state.start.resumed_from_run_id and record.time == state.started_at
        text = None if inherited else team_line(fact, every_task)
        text = text and one_line(text, 400)
    elif state.team and isinstance(fact, events.AgentStarted | events.AgentContinued | events.AgentCompleted):
        text = None
    else:
        text = _describe(state, fact, every_task)
    return text and f"[{duration(record.time - state.started_at):>6}] {text}"


def _describe(state: RunState, fact: events.RunEventData, every_task: bool) -> str | None:
    match fact:
        case events.RunStarted():
            model = REHEARSAL_LABEL if fact.rehearsal else f"model {fact.model or 'not set'}"
            model += ", in batches" if fact.batch and not fact.rehearsal else ""
            return f"{one_line(fact.workflow)} ({fact.run_id}): {model}; permissions: {fact.permissions}"
        case events.RunRecovered():
            done = count(state.ended.total(), "finished task")
            if state.team:
                done = count(sum(work.verified for work in state.team.works.values()), "accepted work")
            label = f" {REHEARSAL_LABEL};" if state.start.rehearsal else ""
            title = f"{one_line(state.start.workflow)} ({fact.run_id})"
            waits = f"; waits for {one_line(', '.join(batch_waits(state)), 400)}" if state.batches else ""
            return f"{title} goes on with {done};{label} permissions: {fact.permissions}{waits}"
        case events.QuestionAsked() if every_task:
            return _question(fact.question_id, fact.text, fact.deadline)
        case events.WorkflowAsked() if every_task:
            return "\n".join(_question(each.id, each.text, each.deadline) for each in fact.questions)
        case events.QuestionAnswered(timed_out=True):
            return f"{fact.question_id} timed out, and takes its default: {one_line(as_text(fact.value))}"
        case events.QuestionWithdrawn(timed_out=True):
            return f"{fact.question_id} timed out"
        case events.QuestionAnswered() if every_task:
            return f"answered {fact.question_id}"
        case events.CacheHit() if every_task:
            return f"{'kept' if fact.kept else 'reused'} {one_line(fact.result.name, 80)} ({fact.task_id})"
        case events.AgentContinued() if every_task:
            return f"continued {one_line(state.tasks[fact.task_id].name, 80)} ({fact.task_id})"
        case script_events.PhaseStarted(name):
            return f"phase {one_line(name)}"
        case script_events.NestedStarted(name):
            return f"workflow {one_line(name)}"
        case script_events.Logged(message):
            return f"log: {one_line(message, 2000)}"
        case events.Warned(message) if message.startswith(WOULD_FAIL):
            return f"warning: {one_line(message, 500)}"
        case events.ProviderAwaited(reason):
            return f"requests wait for {one_line(reason)}"
        case events.BatchCreated(token, batch_id):
            batch = state.batches[token]
            size = f"{count(batch.size, 'request')} to {one_line(batch.model, 80)}"
            return f"waiting for batch {one_line(batch_id, 100)}: {size}"
        case events.ModelResponded() if fact.batch and fact.batch not in state.batches:
            return "collected a batch"
        case events.BatchUnanswered():
            return f"{count(len(fact.task_ids), 'request')} of a batch got no response: {fact.reason}"
        case events.AgentLost():
            name = one_line(state.tasks[fact.task_id].name, 80)
            return f"moving {name} ({fact.task_id}): {one_line(fact.reason)}"
        case events.TaskRetried(started_over=False):
            return f"retrying {one_line(state.tasks[fact.task_id].name, 80)} ({fact.task_id}), which failed"
        case events.VerificationFailed():
            name = one_line(state.tasks[fact.task_id].name, 80)
            return f"sent back {name} ({fact.task_id}): {one_line(' '.join(fact.reasons))}"
        case events.EvidenceRecorded(evidence) if every_task:
            return f"check {evidence.status}: {one_line(' '.join(evidence.argv), 120)}"
        case events.RunPaused(cause="stalled"):
            return "pausing, as nobody in the team can act"
        case events.RunPaused(cause="only"):
            return "pausing, as --only is done and other tasks have never run"
        case events.RunPaused(cause="cluster"):
            return "pausing, as its cluster is gone"
        case events.RunPaused(cause=cause) if cause:
            awaited = "its budget" if cause == "budget" else "its provider"
            return f"pausing for {awaited}, once the requests in flight have ended"
        case events.RunPaused():
            return "paused: running children finish, and no more start"
        case events.RunResumed():
            return "resumed"
        case events.RunEnding() if state.batches:
            return f"ending as {fact.status}, once the provider has cancelled what is left of its batches"
        case events.RunEnding() if state.active:
            return f"ending as {fact.status}, once {count(len(state.active), 'running task')} can be closed"
        case events.AgentStarted() if every_task:
            return f"started {one_line(fact.name, 80)} ({fact.task_id})"
        case events.AgentCompleted(result=result) if result and not state.ending:
            if result.succeeded and not every_task:
                return None
            tokens = f", {count(result.token_usage, 'token')}" if result.token_usage is not None else ""
            cause = f": {one_line(result.error)}" if result.error else ""
            took = duration(result.duration_ms)
            return f"{result.status} {one_line(result.name, 80)} ({fact.task_id}) in {took}{tokens}{cause}"
        case _:
            return None


def _question(id: str, text: str, deadline: int | None) -> str:
    by = f" by {moment(deadline)}" if deadline else ""
    return f"question: {one_line(text)} (to answer{by}: callboard answer {id} VALUE)"
