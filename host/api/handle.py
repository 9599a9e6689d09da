"""`RunHandle`: waits for and controls one run, whether its host is this process or another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ...protocol.control import GetSnapshot, Request, SendMessage, Steering
from ...protocol.errors import BadInput, HostGone
from ...protocol.events import Event, StoredEvent
from ...protocol.values import plain_json, well_formed
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, find_task
from .team_controls import TeamControls


class RunHandle(TeamControls, ABC):
    """Thread-safe handle to a run. A control returns False if it does not apply in the run's state."""

    def __init__(self, run_id: str, reader: Reader, call: Callable[[Request], Any]) -> None:
        self.id = run_id
        self._reader = reader
        self._call = call

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    @abstractmethod
    def wait(self, timeout: float | None = None) -> Snapshot:
        """Return the snapshot once the run has ended or lost its host.

        Raises `TimeoutError`, or `StorageError` if the run can no longer be recorded.
        """

    @abstractmethod
    def __await__(self) -> Generator[Any, None, Snapshot]: ...

    @abstractmethod
    def records(self) -> Iterator[StoredEvent]:
        """Like `events`, but yields the typed structs that `callboard.protocol.fold` takes."""

    def events(self) -> Iterator[Event]:
        """Every event from the start, then each new one once it is durable, until the run ends."""
        return (record.event() for record in self.records())

    def pause(self) -> bool:
        """Let running children finish, and start no more. Once this returns, none starts."""
        return self._call(Steering(self.id, "pause"))

    def resume(self) -> bool:
        """Resume a paused run."""
        return self._call(Steering(self.id, "resume"))

    def stop(self, reason: str = "Stopped by a person.") -> bool:
        """Cancel the run's children and end it as `stopped`. Returns once it has ended."""
        accepted = self._call(Steering(self.id, "stop", well_formed(reason)))
        if accepted and self._may_wait():
            self.wait()
        return accepted

    def send(self, task: str, text: str, *, key: str | None = None) -> bool:
        """Send a message to a running task, by its id or name. With the same `key`, it is delivered once."""
        if not text.strip():
            raise BadInput("BAD_CALL", "The message is empty.")
        task_id = find_task(self._reader.state(self.id), task)
        return self._call(SendMessage(self.id, task_id, plain_json(text, "The message"), key))

    def snapshot(self, *, brief: bool = False) -> Snapshot:
        """The run as it is now. A brief one has no items or results, and is quick for a run of any size."""
        try:
            live = self._call(GetSnapshot(self.id, brief))
        except HostGone:
            live = None
        return live or self._stored(brief)

    def _stored(self, brief: bool) -> Snapshot:
        return self._reader.brief(self.id) if brief else self._reader.snapshot(self.id)

    def _may_wait(self) -> bool:
        return True

    def _timed_out(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"{self.id} has not ended after {timeout} seconds. It goes on.")
