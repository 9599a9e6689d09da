"""`LiveRuns`: the registry of runs that have an actor, through which other threads talk to them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ...actors.core.actor import StartRun
from ...actors.core.opening import Opening
from ...protocol.errors import CallboardError, StorageError
from ...protocol.messages import Amend, Amendment, Answer, Control, Drain, Forward, Interrupt, Tidy
from ...protocol.ports import WorkflowHost
from ...protocol.retention import Upkeep
from ...protocol.views.snapshot import Snapshot, named
from ...storage.reader import Reader
from ...storage.stored_paths import result_in_root
from ..project.run_files import relink_worktrees
from ..telemetry.tracing import traced
from .actor_system import ActorSystem
from .approver import Approver
from .run_observer import Watch


class _NamingWatch(Watch):
    """A `Watch` that adds the run's display name to the final snapshot. Only the store knows the name."""

    reader: Reader

    def finished(self, outcome: Snapshot | StorageError) -> None:
        if isinstance(outcome, Snapshot):
            with suppress(CallboardError):
                outcome = named(outcome, self.reader.name_of(outcome.run_id))
            if outcome.outcome and outcome.outcome.results:
                # Reused results have the worktree paths that the script first saw, which may have moved.
                results = tuple(result_in_root(each, self.reader.root) for each in outcome.outcome.results)
                outcome = replace(outcome, outcome=replace(outcome.outcome, results=results))
        super().finished(outcome)


class LiveRuns:
    def __init__(self, system: ActorSystem, approver: Approver | None) -> None:
        self._system = system
        self._approver = approver
        self._reader = Reader(system.loader.root)
        self.watches: dict[str, Watch] = {}
        self._left_batches: set[str] = set()
        """The runs that had open batches when their actors ended."""

    @property
    def has_approver(self) -> bool:
        return self._approver is not None

    def is_live(self, run_id: str) -> bool:
        watch = self.watches.get(run_id)
        return watch is not None and not watch.over.done()

    def start(self, opening: Opening, workflows: WorkflowHost | None = None) -> None:
        """Return once the run's first events are durable."""
        run_id = opening.launch.run_id
        relink_worktrees(self._reader.root, opening.launch)
        consult = self._approver.consult if self._approver else None
        watch = _NamingWatch(self._system.metrics.count, consult or (lambda _: None))
        watch.reader = self._reader
        self.watches[run_id] = watch
        watch.over.add_done_callback(partial(self._forget, run_id))
        self._system.tell(StartRun(opening, traced(watch, opening.launch), workflows))
        watch.wait_past(0)
        if not watch.commits:
            watch.over.result()

    def _forget(self, run_id: str, over: Future[Snapshot]) -> None:
        # Keep the watch of a run whose storage failed, so that its handles report the error.
        watch = self.watches.get(run_id)
        if watch and watch.over is over and not over.exception():
            if over.result().batches:
                self._left_batches.add(run_id)
            del self.watches[run_id]

    def with_open_batches(self) -> Iterator[Snapshot]:
        """The runs of this host whose batches are still at a provider."""
        for run_id in sorted({*self.watches, *self._left_batches}):
            with suppress(CallboardError):
                if (run := self._reader.brief(run_id)).batches and not self._reader.successor(run_id):
                    yield run

    def ask(self, run_id: str, request: Callable[[Answer], Control]) -> object:
        """Send the run's actor a request and return its answer, or None if the run is not live."""
        watch = self.watches.get(run_id)
        return (
            watch.ask(lambda answer: self._system.tell(Forward(run_id, request(answer)))) if watch else None
        )

    def interrupt(self, run_id: str, reason: str) -> None:
        self._system.tell(Forward(run_id, Interrupt(reason)))

    def drain(self, reason: str, seconds: float) -> None:
        for run_id in self.watches.copy():
            self._system.tell(Forward(run_id, Drain(reason)))
        self.wait_for_all(seconds)

    def wait_for_all(self, seconds: float) -> None:
        wait([watch.over for watch in self.watches.copy().values()], seconds)

    def amend(self, run_id: str, change: Amendment) -> Snapshot:
        """Change a run that is not live."""
        outcome = self._ask_journal(partial(Amend, run_id, change))
        assert isinstance(outcome, Snapshot)
        self.watches.pop(run_id, None)
        return outcome

    def tidy(self, upkeep: Upkeep) -> None:
        """Apply a naming or deletion, one transaction at a time, so that live runs can commit in between."""
        while not self._ask_journal(partial(Tidy, upkeep)):
            pass

    def _ask_journal(self, request: Callable[[Answer], Amend | Tidy]) -> object:
        done: Future[object] = Future()
        self._system.journal(request(done.set_result))
        while not wait([done], 1).done:
            if not self._system.journal_ref.is_alive():
                raise StorageError("HOST_BROKEN", "Internal error: the Journal actor is gone.")
        if isinstance(outcome := done.result(), CallboardError):
            raise outcome
        return outcome
