"""Captures a worktree's content as git objects, and gives another worktree that content. This blocks."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from ...protocol.cluster.travel import WorktreeState
from ...protocol.limits import MIB
from ...protocol.tasks import Worktree
from .dependencies import is_linked
from .plumbing import Git
from .worktree_changes import changes_of, ignored_files, is_cache, submodules_of
from .worktree_start import START_REF, StartingFiles, files_below, load_start, note_tree, notes_folder, stamps

MAX_OTHER_BYTES = 64 * MIB
MAX_OTHER_FILES = 10_000
"""The most that is carried of the files that a merge would not take. More is as a rule a build's output."""
_CACHE_TAG = "CACHEDIR.TAG"
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "BISECT_LOG")


class Captured(NamedTuple):
    state: WorktreeState
    too_large: tuple[str, ...]
    """The top-level files and folders whose ignored files were left out."""
    whole: bool
    """Whether `state` has every edit. It cannot hold a stash or a nested repository's history, either."""
    passing: bool = False
    """Whether the files are a passing state: git is in a rebase or the like, or away from the branch."""


def empty_tree(like: str) -> str:
    return hashlib.new("sha256" if len(like) == 64 else "sha1", b"tree 0\0").hexdigest()


def state_at(git: Git, commit: str) -> WorktreeState:
    """The state of a clean checkout of `commit`."""
    return WorktreeState(commit, git.line("rev-parse", f"{commit}^{{tree}}"), empty_tree(commit))


def starting_state(worktree: Worktree) -> WorktreeState:
    """The state of a worktree just after its set-up."""
    git = Git(Path(worktree.path))
    if start := git.find(f"{START_REF}^{{tree}}"):
        return WorktreeState(worktree.base, start, empty_tree(start), start)
    return state_at(git, worktree.base)


def capture(checkout: Git, worktree: Worktree, written: Collection[str] = ()) -> Captured:
    """`written` are paths from its top that count as work even in a folder of caches."""
    git = Git(Path(worktree.path))
    start = load_start(git.top)
    # A worktree that was never set up here holds only what a worker sent.
    ignored = (
        [*_without_tagged_caches(ignored_files(git), written), *filter(is_cache, written)]
        if start
        else git.ignored()
    )
    start = start or StartingFiles()
    untracked = git.fields("ls-files", "--others", "--exclude-standard")
    # An ignored repository that the set-up cloned is a dependency, which the next set-up clones again.
    cloned = tuple(name for name in start.ignored if name.endswith("/"))
    nested = [name for name in (*ignored, *untracked) if name.endswith("/") and name not in cloned]
    names = [name for name in ignored if not name.endswith("/")]
    names += (name for name in written if name.startswith(cloned))
    names += (name for folder in (*submodules_of(git), *nested) for name in files_below(git.top, folder))
    in_submodules = {name: stamp for each in start.submodules.values() for name, stamp in each.items()}
    before, now = start.ignored | in_submodules, stamps(git.top, names)
    changed = (name for name, stamp in now.items() if stamp != before.get(name))
    carried, too_large = within_limits(git.top, changed)
    others = empty_tree(worktree.base)
    if carried:
        with git.holding(others) as scratch:
            scratch.run("update-index", "-z", "--add", "--remove", "--stdin", paths=carried)
            others = scratch.line("write-tree")
    files = changes_of(checkout, worktree).after
    head, branch = git.find("HEAD"), f"refs/heads/{worktree.branch}"
    tip = head or git.find(branch) or worktree.base
    state = WorktreeState(tip, files, others, git.find(f"{START_REF}^{{tree}}") or None)
    passing = not head or _is_midway(git, branch)
    stashed = (notes_folder(git.top) / "refs/stash").exists() or _has_stash(git, worktree.branch)
    lacking = too_large or nested or stashed or passing or in_submodules.keys() - now
    return Captured(state, too_large, not lacking, passing)


