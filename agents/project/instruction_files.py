"""Loads the instructions for one folder of a project: AGENTS.md, CLAUDE.md, rules and their imports."""

import asyncio
import functools
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from ...protocol.errors import Refusal, plain_problem
from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Access, FolderInstructions, InstructionFile, Turn
from ...protocol.values import clip, well_formed
from ...sandbox.files.paths import as_lines, text_only
from ...sandbox.files.protected import protected_name
from ...sandbox.git.plumbing import Git
from . import front_matter
from .files import RepositoryFiles
from .instruction_text import imports_in, without_repeats

MAX_FILE_CHARS = 40_000
MAX_TOTAL_CHARS = 100_000
"""For all that a model is given at one time."""
_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_HOPS = 4
_MAX_RULES = 500
_PUNCTUATION = ".,;:!?)]>*_\"'"


async def read_instructions(turn: Turn, folders: Sequence[str]) -> list[FolderInstructions]:
    """Cached for a second per run, since file reads are slow while a busy loop holds the GIL."""
    given, when = turn.access, (turn.run_id, int(time.monotonic()))
    access = Access(
        given.workspace,
        "read",
        worktree=given.worktree,
        secrets=given.secrets,
        deny=given.deny,
        base=given.base,
        data_root=given.data_root,
    )
    return await asyncio.to_thread(lambda: [_recent(access, folder, when) for folder in folders])


def instruction_paths(workspace: str) -> set[str]:
    """Every path that the project's instructions come from, or would if it held a file. This blocks.

    They are relative to the top of the checkout, or to the workspace if it is in none.
    """
    top = real = Path(workspace).resolve()
    listed: list[str] = []
    with suppress(Refusal):
        top = (checkout := Git.around(workspace)).top
        patterns = (f":(glob)**/{name}" for name in (*_NAMES, ".claude/rules/**"))
        listed = checkout.fields("ls-files", "-co", "--exclude-standard", "--", *patterns)
    inside = real.relative_to(top).parts
    folders = {inside[:depth] for depth in range(len(inside) + 1)}
    folders.update(tuple(takewhile(lambda part: part != ".claude", name.split("/")[:-1])) for name in listed)
    loaders = [_InstructionLoader(Access(str(top), "read"), "/".join(parts)) for parts in folders]
    for loader in loaders:
        loader.load()
    return {path for loader in loaders for path in loader.paths if not path.startswith(("/", "../"))}


@functools.lru_cache(256)
def _recent(access: Access, folder: str, _when: object) -> FolderInstructions:
    return _InstructionLoader(access, folder).load()


