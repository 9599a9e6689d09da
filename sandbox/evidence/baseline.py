"""Tells what has changed in a workspace since a baseline. Everything here blocks, and nothing writes."""

import hashlib
import itertools
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.limits import MIB
from ...protocol.turns import Access
from ...protocol.values import clip
from ..files.listing import DEPENDENCY_FOLDERS
from ..files.paths import Bounds
from ..processes.environment import command_environment
from ..processes.git import run_git
from .checks import digest_of

MAX_NAMED = 200
"""A baseline with more files than this keeps one hash for each group of them."""
UNNAMED = "."
"""Stands for a change that only a group's hash shows, such as a removal."""

_GROUPS = 256
_MAX_HASHED_FILES = 2000
_MAX_HASHED_BYTES = 4 * MIB
_MAX_WALKED = 200_000
_GIT_SECONDS = 120
_SKIPPED = DEPENDENCY_FOLDERS | {".git", ".hg", ".svn", ".DS_Store"}


class Baseline(Data, frozen=True):
    head: str | None
    """The commit at HEAD: "" before the first commit, and None outside git, where every file is scanned."""
    by_content: bool
    """Whether fingerprints hash content. With too many files they use size and mtime instead."""
    files: dict[str, str] | None
    groups: tuple[str, ...]
    """A hash for each bucket of files, in place of `files` if those are too many."""
    newest: int
    """The latest ctime, which tells the changed members of a group from the rest."""
    watched: dict[str, str]
    """Paths that were asked for by name, which count even if git ignores them."""
    excused: dict[str, str]
    """The files that checks changed, which do not count as the child's work."""

    def for_the_record(self) -> "Baseline":
        return replace(self, excused=dict(itertools.islice(self.excused.items(), MAX_NAMED)))


class ChangedFiles(Data, frozen=True):
    paths: dict[str, str]
    """Each changed path, with its fingerprint now."""
    watched: dict[str, str]
    """The same for the watched paths, spelled as the script gave them."""


def take_baseline(access: Access, watched: Sequence[str]) -> Baseline:
    tree = _Tree(access)
    head = tree.head()
    paths = tree.candidates(head)
    by_content = len(paths) <= _MAX_HASHED_FILES
    files = {_name(path): tree.fingerprint(path, by_content) for path in paths}
    few = len(files) <= MAX_NAMED
    return Baseline(
        head=head,
        by_content=by_content,
        files=files if few else None,
        groups=() if few else _groups(files),
        newest=0 if few else max(map(tree.ctime, paths)),
        watched={path: tree.watch(path) for path in watched},
        excused={},
    )


def changes_since(baseline: Baseline, access: Access) -> ChangedFiles:
    tree = _Tree(access)
    paths = {_name(path): path for path in tree.candidates(baseline.head)}
    now = {name: tree.fingerprint(path, baseline.by_content) for name, path in paths.items()}
    if (then := baseline.files) is not None:
        changed = {name: mark for name, mark in now.items() if then.get(name) != mark}
        changed |= {name: tree.fingerprint(name, baseline.by_content) for name in then.keys() - now.keys()}
    else:
        pairs = enumerate(zip(baseline.groups, _groups(now), strict=True))
        moved = {group: new for group, (old, new) in pairs if old != new}
        changed = {
            name: mark
            for name, mark in now.items()
            if _group_of(name) in moved and tree.ctime(paths[name]) > baseline.newest
        }
        if unexplained := moved.keys() - map(_group_of, changed):
            changed[UNNAMED] = _hash(moved[group] for group in sorted(unexplained))
    for path in tree.committed(baseline.head):
        changed[_name(path)] = tree.fingerprint(path, baseline.by_content)
    watched = {path: tree.watch(path) for path in baseline.watched}
    return ChangedFiles(
        {name: mark for name, mark in sorted(changed.items()) if baseline.excused.get(name) != mark},
        {path: mark for path, mark in watched.items() if baseline.watched[path] != mark},
    )


def excuse(baseline: Baseline, before: ChangedFiles, access: Access) -> Baseline:
    """Return a baseline that ignores whatever has changed since `before` was taken."""
    after = changes_since(baseline, access)
    paths = {name: mark for name, mark in after.paths.items() if name not in before.paths}
    watched = {path: mark for path, mark in after.watched.items() if path not in before.watched}
    return replace(baseline, excused=baseline.excused | paths, watched=baseline.watched | watched)


