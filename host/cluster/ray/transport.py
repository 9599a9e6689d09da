"""The host's side of the transport on Ray: it runs the driver, and another when the cluster is gone."""

import asyncio
import os
import re
from collections.abc import Callable
from importlib.util import find_spec

from ....protocol.cluster.transport import Gone, Joined, Left, NodeLeft, NodeUnfit, Received, TransportEvent
from ....protocol.errors import BadInput
from ..process import read_packets
from .launch import DriverProcess, running_driver
from .wire import (
    FROM_DRIVER,
    LOCAL,
    ConnectFailed,
    Connecting,
    Disconnect,
    DropWorker,
    HeadAnswered,
    HeadFound,
    SendPacket,
    ToDriver,
    WorkersStarted,
    encoded,
)

_LAUNCH_SECONDS = 60
_ANSWER_SECONDS = 10
_RECONNECT_SECONDS = 5

_HOST_AND_PORT = re.compile(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\da-fA-F:.]+\]):(\d{1,5})", re.ASCII)


class RayTransport:
    def __init__(self, address: str) -> None:
        self._address = address
        self._driver: DriverProcess | None = None
        self._running: asyncio.Task[None] | None = None
        self._connected = False
        self._closing = False
        self._seconds_left = 0
        self._if_silent = ""

    async def start(self, report: Callable[[TransportEvent], None]) -> None:
        self._address = _checked(self._address)
        if (found := find_spec("ray")) is None or found.origin is None:  # A mere folder has no origin.
            raise BadInput("MISSING_PACKAGE", "Ray is not installed. Run pip install 'callboard[ray]'")
        self._report = report
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._running = asyncio.create_task(self._stay_connected())
        await asyncio.wait([self._started, self._running], return_when=asyncio.FIRST_COMPLETED)
        if not self._started.done():
            self._running.result()

    def send(self, worker: str, packet: bytes) -> None:
        self._tell(SendPacket(worker, packet))

    def drop(self, worker: str, replace: bool) -> None:
        self._tell(DropWorker(worker, replace))

    async def close(self) -> None:
        if self._running is None:
            return
        self._closing = True
        if self._connected:
            self._tell(Disconnect())
        else:
            self._running.cancel()
        await asyncio.gather(self._running, return_exceptions=True)

    def _tell(self, message: ToDriver) -> None:
        if self._driver and not self._driver.writer.is_closing():
            self._driver.writer.write(encoded(message))

    async def _stay_connected(self) -> None:
        """Raises if the first connection fails. After that, a failure is reported, and it tries again."""
        last: str | None = None
        while True:
            failure = await self._run_driver()
            was_connected, self._connected = self._connected, False
            if self._closing:
                return
            if not self._started.done():
                raise failure
            if was_connected or failure.message != last:
                last = failure.message
                self._report(Gone(last))
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _run_driver(self) -> BadInput:
        """Run one driver to its end, and return why it ended."""
        self._expect(_LAUNCH_SECONDS, f"Ray did not start within {_LAUNCH_SECONDS} s.")
        try:
            async with running_driver(self._address) as driver:
                self._driver = driver
                listening = asyncio.create_task(self._listen(driver))
                try:
                    # Counted, so that time in which the host was suspended is not held against Ray.
                    while self._seconds_left > 0:
                        self._seconds_left -= 1
                        if (await asyncio.wait([listening], timeout=1))[0]:
                            return listening.result()
                    return BadInput("RAY_UNREACHABLE", self._if_silent)
                finally:
                    self._driver = None
                    listening.cancel()
        except OSError as error:
            return BadInput("RAY_FAILED", f"Ray's driver could not be started: {error}.")

    def _expect(self, seconds: int, if_silent: str) -> None:
        self._seconds_left, self._if_silent = seconds, if_silent

    async def _listen(self, driver: DriverProcess) -> BadInput:
        try:
            await read_packets(driver.reader, self._take)
        except BadInput as failure:
            return failure
        words = driver.last_words()
        return BadInput("RAY_FAILED", f"Ray's driver process ended{f': {words}' if words else '.'}")

    def _take(self, data: bytes) -> None:
        match message := FROM_DRIVER.decode(data):
            case Received() | Joined() | Left() | NodeUnfit() | NodeLeft():
                self._report(message)
            case HeadAnswered():
                self._connected = True
                self._expect(_ANSWER_SECONDS, f"The Ray head has not answered for {_ANSWER_SECONDS} s.")
            case Connecting(address):
                self._expect(
                    _ANSWER_SECONDS,
                    f"The Ray head at {address} did not answer within {_ANSWER_SECONDS} s. Check that this is"
                    " the address that `ray start --head` printed.",
                )
            case HeadFound():
                self._expect(_LAUNCH_SECONDS, f"Ray did not connect within {_LAUNCH_SECONDS} s.")
            case WorkersStarted():
                if not self._started.done():
                    self._started.set_result(None)
            case ConnectFailed(code, reason):
                raise BadInput(code, reason)


def _checked(address: str) -> str:
    """`local`, `auto` or HOST:PORT, with RAY_ADDRESS in the place of `auto` if it is set."""
    named = f"The Ray address {address!r}"
    if address == "auto" and (given := os.environ.get("RAY_ADDRESS", "").strip()):
        address, named = given, f"RAY_ADDRESS ({given!r})"
    found = _HOST_AND_PORT.fullmatch(address)
    if address in ("auto", LOCAL) or (found and 0 < int(found[1]) < 65_536):
        return address
    if address.startswith("ray://"):
        raise BadInput(
            "RAY_BAD_ADDRESS",
            f"{named} is for Ray Client, which is not supported. Run Callboard on a node of the cluster,"
            " with the head's HOST:PORT or `auto`.",
        )
    raise BadInput("RAY_BAD_ADDRESS", f"{named} is not `auto`, `local` or HOST:PORT, such as 10.0.0.1:6379.")
