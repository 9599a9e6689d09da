"""Records the files of the checkout or of a worktree as git trees, and makes worktrees from such records."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...protocol.cluster.travel import WorktreeState
from ...protocol.errors import Refusal
from ...protocol.tasks import RecordedFiles, Worktree, WorktreePath
from ...protocol.turns import Access
from ...protocol.values import well_formed
from ..files.secret_files import closed_files
from ..processes.shield import see_through
from . import worktrees
from .plumbing import Git
from .trees import snapshot, untracked_files, with_paths_from
from .worktree_changes import WorktreeChanges, changes_of
from .worktree_start import START_REF
from .worktree_state import empty_tree, restore, state_at, within_limits

T = TypeVar("T")


def may_be_in_git(workspace: str) -> bool:
    """A quick test, which starts no process."""
    try:
        return bool(Git.around(workspace))
    except Refusal:
        return False


async def read_checkout(access: Access) -> RecordedFiles | None:
    """The tracked files and the workspace's untracked ones, but for secrets. None if it is not in git."""
    return await _in_thread(lambda: _read_checkout(access))


def _read_checkout(access: Access) -> RecordedFiles | None:
    if not may_be_in_git(access.workspace):
        return None
    git = Git.around(access.workspace)
    folder = os.path.relpath(os.path.realpath(access.workspace), git.top)
    ignored = folder != "." and git.run("check-ignore", "--", f"./{folder}", accept=1)
    if ignored or not (head := git.find("HEAD")):
        return None
    closed = closed_files(access)
    names = (name for name in untracked_files(git, folder) if not closed.why_unreadable(f"{git.top}/{name}"))
    taken, left_out = within_limits(git.top, names)
    edited = set(git.fields("ls-files", "--modified"))
    edited -= {entry.split("\t", 1)[1] for entry in git.fields("ls-files", "--unmerged")}
    secret = [name for name in edited if closed.why_unreadable(f"{git.top}/{name}")]
    tree = snapshot(git, set(taken), unread=secret)
    return RecordedFiles(head, head, tree, tree, tuple(map(well_formed, left_out)))


async def read_worktree(workspace: str, place: WorktreePath) -> RecordedFiles | None:
    """What a merge would take from a worktree, and its commits. None if there is no such worktree."""

    def read(worktree: Worktree) -> RecordedFiles:
        checkout = Git.around(workspace)
        changes = changes_of(checkout, worktree)
        start = Git(Path(place.path)).find(f"{START_REF}^{{tree}}") or state_at(checkout, worktree.base).files
        tip = checkout.find(f"refs/heads/{place.branch}") or worktree.base
        return RecordedFiles(worktree.base, tip, changes.after, start)

    async with worktrees.locked(Path(place.path)):
        if not await _in_thread(lambda: is_there(place)):
            return None
        worktree = await worktrees.find(workspace, place.path, place.branch)
        return worktree and await _in_thread(lambda: read(worktree))


def is_there(place: WorktreePath) -> bool:
    return os.path.isfile(Path(place.path, ".git")) and worktrees.is_whole(Path(place.path))


async def keep(workspace: str, first_run_id: str, files: RecordedFiles) -> None:
    """Protect a record from `git gc`. A ref to a tree shows in no log or list of branches."""
    ids = {files.tree, files.start, *({files.tip} - {files.base})}
    lines = "".join(f"update {_refs(first_run_id)}/{id} {id}\n" for id in ids).encode()
    checkout = Git.around(workspace)
    # Git refuses to write one ref from two processes at once.
    async with worktrees.locked(checkout.top / _refs(first_run_id)):
        await _in_thread(lambda: checkout.run("update-ref", "--stdin", data=lines))


def forget(workspace: str, first_run_id: str) -> None:
    """Leave a run's records to `git gc`. This blocks."""
    checkout = Git.around(workspace)
    if lines := checkout.run("for-each-ref", "--format=delete %(refname)", _refs(first_run_id)):
        checkout.run("update-ref", "--stdin", data=lines)


def _refs(first_run_id: str) -> str:
    return f"refs/callboard/{first_run_id}"


async def make_worktree(workspace: str, place: WorktreePath, files: RecordedFiles) -> None:
    """Make a worktree that holds `files`, unless it is there. Its set-up runs before its first task."""

    def fill(worktree: Worktree) -> None:
        git = Git(Path(worktree.path))
        wanted = WorktreeState(files.tip, files.tree, empty_tree(files.tip), files.start)
        restore(worktree, state_at(git, git.find("HEAD")), wanted)
        # These were added by force. Outside the index, they would look deleted.
        git.run("update-index", "-z", "--add", "--stdin", paths=git.ignored())
        worktrees.mark_whole(git.top)

    async with worktrees.locked(Path(place.path)):
        worktree, made = await worktrees.create(workspace, place.path, place.branch, files.base)
        if made:
            await _in_thread(lambda: fill(worktree))


class CheckoutTrees(NamedTuple):
    """The user's checkout as a fork's original found it, as the fork went back to it, and as it was left."""

    first: str
    rewound: str
    last: str

    def without(self, checkout: Git, edits: Iterable[tuple[str, str]]) -> "CheckoutTrees":
        """As if the original had left alone the files that differ in any of these pairs of trees."""
        paths = {path for pair in edits for path in checkout.differing(*pair)}
        return self._replace(last=with_paths_from(checkout, self.last, self.rewound, paths))


def in_place_of_original(checkout: Git, changes: WorktreeChanges, trees: CheckoutTrees) -> WorktreeChanges:
    """A rewound fork's changes, in which a file that is still as `first` or `last` is compared with that.

    So the fork's edits replace the original's, and the steps that it reused come along if the user has undone
    them. This blocks.
    """
    (first, rewound, last), before = trees, changes.before
    reused = set(checkout.differing(first, rewound))
    redone = set(checkout.differing(rewound, last)).intersection(checkout.differing(before, changes.after))
    now = snapshot(checkout, reused | redone)
    for tree, paths in ((first, reused), (last, redone)):
        before = with_paths_from(checkout, before, tree, paths.difference(checkout.differing(now, tree)))
    return replace(changes, before=before)


def left_by_original(checkout: Git, changes: WorktreeChanges, trees: CheckoutTrees) -> list[str]:
    """The checkout's files that have the original's later edits, which the fork's work lacks. This blocks."""
    _, rewound, last = trees
    paths = set(checkout.differing(rewound, last)).intersection(checkout.differing(changes.after, last))
    return sorted(paths.difference(checkout.differing(snapshot(checkout, paths), last)))


def undo_command(checkout: Git, changes: WorktreeChanges, trees: CheckoutTrees, paths: list[str]) -> str:
    """A shell command that makes the files which the original left as they are in the fork. This blocks."""
    wanted = with_paths_from(checkout, trees.last, changes.after, paths)
    git = f"git -C {shlex.quote(str(checkout.top))}"
    return f"{git} diff-tree --binary {trees.last[:12]} {wanted[:12]} | {git} apply --whitespace=nowarn"


async def _in_thread(work: Callable[[], T]) -> T:
    try:
        return await see_through(asyncio.to_thread(work))
    except OSError as error:
        raise Refusal("GIT_FAILED", str(error)) from None
