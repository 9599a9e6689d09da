"""Work on untrusted input (scripts, schemas, regexes) in a small pool of processes that can be killed."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import deque

import msgspec
from msgspec import UNSET

from ...protocol.base import Data, Json
from ...protocol.errors import CallboardError, Refusal
from ...protocol.limits import MAX_SCRIPT_BYTES, MAX_VALUE_BYTES
from ...protocol.scripts import Inspection
from . import process as checker_process
from .process import HEADER, frame

MAX_PROCESSES = 4
PATIENCE = 0.25
"""Seconds that a call waits for a busy process before another is started."""
IMPORT_PATIENCE = 5.0
"""The same wait while a process is importing, since a new one would have to import too."""
WALL_SECONDS = 30.0
"""A call's wall-clock limit is this plus ten times its CPU limit, for a process stuck without using CPU."""
SCHEMA_SECONDS = 5.0
LINT_SECONDS = 30.0
_CHARS_PER_SECOND = 250_000
"""A large answer gets more time to be validated, at this rate."""


class Valid(Data, frozen=True):
    value: Json


class Invalid(Data, frozen=True):
    reason: str
    """What is wrong and where, written so that a model can repair its answer."""
    faults: str | None = None
    """The places where the value does not fit its schema, one a line, if that is the reason."""


class Checker:
    """Runs functions of this package in other processes, started when first needed. Use it from one loop."""

    def __init__(self) -> None:
        self._processes: set[_CheckerProcess] = set()
        self._idle: list[_CheckerProcess] = []
        self._waiting: deque[tuple[float, asyncio.Future[_CheckerProcess]]] = deque()
        self._grow_after = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._drained = asyncio.Event()

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self._processes)

    async def call(self, function: str, *arguments: Json, seconds: float, what: str = "The check") -> Json:
        """Run a function such as "sandbox.schemas.validate:validate" for at most `seconds` of CPU time.

        Its `CallboardError` is raised here. If it overruns or crashes, the `Refusal` starts with `what`.
        """
        request = _request(function, arguments, seconds, what)
        wall = WALL_SECONDS + 10 * seconds
        while True:
            process = await self._acquire()
            reusable = False
            try:
                async with asyncio.timeout(wall):
                    reply = await self._exchange(process, function.partition(":")[0], request)
                if reply is None:
                    continue
                reusable = reply[0] != "crash"
                return _outcome(reply, what)
            except TimeoutError:
                raise Refusal("CHECK_TIMEOUT", f"{what} did not end within {wall:g} s.") from None
            except (OSError, EOFError):
                raise (_closed() if self._closed else _death(process.kill(), seconds, what)) from None
            finally:
                self._release(process, reusable)

    async def inspect(self, text: str, file: str, path: str | None = None) -> Inspection:
        """Lint a script and read its `meta`, without running any of it."""
        # One character past the limit is enough to be refused.
        text = text[: MAX_SCRIPT_BYTES + 1]
        module = "lint.python" if file.endswith(".py") else "lint.javascript"
        found = await self.call(
            f"sandbox.{module}:inspect_as_json",
            text,
            file,
            path,
            seconds=LINT_SECONDS,
            what=f"Reading {file}",
        )
        return msgspec.convert(found, Inspection)

    async def check_schema(self, schema: Json) -> None:
        """Raise `Refusal` with the code BAD_SCHEMA unless values can be validated against `schema`."""
        try:
            await self.call(
                "sandbox.schemas.validate:check", schema, seconds=SCHEMA_SECONDS, what="Checking the schema"
            )
        except _Unsendable as error:
            raise Refusal("BAD_SCHEMA", f"The schema {error.problem}.") from None

    async def validate(self, schema: Json, text: str, data: Json = UNSET) -> Valid | Invalid:
        """Validate `data` or, without it, the JSON that `text` holds."""
        text = text[: MAX_VALUE_BYTES + 1]
        function, answer = ("validate", text) if data is UNSET else ("validate_data", data)
        try:
            verdict = await self.call(
                f"sandbox.schemas.validate:{function}",
                schema,
                answer,
                seconds=SCHEMA_SECONDS + len(text) // _CHARS_PER_SECOND,
                what="Validating the answer against its schema",
            )
        except _Unsendable as error:
            return Invalid(f"The answer {error.problem}.")
        return Valid(verdict["value"]) if "value" in verdict else Invalid(**verdict)

    async def placeholder(self, schema: Json) -> Json:
        """Make up data that fits `schema`, or raise `Refusal` with the code NO_PLACEHOLDER."""
        return await self.call(
            "sandbox.schemas.placeholders:placeholder",
            schema,
            seconds=SCHEMA_SECONDS,
            what="Making rehearsal data",
        )

    async def close(self) -> None:
        """Kill and reap every process. Calls in progress and later ones are refused."""
        self._closed = True
        for process in self._processes:
            process.kill()
        while self._idle:
            self._release(self._idle.pop(), reusable=False)
        self._dispatch()
        if self._processes:
            await self._drained.wait()

    async def _exchange(self, process: "_CheckerProcess", module: str, request: bytes) -> list[Json] | None:
        """Give the reply, or None if the process had died while idle, so that nothing ran."""
        clock = asyncio.get_running_loop().time
        importing = module not in process.modules
        if importing:
            self._grow_after = clock() + IMPORT_PATIENCE
        try:
            await process.send(request)
            reply = await process.receive()
        except (OSError, EOFError):
            if process.modules:
                return None
            raise
        finally:
            if importing:
                self._grow_after = clock() + PATIENCE
                self._dispatch()
        process.modules.add(module)
        return await process.receive() if reply == ["started"] else reply

    async def _acquire(self) -> "_CheckerProcess":
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[_CheckerProcess] = loop.create_future()
        self._waiting.append((loop.time(), turn))
        self._dispatch()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and turn.exception() is None:
                self._release(turn.result(), reusable=True)
            raise

    def _release(self, process: "_CheckerProcess", reusable: bool) -> None:
        if reusable and not self._closed:
            self._idle.append(process)
        else:
            process.discard()
            self._processes.discard(process)
            if self._closed and not self._processes:
                self._drained.set()
        self._dispatch()

    def _dispatch(self) -> None:
        """Hand processes to the waiting calls, oldest first."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while self._waiting:
            since, turn = self._waiting[0]
            loop = turn.get_loop()
            if turn.done():
                self._waiting.popleft()
            elif self._closed:
                turn.set_exception(_closed())
            elif self._idle:
                turn.set_result(self._idle.pop())
            elif len(self._processes) >= MAX_PROCESSES:
                return
            elif self._processes and (due := max(since + PATIENCE, self._grow_after)) > loop.time():
                self._timer = loop.call_at(due, self._dispatch)
                return
            else:
                self._grow(turn)

    def _grow(self, turn: "asyncio.Future[_CheckerProcess]") -> None:
        try:
            process = _CheckerProcess()
        except OSError as error:
            turn.set_exception(Refusal("CHECK_CRASHED", f"A checking process could not be started: {error}."))
            return
        self._processes.add(process)
        self._grow_after = turn.get_loop().time() + IMPORT_PATIENCE
        turn.set_result(process)


class _CheckerProcess:
    """One process and the socket to it.

    Not asyncio's subprocess: starting and reaping take a millisecond or so, and as plain calls they
    need no watcher thread and cannot be cancelled half-way.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._socket, theirs = socket.socketpair()
        flags = ["-I", "-X", "utf8", *(["-B"] if sys.dont_write_bytecode else [])]
        with theirs:
            try:
                self._popen = subprocess.Popen(
                    [sys.executable, *flags, checker_process.__file__, *_import_path()],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )
            except OSError:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self.pid = self._popen.pid

    async def send(self, request: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, request)

    async def receive(self) -> list[Json]:
        (size,) = HEADER.unpack(await self._read(HEADER.size))
        return json.loads(await self._read(size))

    async def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            chunk = await asyncio.get_running_loop().sock_recv(self._socket, min(size - len(data), 1 << 18))
            if not chunk:
                raise EOFError
            data += chunk
        return data

    def kill(self) -> int:
        """Kill and reap the process. If it was already exiting, the status returned is its own."""
        self._popen.kill()
        return self._popen.wait()

    def discard(self) -> None:
        self.kill()
        self._socket.close()


