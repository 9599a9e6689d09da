"""Finding a run's workspace when its project or its data root has been moved or copied. Never writes."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ..protocol.errors import BadInput
from ..protocol.launch import Launch
from ..protocol.limits import MAX_SCRIPT_BYTES
from ..protocol.moves import followed_by, with_new_paths
from .codec import StoredLocation
from .environment import data_file, file_id
from .files import read_user_text

_USUAL_ROOT = ".callboard"


@dataclass(frozen=True, slots=True)
class Relocation:
    launch: Launch
    """The launch as it was stored."""
    site: StoredLocation | None
    """None in the first release's stores, where the former root has to be inferred."""
    root: Path
    here: Path
    """The workspace of this process: its host's, or else its current directory."""
    root_in_events: Callable[[], Path | None]
    all_launches: Callable[[], list[Launch]]
    """Gives the launches of all the root's runs, oldest first."""

    @property
    def _stored(self) -> Path:
        return Path(self.launch.workspace)

    def present_launch(self) -> Launch:
        """The launch with its current paths. If the workspace cannot be found, its old path stays."""
        launch, old_root = self.launch, self._former_root()
        workspace = self._workspace(old_root)
        pairs = ((self._stored, workspace), (old_root, self.root))
        moves = tuple((str(old), str(new)) for old, new in pairs if old != new)
        if not moves:
            return launch
        path = launch.source.path and with_new_paths(launch.source.path, moves)
        source = replace(launch.source, path=path)
        return replace(
            launch, workspace=str(workspace), source=source, moves=followed_by(launch.moves, moves)
        )

    def refuse_doubt(self, started_at: int) -> None:
        """Raise if the run would work in its original workspace while the user may mean a copy."""
        stored, old_root = self._stored, self._former_root()
        if self._workspace(old_root) != stored or self.here.is_relative_to(stored) or not stored.is_dir():
            return
        if old_root != self.root and data_file(old_root).exists():
            cause = f"the data root {self.root} was copied from {old_root} without it"
        elif _is_copy(self.here, stored, started_at):
            cause = f"{self.here} is a copy of it that shares its data root, {self.root}"
        else:
            return
        raise BadInput(
            "WORKSPACE_UNCERTAIN",
            f"{self.launch.run_id} works in {stored}, but {cause}. Nothing was changed. To act there, run"
            " this from there. To act on a copy, copy the project and its data root together.",
        )

    def _former_root(self) -> Path:
        if self.site:
            return Path(self.site.root)
        stored, root = self._stored, self.root
        if root.parent == stored:
            return root
        if named := self.root_in_events():
            return named
        for top in (stored, *stored.parents):
            for tail in (root.parts[-length:] for length in range(1, len(root.parts))):
                if (other := top.joinpath(*tail)) == root:
                    break
                if _holds_run(other, self.launch.run_id):
                    return other
        if not stored.exists():
            # Find the moved workspace, beside the root or below that, by the run's script or worktrees.
            for top in (stored, *stored.parents):
                if self._shows_signs(root.parent / stored.relative_to(top)):
                    return top / root.name
        if root.name == _USUAL_ROOT and not self._is_anothers(root.parent):
            alone = not stored.exists() and self.here == root.parent and self._is_sole_workspace()
            if alone or self._has_script(root.parent):
                return stored / _USUAL_ROOT
        return root

    def _is_sole_workspace(self) -> bool:
        """Whether the root served only this workspace. One of several need not have moved with it."""
        others = {each.workspace for each in self.all_launches()} - {self.launch.workspace}
        return others <= {str(self.root.parent)}

    def _workspace(self, old_root: Path) -> Path:
        stored = self._stored
        carried = _carried_along(stored, old_root, self.root)
        near = [*filter(None, [carried]), self.here, *self.here.parents, self.root.parent]
        if self.site and file_id(stored) != self.site.workspace_id:
            for folder in near:
                if file_id(folder) == self.site.workspace_id and not stored.is_relative_to(folder):
                    return folder
        if old_root == self.root and stored.is_dir():
            return stored
        if stored.is_dir() and not data_file(old_root).exists() and self._root_moved_alone():
            return stored
        if carried:
            return carried
        if not stored.is_dir():
            return next(filter(self._shows_signs, near), stored)
        if not self.here.is_relative_to(stored) and _is_copy(self.here, stored, 0):
            return self.here
        return stored

    def _root_moved_alone(self) -> bool:
        if self.site and self.site.root_id == file_id(self.root):
            return self.site.workspace_id == file_id(self._stored)
        return self.here == self._stored

    def _shows_signs(self, folder: Path) -> bool:
        """Whether a folder has the run's own worktrees or script, or other runs have followed it there."""
        if not folder.is_dir() or folder == self._stored:
            return False
        if any(each.workspace == str(folder) and self._came_from(each) for each in self.all_launches()):
            return True
        return (self._has_worktrees(folder) or self._has_script(folder)) and not self._is_anothers(folder)

    def _came_from(self, other: Launch) -> bool:
        return (self.launch.workspace, other.workspace) in other.moves

    def _is_anothers(self, folder: Path) -> bool:
        """Whether an earlier run already used the folder as its own, different workspace."""
        for each in self.all_launches():
            if each.run_id == self.launch.run_id:
                break
            if each.workspace == str(folder) and not self._came_from(each):
                return True
        return False

    def _has_worktrees(self, folder: Path) -> bool:
        """Whether `folder` is the moved workspace, judged by git's records of the run's worktrees."""
        line = f"/worktrees/{self.launch.first_run_id}/"
        with suppress(OSError):
            for pointer in folder.glob(".git/worktrees/*/gitdir"):
                if line in (link := os.fsdecode(pointer.read_bytes()).rstrip("\n")):
                    now = self.root / link[link.index(line) + 1 :]
                    return os.fsdecode(now.read_bytes()).startswith(f"gitdir: {self._stored}/.git/")
        return False

    def _has_script(self, folder: Path) -> bool:
        source = self.launch.source
        if source.path and Path(source.path).is_relative_to(self._stored):
            with suppress(BadInput):
                path = folder / Path(source.path).relative_to(self._stored)
                return path.is_file() and read_user_text(path, MAX_SCRIPT_BYTES, source.file) == source.text
        return False


