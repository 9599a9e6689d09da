"""Named locks between a host and the workers that share its files. With no workers, they do nothing.

Each is one byte of a lock file, and is freed if its process dies. A process holds one as a whole, so take it
only inside a lock of the same name, or a wider one, that keeps the process's other threads and tasks out.
"""

import asyncio
import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

_RETRY_SECONDS = 0.005
"""Waiting is by polling: the kernel would take two threads that wait in one process for a deadlock."""
_files: list[FileIO] = []


def open_lock_file(path: Path) -> FileIO:
    """From now on, share locks with the other processes that have opened this file."""
    _files.append(file := FileIO(path, "a+"))
    return file


def close_lock_file(file: FileIO) -> None:
    _files.remove(file)
    file.close()


@contextmanager
def held(name: str) -> Generator[None]:
    """This blocks."""
    while not _try(name, fcntl.LOCK_EX):
        time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        release(name)


async def acquire(name: str) -> None:
    while not _try(name, fcntl.LOCK_EX):  # noqa: ASYNC110
        await asyncio.sleep(_RETRY_SECONDS)


def share(name: str) -> bool:
    """Take a shared lock, and return whether no other process has it. Call it inside a `held` lock."""
    alone = _try(name, fcntl.LOCK_EX)
    _try(name, fcntl.LOCK_SH)
    return alone


def release(name: str) -> None:
    _try(name, fcntl.LOCK_UN)


def _try(name: str, how: int) -> bool:
    for file in tuple(_files):
        offset = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7])
        # The file may have been closed meanwhile.
        with suppress(ValueError):
            try:
                fcntl.lockf(file, how if how == fcntl.LOCK_UN else how | fcntl.LOCK_NB, 1, offset)
            except OSError as error:
                # Any other error is a network file system's that has no locks.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    return False
    return True
