"""Brings worktrees' changes into the user's files, all or none. The user's index is never written."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..protocol.errors import Refusal
from .plumbing import Git
from .worktree_changes import Changes

# Where a file meets a folder, git names it after the side that it came from.
_SIDE = re.compile(r"~[0-9a-f]{40,64}$")


@dataclass(frozen=True, slots=True)
class Clash:
    path: str
    between: tuple[Changes, ...]
    """With only one, the other side is the checkout."""


@contextmanager
def alone_in(checkout: Git) -> Generator[None]:
    """Wait for any other merge into this checkout."""
    folder = os.open(checkout.own_folder(), os.O_RDONLY)
    try:
        # Some network file systems have no such lock, and git still refuses to overwrite a newer file.
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def merge_into(checkout: Git, offers: Sequence[Changes]) -> list[Clash]:
    """Work out the whole result among git's objects, and write files only if nothing clashes. This blocks."""
    touched = {each: set(_differing(checkout, each.before, each.after)) for each in offers}
    if not any(touched.values()):
        return []
    with checkout.scratch() as git:
        start = result = _as_it_stands(git, set[str]().union(*touched.values()))
        clashes: list[Clash] = []
        taken: list[Changes] = []
        for offer in offers:
            # Before 2.40, `merge-tree` cannot be told the base, so both sides are made its children.
            base = git.commit(offer.before)
            sides = git.commit(result, base), git.commit(offer.after, base)
            tree, *paths = git.fields("merge-tree", "--write-tree", "--name-only", *sides, accept=1)
            if not paths:
                result = tree
                taken.append(offer)
                continue
            # Messages follow the names, after an empty field. Some conflicts have no name of their own.
            for path in sorted({_SIDE.sub("", each) for each in paths[: paths.index("")]} or touched[offer]):
                others = (each for each in taken if any(_overlap(path, name) for name in touched[each]))
                clashes.append(Clash(path, (*others, offer)))
        if not clashes:
            with _undoing(git.top, _differing(git, start, result)):
                git.run("read-tree", "-m", "-u", "--no-sparse-checkout", start, result)
        return clashes


def _differing(git: Git, before: str, after: str) -> list[str]:
    return git.fields("diff-tree", "-r", "--name-only", "--no-renames", before, after)


def _overlap(one: str, other: str) -> bool:
    return PurePath(one).is_relative_to(other) or PurePath(other).is_relative_to(one)


def _as_it_stands(git: Git, touched: set[str]) -> str:
    """The tree of the tracked files, and of whatever else is in the way, ignored or not."""
    unwatched = [
        each[2:] for each in git.fields("ls-files", "-v") if each[0] not in "HM" and each[2:] in touched
    ]
    for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
        git.run("update-index", "-z", flag, "--stdin", paths=unwatched)
    git.run("add", "--update")
    present = {found for path in touched for found in _in_the_way(git.top, path)}
    git.run("update-index", "-z", "--add", "--replace", "--stdin", paths=sorted(present))
    return git.line("write-tree")


def _in_the_way(top: Path, path: str) -> Iterator[str]:
    """The files and links at, above or below `path`."""
    for part in (*reversed(PurePath(path).parents[:-1]), PurePath(path)):
        if (top / part).is_symlink() or (top / part).is_file():
            yield str(part)
            return
    if os.path.lexists(top / path / ".git"):
        return
    for below in (top / path).rglob("*"):
        if below.is_symlink() or below.is_file():
            yield str(below.relative_to(top))


@contextmanager
def _undoing(top: Path, paths: Sequence[str]) -> Generator[None]:
    """Put `paths` back if the block fails, as on a full disk or at Ctrl-C."""
    old = {found for path in paths for found in _in_the_way(top, path)}
    folders = {folder for path in paths for folder in PurePath(path).parents if not (top / folder).is_dir()}
    saved = Path(tempfile.mkdtemp(prefix="callboard-"))
    copies = {top / path: saved / path for path in old}
    keep = False
    try:
        for path, copy in copies.items():
            _copy(path, copy)
        try:
            yield
        except BaseException:
            keep = True
            for path in paths:
                if path not in old and path in _in_the_way(top, path):
                    (top / path).unlink()
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):
                    (top / folder).rmdir()
            for path, copy in copies.items():
                if _content(path) != _content(copy):
                    path.unlink(missing_ok=True)
                    _copy(copy, path)
            keep = False
            raise
    except OSError as error:
        state = f"Your files as they were are in {saved}." if keep else "Nothing was changed."
        raise Refusal("MERGE_FAILED", f"The merge could not be written: {error}. {state}") from None
    finally:
        if not keep:
            shutil.rmtree(saved, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def _content(path: Path) -> tuple[int, str | bytes] | None:
    if not os.path.lexists(path):
        return None
    return path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.read_bytes()
