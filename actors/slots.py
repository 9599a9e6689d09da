"""Who holds a slot and who is next: the Semaphore's decisions, free of threads and clocks."""

from collections import OrderedDict, deque
from typing import NamedTuple, TypeAlias, assert_never

from ..protocol.messages import AcquireSlot, Leave, ReleaseSlot, SlotGranted, Withdraw, Withdrawn
from .scopes import Scopes, Ticket

SlotRequest: TypeAlias = AcquireSlot | ReleaseSlot | Withdraw | Leave


class Hold(NamedTuple):
    asked_at: float
    granted_at: float


class Slots:
    """Free slots go round-robin to the owners that wait, first come first served within each."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held: dict[tuple[str, str], Hold] = {}
        """By owner and ticket."""
        self.queues: OrderedDict[str, deque[tuple[str, float]]] = OrderedDict()
        """By owner, each waiting ticket and when it was asked for."""
        self.scopes = Scopes()
        """A ticket gets these before it queues for a slot."""
        self._resting: set[Ticket] = set()
        """Children that have given up their slots for a while, but not their scopes."""

    def decide(self, request: SlotRequest, now: float = 0) -> list[tuple[str, SlotGranted | Withdrawn]]:
        """Give what to tell which owner."""
        owner, scopes = request.owner, self.scopes
        answers: list[tuple[str, SlotGranted | Withdrawn]] = []
        match request:
            case AcquireSlot():
                if not request.scopes or scopes.take((owner, request.ticket), request.scopes, now):
                    queue = self.queues.setdefault(owner, deque())
                    (queue.appendleft if request.first else queue.append)((request.ticket, now))
            case ReleaseSlot():
                # By name, so that a second release cannot free somebody else's slot.
                self.held.pop(ticket := (owner, request.ticket), None)
                if request.keep_scopes:
                    self._resting.add(ticket)
                else:
                    self._resting.discard(ticket)
                    self._free_scopes([ticket])
            case Withdraw():
                self.queues.pop(owner, None)
                unbegun = (
                    t
                    for t in (*scopes.held, *scopes.waiting)
                    if t not in self.held and t not in self._resting
                )
                self._free_scopes([ticket for ticket in unbegun if ticket[0] == owner])
                answers.append((owner, Withdrawn()))
            case Leave():
                self.queues.pop(owner, None)
                self.held = {slot: hold for slot, hold in self.held.items() if slot[0] != owner}
                self._resting = {ticket for ticket in self._resting if ticket[0] != owner}
                self._free_scopes(
                    [ticket for ticket in (*scopes.held, *scopes.waiting) if ticket[0] == owner]
                )
            case _:
                assert_never(request)
        while self.queues and len(self.held) < self.limit:
            owner, queue = next(iter(self.queues.items()))
            ticket, asked_at = queue.popleft()
            self.held[owner, ticket] = Hold(asked_at, now)
            answers.append((owner, SlotGranted(ticket)))
            if queue:
                self.queues.move_to_end(owner)
            else:
                del self.queues[owner]
        return answers

    def _free_scopes(self, tickets: list[Ticket]) -> None:
        if self.scopes.held:
            # Ahead of their owners' other requests: while they queue, they keep others from their scopes.
            for (owner, ticket), since in reversed(self.scopes.give_up(tickets)):
                self.queues.setdefault(owner, deque()).appendleft((ticket, since))
