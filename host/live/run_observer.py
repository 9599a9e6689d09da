"""Observer that passes a run's events to the threads that wait on it."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from ...protocol.errors import StorageError
from ...protocol.events import StoredEvent
from ...protocol.messages import Answer
from ...protocol.questions import Question
from ...protocol.views.snapshot import Snapshot
from ...storage.unmerged import with_merge_step


class Watch:
    """A run's `Observer`. `over` resolves to its final snapshot, and `commits` counts its commits."""

    def __init__(
        self, on_records: Callable[[Sequence[StoredEvent]], None], asked: Callable[[Question], None]
    ) -> None:
        self.over: Future[Snapshot] = _shared_future()
        self.commits = 0
        self._on_records = on_records
        self._asked = asked
        self._lock = threading.RLock()
        self._news: Future[None] | None = None

    def committed(self, records: Sequence[StoredEvent]) -> None:
        self._on_records(records)
        with self._lock:
            self.commits += 1
            self._wake()

    def asked(self, question: Question) -> None:
        self._asked(question)

    def finished(self, outcome: Snapshot | StorageError) -> None:
        with self._lock:
            if isinstance(outcome, StorageError):
                self.over.set_exception(outcome)
            else:
                self.over.set_result(with_merge_step(outcome))
            self._wake()

    def _wake(self) -> None:
        news, self._news = self._news, None
        if news:
            news.set_result(None)

    def past(self, commits: int) -> Future[None]:
        """Resolves once there have been more commits than this, or the run is over."""
        with self._lock:
            if self.commits > commits or self.over.done():
                (done := Future[None]()).set_result(None)
                return done
            self._news = self._news or _shared_future()
            return self._news

    def wait_past(self, commits: int) -> None:
        self.past(commits).result()

    def ask(self, send: Callable[[Answer], None]) -> object:
        """Send a request and return the run's answer, or None if the run ends first."""
        answer: Future[Any] = Future()
        send(answer.set_result)
        wait([answer, self.over], return_when=FIRST_COMPLETED)
        return answer.result() if answer.done() else None


def _shared_future() -> Future[Any]:
    """Marked as running, so that one waiter's cancellation cannot cancel it for the others."""
    future = Future[Any]()
    future.set_running_or_notify_cancel()
    return future
