"""The commit-and-effect loop: decide, journal the events, then carry out the effects.

The Run and Team actors, the dry run and the simulation all use this loop. Each supplies its own
`EffectHandler`, so the loop itself does no I/O.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

from ...protocol import messages as m
from ...protocol.base import Message
from ...protocol.events import StoredEvent
from ...protocol.launch import Launch
from ...protocol.scripts import Delivery
from ...protocol.views.snapshot import Snapshot
from . import effects as e
from .outbox import Outbox

# While a script only takes reused results, nothing waits for its events, so they gather for this long.
_GATHER_SECONDS = 0.1


class Decisions(Protocol):
    """The logic of a run or a team."""

    out: Outbox

    def decide(self, message: Any, now: int, /) -> None: ...

    def brief(self) -> Snapshot: ...


class EffectHandler(Protocol):
    def committed(self, records: Sequence[StoredEvent], /) -> None:
        """These events are durable. Called before the effects that waited for them."""

    def carry_out(self, effect: e.Effect, /) -> None:
        """Gets every effect but slot requests, `Respond` and `Delivery`."""

    def deliver(self, deliveries: list[Delivery], /) -> None:
        """Pass these replies to the script, in one batch."""


class Flush(Message, frozen=True):
    """The driver's message to itself: journal all that has been decided."""

    patient: bool = True
    """Whether it may go to the back of the mailbox once more."""


class Gathered(Message, frozen=True):
    """The driver's timer: events for which no effect waits are due to be journaled."""


class Driver:
    def __init__(
        self,
        launch: Launch,
        decisions: Decisions,
        handler: EffectHandler,
        address: m.Address,
        semaphore: m.Address,
        journal: m.Address,
    ) -> None:
        """Each message that arrives at `address` must be passed to `receive`, in order."""
        self._decisions, self._out, self._handler = decisions, decisions.out, handler
        self._address, self._semaphore, self._journal = address, semaphore, journal
        self._unstored: Launch | None = launch
        self._uncommitted: deque[Sequence[StoredEvent]] = deque()
        self._flush_due, self._gathering = True, False
        self._grant_expected = False
        semaphore(m.Join(launch.run_id, address))
        address(Flush())

    @property
    def committing(self) -> bool:
        return bool(self._uncommitted)

    def receive(self, message: Message, now: int) -> None:
        match message:
            case m.Committed():
                self._handler.committed(self._uncommitted.popleft())
                self._carry_out(self._out.confirm())
            case Flush(patient=True) if self._grant_expected:
                # A freed slot's grant is in the mailbox by now, if this run gets it. Let it go first.
                self._grant_expected = False
                self._address(Flush(patient=False))
            case Flush():
                self._flush_due = False
                records, lines = self._out.seal()
                self._uncommitted.append(records)
                launch, self._unstored = self._unstored, None
                self._journal(m.Append(records, lines, self._decisions.brief(), self._address, launch))
            case Gathered():
                self._gathering = False
                if self._out.has_writes:
                    self._flush_soon()
            case _:
                self._decisions.decide(message, now)
                while self._out.freed:
                    self._grant_expected = True
                    self._semaphore(self._out.freed.pop(0))
                if early := self._out.take_early():
                    self._carry_out(early)
                if not self._out.has_writes:
                    self._carry_out(self._out.ready())
                elif not early or self._out.holds_effects:
                    self._flush_soon()
                elif not self._gathering:
                    self._gathering = True
                    self._handler.carry_out(e.StartTimer(_GATHER_SECONDS, Gathered()))

    def _flush_soon(self) -> None:
        if not self._flush_due:
            # It queues behind the messages in the mailbox, so one append takes all their events.
            self._flush_due = True
            self._address(Flush())

    def _carry_out(self, effects: list[e.Effect]) -> None:
        deliveries: list[Delivery] = []
        for effect in effects:
            match effect:
                case Delivery():
                    deliveries.append(effect)
                case m.AcquireSlot() | m.ReleaseSlot() | m.Withdraw() | m.Explain():
                    self._semaphore(effect)
                case e.Respond(answer, value):
                    answer(value)
                case e.OwnEffect() if deliveries:
                    # A script must have its replies before it is aborted.
                    self._handler.deliver(deliveries)
                    deliveries = []
                    self._handler.carry_out(effect)
                case _:
                    self._handler.carry_out(effect)
        if deliveries:
            self._handler.deliver(deliveries)
