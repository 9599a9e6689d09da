"""A worker's runtime: it greets its host, wires up what children need, and keeps its lease."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ....actors.io_loop import IoLoop
from ....actors.shared_thread import SharedThread
from ....actors.wiring import ChildWiring
from ....agents.model.agent import ModelAgent
from ....agents.project.instruction_files import read_instructions
from ....agents.tools.toolbox import standard_tools
from ....protocol.cluster import messages as c
from ....protocol.cluster.link import WorkerLink
from ....protocol.errors import Refusal
from ....protocol.ports import Tool
from ....protocol.provider_keys import hide_keys
from ....protocol.tasks import Setup
from ....protocol.turns import Report, Turn
from ....sandbox.checker.pool import Checker
from ....sandbox.processes import open_files, process_locks
from ....sandbox.working_copy.setup import WorkingCopies
from ..connection import Connection
from ..environment import adopt_environment
from ..gate import RemoteGate
from ..identity import own_build
from ..mcp import HostMcpServers
from ..process import framed, read_packets
from ..travel.workspaces import TravellingWorkspaces
from ..validators import relayed_validators
from ..web import relayed_web_tools
from .children import HostedChildren, why_unconfined
from .folders import Folders
from .visits import SharedDisk, Workspaces

_TICK_SECONDS = 0.4


def serve(incoming: int, outgoing: int, folders: Folders, renew: Callable[[float], None]) -> NoReturn:
    """Serve the host on these pipes until it hangs up. `renew` tells the guardian when the lease ends."""
    open_files.raise_limit()
    own_build()
    io = IoLoop()
    try:
        io.submit(_Worker(io, folders, renew).serve(incoming, outgoing)).result()
    except BaseException as error:
        _exit(f"it failed: {error!r}")
    _exit("its host hung up")


def _exit(reason: str) -> NoReturn:
    """End at once, as a killed host would. The guardian clears up."""
    with suppress(OSError):
        print(hide_keys(reason), file=sys.stderr, flush=True)
    os._exit(1)


class _Worker:
    def __init__(self, io: IoLoop, folders: Folders, renew: Callable[[float], None]) -> None:
        self._io, self._folders, self._renew = io, folders, renew
        self._link = WorkerLink(time.monotonic())
        self._children: HostedChildren | None = None
        self._preloading: asyncio.Task[None] | None = None

    async def serve(self, incoming: int, outgoing: int) -> None:
        loop, reader = self._io.loop, asyncio.StreamReader(2**20)
        await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(incoming, "rb", 0)
        )
        writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(outgoing, "wb", 0))
        peer = Connection(self._link, lambda packet: writer.write(framed(packet)), _exit)
        peer.serve(c.WELCOME, lambda welcome: self._wire_up(peer, welcome))
        peer.notify(c.HELLO, own_build())

        def receive(packet: bytes) -> None:
            before = self._link.deadline
            peer.receive(packet)
            # The first echo shortens the deadline, and the guardian must know that before any work begins.
            if self._link.deadline < before:
                self._renew(self._link.deadline)

        reading = asyncio.create_task(read_packets(reader, receive))
        while not (await asyncio.wait([reading], timeout=_TICK_SECONDS))[0]:
            self._renew(self._link.deadline)
            if self._children:
                self._children.describe()
            peer.flush()
        await reading

    async def _wire_up(self, peer: Connection, welcome: c.Welcome) -> c.Ready:
        adopt_environment(welcome)
        process_locks.open_lock_file(Path(welcome.lock_file or self._folders.node / "locks"))
        settings, loop, checker = welcome.settings, self._io.loop, Checker()
        unconfined = await asyncio.to_thread(why_unconfined, settings.commands, welcome.confined)
        children = self._children = HostedChildren(peer, welcome, unconfined)
        servers = HostMcpServers(peer, welcome.has_mcp_servers, children.number_of)
        workspaces: Workspaces = SharedDisk()
        tools, working_copies = standard_tools(checker), WorkingCopies()
        instructions = read_instructions
        if not welcome.shares_disk:
            workspaces = travel = TravellingWorkspaces(peer, self._folders.node, self._folders.own)
            tools, working_copies = travel.tools(tools), travel.working_copies
            instructions = travel.instructions

        async def relayed_tools(turn: Turn, report: Callable[[Report], None]) -> Sequence[Tool]:
            return [
                *relayed_web_tools(peer, children.number_of(turn)),
                *await servers.tools_for(turn, report),
            ]

        models = ModelAgent(tools, loop, settings, relayed_tools, RemoteGate(peer), instructions)
        wiring = ChildWiring(
            settings=settings,
            shared_thread=SharedThread(),
            io=self._io,
            checker=checker,
            agents={"model": models},
            validators=relayed_validators(peer),
            working_copies=working_copies,
        )
        children.serve(wiring, workspaces)
        if settings.model:
            self._preloading = asyncio.create_task(_preload(models, settings.model))
        return c.Ready(os.getpid(), unconfined)


async def _preload(models: ModelAgent, model: str) -> None:
    """Load the model's libraries while the host loads its own. A task that needs it reports any fault."""
    with suppress(Refusal):
        await models.vet(Setup("model", model=model, tools=()))
