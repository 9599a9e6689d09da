"""A host whose one pool of slots serves teams and workflows, and a stand-in for the Team actor."""

from collections import Counter, defaultdict
from itertools import combinations

from callboard.actors.core import effects as e
from callboard.actors.semaphore.decisions import Slots
from callboard.actors.teams.decisions import TeamDecisions
from callboard.actors.teams.state import effects as te
from callboard.protocol import messages as m
from callboard.protocol.evidence import ArtifactState, Digest, Evidence, Output
from callboard.protocol.settings import Capacity

from .host import Host, Run
from .players import BAD
from .scheduler import require
from .team_child import TeamChild

_MOST_OVERTAKINGS = 12
"""How often one lane may be served while another, which has nothing, waits."""


def _overlap(ones, others):
    return any(f"{a}/".startswith(f"{b}/") or f"{b}/".startswith(f"{a}/") for a in ones for b in others)


class TeamHost(Host):
    def __init__(self, world, troubled):
        super().__init__(world, troubled)
        self.capacity = self._capacity()
        self.slots = Slots.of(self.capacity)
        self.alarms = []
        """Lease timers. They ring only when all is quiet, as half an hour is long."""
        self._overtaken = defaultdict(Counter)
        self._counted_turns = {}

    def _capacity(self):
        rng = self.rng
        slots, leads = rng.choice([2, 2, 3, 4, rng.randint(2, 35), 35]), rng.choice([0, 1, 2, 2])
        return Capacity(
            slots + 3 + leads,
            3,
            leads,
            rng.choice([30, 30, 4]),
            rng.choice([6, 1]),
            rng.choice([None, None, 2]),
        )

    def start(self, opening):
        self.runs[opening.launch.run_id] = (Team if opening.launch.cast else Run)(self, opening)

    def check_seat(self, ticket):
        require(ticket in self.slots.held, "work-needs-a-slot", ticket)
        if ticket[1].startswith("work:"):
            require(ticket in self.slots.scopes.held, "work-needs-its-scopes", ticket)

    def _check_slots(self, request, answers):
        slots, capacity = self.slots, self.capacity
        seats = Counter(hold.seat for hold in slots.held.values())
        holds = [(owner, hold) for (owner, _), hold in slots.held.items()]
        members = {(owner, hold.member) for owner, hold in holds if hold.seat in ("turn", "leaf")}
        leads = seats["lead"] if capacity.interactive_reserve else 0
        free = capacity.slots - (seats["task"] + seats["leaf"] + len(members) + seats["lead"] - leads)
        most_leaves = min(capacity.global_leaf_limit, capacity.provider_request_limit or 99)
        within = free >= 0 and seats["leaf"] <= most_leaves and leads <= capacity.interactive_reserve
        require(within and len(members) < capacity.slots, "slot-limit", (seats, members))
        require(slots.used == capacity.slots - free, "no-slot-leaks", (slots.used, seats))
        if granted := [(owner, each.ticket) for owner, each in answers if isinstance(each, m.SlotGranted)]:
            for one, other in combinations(map(_shared, slots.scopes.held.values()), 2):
                require(not (one and other and _overlap(one, other)), "scopes-exclude", (one, other))
        if free:
            self._check_none_is_idle(free, members, seats["leaf"] >= most_leaves, request)
        self._check_none_starves(granted, members | {(owner, None) for owner, hold in holds})

    def _check_none_is_idle(self, free, members, leaves_full, request):
        lanes, members_full = self.slots.queues, len(members) >= self.capacity.slots - 1
        newcomers = [lane for key, lane in lanes.items() if key[1] and key not in members]
        if free == 1 and not (leaves_full or members_full) and any(e.leaf_line.asks for e in newcomers):
            return
        for lane in lanes.values():
            shut_out = members_full and (lane in newcomers or (newcomers and lane.turn_was_free))
            capped = not lane.line.asks and (leaves_full or lane.leaves >= self.capacity.per_member_leaves)
            require(shut_out or capped, "no-idle-slot", (lane.key, request))

    def _check_none_starves(self, granted, served):
        waiting = self.slots.queues.keys() - served
        for key in self._overtaken.keys() - waiting:
            del self._overtaken[key]
        for ticket in granted:
            hold = self.slots.held[ticket]
            # Nobody is pre-empted, so while a member's one turn lasts, its leaves keep no other member out.
            turn = self.slots.held.get((ticket[0], f"turn:{hold.member}"))
            same_turn = turn is not None and self._counted_turns.get((ticket[0], hold.member)) is turn
            self._counted_turns[ticket[0], hold.member] = turn if hold.seat == "leaf" else None
            for key in [key for key in waiting if hold.seat == "leaf" and not (same_turn and key[1])]:
                self._overtaken[key][lane := (ticket[0], hold.member)] += 1
                require(self._overtaken[key][lane] <= _MOST_OVERTAKINGS, "no-starvation", (key, lane))

    def check_at_rest(self):
        at_work, attempts = set(), set()
        for id, run in self.runs.items():
            state = run.stream.state
            require(not run.unanswered, "every-caller-is-answered", run.unanswered)
            at_work |= {(id, run.ticket_of(task) if state.team else task) for task in state.active}
            if state.team:
                attempts |= {(id, f"work:{work.id}") for work in state.team.works.values() if work.attempt}
        slots = self.slots
        require(set(slots.held) == at_work, "no-slot-leaks", (list(slots.held), at_work))
        claimed = {*slots.scopes.held, *slots.scopes.waiting}
        require(attempts <= claimed, "attempts-keep-their-scopes", attempts - claimed)
        for owner, ticket in claimed - attempts - at_work:
            lingers = owner in self.runs and ticket in self.runs[owner].tickets()
            require(lingers or slots.why(owner, ticket), "no-scope-leaks", (owner, ticket))


