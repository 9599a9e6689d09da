"""What a confined command sees of the file system, as bubblewrap's options. This blocks."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...protocol.turns import Access, WorktreeView
from ..files.protected import PROTECTED_NAMES
from ..git.dependencies import NODE_CACHES
from ..git.plumbing import link_target

TMP = Path(os.path.realpath("/tmp"))
PRIVATE = TMP / ".callboard-sandbox"
"""The folder under which Callboard puts its own mounts in the sandbox."""
# Sockets to hide: a read-only mount does not stop a connection, and these services can run anything.
_SERVICES = ("/run/user", "/run/dbus", "/run/docker.sock", "/run/containerd", "/run/podman")


@dataclass(frozen=True, slots=True)
class Mount:
    kind: Literal["read", "write", "scratch", "hide", "devices"]
    """`scratch` is an empty, writable tmpfs, `hide` an empty, read-only one, and `devices` a new /dev."""
    source: Path | None = None


def plan_mounts(
    access: Access, needed: Sequence[str], unreadable: Sequence[str], unwritable: Sequence[str]
) -> dict[Path, Mount]:
    """The mounts by path in the sandbox, where a worktree replaces its checkout. `needed` stays visible."""
    view, workspace = access.worktree, _real(access.workspace)
    tree = Path(view.path) if view else workspace
    shown = shown_path(workspace, view)
    plan = {TMP: Mount("scratch")}
    plan |= {
        each: Mount("read", each) for each in _under_tmp([*needed, str(shown), *_git_folder(tree, view)])
    }
    plan |= {_real(each): _cover(each, "scratch") for each in _SERVICES if os.path.exists(each)}
    if access.data_root and (root := _real(shown / access.data_root)).is_dir() and not _covered(root, view):
        plan[root] = Mount("hide")
    if view and not os.path.isdir(view.checkout):
        plan = _room_for(Path(view.checkout), plan)
    plan[shown_path(tree, view)] = Mount("write", tree)
    if view:
        plan |= _borrowed(view)
    for folder in (each for each in map(Path, access.readable) if each not in plan and each.is_dir()):
        if not _covered(folder, view) and _mount_over(folder, plan) in ("hide", "scratch"):
            plan[folder] = Mount("read", folder)
    for each in access.commands.writable:
        path = _real(shown / os.path.expanduser(each))
        if path.exists() and not _covered(path, view) and path != shown_path(tree, view):
            plan[path] = Mount("write", path)

    folders = (each for each in (workspace, *workspace.parents) if each.is_relative_to(tree))
    protected = [_real(folder / name) for folder in folders for name in PROTECTED_NAMES]
    closed = {_real(each): _cover(each, "hide") for each in unreadable}
    fixed = {each: Mount("read", each) for each in (*protected, *map(_real, unwritable))} | closed
    for path, mount in fixed.items():
        place = shown_path(path, view)
        # A symlink must not expose what another mount hides.
        if path.exists() and not _covered(path, view) and _mount_over(place, plan) not in ("hide", "scratch"):
            plan[place] = mount
            if mount.kind == "read" and path not in closed:
                # A mount point cannot be renamed, so the file cannot be moved away with its folder.
                for folder in (each for each in path.parents if tree in each.parents):
                    plan.setdefault(shown_path(folder, view), Mount("write", folder))
    return plan


def _room_for(checkout: Path, plan: dict[Path, Mount]) -> dict[Path, Mount]:
    """Let bubblewrap create the project's path on a machine that lacks it.

    The nearest folder that exists is read-only, so it becomes a tmpfs with the same entries.
    """
    folder = next(each for each in checkout.parents if os.path.isdir(each))
    if _mount_over(folder, plan) in ("hide", "scratch"):
        return plan
    entries: dict[Path, Mount] = {}
    with suppress(OSError):
        entries = {each: Mount("read", each) for each in folder.iterdir() if os.path.exists(each)}
    if (devices := Path("/dev")) in entries:
        entries[devices] = Mount("devices")
    return entries | plan | {folder: Mount("hide")}


def options_for(plan: Mapping[Path, Mount]) -> list[str]:
    words: list[str] = []
    sealed: list[str] = []
    # A folder sorts before what is in it, so the narrower rule wins.
    for path, mount in sorted(plan.items()):
        if mount.source:
            words += ("--bind" if mount.kind == "write" else "--ro-bind", str(mount.source), str(path))
        elif mount.kind == "devices":
            words += ("--dev", str(path))
        else:
            words += ("--tmpfs", str(path))
            sealed += ("--remount-ro", str(path)) if mount.kind == "hide" else ()
    return words + sealed


def shown_path(path: Path, view: WorktreeView | None) -> Path:
    if view and path.is_relative_to(view.path):
        return view.checkout / path.relative_to(view.path)
    return path


def named_paths(env: Mapping[str, str]) -> Iterator[str]:
    yield from (sys.executable, sys.prefix, sys.base_prefix)
    for name, value in env.items():
        if name not in ("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"):
            yield from value.split(os.pathsep)


def _borrowed(view: WorktreeView) -> Iterator[tuple[Path, Mount]]:
    for folder in (Path(view.checkout, name) for name in view.borrowed):
        yield folder, Mount("read", folder)
        for cache in (folder / name for name in NODE_CACHES if folder.name == "node_modules"):
            # A read-only folder cannot be given a mount point from inside the sandbox.
            with suppress(OSError):
                cache.mkdir(exist_ok=True)
                if not cache.is_symlink():
                    yield cache, Mount("scratch")


def _covered(path: Path, view: WorktreeView | None) -> bool:
    """Whether the worktree is mounted over this part of the checkout."""
    if not view or not path.is_relative_to(view.checkout) or path.is_relative_to(view.path):
        return False
    return not any(path.is_relative_to(Path(view.checkout, name)) for name in view.borrowed)


def _mount_over(place: Path, plan: Mapping[Path, Mount]) -> str:
    return next((plan[each].kind for each in (place, *place.parents) if each in plan), "read")


def _cover(path: str, kind: Literal["scratch", "hide"]) -> Mount:
    return Mount(kind) if os.path.isdir(path) else Mount("read", Path(os.devnull))


def _git_folder(tree: Path, view: WorktreeView | None) -> Iterator[str]:
    """The repository's git folder, if the user's checkout is itself a linked worktree."""
    with suppress(OSError):
        if not view and (tree / ".git").is_file():
            yield str(link_target(tree / ".git"))


def _under_tmp(paths: Sequence[str]) -> Iterator[Path]:
    """The entries of /tmp that hold these paths, which a private /tmp would otherwise cover."""
    for given in filter(os.path.isabs, paths):
        for path in (Path(os.path.normpath(given)), _real(given)):
            if TMP in path.parents and os.path.exists(entry := TMP / path.relative_to(TMP).parts[0]):
                yield entry


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
