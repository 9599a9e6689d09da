"""A host program's hold on one run."""

import asyncio
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..actors.supervisor import Forward
from ..protocol.events import Event, Record
from ..protocol.messages import Address, Answer, Control, Describe, Pause, Resume, Stop
from ..protocol.snapshot import Snapshot
from ..protocol.values import well_formed
from ..storage.reader import Reader
from .watch import Watch


@dataclass(frozen=True)
class Link:
    """What handles need of their `Runtime`."""

    reader: Reader
    tell: Address
    on_agents_loop: Callable[[], bool]
    """Whether blocking here would stall the event loop that async agents run on."""


class RunHandle:
    """Any thread may use it. The controls return False if they do not apply to the run as it is."""

    def __init__(self, run_id: str, link: Link, watch: Watch | None) -> None:
        self.id = run_id
        self._link = link
        self._watch = watch

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    def wait(self, timeout: float | None = None) -> Snapshot:
        """Give the final snapshot. Raises `TimeoutError`, or `StorageError` if the run cannot be recorded."""
        if self._watch is None:
            return self.snapshot()
        self._refuse_to_stall_agents(self._watch)
        try:
            return self._watch.over.result(timeout)
        except TimeoutError:
            raise TimeoutError(f"{self.id} has not ended after {timeout} seconds. It goes on.") from None

    def __await__(self) -> Generator[Any, None, Snapshot]:
        if self._watch is None:
            return asyncio.to_thread(self.snapshot).__await__()
        return asyncio.wrap_future(self._watch.over).__await__()

    def pause(self) -> bool:
        """Let running children finish, and start no more. Once this returns, none starts."""
        return bool(self._ask(Pause))

    def resume(self) -> bool:
        """Lift a pause."""
        return bool(self._ask(Resume))

    def stop(self, reason: str = "Stopped by a person.") -> bool:
        """Cancel the run's children and end it as `stopped`. Returns once it has ended."""
        accepted = bool(self._ask(partial(Stop, well_formed(reason))))
        if accepted and not self._link.on_agents_loop():
            self.wait()
        return accepted

    def snapshot(self, *, brief: bool = False) -> Snapshot:
        """The run as it is now. A brief one has no items or results, and is quick for a run of any size."""
        if isinstance(live := self._ask(partial(Describe, brief)), Snapshot):
            return live
        if self._watch and not brief:
            return self._watch.over.result()
        return self._link.reader.brief(self.id) if brief else self._link.reader.snapshot(self.id)

    def events(self) -> Iterator[Event]:
        """Every event from the start, then each new one once it is durable, until the run ends."""
        return (record.event() for record in self.records())

    def records(self) -> Iterator[Record]:
        """`events`, as the typed structs that `callboard.protocol.fold` takes."""
        watch, start = self._watch, 0
        while True:
            over, commits = (watch.over.done(), watch.commits) if watch else (True, 0)
            for record in self._link.reader.records(self.id, start):
                start = record.seq + 1
                yield record
            if over or watch is None:
                return
            self._refuse_to_stall_agents(watch)
            watch.wait_past(commits)

    def _ask(self, request: Callable[[Answer], Control]) -> object:
        if self._watch is None:
            return None
        return self._watch.ask(lambda answer: self._link.tell(Forward(self.id, request(answer))))

    def _refuse_to_stall_agents(self, watch: Watch) -> None:
        if not watch.over.done() and self._link.on_agents_loop():
            raise RuntimeError(
                "Blocking here would stall the event loop that your async agents run on."
                " Use `await run`, or make this call in `asyncio.to_thread`."
            )
