"""The Semaphore's queues. A lane holds the waiting requests of one run, or of one member of a team."""

import heapq
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from ...protocol.cluster.placement import Needs
from ...protocol.cluster.workers import WorkerInfo
from ...protocol.messages import AcquireSlot, SlotKind
from ...protocol.operator_views import Why
from .write_scopes import Ticket

LaneKey: TypeAlias = tuple[str, str | None]
"""An owner, and one of its members or None."""
QueueKey: TypeAlias = LaneKey | tuple[str, None, Needs]
"""With a cluster, a run has a lane for each kind of need, so a task with no place holds no other kind up."""


class Ask(NamedTuple):
    """A request that waits."""

    request: AcquireSlot
    asked_at: float
    number: int
    """Requests are numbered as they come."""


class Hold(NamedTuple):
    """A granted request."""

    asked_at: float
    granted_at: float
    seat: SlotKind
    member: str | None
    needs: Needs | None = None
    worker: WorkerInfo | None = None


class Backlog(NamedTuple):
    """The requests of one run or member that wait in one queue."""

    lane: LaneKey
    size: int
    next_ticket: str
    since: float
    why: Why


class SlotUsage(NamedTuple):
    """The limits, and who holds a slot, at one moment."""

    limit: int
    leaf_limit: int
    lead_limit: int
    used: int
    leaves: int
    leads: int
    queued: int
    held: Mapping[Ticket, Hold]
    members: Mapping[LaneKey, float]


class SlotsView(NamedTuple):
    """The usage, and all that waits, at one moment."""

    usage: SlotUsage
    backlogs: tuple[Backlog, ...]
    scopes: tuple[tuple[Ticket, tuple[str, ...]], ...]
    """The tickets that hold write scopes, with their paths."""


class FifoQueue:
    """First come, first served, unless a request is added `ahead`."""

    def __init__(self) -> None:
        self.asks: OrderedDict[int, Ask] = OrderedDict()

    def add(self, ask: Ask, ahead: bool = False) -> None:
        self.asks[ask.number] = ask
        if ahead:
            self.asks.move_to_end(ask.number, last=False)

    def remove(self, ask: Ask) -> None:
        del self.asks[ask.number]

    def head(self) -> Ask:
        return next(iter(self.asks.values()))


class RankedLine:
    """Priority queue: requests marked `first`, then the highest priority, then the oldest."""

    def __init__(self) -> None:
        self.asks: dict[int, Ask] = {}
        self._heap: list[tuple[bool, int, int]] = []
        """An entry that was removed stays until it comes to the top."""

    def add(self, ask: Ask) -> None:
        self.asks[ask.number] = ask
        heapq.heappush(self._heap, (not ask.request.first, -ask.request.priority, ask.number))

    def remove(self, ask: Ask) -> None:
        del self.asks[ask.number]
        while self._heap and self._heap[0][2] not in self.asks:
            heapq.heappop(self._heap)

    def head(self) -> Ask:
        return self.asks[self._heap[0][2]]


class Lane:
    def __init__(self, queue_key: QueueKey) -> None:
        self.queue_key = queue_key
        self.key: LaneKey = queue_key[:2]
        self.is_member = self.key[1] is not None
        self.line = FifoQueue()
        """A run's waiting tasks, or a member's waiting turn."""
        self.leaf_line = RankedLine()
        self.turns = 0
        self.leaves = 0
        """How many of each the member holds."""
        self.turn_was_free = False
        """The member's turn began without queuing, because its leaves had kept it resident."""

    @property
    def waits(self) -> bool:
        return bool(self.line.asks or self.leaf_line.asks)

    @property
    def resident(self) -> bool:
        return bool(self.turns or self.leaves)

    @property
    def newcomer(self) -> bool:
        """A member that has yet to take its own slot."""
        return self.is_member and not self.resident

    def head(self) -> Ask:
        return self.line.head() if self.line.asks else self.leaf_line.head()
