"""`Service`: handles a host's requests, whether they come from its own program or over its socket."""

import threading
from collections.abc import Generator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import assert_never, cast

from msgspec.structs import replace
from prometheus_client import generate_latest

from ...actors.core.actor import now_ms
from ...actors.core.opening import Opening
from ...actors.core.replay import Replay
from ...actors.routing.route import Roster
from ...protocol import control as c
from ...protocol import messages as m
from ...protocol.base import Json
from ...protocol.errors import BadInput, HostGone
from ...protocol.events import RunEnding
from ...protocol.run_state import TERMINAL
from ...protocol.views.snapshot import Snapshot, named
from ...storage.reader import Reader, not_open
from ..launch.launcher import Launcher
from ..launch.team_workflows import refuse_if_owned
from ..live.actor_system import ActorSystem
from ..live.introspection import actor_views, capacity_view, queue_of, with_cluster_waits, with_slot_waits
from ..live.prometheus import HostCollector
from ..live.runs import LiveRuns
from .answers import checked_answer
from .repeats import Deduplicator
from .retention import Retention


class Service:
    """Thread-safe dispatcher of `protocol.control` requests."""

    def __init__(self, system: ActorSystem, runs: LiveRuns, launcher: Launcher) -> None:
        self._system = system
        self._runs = runs
        self._launcher = launcher
        self._reader = Reader(system.loader.root)
        self._repeats = Deduplicator(self._reader)
        self._gate = threading.Condition()
        self._inside = 0
        self._closed = False
        self._retired = False
        self._retention = Retention(self._reader, runs, launcher.once)
        self._retention.finish_removals()

    def serve(self, request: c.Request, guest: bool = False) -> object:
        """Handle a request. `control.RESULTS` gives the type of its result."""
        self._refuse_if_retired()
        match request:
            case c.Start() | c.StartTeam():
                with self._open():
                    return self._launcher.start(request, guest)
            case c.Rerun():
                with self._open():
                    return self._launcher.rerun(request, guest)
            case c.ForkRun():
                with self._open():
                    return self._launcher.fork(request)
            case c.ResumeRun():
                with self._open():
                    return self._launcher.resume(request)
            case c.TakeUp(run_id):
                with self._open():
                    return self._launcher.take_up(run_id)
            case c.AnswerQuestion():
                with self._open():
                    return self._answer(request)
            case c.OrderTeam(run_id, order):
                with self._open():
                    give = partial(self._order, run_id, order)
                    return self._repeats.once(run_id, order.key, order, give, {"ok": True})
            case c.Steering():
                return self._steer(request)
            case c.SendMessage(run_id, task_id, content, key):
                return self._repeats.once(run_id, key, (task_id, content), partial(self._send, request), True)
            case c.GetSnapshot(run_id, brief):
                return self._snapshot(run_id, brief)
            case c.NameRun(run_id, name):
                with self._open():
                    return self._retention.name(run_id, name)
            case c.DeleteRun(run_id, force):
                with self._open():
                    return self._retention.delete(run_id, force)
            case c.Prune():
                with self._open():
                    return self._retention.prune(request)
            case c.AwaitEnd(run_id, seconds):
                return self._await_end(run_id, seconds)
            case c.GetActors():
                return actor_views(self._system)
            case c.GetCapacity():
                return capacity_view(self._system)
            case c.GetQueue():
                return queue_of(self._system, request)
            case c.GetMetrics():
                return generate_latest(HostCollector(self._system)).decode()
            case _:
                assert_never(request)

    def stop_admitting(self) -> None:
        """Refuse new runs from now on, and wait for those that are being started."""
        with self._gate:
            self._closed = True
            self._gate.wait_for(lambda: not self._inside)

    def retire_if_idle(self) -> bool:
        """Refuse every request from now on, unless a run is live or is being started."""
        with self._gate:
            if not (self._inside or self._runs.watches):
                self._retired = True
            return self._retired

    def _refuse_if_retired(self) -> None:
        if self._retired:
            raise HostGone("HOST_RETIRED", "The host was idle, and has let go of the data root.")

    @contextmanager
    def _open(self) -> Generator[None]:
        with self._gate:
            self._refuse_if_retired()
            if self._closed or not self._system.alive:
                raise HostGone("CLOSED", "This Runtime is closed.")
            self._inside += 1
        try:
            yield
        finally:
            with self._gate:
                self._inside -= 1
                self._gate.notify_all()

    def _snapshot(self, run_id: str, brief: bool) -> Snapshot | None:
        """The live snapshot, or None if the caller should use the store or the run's final snapshot."""
        live = self._runs.ask(run_id, partial(m.Describe, brief))
        name = self._reader.name_of(run_id)
        if isinstance(live, Snapshot):
            return named(with_cluster_waits(with_slot_waits(live, self._system), self._system), name)
        # The run may have been named after its final snapshot was taken.
        return self._reader.snapshot(run_id) if name and not brief else None

    def _steer(self, request: c.Steering) -> bool:
        run_id, reason = request.run_id, request.reason
        if request.action in ("pause", "resume"):
            refuse_if_owned(self._reader.brief(run_id), request.action.capitalize())
        match request.action:
            case "pause":
                return bool(self._runs.ask(run_id, m.Pause))
            case "resume":
                return bool(self._runs.ask(run_id, m.Resume)) or self._lift_stored(run_id)
            case "interrupt":
                self._runs.interrupt(run_id, reason)
                return True
            case "stop":
                if (accepted := self._runs.ask(run_id, partial(m.Stop, reason))) is not None:
                    return bool(accepted)
                return not self._closed and self._stop_stored(run_id, reason)

    def _lift_stored(self, run_id: str) -> bool:
        if self._closed or self._reader.brief(run_id).status != "paused":
            return False
        with self._open():
            return self._launcher.take_up(run_id, lift=True)

    def _stop_stored(self, run_id: str, reason: str) -> bool:
        with self._open(), self._launcher.once:
            if self._runs.is_live(run_id):
                return bool(self._runs.ask(run_id, partial(m.Stop, reason)))
            if self._reader.brief(run_id).status in TERMINAL:
                return False
            if not self._reader.state(run_id, long_texts=False).batches or self._reader.successor(run_id):
                return self._runs.amend(run_id, RunEnding("stopped", reason)).status == "stopped"
            replay = Replay(self._reader.records(run_id, replay=True), lambda _: ())
            launch = self._reader.launch(run_id)
            self._runs.start(Opening(launch, Roster((), {}), replay=replay, lift_pause=False, stop=reason))
            watch = self._runs.watches.get(run_id)
        # The caller may be the host only for this request, and must stay until the batches are collected.
        if watch:
            wait([watch.over])
        return self._reader.brief(run_id).status == "stopped"

    def _send(self, sent: c.SendMessage, key: str | None) -> bool:
        return bool(self._runs.ask(sent.run_id, partial(m.Send, sent.task_id, sent.content, key=key)))

    def _order(self, run_id: str, order: m.Order, key: str | None) -> dict[str, Json]:
        from ...actors.teams.tools.registry import obey

        order = replace(order, key=key)
        if self._reader.brief(run_id).goal is None:
            raise BadInput("NOT_A_TEAM", f"{run_id} is a workflow's run, not a team.")
        while True:
            if result := self._runs.ask(run_id, partial(m.GiveOrder, order)):
                return cast("dict[str, Json]", result)
            if watch := self._runs.watches.get(run_id):
                wait([watch.over])
            with self._launcher.once:
                if not self._runs.is_live(run_id):
                    result, records = obey(self._reader.state(run_id), order, 0)
                    if records:
                        self._runs.amend(run_id, order)
                    return result

    def _answer(self, request: c.AnswerQuestion) -> str:
        question = self._reader.question(request.question_id)
        if question.is_overdue(now_ms()):
            # Whether an answer counts must not depend on whether a host was there at the deadline.
            raise BadInput("QUESTION_EXPIRED", f"It is too late for {question.id}. {question.deadline_text}")
        value = checked_answer(self._system.loader, question, request.value, request.typed)
        run_id = question.run_id
        accepted = self._runs.ask(run_id, partial(m.GiveAnswer, question.id, value))
        if accepted is None:
            with self._launcher.once:
                if self._runs.is_live(run_id):
                    accepted = self._runs.ask(run_id, partial(m.GiveAnswer, question.id, value))
                elif accepted := question.id in self._reader.state(run_id).questions:
                    self._runs.amend(run_id, m.RecordAnswer(question.id, value))
        if not accepted:
            raise not_open(question.id)
        return run_id

    def _await_end(self, run_id: str, seconds: float) -> bool:
        if watch := self._runs.watches.get(run_id):
            if not wait([watch.over], max(0, min(seconds, 1))).done:
                return False
            watch.over.result()
        return True
