"""What every task on a worker without the host's disk has: long outputs to send home, and to read there."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ....protocol.base import Json
from ....protocol.cluster.calls import Peer
from ....protocol.cluster.messages import FromOwner, ToOwner
from ....protocol.cluster.travel import (
    CHUNK_BYTES,
    READ_INSTRUCTIONS,
    READ_ON_HOST,
    UPLOAD,
    HostRead,
    InstructionsWanted,
    Upload,
)
from ....protocol.messages import Assignment, ChildEnded, ChildReported
from ....protocol.ports import Tool
from ....protocol.turns import Access, FolderInstructions, Said
from ....sandbox.files.long_outputs import output_file
from .waiting import in_thread

READ_TOOLS = frozenset(("read", "list", "search", "skill"))
_OUTPUT_NAME = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Arrival:
    """A child that has come to this worker."""

    peer: Peer
    child: int
    folder: Path
    """Its own, and removed when it ends."""
    hidden: Path
    """The node's folder, which stands in for the data root."""
    leave: Callable[[], object]

    @property
    def outputs(self) -> Path:
        return self.folder / "outputs"


class TravelVisit:
    def __init__(self, arrival: Arrival, assignment: Assignment, access: Access) -> None:
        self._arrival, self._peer, self._child = arrival, arrival.peer, arrival.child
        access = replace(access, outputs=str(arrival.outputs), data_root=str(arrival.hidden))
        self.assignment = replace(assignment, turn=replace(assignment.turn, access=access))
        self._sent_outputs: set[str] = set()

    def incoming(self, message: FromOwner) -> FromOwner:
        return message

    async def outgoing(self, message: ToOwner) -> Sequence[ToOwner]:
        reports_entry = isinstance(message, ChildReported) and isinstance(message.report, Said)
        if reports_entry or isinstance(message, ChildEnded):
            for name in self._new_outputs():
                await self._upload(self._arrival.outputs / name, name)
                self._sent_outputs.add(name)
        return (message,)

    async def cut_short(self, end: ChildEnded) -> ChildEnded:
        return end

    def _new_outputs(self) -> set[str]:
        try:
            return set(filter(_OUTPUT_NAME.fullmatch, os.listdir(self._arrival.outputs))) - self._sent_outputs
        except FileNotFoundError:
            return set()

    async def _upload(self, path: Path, output: str | None = None) -> None:
        with path.open("rb") as file:
            while data := file.read(CHUNK_BYTES):
                await self._peer.call(UPLOAD, Upload(self._child, output, file.tell() - len(data), data))

    async def read(self, tool: Tool, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        """Carry out a call of `read`, `list` or `search`."""
        kept = output_file(access, str(arguments.get("path")))
        if kept and not await in_thread(os.path.exists, kept):
            return await self.read_on_host(tool, arguments)
        return await tool.call(arguments, access)

    async def read_on_host(self, tool: Tool, arguments: dict[str, Json]) -> dict[str, Json]:
        return await self._peer.call(READ_ON_HOST, HostRead(self._child, tool.name, arguments))

    async def instructions_on_host(self, folder: str) -> FolderInstructions:
        return await self._peer.call(READ_INSTRUCTIONS, InstructionsWanted(self._child, folder))

    async def close(self) -> None:
        self._arrival.leave()
        if self._arrival.folder.exists():
            await in_thread(shutil.rmtree, self._arrival.folder, ignore_errors=True)
