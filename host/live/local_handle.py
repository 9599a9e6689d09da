"""The handle of a run in this process's own `Runtime`."""

import asyncio
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from ...protocol.control import Request
from ...protocol.events import StoredEvent
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..api.handle import RunHandle
from .run_observer import Watch

STALLS_AGENTS = "Blocking here would stall the event loop that your async agents run on."


class LocalHandle(RunHandle):
    def __init__(
        self,
        run_id: str,
        reader: Reader,
        call: Callable[[Request], Any],
        watches: Mapping[str, Watch],
        on_agents_loop: Callable[[], bool],
    ) -> None:
        super().__init__(run_id, reader, call)
        self._watches = watches
        self._first_watch = watches.get(run_id)
        self._on_agents_loop = on_agents_loop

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

    def wait(self, timeout: float | None = None) -> Snapshot:
        if (watch := self._watch) is None:
            return self._stored(brief=False)
        self._refuse_to_stall_agents(watch)
        try:
            return watch.over.result(timeout)
        except TimeoutError:
            raise self._timed_out(timeout) from None

    def __await__(self) -> Generator[Any, None, Snapshot]:
        if (watch := self._watch) is None:
            return asyncio.to_thread(self.wait).__await__()
        return asyncio.wrap_future(watch.over).__await__()

    def records(self) -> Iterator[StoredEvent]:
        watch, start = self._watch, 0
        while True:
            over, commits = (watch.over.done(), watch.commits) if watch else (True, 0)
            for record in self._reader.records(self.id, start):
                start = record.seq + 1
                yield record
            if over or watch is None:
                return
            self._refuse_to_stall_agents(watch)
            watch.wait_past(commits)

    def _stored(self, brief: bool) -> Snapshot:
        watch = self._watch
        return watch.over.result() if watch and watch.over.done() and not brief else super()._stored(brief)

    def _may_wait(self) -> bool:
        # An agent that stops its own run would wait for itself.
        return not (
            self._on_agents_loop() or threading.current_thread().name.startswith("callboard-function")
        )

    def _refuse_to_stall_agents(self, watch: Watch) -> None:
        if not watch.over.done() and self._on_agents_loop():
            raise RuntimeError(f"{STALLS_AGENTS} Use `await run`, or make this call in `asyncio.to_thread`.")
