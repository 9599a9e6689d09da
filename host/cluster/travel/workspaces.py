"""The `Workspaces` of a worker without the host's disk, with the tools and worktrees that go with them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path

from ....agents.project.instruction_files import read_instructions
from ....protocol.base import Json, Permission
from ....protocol.cluster.calls import Peer
from ....protocol.cluster.travel import WorkspaceSnapshot
from ....protocol.messages import Assignment
from ....protocol.ports import Tool
from ....protocol.settings import WorktreeSettings
from ....protocol.tasks import WorktreePath
from ....protocol.turns import Access, FolderInstructions, Turn
from ....sandbox.files.readable import is_elsewhere
from ....sandbox.working_copy.setup import WorkingCopies, WorkingCopy
from .bundles import BundleCache
from .mirror import Mirror
from .reading_visit import ReadingVisit
from .snapshots import SnapshotFolder
from .visit import READ_TOOLS, Arrival, TravelVisit
from .waiting import Recent, name_for
from .worktree_visit import WorktreeVisit

_INSTRUCTIONS_SECONDS = 1


class TravellingWorkspaces:
    def __init__(self, peer: Peer, node: Path, own: Path) -> None:
        self._peer, self._node, self._own = peer, node.resolve(), own.resolve()
        (self._own / "tasks").mkdir(exist_ok=True)
        self._bundles = BundleCache(peer, self._node / "bundles")
        self._visits: dict[str | None, TravelVisit] = {}
        """By `Access.outputs`, which is all that a tool's call tells of its task."""
        self._mirror = cache(self._new_mirror)
        self._snapshot_folder = cache(self._new_snapshot_folder)
        self._snapshots = defaultdict[str, Recent[WorkspaceSnapshot]](Recent)
        self._instructions = lru_cache(1024)(_instructions_of)
        self.working_copies = WorkingCopies(self._open_worktree)

    def _new_mirror(self, name: str) -> Mirror:
        return Mirror(self._own / "projects" / name, self._bundles)

    def _new_snapshot_folder(self, name: str) -> SnapshotFolder:
        return SnapshotFolder(self._node / "snapshots" / name, self._bundles)

    async def open(self, child: int, assignment: Assignment) -> TravelVisit:
        folder, access = self._own / "tasks" / str(child), assignment.turn.access
        arrival = Arrival(self._peer, child, folder, self._node, lambda: self._visits.pop(key, None))
        key = str(arrival.outputs)
        if place := assignment.place:
            mirror = self._mirror(name_for(access.workspace))
            visit = WorktreeVisit(arrival, assignment, place, mirror, self._bundles)
        else:
            name = name_for(access.workspace, access.secrets, access.deny)
            visit = ReadingVisit(arrival, assignment, self._snapshots[name], self._snapshot_folder(name))
        self._visits[key] = visit
        return visit

    async def instructions(self, turn: Turn, folders: Sequence[str]) -> Sequence[FolderInstructions]:
        """A worktree has its own. Only the host has those of the live checkout, and a review's base."""
        visit = self._visits[turn.access.outputs]
        if isinstance(visit, WorktreeVisit) and not turn.access.base:
            return await read_instructions(turn, folders)
        since = time.monotonic() - _INSTRUCTIONS_SECONDS
        return [
            await self._instructions(turn.run_id, each).since(
                since, partial(visit.instructions_on_host, each)
            )
            for each in folders
        ]

    async def _open_worktree(
        self, access: Access, _: WorktreePath, settings: WorktreeSettings
    ) -> WorkingCopy:
        visit = self._visits[access.outputs]
        assert isinstance(visit, WorktreeVisit)
        return await visit.open_worktree(access, settings)

    def tools(self, standard: Iterable[Tool]) -> tuple[Tool, ...]:
        """The standard tools, of which those that read leave it to the task's visit where to look."""
        return tuple(_ReadTool(tool, self._visits) if tool.name in READ_TOOLS else tool for tool in standard)


def _instructions_of(_run_id: str, _folder: str) -> Recent[FolderInstructions]:
    return Recent()


class _ReadTool:
    def __init__(self, tool: Tool, visits: dict[str | None, TravelVisit]) -> None:
        self._tool, self._visits = tool, visits
        self.name, self.description, self.parameters = tool.name, tool.description, tool.parameters
        self.needs: Permission = tool.needs

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        visit = self._visits[access.outputs]
        if self.name == "skill" or is_elsewhere(access, str(arguments.get("path"))):
            return await visit.read_on_host(self._tool, arguments)
        return await visit.read(self._tool, arguments, access)
