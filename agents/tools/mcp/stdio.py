"""An MCP server as a child process.

The SDK's own transport leaves a server's children running if the server itself exits, and does not say
when it has.
"""

import asyncio
import os
import signal
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from typing import cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from ....protocol.provider_keys import hide_keys_in_bytes
from ....protocol.settings import McpServer
from ....sandbox.processes.environment import command_environment

_MAX_LINE_BYTES = 64 * 2**20
_KEPT_STDERR_BYTES = 2000
_EXIT_SECONDS = 1.0
"""For a server to exit after its input ends, and again after SIGTERM."""


class ServerProcess(asyncio.SubprocessProtocol):
    def __init__(self, ended: Callable[[], None]) -> None:
        self._ended = ended
        self._line = bytearray()
        self._stderr = b""
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()
        self._heard, self._incoming = anyio.create_memory_object_stream[SessionMessage | Exception](2**31)

    @property
    def last_words(self) -> str:
        return " ".join(" ".join(self._stderr.decode(errors="replace").strip().splitlines()[-3:]).split())

    @asynccontextmanager
    async def run(
        self, config: McpServer, workspace: str
    ) -> AsyncGenerator[
        tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]
    ]:
        outgoing, to_write = anyio.create_memory_object_stream[SessionMessage](0)
        with self._heard, self._incoming, outgoing, to_write:
            spawning = asyncio.create_task(
                asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    config.command or "",
                    *config.args,
                    cwd=workspace,
                    env=command_environment() | config.env,
                    start_new_session=True,
                )
            )
            with anyio.CancelScope(shield=True):
                await asyncio.wait([spawning])
            process, _ = spawning.result()
            stdin = cast("asyncio.WriteTransport", process.get_pipe_transport(0))
            writing = asyncio.create_task(_write(to_write, stdin))
            try:
                yield self._incoming, outgoing
            finally:
                writing.cancel()
                with anyio.CancelScope(shield=True):
                    stdin.close()
                    await self._stop(process)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = hide_keys_in_bytes(self._stderr + data)[-_KEPT_STDERR_BYTES:]
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            # Servers do print banners and logs on stdout.
            with suppress(ValueError, anyio.ClosedResourceError, anyio.BrokenResourceError):
                message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                self._heard.send_nowait(SessionMessage(message))
        self._line += rest
        if len(self._line) > _MAX_LINE_BYTES:
            self._line.clear()
            self._stderr = b"It sent a message that is too large."
            self._ended()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._ended()

    def process_exited(self) -> None:
        self._exited.set()
        self._ended()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    async def _stop(self, process: asyncio.SubprocessTransport) -> None:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with anyio.move_on_after(_EXIT_SECONDS):
                await self._exited.wait()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), ending)
        with anyio.move_on_after(_EXIT_SECONDS):
            await self._drained.wait()
        process.close()


async def _write(messages: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport) -> None:
    with suppress(anyio.ClosedResourceError):
        async for each in messages:
            if not stdin.is_closing():
                stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
