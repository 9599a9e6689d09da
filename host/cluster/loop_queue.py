"""Passes calls from other threads to the I/O loop, in order, and wakes the loop once for many."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVarTuple

Ts = TypeVarTuple("Ts")


class LoopQueue:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls = deque[tuple[Callable[..., None], tuple[Any, ...]]]()
        self._due = False

    def put(self, function: Callable[[*Ts], None], *arguments: *Ts) -> None:
        self._calls.append((function, arguments))
        if not self._due:
            self._due = True
            # If the loop is closed, nobody is left to hear.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        # Cleared first, so that a call which comes during the last one is not missed.
        self._due = False
        while self._calls:
            function, arguments = self._calls.popleft()
            try:
                function(*arguments)
            except Exception as error:
                self._loop.call_exception_handler({"message": f"{function} failed", "exception": error})
