"""File locks that allow one writer per data root, and let any process see whether it is alive."""

import fcntl
import os
import time
import uuid
from pathlib import Path

from ..protocol.errors import RootBusy

# Two files: if readers probed the owner lock, a starting host could mistake them for another host.
_OWNER = "owner.lock"
_ALIVE = "alive.lock"


class RootLock:
    """Exclusive lock on a data root, held for a host's whole life. The kernel frees it if the host dies."""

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
        while not try_lock(owner, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                pid = (live_host(root) or "").partition("-")[0]
                raise RootBusy(
                    "ROOT_BUSY",
                    f"The data root {root} is held by another Callboard host"
                    f"{f' (process {pid})' if pid else ''}. Wait for it to end, or use another root.",
                )
            time.sleep(0.02)
        # Write our name before locking, or a reader could take the previous, dead host for alive.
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
            return None if try_lock(alive.fileno(), fcntl.LOCK_SH) else alive.read().decode().strip()
    except FileNotFoundError:
        return None


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