def _is_midway(git: Git, branch: str) -> bool:
    notes = notes_folder(git.top)
    confined = notes / "git"  # Confined commands have a git folder of their own.
    if any(os.path.lexists(folder / name) for folder in (notes.parent, confined) for name in _UNFINISHED):
        return True
    if (confined / "HEAD").is_file():
        with (confined / "HEAD").open("rb") as file:
            if file.readline(1000).strip() != f"ref: {branch}".encode():
                return True
    return bool(git.line("rev-list", "-1", "--ignore-missing", branch, "--not", "HEAD", "--"))


def _without_tagged_caches(names: list[str], written: Collection[str]) -> list[str]:
    """Leave out the folders that a tool has marked as its cache, as Cargo does with `target`."""
    caches = tuple(name.removesuffix(_CACHE_TAG) for name in names if name.endswith(f"/{_CACHE_TAG}"))
    return [name for name in names if name in written or not name.startswith(caches)]


def _has_stash(git: Git, branch: str) -> bool:
    """Unconfined commands share the repository's one stash, whose entries name their branches."""
    return bool(git.find("refs/stash")) and f" {branch}: " in git.line("stash", "list")


def within_limits(top: Path, names: Iterable[str]) -> tuple[list[str], tuple[str, ...]]:
    """Take whole top-level folders, the smallest first. Give their files, and the folders that are left."""
    groups: dict[str, list[str]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for name in names:
        path, group = top / name, name.partition("/")[0]
        with suppress(OSError):
            if (path.is_symlink() or path.is_file()) and not is_linked(top, name):
                sizes[group] += path.lstat().st_size
                groups[group].append(name)
    taken: list[str] = []
    left: list[str] = []
    size = 0
    for group in sorted(groups, key=sizes.__getitem__):
        if size + sizes[group] > MAX_OTHER_BYTES or len(taken) + len(groups[group]) > MAX_OTHER_FILES:
            left.append(group)
        else:
            taken += groups[group]
            size += sizes[group]
    return taken, tuple(left)


def restore(worktree: Worktree, old: WorktreeState, new: WorktreeState) -> None:
    """Change a worktree that is in the state `old` to `new`. Only the files that differ are touched."""
    git = Git(Path(os.path.realpath(worktree.path)))
    steps = [
        (after, git.fields("diff-tree", "-r", "--name-status", "--no-renames", before, after))
        for before, after in ((old.files, new.files), (old.others, new.others))
        if before != after
    ]
    # All deletions come first, since a file may have gone from one tree to the other.
    for _, changes in steps:
        for letter, name in zip(changes[::2], changes[1::2], strict=True):
            if letter == "D":
                _delete(git.top, name)
    for tree, changes in steps:
        names = [name for letter, name in zip(changes[::2], changes[1::2], strict=True) if letter != "D"]
        with git.holding(tree) as scratch:
            # Git refuses a path that leaves the worktree or enters `.git`, and writes through no symlink.
            scratch.run("checkout-index", "--force", "-z", "--stdin", paths=names)
    if new.start and new.start != old.start:
        note_tree(git, START_REF, new.start)
    elif old.start and not new.start:
        git.run("update-ref", "-d", START_REF)
    if new.tip != old.tip:
        git.run("update-ref", "-m", "callboard: moved work", f"refs/heads/{worktree.branch}", new.tip)
        git.run("read-tree", "--reset", new.tip)


def _delete(top: Path, name: str) -> None:
    folder = (top / name).parent
    if Path(os.path.realpath(folder)) != folder or ".git" in PurePath(name).parts:
        return
    # It may be gone, or be a submodule's folder; and its folders may hold more.
    with suppress(OSError):
        (top / name).unlink()
        for parent in PurePath(name).parents[:-1]:
            (top / parent).rmdir()


def write_pack(git: Git, wanted: Iterable[str], known: Collection[str], path: Path) -> None:
    """Write what `wanted` reaches and `known` does not as a pack. The first known one is a commit or tree."""
    # Git leaves out a known commit's files only if a wanted commit descends from it, so name its tree too.
    left_out = (*known, *(f"{each}^{{tree}}" for each in list(known)[:1]))
    lines = "".join(f"{line}\n" for line in (*wanted, *(f"^{each}" for each in left_out)))
    with path.open("wb") as file:
        git.run("pack-objects", "--revs", "--delta-base-offset", "--stdout", data=lines.encode(), output=file)
