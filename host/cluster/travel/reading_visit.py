"""A task that only reads the live checkout, on a worker without the host's disk.

It reads a snapshot, which is taken when it first uses a tool. The host answers for any path that is not in
there, such as an ignored or a secret file, so the task sees what it would see on the host.
"""

import os
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from ....protocol.base import Json
from ....protocol.cluster.messages import FromOwner, ToOwner
from ....protocol.cluster.travel import TAKE_SNAPSHOT, SnapshotWanted, WorkspaceSnapshot
from ....protocol.errors import Refusal
from ....protocol.messages import Assignment, ChildReported, ConfigFilesSeen
from ....protocol.ports import Tool
from ....protocol.turns import Access, Steer, WorktreeView
from ....sandbox.files.long_outputs import output_file
from ....sandbox.files.paths import Bounds
from .snapshots import SnapshotFolder
from .visit import Arrival, TravelVisit
from .waiting import Recent


class ReadingVisit(TravelVisit):
    def __init__(
        self,
        arrival: Arrival,
        assignment: Assignment,
        snapshots: Recent[WorkspaceSnapshot],
        folder: SnapshotFolder,
    ) -> None:
        super().__init__(arrival, assignment, assignment.turn.access)
        self._snapshots, self._folder = snapshots, folder
        self._since = time.monotonic()
        """It must see all that was written before this moment."""

    def incoming(self, message: FromOwner) -> FromOwner:
        if isinstance(message, Steer):
            self._since = time.monotonic()
        return message

    async def outgoing(self, message: ToOwner) -> Sequence[ToOwner]:
        if isinstance(message, ChildReported) and isinstance(message.report, ConfigFilesSeen):
            # The Child looked at this node's disk, and the task has written nothing.
            return ()
        return await super().outgoing(message)

    async def read(self, tool: Tool, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        path = str(arguments.get("path") or ".")
        if output_file(access, path):
            return await super().read(tool, arguments, access)
        # In a team, each step may bring news of a file, and a snapshot for each would cost the host more.
        if not self.assignment.turn.role:
            snapshot = await self._snapshots.since(self._since, partial(self._ask_host, self._since))
            if snapshot.files and snapshot.serves(tool.name):
                async with self._folder.holding(snapshot.number, snapshot.files) as top:
                    if top and _holds(inside := _within(access, str(top), snapshot.top), path):
                        return await tool.call(arguments, inside)
        return await self.read_on_host(tool, arguments)

    async def _ask_host(self, since: float) -> WorkspaceSnapshot:
        return await self._peer.call(TAKE_SNAPSHOT, SnapshotWanted(self._child, time.monotonic() - since))


def _within(access: Access, folder: str, shown: str) -> Access:
    return replace(access, workspace=folder, worktree=WorktreeView(folder, shown, ""))


def _holds(snapshot: Access, path: str) -> bool:
    bounds = Bounds(snapshot)
    try:
        real = bounds.resolve(path)
    except Refusal:
        return False
    return os.path.exists(real) and bounds.relative(real).partition("/")[0] != ".git"
