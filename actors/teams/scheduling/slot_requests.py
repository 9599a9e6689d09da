"""A team's tickets at the Semaphore: those it has asked for, and those it holds."""

import itertools
from collections import deque

from ....protocol.messages import AcquireSlot, Answer, ReleaseSlot, SlotGranted, SlotKind, Withdraw
from ...core.effects import Respond
from ...core.outbox import Outbox


class SlotRequests:
    """Each method says how things should be, so calling one twice does no harm."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._owner = out.state.run_id
        self._serials = itertools.count(1)
        self.asked: dict[str, AcquireSlot] = {}
        self.held: set[str] = set()
        self.resting: dict[str, tuple[str, ...]] = {}
        """Tickets that keep their write scopes, with or without a slot."""
        self.withdrawals: deque[Answer | None] = deque()

    def ask(
        self,
        ticket: str,
        seat: SlotKind,
        member: str,
        scopes: tuple[str, ...] = (),
        priority: int = 0,
        first: bool = False,
    ) -> None:
        if ticket not in self.asked and ticket not in self.held:
            request = AcquireSlot(
                self._owner, ticket, first, scopes, seat, member, priority, next(self._serials)
            )
            self.asked[ticket] = request
            self._out.do(request)

    def granted(self, grant: SlotGranted) -> bool:
        """The grant of a request that was taken back has been freed with it."""
        if (request := self.asked.get(grant.ticket)) is None or request.serial != grant.serial:
            return False
        del self.asked[grant.ticket]
        self.held.add(grant.ticket)
        return True

    def rest(self, ticket: str, scopes: tuple[str, ...]) -> None:
        """Keep the scopes, but no slot."""
        if self._drop(ticket):
            self._out.do(ReleaseSlot(self._owner, ticket, keep_scopes=True))
        elif ticket not in self.resting:
            self._out.do(AcquireSlot(self._owner, ticket, scopes=scopes, seat="scopes"))
        self.resting[ticket] = scopes

    def give_up(self, ticket: str) -> None:
        if self._drop(ticket) | (self.resting.pop(ticket, None) is not None):
            self._out.do(ReleaseSlot(self._owner, ticket))

    def _drop(self, ticket: str) -> bool:
        known = self.asked.pop(ticket, None) is not None or ticket in self.held
        self.held.discard(ticket)
        return known

    def confirm(self, answer: Answer | None = None) -> None:
        """Once every request has been taken back: `answer` gets True when the Semaphore has seen that."""
        self.withdrawals.append(answer)
        self._out.do(Withdraw(self._owner))

    def confirmed(self) -> None:
        if answer := self.withdrawals.popleft():
            self._out.do(Respond(answer, True))
