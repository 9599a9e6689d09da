"""The Ray actor that starts one worker process on its node, and passes packets to and from it.

The driver sends this module by value, so that it also runs on a node without Callboard, and can say so. At
the top it may therefore import only the standard library.
"""

import asyncio
import os
import signal
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeAlias

Installed: TypeAlias = Literal["yes", "no", "another version"]

_LINGER_SECONDS = 30


class Relay:
    """Ray stores a constructor's arguments in the GCS, so it takes none."""

    def __init__(self) -> None:
        self._packets: list[bytes] = []
        self._exit_reason: str | None = None
        self._news = asyncio.Event()

    async def start(self, session: str) -> Installed:
        """Start the worker, if Callboard is installed here."""
        if find_spec("callboard") is None:
            return "no"
        try:
            if TYPE_CHECKING:
                from ..process import WorkerProcess
            else:
                # By its full name, which a type checker cannot resolve in this repository's layout.
                from callboard.host.cluster.process import WorkerProcess
        except ImportError:
            return "another version"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        # Ray blocks this signal, and every command that the worker runs would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        self._process = await WorkerProcess.start(session, self._received, self._exited, environment)
        return "yes"

    async def send(self, packets: list[bytes]) -> None:
        for packet in packets:
            self._process.send(packet)

    async def poll(self) -> tuple[list[bytes], str | None]:
        """Wait for news: the worker's packets since the last call, and why it exited if it has."""
        await self._news.wait()
        if self._exit_reason is None:
            self._news.clear()
        packets, self._packets = self._packets, []
        return packets, self._exit_reason

    async def stop(self) -> None:
        await self._process.stop()

    def _received(self, packet: bytes) -> None:
        self._packets.append(packet)
        self._news.set()

    def _exited(self, reason: str) -> None:
        self._exit_reason = reason
        self._news.set()
        # On a node that is cut off or has lost its raylet, nobody else would end this process.
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, os._exit, 0)