class _InstructionLoader:
    """The workspace's top, "", comes with the folders above it in its repository."""

    def __init__(self, access: Access, folder: str) -> None:
        self._files, self._folder = RepositoryFiles(access), folder
        self._warnings: list[str] = []
        self.paths: set[str] = set()
        """Those that `load` read, and those that imports name, even if no file is there."""

    def load(self) -> FolderInstructions:
        seen: set[str] = set()
        always: list[tuple[str, str]] = []
        earlier: tuple[str, ...] = ()
        scoped: list[tuple[tuple[str, str], str, tuple[str, ...]]] = []
        for folder in [self._folder] if self._folder else [*self._files.folders_above, ""]:
            for name in (os.path.join(folder, each) for each in _NAMES):
                if self._files.is_file(name) and (found := self._read(name, seen)):
                    always.append((found[0], without_repeats(found[1], earlier)))
                    earlier += (found[1],)
            for rule, paths in self._rules(folder, seen):
                if paths:
                    # If a file that always applies imports it, it always applies too.
                    seen.remove(rule[0])
                    scoped.append((rule, folder, paths))
                else:
                    always.append(rule)
        files = list(self._with_imports(always, seen, self._folder))
        for rule, folder, paths in scoped:
            files += self._with_imports([rule], {*seen, rule[0]}, folder, paths)
        return FolderInstructions(tuple(files), tuple(dict.fromkeys(self._warnings)))

    def _rules(self, folder: str, seen: set[str]) -> Iterator[tuple[tuple[str, str], tuple[str, ...]]]:
        """Each rule's name and text, with its `paths`."""
        for name in self._rule_files(folder):
            if found := self._read(name, seen):
                try:
                    rule = front_matter.parse(found[1])
                    paths = front_matter.names(rule.fields.get("paths"))
                except ValueError as error:
                    self._skip(name, plain_problem(error))
                    continue
                yield (found[0], rule.body.strip()), paths

    def _with_imports(
        self, first: Iterable[tuple[str, str]], seen: set[str], folder: str, paths: tuple[str, ...] = ()
    ) -> Iterator[InstructionFile]:
        """Breadth first, so that it is the furthest imports that find no room."""
        pending, room = deque((name, text, 0) for name, text in first), MAX_TOTAL_CHARS
        texts = {""}
        while pending:
            name, whole, hops = pending.popleft()
            if whole in texts:
                continue
            texts.add(whole)
            text = whole[: min(MAX_FILE_CHARS, room)]
            room -= len(text)
            targets = {each: self._target(name, each) for each in imports_in(text)}
            for target in filter(None, targets.values()) if hops < _MAX_HOPS else ():
                if found := self._read(target, seen, name):
                    pending.append((*found, hops + 1))
            if text != whole:
                self._warn(
                    f"Agents get only {len(text):,} characters of the instructions in {name}. The limits are"
                    f" {MAX_FILE_CHARS:,} for a file, and {MAX_TOTAL_CHARS:,} for those that come together."
                )
                text = f"{text}\n[The rest of the file is left out.]".lstrip()
            # A file that only imports others says nothing itself.
            if not all(word[0] == "@" and targets.get(word[1:]) for word in text.split()):
                yield InstructionFile(well_formed(name), text, folder, paths)

    def _target(self, importer: str, written: str) -> str | None:
        """The file that an import names, if any: users and packages begin with `@` too."""
        path = written.replace("\\ ", " ").partition("#")[0]
        path = os.path.expanduser(path) if path.startswith("~/") else path
        names = [os.path.join(os.path.dirname(importer), each) for each in (path, path.rstrip(_PUNCTUATION))]
        self.paths.update(map(os.path.normpath, names))
        return next(filter(self._files.is_file, names), None)

    def _read(self, name: str, seen: set[str], importer: str | None = None) -> tuple[str, str] | None:
        """A file's real name and the start of its text, unless it is in `seen` or may not be given."""
        if self._files.folders_above and self._files.leads_to(name) in seen:
            return None
        try:
            if (real := self._files.resolve(name)) in seen:
                return None
            # An agent could write such an import, to read beyond its workspace.
            if real.startswith("../") and importer and not importer.startswith("../"):
                raise Refusal("PATH_OUTSIDE_WORKSPACE", f"{importer} may import only from the workspace.")
            seen.add(real)
            self.paths.add(real)
            if protected := protected_name(real):
                raise Refusal("PATH_CLOSED", f"{protected} holds settings, which may include credentials.")
            data = text_only(self._files.read(name), name)
        except Refusal as refusal:
            self._skip(name, refusal.message)
            return None
        # Redact before truncating, which could cut an API key in two.
        text = hide_keys(as_lines(data[: 8 * MAX_FILE_CHARS]).replace("\r", "\n"))
        return real, text[: 2 * MAX_FILE_CHARS].strip()

    def _rule_files(self, owner: str) -> Iterator[str]:
        """Linked folders are followed, once each."""
        top = os.path.join(owner, ".claude/rules/")
        pending, entered, count = deque([top]), set[str](), 0
        while pending:
            if not (entries := self._files.entries(folder := pending.popleft())):
                continue
            try:
                if (real := self._files.resolve(folder)) in entered:
                    continue
            except Refusal as refusal:
                self._skip(folder, refusal.message)
                continue
            entered.add(real)
            for entry in (each for each in entries if not each.startswith(".")):
                if entry.endswith("/"):
                    pending.append(folder + entry)
                elif entry.lower().endswith(".md"):
                    if (count := count + 1) > _MAX_RULES:
                        self._warn(f"Agents get only the first {_MAX_RULES} rules in {top}.")
                        return
                    yield folder + entry

    def _skip(self, name: str, why: str) -> None:
        self._warn(f"The project's instructions leave out {clip(name, 200)}: {clip(why, 400)}")

    def _warn(self, warning: str) -> None:
        self._warnings.append(well_formed(warning))
