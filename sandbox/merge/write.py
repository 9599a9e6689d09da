"""Writes a merge into the user's files so that a kill at any point loses nothing. Everything here blocks.

The journal is a folder in the checkout's git folder, and names no absolute path. The old and new version of
each file are put there first, then a plan. Each file is then replaced by a rename. Last, the plan is moved
to `written/`, where it stays until its worktrees are marked as merged. So a plan that is found in place is
undone, and one in `written/` is finished.
"""

import errno
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

import msgspec

from ...protocol.errors import Refusal
from ..git.plumbing import Git
from ..git.trees import entries_of, in_the_way, snapshot
from ..git.worktree_changes import GITLINK

_PASSING = ".callboard-merge.tmp"


class _Plan(msgspec.Struct, frozen=True):
    """A merge's journal record. Paths are relative to the checkout, and bytes as they may not be UTF-8."""

    trees: dict[str, str]
    """The merged tree of each worktree, by its branch."""
    old: tuple[bytes, ...] = ()
    new: tuple[bytes, ...] = ()
    folders: tuple[bytes, ...] = ()
    """The folders that the merge creates."""


@dataclass(frozen=True, slots=True)
class Undone:
    edited: tuple[str, ...]
    """Files that were edited after the merge wrote them, and so were not restored."""
    built_on: dict[str, frozenset[str]]
    """By a worktree's tree, the edited files that still have every line of their merged version."""


