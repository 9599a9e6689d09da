"""Merges two trees, and puts each conflict in a form that a person can resolve. Everything here blocks."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Literal, TypeAlias

from ..git.plumbing import Git
from ..git.trees import TreeEntry, entries_of, with_entries

# When a file conflicts with a folder or a symlink, git renames it to `path~COMMIT`.
_SIDE = re.compile(r"~([0-9a-f]{40,64})(?:_\d+)?$")
_OURS, _THEIRS = "2", "3"

ConflictForm: TypeAlias = Literal["markers", "both_kept", "deleted_or_renamed"]


@dataclass(frozen=True, slots=True)
class LeftConflict:
    path: str
    form: ConflictForm
    beside: str | None = None
    """The other name under which one version was kept, since only one can have `path`."""


@dataclass(frozen=True, slots=True)
class TreeMerge:
    tree: str
    clean: bool
    stages: dict[str, dict[str, TreeEntry]]
    """The versions of each conflicted path, by git's stage number."""
    base: str
    ours: str
    theirs: str
    """`base`, `ours` and `theirs` are commit ids, which git uses to label the sides."""

    @property
    def conflicted(self) -> list[str]:
        return sorted({_SIDE.sub("", path) for path in self.stages})


def merge_trees(git: Git, base: str, ours: str, theirs: str) -> TreeMerge:
    # Before 2.40, `merge-tree` cannot be told the base, so both sides are made its children.
    parent = git.commit(base)
    sides = git.commit(ours, parent), git.commit(theirs, parent)
    tree, *rest = git.fields("merge-tree", "--write-tree", *sides, accept=1)
    stages: dict[str, dict[str, TreeEntry]] = {}
    # Messages follow the entries, after an empty field.
    for line in rest[: rest.index("")] if rest else ():
        info, path = line.split("\t", 1)
        mode, id, stage = info.split()
        stages.setdefault(path, {})[stage] = TreeEntry(mode, id)
    return TreeMerge(tree, not rest, stages, parent, *sides)


def leave_conflicts(git: Git, merge: TreeMerge, label: str, suffix: str) -> tuple[str, list[LeftConflict]]:
    """Give a tree that holds both sides of every conflict.

    `label` names their side in markers, and `suffix` in the name of a file that must lie beside ours.
    """
    entries = entries_of(git, merge.tree)
    changes: dict[str, TreeEntry | None] = {}
    left: list[LeftConflict] = []
    moved = {_SIDE.sub("", name) for name in merge.stages if _SIDE.search(name) and name in entries}
    for name, stages in merge.stages.items():
        entry, path = entries.get(name), _SIDE.sub("", name)
        text = git.run("cat-file", "blob", entry.id) if entry and entry.mode.startswith("100") else b""
        if entry and merge.theirs.encode() in text:
            blob = git.run("hash-object", "-w", "--no-filters", "--stdin", data=_relabel(text, merge, label))
            changes[name] = entry = TreeEntry(entry.mode, blob.decode().strip())
            left.append(LeftConflict(path, "markers"))
        elif _OURS in stages and _THEIRS in stages:
            beside = _free_name(git, f"{path}~{suffix}", {*entries, *changes})
            changes[beside] = stages[_THEIRS]
            left.append(LeftConflict(path, "both_kept", beside))
        elif path not in moved:
            left.append(LeftConflict(path, "deleted_or_renamed"))
        if entry and (side := _SIDE.search(name)):
            owner = suffix if side[1] == merge.theirs else "checkout"
            beside = _free_name(git, f"{path}~{owner}", {*entries, *changes})
            changes |= {name: None, beside: entry}
            left.append(LeftConflict(path, "both_kept", beside))
    return with_entries(git, merge.tree, changes), left


def _relabel(text: bytes, merge: TreeMerge, label: str) -> bytes:
    text = text.replace(merge.ours.encode(), b"checkout").replace(merge.theirs.encode(), label.encode())
    return re.sub(rb"(?m)^(\|{7,} )%b[0-9a-f]*" % merge.base[:4].encode(), rb"\1base", text)


def _free_name(git: Git, wanted: str, taken: Collection[str]) -> str:
    names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in names if name not in taken and not os.path.lexists(git.top / name))
