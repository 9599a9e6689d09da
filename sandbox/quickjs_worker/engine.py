"""The host's side of a running script: it starts the worker process, talks to it, and explains its exit."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Literal, assert_never

import msgspec
from msgspec import UNSET

from ...protocol.base import Data, Message
from ...protocol.errors import BadInput
from ...protocol.limits import MAX_DEPTH, MAX_VALUE_BYTES, MIB
from ...protocol.ports import Script
from ...protocol.script_events import ScriptEvent
from ...protocol.scripts import (
    Boot,
    Budget,
    Call,
    Delivery,
    Fault,
    Returned,
    ScriptGone,
    ScriptReport,
    Source,
    Step,
    Threw,
)
from ...protocol.values import clip, plain_json

_WORKER = str(Path(__file__).absolute().with_name("worker.py"))
_READ_BYTES = 64 * 1024
_WRITE_BYTES = 64 * 1024
_STDERR_BYTES = 4096
_REAP_SECONDS = 0.001


class _Start(Data, frozen=True):
    source: Source
    run_id: str
    budget: Budget
    args_text: str | None = None


class _Outputs(Message, frozen=True, tag="Outputs"):
    """Part of the outputs of the next step."""

    items: tuple[Call | ScriptEvent, ...]


class _Overrun(Message, frozen=True, tag="Overrun"):
    """The script passed a limit, and the worker exits."""

    limit: Literal["cpu", "memory"]
    place: str
    """`file:line:column`, or empty if that is unknown."""
    trace: str
    delivered: int
    notes: tuple[ScriptEvent, ...]


_decoder: msgspec.json.Decoder[_Outputs | _Overrun | Step | ScriptGone] = msgspec.json.Decoder(
    _Outputs | _Overrun | Step | ScriptGone
)


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which the copy repairs.
        return msgspec.json.encode(plain_json(msgspec.to_builtins(value), "A value"))


def _request(kind: bytes, value: object) -> bytes:
    body = _encode(value)
    return b"%b%d\n%b" % (kind, len(body), body)


class QuickJsEngine:
    """Runs each script in a process of its own. `loop` runs on another thread and does the pipe I/O."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def start(self, boot: Boot, report: Callable[[ScriptReport], None]) -> Script:
        return _RunningScript(self._loop, boot, report)