class _Tree:
    """Lists and fingerprints a workspace's files. Paths are relative to the workspace."""

    def __init__(self, access: Access) -> None:
        self._bounds = Bounds(access)
        self._top = self._bounds.top
        self._in_worktree = access.worktree is not None
        self._scopes: tuple[str, ...] | None = None
        if access.write_scopes is not None:
            # What changes elsewhere is a sibling's work.
            self._scopes = tuple(os.path.realpath(self._at(scope)) + "/" for scope in access.write_scopes)

    def head(self) -> str | None:
        try:
            inside, *head = self._git("rev-parse", "--is-inside-work-tree", "--revs-only", "HEAD").split()
        except Refusal:
            return None
        with suppress(Refusal):
            # It succeeds for an ignored folder, of which git would tell nothing.
            if self._prefix() and self._git("check-ignore", self._top):
                return None
        return "".join(head) if inside == "true" else None

    def candidates(self, head: str | None) -> list[str]:
        if head is None:
            return self._counted(self._walk(""))
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
        # Git would obey the config of a repository that an agent has made and committed there.
        options += ("--ignore-submodules=dirty",) if self._in_worktree else ()
        start = len("XY ") + len(self._prefix())
        entries = self._git("status", *options, "--", ".").split("\0")[:-1]
        return self._counted(entry[start:].rstrip("/") for entry in entries)

    def committed(self, base: str | None) -> list[str]:
        if base is None or not (head := self.head()) or head == base:
            return []
        if base:
            listed = self._git("diff-tree", "-r", "-z", "--name-only", "--relative", base, head, "--")
        else:
            listed = self._git("ls-tree", "-r", "-z", "--name-only", head)
        return self._counted(listed.split("\0")[:-1])

    def watch(self, path: str) -> str:
        try:
            return self.fingerprint(self._bounds.relative(self._bounds.resolve(path)), True, any_size=True)
        except Refusal:
            return "outside"

    def fingerprint(self, path: str, by_content: bool, *, any_size: bool = False) -> str:
        real = self._at(path)
        try:
            status = os.lstat(real)
            if stat.S_ISLNK(status.st_mode):
                return _hash(["link", os.readlink(real)])
        except OSError:
            return "absent"
        if stat.S_ISDIR(status.st_mode):
            inside = list(self._walk(path))
            by_content = by_content and len(inside) <= _MAX_HASHED_FILES
            return _hash(f"{each} {self.fingerprint(each, by_content)}" for each in inside)
        digest = digest_of(real) if by_content and (any_size or status.st_size <= _MAX_HASHED_BYTES) else None
        content = digest.sha256 if digest else f"{status.st_size} {status.st_mtime_ns}"
        return _hash([content, str(status.st_mode & stat.S_IXUSR)])

    def ctime(self, path: str) -> int:
        try:
            return os.lstat(self._at(path)).st_ctime_ns // 1000  # Nanoseconds would not fit a JSON number.
        except OSError:
            return 0

    def _counted(self, paths: Iterable[str]) -> list[str]:
        return [
            path
            for path in paths
            if _SKIPPED.isdisjoint(path.split("/"))
            and self._bounds.holds(self._at(path))
            and (self._scopes is None or f"{self._at(path)}/".startswith(self._scopes))
        ]

    def _walk(self, folder: str) -> Iterator[str]:
        """Walk in a fixed order, so that a walk that is cut short ends at the same place next time."""
        pending, left = [folder], _MAX_WALKED
        while pending and left > 0:
            here = pending.pop()
            with suppress(OSError), os.scandir(self._at(here)) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)[:left]
                left -= len(entries)
                for entry in entries:
                    if entry.name in _SKIPPED or not self._bounds.holds(entry.path):
                        continue
                    path = os.path.join(here, entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path)
                    else:
                        yield path

    def _at(self, path: str) -> str:
        return os.path.join(self._top, path)

    def _prefix(self) -> str:
        return self._git("rev-parse", "--show-prefix").removesuffix("\n")

    def _git(self, *arguments: str) -> str:
        # Without the option, `git status` writes the index.
        done = run_git(
            self._top, command_environment(), "--no-optional-locks", *arguments, seconds=_GIT_SECONDS
        )
        if not done.returncode:
            return os.fsdecode(done.stdout)
        reason = clip(done.stderr.decode("utf-8", "replace").strip(), 500)
        raise Refusal("CHANGES_UNKNOWN", f"What has changed cannot be told: git {arguments[0]}: {reason}")


def _name(path: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def _group_of(name: str) -> int:
    return zlib.crc32(name.encode()) % _GROUPS


def _groups(files: Mapping[str, str]) -> tuple[str, ...]:
    members: list[list[str]] = [[] for _ in range(_GROUPS)]
    for name, mark in sorted(files.items()):
        members[_group_of(name)] += (name, mark)
    return tuple(map(_hash, members))
