"""Bounds how much of LMDB's memory map stays in this process.

A mapped page that was read counts as the process's memory, so 500 MB of results would count twice. A page
that is let go stays in the system's cache, and the next read maps it again.
"""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import lmdb

from ..protocol.limits import MIB

_MOST_BYTES = 32 * MIB


class MappedPages:
    """Any thread may call it, while it keeps the environment open. It does nothing but on Linux."""

    def __init__(self, env: lmdb.Environment, meta: Any) -> None:
        self._env, self._meta = env, meta
        self._bytes = 0

    def touched(self, size: int) -> None:
        """Note that values of this size were read."""
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            with suppress(OSError, ImportError, AttributeError):
                self._let_go()

    def _let_go(self) -> None:
        import ctypes

        # py-lmdb does not say where its map is, but a value that is read without a copy lies in it.
        inside, size = ctypes.c_void_p(), ctypes.c_ssize_t()
        with self._env.begin(buffers=True) as txn:
            value = ctypes.py_object(txn.get(b"format", db=self._meta))
            ctypes.pythonapi.PyObject_AsReadBuffer(value, ctypes.byref(inside), ctypes.byref(size))
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, rest = line.partition(b" ")
            # Only from a shared, read-only mapping can pages be dropped with no loss.
            if rest.startswith(b"r--s"):
                start, end = (int(each, 16) for each in span.split(b"-"))
                if start <= (inside.value or 0) < end:
                    madvise = ctypes.CDLL(None).madvise
                    madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
