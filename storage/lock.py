"""One writer per data root, and a way for any process to tell whether that writer lives."""

import fcntl
import os
import time
import uuid
from pathlib import Path

from ..protocol.errors import RootBusy

# Two files, because a reader that probed the first would make a starting host think the root is held.
_OWNER = "owner.lock"
_ALIVE = "alive.lock"


class RootLock:
    """Held for a host's whole life. The kernel lets go of it when the process dies."""

    def __init__(self, root: Path, wait_seconds: float = 0) -> None:
        self.host = f"{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self._descriptors: list[int] = []
        try:
            self._take(root, wait_seconds)
        except BaseException:
            self.release()
            raise

    def _take(self, root: Path, wait_seconds: float) -> None:
        owner, alive = self._open(root / _OWNER), self._open(root / _ALIVE)
        deadline = time.monotonic() + wait_seconds
        while not _try_lock(owner, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                pid = (live_host(root) or "").partition("-")[0]
                raise RootBusy(
                    "ROOT_BUSY",
                    f"The data root {root} is held by another Callboard host"
                    f"{f' (process {pid})' if pid else ''}. Wait for it to end, or use another root.",
                )
            time.sleep(0.02)
        # The name comes first: a reader must never take the dead host's name for a living one.
        os.pwrite(alive, self.host.ljust(32).encode(), 0)
        fcntl.flock(alive, fcntl.LOCK_EX)

    def _open(self, path: Path) -> int:
        self._descriptors.append(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        return self._descriptors[-1]

    def release(self) -> None:
        while self._descriptors:
            descriptor = self._descriptors.pop()
            # A forked child shares the descriptor, so closing it alone would leave the lock held.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def live_host(root: Path) -> str | None:
    """The name of the host that holds the root now, if any. Writes nothing."""
    try:
        with open(root / _ALIVE, "rb") as alive:
            return None if _try_lock(alive.fileno(), fcntl.LOCK_SH) else alive.read().decode().strip()
    except FileNotFoundError:
        return None


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
