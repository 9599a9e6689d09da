"""A run's snapshot, in words."""

from textwrap import indent

from ..protocol.snapshot import Cost, Snapshot, TaskError
from .text import count, duration, one_line, pretty_json

REHEARSAL_LABEL = "REHEARSAL: placeholder answers, nothing spent"


def status_of(run: Snapshot) -> str:
    return "partial" if run.outcome and run.outcome.status == "partial" else run.status


def tokens_of(cost: Cost) -> str:
    if cost.token_usage is None:
        return "unknown" if cost.model_requests else "-"
    return f"{cost.token_usage:,}{'+' if cost.unmeasured_requests else ''}"


def result_text(run: Snapshot) -> str:
    return run.result if isinstance(run.result, str) else pretty_json(run.result)


def summary(run: Snapshot) -> str:
    counts, cost = run.process.counts, run.cost
    tasks = [
        f"{number:,} {word}"
        for word, number in (
            ("completed", counts.completed),
            ("failed", counts.failed),
            ("stopped", counts.cancelled),
            ("running", counts.running),
            ("pending", counts.pending),
        )
        if number
    ]
    status = "completed, but not every task did," if status_of(run) == "partial" else run.status
    lines = [
        f"{one_line(run.workflow)} {status} after {duration(cost.wall_clock_duration_ms)} ({run.run_id})"
    ]
    if run.rehearsal:
        lines.append(REHEARSAL_LABEL)
    lines.append(
        f"Tasks: {', '.join(tasks)}; {cost.peak_concurrency} at once at most" if tasks else "Tasks: none"
    )
    if cost.model_requests:
        unknown = f" ({cost.unmeasured_requests:,} reported no usage)" if cost.unmeasured_requests else ""
        lines.append(f"Tokens: {tokens_of(cost)} in {count(cost.model_requests, 'request')}{unknown}")
    if run.wait_reason:
        lines.append(f"Waiting: {run.wait_reason}")
    lines += [f"Artifact {one_line(each.name)}: {each.path}" for each in run.artifacts or ()]
    for result in (run.outcome and run.outcome.results) or ():
        if tree := result.worktree:
            lines.append(f"Changes of {one_line(result.name)}: {tree.path} (branch {tree.branch})")
    lines += [f"Warning: {one_line(warning, 500)}" for warning in run.warnings or ()]
    lines += _lost_tasks(run)
    if run.error:
        lines.append(
            f"{'Reason' if run.status == 'stopped' else 'Error'}: {indent(run.error, '  ').lstrip()}"
        )
    return "\n".join(lines)


def _lost_tasks(run: Snapshot) -> list[str]:
    """Name every one, and say each cause once."""
    causes: dict[tuple[str, str], list[TaskError]] = {}
    for error in (run.outcome and run.outcome.errors) or ():
        causes.setdefault((error.status, error.message), []).append(error)
    lines: list[str] = []
    for (status, message), errors in causes.items():
        names = ", ".join(f"{one_line(error.name, 120)} ({error.task_id})" for error in errors)
        lines.append(f"{status.capitalize()}: {names}")
        if message != run.error:
            lines.append(f"  {one_line(message, 500)}")
    return lines
