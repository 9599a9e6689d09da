"""The handle of a run in this process's own `Runtime`."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any

from ...protocol.control import Request
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..api.async_forms import off_loop
from ..api.handle import RunHandle
from .run_observer import Watch


class LocalHandle(RunHandle):
    def __init__(
        self,
        run_id: str,
        reader: Reader,
        call: Callable[[Request], Any],
        watches: Mapping[str, Watch],
        on_agents_loop: Callable[[], bool],
        host_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        """A plain `for` over a stream raises on `host_loop`. `wait` does so only if agents run there."""
        super().__init__(run_id, reader, call)
        self._watches = watches
        self._first_watch = watches.get(run_id)
        self._on_agents_loop = on_agents_loop
        self._host_loop = host_loop

    @property
    def _watch(self) -> Watch | None:
        """The run's observer, or None if the run is only in the store. A resumed run gets a new one."""
        if watch := self._watches.get(self.id):
            return watch
        first = self._first_watch
        # Reuse its final snapshot instead of reading the store, if the run cannot have changed since.
        if first and first.over.done() and not first.over.exception() and first.over.result().outcome:
            return first
        return None

    def _is_over(self) -> bool:
        return (watch := self._watch) is None or watch.over.done()

    def _wait(self, timeout: float | None) -> Snapshot:
        if (watch := self._watch) is None:
            return self._stored(brief=False)
        try:
            return watch.over.result(timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None

    def __await__(self) -> Generator[Any, None, Snapshot]:
        if (watch := self._watch) is None:
            return off_loop(partial(self._wait, None)).__await__()
        return asyncio.wrap_future(watch.over).__await__()

    def _changes(self) -> Iterator[None]:
        watch = self._watch
        while watch and not watch.over.done():
            commits = watch.commits
            yield
            self._refuse_to_block(self._host_loop)
            watch.wait_past(commits)
        yield

    async def _achanges(self) -> AsyncGenerator[None]:
        watch = self._watch
        while watch and not watch.over.done():
            commits = watch.commits
            yield
            await asyncio.wrap_future(watch.past(commits))
        yield

    def _stored(self, brief: bool) -> Snapshot:
        watch = self._watch
        return watch.over.result() if watch and watch.over.done() and not brief else super()._stored(brief)

    def _may_wait(self) -> bool:
        # An agent that stops its own run would wait for itself.
        return not (
            self._on_agents_loop() or threading.current_thread().name.startswith("callboard-function")
        )

    def _on_its_loop(self) -> bool:
        return super()._on_its_loop() or self._on_agents_loop()
