"""Makes a worktree a working copy: filled, set up once, and with the checkout's dependencies."""

import asyncio
import os
import re
import secrets
import shlex
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Protocol

from msgspec.structs import replace

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.settings import Settings, WorktreeSettings
from ...protocol.tasks import Worktree, WorktreePath
from ...protocol.turns import Access, WorktreeView
from ..commands.confinement import find_bubblewrap, run_confined
from ..git import worktrees
from ..git.dependencies import borrowable, dependency_folders, link_borrowed
from ..git.plumbing import Git
from ..git.worktree_changes import changes_of, ignored_files, submodules_of
from ..git.worktree_start import (
    START_REF,
    StartingFiles,
    files_below,
    load_start,
    note_tree,
    notes_folder,
    save_start,
    stamps,
)
from ..processes.run import Finished, run_command
from ..processes.shield import see_through
from .provisioning import copy_ignored, fill_submodules

SETUP_FAILED = "WORKTREE_SETUP_FAILED"
SETUP_SECONDS = 3600
_CANNOT_WRITE = re.compile(r"read-only file system|EROFS|EBUSY|resource busy", re.IGNORECASE)
_PIP_INSTALL = re.compile(r"\bpip[\d.]* install\b")


class WorkingCopy(Data, frozen=True):
    worktree: Worktree
    access: Access
    warnings: tuple[str, ...] = ()


class Provisions(Protocol):
    """Where a new worktree gets what its commit does not hold. Its methods block."""

    top: Path
    """The checkout that the worktree stands in for, and borrows from."""

    def dependencies(self) -> tuple[str, ...]: ...

    def fill(self, tree: Git, dependencies: tuple[str, ...]) -> tuple[str, ...]:
        """Copy in ignored files and submodules, and give any warnings."""
        ...


class _FromCheckout:
    def __init__(self, access: Access, settings: WorktreeSettings) -> None:
        self._access, self._settings = access, settings
        self._checkout = Git.around(access.workspace)
        self.top = self._checkout.top

    def dependencies(self) -> tuple[str, ...]:
        return dependency_folders(self._checkout)

    def fill(self, tree: Git, dependencies: tuple[str, ...]) -> tuple[str, ...]:
        workspace = Path(os.path.realpath(self._access.workspace))
        root = Path(os.path.realpath(self._access.data_root))
        copy_ignored(self._checkout, tree.top, workspace, self._settings.copy, dependencies, root)
        return tuple(fill_submodules(self._checkout, tree))


@dataclass
class _FirstSetUp:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    passed: bool = False
    failure: str | None = None
    """Every later worktree fails with these words, since any of them may be the one that ends the run."""


class WorkingCopies:
    """Sets worktrees up. A run's first set-up runs alone, so that a broken one fails only once."""

    def __init__(
        self,
        open_one: Callable[[Access, WorktreePath, WorktreeSettings], Awaitable[WorkingCopy]] | None = None,
    ) -> None:
        """`open_one` takes the place of `open_working_copy` on a machine that lacks the checkout."""
        self._open_one = open_one or open_working_copy
        self._first: dict[str, _FirstSetUp] = {}

    async def open(
        self, run_id: str, access: Access, place: WorktreePath, settings: WorktreeSettings
    ) -> WorkingCopy:
        if settings.setup:
            first = self._first.setdefault(run_id, _FirstSetUp())
            async with first.lock:
                if first.failure:
                    raise Refusal(SETUP_FAILED, first.failure)
                if not first.passed:
                    try:
                        copy = await self._open_one(access, place, settings)
                    except Refusal as refusal:
                        first.failure = str(refusal) if refusal.code == SETUP_FAILED else None
                        raise
                    first.passed = True
                    return copy
        return await self._open_one(access, place, settings)


async def open_working_copy(
    access: Access,
    place: WorktreePath,
    settings: WorktreeSettings,
    start: str | None = None,
    provisions: Provisions | None = None,
) -> WorkingCopy:
    """Create or reopen a worktree. `access` is for the checkout, and the result's is for the worktree."""
    async with worktrees.locked(Path(place.path)):
        worktree, made = await worktrees.create(
            access.workspace, place.path, place.branch, start or place.start
        )
        try:
            provisions = provisions or _FromCheckout(access, settings)
            return await _SetUp(access, worktree, settings, provisions).run(made)
        except (Refusal, OSError, asyncio.CancelledError) as error:
            if made:
                with suppress(Refusal, OSError):
                    await worktrees.remove(access.workspace, worktree)
            if isinstance(error, OSError):
                raise Refusal(SETUP_FAILED, f"The worktree could not be set up: {error}.") from None
            raise


@asynccontextmanager
async def trial_worktree(workspace: str, root: str, tree: str, settings: Settings) -> AsyncGenerator[Access]:
    """A working copy of a git tree, for as long as the block lasts."""
    name = f"trial-{secrets.token_hex(4)}"
    place = WorktreePath(f"{root}/worktrees/{name}/{name}", f"callboard/{name}")
    checkout = Git.around(workspace)
    commit = await asyncio.to_thread(checkout.commit, tree, "HEAD")
    access = Access(workspace, "shell", data_root=root, commands=settings.commands)
    copy = await open_working_copy(access, place, settings.worktree, commit)
    try:
        yield copy.access
    finally:
        await worktrees.remove(workspace, copy.worktree)


