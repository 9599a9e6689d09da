"""The calls by which a worker without the host's disk gets a task's files, and returns its changes.

A worker names only its own children and what the host has offered it. The host looks up every path and ref.
"""

from types import NoneType
from typing import Annotated, TypeAlias

from msgspec import Meta

from ..base import Data, Json
from ..limits import MIB
from ..tasks import Worktree
from ..turns import FolderInstructions
from .calls import Method

CHUNK_BYTES = MIB // 2
CANNOT_TRAVEL = "CANNOT_TRAVEL"
"""The code of the refusal to send a worktree that only the host can hold."""

ObjectId: TypeAlias = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Bundle(Data, frozen=True):
    """Git objects that the host offers. A later bundle of the same `source` can build on an earlier one."""

    source: str
    id: str


class BundlePart(Data, frozen=True):
    id: str
    beyond: str | None
    """A bundle that the worker has, whose objects are left out."""
    offset: Annotated[int, Meta(ge=0)]


READ_BUNDLE = Method("travel.read_bundle", BundlePart, bytes)
"""Gives `CHUNK_BYTES` of a pack file, or fewer at its end."""


class Folder(Data, frozen=True):
    """Files as a git tree."""

    tree: ObjectId
    bundle: Bundle
    path: str = ""
    """Where they go, from the top of a worktree."""


class Project(Data, frozen=True):
    """All that a worker needs to make a worktree as the host would."""

    top: str
    """The top of the checkout on the host."""
    workspace: str
    """From `top`."""
    commit: ObjectId
    bundle: Bundle
    shallow: tuple[ObjectId, ...]
    """The commits whose parents are not in the bundle."""
    refs: dict[str, ObjectId]
    config: dict[str, str]
    exclude: bytes
    """The ignore patterns that are in no `.gitignore`."""
    additions: tuple[Folder, ...]
    """Submodules, and the ignored files that are copied."""
    dependencies: tuple[str, ...]
    """The folders that a worktree on the host would borrow."""
    warnings: tuple[str, ...]


class WorktreeState(Data, frozen=True):
    """A worktree's content. All but `tip` are trees."""

    tip: ObjectId
    files: ObjectId
    """The files that a merge would take, committed or not."""
    others: ObjectId
    """The other files that were written since the set-up: ignored ones, and those in nested repositories."""
    start: ObjectId | None = None
    """`files` after the set-up, if that changed them."""

    @property
    def objects(self) -> tuple[str, ...]:
        return (self.tip, self.files, self.others, *([self.start] if self.start else []))


class SentWorktree(Data, frozen=True):
    project: Project
    base: ObjectId
    """The host's id for `project.commit`. They differ if secret files were taken out."""
    earlier: tuple[WorktreeState, Bundle] | None
    """What the task has done so far, anywhere."""


OPEN_WORKTREE = Method("travel.open_worktree", int, SentWorktree)


class Upload(Data, frozen=True):
    child: int
    output: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")] | None
    """The name of a long tool output, or None for the pack that the next `SAVE_WORK` takes."""
    offset: Annotated[int, Meta(ge=0)]
    data: bytes


UPLOAD = Method("travel.upload", Upload, NoneType)


class SavedWork(Data, frozen=True):
    child: int
    state: WorktreeState


SAVE_WORK = Method("travel.save_work", SavedWork, NoneType)


class WorktreeEnd(Data, frozen=True):
    child: int
    keep: bool
    """Keep it even if it has no changes."""


class KeptWorktree(Data, frozen=True):
    worktree: Worktree | None


CLOSE_WORKTREE = Method("travel.close_worktree", WorktreeEnd, KeptWorktree)


class SnapshotWanted(Data, frozen=True):
    child: int
    max_age: Annotated[float, Meta(ge=0)]
    """In seconds."""


class WorkspaceSnapshot(Data, frozen=True):
    """The files of the live checkout that `list` shows."""

    top: str
    """The workspace's real path on the host."""
    number: int
    """A later snapshot has a higher one."""
    files: Folder | None
    """None if the workspace is too large to send."""
    whole: bool
    """False if a file was left out for its size."""
    loose_links: bool = False
    """Whether a symlink in it leads through something that was left out."""

    def serves(self, tool: str) -> bool:
        """Whether `read`, `list` or `search` may use it for a path that it has."""
        return tool == "read" or (not self.loose_links and (self.whole or tool != "list"))


TAKE_SNAPSHOT = Method("travel.take_snapshot", SnapshotWanted, WorkspaceSnapshot)


class HostRead(Data, frozen=True):
    """A call of `read`, `list` or `search` for a path that the worker lacks."""

    child: int
    tool: str
    arguments: dict[str, Json]


READ_ON_HOST = Method("travel.read_on_host", HostRead, dict[str, Json])


class InstructionsWanted(Data, frozen=True):
    child: int
    folder: str
    """In its workspace."""


READ_INSTRUCTIONS = Method("travel.read_instructions", InstructionsWanted, FolderInstructions)