def _carried_along(workspace: Path, old_root: Path, root: Path) -> Path | None:
    """The workspace's new path, if a folder that held both it and the root was moved or copied whole."""
    top = Path(os.path.commonpath((workspace, old_root)))
    tail = old_root.relative_to(top).parts
    if old_root == root or not tail or root.parts[-len(tail) :] != tail:
        return None
    folder = root.parents[len(tail) - 1] / workspace.relative_to(top)
    return folder if folder.is_dir() else None


def _holds_run(root: Path, run_id: str) -> bool:
    # Opening that store with LMDB would write to its lock file.
    with (
        suppress(OSError, ValueError),
        open(data_file(root), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(run_id.encode()) >= 0
    return False


def _is_copy(folder: Path, original: Path, since: int) -> bool:
    """Whether `folder` looks like a `cp -a` of `original` made after `since` (epoch ms).

    Such a copy's files have the same size and mtime as the originals, but a later ctime.
    """
    for name in _sample(folder):
        with suppress(OSError):
            one, other = (folder / name).lstat(), (original / name).lstat()
            made_later = one.st_ctime_ns > max(one.st_mtime_ns, other.st_ctime_ns, since * 1_000_000)
            if made_later and (one.st_mtime_ns, one.st_size) == (other.st_mtime_ns, other.st_size):
                return True
    return False


def _sample(folder: Path) -> Iterator[str]:
    yield os.path.join(".git", "HEAD")
    with suppress(OSError):
        yield from os.listdir(folder)[:100]