class _RunningScript:
    """Any thread may call the public methods. All state belongs to the loop, but for what `_lock` guards."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, boot: Boot, report: Callable[[ScriptReport], None]
    ) -> None:
        self._loop = loop
        self._report = report
        self._file = boot.source.file
        self._cpu_seconds = boot.cpu_seconds
        self._memory_mb = boot.memory_mb
        # More than a full heap can hold, however its text grows as UTF-8.
        self._max_step_bytes = 3 * boot.memory_mb * MIB + MAX_VALUE_BYTES

        self._process: subprocess.Popen[bytes] | None = None
        self._stdin = self._stdout = -1
        self._lock = threading.Lock()
        """Guards what is unsent, `_steps_owed` and stdin, so that a reply can be sent off the loop."""
        self._unsent = bytearray()
        self._unencoded: deque[Iterator[bytes]] = deque()
        """Requests are encoded only as the pipe takes them, so that large results are not held twice."""
        self._partial_line = bytearray()
        self._outputs: list[Call | ScriptEvent] = []
        self._step_bytes = 0
        self._steps_owed = 0
        self._ended = False
        self._leaving = False

        def requests() -> Iterator[bytes]:
            args = None if boot.args is UNSET else _encode(boot.args).decode()
            yield _request(b"B", _Start(boot.source, boot.run_id, boot.budget, args))

        try:
            loop.call_soon_threadsafe(self._spawn)
        except RuntimeError as error:
            self._leaving = True
            report(ScriptGone(f"{self._file}: the script's process could not start: {error}."))
        else:
            self._ask_for_step(requests())

    def deliver(self, deliveries: Sequence[Delivery]) -> None:
        self._ask_for_step(chain((_request(b"D", delivery) for delivery in deliveries), (b"S0\n",)))

    def abort(self, fault: Fault) -> None:
        self._ask_for_step(_request(b"A", each) for each in (fault,))

    def close(self) -> None:
        self._on_loop(self._leave, ScriptGone())

    def _on_loop(self, method: Callable[..., None], *arguments: object) -> None:
        # A loop closes only after its scripts have gone, and then there is nothing left to tell.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(method, *arguments)

    def _spawn(self) -> None:
        try:
            spec = importlib.util.find_spec("_quickjs")
            if spec is None or spec.origin is None:
                raise ImportError("QuickJS is missing; install quickjs-ng")
            limits = (self._cpu_seconds, self._memory_mb, MAX_VALUE_BYTES, MAX_DEPTH)
            folder = os.path.dirname(os.path.abspath(spec.origin))
            # Not asyncio's subprocess: on Python 3.11 it costs a thread, which its kill races to reap.
            self._process = process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", _WORKER, folder, *map(str, limits)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"TZ": "UTC0"},
                start_new_session=True,
            )
        except (OSError, ImportError, ValueError, TypeError) as error:
            self._leave(ScriptGone(f"{self._file}: the script's process could not start: {error}."))
            return
        for pipe in _pipes(process):
            os.set_blocking(pipe.fileno(), False)
        self._stdin, self._stdout, _ = (pipe.fileno() for pipe in _pipes(process))
        self._loop.add_reader(self._stdout, self._read)
        self._write_rest()

    def _ask_for_step(self, requests: Iterator[bytes]) -> None:
        with self._lock:
            if self._leaving:
                return
            self._steps_owed += 1
            behind = bool(self._unsent or self._unencoded) or self._stdin < 0
            self._unencoded.append(requests)
            # If data is queued already, this goes with it once the process starts or the pipe has room.
            if not behind and self._write():
                self._on_loop(self._write_rest)

    def _write(self) -> bool:
        """Write what the pipe takes, and return whether any data is left."""
        try:
            while self._unencoded and len(self._unsent) < _WRITE_BYTES:
                if data := next(self._unencoded[0], None):
                    self._unsent += data
                else:
                    self._unencoded.popleft()
        except (TypeError, ValueError, RecursionError, BadInput, msgspec.EncodeError) as error:
            reason = f"{self._file}: a value for the script is not JSON data: {error}"
            self._on_loop(self._leave, ScriptGone(reason))
            return False
        try:
            del self._unsent[: os.write(self._stdin, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            return False  # The worker has died, and the reader will find out why.
        return bool(self._unsent or self._unencoded)

    def _write_rest(self) -> None:
        with self._lock:
            if self._leaving:
                return
            if self._write():
                self._loop.add_writer(self._stdin, self._write_rest)
            else:
                self._loop.remove_writer(self._stdin)

    def _read(self) -> None:
        try:
            data = os.read(self._stdout, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._leave(None)
            return
        *lines, rest = data.split(b"\n")
        for line in lines:
            if self._partial_line:
                line = b"".join((self._partial_line, line))
                self._partial_line.clear()
            self._take(line)
            if self._leaving:
                return
        self._partial_line += rest
        if self._step_bytes + len(self._partial_line) > self._max_step_bytes:
            self._leave(ScriptGone(f"{self._file}: {self._limit_passed('memory')}"))

    def _take(self, line: bytes) -> None:
        self._step_bytes += len(line)
        try:
            message = _decoder.decode(line)
            if self._steps_owed == 0:
                raise ValueError("nothing was asked")
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            reason = f"{self._file}: the script's process sent a bad report: {clip(str(error), 200)}."
            self._leave(ScriptGone(reason))
            return
        match message:
            case _Outputs():
                self._outputs += message.items
            case Step():
                self._step(message.delivered, message.ended, message.aborted)
            case _Overrun():
                passed = self._limit_passed(message.limit, placed=bool(message.place))
                reason = f"{message.place or self._file}: {passed}{message.trace}"
                if not self._ended:
                    # A last step, so that what the script logged on its way there is not lost.
                    self._outputs += message.notes
                    self._step(message.delivered, Threw(reason), aborted=False)
                self._leave(ScriptGone(reason))
            case ScriptGone():
                reason = message.reason or f"{self._file}: the script's process gave up."
                self._leave(ScriptGone(reason, message.diverged))
            case _:
                assert_never(message)

    def _step(self, delivered: int, ended: Returned | Threw | None, aborted: bool) -> None:
        step = Step(delivered, tuple(self._outputs), ended, aborted)
        self._outputs.clear()
        self._step_bytes = 0
        with self._lock:
            self._steps_owed -= 1
        self._ended = self._ended or ended is not None
        self._report(step)

    def _leave(self, gone: ScriptGone | None) -> None:
        """End the process and report `gone`; if that is None, whatever its exit status says."""
        if self._leaving:
            return
        with self._lock:
            self._leaving = True
            self._unsent.clear()
            self._unencoded.clear()
        self._outputs.clear()
        self._partial_line.clear()
        if self._process is None:
            self._report(gone or ScriptGone())
            return
        self._loop.remove_reader(self._stdout)
        self._loop.remove_writer(self._stdin)
        # A process that is already on its way out keeps its own status.
        self._process.kill()
        self._reap(self._process, gone)

    def _reap(self, process: subprocess.Popen[bytes], gone: ScriptGone | None) -> None:
        status = process.poll()
        if status is None:
            self._loop.call_later(_REAP_SECONDS, self._reap, process, gone)
            return
        pipes = _pipes(process)
        stderr = pipes[2].read(_STDERR_BYTES) or b""
        for pipe in pipes:
            pipe.close()
        self._report(gone or ScriptGone(f"{self._file}: {self._explain(status, stderr)}"))

    def _explain(self, status: int, stderr: bytes) -> str:
        last_words = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if status == -signal.SIGPROF:
            return self._limit_passed("cpu")
        if last_words == "MemoryError":
            return self._limit_passed("memory")
        if status >= 0:
            return f"the script's process exited with status {status}. {last_words}".rstrip()
        name = signal.strsignal(-status) or "unknown"
        if -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS):
            return (
                f"the script's process crashed with signal {-status} ({name}). QuickJS may do so when a "
                f"script fills its stack, or its {self._memory_mb} MiB of memory (script_memory_mb)."
            )
        return f"the script's process was killed by signal {-status} ({name})."

    def _limit_passed(self, limit: Literal["cpu", "memory"], placed: bool = False) -> str:
        if limit == "cpu":
            # QuickJS records no place for a loop's head, and gives the last one before it.
            where = " here or just after" if placed else ""
            return (
                f"the script used more than its limit of {self._cpu_seconds:g} s of CPU time between two "
                f"replies. Look{where} for a loop that never ends, or raise script_cpu_seconds."
            )
        return (
            f"the script ran out of memory: its limit is {self._memory_mb} MiB. "
            "Look for data or output that grows without end, or raise script_memory_mb."
        )


def _pipes(process: subprocess.Popen[bytes]) -> list[IO[bytes]]:
    return [pipe for pipe in (process.stdin, process.stdout, process.stderr) if pipe is not None]
