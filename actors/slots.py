"""Who holds a slot and who is next: the Semaphore's decisions, free of threads and clocks."""

from collections import OrderedDict, deque
from typing import TypeAlias, assert_never

from ..protocol.messages import AcquireSlot, Leave, ReleaseSlot, SlotGranted, Withdraw, Withdrawn

SlotRequest: TypeAlias = AcquireSlot | ReleaseSlot | Withdraw | Leave


class Slots:
    """Free slots go round-robin to the owners that wait, first come first served within each."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held: set[tuple[str, str]] = set()
        self.queues: OrderedDict[str, deque[str]] = OrderedDict()

    def decide(self, request: SlotRequest) -> list[tuple[str, SlotGranted | Withdrawn]]:
        """Give what to tell which owner."""
        owner = request.owner
        answers: list[tuple[str, SlotGranted | Withdrawn]] = []
        match request:
            case AcquireSlot():
                if owner not in self.queues:
                    self.queues[owner] = deque()
                self.queues[owner].append(request.ticket)
            case ReleaseSlot():
                # By name, so that a second release cannot free somebody else's slot.
                self.held.discard((owner, request.ticket))
            case Withdraw():
                self.queues.pop(owner, None)
                answers.append((owner, Withdrawn()))
            case Leave():
                self.queues.pop(owner, None)
                self.held = {slot for slot in self.held if slot[0] != owner}
            case _:
                assert_never(request)
        while self.queues and len(self.held) < self.limit:
            owner, queue = self.queues.popitem(last=False)
            ticket = queue.popleft()
            self.held.add((owner, ticket))
            answers.append((owner, SlotGranted(ticket)))
            if queue:
                self.queues[owner] = queue
        return answers
