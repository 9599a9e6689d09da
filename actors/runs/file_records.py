"""Decides when a run records its files, which is what lets a fork rewind them.

The checkout or a shared worktree is read before the first step that may change it, and again after each
one. A step's end waits for that, so the last record before any event holds all the work that had finished.
The host does the reading, wherever the child ran.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ...protocol.events import FilesRecorded
from ...protocol.messages import ChildEnded, IoDone
from ...protocol.tasks import RecordedFiles, WorktreePath, folder_of
from ...protocol.turns import Access
from ..core.io_waits import IoWaits
from ..core.outbox import Outbox
from ..core.placement import may_write
from .admission import OpenTask
from .effects import RecordFiles

Then = Callable[[], None]


class FileRecorder:
    """A `place` of None is the checkout."""

    def __init__(self, out: Outbox, io: IoWaits, access: Access, enabled: bool) -> None:
        self._out, self._io, self._enabled = out, io, enabled
        self._access, self._unasked = access, replace(access, attended=False)
        self._last: dict[str, RecordedFiles | None] = {}
        self._waits_when_read: dict[str, int] = {}
        """A person who has answered a question or ended a pause since may also have edited files."""
        self._next: dict[str, list[Then]] = {}
        """By folder that is being read, what waits for its next reading."""

    def admits(self, task: OpenTask) -> bool:
        """Whether the task may ask for a slot. If not, its files are being read."""
        if not self._enabled or _has_own_worktree(task) or not self._may_write_unasked(task):
            return True
        if self._waits_when_read.get(folder_of(task.place)) == self._waits():
            return True
        if folder_of(task.place) not in self._next:
            self._read(task.place, [], found=True)
        return False

    def before_check(self, place: WorktreePath | None, then: Then) -> None:
        if self._waits_when_read.get(folder_of(place)) == self._waits():
            then()
        else:
            self._then_read(place, then, found=True)

    def before_change(self, place: WorktreePath | None, then: Then) -> None:
        """For a tool call that is put up for approval."""
        if folder_of(place) in self._waits_when_read:
            then()
        else:
            self._then_read(place, then, found=True)

    def after_child(self, task: OpenTask, end: ChildEnded, then: Then) -> None:
        if self._enabled and end.status != "interrupted" and self._may_have_written(task, end):
            self.after_change(task.place, then)
        else:
            then()

    def after_change(self, place: WorktreePath | None, then: Then) -> None:
        self._then_read(place, then, found=False)

    def _waits(self) -> int:
        state = self._out.state
        return len(state.answers) + state.pauses - (state.status == "paused")

    def _then_read(self, place: WorktreePath | None, then: Then, found: bool) -> None:
        if not self._enabled:
            then()
        elif (waiting := self._next.get(folder_of(place))) is not None:
            waiting.append(then)
        else:
            self._read(place, [then], found)

    def _may_write_unasked(self, task: OpenTask) -> bool:
        # A function needs no permission to write, and is given a worktree for nothing else.
        isolated = task.place and task.setup.kind != "model" and not task.setup.read_only
        return bool(isolated) or may_write(task.setup, self._unasked)

    def _may_have_written(self, task: OpenTask, end: ChildEnded) -> bool:
        setup = task.setup
        if _has_own_worktree(task):
            return end.worktree is not None
        if task.id in self._out.state.writers or (setup.verification and setup.verification.checks):
            return may_write(setup, self._access) or self._may_write_unasked(task)
        # Only a model is sure to write through its tools.
        return setup.kind != "model" and self._may_write_unasked(task)

    def _read(self, place: WorktreePath | None, waiting: list[Then], found: bool = False) -> None:
        self._next[folder_of(place)] = []
        self._io.start(RecordFiles(place), partial(self._was_read, place, waiting, found))

    def _was_read(self, place: WorktreePath | None, waiting: list[Then], found: bool, done: IoDone) -> None:
        folder = folder_of(place)
        self._waits_when_read[folder] = self._waits()
        if done.fault:
            self._out.warn(f"Files were not recorded, so a fork cannot rewind to them: {done.fault.message}")
        if (done.fault or done.value) and self._last.get(folder, ...) != done.value:
            self._last[folder] = done.value
            self._out.record(FilesRecorded(folder, done.value, found))
        if later := self._next.pop(folder):
            self._read(place, later)
        for then in waiting:
            then()


def _has_own_worktree(task: OpenTask) -> bool:
    return task.place is not None and task.place.name is None