@contextmanager
def alone_in(checkout: Git, on_wait: Callable[[], None]) -> Generator[None]:
    """Hold the checkout's merge lock. `on_wait` is called if another merge has it."""
    folder = os.open(checkout.own_folder(), os.O_RDONLY)
    try:
        # Some network file systems have no such lock.
        with suppress(OSError):
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class MergeJournal:
    """Write-ahead journal of a merge. Use it inside `alone_in`; only `written` is safe outside."""

    def __init__(self, checkout: Git) -> None:
        self._git, self._top = checkout, checkout.top
        self._folder = checkout.own_folder() / "callboard-merge"
        self._plan, self._written = self._folder / "plan", self._folder / "written"
        self._old, self._new = self._folder / "old", self._folder / "new"

    def write(self, start: str, result: str, trees: Mapping[str, str]) -> None:
        """Change the user's files from the tree `start` to the tree `result`, all or none."""
        try:
            plan = self._prepare(start, result, trees)
            self._apply(plan)
            self._plan.rename(self._written / f"{time.time_ns():020}")
        except OSError as error:
            self.undo()
            raise Refusal(
                "MERGE_FAILED", f"The merge could not be written: {error}. Nothing was changed."
            ) from None
        except Refusal:
            self.undo()
            raise
        except BaseException:
            if self.undo():
                # Leave an empty plan, so that the next merge reports that this one was undone.
                self._save(_Plan({}), self._plan)
            raise
        self._tidy()

    def written(self) -> dict[str, str]:
        """The trees, by branch, that were merged but whose worktrees may not be marked as merged yet."""
        return {branch: tree for _, plan in self._written_plans() for branch, tree in plan.trees.items()}

    def forget(self, branches: Collection[str]) -> None:
        for path, plan in self._written_plans():
            if not (rest := {name: tree for name, tree in plan.trees.items() if name not in branches}):
                path.unlink()
            elif rest != plan.trees:
                self._save(_Plan(rest), path)
        self._tidy()

    def undo(self) -> Undone | None:
        """Put back what an unfinished merge wrote, if there is one. This too may be killed and repeated."""
        undone = None
        try:
            if self._plan.exists():
                undone = self._undo(_read(self._plan))
                self._plan.unlink()
        except OSError as error:
            raise Refusal(
                "MERGE_FAILED",
                f"An unfinished merge could not be undone: {error}. The next merge tries again."
                f" Your files as they were are in {self._old}.",
            ) from None
        self._tidy()
        return undone

    def _prepare(self, start: str, result: str, trees: Mapping[str, str]) -> _Plan:
        git, top = self._git, self._top
        paths = git.differing(start, result)
        before, after = entries_of(git, start), entries_of(git, result)
        old = [path for path in paths if _is_file(top, path)]
        new = [path for path in paths if path in after and after[path].mode != GITLINK]
        for folder in (self._old, self._new, self._written):
            folder.mkdir(parents=True, exist_ok=True)
        for path in old:
            (self._old / path).parent.mkdir(parents=True, exist_ok=True)
            _copy(top / path, self._old / path)
        if changed := set(git.differing(start, snapshot(git, set(paths)))).intersection(paths):
            raise _changed_meanwhile(min(changed))
        self._check_out(result, new, new_attributes=any(p.endswith(".gitattributes") for p in paths))
        for path in set(old).intersection(new, before):
            if before[path].mode.startswith("100") and after[path].mode.startswith("100"):
                mode = stat.S_IMODE((self._old / path).lstat().st_mode)
                if before[path].mode != after[path].mode:
                    mode = mode | (mode & 0o444) >> 2 if after[path].mode == "100755" else mode & ~0o111
                (self._new / path).chmod(mode)
        parents = {str(folder) for path in new for folder in PurePath(path).parents}
        folders = [each for each in parents if not (top / each).is_dir() or (top / each).is_symlink()]
        plan = _Plan(dict(trees), *(tuple(map(os.fsencode, each)) for each in (old, new, folders)))
        self._save(plan, self._plan)
        return plan

    def _check_out(self, tree: str, paths: list[str], *, new_attributes: bool) -> None:
        """Check out the new files into the journal, with the line endings and filters that git applies."""
        with self._git.holding(tree) as git:
            where = (f"--work-tree={self._new}",) if new_attributes else ()
            git.run(*where, "checkout-index", "-f", f"--prefix={self._new}/", "-z", "--stdin", paths=paths)

    def _apply(self, plan: _Plan) -> None:
        old, new = ([os.fsdecode(path) for path in each] for each in (plan.old, plan.new))
        had = set(old)
        for path in (*sorted(had.difference(new)), *new):
            target = self._top / path
            if _content(self._top, path) != _content(self._old, path):
                raise _changed_meanwhile(path)
            if not _is_file(self._new, path):
                target.unlink()
                self._prune(path)
            elif blocker := next((each for each in in_the_way(self._top, path) if each != path), None):
                raise FileExistsError(errno.EEXIST, f"{blocker} is in the way of {path}")
            else:
                # Move a copy: undo compares with the journal's version to tell our writes from the user's.
                _copy(self._new / path, self._folder / "next")
                _move(self._folder / "next", target)

    def _undo(self, plan: _Plan) -> Undone:
        old, new = ({os.fsdecode(path) for path in each} for each in (plan.old, plan.new))
        for folder in {PurePath(path).parent for path in old | new}:
            with suppress(OSError):
                (self._top / folder / _PASSING).unlink()
        edited: list[str] = []
        for path in sorted(new - old):
            if (now := _content(self._top, path)) == _content(self._new, path):
                (self._top / path).unlink(missing_ok=True)
            elif now:
                edited.append(path)
        for folder in sorted(plan.folders, reverse=True):
            with suppress(OSError):
                (self._top / os.fsdecode(folder)).rmdir()
        for path in sorted(old):
            now, was = _content(self._top, path), _content(self._old, path)
            if was is None or now == was:
                continue
            if now != _content(self._new, path):
                edited.append(path)
            elif blocker := next((each for each in in_the_way(self._top, path) if each != path), None):
                # The user has put files where this one was, so it comes back under another name.
                beside = f"{min(path, blocker, key=len)}~{PurePath(path).name}~{os.urandom(4).hex()}"
                _move(self._old / path, self._top / beside)
                edited.append(beside)
            else:
                # A rename needs no room on a full disk.
                _move(self._old / path, self._top / path)
        built_on = frozenset(path for path in edited if self._only_added_to(path))
        return Undone(tuple(edited), dict.fromkeys(plan.trees.values(), built_on))

    def _only_added_to(self, path: str) -> bool:
        """Whether the file holds every line of its merged version, which its old version did not."""
        now, merged, was = (_content(folder, path) for folder in (self._top, self._new, self._old))
        if not (now and merged and now[0] == merged[0] and _has_lines(now[1], merged[1])):
            return False
        return not was or not _has_lines(was[1], merged[1])

    def _prune(self, path: str) -> None:
        """Remove the folders that a deletion has emptied, as git does."""
        with suppress(OSError):
            for folder in PurePath(path).parents[:-1]:
                if self._top / folder != Path.cwd():
                    (self._top / folder).rmdir()

    def _save(self, plan: _Plan, path: Path) -> None:
        self._folder.mkdir(exist_ok=True)
        (self._folder / "next").unlink(missing_ok=True)
        with open(self._folder / "next", "wb") as file:
            file.write(msgspec.json.encode(plan))
            file.flush()
            os.fsync(file.fileno())
        os.replace(self._folder / "next", path)

    def _written_plans(self) -> list[tuple[Path, _Plan]]:
        return [(path, _read(path)) for path in sorted(self._written.glob("*"))]

    def _tidy(self) -> None:
        for folder in (self._old, self._new):
            shutil.rmtree(folder, ignore_errors=True)
        (self._folder / "next").unlink(missing_ok=True)
        for folder in (self._written, self._folder):
            with suppress(OSError):
                folder.rmdir()


def _read(path: Path) -> _Plan:
    return msgspec.json.decode(path.read_bytes(), type=_Plan)


def _changed_meanwhile(path: str) -> Refusal:
    return Refusal("CHECKOUT_CHANGED", f"{path} changed during the merge, so nothing was merged. Try again.")


def _is_file(top: Path, path: str) -> bool:
    """Whether `path` is a file or a symlink, and is not reached through a symlinked folder."""
    return next(in_the_way(top, path), None) == path


def _content(top: Path, path: str) -> tuple[int, bytes] | None:
    if not _is_file(top, path):
        return None
    file = top / path
    return file.lstat().st_mode, os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()


def _has_lines(text: bytes, part: bytes) -> bool:
    lines = iter(text.splitlines())
    return all(line in lines for line in part.splitlines())


def _copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)
    if not target.is_symlink():
        with open(target, "rb") as file:
            os.fsync(file.fileno())


def _move(source: Path, target: Path) -> None:
    """Atomically replace a file. A folder in its place is removed first, if it holds no files."""
    if target.is_dir() and not target.is_symlink() and not os.path.lexists(target / ".git"):
        for folder, _, _ in os.walk(target, topdown=False):
            os.rmdir(folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The git folder is on another file system.
        _copy(source, target.with_name(_PASSING))
        os.replace(target.with_name(_PASSING), target)
