"""The events that end a child, a task or a run, with or without its actor."""

from typing import assert_never

from ...protocol import events
from ...protocol.events import AgentCompleted, RunEnding, StoredEvent
from ...protocol.messages import ChildEnded, RecordAnswer, Supersede
from ...protocol.run_state import TERMINAL, RunState, TaskState, in_flight
from ...protocol.tasks import TaskResult
from ...protocol.teams.events import AttemptClosed
from .outbox import Outbox


def end_edge(task: TaskState, end: ChildEnded, now: int, effort: str | None = None) -> AgentCompleted:
    assert task.child_id
    if end.status == "interrupted":
        return AgentCompleted(task.id, "failed", task.child_id, f"Interrupted: {end.reason}")
    result = _result(task, end, now, effort)
    outcome = "completed" if end.status == "completed_unverified" else end.status
    return AgentCompleted(task.id, outcome, task.child_id, result.error, result)


def _result(task: TaskState, end: ChildEnded, now: int, effort: str | None = None) -> TaskResult:
    assert end.status != "interrupted"
    failed = end.status == "failed"
    return TaskResult(
        task_id=task.id,
        name=task.name,
        status=end.status,
        final_text=end.text,
        started_at=task.started_at,
        ended_at=now,
        duration_ms=now - task.started_at,
        origin="executed",
        artifacts=(),
        child_id=task.last_child_id,
        structured=end.structured,
        error=end.reason if failed else None,
        stop_reason=None if failed else end.reason,
        limit_reached=end.limit_reached,
        token_usage=task.spend.tokens,
        usage=task.spend.usage,
        iterations=task.spend.requests or None,
        provider=task.provider,
        model=task.model,
        resolved_effort=effort,
        verification=end.verification,
        verification_warnings=end.verification.reasons
        if end.verification and end.status == "completed_unverified"
        else None,
        worktree=end.worktree,
        repaired=end.repaired,
        resumable=end.resumable,
    )


def end_task(out: Outbox, task: TaskState, reason: str) -> None:
    """Stop a task that was interrupted, and has not gone on since."""
    end = ChildEnded(task.id, "stopped", reason=reason)
    if task.child_id:
        out.record(end_edge(task, end, out.now))
    else:
        out.record(events.TaskStopped(task.id, _result(task, end, out.now)))


def close_children(out: Outbox, reason: str, keep_models: bool) -> None:
    """Record that the children of a lost host have ended. Their tasks are still to be done."""
    for task in out.state.tasks.values():
        if task.child_id and not (keep_models and task.provider not in ("function", "rehearsal")):
            out.record(end_edge(task, ChildEnded(task.id, "interrupted", reason=reason), out.now))


def record_ending(out: Outbox, ending: RunEnding) -> None:
    """End a run that did not complete, and with it every task that has no result."""
    for work in out.state.team.works.values() if out.state.team else ():
        if work.attempt:
            out.record(AttemptClosed(work.id, work.attempt.id, "cancelled", "TEAM_ENDED", ending.reason))
    for task in out.state.tasks.values():
        if task.result is None:
            end_task(out, task, why_children_stop(ending))
    if ending.status == "failed":
        out.record(events.RunFailed(ending.reason))
    else:
        out.record(events.RunStopped(ending.reason, denied=ending.status == "denied"))


def why_children_stop(ending: RunEnding) -> str:
    return "The run failed." if ending.status == "failed" else "The run was stopped."


def amend(state: RunState, change: RunEnding | Supersede | RecordAnswer, now: int) -> tuple[StoredEvent, ...]:
    """The events that make a change to a run with no actor. They are applied to `state`."""
    out = Outbox(state)
    out.now = now
    if state.status in TERMINAL:
        return ()
    if in_flight(state) and not isinstance(change, RecordAnswer):
        # Ending the children would hide that their requests were cut off.
        out.record(events.RunInterrupted("Its host is gone."))
    if state.ending:
        record_ending(out, state.ending)
        return tuple(out.records)
    match change:
        case RunEnding():
            out.record(change)
            record_ending(out, change)
        case Supersede(by):
            close_children(out, f"{by} took the task over.", keep_models=False)
            for id in list(state.questions):
                out.record(events.QuestionWithdrawn(id))
            if state.status == "paused":
                out.record(events.RunResumed(state.run_id))
            out.record(events.RunInterrupted(f"It was resumed as {by}."))
        case RecordAnswer(id, value):
            if id in state.questions:
                if state.status == "running" or state.active:
                    out.record(events.RunInterrupted("Its host is gone."))
                out.record(events.QuestionAnswered(id, value))
        case _:
            assert_never(change)
    return tuple(out.records)
