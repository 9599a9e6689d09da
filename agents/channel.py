"""Carries messages between a running turn and its Child actor. It is used only on the I/O loop."""

import asyncio
from collections.abc import Callable, Iterable

from ..protocol.turns import Report, RequestWanted, Said


class Channel:
    def __init__(self, report: Callable[[Report], None], steers: Iterable[str]) -> None:
        self.report = report
        self.steers = list(steers)
        """Steering messages (from `send`) that are not in the conversation yet."""
        self._unrecorded = 0
        self._all_recorded = asyncio.Event()
        self._grant: asyncio.Future[None] | None = None

    def ask(self, wanted: RequestWanted) -> asyncio.Future[None]:
        """Ask the run to allow a request. The future is done once it does."""
        self._grant = asyncio.get_running_loop().create_future()
        self.report(wanted)
        return self._grant

    def proceed(self) -> None:
        if self._grant and not self._grant.done():
            self._grant.set_result(None)

    def say(self, said: Said) -> None:
        self._unrecorded += 1
        self._all_recorded.clear()
        self.report(said)

    def confirm(self) -> None:
        self._unrecorded -= 1
        if not self._unrecorded:
            self._all_recorded.set()

    async def recorded(self) -> None:
        """Wait until everything said so far is durable."""
        if self._unrecorded:
            await self._all_recorded.wait()
