"""The guardian: a small parent process that ends a worker and all that it started.

It acts when the worker dies, when the host hangs up, or when the lease runs out, even if the worker is stuck.
On Linux it is a subreaper, so a command that left its process group with `setsid` is still its descendant.
"""

import ctypes
import os
import select
import signal
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ....protocol.cluster.link import START_SECONDS

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_DEADLINE = struct.Struct("d")
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SETTLE_SECONDS = 0.4
"""How long commands' own watchdogs get to kill them and undo their tampering."""
_KILL_SECONDS = 10.0
_REAP_SECONDS = 1.0


def fork_guarded(clear_up: Callable[[], None]) -> Callable[[float], None]:
    """Fork, and return only in the worker, with a function that sets its deadline on the monotonic clock."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    deadlines, renewals = os.pipe()
    if (worker := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(deadlines)

        def renew(deadline: float) -> None:
            os.write(renewals, _DEADLINE.pack(deadline))

        return renew
    os.close(renewals)
    guardian = _Guardian(worker)
    try:
        guardian.watch(deadlines)
    finally:
        guardian.kill_all()
        clear_up()
    if guardian.reason:
        # The last line of stderr is what the host is told. It may be gone.
        with suppress(OSError):
            os.write(2, f"\n{guardian.reason}\n".encode())
    os._exit(0)


class _Guardian:
    def __init__(self, worker: int) -> None:
        self._worker: int | None = worker
        self.reason: str | None = None

    def watch(self, deadlines: int) -> None:
        """Return when the worker has ended, or must."""
        signalled, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for each in _ENDING_SIGNALS:
            signal.signal(each, lambda _number, _frame: None)
        poll = select.poll()
        poll.register(deadlines, select.POLLIN)
        poll.register(signalled, select.POLLIN)
        poll.register(0, select.POLLHUP)
        deadline = time.monotonic() + START_SECONDS
        while self._worker and not self.reason:
            ready = dict(poll.poll(1000 * max(0, min(deadline - time.monotonic(), _REAP_SECONDS))))
            if 0 in ready:
                self.reason = "its host hung up"
            elif signalled in ready:
                self.reason = f"it was ended by {signal.Signals(os.read(signalled, 1)[0]).name}"
            elif deadlines in ready:
                if not (data := os.read(deadlines, 64 * _DEADLINE.size)):
                    return
                [deadline] = _DEADLINE.unpack(data[-_DEADLINE.size :])
            elif time.monotonic() >= deadline:
                self.reason = "its lease ran out"
            self._reap()

    def kill_all(self) -> None:
        if self._worker:
            os.kill(self._worker, signal.SIGKILL)
        began = time.monotonic()
        # Whatever a killed process leaves behind becomes a child of this one.
        while self._reap() and (waited := time.monotonic() - began) < _KILL_SECONDS:
            for pid in _children() if waited > _SETTLE_SECONDS else ():
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)

    def _reap(self) -> bool:
        """Collect the children that have ended. Return whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._worker:
                    self._worker = None
                    if os.WIFSIGNALED(ended[1]):
                        how = signal.strsignal(os.WTERMSIG(ended[1]))
                        self.reason = self.reason or f"its process got signal {os.WTERMSIG(ended[1])} ({how})"
        except ChildProcessError:
            return False
        return True


def _children() -> list[int]:
    found: list[int] = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((entry / "stat").read_bytes().rpartition(b") ")[2].split()[1]) == os.getpid():
                found.append(int(entry.name))
    return found


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
