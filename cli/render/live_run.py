"""The live view of a run on a terminal: its phases, its agents, its tokens and its time."""

import time

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...protocol.run_state import RunState
from ...protocol.views.phases import phase_views
from ...protocol.views.snapshot import Snapshot
from .batches import batch_line
from .summary import tokens_of
from .text import duration, one_line

_MARKS = {
    "running": ("▸", "bold"),
    "completed": ("✓", ""),
    "empty": ("-", "dim"),
    "partial": ("!", "yellow"),
    "unverified": ("!", "yellow"),
    "failed": ("✗", "red"),
    "cancelled": ("✗", "dim"),
}


def board(state: RunState, brief: Snapshot, width: int, height: int) -> Group:
    now = time.time() * 1000
    counts = brief.process.counts
    title = Text.assemble(
        (one_line(brief.workflow, 40), "bold"),
        (" REHEARSAL" if brief.rehearsal else "", "bold yellow"),
        f"  {brief.status}  {duration(now - brief.started_at)}  tokens {tokens_of(brief.cost)}",
        f"  {counts.running} running, {counts.pending - counts.batched} queued",
        f", {counts.batched} in batches" if counts.batched else "",
        f", {counts.completed} done",
        (f", {counts.failed} failed" if counts.failed else "", "red"),
        (f", {brief.open_questions} for `callboard questions`" if brief.open_questions else "", "yellow"),
        no_wrap=True,
        overflow="ellipsis",
    )
    phases = _phases(state, max(1, height // 3))
    shown = (brief.batches or ())[: max(1, height // 4)]
    batches = [Text(f"  {batch_line(each)}", no_wrap=True, overflow="ellipsis") for each in shown]
    room = max(1, height - phases.row_count - len(batches) - 4)
    return Group(title, phases, *batches, _agents(state, now, width, room))


def _phases(state: RunState, room: int) -> Table:
    phases = phase_views(state)
    names = list(phases)
    current = names.index(state.phase) if state.phase in names else 0
    grid = Table.grid(padding=(0, 2))
    for name in names[max(0, current + 1 - room) :][:room]:
        status, detail, tally = phases[name]
        ended = tally.total() - tally["running"] - tally["pending"] - tally["batched"]
        mark, style = _MARKS.get(detail or status, ("·", "dim"))
        grid.add_row(
            Text(f"{mark} {one_line(name, 30)}", style),
            ProgressBar(tally.total(), ended, width=20) if tally else "",
            f"{ended}/{tally.total()}" if tally else "",
            Text(f"{tally['failed']} failed" if tally["failed"] else "", "red"),
        )
    return grid


def _agents(state: RunState, now: float, width: int, room: int) -> Table:
    tasks = sorted((state.tasks[task_id] for task_id in state.active), key=lambda task: task.started_at)
    grid = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "right", "left"):
        grid.add_column(justify=justify, no_wrap=True)
    shown = tasks if len(tasks) <= room else tasks[: room - 1]
    for task in shown:
        grid.add_row(
            Text(f"  {task.id}  {one_line(task.name, max(20, width - 56), keep_end=True)}"),
            duration(max(0, now - task.started_at)),
            f"{task.spend.tokens:,} tokens" if task.spend.tokens else "",
            Text(one_line(", ".join(task.last_tools), 16), "dim"),
        )
    if hidden := len(tasks) - len(shown):
        grid.add_row(Text(f"  and {hidden} more", "dim"))
    return grid
