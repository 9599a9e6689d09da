"""Chooses which of a project's instructions a task is given: at its start, and as it reads files."""

import functools
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

from ...protocol.turns import Access, FolderInstructions, InstructionFile, Remarked, Report, Turn
from ...sandbox.files.dependency_folders import DEPENDENCY_FOLDERS
from ...sandbox.files.long_outputs import output_file
from .instruction_files import MAX_TOTAL_CHARS

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

InstructionSource: TypeAlias = Callable[[Turn, Sequence[str]], Awaitable[Sequence[FolderInstructions]]]
"""Gives the instructions in each of these folders of the workspace, whose top is ""."""

_NOT_THE_PROJECTS = DEPENDENCY_FOLDERS | {".git", "site-packages"}
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_EXPANSIONS = 1000


class TaskInstructions:
    def __init__(self, turn: Turn, source: InstructionSource, report: Callable[[Report], None]) -> None:
        self._turn, self._source, self._report = turn, source, report
        self._folders: dict[str, tuple[InstructionFile, ...]] = {}

    async def at_start(self) -> list[InstructionFile]:
        await self._load([""])
        return [file for file in self._folders[""] if not file.paths]

    async def on_reading(self, paths: Iterable[str], given: Collection[str]) -> list[InstructionFile]:
        """Those for these files, outermost first, but for any that the task started with or is `given`."""
        names = [name for path in paths if (name := _name_in_workspace(path, self._turn.access))]
        await self._load(folder for name in names for folder in _folders_above(name))
        known = {*given, *(file.name for file in await self.at_start())}
        found, room = list[InstructionFile](), MAX_TOTAL_CHARS
        workspace = self._turn.access.workspace
        for name in names:
            for file in (file for folder in _folders_above(name) for file in self._folders[folder]):
                # One that finds no room comes with a later read.
                if file.name not in known and len(file.text) <= room and _applies(file, name, workspace):
                    known.add(file.name)
                    found.append(file)
                    room -= len(file.text)
        return found

    async def _load(self, folders: Iterable[str]) -> None:
        if new := [folder for folder in dict.fromkeys(folders) if folder not in self._folders]:
            for folder, found in zip(new, await self._source(self._turn, new), strict=True):
                self._folders[folder] = found.files
                for warning in found.warnings:
                    self._report(Remarked(warning))


def _name_in_workspace(path: str, access: Access) -> str | None:
    """By its spelling alone, since a worker may not have the workspace."""
    if output_file(access, path):
        return None
    tops = [access.workspace]
    if view := access.worktree:
        tops.append(os.path.join(view.checkout, os.path.relpath(access.workspace, view.path)))
    names = (os.path.relpath(os.path.join(top, path), top) for top in tops)
    return next((name for name in names if name.partition("/")[0] != ".."), None)


def _folders_above(name: str) -> list[str]:
    """From the top down, as far as a dependency, whose instructions are not the project's."""
    folders = [""]
    for part in PurePosixPath(name).parts[:-1]:
        if part in _NOT_THE_PROJECTS:
            break
        folders.append(os.path.join(folders[-1], part))
    return folders


def _applies(file: InstructionFile, name: str, workspace: str) -> bool:
    from_folder = os.path.relpath(os.path.join(workspace, name), os.path.join(workspace, file.folder))
    return not file.paths or _patterns(file.paths).match_file(from_folder)


@functools.lru_cache(512)
def _patterns(paths: tuple[str, ...]) -> "GitIgnoreSpec":
    """Gitignore patterns, in which `{a,b}` stands for each of its choices."""
    from pathspec import GitIgnoreSpec

    spec, pending = GitIgnoreSpec([]), list(reversed(paths))
    for _ in range(_MAX_EXPANSIONS):
        if not pending:
            break
        line = pending.pop()
        if braces := _BRACES.search(line):
            pending += [line[: braces.start()] + each + line[braces.end() :] for each in braces[1].split(",")]
        else:
            with suppress(ValueError, re.error):  # Git too skips such a line.
                spec += GitIgnoreSpec.from_lines([line[1:] if line.startswith("./") else line])
    return spec
