"""What a worktree holds that its base does not, and its removal once that is merged. This blocks."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..protocol.base import Data
from ..protocol.tasks import Worktree
from ..protocol.values import well_formed
from .listing import DEPENDENCY_FOLDERS
from .plumbing import Git

# Each worktree has its own. One that stays after a merge offers only what is new the next time.
_MERGED = "refs/worktree/callboard-merged"
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
GITLINK = "160000"


class FileChange(Data, frozen=True):
    path: str
    """From the top of the repository."""
    status: str
    """added, modified, deleted or renamed."""
    old_path: str | None
    added: int | None
    removed: int | None
    """In lines; None for a binary file."""


@dataclass(frozen=True, slots=True)
class Changes:
    worktree: Worktree
    before: str
    after: str
    """Both are ids of trees."""


def changes_of(checkout: Git, worktree: Worktree) -> Changes:
    """Its commits and its files as they stand, but for ignored ones. No real index is written."""
    base = checkout.line("rev-parse", "--verify", f"{worktree.base}^{{tree}}")
    git = Git(Path(worktree.path))
    if not os.path.lexists(git.top):
        return Changes(worktree, base, checkout.find(f"refs/heads/{worktree.branch}^{{tree}}") or base)
    if not (git.own_folder() / "index").exists():
        # It was never filled, which is not the deletion of every file.
        return Changes(worktree, base, base)
    with git.scratch() as scratch:
        scratch.run("add", "--update")
        # Any test run leaves bytecode, which would conflict where the project forgot to ignore it.
        new = scratch.fields("ls-files", "--others", "--exclude-standard", "--exclude=__pycache__/")
        # A name that ends in a slash is a repository of its own.
        scratch.run("update-index", "-z", "--add", "--replace", "--stdin", paths=_files(new))
        return Changes(worktree, git.find(f"{_MERGED}^{{tree}}") or base, scratch.line("write-tree"))


def _files(names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith("/")]


def patch_of(checkout: Git, changes: Changes, *, binary: bool) -> bytes:
    return checkout.run(
        "diff-tree", "-r", "-M", "--binary" if binary else "-p", changes.before, changes.after
    )


def files_of(checkout: Git, changes: Changes) -> tuple[FileChange, ...]:
    compare = ("-r", "-M", changes.before, changes.after)
    names = map(well_formed, checkout.fields("diff-tree", "--name-status", *compare))
    counts = iter(checkout.fields("diff-tree", "--numstat", *compare))
    found: list[FileChange] = []
    for letter in names:
        added, removed, _ = next(counts).split("\t", 2)
        old = None
        if letter[0] == "R":
            old, _, _ = next(names), next(counts), next(counts)
        lines = (None, None) if added == "-" else (int(added), int(removed))
        found.append(FileChange(next(names), _STATUSES.get(letter[0], "modified"), old, *lines))
    return tuple(found)


def mark_merged(changes: Changes) -> None:
    git = Git(Path(changes.worktree.path))
    if os.path.lexists(git.top):
        git.run("update-ref", _MERGED, git.commit(changes.after))


def remove_merged(checkout: Git, changes: Changes, outputs: Collection[str]) -> str | None:
    """Remove the worktree and its branch, or say what that would lose.

    `outputs` are paths from its top that count as work even in a folder of caches.
    """
    git = Git(Path(changes.worktree.path))
    if os.path.lexists(git.top):
        if reason := left_behind(checkout, git, changes, outputs):
            return reason
        # Moved aside at a stroke: half a removal would look like a child that deleted files.
        record, mark = git.own_folder(), f".removed-{os.urandom(4).hex()}"
        files = git.top.rename(git.top.with_name(mark))
        shutil.rmtree(record.rename(record.parent.with_name(mark)), ignore_errors=True)
        shutil.rmtree(files, ignore_errors=True)
    else:
        # Git refuses if it has no record of it either.
        checkout.run("worktree", "remove", "--", changes.worktree.path, accept=128)
    checkout.run("update-ref", "-d", f"refs/heads/{changes.worktree.branch}")
    with suppress(OSError):
        git.top.parent.rmdir()
    return None


def left_behind(checkout: Git, git: Git, changes: Changes, outputs: Collection[str]) -> str | None:
    record = git.own_folder()
    if record.parent.name != "worktrees":
        return "it is a repository of its own"
    if (record / "locked").exists():
        return "it is locked"
    if changes_of(checkout, changes.worktree).after != changes.after:
        return "it changed during the merge"
    branch = checkout.find(f"refs/heads/{changes.worktree.branch}")
    if branch and git.line("rev-list", "-1", branch, "--not", "HEAD"):
        return f"its branch, {changes.worktree.branch}, has commits that are not checked out there"
    entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage"))
    nested = [name for info, name in entries if info.startswith(GITLINK) and any((git.top / name).glob("*"))]
    nested += (name for name in git.fields("ls-files", "--others", "--exclude-standard") if name[-1] == "/")
    if nested:
        return f"a merge does not carry nested repositories: {_some(nested)}"
    caches = (f":(exclude,glob)**/{name}/**" for name in DEPENDENCY_FOLDERS)
    ignored = ("ls-files", "--others", "--ignored", "--exclude-standard", "--")
    work = [name for name in git.fields(*ignored, ".", *caches) if not _in_cache(name)]
    if hidden := [f":(literal){name}" for name in outputs if _in_cache(name)]:
        work += git.fields(*ignored, *hidden)
    if work:
        return f"a merge does not carry git-ignored files: {_some(work)}"
    return None


def _in_cache(name: str) -> bool:
    return not DEPENDENCY_FOLDERS.isdisjoint(PurePath(name).parts)


def _some(names: list[str]) -> str:
    return well_formed(", ".join(names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