def _import_path() -> list[str]:
    """The host's import path, less the current directory, whose files could pose as libraries."""
    libraries = os.path.dirname(os.path.dirname(os.path.realpath(msgspec.__file__)))
    try:
        here = os.getcwd()
    except OSError:
        return [entry for entry in map(str, sys.path) if os.path.isabs(entry)]
    entries = (os.path.realpath(entry) for entry in sys.path)
    return [entry for entry in entries if entry != here or entry == libraries]


class _Unsendable(Refusal):
    def __init__(self, what: str, problem: str) -> None:
        super().__init__("VALUE_NOT_JSON", f"{what} got a value that {problem}.")
        self.problem = problem


def _request(function: str, arguments: tuple[Json, ...], seconds: float, what: str) -> bytes:
    try:
        return frame([function, arguments, seconds])
    except RecursionError:
        raise _Unsendable(what, "is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise _Unsendable(what, f"is not JSON data: {error}") from None


def _outcome(reply: list[Json], what: str) -> Json:
    kind, *details = reply
    if kind == "value":
        return details[0]
    if kind == "crash":
        raise Refusal("CHECK_CRASHED", f"{what} failed: {details[0]}.")
    classes, code, message = details
    # Raise the nearest class that this process has imported: nobody here could catch any other.
    known = (getattr(sys.modules.get(module), name, None) for module, name in classes)
    errors = (each for each in known if isinstance(each, type) and issubclass(each, CallboardError))
    raise next(errors, CallboardError)(code, message)


def _death(status: int, seconds: float, what: str) -> Refusal:
    if status == -signal.SIGPROF:
        return Refusal(
            "CHECK_TIMEOUT",
            f"{what} took more than {seconds:g} s of CPU time and was stopped. "
            "The usual cause is a regular expression with nested repetition.",
        )
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return Refusal("CHECK_CRASHED", f"{what} failed: its process {how}.")


def _closed() -> Refusal:
    return Refusal("CHECKER_CLOSED", "The runtime is closing, so nothing more is checked.")
