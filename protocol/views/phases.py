"""The status of a run's tasks, and of the phases that group them."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple, TypeAlias

from ..run_state import TERMINAL, RunState, TaskState
from .batches import is_batched

ItemStatus: TypeAlias = Literal["pending", "running", "completed", "failed", "cancelled", "skipped"]
ItemDetail: TypeAlias = Literal["partial", "unverified", "empty", "paused", "interrupted", "batched"]
"""Qualifies a status: the first three "completed", the others "pending"."""


class PhaseView(NamedTuple):
    status: ItemStatus
    detail: ItemDetail | None
    counts: Counter[str]
    """Its tasks, started or not, by their detail or else their status."""


def item_status(state: RunState, task: TaskState) -> ItemStatus:
    if task.result is None:
        return "running" if task.id in state.active else "pending"
    if task.result.succeeded:
        return "completed"
    return "failed" if task.result.status == "failed" else "cancelled"


def item_detail(state: RunState, task: TaskState) -> ItemDetail | None:
    if is_batched(state, task):
        return "batched"
    return "unverified" if task.result and task.result.status == "completed_unverified" else None


def phase_views(state: RunState, queued: Counter[str] | None = None) -> dict[str, PhaseView]:
    """Every phase, by name. `queued` is a live run's own count of the tasks that wait, by phase."""
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for task in state.tasks.values():
        tallies[task.phase or ""][item_detail(state, task) or item_status(state, task)] += 1
    for name, waiting in (queued or state.queued).items():
        tallies[name]["pending"] += waiting
    names = dict.fromkeys(filter(None, (*state.start.phases, *state.phases, *tallies)))
    return {name: PhaseView(*_status(state, name, tallies[name]), tallies[name]) for name in names}


def _status(state: RunState, name: str, tally: Counter[str]) -> tuple[ItemStatus, ItemDetail | None]:
    over = state.status in TERMINAL
    if name not in state.phases and not tally:
        return "skipped" if over else "pending", None
    if tally["running"]:
        return "running", None
    unfinished = bool(state.phases.get(name) or tally["pending"] or tally["batched"])
    if state.ending and (unfinished or name in state.phases_cut_short):
        return "failed" if state.ending.status == "failed" else "cancelled", None
    if unfinished and not over:
        if state.status == "paused" or state.status == "interrupted":
            return "pending", state.status
        return "running", None
    if name in state.phases_failed:
        return "failed", None
    if not tally.total():
        return "completed", "empty"
    if not (tally["failed"] or tally["cancelled"]):
        return "completed", "unverified" if tally["unverified"] else None
    if tally["completed"] or tally["unverified"]:
        return "completed", "partial"
    return "failed" if tally["failed"] else "cancelled", None
