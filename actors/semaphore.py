"""The Semaphore actor: the one pool of slots."""

from collections.abc import Callable

from ..protocol.messages import Address, Join, Leave
from .slots import SlotRequest, Slots
from .stage import Stage, StageActor


class Semaphore(StageActor):
    def __init__(self, stage: Stage, slots: Slots, on_end: Callable[[str], None]) -> None:
        super().__init__(stage)
        self._slots = slots
        self._owners: dict[str, Address] = {}
        self._on_end = on_end

    def on_receive(self, message: Join | SlotRequest) -> None:
        if isinstance(message, Join):
            self._owners[message.owner] = message.reply_to
            return
        for owner, answer in self._slots.decide(message):
            self._owners[owner](answer)
        if isinstance(message, Leave):
            self._owners.pop(message.owner, None)

    def on_stop(self) -> None:
        self._on_end("the Semaphore actor was stopped")

    def on_failure(self, exception_type: object, exception_value: object, traceback: object) -> None:
        self._on_end(f"the Semaphore actor died: {exception_value!r}")
