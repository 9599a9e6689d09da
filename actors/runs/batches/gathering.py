"""Gathers the requests of waiting tasks until no more will join, and plans a batch for them."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, TypeAlias

from ....protocol.batches.port import BatchTrouble
from ....protocol.events import BatchPlanned, ProviderAwaited, RequestReserved
from ....protocol.messages import BatchTicked, IoDone
from ....protocol.tasks import Amount
from ....protocol.turns import BatchRequest, Said
from ...core.call_keys import fingerprint
from ...core.child_reports import response_event
from ...core.effects import StartTimer
from ...core.io_waits import IoWaits
from ...core.ledger import Ledger
from ...core.lifecycle import Lifecycle
from ...core.outbox import Outbox
from . import sizing
from .effects import WarmCache

Outlook: TypeAlias = Literal["likely", "possible", "none"]
"""Whether more requests will join: from batched tasks at work, after other work, or not at all."""

_TICK_SECONDS = 0.1
_QUIET_TICKS: dict[Outlook, int] = {"likely": 100, "possible": 20, "none": 1}
"""How long after the last request joined the batch is planned."""
_MOST_TICKS = 3000
_WARM_MS = 25 * 60_000
"""A prefix counts as cached for this long after it was warmed: less than its lifetime at either provider."""
_LONGEST_HOLD_SECONDS = 120
_SPLIT = 0.55
"""A little over half, so that a batch of like requests splits in two, and not in three."""


class Gathering:
    def __init__(
        self,
        out: Outbox,
        lifecycle: Lifecycle,
        ledger: Ledger,
        io: IoWaits,
        outlook: Callable[[], Outlook],
        create: Callable[[str, dict[str, BatchRequest]], None],
    ) -> None:
        """`create` gets the token and the requests of each batch, once its plan is recorded."""
        self._out = out
        self._state = out.state
        self._lifecycle = lifecycle
        self._ledger = ledger
        self._io = io
        self._outlook = outlook
        self._create = create
        self.queue: dict[str, BatchRequest] = {}
        """By task, oldest first."""
        self._timer_set = False
        self._ticks = self._quiet_ticks = 0
        self._warmed_at: dict[str, int] = {}
        self.warming = False
        self._most = math.inf
        """The most requests in a batch. It shrinks while the provider's queue is full, and then grows."""
        self._largest = 1.0
        """The share of the provider's size limit that a batch may take. A proxy may allow less."""
        self._refusals = self._failures = 0
        """Batches in a row that were not taken, and those of them that no full queue explains."""
        self._hold: tuple[float, str] | None = None
        """How long to wait before the next attempt, and for what."""
        self._held_for: str | None = None
        self._short_at: Amount | None = None
        """What was committed when the queue last did not fit the run's limits."""

    @property
    def short_of_budget(self) -> bool:
        return bool(self.queue) and self._short_at is not None

    def wait_reasons(self) -> list[str]:
        reason = "room in the budget" if self._short_at else self._held_for
        return [f"{len(self.queue)} waiting for {reason}"] if self.queue and reason else []

    def add(self, task_id: str, request: BatchRequest) -> None:
        if not self.queue:
            self._ticks = 0
        self.queue[task_id] = request
        self._quiet_ticks = 0

    def refused(self, size: int, trouble: BatchTrouble) -> int:
        """Back off after a batch of `size` requests was not taken. Return the failures in a row."""
        self._refusals += 1
        full = trouble.kind == "queue full"
        self._failures = 0 if full else self._failures + 1
        if full and self._refusals > 1 and not self._state.batches:
            # None of ours is in the way, so it may be larger than the whole queue.
            self._most = max(size // 2, 1)
        reason = "room in the provider's batch queue" if full else "the provider to take a batch"
        seconds = max(0.125 * 2 ** min(self._refusals, 20), trouble.retry_after or 0)
        self._hold = min(seconds, _LONGEST_HOLD_SECONDS), reason
        if self._held_for != reason:
            self._held_for = reason
            self._out.record(ProviderAwaited(reason))
        return self._failures

    def too_large(self, requests: Iterable[BatchRequest]) -> None:
        """A batch of these requests was refused for its size."""
        self._largest = min(self._largest, sum(request.share for request in requests) * _SPLIT)

    def created(self) -> None:
        """Try a larger batch next, or a queue that was full for a while would leave them tiny for good."""
        self._most *= 2

    def accepted(self) -> None:
        """A batch has run, so the provider's queue has room again."""
        self._refusals, self._failures, self._held_for = 0, 0, None

    def advance(self) -> None:
        if self._timer_set or self.warming or not (self.queue and self._lifecycle.may_start):
            return
        if self._short_at is not None and self._in_flight and self._ledger.committed() == self._short_at:
            return
        seconds, self._hold = self._hold[0] if self._hold else _TICK_SECONDS, None
        self._timer_set = True
        self._out.do(StartTimer(seconds, BatchTicked()))

    def ticked(self, may_plan: bool) -> None:
        self._timer_set, self._short_at = False, None
        self._ticks += 1
        self._quiet_ticks += 1
        if not (may_plan and self.queue and self._lifecycle.may_start) or self._hold:
            return
        if self._quiet_ticks > _QUIET_TICKS[self._outlook()] or self._ticks > _MOST_TICKS:
            self._plan()

    @property
    def _in_flight(self) -> bool:
        return bool(self._state.reserved or self._state.batches)

    def _plan(self) -> None:
        batch = sizing.within_limits(sizing.next_batch(self.queue, self._most, self._largest), self._ledger)
        if not batch and self._in_flight:
            self._short_at = self._ledger.committed()
        elif not batch:
            limit, reason = sizing.shortfall(self.queue.values(), self._ledger)
            self._lifecycle.pause_itself("budget", reason, limit)
        elif not self._warm(batch):
            now, model = self._out.now, next(iter(batch.values())).model
            token = fingerprint((self._state.run_id, self._state.event_count, now))[:20]
            reserved = {id: request.most for id, request in batch.items()}
            repairs = tuple(id for id, request in batch.items() if request.repair)
            self._out.record(BatchPlanned(token, model, now, reserved, repairs))
            for id in batch:
                del self.queue[id]
            self._create(token, batch)

    def _warm(self, batch: dict[str, BatchRequest]) -> bool:
        """Start warming a prefix, if that pays. One at a time, so that what they share is written once."""
        now = self._out.now
        self._warmed_at = {prefix: at for prefix, at in self._warmed_at.items() if now - at < _WARM_MS}
        if not (cold := sizing.to_warm(batch, self._warmed_at)):
            return False
        prefix, id = cold
        most = batch[id].warming
        if self._ledger.passed(self._ledger.committed() + most):
            return False
        if self._ledger.limited:
            self._out.record(RequestReserved(id, most, most))
        self.warming = True
        self._warmed_at[prefix] = now
        self._io.start(WarmCache(batch[id], prefix), partial(self._warmed, id))
        return True

    def _warmed(self, task_id: str, done: IoDone) -> None:
        """After a failure the batch goes cold: it only costs more."""
        self.warming = False
        outcome: Said | BatchTrouble = done.value
        if isinstance(outcome, Said):
            child_id = self._state.tasks[task_id].last_child_id
            self._out.record(response_event(task_id, child_id, outcome, warming=True))
        else:
            self._ledger.dropped(task_id, maybe_paid=outcome.kind == "uncertain")
