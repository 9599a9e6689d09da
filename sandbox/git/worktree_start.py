"""Records what a worktree held after its set-up, so that this is not taken for work. This blocks."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ...protocol.base import Data
from ..files.dependency_folders import DEPENDENCY_FOLDERS
from .plumbing import Git, link_target

START_REF = "refs/worktree/callboard-start"
"""A per-worktree ref to its state after set-up. It exists only if the set-up changed unignored files."""


def note_tree(git: Git, ref: str, tree: str) -> None:
    """Point a worktree's own ref at a tree. `git gc` elsewhere overlooks such a ref, but not its log."""
    git.run("update-ref", "--create-reflog", ref, tree)


class StartingFiles(Data, frozen=True):
    """The files that the worktree's repository does not track, each with its size and time."""

    ignored: dict[str, str] = msgspec.field(default_factory=dict[str, str])
    submodules: dict[str, dict[str, str]] = msgspec.field(default_factory=dict[str, dict[str, str]])


def notes_folder(tree: Path) -> Path:
    """Callboard's folder inside the worktree's git folder, so that it is deleted with the worktree."""
    return Path(os.path.realpath(link_target(tree / ".git")), "callboard")


def save_start(tree: Path, files: StartingFiles) -> None:
    draft = notes_folder(tree) / "start.new"
    # Unlike msgspec, `json` takes names that are not UTF-8.
    draft.write_text(json.dumps(msgspec.to_builtins(files)))
    draft.replace(draft.with_suffix(".json"))


def load_start(tree: Path) -> StartingFiles | None:
    """The recorded starting files, or None if the worktree's set-up has not finished."""
    try:
        return msgspec.convert(json.loads((notes_folder(tree) / "start.json").read_text()), StartingFiles)
    except FileNotFoundError:
        return None


def stamps(tree: Path, names: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        try:
            status = os.lstat(tree / name)
        except OSError:
            continue
        found[name] = f"{status.st_size} {status.st_mtime_ns}"
    return found


def files_below(tree: Path, folder: str) -> Iterator[str]:
    """Walk a folder, skipping caches. It does not ask git, which would obey a config that an agent wrote."""
    for here, folders, files in os.walk(tree / folder):
        folders[:] = [name for name in folders if name != ".git" and name not in DEPENDENCY_FOLDERS]
        yield from (os.path.relpath(os.path.join(here, name), tree) for name in files)


def edited_submodules(tree: Path) -> list[str]:
    """The submodules in which a file was changed or removed since the set-up."""
    known = (load_start(tree) or StartingFiles()).submodules
    return [name for name, files in known.items() if stamps(tree, files) != files]
