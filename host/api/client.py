"""`connect` and `Client`: using a host from another process, over its control socket."""

import socket
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from ...protocol import control as c
from ...protocol.errors import BadInput, CallboardError, HostGone
from ...protocol.limits import MAX_SCRIPT_BYTES, MAX_VALUE_BYTES, MIB
from ...protocol.views.snapshot import Snapshot
from ...storage.environment import lost, store_id
from ...storage.reader import Reader
from .async_forms import off_loop
from .handle import RunHandle
from .host_api import HostApi, PathLike
from .socket_format import MAX_REQUEST_BYTES, Response, short_address, socket_path

_LOOK_AGAIN_SECONDS = 0.05
_LONGEST_LOOK_SECONDS = 0.5
_BRIEF_SECONDS = 3


class Client(HostApi):
    """Client of a host's control socket.

    Each request opens its own connection, so a client may be shared by threads, cross a fork, and outlive a
    host. Reads go straight to the store. A request raises `HostGone` if no host is running.
    """

    def __init__(self, root: Path, timeout: float | None = 120) -> None:
        super().__init__(root)
        self._timeout = timeout

    def request(self, request: c.Request) -> Any:
        if isinstance(request, c.ResumeRun | c.Rerun):
            self._vet_workspace(request.run_id if isinstance(request, c.ResumeRun) else request.target)
        # These return quickly, and a short timeout keeps the caller responsive to signals.
        brief = isinstance(request, c.AwaitEnd) or (
            isinstance(request, c.Steering) and request.action == "interrupt"
        )
        # Deleting many runs, or making many worktrees, can take a long time.
        long = isinstance(request, c.Prune | c.DeleteRun | c.ForkRun)
        timeout = _BRIEF_SECONDS if brief else self._timeout and self._timeout * (10 if long else 1)
        asked = msgspec.json.encode(request)
        # The host would drop the connection mid-request, which would look like a crash.
        if len(asked) >= MAX_REQUEST_BYTES:
            raise BadInput(
                "VALUE_TOO_LARGE",
                f"The request is too large. A script has a limit of {MAX_SCRIPT_BYTES // MIB} MiB, and any "
                f"other value of {MAX_VALUE_BYTES // MIB} MiB. Put the data in a file.",
            )
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(timeout)
                with short_address(socket_path(self.root)) as address:
                    connection.connect(address)
                connection.sendall(asked + b"\n")
                with connection.makefile("rb") as lines:
                    text = lines.readline()
        except (TimeoutError, BlockingIOError):
            message = f"The host of {self.root} did not answer in {timeout} s. Is its process suspended?"
            raise CallboardError("HOST_SILENT", message) from None
        except PermissionError:
            raise CallboardError(
                "NOT_OWNER", f"Only the user who runs the host of {self.root} may use it."
            ) from None
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            raise HostGone("NO_HOST", f"No Callboard host is running on {self.root}.") from None
        except ConnectionError:
            text = b""
        if not text.endswith(b"\n"):
            raise HostGone("HOST_LOST", f"The host of {self.root} went away before it answered.")
        response = msgspec.json.decode(text, type=Response)
        if response.failure:
            raise response.failure.error()
        return msgspec.json.decode(response.value, type=c.RESULTS[type(request)])

    def _vet_workspace(self, name: str) -> None:
        """Refuse if this process is in a copy of the run's workspace, which the host cannot detect."""
        try:
            run_id = self._reader.find(name)
        except BadInput:
            return
        self._reader.refuse_uncertain_workspace(run_id)

    def _handle(self, run_id: str) -> RunHandle:
        return _RemoteHandle(run_id, self._reader, self.request)

    def close(self) -> None:
        """Do nothing: there is no connection to close, and the host and its runs continue."""

    async def aclose(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class _RemoteHandle(RunHandle):
    def __init__(self, run_id: str, reader: Reader, call: Callable[[c.Request], Any]) -> None:
        super().__init__(run_id, reader, call)
        self._store = store_id(reader.root)

    def _over(self, seconds: float) -> bool:
        if self._store and self._store != store_id(self._reader.root):
            raise lost(self._reader.root)
        try:
            return self._call(c.AwaitEnd(self.id, seconds))
        except HostGone:
            # A host that is closing may still be ending the run.
            if self._reader.is_live(self.id) and self._reader.brief(self.id).status == "running":
                time.sleep(min(seconds, _LOOK_AGAIN_SECONDS))
                return False
            return True
        except CallboardError as error:
            if error.code != "HOST_SILENT":
                raise
            time.sleep(min(seconds, _LOOK_AGAIN_SECONDS))
            return False

    def _is_over(self) -> bool:
        return self._over(0)

    def _wait(self, timeout: float | None) -> Snapshot:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._over(max(0, min(1, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise self._timed_out(timeout)
        return self._stored(brief=False)

    def __await__(self) -> Generator[Any, None, Snapshot]:
        async def end() -> Snapshot:
            async for _ in self._achanges():
                pass
            return await off_loop(partial(self._stored, False))

        return end().__await__()

    def _changes(self) -> Iterator[None]:
        yield
        self._refuse_to_block()
        while not self._over(_LOOK_AGAIN_SECONDS):
            yield
        yield

    async def _achanges(self) -> AsyncGenerator[None]:
        import asyncio

        yield
        # Poll instead of blocking, so that a thousand waiters do not each occupy a thread.
        pause = _LOOK_AGAIN_SECONDS
        while not await off_loop(self._is_over):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_LOOK_SECONDS)
            yield
        yield


def connect(root: PathLike = ".callboard", *, wait: float = 0) -> Client:
    """Connect to the host of `root`, waiting up to `wait` seconds for one, or raise `HostGone`."""
    client = Client(Path(root).expanduser().resolve())
    deadline = time.monotonic() + wait
    while True:
        try:
            client.capacity()
        except HostGone:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_LOOK_AGAIN_SECONDS)
        else:
            return client


async def aconnect(root: PathLike = ".callboard", *, wait: float = 0) -> Client:
    """The async form of `connect`."""
    import asyncio

    deadline = time.monotonic() + wait
    while True:
        try:
            return await off_loop(partial(connect, root))
        except HostGone:
            if time.monotonic() >= deadline:
                raise
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