class _SetUp:
    def __init__(
        self, access: Access, worktree: Worktree, settings: WorktreeSettings, provisions: Provisions
    ) -> None:
        self._access, self._worktree, self._settings = access, worktree, settings
        self._provisions = provisions
        self._checkout = Git.around(access.workspace)
        self._tree = Git(Path(os.path.realpath(worktree.path)))
        self._dependencies: tuple[str, ...] = ()
        self._warnings: tuple[str, ...] = ()

    async def run(self, made: bool) -> WorkingCopy:
        confined, due = await see_through(asyncio.to_thread(self._look))
        if due:
            # A fork's worktree exists before its set-up.
            pristine = made or not await see_through(asyncio.to_thread(self._has_changes))
            kept = await see_through(asyncio.to_thread(self._fill))
            for argv in self._settings.setup:
                await self._command(argv, confined)
            await see_through(asyncio.to_thread(self._finish, kept, pristine))
        access = await asyncio.to_thread(self._inside, self._dependencies)
        if not confined and access.worktree:
            await see_through(asyncio.to_thread(link_borrowed, access.worktree))
        return WorkingCopy(self._worktree, access, self._warnings)

    def _look(self) -> tuple[bool, bool]:
        self._dependencies = self._provisions.dependencies()
        return bool(find_bubblewrap(self._access.commands)[0]), load_start(self._tree.top) is None

    def _has_changes(self) -> bool:
        changes = changes_of(self._checkout, self._worktree)
        return changes.before != changes.after

    def _fill(self) -> set[str]:
        """Copy in ignored files and submodules.

        Return the ignored files that were there, which may be work.
        """
        kept = set(ignored_files(self._tree))
        self._warnings = self._provisions.fill(self._tree, self._dependencies)
        return kept

    def _finish(self, kept: set[str], pristine: bool) -> None:
        tree = self._tree
        notes_folder(tree.top).mkdir(exist_ok=True)
        if pristine and (changes := changes_of(self._checkout, self._worktree)).after != changes.before:
            note_tree(tree, START_REF, changes.after)
        ignored = stamps(tree.top, (name for name in ignored_files(tree) if name not in kept))
        submodules = {name: stamps(tree.top, files_below(tree.top, name)) for name in submodules_of(tree)}
        save_start(tree.top, StartingFiles(ignored, submodules))
        worktrees.mark_whole(tree.top)

    def _inside(self, dependencies: tuple[str, ...]) -> Access:
        tree, top = self._tree.top, self._provisions.top
        workspace = tree / Path(os.path.realpath(self._access.workspace)).relative_to(self._checkout.top)
        workspace.mkdir(parents=True, exist_ok=True)
        borrowed = borrowable(dependencies, top, tree)
        view = WorktreeView(
            str(tree), str(top), self._worktree.branch, borrowed, tuple(self._settings.env.items())
        )
        return replace(self._access, workspace=str(workspace), worktree=view)

    async def _command(self, argv: tuple[str, ...], confined: bool) -> None:
        # Unconfined, an installer would write through the links into the user's own dependencies.
        lent = self._dependencies if confined else ()
        while True:
            if _PIP_INSTALL.search(" ".join(argv)):
                await self._give_environments(set(self._dependencies).difference(lent), confined)
            access = (await asyncio.to_thread(self._inside, lent)).for_script()
            done = await run_confined(argv, access.workspace, access, seconds=SETUP_SECONDS, installing=True)
            if not (done.exit_code or done.timed_out):
                return
            # If the installer failed on a borrowed, read-only folder, retry without borrowing that one.
            output = done.stdout + done.stderr
            rest = tuple(name for name in lent if PurePath(name).name not in output)
            if rest == lent or not _CANNOT_WRITE.search(output):
                raise Refusal(SETUP_FAILED, _failure(argv, done))
            lent = rest

    async def _give_environments(self, names: Iterable[str], confined: bool) -> None:
        """Give the worktree its own virtual environments, or pip would install into the system's Python."""
        top, tree = self._provisions.top, self._tree.top
        for name in await asyncio.to_thread(borrowable, tuple(names), top, tree):
            if not (top / name / "pyvenv.cfg").exists():
                continue
            if confined:
                # The sandbox shows the copy at the original's path, which its scripts name.
                copy = asyncio.to_thread(
                    shutil.copytree, top / name, tree / name, symlinks=True, dirs_exist_ok=True
                )
                await see_through(copy)
            else:
                argv = (str(top / name / "bin/python"), "-I", "-m", "venv", str(tree / name))
                done = await run_command(argv, str(tree), seconds=SETUP_SECONDS)
                if done.exit_code or done.timed_out:
                    raise Refusal(SETUP_FAILED, _failure(argv, done))


def _failure(argv: tuple[str, ...], done: Finished) -> str:
    fate = f"exited with code {done.exit_code}" if done.started else "could not be started"
    if done.timed_out:
        fate = f"did not finish within {SETUP_SECONDS // 60} minutes"
    output = "\n".join(filter(None, (done.stdout.strip()[-1000:], done.stderr.strip()[-2000:])))
    return (
        f"The worktree's set-up failed: `{shlex.join(argv)}` {fate}. See worktree.setup.\n{output}".rstrip()
    )
