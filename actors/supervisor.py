"""The Supervisor actor: starts and watches runs, so that a dead actor fails only its own."""

import asyncio
import logging
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, assert_never

from ..protocol import messages as m
from ..protocol.base import Message
from ..protocol.errors import StorageError
from ..protocol.events import RunEnding
from ..protocol.views.snapshot import Snapshot
from ..storage.environment import refuse_lost
from .core.actor import Observer, RunOver, StartRun
from .runs.actor import Run
from .shared_thread import Description, SharedThreadActor, address_of
from .wiring import Wiring

if TYPE_CHECKING:
    from .teams.actor import Team

log = logging.getLogger("callboard")

_LOOK_AGAIN_SECONDS = 0.01
_WATCH_STORE_SECONDS = 0.1


class Shutdown(Message, frozen=True):
    """Interrupt every run. The Supervisor stops once all are over."""

    reason: str


class PartLost(Message, frozen=True):
    """The Semaphore or the Journal is gone."""

    cause: str


class _WoundUp(Message, frozen=True):
    run_id: str
    outcome: object


class _StoreLost(Message, frozen=True):
    code: str
    message: str


@dataclass
class _LiveRun:
    tell: m.Address
    observer: Observer
    team_id: str | None
    """The team that it belongs to."""
    winding_up: bool = False


def _internal_error(cause: str) -> StorageError:
    return StorageError("INTERNAL_ERROR", f"Internal error: {cause}")


def _team_actor() -> "type[Team]":
    """Imported on first use, so that a host with no team starts sooner."""
    from .teams.actor import Team

    return Team


class Supervisor(SharedThreadActor):
    def __init__(self, wiring: Wiring, semaphore: m.Address, journal: m.Address) -> None:
        super().__init__(wiring.shared_thread)
        self._wiring = wiring
        self._semaphore, self._journal = semaphore, journal
        self._runs: dict[str, _LiveRun] = {}
        self._closing = False
        self._watching: Future[None] | None = None
        self._lost: StorageError | None = None

    def on_receive(
        self, message: StartRun | m.Forward | RunOver | Shutdown | PartLost | _WoundUp | _StoreLost
    ) -> None:
        match message:
            case StartRun(_, observer):
                if self._lost:
                    observer.finished(self._lost)
                else:
                    self._start(message)
            case m.Forward(run_id, request):
                if run := self._runs.get(run_id):
                    run.tell(request)
            case RunOver():
                self._run_over(message)
            case _WoundUp(run_id, outcome):
                known = isinstance(outcome, Snapshot | StorageError)
                self._forget(run_id, outcome if known else _internal_error(str(outcome)))
            case _StoreLost(code, text):
                for run in self._runs.values():
                    run.tell(m.CommitFailed(code, text))
            case Shutdown(reason):
                self._closing = True
                for run in self._runs.values():
                    run.tell(m.Interrupt(reason))
            case PartLost(cause):
                lost = self._lose(cause)
                for run_id in [run_id for run_id, run in self._runs.items() if run.winding_up]:
                    self._forget(run_id, lost)
            case _:
                assert_never(message)
        if self._runs and not self._watching:
            self._watching = self._wiring.io.submit(self._watch_store())
        elif self._watching and not self._runs:
            self._watching.cancel()
            self._watching = None
        if self._closing and not self._runs:
            self.stop()

    def _start(self, start: StartRun) -> None:
        """A run's first decisions and its recovery are made here, on the Supervisor's turn."""
        launch = start.opening.launch
        team_id = launch.owner and launch.owner.team_id
        run = self._runs[launch.run_id] = _LiveRun(lambda _: None, start.observer, team_id)
        try:
            actor = _team_actor() if launch.cast else Run
            ref = actor.start(self._wiring, start, self._semaphore, self._journal, self.address)
        except Exception as error:
            log.exception("%s could not be started.", launch.run_id)
            cause = f"its {'Team' if launch.cast else 'Run'} actor could not start: {error!r}"
            # A stored run is marked as failed, so that the next host does not take it up again.
            self._run_over(
                RunOver(launch.run_id, cause if start.opening.replay else _internal_error(cause), ())
            )
        else:
            run.tell = address_of(ref)

    async def _watch_store(self) -> None:
        """Poll for a lost store. A commit would notice it, but a run that only waits on models makes none."""
        while True:
            await asyncio.sleep(_WATCH_STORE_SECONDS)
            try:
                refuse_lost(self._wiring.root)
            except StorageError as error:
                self.address(_StoreLost(error.code, error.message))

    def _run_over(self, over: RunOver) -> None:
        all_gone = all(gone.is_set() for gone in over.remains)
        orphans = [run for run in self._runs.values() if run.team_id == over.run_id]
        for run in orphans:
            run.tell(m.Interrupt("Its team cannot go on."))
        if orphans or not all_gone:
            # A dead Run cannot be told when its children end, and they keep their slots until then.
            self._wiring.io.later(_LOOK_AGAIN_SECONDS, partial(self.address, over))
            return
        self._semaphore(m.Leave(over.run_id))
        if not isinstance(over.outcome, str):
            self._forget(over.run_id, over.outcome)
        elif self._lost:
            self._forget(over.run_id, self._lost)
        else:
            self._runs[over.run_id].winding_up = True
            ending = RunEnding("failed", f"Internal error: {over.outcome}")
            self._journal(m.Amend(over.run_id, ending, lambda end: self.address(_WoundUp(over.run_id, end))))

    def _forget(self, run_id: str, outcome: Snapshot | StorageError) -> None:
        if run := self._runs.pop(run_id, None):
            try:
                run.observer.finished(outcome)
            except Exception:
                log.exception("The end of %s could not be reported.", run_id)
            if team := self._runs.get(run.team_id or ""):
                team.tell(
                    m.WorkflowOver(run_id, outcome)
                    if isinstance(outcome, Snapshot)
                    else m.WorkflowOver(run_id, None, outcome.message)
                )

    def _lose(self, cause: str) -> StorageError:
        """No run can go on, so all are left as a killed host would leave them."""
        self._lost = self._lost or StorageError("HOST_BROKEN", f"Internal error: {cause}.")
        for run in self._runs.values():
            run.tell(m.CommitFailed(self._lost.code, self._lost.message))
        return self._lost

    def describe(self) -> Description:
        waits_for = f"{len(self._runs)} runs to end" if self._closing else None
        return Description("supervisor", None, "closing" if self._closing else "running", waits_for)

    def on_stop(self) -> None:
        self._give_up("the Supervisor actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._give_up(f"the Supervisor actor died: {exception_value!r}")

    def _give_up(self, cause: str) -> None:
        lost = self._lose(cause)
        for run_id in list(self._runs):
            self._forget(run_id, lost)
