"""Seeing and taking what a run's isolated children changed. It needs no live host."""

import asyncio
from dataclasses import dataclass, field

from ..protocol.base import Data
from ..protocol.errors import BadInput, Refusal
from ..protocol.fold import TERMINAL, TaskState
from ..protocol.launch import Launch
from ..protocol.values import well_formed
from ..sandbox import worktrees
from ..sandbox.merging import alone_in, merge_into
from ..sandbox.plumbing import Git
from ..sandbox.worktree_changes import (
    Changes,
    FileChange,
    changes_of,
    files_of,
    mark_merged,
    patch_of,
    remove_merged,
)
from ..storage.reader import Reader, find_task


class TaskName(Data, frozen=True):
    id: str
    name: str


class Isolated(Data, frozen=True):
    """One worktree."""

    tasks: tuple[TaskName, ...]
    status: str
    """Of its last task; `running` if any is."""
    path: str
    branch: str
    base: str
    files: tuple[FileChange, ...]


class Merged(Isolated, frozen=True):
    kept: str | None
    """Why the worktree was not removed."""


class Conflict(Data, frozen=True):
    path: str
    tasks: tuple[TaskName, ...]
    with_checkout: bool
    """The other side is the user's own change or commit, and not another worktree."""


class MergeReport(Data, frozen=True):
    run_id: str
    merged: tuple[Merged, ...]
    skipped: tuple[Isolated, ...]
    conflicts: tuple[Conflict, ...]
    """If there is any, nothing was merged."""


@dataclass(slots=True)
class _Site:
    path: str
    branch: str
    base: str | None = None
    tasks: list[TaskName] = field(default_factory=list[TaskName])
    status: str = ""
    wanted: bool = False
    """A run that has not ended may come back to it."""


def diff(reader: Reader, run_id: str, task: str | None, *, binary: bool) -> list[tuple[Isolated, bytes]]:
    """Each worktree that has changes, with its patch."""
    launch = reader.launch(run_id)
    sites = _sites(reader, launch, task)
    if not sites:
        return []
    checkout = Git.around(launch.workspace)
    return [
        (_describe(checkout, site, changes), patch_of(checkout, changes, binary=binary))
        for changes, site in _changes(checkout, sites).items()
        if changes.before != changes.after
    ]


def merge(reader: Reader, run_id: str, task: str | None) -> MergeReport:
    """Naming a task takes its work however it ended."""
    launch = reader.launch(run_id)
    sites = _sites(reader, launch, task)
    if not sites:
        return MergeReport(run_id, (), (), ())
    if task is not None and sites[0].status == "running":
        raise Refusal(
            "TASK_RUNNING", f"A task is still at work in the worktree of '{task}'. Wait for it, or stop it."
        )
    checkout = Git.around(launch.workspace)
    with alone_in(checkout):
        found = _changes(checkout, sites)
        shown = {changes: _describe(checkout, site, changes) for changes, site in found.items()}
        offers = [each for each in found if task is not None or found[each].status.startswith("completed")]
        skipped = tuple(shown[each] for each in found if each not in offers)
        conflicts = tuple(
            Conflict(
                well_formed(clash.path),
                tuple(name for each in clash.between for name in found[each].tasks),
                with_checkout=len(clash.between) == 1,
            )
            for clash in merge_into(checkout, offers)
        )
        if conflicts:
            return MergeReport(run_id, (), skipped, conflicts)
        merged: list[Merged] = []
        for each in offers:
            was, kept = shown[each], _clear(checkout, found[each], each)
            merged.append(Merged(was.tasks, was.status, was.path, was.branch, was.base, was.files, kept))
    return MergeReport(run_id, tuple(merged), skipped, ())


def _clear(checkout: Git, site: _Site, changes: Changes) -> str | None:
    try:
        mark_merged(changes)
        return (
            "its run has not ended, and may use it again" if site.wanted else remove_merged(checkout, changes)
        )
    except (Refusal, OSError) as error:
        return f"it could not be removed ({error})"


def _sites(reader: Reader, launch: Launch, task: str | None) -> list[_Site]:
    state = reader.state(launch.run_id)
    sites: dict[str, _Site] = {}
    for each in state.tasks.values():
        made = each.result.worktree if each.result else None
        if place := each.worktree or made:
            site = sites.setdefault(place.path, _Site(place.path, place.branch))
            site.base = made.base if made else site.base
            site.tasks.append(TaskName(each.id, each.name))
            site.status = each.result.status if each.result else "interrupted"
    _note_use(reader, launch, sites)
    if task is None:
        return list(sites.values())
    task_id = find_task(state, task)
    chosen = [site for site in sites.values() if any(name.id == task_id for name in site.tasks)]
    if not chosen:
        raise BadInput("NO_WORKTREE", f"'{task}' has no worktree, so it has nothing to show or merge.")
    return chosen


def _note_use(reader: Reader, launch: Launch, sites: dict[str, _Site]) -> None:
    """Linked runs have the same worktrees, so a later one may be at work in this one's."""
    for run in reader.runs():
        if run.status in TERMINAL or reader.launch(run.run_id).script_run_id != launch.script_run_id:
            continue
        state = reader.state(run.run_id)
        live = state.status in ("running", "paused") and reader.is_live(run.run_id)
        for each in state.tasks.values():
            place = each.worktree or (each.result.worktree if each.result else None)
            if place and (site := sites.get(place.path)):
                site.wanted |= not _done_with_it(each)
                if live and each.result is None:
                    site.status = "running"


def _done_with_it(task: TaskState) -> bool:
    # A reused task does not say whether its worktree is shared.
    return task.result is not None and task.worktree is not None and task.worktree.name is None


def _changes(checkout: Git, sites: list[_Site]) -> dict[Changes, _Site]:
    """Leaves out those that are gone: merged, or never changed."""
    found: dict[Changes, _Site] = {}
    for site in sites:
        if worktree := asyncio.run(worktrees.find(str(checkout.top), site.path, site.branch, site.base)):
            found[changes_of(checkout, worktree)] = site
    return found


def _describe(checkout: Git, site: _Site, changes: Changes) -> Isolated:
    files = files_of(checkout, changes)
    return Isolated(tuple(site.tasks), site.status, site.path, site.branch, changes.worktree.base, files)
