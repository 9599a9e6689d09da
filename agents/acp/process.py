"""An outside agent's process, as a transport for the SDK's connection.

The SDK's own transport ends only the one process, outlives a killed host, and hides what it cannot parse.
"""

import asyncio
import json
import os
import signal
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from typing import cast

import msgspec

from ...protocol.base import Json
from ...protocol.provider_keys import hide_keys_in_bytes
from ...protocol.values import clip, well_formed
from ...sandbox.processes.run import ends, happens, lifeline
from .calls import table
from .launch import AcpLaunch

MAX_LINE_BYTES = 64 * 2**20
_MAX_BANNER_LINES = 20
_KEPT_STDERR_BYTES = 4000
_EXIT_SECONDS = 2.0
"""For an agent to save its session and exit, once its input has ended."""
_TERM_SECONDS = 0.6
_KILL_SECONDS = 2.0
_DRAIN_SECONDS = 0.3


class AgentProcess(asyncio.SubprocessProtocol):
    _stdin: asyncio.WriteTransport

    def __init__(self) -> None:
        self.fault: str | None = None
        """How the agent broke the protocol, if it did."""
        self.exit_code: int | None = None
        """Set only if the process exited by itself."""
        self.hurry = asyncio.Event()
        """Set it to end the process without waiting for it to exit."""
        self._incoming = asyncio.Queue[dict[str, Json] | None]()
        self._line = bytearray()
        self._said_besides = b""
        self._banner_lines_left = _MAX_BANNER_LINES
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()

    @property
    def last_words(self) -> str:
        lines = self._said_besides.decode(errors="replace").strip().splitlines()
        return " ".join(" ".join(lines[-8:]).split())[-800:]

    @asynccontextmanager
    async def running(self, launch: AcpLaunch) -> AsyncGenerator[None]:
        """Run the agent for the block, after which its process group is gone. Do not cancel this."""
        async with lifeline() as watchdog:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *launch.argv, cwd=launch.cwd, env=launch.env, start_new_session=True
            )
            self._stdin = cast("asyncio.WriteTransport", process.get_pipe_transport(0))
            try:
                os.write(watchdog, b"%d\n" % process.get_pid())
                yield
            finally:
                await self._end(process)

    async def _end(self, process: asyncio.SubprocessTransport) -> None:
        self._stdin.close()
        await happens(self.hurry, _EXIT_SECONDS)
        self.exit_code = process.get_returncode()
        if not await ends(process.get_pid(), signal.SIGTERM, _TERM_SECONDS):
            await ends(process.get_pid(), signal.SIGKILL, _KILL_SECONDS)
        await happens(self._exited, _KILL_SECONDS)
        await happens(self._drained, _DRAIN_SECONDS)
        process.close()

    async def send(self, message: dict[str, Json]) -> None:
        # If the process has exited, `receive` reports that.
        if not self._stdin.is_closing():
            self._stdin.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> dict[str, Json] | None:
        return await self._incoming.get()

    async def close(self) -> None:
        self._stdin.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._keep(data)
        elif not self.fault:
            *ends_of_lines, rest = data.split(b"\n")
            for end in ends_of_lines:
                line, self._line = self._line + end, bytearray()
                if line.strip() and not self.fault:
                    self._hear(bytes(line))
            self._line += rest
            if len(self._line) > MAX_LINE_BYTES:
                self._line.clear()
                self._break(f"sent a message of more than {MAX_LINE_BYTES // 2**20} MiB")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._incoming.put_nowait(None)

    def process_exited(self) -> None:
        self._exited.set()
        self.hurry.set()
        # Wait briefly: its last message may still be in the pipe, which a subprocess may hold open.
        asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._incoming.put_nowait, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def _hear(self, line: bytes) -> None:
        message = _decode(line)
        if message.get("jsonrpc") == "2.0" and isinstance(message.get("error", {}), dict):
            self._banner_lines_left = 0
            self._incoming.put_nowait(message)
        elif self._banner_lines_left:
            # Launchers and shell profiles print before the agent proper begins.
            self._banner_lines_left -= 1
            self._keep(line + b"\n")
        else:
            self._break(
                f"wrote something that is not ACP: {clip(line[:800].decode(errors='replace'), 200)!r}"
            )

    def _keep(self, data: bytes) -> None:
        self._said_besides = hide_keys_in_bytes(self._said_besides + data)[-_KEPT_STDERR_BYTES:]

    def _break(self, fault: str) -> None:
        self.fault = fault
        self.hurry.set()
        self._incoming.put_nowait(None)


def _decode(line: bytes) -> dict[str, Json]:
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return table(msgspec.json.decode(line))
    # JavaScript cuts text in the middle of a surrogate pair, which msgspec refuses.
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        loose = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        return table(msgspec.json.decode(well_formed(loose)))
    return {}
