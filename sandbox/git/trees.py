"""Reads and builds git trees, from other trees or from the files of a checkout. Everything here blocks."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from .dependencies import dependency_folders
from .plumbing import Git


class TreeEntry(NamedTuple):
    mode: str
    id: str


def entries_of(git: Git, tree: str) -> dict[str, TreeEntry]:
    lines = (line.split("\t", 1) for line in git.fields("ls-tree", "-r", tree))
    return {path: TreeEntry(*info.split()[::2]) for info, path in lines}


def with_entries(git: Git, tree: str, changes: Mapping[str, TreeEntry | None]) -> str:
    """A copy of `tree` with these entries set. An entry of None removes its path."""
    if not changes:
        return tree
    absent = TreeEntry("0", "0" * len(tree))
    with git.holding(tree) as scratch:
        lines = [f"{' '.join(entry or absent)}\t{path}" for path, entry in changes.items()]
        scratch.run("update-index", "-z", "--index-info", paths=sorted(lines))
        return scratch.line("write-tree")


def with_paths_from(git: Git, tree: str, source: str, paths: Collection[str]) -> str:
    """A copy of `tree` in which `paths` are as they are in `source`."""
    entries = entries_of(git, source) if paths else {}
    return with_entries(git, tree, {path: entries.get(path) for path in paths})


def snapshot(
    checkout: Git, also: Collection[str], *, untracked: bool = False, unread: Collection[str] = ()
) -> str:
    """Write the tracked files as a git tree, with any files at, above or below the paths in `also`.

    The tracked files in `unread` are taken from the index.
    """
    with checkout.scratch() as git:
        listed = git.fields("ls-files", "-v")
        unwatched = [each[2:] for each in listed if each[0] not in "HM" and each[2:] in also]
        if untracked:
            unwatched += (each[2:] for each in listed if each[0] in "hSs" and (git.top / each[2:]).exists())
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run("update-index", "-z", flag, "--stdin", paths=unwatched)
        if unread:
            git.run("update-index", "-z", "--assume-unchanged", "--stdin", paths=sorted(unread))
        git.run("add", "--update")
        present = {found for path in also for found in in_the_way(git.top, path)}
        if untracked:
            present.update(untracked_files(git))
        git.run("update-index", "-z", "--add", "--replace", "--stdin", paths=sorted(present))
        return git.line("write-tree")


def untracked_files(git: Git, folder: str = ".") -> list[str]:
    """The files in a folder that git neither tracks nor ignores, other than dependencies and bytecode."""
    borrowed = (f":(exclude,literal){name}" for name in dependency_folders(git))
    within = ("--", f":(literal){folder}", *borrowed)
    others = git.fields("ls-files", "-o", "--exclude-standard", "--exclude=__pycache__/", *within)
    # A name that ends in a slash is a nested repository.
    return [name for name in others if not name.endswith("/")]


def in_the_way(top: Path, path: str) -> Iterator[str]:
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
