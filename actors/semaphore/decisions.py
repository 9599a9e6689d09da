"""The Semaphore's pure decisions: who holds a slot, and who gets the next free one."""

from collections import Counter, OrderedDict
from itertools import count
from types import MappingProxyType
from typing import Self, TypeAlias, assert_never

from ...protocol.cluster.placement import Needs
from ...protocol.cluster.workers import WorkersChanged
from ...protocol.messages import (
    AcquireSlot,
    ClusterLost,
    Leave,
    ReleaseSlot,
    SlotGranted,
    SlotKind,
    Withdraw,
    Withdrawn,
)
from ...protocol.operator_views import Why
from ...protocol.settings import Capacity
from .deadlock import EVERY_TICKET, deadlock
from .queues import Ask, Backlog, FifoQueue, Hold, Lane, LaneKey, QueueKey, SlotsView, SlotUsage
from .workers import WorkerLoads
from .write_scopes import Scopes, Ticket

SlotRequest: TypeAlias = AcquireSlot | ReleaseSlot | Withdraw | Leave | WorkersChanged
_Answers: TypeAlias = list[tuple[str, SlotGranted | Withdrawn | ClusterLost]]
_DEFAULTS = Capacity()


class Slots:
    """Grants free slots round-robin among the waiting lanes (a lane is one run's or member's queue).

    A member is resident, and takes one slot, while it has a turn or a leaf.
    """

    def __init__(self, limit: int, capacity: Capacity = _DEFAULTS) -> None:
        """`limit` is the number of slots, not counting leads'. `capacity` has the limits of teams."""
        self.limit = limit
        self.lead_limit = capacity.interactive_reserve
        self.leaf_limit = min(filter(None, (capacity.global_leaf_limit, capacity.provider_request_limit)))
        self.used = self.leaves = self.leads = self.queued = 0
        """Slots in use, members' included; running leaves; leads' slots in use; waiting requests."""
        self.held: dict[Ticket, Hold] = {}
        self.members: dict[LaneKey, float] = {}
        """Those that are resident, and since when."""
        self.queues: OrderedDict[QueueKey, Lane] = OrderedDict()
        """The lanes that wait for resident slots, in the order of their turns."""
        self.scopes = Scopes()
        """A ticket gets these before it queues for a slot."""
        self._capacity = capacity
        self._workers = WorkerLoads(capacity.host_slots)
        self._lanes: dict[QueueKey, Lane] = {}
        self._lead_queue = FifoQueue()
        self._asks: dict[str, dict[str, Ask]] = {}
        """By owner and ticket, each request that waits, whether for scopes or for a slot."""
        self._resting: set[Ticket] = set()
        """Tickets that keep their scopes while they have no slot."""
        self._in_use: set[Ticket] = set()
        """Those of `_resting` in whose scopes a team's run is at work."""
        self._sharing: set[LaneKey] = set()
        """The members that have leaves running or queued."""
        self._team_leaves: Counter[str] = Counter()
        self._numbers = count()

    @classmethod
    def of(cls, capacity: Capacity) -> Self:
        return cls(capacity.slots, capacity)

    def decide(self, request: SlotRequest, now: float = 0) -> _Answers:
        """Apply a request, and grant what is now free. Returns the answers to send, each with its owner."""
        answers: _Answers = []
        match request:
            case AcquireSlot():
                self._acquire(request, now, answers)
                if self._workers.gone:
                    self._report_lost_cluster([request], answers)
            case ReleaseSlot(owner):
                self._release((owner, request.ticket), request.keep_scopes)
                (self._in_use.add if request.in_use else self._in_use.discard)((owner, request.ticket))
            case Withdraw(owner):
                asked = [(owner, name) for name in self._asks.get(owner, ())]
                for ticket in asked:
                    self._dequeue(ticket)
                self._free_scopes([ticket for ticket in asked if ticket not in self._resting])
                answers.append((owner, Withdrawn()))
            case Leave(owner):
                self._leave(owner)
            case WorkersChanged():
                self._workers_changed(request, now, answers)
            case _:
                assert_never(request)
        while self._lead_queue.asks and self.leads < self.lead_limit and (ask := self._next_lead()):
            self._grant(ask, now, answers)
        while self.used < self.limit and (lane := self._next_lane()):
            self._grant(lane.head(), now, answers)
            self._grant_free_turns(lane, now, answers)
        return answers

    # Workers come and go.

    def _workers_changed(self, news: WorkersChanged, now: float, answers: _Answers) -> None:
        self._workers.change(news)
        for lane in list(self.queues.values()):
            self._grant_free_turns(lane, now, answers)
        if news.gone:
            away = dict.fromkeys(owner for (owner, _), hold in self.held.items() if hold.worker)
            answers += ((owner, ClusterLost(news.gone)) for owner in away)
            asks = [
                ask.request for owner, own in self._asks.items() if owner not in away for ask in own.values()
            ]
            self._report_lost_cluster(asks, answers)

    def _report_lost_cluster(self, requests: list[AcquireSlot], answers: _Answers) -> None:
        assert self._workers.gone
        owners = (
            each.owner for each in requests if each.needs and not self._workers.why_it_stays(each.needs)
        )
        answers += ((owner, ClusterLost(self._workers.gone)) for owner in dict.fromkeys(owners))

    def _has_place(self, ask: Ask) -> bool:
        return not ask.request.needs or self._workers.site_for(ask.request) is not None

    # Requests come and go.

    def _acquire(self, request: AcquireSlot, now: float, answers: _Answers) -> None:
        ticket = request.owner, request.ticket
        if request.seat == "scopes":
            self._release(ticket, keep_scopes=True)
        elif hold := self.held.get(ticket):
            stays = hold.needs.stays if hold.needs and not hold.worker else None
            answers.append((request.owner, SlotGranted(request.ticket, request.serial, hold.worker, stays)))
            return
        self._dequeue(ticket)
        if request.scopes:
            if set(self.scopes.paths_of(ticket)) != set(request.scopes):
                self._free_scopes([ticket])
            self.scopes.take(ticket, request.scopes)
        if request.seat != "scopes":
            ask = Ask(request, now, next(self._numbers))
            self._asks.setdefault(request.owner, {})[request.ticket] = ask
            self.queued += 1
            if ticket not in self.scopes.waiting and (lane := self._enqueue(ask, request.first)):
                self._grant_free_turns(lane, now, answers)

    def _release(self, ticket: Ticket, keep_scopes: bool) -> None:
        # By name, so that a second release cannot free somebody else's slot.
        self._vacate(ticket)
        self._dequeue(ticket)
        if keep_scopes:
            self._resting.add(ticket)
        else:
            self._resting.discard(ticket)
            self._free_scopes([ticket])

    def _leave(self, owner: str) -> None:
        tickets = [ticket for ticket in (*self.held, *self._resting) if ticket[0] == owner]
        tickets += [(owner, name) for name in self._asks.get(owner, ())]
        for ticket in tickets:
            self._vacate(ticket)
            self._dequeue(ticket)
        self._resting.difference_update(tickets)
        self._in_use.difference_update(tickets)
        self._free_scopes(tickets)
        self._asks.pop(owner, None)
        self._team_leaves.pop(owner, None)
        self._lanes = {key: lane for key, lane in self._lanes.items() if key[0] != owner}

    def _free_scopes(self, tickets: list[Ticket]) -> None:
        if self.scopes.held:
            # Ahead of their runs' other requests: while they queue, they keep others from their scopes.
            for ticket in reversed(self.scopes.give_up(tickets)):
                if ask := self._ask_of(ticket):
                    self._enqueue(ask, ahead=True)

    def _ask_of(self, ticket: Ticket) -> Ask | None:
        asks = self._asks.get(ticket[0])
        return asks.get(ticket[1]) if asks else None

    def _lane_for(self, owner: str, seat: SlotKind, member: str | None, needs: Needs | None) -> Lane | None:
        """None for a lead, if slots are reserved for leads."""
        if seat == "lead" and self.lead_limit:
            return None
        key: QueueKey = owner, (member or "") if seat in ("turn", "leaf") else None
        if needs and seat == "task":
            key = owner, None, needs
        return self._lanes.get(key) or self._lanes.setdefault(key, Lane(key))

    def _enqueue(self, ask: Ask, ahead: bool) -> Lane | None:
        request = ask.request
        if not (lane := self._lane_for(request.owner, request.seat, request.member, request.needs)):
            self._lead_queue.add(ask)
            return None
        if request.seat == "leaf":
            lane.leaf_line.add(ask)
            self._sharing.add(lane.key)
        else:
            lane.line.add(ask, ahead)
        self.queues[lane.queue_key] = lane
        return lane

    def _dequeue(self, ticket: Ticket) -> None:
        if not (ask := self._ask_of(ticket)):
            return
        request = ask.request
        del self._asks[request.owner][request.ticket]
        self.queued -= 1
        if ticket in self.scopes.waiting:
            return
        if lane := self._lane_for(request.owner, request.seat, request.member, request.needs):
            (lane.leaf_line if request.seat == "leaf" else lane.line).remove(ask)
            if not lane.waits:
                del self.queues[lane.queue_key]
            self._note_sharing(lane)
        else:
            self._lead_queue.remove(ask)

    # Slots are taken and freed.

    def _grant(self, ask: Ask, now: float, answers: _Answers) -> None:
        request = ask.request
        self._dequeue(ticket := (request.owner, request.ticket))
        site = self._workers.site_for(request)
        assert site
        hold = Hold(ask.asked_at, now, request.seat, request.member, request.needs, site.worker)
        self.held[ticket] = hold
        self._count(request.owner, hold, 1)
        answers.append((request.owner, SlotGranted(request.ticket, request.serial, site.worker, site.stays)))

    def _grant_free_turns(self, lane: Lane, now: float, answers: _Answers) -> None:
        while lane.resident and lane.line.asks and self._has_place(lane.line.head()):
            self._grant(lane.line.head(), now, answers)

    def _vacate(self, ticket: Ticket) -> None:
        if hold := self.held.pop(ticket, None):
            self._count(ticket[0], hold, -1)

    def _count(self, owner: str, hold: Hold, by: int) -> None:
        if hold.needs:
            self._workers.count(hold, by)
        lane = self._lane_for(owner, hold.seat, hold.member, hold.needs)
        if not lane:
            self.leads += by
            return
        if not lane.is_member:
            self.used += by
            return
        was_resident, is_leaf = lane.resident, hold.seat == "leaf"
        if is_leaf:
            lane.leaves += by
            self.leaves += by
            self._team_leaves[owner] += by
            self._note_sharing(lane)
        else:
            lane.turns += by
            lane.turn_was_free = was_resident and by > 0
        self.used += by * is_leaf + lane.resident - was_resident
        if lane.resident:
            self.members.setdefault(lane.key, hold.granted_at)
        else:
            del self.members[lane.key]

    def _note_sharing(self, lane: Lane) -> None:
        if lane.leaves or lane.leaf_line.asks:
            self._sharing.add(lane.key)
        else:
            self._sharing.discard(lane.key)

    # Who is next, and why the others are not.

    @property
    def _share(self) -> int:
        """One member's leaf limit: the global limit, less the allowance of every other member with leaves."""
        each = self._capacity.per_member_leaves
        return max(each, self._capacity.global_leaf_limit - each * (len(self._sharing) - 1))

    @property
    def _members_full(self) -> bool:
        """Members never take the last slot, which a leaf may need."""
        return len(self.members) >= self.limit - 1

    def _next_lead(self) -> Ask | None:
        return next(filter(self._has_place, self._lead_queue.asks.values()), None)

    def _next_lane(self) -> Lane | None:
        """Pick the lane that gets the next slot, and advance the round-robin. At least one slot is free."""
        due: Lane | None = None
        able: list[Lane] = []
        shut_out, share = False, self._share
        for lane in self.queues.values():
            if not self._has_place(lane.head()):
                continue
            if lane.newcomer and self._members_full:
                shut_out = True
            elif lane.line.asks:
                due = due or lane
            # A member that alternates turns and leaves could stay resident for ever, and starve a newcomer.
            elif (
                self.leaves < self.leaf_limit
                and lane.leaves < share
                and not (shut_out and lane.turn_was_free)
            ):
                due = due or lane
                able.append(lane)
            if due and not (able and due.leaves):
                break
        if not due:
            return None
        # A member that has leaves passes its turn to the one that has fewest.
        chosen = min(able, key=lambda lane: (lane.leaves, self._team_leaves[lane.key[0]]), default=due)
        if able and chosen.newcomer and self.limit - self.used < 2:
            return None
        self.queues.move_to_end(due.queue_key)
        return chosen

    def why(self, owner: str, ticket: str) -> Why | None:
        """None if the ticket does not wait."""
        if ticket == EVERY_TICKET:
            return self._why_deadlocked(owner)
        if (owner, ticket) in self.scopes.waiting:
            return self._why_scopes((owner, ticket))
        ask = self._ask_of((owner, ticket))
        return self._why_queued(ask.request) if ask else None

    def _why_deadlocked(self, owner: str) -> Why | None:
        at_work = {run for run, _ in (*self.held, *self._in_use)}
        if not (found := deadlock(owner, self._asks, at_work, self.scopes)):
            return None
        (_, name), (run, other) = found
        return Why.because(
            "WRITE_SCOPE_CONFLICT", "files", f"{name} needs some that the waiting {other} of {run} keeps"
        )

    def _why_scopes(self, ticket: Ticket) -> Why:
        run, name = other = self.scopes.blocker(ticket)
        ahead = "" if other in self.scopes.held else ", which waits ahead of it"
        return Why.because(
            "WRITE_SCOPE_CONFLICT", "files", f"its write scope overlaps that of {name} of {run}{ahead}"
        )

    def _why_queued(self, request: AcquireSlot) -> Why:
        if why := self._workers.why(request):
            return why
        lane, capacity = (
            self._lane_for(request.owner, request.seat, request.member, request.needs),
            self._capacity,
        )
        if not lane:
            return Why.because(
                "INTERACTIVE_CAPACITY_FULL", "a slot", f"all {self.lead_limit} lead slots are in use"
            )
        if self.used >= self.limit:
            return Why.because("RESIDENT_CAPACITY_FULL", "a slot", f"all {self.limit} slots are in use")
        if lane.newcomer and self._members_full:
            return Why.because("RESIDENT_CAPACITY_FULL", "a slot", "members may not take the last slot")
        if request.seat == "leaf":
            if lane.newcomer and self.limit - self.used < 2:
                return Why.because(
                    "RESIDENT_CAPACITY_FULL", "two slots", "its member needs one too, and only one is free"
                )
            if self.leaves >= capacity.global_leaf_limit:
                return Why.because(
                    "WORKER_CAPACITY_FULL", "a leaf to end", f"all {self.leaves} leaves are at work"
                )
            if lane.leaves >= self._share:
                cause = f"its member has {lane.leaves} leaves, and a share of {self._share}"
                return Why.because("MEMBER_FAIR_SHARE_FULL", "a leaf to end", cause)
            if self.leaves >= self.leaf_limit:
                return Why.because(
                    "PROVIDER_CAPACITY_FULL", "a leaf to end", f"provider_request_limit is {self.leaf_limit}"
                )
        return Why.because(
            "RESIDENT_CAPACITY_FULL", "a slot", "the free slot is kept for a member whose turn it is"
        )

    def survey(self) -> SlotsView:
        backlogs: list[Backlog] = []
        for lane in self.queues.values():
            asks, head = [*lane.line.asks.values(), *lane.leaf_line.asks.values()], lane.head().request
            since = min(ask.asked_at for ask in asks)
            backlogs.append(Backlog(lane.key, len(asks), head.ticket, since, self._why_queued(head)))
        for head, since, _ in self._lead_queue.asks.values():
            backlogs.append(Backlog((head.owner, head.member), 1, head.ticket, since, self._why_queued(head)))
        for_scopes: dict[LaneKey, list[Ask]] = {}
        for ask in filter(None, map(self._ask_of, self.scopes.waiting)):
            for_scopes.setdefault((ask.request.owner, ask.request.member), []).append(ask)
        for key, asks in for_scopes.items():
            head, since, _ = asks[0]
            why = self._why_scopes((head.owner, head.ticket))
            backlogs.append(Backlog(key, len(asks), head.ticket, since, why))
        return SlotsView(self.usage(), tuple(backlogs), tuple(self.scopes.held.items()))

    def usage(self) -> SlotUsage:
        """Unlike `survey`, it does not go through the waiting requests."""
        limits = self.limit, self.leaf_limit, self.lead_limit
        held, members = MappingProxyType(self.held.copy()), MappingProxyType(self.members.copy())
        return SlotUsage(*limits, self.used, self.leaves, self.leads, self.queued, held, members)
