"""A run's or a team's side of the Semaphore: the slots that it has asked for, and those that it holds."""

import itertools
from collections import deque

from ...protocol.cluster.placement import Needs
from ...protocol.messages import AcquireSlot, Answer, ReleaseSlot, SlotGranted, SlotKind, Withdraw
from .effects import Respond
from .outbox import Outbox


class SlotClient:
    """Asks for slots and returns them. A ticket is the name under which one slot is asked for and held.

    `ask`, `rest` and `give_up` each say how a ticket should stand, so calling one twice does no harm.
    """

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._owner = out.state.run_id
        self._serials = itertools.count(1)
        self.asked: dict[str, AcquireSlot] = {}
        self.held: set[str] = set()
        self.placed: dict[str, SlotGranted] = {}
        """With a cluster, the grant of each ticket in `held`."""
        self._plain: set[str] = set()
        """The tickets of `held` that are a run's tasks with no write scopes."""
        self.resting: set[str] = set()
        """Tickets that keep their write scopes, with or without a slot."""
        self.withdrawals: deque[Answer | None] = deque()
        """One for each `withdraw` that the Semaphore has yet to confirm."""
        self._taken_back: set[int] = set()
        """The serials of withdrawn requests, whose grants may already be on their way."""

    def ask(
        self,
        ticket: str,
        kind: SlotKind = "task",
        member: str | None = None,
        scopes: tuple[str, ...] = (),
        priority: int = 0,
        first: bool = False,
        needs: Needs | None = None,
    ) -> None:
        if ticket not in self.asked and ticket not in self.held:
            request = AcquireSlot(
                self._owner, ticket, first, scopes, kind, member, priority, next(self._serials), needs
            )
            self.asked[ticket] = request
            self._out.do(request)

    def granted(self, grant: SlotGranted) -> bool:
        """Return whether the ticket now holds a slot. It does not if its request was taken back."""
        ticket = grant.ticket
        if (request := self.asked.get(ticket)) and request.serial == grant.serial:
            del self.asked[ticket]
            self.held.add(ticket)
            if request.needs:
                self.placed[ticket] = grant
            if request.seat == "task" and not request.scopes and ticket not in self.resting:
                self._plain.add(ticket)
            return True
        # `rest` and `give_up` free a grant that is on its way, but `withdraw` does not.
        if grant.serial in self._taken_back:
            self._out.do(ReleaseSlot(self._owner, ticket, keep_scopes=ticket in self.resting))
        return False

    def rest(self, ticket: str, scopes: tuple[str, ...] = ()) -> None:
        """Keep the write scopes, but no slot. `scopes` are taken if the ticket has none yet."""
        if self._forget(ticket):
            self._out.do(ReleaseSlot(self._owner, ticket, keep_scopes=True))
        elif ticket not in self.resting:
            self._out.do(AcquireSlot(self._owner, ticket, scopes=scopes, seat="scopes"))
        self.resting.add(ticket)

    def mark_in_use(self, ticket: str, in_use: bool) -> None:
        """Say whether another run works in the scopes of a resting ticket."""
        self._out.do(ReleaseSlot(self._owner, ticket, keep_scopes=True, in_use=in_use))

    def give_up(self, ticket: str) -> None:
        """Return the ticket's slot and write scopes, or take its request back."""
        if ticket in self._plain:
            self._forget(ticket)
            self._out.free_slot(ReleaseSlot(self._owner, ticket))
        elif self._forget(ticket) or ticket in self.resting:
            self.resting.discard(ticket)
            self._out.do(ReleaseSlot(self._owner, ticket))

    def _forget(self, ticket: str) -> bool:
        known = self.asked.pop(ticket, None) is not None or ticket in self.held
        self.held.discard(ticket)
        self.placed.pop(ticket, None)
        self._plain.discard(ticket)
        return known

    def withdraw(self, answer: Answer | None = None) -> None:
        """Take back every request. `answer` gets True once the Semaphore has confirmed it.

        Until then, a ticket whose request was taken back in this way must not ask again.
        """
        self._taken_back.update(request.serial for request in self.asked.values())
        self.asked.clear()
        self.withdrawals.append(answer)
        self._out.do(Withdraw(self._owner))

    def withdrawn(self) -> None:
        if answer := self.withdrawals.popleft():
            self._out.do(Respond(answer, True))
        if not self.withdrawals:
            self._taken_back.clear()
