"""Seeing and taking what a run's isolated children changed. It needs no live host."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import asdict

from ..protocol.base import Data
from ..protocol.errors import BadInput, Refusal
from ..protocol.fold import TERMINAL, RunState, TaskState
from ..protocol.launch import Launch
from ..protocol.tasks import Place, Worktree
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

CHECKS_ONLY = "checks_only"
"""The status of a worktree in which only the script's checks ran."""
_TAKEN = ("completed", "completed_unverified", CHECKS_ONLY)


class TaskName(Data, frozen=True):
    """A worktree with no task has one of these for its checks, whose id is its folder's name."""

    id: str
    name: str
    run_id: str


class Unproven(Data, frozen=True):
    task: TaskName
    status: str


class Isolated(Data, frozen=True):
    """One worktree."""

    tasks: tuple[TaskName, ...]
    status: str
    """Of its last task; `running` if any is."""
    path: str
    branch: str
    base: str
    files: tuple[FileChange, ...]
    unproven: tuple[Unproven, ...]
    """The tasks that worked in it and did not complete, or did not pass their verification."""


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
    unproven: list[Unproven] = field(default_factory=list[Unproven])
    outputs: set[str] = field(default_factory=set[str])
    """The paths, from the workspace, that verifications found changed."""
    shared: bool = False
    wanted: str | None = None
    """Why a run may come back to it."""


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
        offers = [each for each in found if task is not None or found[each].status in _TAKEN]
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
            kept = _clear(checkout, launch, found[each], each)
            merged.append(Merged(**asdict(shown[each]), kept=kept))
    return MergeReport(run_id, tuple(merged), skipped, ())


def _clear(checkout: Git, launch: Launch, site: _Site, changes: Changes) -> str | None:
    try:
        mark_merged(changes)
        workspace = Path(launch.workspace).resolve()
        outputs = [os.path.relpath(workspace / path, checkout.top) for path in site.outputs]
        return site.wanted or remove_merged(checkout, changes, outputs)
    except (Refusal, OSError) as error:
        return f"it could not be removed ({error})"


def _sites(reader: Reader, launch: Launch, task: str | None) -> list[_Site]:
    """The worktrees of the run and its ancestors. Linked runs share them, so later runs have a say too."""
    own = [reader.state(run_id) for run_id in (*launch.ancestors, launch.run_id)]
    later: list[RunState] = []
    while successor := reader.successor((later or own)[-1].run_id):
        later.append(reader.state(successor))
    sites: dict[str, _Site] = {}
    for state in own:
        _note_work(state, sites)
    paths = list(sites) if task is None else [_path_of(own, sites, task)]
    for state in later:
        _note_work(state, sites)
    _note_use(reader, (own + later)[-1], sites)
    return [sites[path] for path in paths]


def _place(task: TaskState) -> Place | Worktree | None:
    return task.worktree or (task.result.worktree if task.result else None)


def _note_work(state: RunState, sites: dict[str, _Site]) -> None:
    """A run's tasks take the place of those that earlier runs had in the same worktree."""
    for each in state.tasks.values():
        if not (place := _place(each)):
            continue
        site = sites.setdefault(place.path, _Site(place.path, place.branch))
        name, result = TaskName(each.id, each.name, state.run_id), each.result
        site.tasks = [*(old for old in site.tasks if old.run_id == state.run_id), name]
        site.status = result.status if result else "interrupted"
        # A reused task does not say whether its worktree is shared, but the run that it came from does.
        site.shared |= each.worktree is not None and each.worktree.name is not None
        # An earlier run's task leaves its changes behind, and stays in doubt unless it is done again.
        site.unproven = [
            old for old in site.unproven if old.task.run_id == state.run_id or old.task.name != each.name
        ]
        if site.status != "completed":
            site.unproven.append(Unproven(name, result.status if result else "unfinished"))
        if result and result.worktree:
            site.base = result.worktree.base
        if result and result.verification:
            site.outputs.update(result.verification.changed_paths)
    for place in state.check_places.values():
        checks = TaskName(Path(place.path).name, f"checks in {place.name}", state.run_id)
        site = _Site(place.path, place.branch, tasks=[checks], status=CHECKS_ONLY)
        sites.setdefault(place.path, site).shared = True


def _path_of(states: list[RunState], sites: dict[str, _Site], task: str) -> str:
    """Of the task's worktree, in the newest run that has such a task."""
    unknown: list[BadInput] = []
    for state in reversed(states):
        try:
            place = _place(state.tasks[find_task(state, task)])
        except BadInput as error:
            if error.code != "UNKNOWN_TASK":
                raise
            unknown.append(error)
            continue
        if place is None:
            raise BadInput("NO_WORKTREE", f"'{task}' has no worktree, so it has nothing to show or merge.")
        return place.path
    for path in sites:
        if Path(path).name == task:
            return path
    raise unknown[0]


def _note_use(reader: Reader, newest: RunState, sites: dict[str, _Site]) -> None:
    """Only the newest of linked runs can be at work or be resumed. A resume reuses results, not files."""
    if newest.status in TERMINAL:
        outcome = reader.brief(newest.run_id).outcome
        if outcome and outcome.status == "completed":
            return
        why = "its run can be resumed, and would need it"
    else:
        why = "its run has not ended, and may use it again"
        live = newest.status in ("running", "paused") and reader.is_live(newest.run_id)
        for each in newest.tasks.values():
            if each.result is None and (place := _place(each)):
                site = sites[place.path]
                site.wanted, site.status = why, "running" if live else site.status
    for site in sites.values():
        if site.shared:
            site.wanted = why


def _changes(checkout: Git, sites: list[_Site]) -> dict[Changes, _Site]:
    """Leaves out those that are gone: merged, or never changed."""
    found: dict[Changes, _Site] = {}
    for site in sites:
        if worktree := asyncio.run(worktrees.find(str(checkout.top), site.path, site.branch, site.base)):
            found[changes_of(checkout, worktree)] = site
    return found


def _describe(checkout: Git, site: _Site, changes: Changes) -> Isolated:
    files = files_of(checkout, changes)
    base, unproven = changes.worktree.base, tuple(site.unproven)
    return Isolated(tuple(site.tasks), site.status, site.path, site.branch, base, files, unproven)
