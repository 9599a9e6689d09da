"""Finds, in stored runs, each worktree and the tasks that worked in it."""

from dataclasses import dataclass, field
from pathlib import Path

from ...actors.core.worktree_paths import own_checkout
from ...protocol.base import Data
from ...protocol.errors import BadInput
from ...protocol.launch import Launch
from ...protocol.run_state import TERMINAL, RunState, TaskState
from ...protocol.tasks import Worktree, WorktreePath, folder_of
from ...storage.reader import Reader, find_task

CHECKS_ONLY = "checks_only"
"""The status of a worktree in which only the script's checks ran."""
_RESUMABLE = "its run can be resumed, and would need it"
_UNENDED = "its run has not ended, and may use it again"
REPLACED = "replaced"
"""The status of a task's own worktree, once `--only` or `--redo` has run that task again in another."""


class TaskName(Data, frozen=True):
    """Identifies a task. A worktree with only checks gets one too, whose id is the folder's name."""

    id: str
    name: str
    run_id: str


class Unproven(Data, frozen=True):
    task: TaskName
    status: str


@dataclass(slots=True)
class WorktreeUse:
    path: str
    branch: str
    base: str | None = None
    tasks: list[TaskName] = field(default_factory=list[TaskName])
    status: str = ""
    unproven: list[Unproven] = field(default_factory=list[Unproven])
    outputs: set[str] = field(default_factory=set[str])
    """The workspace-relative paths that verification found changed."""
    shared: bool = False
    wanted: str | None = None
    """Why it must be kept after a merge, such as that a run may use it again."""


def worktree_uses(reader: Reader, launch: Launch, task: str | None) -> list[WorktreeUse]:
    """The worktrees of the run and its ancestors. Linked runs share them, so later runs' use counts too."""
    if launch.owner:
        return []  # Any worktree that it works in is its team's.
    own = [reader.state(run_id) for run_id in (*launch.ancestors, launch.run_id)]
    later: list[RunState] = []
    while successor := reader.successor((later or own)[-1].run_id):
        later.append(reader.state(successor))
    if launch.cast and (place := own_checkout(str(reader.root), launch)):
        use = _use_by_team(reader, place, (own + later)[-1])
        if task is not None:
            _path_of(own, {use.path: use}, task)
        return [use]
    uses: dict[str, WorktreeUse] = {}
    corrected = False
    for state in own:
        _note_work(state, uses)
        if corrected := corrected or bool(state.start.redo):
            _note_replaced(state, uses)
    if place := own_checkout(str(reader.root), launch):
        checks = TaskName(folder_of(place), "the fork's checkout", launch.run_id)
        uses.setdefault(place.path, WorktreeUse(place.path, place.branch, tasks=[checks], status=CHECKS_ONLY))
        uses[place.path].shared = True
    paths = list(uses) if task is None else [_path_of(own, uses, task)]
    for state in later:
        _note_work(state, uses)
    _note_use(reader, (own + later)[-1], uses)
    return [uses[path] for path in paths]


def _use_by_team(reader: Reader, place: WorktreePath, newest: RunState) -> WorktreeUse:
    """An isolated team's worktree goes by how the team ended, since a failed attempt is made again."""
    name = TaskName(folder_of(place), "the team's work", newest.run_id)
    use = WorktreeUse(place.path, place.branch, tasks=[name], status=newest.status, shared=True)
    if newest.status == "completed":
        assert newest.team
        for work in newest.team.works.values():
            if work.in_doubt or (not work.verified and (work.attempts or work.spec.execution == "self")):
                task = TaskName(f"work:{work.id}", work.spec.title, newest.run_id)
                use.unproven.append(Unproven(task, "completed_unverified" if work.in_doubt else "stopped"))
        if newest.team.gate.in_doubt:
            use.status = "completed_unverified"
            use.unproven.append(Unproven(name, use.status))
    elif newest.status in TERMINAL:
        use.unproven, use.wanted = [Unproven(name, newest.status)], _RESUMABLE
    else:
        use.status = "running" if _is_live(reader, newest) else "interrupted"
        use.unproven, use.wanted = [Unproven(name, "unfinished")], _UNENDED
    return use


def _is_live(reader: Reader, state: RunState) -> bool:
    return state.status in ("running", "paused") and reader.is_live(state.run_id)


def _place(task: TaskState) -> WorktreePath | Worktree | None:
    return task.worktree or (task.result.worktree if task.result else None)


def _note_work(state: RunState, uses: dict[str, WorktreeUse]) -> None:
    """Add a run's tasks to their worktrees, replacing earlier runs' tasks in the same worktree."""
    for each in state.tasks.values():
        if not (place := _place(each)):
            continue
        use = uses.setdefault(place.path, WorktreeUse(place.path, place.branch))
        name, result = TaskName(each.id, each.name, state.run_id), each.result
        use.tasks = [*(old for old in use.tasks if old.run_id == state.run_id), name]
        use.status = result.status if result else "interrupted"
        use.shared |= folder_of(place) != each.id
        # An earlier run's task leaves its changes behind, and stays unproven unless it is run again.
        use.unproven = [
            old for old in use.unproven if old.task.run_id == state.run_id or old.task.name != each.name
        ]
        if use.status != "completed":
            use.unproven.append(Unproven(name, result.status if result else "unfinished"))
        if result and result.worktree:
            use.base = result.worktree.base
        if result and result.verification:
            use.outputs.update(result.verification.changed_paths)
    for place in state.check_places.values():
        checks = TaskName(Path(place.path).name, f"checks in {place.name}", state.run_id)
        use = WorktreeUse(place.path, place.branch, tasks=[checks], status=CHECKS_ONLY)
        uses.setdefault(place.path, use).shared = True


def _note_replaced(state: RunState, uses: dict[str, WorktreeUse]) -> None:
    """A task that was not selected may yet be reused, until the run has completed."""
    names, chosen = {each.name for each in state.tasks.values()}, set(state.start.redo)
    for use in uses.values():
        old = use.tasks[-1]
        dropped = state.status == "completed" or not chosen.isdisjoint((old.id, old.name))
        if dropped and not use.shared and old.id not in state.tasks and old.name in names:
            use.status = REPLACED


def _path_of(states: list[RunState], uses: dict[str, WorktreeUse], task: str) -> str:
    """The path of the task's worktree, in the newest run that has such a task."""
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
    for path in uses:
        if Path(path).name == task:
            return path
    raise unknown[0]


def _note_use(reader: Reader, newest: RunState, uses: dict[str, WorktreeUse]) -> None:
    """Mark the worktrees that the newest run still needs. A resume reuses results, but restores no files."""
    if newest.status in TERMINAL:
        outcome = reader.brief(newest.run_id).outcome
        if outcome and outcome.status == "completed":
            return
        why = _RESUMABLE
    else:
        why, live = _UNENDED, _is_live(reader, newest)
        for each in newest.tasks.values():
            if each.result is None and (place := _place(each)):
                use = uses[place.path]
                use.wanted, use.status = why, "running" if live else use.status
    for use in uses.values():
        if use.shared:
            use.wanted = why
