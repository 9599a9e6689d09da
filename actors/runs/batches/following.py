"""Follows each open batch from its plan to its results: creating or finding it, polling, cancelling.

A batch has one call under way at a time. All that a new host needs is in the run's events: it looks for a
batch that has no id, and polls one that has.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ....protocol.base import Data
from ....protocol.batches.port import BatchFound, BatchRef, BatchResults, BatchTrouble, BatchUndecided
from ....protocol.batches.state import OpenBatch
from ....protocol.events import BatchCreated, BatchUnanswered, UnansweredReason
from ....protocol.messages import BatchTicked, IndexedEntry, IoDone
from ....protocol.turns import BatchRequest, Said, Unanswered
from ...core.child_reports import response_event
from ...core.effects import StartTimer
from ...core.io_waits import IoWaits
from ...core.ledger import Ledger
from ...core.lifecycle import Lifecycle
from ...core.memo import unclaimed
from ...core.outbox import Outbox
from . import effects as e
from .gathering import Gathering, Outlook

_POLL_SECONDS = 0.2, 60
"""The bounds of the time between polls, which is otherwise a tenth of the time waited."""
_CANCEL_MS = 15 * 60_000
"""How long a run that is ending waits for a cancelled batch. OpenAI may take 10 minutes."""
_FIND_MS = 15_000
"""How long a run that is ending looks for a batch that may have been created."""
_KEPT_MS = 29 * 86_400_000
"""How long providers keep results. A batch that is missing sooner is probably another account's."""


class Waiters(Protocol):
    """The run whose tasks wait for batches."""

    def outlook(self) -> Outlook: ...

    def expects(self, batch: OpenBatch) -> bool:
        """Whether a task may soon start whose request is in this batch, which was taken over."""
        ...

    def wake(self, task_id: str, outcome: Said | Unanswered | None) -> None:
        """The task's request has left its batch. With no outcome, it was never run."""
        ...


@dataclass(slots=True)
class _Watch:
    since: int
    """When the batch was planned; or, once the run is ending, when that began."""
    requests: dict[str, BatchRequest] = field(default_factory=dict[str, BatchRequest])
    """Those that this host encoded, which can join another batch as they are."""
    step: Literal["due", "calling", "sleeping", "unclaimed", "given up"] = "due"
    """It is "unclaimed" if it has ended, and has results only for tasks that this run has not started."""
    creating: bool = False
    cancelled: bool = False
    ended: bool = False
    failures: int = 0
    candidates: tuple[str, ...] = ()


