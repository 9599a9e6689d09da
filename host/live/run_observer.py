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
        self.over: Future[Snapshot] = Future()
        # Marked as running, so that one waiter's cancellation cannot cancel it for the others.
        self.over.set_running_or_notify_cancel()
        self.commits = 0
        self._on_records = on_records
        self._asked = asked
        self._news = threading.Condition()

    def committed(self, records: Sequence[StoredEvent]) -> None:
        self._on_records(records)
        with self._news:
            self.commits += 1
            self._news.notify_all()

    def asked(self, question: Question) -> None:
        self._asked(question)

    def finished(self, outcome: Snapshot | StorageError) -> None:
        with self._news:
            if isinstance(outcome, StorageError):
                self.over.set_exception(outcome)
            else:
                self.over.set_result(with_merge_step(outcome))
            self._news.notify_all()

    def wait_past(self, commits: int) -> None:
        """Return once there have been more commits than this, or the run is over."""
        with self._news:
            self._news.wait_for(lambda: self.commits > commits or self.over.done())

    def ask(self, send: Callable[[Answer], None]) -> object:
        """Send a request and return the run's answer, or None if the run ends first."""
        answer: Future[Any] = Future()
        send(answer.set_result)
        wait([answer, self.over], return_when=FIRST_COMPLETED)
        return answer.result() if answer.done() else None
