"""Finds the files of a workspace that are worth looking at. Everything here blocks."""

import os
import stat
from collections.abc import Collection, Iterator, Mapping

from ..processes.git import run_git
from .dependency_folders import DEPENDENCY_FOLDERS
from .paths import Bounds

_SKIPPED = DEPENDENCY_FOLDERS | {".git", ".hg", ".svn"}
_LITTER = frozenset({".coverage", ".eslintcache", ".DS_Store"})


def files_under(
    folder: str, bounds: Bounds, environment: Mapping[str, str], without: Collection[str] = ()
) -> dict[str, str]:
    """Map the path of each regular file below `folder` to its real path. Linked folders are not entered."""
    files: dict[str, str] = {}
    pending = [folder]
    while pending:
        here = pending.pop()
        names = None
        if here == folder or os.path.lexists(os.path.join(here, ".git")):
            names = _known_to_git(here, environment)
        for path in _entries(here) if names is None else _unlinked(here, names):
            if path in without:
                continue
            try:
                real, mode = path, os.lstat(path).st_mode
                if stat.S_ISLNK(mode):
                    real = bounds.follow(path)
                    mode = os.stat(real).st_mode
            except OSError:
                continue
            if not (bounds.holds(path) and (real is path or bounds.holds(real))):
                continue
            if stat.S_ISREG(mode):
                files[path] = real
            elif stat.S_ISDIR(mode) and real == path != here:
                pending.append(path)
    return files


def contents(folder: str, bounds: Bounds) -> list[str]:
    """Give the files and symlinks below `folder`, sorted, whether or not git ignores them.

    What tools leave behind as they run is left out: caches, dependencies and version control.
    """
    found: list[str] = []
    pending = [folder]
    while pending:
        for path in filter(bounds.holds, _entries(pending.pop())):
            is_link = os.path.islink(path)
            if not is_link and os.path.isdir(path):
                pending.append(path)
            elif (is_link or os.path.isfile(path)) and os.path.basename(path) not in _LITTER:
                found.append(path)
    return sorted(found, key=os.fsencode)


def _entries(folder: str) -> list[str]:
    try:
        top = folder.rstrip("/")
        return [f"{top}/{name}" for name in os.listdir(folder) if name not in _SKIPPED]
    except OSError:
        return []


def _unlinked(folder: str, names: list[str]) -> Iterator[str]:
    """Drop paths under a symlinked folder, whose formerly tracked files git still lists."""
    plain: dict[str, bool] = {}
    top = folder.rstrip("/")
    for name in names:
        path = f"{top}/{name}".removesuffix("/.").removesuffix("/./").removesuffix("/")
        parent = path.rpartition("/")[0] or "/"
        if parent not in plain:
            plain[parent] = os.path.realpath(parent) == parent
        if plain[parent]:
            yield path


def _known_to_git(folder: str, environment: Mapping[str, str]) -> list[str] | None:
    """The folder's files that git does not ignore. None outside git, or if the folder itself is ignored."""
    listed = run_git(folder, environment, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed.returncode:
        return None
    ignored = None if listed.stdout else run_git(folder, environment, "check-ignore", "-q", ".")
    return None if ignored and ignored.returncode == 0 else os.fsdecode(listed.stdout).split("\0")[:-1]
