"""A commit as another machine may have it: without the content of secret files. Everything here blocks.

Git cannot leave a file out of a commit and keep its id. So a commit with secret files travels as a stand-in,
in which they are empty and which has no parents, and what is built on one is translated to the other.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from operator import eq
from typing import TypeAlias

from ...protocol.cluster.travel import CANNOT_TRAVEL, WorktreeState
from ...protocol.errors import Refusal
from .plumbing import Git
from .trees import TreeEntry, entries_of, with_entries
from .worktree_changes import GITLINK

_REFS = ("refs/heads", "refs/tags", "refs/remotes")
_Entries: TypeAlias = Mapping[str, TreeEntry]


class ExportedCommit:
    def __init__(self, git: Git, commit: str, is_secret: Callable[[str], bool], *, history: bool) -> None:
        """`is_secret` takes a path from the top. History is left out too if it has ever held such a file."""
        self._git, self.original = git, commit
        entries = entries_of(git, commit)
        self._paths = frozenset(entries)
        self.submodules = {path: entry.id for path, entry in entries.items() if entry.mode == GITLINK}
        self.withheld = {
            path: entry for path, entry in entries.items() if entry.mode.startswith("100") and is_secret(path)
        }
        empty = git.line("hash-object", "-w", "--stdin") if self.withheld else ""
        self._blanks = {path: entry._replace(id=empty) for path, entry in self.withheld.items()}
        self.tree = with_entries(git, git.line("rev-parse", f"{commit}^{{tree}}"), self._blanks)
        """The commit's tree as it travels."""
        self.commit = commit
        """The commit that travels."""
        self.refs: dict[str, str] = {}
        """The branches and tags in its history."""
        self.shallow: tuple[str, ...] = ()
        if not history:
            return
        if self.withheld or not self._history_may_travel(is_secret):
            self.commit = self._rewrite(commit, self.tree, [])
            return
        listed = git.run("for-each-ref", f"--merged={commit}", "--format=%(refname) %(objectname)", *_REFS)
        pairs = (line.split(" ") for line in listed.decode(errors="ignore").split("\n")[:-1])
        self.refs = {name: id for name, id in pairs if not name.startswith("refs/heads/callboard/")}
        with suppress(FileNotFoundError):
            self.shallow = tuple((git.common_folder() / "shallow").read_text().split())

    def _history_may_travel(self, is_secret: Callable[[str], bool]) -> bool:
        listed = self._git.run("rev-list", "--objects", "--missing=print", self.original, "--")
        # A partial clone lacks old objects, and would download them.
        if b"\n?" in listed:
            return False
        paths = set(re.findall(rb"^[0-9a-f]+ (.+)$", listed, re.MULTILINE))
        return not any(map(is_secret, map(os.fsdecode, paths)))

    def outward(self, state: WorktreeState) -> WorktreeState:
        """A state of the host's worktree, as it travels."""
        return self._translate(state, self.original, self.commit, self.withheld, self._blanks)

    def inward(self, state: WorktreeState) -> WorktreeState:
        """A state that came from a worker, with the secret files and the history back in it."""
        return self._translate(state, self.commit, self.original, self._blanks, self.withheld)

    def _translate(
        self, state: WorktreeState, old: str, new: str, before: _Entries, after: _Entries
    ) -> WorktreeState:
        if old == new:
            return state
        known = {old: new}
        listed = self._git.line("rev-list", "--reverse", "--topo-order", "--parents", state.tip, f"^{old}")
        try:
            for commit, *parents in map(str.split, listed.splitlines()):
                tree = self._swap(self._git.line("rev-parse", f"{commit}^{{tree}}"), before, after)
                known[commit] = self._rewrite(commit, tree, [known[parent] for parent in parents])
            tip = known[state.tip]
        except KeyError:
            raise Refusal(CANNOT_TRAVEL, "Its branch builds on history that stays on the host.") from None
        start = state.start and self._swap(state.start, before, after)
        return WorktreeState(tip, self._swap(state.files, before, after), state.others, start)

    def _swap(self, tree: str, before: _Entries, after: _Entries) -> str:
        """Exchange the secret files' content, also where one has moved along with its folder."""
        present = entries_of(self._git, tree) if after else {}
        changes = {path: entry for path, entry in after.items() if path in present}
        if gone := [path for path in after if path not in present]:
            for path in present.keys() - self._paths:
                sources = [each for each in gone if before[each] == present[path] and _likeness(each, path)]
                if sources:
                    changes[path] = after[max(sources, key=partial(_likeness, path))]
        return with_entries(self._git, tree, changes)

    def _rewrite(self, commit: str, tree: str, parents: list[str]) -> str:
        """The same author, dates and message with another tree and parents, so always the same id."""
        header, _, message = self._git.run("cat-file", "commit", commit).partition(b"\n\n")
        lines = [f"tree {tree}".encode(), *(f"parent {parent}".encode() for parent in parents)]
        lines += (
            line for line in header.split(b"\n") if line.startswith((b"author", b"committer", b"encod"))
        )
        data = b"\n".join(lines) + b"\n\n" + message
        return self._git.run("hash-object", "-t", "commit", "-w", "--stdin", data=data).decode().strip()


def _likeness(one: str, other: str) -> tuple[int, ...]:
    """Empty if the file names differ. It grows with the folders that two paths share, the nearest first."""
    ours, theirs = one.split("/"), other.split("/")
    tail = _shared(ours[::-1], theirs[::-1])
    return (tail, _shared(ours, theirs)) if tail else ()


def _shared(ours: list[str], theirs: list[str]) -> int:
    return len(list(takewhile(bool, map(eq, ours, theirs))))
