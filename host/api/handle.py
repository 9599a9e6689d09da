"""`RunHandle`: waits for and controls one run, whether its host is this process or another."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...protocol.control import GetSnapshot, Request, SendMessage, Steering
from ...protocol.errors import BadInput, HostGone
from ...protocol.events import Event, StoredEvent
from ...protocol.values import plain_json, well_formed
from ...protocol.views.results import ResultRow
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, find_task
from ...storage.results import ResultReader
from .async_forms import async_form, off_loop, running_loop
from .run_stream import RunStream
from .team_controls import TeamControls

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_STOPPED = "Stopped by a person."


class RunHandle(TeamControls, ABC):
    """Thread-safe handle to a run. A control returns False if it does not apply in the run's state."""

    def __init__(self, run_id: str, reader: Reader, call: Callable[[Request], Any]) -> None:
        self.id = run_id
        self._reader = reader
        self._call = call
        self.loop: AbstractEventLoop | None = None
        """The event loop that got it from an async form. There, waiting without `await` raises."""

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    def wait(self, timeout: float | None = None) -> Snapshot:
        """Return the snapshot once the run has ended or lost its host.

        Raises `TimeoutError`, or `StorageError` if the run can no longer be recorded.
        """
        if timeout != 0:
            self._refuse_to_block()
        return self._wait(timeout)

    @abstractmethod
    def __await__(self) -> Generator[Any, None, Snapshot]:
        """The async form of `wait`. If it is cancelled, the run goes on."""

    def records(self) -> RunStream[StoredEvent]:
        """Like `events`, but yields the typed structs that `callboard.protocol.fold` takes."""
        return self._stream(lambda record: record)

    def events(self) -> RunStream[Event]:
        """Every event from the start, then each new one once it is durable, until the run ends."""
        return self._stream(StoredEvent.event)

    def results(self, *, follow: bool = True) -> RunStream[ResultRow]:
        """A row for each task as it ends, until the run does. Without `follow`, only the rows so far."""
        return self._stream(ResultReader(self._reader).take, follow)

    def pause(self) -> bool:
        """Let running children finish, and start no more. Once this returns, none starts."""
        return self._call(Steering(self.id, "pause"))

    apause = async_form(pause)

    def resume(self) -> bool:
        """Resume a paused run."""
        return self._call(Steering(self.id, "resume"))

    aresume = async_form(resume)

    def stop(self, reason: str = _STOPPED) -> bool:
        """Cancel the run's children and end it as `stopped`. Returns once it has ended."""
        accepted = self._call(Steering(self.id, "stop", well_formed(reason)))
        if accepted and self._may_wait():
            self._wait(None)
        return accepted

    async def astop(self, reason: str = _STOPPED) -> bool:
        """As `stop`. No thread is held while the run ends."""
        accepted = await off_loop(partial(self._call, Steering(self.id, "stop", well_formed(reason))))
        if accepted:
            await self
        return accepted

    def send(self, task: str, text: str, *, key: str | None = None) -> bool:
        """Send a message to a running task, by its id or name. With the same `key`, it is delivered once."""
        if not text.strip():
            raise BadInput("BAD_CALL", "The message is empty.")
        task_id = find_task(self._reader.state(self.id), task)
        return self._call(SendMessage(self.id, task_id, plain_json(text, "The message"), key))

    asend = async_form(send)

    def snapshot(self, *, brief: bool = False) -> Snapshot:
        """The run as it is now. A brief one has no items or results, and is quick for a run of any size."""
        try:
            live = self._call(GetSnapshot(self.id, brief))
        except HostGone:
            live = None
        return live or self._stored(brief)

    asnapshot = async_form(snapshot)

    def _stored(self, brief: bool) -> Snapshot:
        return self._reader.brief(self.id) if brief else self._reader.snapshot(self.id)

    @abstractmethod
    def _wait(self, timeout: float | None) -> Snapshot: ...

    @abstractmethod
    def _is_over(self) -> bool: ...

    @abstractmethod
    def _changes(self) -> Iterator[None]:
        """Yield at once, whenever there may be more events, and after the run's last."""

    @abstractmethod
    def _achanges(self) -> AsyncGenerator[None]: ...

    def _stream(self, pick: Callable[[StoredEvent], T | None], follow: bool = True) -> RunStream[T]:
        """Without `follow`, it ends with the events that are stored."""
        records = partial(self._reader.records, self.id)
        if follow:
            return RunStream(records, pick, self._changes, self._achanges)
        return RunStream(records, pick, lambda: iter([None]), _once)

    def _on_its_loop(self) -> bool:
        return self.loop is not None and self.loop is running_loop()

    def _refuse_to_block(self, also: "AbstractEventLoop | None" = None) -> None:
        """Raise on the handle's own loop, and on `also`."""
        if (self._on_its_loop() or (also and also is running_loop())) and not self._is_over():
            raise RuntimeError(
                "Waiting here would stall your event loop until the run goes on. Use `await run` or"
                " `async for`, or make this call in `asyncio.to_thread`."
            )

    def _may_wait(self) -> bool:
        return True

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"{self.id} has not ended after {timeout} seconds. It goes on.")


async def _once() -> AsyncGenerator[None]:
    yield
