"""Messages and results for upkeep: naming, deleting and pruning runs, and dropping notices."""

from typing import Literal, TypeAlias

from .base import Data, Message
from .tasks import Worktree

DEFAULT_KEEP = 100
KeptFor: TypeAlias = Literal[
    "RUN_IS_LIVE", "RUN_IS_RESUMABLE", "RUN_IS_NEEDED", "UNMERGED_WORK", "OPEN_BATCH", "RUN_HAS_FORKS"
]


class Kept(Data, frozen=True):
    run_id: str
    code: KeptFor
    reason: str


class Pruned(Data, frozen=True):
    """The result of `prune`. Run ids are listed newest first."""

    candidates: tuple[str, ...]
    """The runs that qualify for deletion."""
    deleted: tuple[str, ...]
    """The runs that were deleted: none in a dry run."""
    kept: tuple[Kept, ...]
    """The runs that are old enough to delete but must be kept, with the reason."""


class Removal(Data, frozen=True):
    """Tombstone of a deleted run. It is stored until cleanup ends, so that any host can finish that."""

    run_id: str
    workspace: str = ""
    worktrees: tuple[Worktree, ...] = ()


class SetName(Message, frozen=True):
    run_id: str
    name: str


class Hide(Message, frozen=True):
    """First step of deletion: atomically hide these runs from all readers."""

    removals: tuple[Removal, ...]


class Erase(Message, frozen=True):
    """Last step of deletion, after the files: erase one batch of these hidden runs' records."""

    run_ids: tuple[str, ...]


class DropNotice(Message, frozen=True):
    """A notice has been delivered, or given up."""

    key: bytes


Upkeep: TypeAlias = SetName | Hide | Erase | DropNotice
