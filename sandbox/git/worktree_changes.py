"""Computes a worktree's changes against its base, and removes it once they are merged. This blocks."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from ...protocol.base import Data
from ...protocol.tasks import Worktree
from ...protocol.values import well_formed
from ..files.dependency_folders import DEPENDENCY_FOLDERS
from .dependencies import is_linked
from .plumbing import Git
from .worktree_start import START_REF, StartingFiles, files_below, load_start, note_tree, stamps

# A per-worktree ref to what was last merged, so that the next merge takes only newer changes.
_MERGED = "refs/worktree/callboard-merged"
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
GITLINK = "160000"
_LITTER = re.compile(
    r"(^|/)\.(nyc_output|benchmarks|cache|parcel-cache|turbo|eslintcache|DS_Store|coverage(\.[^/]*)?)(/|$)"
    r"|\.tsbuildinfo$"
)


class FileChange(Data, frozen=True):
    path: str
    """From the top of the repository."""
    status: str
    """added, modified, deleted or renamed."""
    old_path: str | None
    added: int | None
    removed: int | None
    """`added` and `removed` count lines, and are None for a binary file."""


@dataclass(frozen=True, slots=True)
class WorktreeChanges:
    worktree: Worktree
    before: str
    after: str
    """`before` and `after` are git tree ids."""


def changes_of(checkout: Git, worktree: Worktree) -> WorktreeChanges:
    """A worktree's changes, committed or not, without ignored files. No real index is written."""
    base = checkout.line("rev-parse", "--verify", f"{worktree.base}^{{tree}}")
    git = Git(Path(worktree.path))
    if not os.path.lexists(git.top):
        return WorktreeChanges(
            worktree, base, checkout.find(f"refs/heads/{worktree.branch}^{{tree}}") or base
        )
    if not (git.own_folder() / "index").exists():
        # It was never checked out, which must not look like the deletion of every file.
        return WorktreeChanges(worktree, base, base)
    before = git.find(f"{_MERGED}^{{tree}}") or git.find(f"{START_REF}^{{tree}}") or base
    with git.scratch() as scratch:
        # Inside a submodule git would obey its config, which an agent can write.
        skipped = [f":(exclude,literal){name}" for name in submodules_of(scratch)]
        scratch.run("add", "--update", "--pathspec-from-file=-", "--pathspec-file-nul", paths=skipped)
        # Any test run leaves bytecode, which would conflict where the project forgot to ignore it.
        new = scratch.fields("ls-files", "--others", "--exclude-standard", "--exclude=__pycache__/")
        # A name that ends in a slash is a nested repository. A running command may have removed a file since.
        scratch.run("update-index", "-z", "--add", "--remove", "--replace", "--stdin", paths=_files(new))
        return WorktreeChanges(worktree, before, scratch.line("write-tree"))


def submodules_of(git: Git) -> dict[str, str]:
    """Each submodule's commit, by path."""
    entries = (
        entry.split("\t", 1) for entry in git.fields("ls-files", "--stage") if entry.startswith(GITLINK)
    )
    return {name: info.split()[1] for info, name in entries}


def ignored_files(git: Git) -> list[str]:
    """The git-ignored files, other than caches and dependencies."""
    caches = (f":(exclude,glob)**/{name}/**" for name in DEPENDENCY_FOLDERS)
    names = git.ignored("--", ".", *caches)
    return [name for name in names if not is_cache(name)]


def is_cache(name: str) -> bool:
    """Whether the path is one that tools fill as they run, or with dependencies."""
    return _in_cache(name) or bool(_LITTER.search(name))


def _files(names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith("/")]


def patch_of(checkout: Git, changes: WorktreeChanges, *, binary: bool) -> bytes:
    return checkout.run(
        "diff-tree", "-r", "-M", "--binary" if binary else "-p", changes.before, changes.after
    )


def files_of(checkout: Git, changes: WorktreeChanges) -> tuple[FileChange, ...]:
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


