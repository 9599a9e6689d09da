"""The events that end a child or a run."""

from ...protocol.events import AgentCompleted, Record, RunEnding, RunFailed, RunStopped
from ...protocol.fold import TERMINAL, RunState, TaskState
from ...protocol.messages import ChildEnded
from ...protocol.tasks import TaskResult
from .outbox import Outbox


def end_edge(task: TaskState, end: ChildEnded, now: int, effort: str | None = None) -> AgentCompleted:
    assert task.child_id
    if end.status == "interrupted":
        return AgentCompleted(task.id, "failed", task.child_id, f"Interrupted: {end.reason}")
    failed = end.status == "failed"
    result = TaskResult(
        task_id=task.id,
        name=task.name,
        status=end.status,
        final_text=end.text,
        started_at=task.started_at,
        ended_at=now,
        duration_ms=now - task.started_at,
        origin="executed",
        artifacts=(),
        child_id=task.child_id,
        structured=end.structured,
        error=end.reason if failed else None,
        stop_reason=None if failed else end.reason,
        limit_reached=end.limit_reached,
        token_usage=task.usage.total_tokens if task.usage else None,
        usage=task.usage,
        iterations=task.requests or None,
        provider=task.provider,
        model=task.model,
        resolved_effort=effort,
        worktree=end.worktree,
    )
    return AgentCompleted(task.id, end.status, task.child_id, result.error, result)


def record_ending(out: Outbox, ending: RunEnding) -> None:
    """End a run that did not complete, and with it every child that has no end edge."""
    for task in out.state.tasks.values():
        if task.child_id:
            out.record(
                end_edge(task, ChildEnded(task.id, "stopped", reason=why_children_stop(ending)), out.now)
            )
    out.record(RunFailed(ending.reason) if ending.status == "failed" else RunStopped(ending.reason))


def why_children_stop(ending: RunEnding) -> str:
    return "The run failed." if ending.status == "failed" else "The run was stopped."


def wind_up(state: RunState, error: str, now: int) -> tuple[Record, ...]:
    """The events that end a run which has lost its actor. They are applied to `state`."""
    out = Outbox(state)
    out.now = now
    if state.status not in TERMINAL:
        record_ending(out, state.ending or RunEnding("failed", error))
    return tuple(out.records)
