"""Async forms of blocking calls: each runs on a thread, while the caller's event loop goes on.

asyncio is imported on first use, since a command that only reads the store has no need of it.
"""

import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakSet, WeakValueDictionary

from ...protocol.errors import CallboardError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Semaphore

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

MAX_THREADS = 16
"""For each event loop. Further calls queue."""

_limits: "WeakValueDictionary[AbstractEventLoop, Semaphore]" = WeakValueDictionary()


def running_loop() -> "AbstractEventLoop | None":
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["asyncio"].get_running_loop()
    return None


class Undoings:
    """The threads that take back what cancelled calls have done."""

    def __init__(self) -> None:
        self._threads = WeakSet[threading.Thread]()
        self._lock = threading.Lock()

    def after(self, call: Future[T], undo: Callable[[T], object]) -> None:
        """Undo the call's result, once it has one."""
        self.start(lambda: call.exception() or undo(call.result()))

    def start(self, undo: Callable[[], object]) -> None:
        def take_back() -> None:
            with suppress(CallboardError):
                undo()

        # Not a daemon, so that the program does not exit before it.
        thread = threading.Thread(target=take_back, name="callboard-undo", daemon=False)
        with self._lock:
            thread.start()
            self._threads.add(thread)

    def join(self) -> None:
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()


async def off_loop(call: Callable[[], T], abandoned: Callable[[Future[T]], object] | None = None) -> T:
    """As `on_a_thread`, once fewer than `MAX_THREADS` of this loop's calls are under way."""
    import asyncio

    async with _limits.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(MAX_THREADS)):
        return await on_a_thread(call, abandoned)


async def on_a_thread(call: Callable[[], T], abandoned: Callable[[Future[T]], object] | None = None) -> T:
    """Make a blocking call on a thread of its own.

    The loop's executor would not do: async agents can fill it, and may be waiting for this very call.
    Cancelling returns at once. A call that has begun then goes on, and `abandoned` gets its future.
    """
    import asyncio

    future, context = Future[T](), contextvars.copy_context()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(context.run(call))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="callboard-call", daemon=False).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if abandoned:
            abandoned(future)
        raise


def async_form(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The async form of a method, as in `apause = async_form(pause)`. It calls a subclass's override."""

    async def form(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await off_loop(partial(getattr(self, method.__name__), *args, **kwargs))

    return named_after(method, form)


def named_after(method: Callable[..., Any], form: F) -> F:
    """Give an async form its name, and the method's signature and docstring."""
    wraps(method, ("__module__", "__doc__"), ())(form)
    form.__name__ = f"a{method.__name__}"
    form.__qualname__ = method.__qualname__.removesuffix(method.__name__) + form.__name__
    return form
