"""What the Run and Team actors share: they journal their decisions, then carry out the effects."""

import threading
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, assert_never

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.errors import StorageError
from ...protocol.events import StoredEvent
from ...protocol.launch import Launch
from ...protocol.questions import Question
from ...protocol.views.snapshot import Snapshot
from ..shared_thread import SharedThreadActor
from ..wiring import Wiring
from . import effects as e
from .opening import Opening
from .outbox import Outbox


class Observer(Protocol):
    """Follows one run from outside the actors. Called on the actors' thread, so it must not block."""

    def committed(self, records: Sequence[StoredEvent]) -> None: ...

    def asked(self, question: Question) -> None:
        """The host's approver is wanted."""
        ...

    def finished(self, outcome: Snapshot | StorageError) -> None: ...


class StartRun(Message, frozen=True):
    opening: Opening
    observer: Observer


class RunOver(Message, frozen=True):
    """The Run or Team actor has stopped."""

    run_id: str
    outcome: Snapshot | StorageError | str
    """Text if the actor died, and so could not end its stream."""
    remains: tuple[threading.Event, ...]
    """Each is set once a child or the script is gone. After an orderly end, all are."""


class _Flush(Message, frozen=True):
    pass


class Decisions(Protocol):
    out: Outbox

    def brief(self) -> Snapshot: ...


class JournaledActor(SharedThreadActor):
    def __init__(
        self,
        wiring: Wiring,
        start: StartRun,
        decisions: Decisions,
        semaphore: m.Address,
        journal: m.Address,
        supervisor: m.Address,
    ) -> None:
        super().__init__(wiring.stage)
        self._wiring = wiring
        self._launch = launch = start.opening.launch
        self._observer = start.observer
        self._semaphore, self._journal, self._supervisor = semaphore, journal, supervisor
        self._out, self._brief = decisions.out, decisions.brief
        self._uncommitted: deque[Sequence[StoredEvent]] = deque()
        self._errands: set[Future[Any]] = set()
        self._unstored: Launch | None = launch
        self._outcome: Snapshot | StorageError | None = None
        self._flush_due = True
        semaphore(m.Join(launch.run_id, self.address))
        self.address(_Flush())

    def _decide(self, message: Any) -> None:
        raise NotImplementedError

    def _carry_out(self, effects: list[e.Effect]) -> None:
        raise NotImplementedError

    def _let_go(self) -> list[threading.Event]:
        """End whatever it has started, and give what shows that each is gone."""
        raise NotImplementedError

    def task_name(self, task_id: str) -> str | None:
        """The name behind one of its tickets. Any thread may call it."""
        raise NotImplementedError

    def on_receive(self, message: Message) -> None:
        if self._outcome:
            return
        match message:
            case m.Committed():
                self._observer.committed(self._uncommitted.popleft())
                self._carry_out(self._out.confirm())
            case _Flush():
                self._flush_due = False
                records, lines = self._out.seal()
                self._uncommitted.append(records)
                launch, self._unstored = self._unstored, None
                self._journal(m.Append(records, lines, self._brief(), self.address, launch))
            case m.CommitFailed(code, error):
                self._finish(StorageError(code, error))
            case _:
                self._decide(message)
                if not self._out.has_writes:
                    self._carry_out(self._out.ready())
                elif not self._flush_due:
                    # Behind what is in the mailbox now, so that one append takes all of it.
                    self._flush_due = True
                    self.address(_Flush())

    def _do(self, effect: e.SharedEffect) -> None:
        match effect:
            case m.AcquireSlot() | m.ReleaseSlot() | m.Withdraw() | m.Explain():
                self._semaphore(effect)
            case e.StartTimer(seconds, message):
                self._keep(self._wiring.io.later(seconds, partial(self.address, message)))
            case e.Announce(question):
                self._observer.asked(question)
            case e.Respond(answer, value):
                answer(value)
            case e.Finish(snapshot):
                self._finish(snapshot)
            case _:
                assert_never(effect)

    def _errand(self, work: Coroutine[Any, Any, Message]) -> Future[Message]:
        def answer(done: Future[Message]) -> None:
            if not done.cancelled():
                error = done.exception()
                self.address(m.Fail(f"Internal error: {error!r}") if error else done.result())

        future = self._wiring.io.submit(work)
        future.add_done_callback(answer)
        self._keep(future)
        return future

    def _keep(self, future: Future[Any]) -> None:
        self._errands.add(future)
        future.add_done_callback(self._errands.discard)

    def _finish(self, outcome: Snapshot | StorageError) -> None:
        self._outcome = outcome
        self.stop()

    def on_stop(self) -> None:
        self._clear_up(self._outcome or f"its {type(self).__name__} actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._clear_up(f"its {type(self).__name__} actor died: {exception_value!r}")

    def _clear_up(self, outcome: Snapshot | StorageError | str) -> None:
        for future in self._errands.copy():
            future.cancel()
        remains = self._let_go()
        self._semaphore(m.Withdraw(self._launch.run_id))
        self._supervisor(RunOver(self._launch.run_id, outcome, tuple(remains)))


def now_ms() -> int:
    return time.time_ns() // 1_000_000