def _shared(paths):
    return [path for path in paths if "/run-" not in path]


class Team(Run):
    def _decisions(self, opening):
        self._dropped, self.troubled = set(), self._host.troubled
        return TeamDecisions(opening, self._host.settings, "root", self._host.world.tick())

    def ticket_of(self, task_id):
        return self._children[task_id].ticket

    def tickets(self):
        return [child.ticket for child in self._children.values()]

    @property
    def has_a_silent_leaf(self):
        return any(child.silent for child in self._children.values())

    def _child(self, assignment):
        turn, child = assignment.turn, self._new_child(TeamChild, assignment)
        require(child.ticket not in self.tickets(), "one-child-per-work", child.ticket)
        if turn.role == "leaf":
            attempts = self.stream.state.team.works[turn.name].attempts
            reserved = any(each.reservation.task_id == turn.task_id for each in attempts)
            require(reserved, "reservation-comes-first", turn.name)
        return child

    def carry_out(self, effect):
        host = self._host
        match effect:
            case e.StartIo():
                host.scheduler.later(self._perform, effect)
            case e.CancelIo(call):
                self._dropped.add(call)
            case e.StartTimer(seconds, te.LeasesDue()):
                host.alarms.append((host.world.tick() + int(seconds * 1000) + 1, self))
            case te.StartMember() | te.Forget() | te.ResumeWait():
                pass
            case _:
                super().carry_out(effect)

    def _perform(self, request):
        files = self._host.world.files
        if request.call in self._dropped and self._host.rng.random() < 0.5:
            return
        match request.request:
            case te.Hash(paths):
                value = {path: files.get(path) for path in paths}
            case te.Resolve(paths):
                value = {path: path for path in paths}
            case te.Inspect():
                value = te.Inspected({}, {}, ())
            case te.OpenTeamWorktree():
                value = te.TeamWorktree("/tree")
            case te.SweepTeamWorktree():
                require(not self._children, "nobody-loses-its-worktree", self.tickets())
                value = None
            case te.HashTests():
                value = {}
            case te.StampFiles():
                value = repr(files)
            case te.CompareTests():
                value = ()
            case te.Execute(check, users=True):
                others = set(self.tickets()) - {"turn:lead"}
                require(not others or request.call in self._dropped, "gate-runs-alone", others)
                status, code = ("failed", 1) if self._host.rng.random() < 0.25 else ("completed", 0)
                silence = Output(0, "", "")
                value = (
                    Evidence("", check.argv, "/w", status, code, 0, 0, silence, silence, (), False),
                    "",
                    "",
                )
            case te.Execute(check):
                content = files.get(path := check.artifacts[0])
                digest, silence = content and Digest(1, content), Output(0, "", "")
                status, code = ("failed", 1) if content in (None, BAD) else ("completed", 0)
                seen = (ArtifactState(path, digest, digest),)
                value = (
                    Evidence("", check.argv, "/w", status, code, 0, 0, silence, silence, seen, False),
                    "",
                    "",
                )
        self.tell(m.IoDone(request.call, value))
