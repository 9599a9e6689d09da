"""What is said about naming and removing runs."""

from typing import Literal, TypeAlias

from .base import Data, Message
from .tasks import Worktree

DEFAULT_KEEP = 100
KeptFor: TypeAlias = Literal["RUN_IS_LIVE", "RUN_IS_RESUMABLE", "RUN_IS_NEEDED", "UNMERGED_WORK"]


class Kept(Data, frozen=True):
    run_id: str
    code: KeptFor
    reason: str


class Pruned(Data, frozen=True):
    """Runs' ids, newest first."""

    candidates: tuple[str, ...]
    """Those that may go."""
    deleted: tuple[str, ...]
    """Those that went: none in a dry run."""
    kept: tuple[Kept, ...]
    """Those that are old enough to go, and must stay."""


class Removal(Data, frozen=True):
    """Stored from when a run is hidden until nothing is left of it, so that any host can finish the job."""

    run_id: str
    workspace: str = ""
    worktrees: tuple[Worktree, ...] = ()


class SetName(Message, frozen=True):
    run_id: str
    name: str


class Hide(Message, frozen=True):
    """Take these runs out of every reader's sight, at a stroke."""

    removals: tuple[Removal, ...]


class Erase(Message, frozen=True):
    """Free a bounded part of what these hidden runs hold. Their files are gone already."""

    run_ids: tuple[str, ...]


Upkeep: TypeAlias = SetName | Hide | Erase
