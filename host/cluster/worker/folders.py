"""A worker's folders. One host's workers on a node share a folder, which the last to leave removes."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "callboard-node-"


@dataclass(frozen=True)
class Folders:
    node: Path
    own: Path
    """Inside `node`."""
    lock: int
    """An open file with a shared lock on `node`."""

    def release(self) -> None:
        """Remove the worker's own folder, and any node folder that is in no use, as after a power cut."""
        _remove(self.own)
        os.close(self.lock)
        for folder in self.node.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                os.close(_lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB, remove=True))


def claim_folders(session: str) -> Folders:
    node = Path(os.path.realpath(tempfile.gettempdir()), _PREFIX + session)
    while True:
        node.mkdir(mode=0o700, exist_ok=True)
        # Another worker, as it leaves, may remove the folder before it is locked.
        with suppress(FileNotFoundError):
            lock = _lock(node, fcntl.LOCK_SH)
            return Folders(node, Path(tempfile.mkdtemp(prefix="worker-", dir=node)), lock)


def _lock(folder: Path, how: int, remove: bool = False) -> int:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(lock).st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        fcntl.flock(lock, how)
        if not os.path.samestat(os.fstat(lock), os.lstat(folder)):
            raise FileNotFoundError(folder)
        if remove:
            _remove(folder)
    except OSError:
        os.close(lock)
        raise
    return lock


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Some tools, such as Go, make their folders read-only.
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)
