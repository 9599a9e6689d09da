"""Snapshots of the live checkout for tasks that only read: taken on the host, and laid out on each node."""

import asyncio
import itertools
import math
import os
import shutil
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgspec

from ....protocol.cluster.travel import Folder, WorkspaceSnapshot
from ....protocol.errors import Refusal
from ....protocol.turns import Access
from ....sandbox.checker.pool import Checker
from ....sandbox.files.search import Scope
from ....sandbox.files.survey import Survey
from ....sandbox.git.file_store import FileStore, create_verbatim_repository
from ....sandbox.git.plumbing import Git
from ....sandbox.processes.environment import command_environment
from .bundles import BundleCache, BundleStore
from .waiting import Recent, file_lock, in_thread

_SURVEY_SECONDS = 20
_SPARE_KILOBYTES = 16 * 1024
"""A repository of snapshots may grow to twice its first size, plus this."""


class SnapshotTaker:
    """The host's side, for one workspace and one set of rules on secret files.

    Snapshots go in a repository of their own. So the user's is not touched, and there need not be one.
    """

    def __init__(self, access: Access, checker: Checker, bundles: BundleStore, folder: Path) -> None:
        self._scope = msgspec.to_builtins(Scope(access, ".", "", command_environment()))
        self._top = os.path.realpath(access.workspace)
        self._checker, self._bundles, self._folder = checker, bundles, folder
        self._recent = Recent[WorkspaceSnapshot]()
        self._numbers = itertools.count(1)
        self._stamp, self._last = "", WorkspaceSnapshot(self._top, 0, None, False)
        self._store: FileStore | None = None
        self._stores, self._most_kilobytes = itertools.count(), math.inf

    async def take(self, max_age: float) -> WorkspaceSnapshot:
        return await self._recent.since(time.monotonic() - max_age, self._take)

    async def _take(self) -> WorkspaceSnapshot:
        try:
            found = await self._checker.call(
                "sandbox.files.survey:survey", self._scope, self._stamp, seconds=_SURVEY_SECONDS
            )
            survey = msgspec.convert(found, Survey)
            if survey.stamp != self._stamp:
                files = None if survey.names is None else await in_thread(self._write, survey.names)
                number = next(self._numbers)
                self._last = WorkspaceSnapshot(self._top, number, files, survey.whole, survey.loose_links)
                self._stamp = survey.stamp
        except Refusal:
            # A file changed while git read it, say. With no snapshot the host answers the tools' calls.
            return WorkspaceSnapshot(self._top, 0, None, False)
        return self._last

    def _write(self, names: tuple[str, ...]) -> Folder:
        if self._store and self._store.kilobytes() > self._most_kilobytes:
            # The host answers for a task whose snapshot goes before its node has fetched it.
            self._bundles.withdraw(self._store.git)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._store, self._most_kilobytes = None, math.inf
        # A new name makes it a new `Bundle.source`, which tells each node to start afresh too.
        self._store = self._store or FileStore(Path(self._top), self._folder / f"{next(self._stores)}.git")
        tree = self._store.write(names)
        if self._most_kilobytes == math.inf:
            self._most_kilobytes = 2 * self._store.kilobytes() + _SPARE_KILOBYTES
        return Folder(tree, self._bundles.offer(self._store.git, [tree]))


class SnapshotFolder:
    """A node's one copy of a workspace. Like the checkout itself, it changes between two calls of a tool."""

    def __init__(self, folder: Path, bundles: BundleCache) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._bundles = folder, bundles
        self._git = Git(folder / "files")
        self._entering = asyncio.Lock()
        self._failed = 0

    @asynccontextmanager
    async def holding(self, number: int, files: Folder) -> AsyncGenerator[Path | None]:
        """Give the folder with this snapshot or a later one. No worker changes it during the block.

        It gives None if the node cannot lay the snapshot out, as for lack of git or of space.
        """
        async with AsyncExitStack() as stack:
            # Everybody enters by this lock, so that a stream of readers cannot starve an update.
            async with self._entering, file_lock(self._folder / "entering"):
                if max(self._number(), self._failed) < number:
                    async with file_lock(self._folder / "reading"):
                        try:
                            await self._update(number, files)
                        except (Refusal, OSError):
                            self._failed = number
                await stack.enter_async_context(file_lock(self._folder / "reading", shared=True))
            yield self._git.top if self._number() >= number else None

    def _number(self) -> int:
        try:
            return int((self._folder / "number").read_text())
        except (FileNotFoundError, ValueError):
            return 0

    async def _update(self, number: int, files: Folder) -> None:
        await in_thread(self._switch_to, files.bundle.source)
        if not self._number():
            await in_thread(create_verbatim_repository, self._git)
        await self._bundles.fetch(self._git, files.bundle)
        # A worker that is killed here leaves the next one to do it again.
        (self._folder / "number").unlink(missing_ok=True)
        (self._git.top / ".git/index.lock").unlink(missing_ok=True)
        await in_thread(self._git.run, "read-tree", "--reset", "-u", files.tree)
        (self._folder / "number").write_text(str(number))

    def _switch_to(self, source: str) -> None:
        """Remove all that came from an earlier repository of the host's."""
        noted = self._folder / "source"
        if (earlier := noted.read_text() if noted.exists() else "") != source:
            (self._folder / "number").unlink(missing_ok=True)
            shutil.rmtree(self._git.top, ignore_errors=True)
            if earlier:
                self._bundles.remove(earlier)
            noted.write_text(source)
