"""The lines that lead from a team's works to their runs, and back."""

import shlex
from collections.abc import Iterable

from ...protocol.teams.view import WorkView
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, unless_deleted
from .text import command_for, count, one_line, short_id

_LISTED = 20


def tasks_done(run: Snapshot) -> str:
    counts = run.process.counts
    failed = f", {counts.failed:,} failed" if counts.failed else ""
    return f"{counts.completed:,} of {count(counts.total, 'task')} done{failed}"


def workflow_lines(works: Iterable[WorkView], reader: Reader) -> list[str]:
    """How the latest run of each work stands. Only the run itself knows what its tasks wait for."""
    latest = {w.work_id: each.run_id for w in works for each in w.attempts if each.run_id}
    lines: list[str] = []
    for work_id, run_id in list(latest.items())[-_LISTED:]:
        with unless_deleted():
            run = reader.brief(run_id)
            wait = f"; waiting: {one_line(run.wait_reason, 300)}" if run.wait_reason else ""
            lines.append(
                f"Workflow of {one_line(work_id, 60)}: {one_line(run.workflow, 60)} ({short_id(run_id)}),"
                f" {run.status}, {tasks_done(run)}{wait}"
            )
    if (more := len(latest) - _LISTED) > 0:
        lines.append(f"and {count(more, 'earlier workflow')}: {command_for(reader.root)} runs")
    return lines


def owner_lines(run: Snapshot, reader: Reader) -> list[str]:
    if not (run.team_id and run.work_id):
        return []
    program, team, work = command_for(reader.root), short_id(run.team_id), one_line(run.work_id, 200)
    lines = [
        f"Does a work of a team, and spends from its budget: {program} team show {team} {shlex.quote(work)}"
    ]
    if run.status in ("paused", "interrupted"):
        with unless_deleted():
            if reader.brief(run.team_id).status != "running":
                lines.append(f"It goes on with its team: {program} resume {team}")
    return lines
