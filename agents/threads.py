"""Where a host's functions run. All threads are daemons, so an abandoned function never blocks exit."""

import asyncio
import contextvars
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import ParamSpec, TypeAlias, TypeVar

from ..sandbox.processes.shield import cancel_other_tasks

P = ParamSpec("P")
T = TypeVar("T")

Job: TypeAlias = Callable[[], Callable[[], object]]
"""Does the work, and returns a quick callback that announces its end. Neither may raise."""


class FunctionThreads:
    """The thread pool and event loop on which the host's agent functions, tools and approver are called."""

    def __init__(self) -> None:
        self.pool = DaemonPool("callboard-function")
        self.host_loop: asyncio.AbstractEventLoop | None = None
        """The host program's own event loop, if async functions are to run on it."""
        self.after_burst: Callable[[Callable[[], None]], None] = lambda wake: wake()
        """Calls back once the caller's thread has started the other functions that it is about to."""
        self._lock = threading.Lock()
        self._own_loop: DaemonLoop | None = None
        self._closed = False
        self._calls = defaultdict[asyncio.AbstractEventLoop, deque[Callable[[], None]]](deque)
        self._woken: set[asyncio.AbstractEventLoop] = set()
        """The loops that are due to make their calls. Each leaves it before it looks, so none is missed."""

    def call_on_loop(self, callback: Callable[[], None]) -> None:
        """`loop().call_soon_threadsafe`, with one wake-up for a burst: each wake-up gives up the GIL."""
        if (loop := self.loop()).is_closed():
            raise RuntimeError("Event loop is closed")
        self._calls[loop].append(callback)
        if loop not in self._woken:
            self._woken.add(loop)
            self.after_burst(partial(self._wake, loop))

    def _wake(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has just closed, which drops its callbacks too.
            loop.call_soon_threadsafe(self._make_calls, loop)

    def _make_calls(self, loop: asyncio.AbstractEventLoop) -> None:
        self._woken.discard(loop)
        calls = self._calls[loop]
        for _ in range(len(calls)):
            calls.popleft()()

    def loop(self) -> asyncio.AbstractEventLoop:
        """The loop for async functions. It is never the I/O loop, where a blocking call would stall all."""
        with self._lock:
            if self._closed:
                raise RuntimeError("The runtime is closed")
            if self.host_loop:
                return self.host_loop
            self._own_loop = self._own_loop or DaemonLoop("callboard-function-loop", self.pool)
            return self._own_loop.loop

    async def close(self, seconds: float) -> None:
        """Wait at most `seconds` for the tasks that are left on our own loop."""
        with self._lock:
            self._closed = True
            own, self._own_loop = self._own_loop, None
        if own:
            await own.close(seconds)
        self.pool.close()


class DaemonPool:
    """Threads made on demand, with no cap, and reused. Any thread may call it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._idle: list[tuple[threading.Thread, SimpleQueue[Job | None]]] = []
        self._closed = False

    def submit(self, job: Job) -> None:
        """Raises `RuntimeError` if the system has no thread to give."""
        with self._lock:
            jobs = self._idle.pop()[1] if self._idle else None
        if jobs is None:
            jobs = SimpleQueue[Job | None]()
            threading.Thread(target=self._serve, args=(jobs,), name=self._name, daemon=True).start()
        jobs.put(job)

    def close(self) -> None:
        """Join the idle threads. A busy one ends when its job does."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for _, jobs in idle:
            jobs.put(None)
        for thread, _ in idle:
            thread.join()

    def _serve(self, jobs: SimpleQueue[Job | None]) -> None:
        while job := jobs.get():
            announce = contextvars.Context().run(job)
            # Become idle before announcing, so that the listener can reuse this thread, or join it.
            with self._lock:
                if self._closed:
                    jobs.put(None)
                else:
                    self._idle.append((threading.current_thread(), jobs))
            announce()
            del job, announce


class DaemonLoop:
    """An event loop on a thread of its own. Its `to_thread` calls go to `pool`."""

    def __init__(self, name: str, pool: DaemonPool) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_PoolExecutor(pool))
        self._closing: asyncio.Future[None] = self.loop.create_future()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    async def close(self, seconds: float) -> None:
        """Cancel what is left on the loop, which ends after that. Wait for at most `seconds`."""
        self.loop.call_soon_threadsafe(self._closing.set_result, None)
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while self._thread.is_alive() and clock() < deadline:  # noqa: ASYNC110 - a thread's end has no event
            await asyncio.sleep(0.001)

    def _serve(self) -> None:
        life = self.loop.create_task(self._live())
        while not life.done():
            # asyncio lets these two out of the loop from any task, and other functions still need it.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_until_complete(life)
        self.loop.close()

    async def _live(self) -> None:
        while not self._closing.done():
            # A function that tidies up by cancelling all tasks must not end the loop.
            with suppress(asyncio.CancelledError):
                await asyncio.shield(self._closing)
        await cancel_other_tasks()
        await self.loop.shutdown_asyncgens()


class _PoolExecutor(ThreadPoolExecutor):
    """Runs jobs on a `DaemonPool`. asyncio requires this base class, whose own threads would block exit."""

    def __init__(self, pool: DaemonPool) -> None:
        super().__init__()
        self._pool = pool

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def job() -> Callable[[], object]:
            if not future.set_running_or_notify_cancel():
                return lambda: None
            try:
                return partial(future.set_result, fn(*args, **kwargs))
            except BaseException as error:
                return partial(future.set_exception, error)

        self._pool.submit(job)
        return future