def mark_merged(changes: WorktreeChanges) -> None:
    git = Git(Path(changes.worktree.path))
    if os.path.lexists(git.top):
        note_tree(git, _MERGED, changes.after)


def remove_merged(checkout: Git, changes: WorktreeChanges, outputs: Collection[str]) -> str | None:
    """Remove the worktree and its branch, or say what that would lose.

    `outputs` are paths from its top that count as work even in a folder of caches.
    """
    git = Git(Path(changes.worktree.path))
    if os.path.lexists(git.top) and (reason := left_behind(checkout, git, changes, outputs)):
        return reason
    discard(checkout, changes.worktree)
    return None


def is_untouched(checkout: Git, worktree: Worktree) -> bool:
    """Whether it is certain that nobody has worked in it since its set-up."""
    git = Git(Path(worktree.path))
    if checkout.find(f"refs/heads/{worktree.branch}") not in ("", worktree.base):
        return False
    if not os.path.lexists(git.top):
        return True
    changes = changes_of(checkout, worktree)
    return (
        git.find("HEAD") == worktree.base
        and not git.find(_MERGED)
        and changes.before == changes.after
        and not _uncarried(git, ())
    )


def discard(checkout: Git, worktree: Worktree) -> None:
    """Delete the worktree and its branch, whatever they hold, and the run's folder if that is now empty."""
    git = Git(Path(worktree.path))
    if os.path.lexists(git.top):
        # Rename first: a half-finished removal would look like a child that deleted files.
        record, mark = git.own_folder(), f".removed-{os.urandom(4).hex()}"
        files = git.top.rename(git.top.with_name(mark))
        record.rename(record.parent.with_name(mark))
        # Also delete what earlier removals left when they were killed.
        for rest in (*files.parent.glob(".removed-*"), *record.parents[1].glob(".removed-*")):
            shutil.rmtree(rest, ignore_errors=True)
    else:
        # Git refuses if it has no record of it either.
        checkout.run("worktree", "remove", "--", worktree.path, accept=128)
    checkout.run("update-ref", "-d", f"refs/heads/{worktree.branch}")
    with suppress(OSError):
        git.top.parent.rmdir()


def left_behind(checkout: Git, git: Git, changes: WorktreeChanges, outputs: Collection[str]) -> str | None:
    """Why removing a merged worktree would lose work, or None."""
    if reason := _uncarried(git, outputs):
        return reason
    if changes_of(checkout, changes.worktree).after != changes.after:
        return "it changed during the merge"
    branch = checkout.find(f"refs/heads/{changes.worktree.branch}")
    if branch and git.line("rev-list", "-1", branch, "--not", "HEAD"):
        return f"its branch, {changes.worktree.branch}, has commits that are not checked out there"
    return None


def _uncarried(git: Git, outputs: Collection[str]) -> str | None:
    record = git.own_folder()
    if record.parent.name != "worktrees":
        return "it is a repository of its own"
    if (record / "locked").exists():
        return "it is locked"
    start = load_start(git.top) or StartingFiles()
    nested = [
        name
        for name in submodules_of(git)
        if stamps(git.top, files_below(git.top, name)) != start.submodules.get(name, {})
    ]
    nested += (name for name in git.fields("ls-files", "--others", "--exclude-standard") if name[-1] == "/")
    if nested:
        return f"a merge does not carry nested repositories: {some_names(nested)}"
    # A report in an ignored folder is work too. A copied file, or a cache that a test run leaves, is not.
    work = [
        name
        for name, stamp in stamps(git.top, ignored_files(git)).items()
        if stamp != start.ignored.get(name)
    ]
    if hidden := [f":(literal){name}" for name in outputs if _in_cache(name)]:
        work += git.ignored("--", *hidden)
    if work := [name for name in work if not is_linked(git.top, name)]:
        return f"a merge does not carry git-ignored files: {some_names(work)}"
    return None


def _in_cache(name: str) -> bool:
    return not DEPENDENCY_FOLDERS.isdisjoint(PurePath(name).parts)


def some_names(names: list[str]) -> str:
    return well_formed(", ".join(names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
