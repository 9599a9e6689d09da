"""The base of the Run and Team actors: connects a `Driver` to the clock, the I/O loop and the Supervisor."""

import threading
import time
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.errors import StorageError
from ...protocol.events import StoredEvent
from ...protocol.operator_views import QueuedTask
from ...protocol.ports import WorkflowHost
from ...protocol.questions import Question
from ...protocol.scripts import Delivery
from ...protocol.views.snapshot import Snapshot
from ..shared_thread import Description, SharedThreadActor
from ..wiring import Wiring
from . import effects as e
from .driver import Decisions, Driver
from .opening import Opening


class Observer(Protocol):
    """Follows one run from outside the actors. Called on the actors' thread, so it must not block."""

    def committed(self, records: Sequence[StoredEvent]) -> None: ...

    def asked(self, question: Question) -> None:
        """Put the question to the host's approver."""
        ...

    def finished(self, outcome: Snapshot | StorageError) -> None: ...


class StartRun(Message, frozen=True):
    opening: Opening
    observer: Observer
    workflows: WorkflowHost | None = None
    """A team needs it."""


class RunOver(Message, frozen=True):
    """The Run or Team actor has stopped."""

    run_id: str
    outcome: Snapshot | StorageError | str
    """An error message if the actor died, and so could not record the run's end."""
    remains: tuple[threading.Event, ...]
    """Each is set once a child or the script is gone. After an orderly end, all are."""


class Details(NamedTuple):
    """What operators see of a run's tasks, or of a team's members and works."""

    names: Mapping[str, str] = MappingProxyType({})
    """By ticket, for those that may hold a slot."""
    queued: tuple[QueuedTask, ...] = ()
    """The tasks that have had no child. `wait` says what holds back one that has not asked for a slot."""
    members: tuple[Description, ...] = ()


class JournaledActor(SharedThreadActor):
    """The `EffectHandler` of a live run or team. A subclass adds the effects that are its own."""

    def __init__(
        self,
        wiring: Wiring,
        start: StartRun,
        decisions: Decisions,
        semaphore: m.Address,
        journal: m.Address,
        supervisor: m.Address,
    ) -> None:
        super().__init__(wiring.shared_thread)
        self._wiring = wiring
        self._launch = launch = start.opening.launch
        self._observer = start.observer
        self._semaphore, self._supervisor = semaphore, supervisor
        self._pending_io: set[Future[Any]] = set()
        self._calls: dict[int, Future[m.IoDone]] = {}
        self._remains: set[threading.Event] = set()
        """For each child, member and script that it has started, an event that is set once that is gone."""
        self._outcome: Snapshot | StorageError | None = None
        self.details = Details()
        """Published: any thread may read it."""
        self._driver = Driver(launch, decisions, self, self.address, semaphore, journal)

    def _perform(self, call: int, request: Any) -> Coroutine[Any, Any, m.IoDone]:
        """Carry out a `StartIo` request. Runs on the I/O loop."""
        raise NotImplementedError

    def _let_go(self) -> None:
        """Stop the children, members and script that it started. After an orderly finish there are none."""
        raise NotImplementedError

    def on_receive(self, message: Message) -> None:
        if self._outcome:
            return
        if isinstance(message, m.IoDone):
            self._calls.pop(message.call, None)
        if isinstance(message, m.CommitFailed):
            self._finish(StorageError(message.code, message.error))
        else:
            self._driver.receive(message, now_ms())

    def committed(self, records: Sequence[StoredEvent]) -> None:
        self._observer.committed(records)

    def deliver(self, deliveries: list[Delivery]) -> None:
        raise NotImplementedError

    def carry_out(self, effect: e.Effect) -> None:
        match effect:
            case e.StartIo():
                self._start_io(effect)
            case e.CancelIo(call):
                if future := self._calls.pop(call, None):
                    future.cancel()
            case e.StartTimer(seconds, message):
                self._keep(self._wiring.io.later(seconds, partial(self.address, message)))
            case e.Announce(question):
                self._observer.asked(question)
            case m.Forward():
                self._supervisor(effect)
            case e.Finish(snapshot):
                self._finish(snapshot)
            case _:
                raise TypeError(f"A {type(self).__name__} cannot carry out {type(effect).__name__}")

    def _start_io(self, effect: e.StartIo) -> None:
        def answer(done: Future[m.IoDone]) -> None:
            if not done.cancelled():
                error = done.exception()
                self.address(m.Fail(f"Internal error: {error!r}") if error else done.result())

        future = self._calls[effect.call] = self._wiring.io.submit(self._perform(effect.call, effect.request))
        future.add_done_callback(answer)
        self._keep(future)

    def _keep(self, future: Future[Any]) -> None:
        self._pending_io.add(future)
        future.add_done_callback(self._pending_io.discard)

    def _finish(self, outcome: Snapshot | StorageError) -> None:
        self._outcome = outcome
        self.stop()

    def on_stop(self) -> None:
        self._clear_up(self._outcome or f"its {type(self).__name__} actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._clear_up(f"its {type(self).__name__} actor died: {exception_value!r}")

    def _clear_up(self, outcome: Snapshot | StorageError | str) -> None:
        for future in self._pending_io.copy():
            future.cancel()
        self._let_go()
        self._semaphore(m.Withdraw(self._launch.run_id))
        self._supervisor(RunOver(self._launch.run_id, outcome, tuple(self._remains)))


def now_ms() -> int:
    return time.time_ns() // 1_000_000
