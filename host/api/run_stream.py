"""`RunStream`: an iterator over a run's growing stream, for `for` and for `async for`."""

import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Generic, Self, TypeVar

from ...protocol.events import StoredEvent
from .async_forms import off_loop

T = TypeVar("T")

_READ_AHEAD = 256
"""How many items `async for` takes from the store in one visit to a thread."""


class RunStream(Generic[T]):
    """Yields what `pick` makes of each event, unless that is None. A cancelled `anext` loses no item."""

    def __init__(
        self,
        records: Callable[[int], Iterator[StoredEvent]],
        pick: Callable[[StoredEvent], T | None],
        changes: Callable[[], Iterator[None]],
        achanges: Callable[[], AsyncGenerator[None]],
    ) -> None:
        """`changes` and `achanges` yield at once, whenever there may be more events, and after the last."""
        self._records, self._pick = records, pick
        self._changes, self._achanges = changes, achanges
        self._unread: Iterator[StoredEvent] | None = None
        self._next_seq = 0
        self._ready = deque[T]()
        self._reading = threading.Lock()
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._closed:
            for _ in self._changes():
                self._read(1)
                if self._ready:
                    return self._ready.popleft()
        self.close()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._closed:
            async with aclosing(self._achanges()) as changes:
                async for _ in changes:
                    if not self._ready:
                        await off_loop(partial(self._read, _READ_AHEAD))
                    if self._ready:
                        return self._ready.popleft()
        self.close()
        raise StopAsyncIteration

    def close(self) -> None:
        """Yield nothing more. A stream holds nothing open, so it need not be closed."""
        self._closed = True

    async def aclose(self) -> None:
        self.close()

    def _read(self, wanted: int) -> None:
        """Read until that many items are ready, or the store has no more."""
        # The read of a cancelled `anext` may still be under way.
        with self._reading:
            self._unread = self._unread or self._records(self._next_seq)
            while len(self._ready) < wanted:
                if (record := next(self._unread, None)) is None:
                    self._unread = None
                    return
                self._next_seq = record.seq + 1
                if (item := self._pick(record)) is not None:
                    self._ready.append(item)
