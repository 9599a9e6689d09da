"""Runs a command in a process group of its own, which outlives neither the call nor the host."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.provider_keys import KeyFilter
from .environment import command_environment
from .shield import see_through

DEFAULT_SECONDS = 120
MAX_SECONDS = 86_400
MAX_STREAM_BYTES = 24_000

# The command's shell writes its process group id to the watchdog's pipe, which it gets as stdin. If the pipe
# then closes without the host's all-clear, the host has died, and the watchdog kills the group. The watchdog
# is outside the group, so that the host reaps it and a command's own `kill 0` misses it.
_LAUNCH = 'echo $$ >&0; exec "$@" </dev/null'
_WATCH = 'read group && [ -n "$group" ] && ! read clear && { kill -s KILL -- "-$group"; "$@"; }'

# The shell prefixes its error message with this name if it cannot run the program.
_LAUNCHER = "callboard-exec"

_TERM_SECONDS = 1.0
_KILL_SECONDS = 2.0
_DRAIN_SECONDS = 0.5
_TICK_SECONDS = 0.5


class Finished(Data, frozen=True):
    exit_code: int
    """As a shell gives it: 128 + n after signal n, and 127 if there is no such program."""
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    """The middle of a stream is left out, and a line in its place says so."""
    confined: bool = False
    started: bool = True
    """False if the program could not be run, and `stderr` says why."""
    notes: tuple[str, ...] = ()
    """What the sandbox undid after the command. `stderr` ends with these."""


async def run_command(
    argv: Sequence[str],
    cwd: str,
    *,
    seconds: float = DEFAULT_SECONDS,
    stream_bytes: int = MAX_STREAM_BYTES,
    on_output: Callable[[int, bytes], None] | None = None,
    env: Mapping[str, str] | None = None,
    under: Sequence[str] = (),
    if_host_dies: Sequence[str] = (),
) -> Finished:
    """Run `argv` with no input. However this ends, cancellation included, its group is gone by then.

    `on_output(fd, chunk)` sees every byte, `env` adds to the usual variables, and `under` is a program
    with its options that runs the command in turn. `if_host_dies` is run once the watchdog has killed it.
    """
    if not argv or not argv[0] or argv[0].startswith("-") or any("\0" in word for word in argv):
        raise Refusal("BAD_COMMAND", "A command starts with a program's name, and holds no NUL character.")
    if not 0 < seconds <= MAX_SECONDS:
        raise Refusal("BAD_COMMAND", f"A command's timeout is above 0 and at most {MAX_SECONDS} seconds.")
    if under:
        argv = (*under, "/bin/sh", "-c", 'exec "$@"', _LAUNCHER, *argv)
    process = _Process(stream_bytes, on_output)
    try:
        running = _run(process, argv, cwd, seconds, env or {}, if_host_dies)
        return await see_through(running, on_cancel=process.over.set)
    except (OSError, ValueError) as error:
        raise Refusal("COMMAND_NOT_STARTED", f"The command could not be started: {error}.") from None


class _Stream:
    """The head and tail of an output."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = len(self._kept) - 2 * self._half
        if excess > 0:
            del self._kept[self._half : self._half + excess]
            self.dropped += excess

    def text(self) -> str:
        gap = f"\n[… {self.dropped:,} bytes left out …]\n".encode() if self.dropped else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode("utf-8", "replace")


class _Process(asyncio.SubprocessProtocol):
    """Signals exit and end of output separately, since a background process can hold the pipes open."""

    def __init__(self, stream_bytes: int, on_output: Callable[[int, bytes], None] | None) -> None:
        self._on_output = on_output
        self.stdout = _Stream(stream_bytes)
        self.stderr = _Stream(stream_bytes)
        self._filters = {1: KeyFilter(), 2: KeyFilter()}
        self.over = asyncio.Event()
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._take(fd, self._filters[fd].feed(data))

    def flush(self) -> None:
        for fd, keys in self._filters.items():
            self._take(fd, keys.flush())

    def _take(self, fd: int, data: bytes) -> None:
        (self.stdout if fd == 1 else self.stderr).add(data)
        if self._on_output:
            self._on_output(fd, data)

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def _run(
    process: _Process,
    argv: Sequence[str],
    cwd: str,
    seconds: float,
    env: Mapping[str, str],
    if_host_dies: Sequence[str],
) -> Finished:
    async with lifeline(if_host_dies) as line:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: process,
            *("/bin/sh", "-c", _LAUNCH, _LAUNCHER, *argv),
            stdin=line,
            cwd=cwd,
            env={**command_environment(), **env},
            start_new_session=True,
        )
        try:
            timed_out = not await _happens_while_awake(process.over, seconds)
            group = transport.get_pid()
            # SIGTERM first lets git and its like remove their lock files.
            if not await ends(group, signal.SIGTERM, _TERM_SECONDS):
                await ends(group, signal.SIGKILL, _KILL_SECONDS)
            await happens(process.exited, _KILL_SECONDS)
            # Only a daemon that left the group can still hold the pipes.
            await happens(process.drained, _DRAIN_SECONDS)
            code = transport.get_returncode()
        finally:
            transport.close()
    code = -signal.SIGKILL if code is None else code
    process.flush()
    stderr = process.stderr.text()
    return Finished(
        exit_code=code if code >= 0 else 128 - code,
        stdout=process.stdout.text(),
        stderr=stderr,
        timed_out=timed_out,
        truncated=bool(process.stdout.dropped or process.stderr.dropped),
        started=not (code in (126, 127) and stderr.startswith(f"{_LAUNCHER}: ")),
    )


@asynccontextmanager
async def lifeline(afterwards: Sequence[str] = ()) -> AsyncGenerator[int]:
    """Start a watchdog, and yield its pipe. If the host dies, it kills the process group written there."""
    theirs, ours = os.pipe()
    with open(theirs, "rb", 0) as far, open(ours, "wb", 0) as near:  # noqa: ASYNC230
        watchdog = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _WATCH, "sh", *afterwards),
            stdin=far,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
        try:
            yield ours
            near.write(b"\n")
        finally:
            near.close()
            await watchdog.wait()


async def happens(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _happens_while_awake(event: asyncio.Event, seconds: float) -> bool:
    """Wait for `event` with a timeout that does not count time in which the host was suspended."""
    clock = asyncio.get_running_loop().time
    late = False
    while seconds > 0:
        tick, start = min(seconds, _TICK_SECONDS), clock()
        if await happens(event, tick):
            return True
        taken = clock() - start
        late = taken > tick + 0.1
        seconds -= min(taken, tick + _TICK_SECONDS)
    return late and await happens(event, _TICK_SECONDS)


async def ends(group: int, how: signal.Signals, seconds: float) -> bool:
    """Signal a process group, and return whether it was gone within `seconds`."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    pause = 0.002
    try:
        os.killpg(group, how)
        while clock() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
            os.killpg(group, 0)
            if sys.platform == "linux" and await asyncio.to_thread(_only_zombies, group):
                # The scan can miss a process that was forked meanwhile.
                os.killpg(group, signal.SIGKILL)
                return True
    except (ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies.
        return True
    return False


def _only_zombies(group: int) -> bool:
    """Whether a group holds only zombies. They stay until init reaps them: in a container, maybe never."""
    states: set[bytes] = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getpgid(int(entry.name)) == group:
                states.add((entry / "stat").read_bytes().rpartition(b") ")[2][:1])
    return states == {b"Z"}
