"""Works out from a run's history which files a fork of it starts with, and what cannot be rewound."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import Literal, TypeAlias

from ...protocol.errors import BadInput
from ...protocol.tasks import CHECKOUT, RecordedFiles
from ...protocol.values import clip
from ...sandbox.git.worktree_changes import some_names
from .history import END, Moment, PastTask, RunHistory

Start: TypeAlias = RecordedFiles | Literal["as now"]
_ONLY_FILES = frozenset(("read", "list", "search", "write", "edit", "skill", "web_fetch", "web_search"))


class Rewind:
    def __init__(self, history: RunHistory, cut: Moment, redone: Collection[str]) -> None:
        """Go back to `cut`. Files that a task in `redone` edited go back further, to before that task."""
        self._history, self.cut = history, cut
        self._tasks = defaultdict[str, list[PastTask]](list)
        self._cuts: dict[str, Moment] = {}
        for task in history.tasks.values():
            self._tasks[task.folder].append(task)
            if task.id in redone and task.edits and task.shares_files:
                began = history.first_attempt(task).started
                self._cuts[task.folder] = min(began, self._cut_of(task.folder))
        self._redone = redone
        self._in_doubt: list[PastTask] = []
        """Those that run again, and whose first edits may be in the fork's files."""
        self.files = {folder: start for folder in self._folders() if (start := self._start(folder))}

    def _cut_of(self, folder: str) -> Moment:
        return self._cuts.get(folder, self.cut)

    def _folders(self) -> Iterator[str]:
        for folder in dict.fromkeys((CHECKOUT, *self._tasks, *self._history.records)):
            own = next((task for task in self._tasks[folder] if not task.shares_files), None)
            if not own or (own.succeeded and own.ended < self.cut and own.id not in self._redone):
                yield folder

    @property
    def earliest(self) -> Moment:
        return min((self.cut, *self._cuts.values()))

    @property
    def undone(self) -> list[str]:
        """The tasks that finished before the cut, but in files that go back further."""
        tasks = (task for folder in self._cuts for task in self._tasks[folder])
        return [task.id for task in tasks if self._cut_of(task.folder) < task.ended < self.cut]

    @property
    def editors(self) -> dict[str, str]:
        """As in `Fork`."""
        tasks = (task for task in self._history.tasks.values() if task.edits and task.shares_files)
        return {task.name: task.id for task in tasks if task.ended < self._cut_of(task.folder)}

    @property
    def checkout_was_edited(self) -> bool:
        return any(task.edits for task in self._tasks[CHECKOUT])

    def _start(self, folder: str) -> Start | None:
        """None for a worktree that did not exist yet."""
        history, cut = self._history, self._cut_of(folder)
        since = max((at for at in history.forks if at < cut), default=Moment(0, 0))
        records = [(at, files) for at, files in history.records.get(folder, ()) if at > since]
        editors = [(task.edits, task) for task in self._tasks[folder] if task.edits and task.edits > since]
        first_edit = min((at for at, _ in editors), default=END)
        unfinished = [(at, task) for at, task in editors if task.ended >= cut]
        earlier = [each for each in records if each[0] < cut]
        read_at, files = END, None
        if cut == END:
            pass
        elif earlier:
            read_at, files = earlier[-1]
        elif folder == CHECKOUT and records and records[0][0] < first_edit:
            read_at, files = records[0]
        elif folder != CHECKOUT and first_edit >= cut and (editors or records):
            return None
        if unfinished and not files and cut != END:
            raise BadInput(
                "FILES_NOT_RECORDED",
                f"The files cannot be rewound: {_names(task for _, task in unfinished)} may have changed"
                " them, and they were not recorded before that, as happens outside git and in the runs of an"
                " older Callboard. Without --before or --redo, a fork takes them as they are now.",
            )
        self._in_doubt += (task for at, task in unfinished if at < read_at)
        return files or "as now"

    def head(self) -> str:
        """The commit from which the original made its worktrees at the cut."""
        if self.cut == END:
            return "HEAD"
        if isinstance(checkout := self.files.get(CHECKOUT), RecordedFiles):
            return checkout.base
        records = [(at, files.base) for each in self._history.records.values() for at, files in each if files]
        later = [each for each in records if each[0] > self.cut]
        return min(later)[1] if later else max(records)[1] if records else "HEAD"

    def checkout_span(self) -> tuple[str, str] | None:
        """The first and last recorded tree of the user's checkout, if the fork goes back between them."""
        until = min(self._history.forks, default=END)
        trees = [files.tree for at, files in self._history.records.get(CHECKOUT, ()) if files and at < until]
        return (trees[0], trees[-1]) if trees and self._cut_of(CHECKOUT) < until else None

    def outside_edits(self) -> Iterator[tuple[str, str]]:
        """As in `Fork`: what the user changed between the steps that are rewound."""
        until = min(self._history.forks, default=END)
        trees = [(at, files.tree) for at, files in self._history.records.get(CHECKOUT, ()) if files]
        for (_, before), (at, after) in pairwise(trees):
            if at in self._history.found and self._cut_of(CHECKOUT) < at < until and before != after:
                yield before, after

    def warnings(self) -> Iterator[str]:
        if self._in_doubt:
            yield (
                f"{_names(self._in_doubt)} had not finished, and will start again in files that may hold some"
                " of the earlier edits."
            )
        later = [task for task in self._history.tasks.values() if task.ended >= self._cut_of(task.folder)]
        if self.earliest == END:
            return
        effects: list[str] = []
        if callers := [task for task in later if task.tools - _ONLY_FILES]:
            tools = sorted({tool for task in callers for tool in task.tools} - _ONLY_FILES)
            effects.append(f"the calls of {some_names(tools)} by {_names(callers)}")
        if others := [task for task in later if task.provider in ("function", "acp")]:
            effects.append(f"whatever the function or ACP agents of {_names(others)} did")
        if checks := {clip(line, 60): 0 for at, line in self._history.checks if at > self.earliest}:
            effects.append(f"the checks {some_names([f'`{line}`' for line in checks])}")
        if effects:
            yield f"Not rewound, apart from changes to files that git sees: {'; '.join(effects)}."
        if any(task.edits for task in later):
            yield "Files that git ignores are not rewound: the fork has only those that any worktree gets."


def _names(tasks: Iterable[PastTask]) -> str:
    return some_names([clip(name, 60) for name in dict.fromkeys(task.name for task in tasks)])
