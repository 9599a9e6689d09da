"""The Journal actor: the only writer of the store, on a thread of its own."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import assert_never

import pykka

from ..protocol.errors import CallboardError, StorageError
from ..protocol.events import RunEnding
from ..protocol.fold import fold
from ..protocol.messages import Amend, Append, CommitFailed, Committed, Order, Tidy
from ..protocol.run_state import TERMINAL, RunState, open_workflows
from ..protocol.views.snapshot import brief_snapshot
from ..storage.reader import Reader, unless_deleted
from ..storage.writer import Writer
from .core.endings import amend

_MOST_APPENDS = 256


class Pulse:
    """The Journal's published status, which any thread may read."""

    def __init__(self, on_commit: Callable[[float], None]) -> None:
        self.on_commit = on_commit
        """Called with the seconds that each commit took."""
        self.thread: Future[threading.Thread] = Future()
        self.born = time.monotonic()
        self.committing_since: float | None = None


class Journal(pykka.ThreadingActor):
    """Commits whatever is queued in one transaction, so that many events share one fsync."""

    use_daemon_thread = True

    def __init__(self, writer: Writer, on_end: Callable[[str], None], pulse: Pulse) -> None:
        super().__init__()
        self._pulse = pulse
        self._writer = writer
        self._on_end = on_end
        self._batch: list[Append] = []
        self._broken: set[str] = set()
        """Runs that lost an append. Writing their later ones would leave a gap."""

    def on_start(self) -> None:
        self._pulse.thread.set_result(threading.current_thread())

    def on_receive(self, message: Append | Amend | Tidy) -> None:
        match message:
            case Append():
                if message.launch:
                    self._broken.discard(message.row.run_id)
                if message.row.run_id not in self._broken:
                    self._batch.append(message)
                if self.actor_inbox.empty() or len(self._batch) >= _MOST_APPENDS:
                    self._flush()
            case Amend():
                self._flush()
                self._amend(message)
            case Tidy(upkeep, answer):
                self._flush()
                try:
                    answer(self._writer.tidy(upkeep))
                except CallboardError as error:
                    answer(error)
            case _:
                assert_never(message)

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch and self._commit(batch):
            # The failure may be due to one run's append, so retry each on its own.
            for append in batch:
                if append.row.run_id not in self._broken and (failure := self._commit([append])):
                    self._broken.add(append.row.run_id)
                    append.reply_to(failure)

    def _commit(self, appends: list[Append]) -> CommitFailed | None:
        self._pulse.committing_since = began = time.monotonic()
        try:
            self._writer.commit(appends)
        except StorageError as error:
            return CommitFailed(error.code, error.message)
        except (ValueError, TypeError, RecursionError) as error:
            return CommitFailed("UNRECORDABLE", f"An event could not be recorded: {error}.")
        finally:
            self._pulse.committing_since = None
        self._pulse.on_commit(time.monotonic() - began)
        for append in appends:
            append.reply_to(Committed())
        return None

    def _amend(self, request: Amend) -> None:
        try:
            change, now = request.change, int(time.time() * 1000)
            reader = Reader(self._writer.root)
            state = fold(reader.records(request.run_id, long_texts=isinstance(change, Order)))
            if isinstance(change, Order):
                from .teams.tools.registry import obey

                records = obey(state, change, now)[1]
            else:
                records = amend(state, change, now)
            if records:
                own = Append(records, (), brief_snapshot(state), lambda _: None)
                self._writer.commit([own, *ends_of_workflows(reader, state, now)])
            snapshot = brief_snapshot(state)
        except CallboardError as error:
            request.answer(error)
        except Exception as error:
            # A bug over one run's events must not end the Journal, which the other runs need.
            request.answer(StorageError("INTERNAL_ERROR", f"Internal error in {request.run_id}: {error!r}"))
        else:
            request.answer(snapshot)

    def on_stop(self) -> None:
        self._flush()
        self._on_end("the Journal actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._on_end(f"the Journal actor died: {exception_value!r}")


def ends_of_workflows(reader: Reader, team: RunState, now: int) -> list[Append]:
    """The runs of a team end with it."""
    appends: list[Append] = []
    for run_id in open_workflows(team) if team.status in TERMINAL else ():
        with unless_deleted():
            state = fold(reader.records(run_id, long_texts=False))
            if records := amend(state, RunEnding("stopped", "Its team has ended."), now):
                appends.append(Append(records, (), brief_snapshot(state), lambda _: None))
    return appends
