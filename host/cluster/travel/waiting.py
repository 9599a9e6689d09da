"""Sharing slow work: between the tasks of one process, and between the workers of one node."""

import asyncio
import fcntl
import hashlib
import math
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Generic, ParamSpec, TypeVar

from ....sandbox.processes.shield import see_through
from ....storage.lock import try_lock

T = TypeVar("T")
P = ParamSpec("P")
_POLL_SECONDS = 0.01


async def in_thread(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Run blocking work to its end, so that no cancellation frees a lock while it still writes."""
    return await see_through(asyncio.to_thread(work, *arguments, **keywords))


def name_for(*parts: object) -> str:
    """A short file name that stands for these values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


class Recent(Generic[T]):
    """A cached value that goes out of date. Callers who ask together share one computation."""

    _value: T

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._begun = -math.inf

    async def since(self, moment: float, compute: Callable[[], Awaitable[T]]) -> T:
        """A value whose computation began at or after `moment`, on the monotonic clock."""
        if self._begun < moment:
            async with self._lock:
                if self._begun < moment:
                    begun = time.monotonic()
                    self._value, self._begun = await compute(), begun
        return self._value


@asynccontextmanager
async def file_lock(path: Path, *, shared: bool = False) -> AsyncGenerator[None]:
    """Lock among processes. It polls, since a waiting thread could be the one that the holder needs."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        while not try_lock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)
