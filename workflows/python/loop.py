"""A deterministic event loop for Python workflows, with no clock and no I/O.

So when nothing is ready, the workflow can only be waiting for a reply to a `wf` call.
"""

import asyncio
import contextvars
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from .errors import Places, WorkflowError

MOST_TURNS = 1_000_000
"""The most callbacks between two replies. A workflow that polls with `sleep(0)` would run for ever."""
_CLOSING_ROUNDS = 3
_ONLY_WF = "A workflow may await only `wf` calls, because resume replays nothing else."
_OUTSIDE = {
    "a timer": "call_at call_later",
    "a thread": "run_in_executor",
    "a process": "subprocess_exec subprocess_shell add_signal_handler",
    "a socket or pipe": "add_reader add_writer connect_accepted_socket connect_read_pipe connect_write_pipe"
    " create_connection create_datagram_endpoint create_server create_unix_connection create_unix_server"
    " getaddrinfo getnameinfo sendfile sock_accept sock_connect sock_recv sock_recv_into sock_recvfrom"
    " sock_recvfrom_into sock_sendall sock_sendfile sock_sendto start_tls",
}


# Hash by creation order. `wait` and `TaskGroup` keep futures in sets, whose order would otherwise depend on
# memory addresses.
class _Future(asyncio.Future[Any]):
    def __init__(self, loop: asyncio.AbstractEventLoop, number: int) -> None:
        self._number = number
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class _Task(asyncio.Task[Any]):
    def __init__(self, coro: Any, loop: asyncio.AbstractEventLoop, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(coro, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class Loop:
    """The part of asyncio's loop that futures, tasks, locks and queues use."""

    def __init__(self, places: Places, wake: Callable[[], None]) -> None:
        self._places = places
        self._wake = wake
        self._thread = threading.get_ident()
        self._ready: deque[tuple[asyncio.Handle, Callable[[], object]]] = deque()
        self._numbers = itertools.count(1)
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._failed: list[asyncio.Task[Any]] = []
        self.breach: str | None = None
        """Set once the workflow breaks a rule. It then fails, even if it catches the exception."""
        for what, names in _OUTSIDE.items():
            for name in names.split():
                setattr(self, name, self._refusing(what))

    def _refusing(self, what: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            self._refuse(f"the workflow waits for {what}. {_ONLY_WF} Do such work in a function agent.")

        return refuse

    def _refuse(self, reason: str) -> NoReturn:
        self.breach = self.breach or f"{self._places.here()}: {reason}"
        raise WorkflowError("NOT_A_WF_CALL", reason, fatal=True)

    def call_soon(
        self, callback: Callable[..., object], *args: object, context: contextvars.Context | None = None
    ) -> asyncio.Handle:
        within = contextvars.copy_context() if context is None else context
        handle = asyncio.Handle(callback, args, _as_loop(self), within)
        if threading.get_ident() == self._thread:
            self._ready.append((handle, lambda: within.run(callback, *args)))
        else:
            self.breach = self.breach or f"{self._places.file}: a thread called into the workflow. {_ONLY_WF}"
            self._wake()
        return handle

    call_soon_threadsafe = call_soon

    def create_future(self) -> asyncio.Future[Any]:
        if _called_by("wrap_future"):
            self._refusing("a thread")()
        return _Future(_as_loop(self), next(self._numbers))

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if _called_by("as_completed", "_AsCompletedIterator"):
            coro.close()
            self._refuse(
                "as_completed() starts coroutines in an order that resume cannot repeat. Give it tasks"
                " from asyncio.create_task()."
            )
        task = _Task(coro, _as_loop(self), next(self._numbers), **options)
        self._tasks[task] = None
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if _unseen(task):
            self._failed.append(task)

    def time(self) -> float:
        return 0.0

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Ignored, as it depends on garbage collection. `unseen_errors` reports these deterministically."""

    @contextmanager
    def running(self) -> Generator[None]:
        asyncio._set_running_loop(_as_loop(self))  # pyright: ignore[reportPrivateUsage]
        try:
            yield
        finally:
            asyncio._set_running_loop(None)  # pyright: ignore[reportPrivateUsage]

    def settle(self, give_up: Callable[[], bool]) -> None:
        """Run until nothing is ready."""
        for _ in range(MOST_TURNS):
            if not self._ready or give_up():
                return
            handle, run = self._ready.popleft()
            try:
                if not handle.cancelled():
                    run()
            except BaseException as error:
                self.breach = self.breach or self._places.describe(error)
        self.breach = self.breach or (
            f"{self._places.file}: the workflow took {MOST_TURNS} turns without waiting for a `wf` call."
            " Does it poll with sleep(0)? Await the task itself."
        )

    def unseen_errors(self) -> list[BaseException]:
        """The exceptions of tasks that nothing has awaited. Each is returned only once."""
        failed, self._failed = self._failed, []
        return [error for task in failed if _unseen(task) and (error := task.exception())]

    def cancel_all(self) -> None:
        """Cancel all tasks, in several rounds, since a `finally` block may await again."""
        for _ in range(_CLOSING_ROUNDS):
            for task in list(self._tasks):
                task.cancel()
            self.settle(lambda: False)


class _AsyncioLoop(Loop, asyncio.AbstractEventLoop):  # pyright: ignore[reportIncompatibleMethodOverride]
    """asyncio accepts only its own base class as the running loop."""


def new_loop(places: Places, wake: Callable[[], None]) -> Loop:
    """`wake` is called from any other thread that touches the loop."""
    return _AsyncioLoop(places, wake)  # pyright: ignore[reportAbstractUsage]


def _as_loop(rules: Loop) -> asyncio.AbstractEventLoop:
    assert isinstance(rules, asyncio.AbstractEventLoop)
    return rules


def _unseen(task: asyncio.Task[Any]) -> bool:
    # asyncio's own mark for "exception was never retrieved".
    return getattr(task, "_log_traceback", False)


def _called_by(*names: str) -> bool:
    """Whether the loop's method was called from within one of these asyncio functions."""
    frame: FrameType | None = sys._getframe(2)  # pyright: ignore[reportPrivateUsage]
    while frame and frame.f_globals.get("__package__") == "asyncio":
        name = frame.f_code.co_qualname
        if name.startswith(names) and "_wait_for_one" not in name:
            return True
        frame = frame.f_back
    return False
