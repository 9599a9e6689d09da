"""Carries one function's tool calls from its own thread to the I/O loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from ...protocol.base import Json
from .toolbox import TURN_OVER, Toolbox, refused


def turn_over() -> dict[str, Json]:
    return refused("CANCELLED", TURN_OVER)


class ThreadBridge:
    """Any thread may call the public methods."""

    def __init__(self, toolbox: Toolbox, loop: asyncio.AbstractEventLoop) -> None:
        self._toolbox = toolbox
        self._loop = loop
        self._lock = threading.Lock()
        self._shut = False
        self._narrowed = False
        self._flying: dict[asyncio.Task[dict[str, Json]], str] = {}
        """The calls in progress, each with its tool's name."""

    def call(self, name: str, arguments: dict[str, Json]) -> Future[dict[str, Json]]:
        """Cancelling the future cancels the call."""
        answer: Future[dict[str, Json]] = Future()
        with self._lock:
            barred = self._shut or (self._narrowed and not self._toolbox.lends(name))
            if barred or not self._post(lambda: self._begin(name, arguments, answer)):
                answer.set_result(turn_over())
        return answer

    def narrow(self) -> None:
        """Like `shut`, but lent tools can still be called."""
        with self._lock:
            self._narrowed = True
        self._post(self._cancel_own)

    def shut(self, then: Callable[[], None] | None = None) -> None:
        """Refuse new calls and cancel the others. `then` is called once their commands are gone."""
        with self._lock:
            self._shut = True
        if not self._post(lambda: self._drain(then)) and then:
            then()

    def _post(self, callback: Callable[[], object]) -> bool:
        try:
            self._loop.call_soon_threadsafe(callback)
        except RuntimeError:  # An abandoned function can outlive the loop.
            return False
        return True

    def _begin(self, name: str, arguments: dict[str, Json], answer: Future[dict[str, Json]]) -> None:
        task = self._loop.create_task(self._toolbox.call(name, arguments))
        self._flying[task] = name

        def landed(_: object) -> None:
            del self._flying[task]
            with suppress(InvalidStateError):
                answer.set_result(turn_over() if task.cancelled() else task.result())

        task.add_done_callback(landed)
        answer.add_done_callback(lambda _: answer.cancelled() and self._post(task.cancel))

    def _cancel_own(self) -> None:
        for task, name in self._flying.items():
            if not (self._toolbox.lends(name) or task.cancelling()):
                task.cancel()
        self._toolbox.withdraw()

    def _drain(self, then: Callable[[], None] | None) -> None:
        for task in self._flying:
            # A second cancellation could cut a tool's clean-up short.
            if not task.cancelling():
                task.cancel()
        if then and self._flying:
            asyncio.gather(*self._flying, return_exceptions=True).add_done_callback(lambda _: then())
        elif then:
            then()
