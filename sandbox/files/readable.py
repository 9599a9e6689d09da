"""The folders beyond the workspace that agents may read: those of skills and plugins. This blocks."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...protocol.errors import Refusal
from ...protocol.turns import Access
from .paths import Bounds


def readable_file(access: Access, path: str) -> str | None:
    """The real path, if `path` leads into one of those folders and to no file of the workspace."""
    if not (found := _locate(access, path)):
        return None
    real = str(found[1])
    for each in {real, os.path.expanduser(path)}:
        if reason := Bounds(access).closed.why_unreadable(each):
            raise Refusal("PATH_CLOSED", f"'{path}' is closed to agents: {reason}")
    return real


def folder_access(access: Access, path: str) -> Access | None:
    """If `path` is in such a folder: the access to list or search it with, whose workspace is that folder."""
    if not (found := _locate(access, path)):
        return None
    folder, project = found[0], Path(Bounds(access).project)
    # The rules for the project's own files hold only from its workspace.
    if project.is_relative_to(folder) or (folder.is_relative_to(project) and not _in_root(access, folder)):
        return None
    secrets = access.secrets and replace(access.secrets, allow=())
    return replace(access, workspace=str(folder), worktree=None, secrets=secrets)


def is_elsewhere(access: Access, path: str) -> bool:
    """Whether `path` may name a file in such a folder, even on a machine that lacks the folder."""
    named = path.startswith("~/") or any(map(Path(os.path.normpath(path)).is_relative_to, access.readable))
    return bool(access.readable) and named and not _in_workspace(Bounds(access), path)


def _locate(access: Access, path: str) -> tuple[Path, Path] | None:
    """The folder that holds `path`, and its real path."""
    if not (access.readable and path.startswith(("/", "~/"))) or _in_workspace(
        bounds := Bounds(access), path
    ):
        return None
    try:
        real = Path(os.path.realpath(os.path.expanduser(path)))
    except ValueError:
        return None
    # `realpath` stops silently at a symlink loop.
    if os.path.realpath(real) != str(real):
        return None
    for folder in filter(real.is_relative_to, map(Path, access.readable)):
        # A folder around the workspace opens neither the data root nor what a worktree has deleted.
        around = Path(bounds.project).is_relative_to(folder) and real.is_relative_to(bounds.project)
        if not around and _in_root(access, real) == _in_root(access, folder):
            return folder, real
    return None


def _in_workspace(bounds: Bounds, path: str) -> bool:
    # A worktree lacks a skill that git ignores, and then the checkout's is read.
    with suppress(Refusal):
        return os.path.exists(bounds.resolve(path))
    return False


def _in_root(access: Access, real: Path) -> bool:
    root = os.path.realpath(os.path.join(access.workspace, access.data_root))
    return bool(access.data_root) and real.is_relative_to(root)
