"""Guards for opening a store on a full disk, where LMDB would crash or leave a partial file."""

import errno
import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path

MAX_READERS = 1024
_LOCK_BYTES = 192 + 64 * (MAX_READERS - 1)
# Fields of LMDB's first page: the magic number, the page size and the last transaction id.
_HEADER = struct.Struct("=16xI20xI100xQ")
_MAGIC = 0xBEEFC0DE


def reserve_lock_file(store: Path, *, writing: bool) -> None:
    """Allocate disk blocks for LMDB's lock file.

    LMDB maps it as a sparse file, so on a full disk its first use is a SIGBUS. A reader allocates only the
    first page, so that it can still read a store on a full disk.
    """
    path = store / "lock.mdb"
    wanted = _LOCK_BYTES if writing else mmap.PAGESIZE
    with suppress(FileNotFoundError):
        if path.stat().st_blocks * 512 >= wanted:
            return
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, wanted)
    except OSError as error:
        # Other errors, such as a read-only store, are left for LMDB to handle.
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise


def is_half_made(data: Path) -> bool:
    """Whether the file ends within LMDB's two first pages, and no transaction was ever committed to it."""
    with suppress(FileNotFoundError, struct.error), open(data, "rb") as file:
        magic, page_bytes, transaction = _HEADER.unpack(file.read(_HEADER.size))
        return magic == _MAGIC and transaction == 0 and os.fstat(file.fileno()).st_size < 2 * page_bytes
    return False