class Batches:
    def __init__(
        self,
        out: Outbox,
        lifecycle: Lifecycle,
        ledger: Ledger,
        io: IoWaits,
        waiters: Waiters,
        max_retries: int,
    ) -> None:
        self._out = out
        self._state = out.state
        self._lifecycle = lifecycle
        self._ledger = ledger
        self._io = io
        self._waiters = waiters
        self._max_retries = max_retries
        self.gathering = Gathering(out, lifecycle, ledger, io, waiters.outlook, self._create)
        self._watches = {token: _Watch(batch.at) for token, batch in out.state.batches.items()}
        self._ids = [batch.id for batch in out.state.batches.values() if batch.id]
        self._closing = False
        self._hurried = False
        self._spool: Literal["empty", "used", "clearing"] = "empty"
        if any(task.next_entry is not None for task in out.state.tasks.values()):
            self._spool = "used"

    def join(self, task_id: str, request: BatchRequest | None) -> None:
        """A task waits: for a batch to take `request`, or else for the batch that already has its request."""
        if request:
            self._spool = "used"
            self.gathering.add(task_id, request)
        elif (watch := self._watches[self._state.batch_of[task_id]]).step == "unclaimed":
            watch.step = "due"

    def ticked(self, token: str | None) -> None:
        if token is None:
            # One at a time, so that a full queue refuses only one, and a kill leaves only one to look for.
            self.gathering.ticked(may_plan=not self.creating)
        elif (watch := self._watches.get(token)) and watch.step == "sleeping":
            watch.step = "due"

    @property
    def creating(self) -> bool:
        return self.gathering.warming or any(watch.creating for watch in self._watches.values())

    def hurry(self) -> None:
        """The host is closing, so a run that is ending only sends its cancellations."""
        self._hurried = True

    def advance(self) -> None:
        """Make the calls that are due. Not during a replay, when the run's tasks are not known yet."""
        self.gathering.advance()
        if self._lifecycle.interrupted:
            return
        if self._lifecycle.closed and not self._closing:
            self._closing = True
            for watch in self._watches.values():
                watch.since, watch.failures = self._out.now, 0
                watch.step = "calling" if watch.step == "calling" else "due"
        for token, watch in self._watches.items():
            if watch.step == "due" or (watch.step == "unclaimed" and self._needs_budget):
                self._go_on(self._state.batches[token], watch)

    def finished(self) -> bool:
        """For a run with no script or child left: do what remains, and say whether it may finish."""
        if not self._lifecycle.interrupted:
            if self.gathering.warming and not self._hurried:
                return False
            if any(self._holds_up(self._state.batches[token], each) for token, each in self._watches.items()):
                return False
        if self._spool == "used":
            self._spool = "clearing"
            self._io.start(e.ClearSpool(), self._cleared)
        return self._spool == "empty"

    def warn_of_leftovers(self) -> None:
        for token, watch in self._watches.items():
            self._out.warn(_leftover(self._state.batches[token], watch))

    def _holds_up(self, batch: OpenBatch, watch: _Watch) -> bool:
        to_cancel = batch.id and not (watch.cancelled or watch.ended or watch.failures)
        return watch.step != "given up" and bool(to_cancel or not self._hurried)

    def _cleared(self, _: IoDone) -> None:
        self._spool = "empty"

    @property
    def _needs_budget(self) -> bool:
        """Whether work waits for what batches have reserved."""
        return self.gathering.short_of_budget or bool(self._ledger.waiting and not self._state.reserved)

    # The next call.

    def _go_on(self, batch: OpenBatch, watch: _Watch) -> None:
        ref, tasks = _ref(batch), self._state.tasks
        if batch.id is None:
            self._call(batch, e.FindBatch(ref, tuple(self._ids)), self._found)
        elif watch.ended:
            if self._closing or self._needs_budget:
                self._call(batch, e.CollectBatch(ref, tuple(batch.requests)), self._collected)
            elif self._waiters.expects(batch):
                pass
            elif claimed := tuple(id for id in batch.requests if id in tasks):
                self._call(batch, e.CollectBatch(ref, claimed), self._collected)
            else:
                watch.step = "unclaimed"
        elif not watch.cancelled and (
            self._closing or all(id in tasks and tasks[id].result for id in batch.requests)
        ):
            self._call(batch, e.CancelBatch(ref), self._cancelled)
        else:
            self._call(batch, e.PollBatch(ref), self._polled)

    def _call(self, batch: OpenBatch, request: Data, then: Callable[[OpenBatch, _Watch, Any], None]) -> None:
        watch = self._watches[batch.token]
        watch.step = "calling"

        def done(answer: IoDone) -> None:
            watch.step = "due"
            if isinstance(answer.value, BatchTrouble):
                self._troubled(batch, watch, answer.value, request)
            else:
                watch.failures = 0
                then(batch, watch, answer.value)
            watch.creating = False
            if batch.token not in self._state.batches:
                del self._watches[batch.token]

        self._io.start(request, done)

    def _sleep(self, batch: OpenBatch, watch: _Watch, at_least: float = 0) -> None:
        waited = self._out.now - watch.since
        if self._closing and waited > (_CANCEL_MS if batch.id else _FIND_MS):
            watch.step = "given up"
            return
        watch.step = "sleeping"
        shortest, longest = _POLL_SECONDS
        seconds = min(max(waited / 10_000, shortest, at_least), longest)
        self._out.do(StartTimer(seconds, BatchTicked(batch.token)))

    def _create(self, token: str, requests: dict[str, BatchRequest]) -> None:
        batch = self._state.batches[token]
        self._watches[token] = _Watch(batch.at, requests, creating=True)
        self._call(batch, e.CreateBatch(_ref(batch), requests), self._found)

    # What a call gave.

    def _found(
        self, batch: OpenBatch, watch: _Watch, found: BatchFound | BatchUndecided | Literal["absent"]
    ) -> None:
        if isinstance(found, BatchFound):
            self._ids.append(found.id)
            self.gathering.created()
            self._out.record(BatchCreated(batch.token, found.id))
        elif isinstance(found, BatchUndecided):
            watch.candidates = found.candidates
            self._sleep(batch, watch)
        else:
            self._not_taken(batch, watch, BatchTrouble("transient", "It did not create the batch."))

    def _cancelled(self, batch: OpenBatch, watch: _Watch, _: None) -> None:
        watch.cancelled = True

    def _polled(self, batch: OpenBatch, watch: _Watch, ended: bool) -> None:
        watch.ended = ended
        if ended:
            self.gathering.accepted()
        else:
            self._sleep(batch, watch)

    def _collected(self, batch: OpenBatch, watch: _Watch, results: BatchResults) -> None:
        unanswered: defaultdict[UnansweredReason, list[str]] = defaultdict(list)
        for id, outcome in results.items():
            task = self._state.tasks.get(id)
            if isinstance(outcome, Unanswered):
                if not outcome.billed:
                    unanswered["errored" if outcome.outcome == "rejected" else outcome.outcome].append(id)
                    continue
                outcome = outcome.billed
                self._out.warn(
                    f"Part of the batch {batch.id} was billed, but could not be read. That is counted,"
                    " and a retry or a resume pays for those requests again."
                )
            elif task and task.next_entry is not None:
                self._out.lines.append(IndexedEntry(id, task.next_entry, outcome.entry))
            else:
                self._out.lines.append(IndexedEntry(unclaimed(id), 0, outcome.entry))
            self._out.record(response_event(id, task.last_child_id if task else "", outcome, batch.token))
        for reason, ids in unanswered.items():
            self._out.record(BatchUnanswered(batch.token, tuple(ids), reason))
        for id, outcome in results.items():
            self._waiters.wake(id, outcome)

    def _troubled(self, batch: OpenBatch, watch: _Watch, trouble: BatchTrouble, request: Data) -> None:
        watch.failures += 1
        if (watch.creating and trouble.kind != "uncertain") or trouble.kind == "queue full":
            self._not_taken(batch, watch, trouble)
        elif isinstance(request, e.CancelBatch) and trouble.kind not in ("transient", "uncertain"):
            # It may have ended just now, which the next poll tells.
            self._out.warn(f"The batch {batch.id} was not cancelled: {trouble.error}")
            self._call(batch, e.PollBatch(_ref(batch)), self._polled_uncancelled)
        elif trouble.kind == "gone" and (self._closing or self._out.now - batch.at > _KEPT_MS):
            self._out.warn(f"The provider no longer has the results of the batch {batch.id}.")
            self._release(batch, "gone", Unanswered("expired"))
        elif self._closing and (trouble.kind != "transient" or watch.failures > self._max_retries):
            watch.step = "given up"
        else:
            if trouble.kind not in ("transient", "uncertain"):
                # Failing would lose a batch that is paid for.
                self._lifecycle.pause_itself("outage", f"access to its batch: {trouble.error}")
            elif watch.ended and watch.failures == self._max_retries + 1:
                self._out.warn(
                    f"The batch {batch.id} has ended, and is billed, but cannot be read yet: {trouble.error}"
                )
            self._sleep(batch, watch, trouble.retry_after or 0.1 * 2 ** min(watch.failures, 10))

    def _polled_uncancelled(self, batch: OpenBatch, watch: _Watch, ended: bool) -> None:
        if self._closing and not ended:
            watch.step = "given up"
        else:
            watch.cancelled = not self._closing
            self._polled(batch, watch, ended)

    def _not_taken(self, batch: OpenBatch, watch: _Watch, trouble: BatchTrouble) -> None:
        """Nothing was created, or nothing of it ran."""
        if trouble.kind == "rejected" or (trouble.kind == "too large" and len(batch.requests) <= 1):
            if trouble.fatal:
                self._lifecycle.fail(trouble.error)
            self._release(batch, "not created", Unanswered("rejected", trouble.error))
            return
        ids = tuple(batch.requests)
        full = trouble.kind == "queue full"
        self._out.record(BatchUnanswered(batch.token, ids, "queue full" if full else "not created"))
        for id in ids:
            # With "gone", the encoded requests were removed from the disk.
            if id in watch.requests and id in self._state.unbatched and trouble.kind != "gone":
                self.gathering.add(id, watch.requests[id])
            else:
                self._waiters.wake(id, None)
        if trouble.kind == "quota":
            self._lifecycle.pause_itself("quota", f"the provider's quota: {trouble.error}")
        elif trouble.kind == "too large":
            self.gathering.too_large(watch.requests.values())
        elif watch.requests and self.gathering.refused(len(ids), trouble) > self._max_retries:
            self._lifecycle.pause_itself("outage", f"the end of an outage: {trouble.error}")

    def _release(self, batch: OpenBatch, reason: UnansweredReason, outcome: Unanswered) -> None:
        ids = tuple(batch.requests)
        self._out.record(BatchUnanswered(batch.token, ids, reason))
        for id in ids:
            self._waiters.wake(id, outcome)


def _leftover(batch: OpenBatch, watch: _Watch) -> str:
    """What became of a batch that outlasts its run, what it may bill, and what to do."""
    name, fate, remedy = (
        f"The batch {batch.id}",
        "could not be cancelled",
        "Cancel it in the provider's console.",
    )
    if not batch.id:
        name, fate = "An unconfirmed batch", "was not cancelled, as it could not be identified"
        remedy = "Look for it in the provider's console, and cancel it there if it exists."
        if watch.candidates:
            remedy = (
                f"It may be {' or '.join(watch.candidates[:3])}, but that may also be somebody else's."
                " If you know that it is yours, cancel it in the provider's console."
            )
    elif watch.ended or watch.cancelled:
        fate, remedy = "could not be read" if watch.ended else "had not ended after its cancellation", ""
    most = batch.reserved
    bill = f"up to {most.tokens:,} tokens" + (f", cost {most.cost:,.4f}" if most.cost else "")
    risk = f"It may bill {bill}, which is not counted until `resume` collects it."
    return f"{name} {fate}. {risk} {remedy}".strip()


def _ref(batch: OpenBatch) -> BatchRef:
    return BatchRef(batch.token, batch.model, batch.at, batch.size, batch.id, tuple(batch.repairs))
