"""The Semaphore actor: the one pool of slots."""

import time
from collections.abc import Callable, Iterable

from ...protocol.messages import Address, Explain, Explained, Join, Leave, SlotGranted
from ...protocol.operator_views import Why
from ..shared_thread import Description, SharedThread, SharedThreadActor
from .decisions import SlotRequest, Slots


class Semaphore(SharedThreadActor):
    def __init__(
        self,
        thread: SharedThread,
        slots: Slots,
        on_end: Callable[[str], None],
        on_wait: Callable[[float], None],
    ) -> None:
        """`on_wait` is called with the seconds that each granted request waited."""
        super().__init__(thread)
        self._slots = slots
        self._owners: dict[str, Address] = {}
        self._on_end = on_end
        self._on_wait = on_wait
        self.usage = slots.usage()
        self.survey = slots.survey()
        """These two are published: any thread may read them."""

    def on_receive(self, message: Join | Explain | SlotRequest) -> None:
        if isinstance(message, Join):
            self._owners[message.owner] = message.reply_to
            return
        if isinstance(message, Explain):
            why = self._slots.why(message.owner, message.ticket)
            self._owners[message.owner](Explained(message.call, why))
            return
        for owner, answer in self._slots.decide(message, time.monotonic()):
            if isinstance(answer, SlotGranted):
                hold = self._slots.held[owner, answer.ticket]
                self._on_wait(hold.granted_at - hold.asked_at)
            self._owners[owner](answer)
        if isinstance(message, Leave):
            self._owners.pop(message.owner, None)

    def describe(self) -> Description:
        slots = self._slots
        waits_for = "a slot to be freed" if slots.queued else None
        return Description("semaphore", None, f"{slots.used}/{slots.limit} slots", waits_for)

    def after_turn(self) -> None:
        """The slots in use stay exact even if the thread gets stuck before the next survey."""
        self.usage = self._slots.usage()

    def publish_details(self) -> None:
        self.survey = self._slots.survey()

    def reasons(self, owner: str, tickets: Iterable[str]) -> dict[str, Why]:
        """Why each of these tickets waits, if it does. Call it on the shared thread."""
        return {ticket: why for ticket in tickets if (why := self._slots.why(owner, ticket))}

    def on_stop(self) -> None:
        self._on_end("the Semaphore actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._on_end(f"the Semaphore actor died: {exception_value!r}")
