"""Stories of runs and teams with a cluster. Some of their hosts resume them without one."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from callboard.actors.runs import effects as r
from callboard.actors.runs.children import with_conversation
from callboard.protocol import events
from callboard.protocol import messages as m
from callboard.protocol import turns as t
from callboard.protocol.cluster.placement import MOST_LOSSES
from callboard.protocol.settings import Capacity, Settings

from ..host import Host, Run
from ..scheduler import require
from ..team_host import Team, TeamHost
from ..team_world import TeamWorld
from ..world import World
from .network import Network, NetworkScheduler


class RemoteChild:
    """The host's stand-in for a child on a worker, with the worker's side of its visit."""

    def __init__(self, host, assignment, owner, kind):
        self._host, self._owner, self._task = host, owner, assignment.turn
        self._worker = worker = host.network.workers.get(assignment.worker)
        self._child, self._open_request, self._stopped, self._ended = None, False, False, False
        role, name = self._task.role, self._task.name
        self.ticket = f"{'work' if role == 'leaf' else 'turn'}:{name}" if role else self._task.task_id
        if not worker:
            self.lose()
            return
        self._travels = not worker.info.shares_disk
        setup = self._task.setup
        isolated = setup.worktree and not setup.worktree_name
        require(setup.kind == "model" and (isolated or not self._travels), "writers-stay", setup)
        worker.children.append(self)
        worker.down.send(partial(self._open, assignment, kind))

    @property
    def silent(self):
        return bool(self._child and self._child.silent)

    @property
    def awaits_check_approval(self):
        return bool(self._child and self._child.awaits_check_approval)

    def tell(self, message):
        self._open_request |= isinstance(message, t.Proceed)
        self._stopped |= isinstance(message, m.StopChild) and not message.interrupt
        if not self._ended:
            self._worker.down.send(lambda: self._child and self._child.tell(message))

    def _open(self, assignment, kind):
        if self._travels and self._host.troubled and self._host.rng.random() < 0.1:
            self._outgoing(m.ChildEnded(self._task.task_id, "interrupted", reason="No files.", stranded=True))
        else:
            self._child = kind(self._worker, assignment, self._outgoing)

    def _outgoing(self, message):
        if self._travels and isinstance(getattr(message, "report", None), t.Said):
            self._outgoing(m.ChildReported(message.task_id, m.EditsSaved(self._host.rng.random() < 0.6)))
        self._worker.up.send(partial(self._incoming, message))

    def _incoming(self, message):
        report = getattr(message, "report", None)
        if isinstance(report, t.RequestDropped) or (isinstance(report, t.Said) and report.model):
            self._open_request = False
        if isinstance(message, m.ChildEnded):
            self._ended = True
            if self._worker:
                self._worker.children.remove(self)
        self._owner(message)

    def lose(self):
        id, status = self._task.task_id, "stopped" if self._stopped else "interrupted"
        if self._open_request:
            self._incoming(m.ChildReported(id, t.RequestDropped("in full")))
        self._incoming(m.ChildEnded(id, status, reason="It broke.", lost=True))


class _OnCluster:
    _stranded = frozenset()

    def _from_worker(self, message):
        if isinstance(message, m.ChildEnded) and message.stranded:
            require(message.task_id not in self._stranded, "stranded-once", message.task_id)
            self._stranded |= {message.task_id}
        self.tell(message)

    def carry_out(self, effect):
        if isinstance(effect, r.ReloadChild):
            stored = self.stream.lines[effect.assignment.turn.task_id][effect.first_entry :]
            self._start_child(with_conversation(effect.assignment, stored))
        else:
            super().carry_out(effect)

    def _new_child(self, kind, assignment):
        id, host = assignment.turn.task_id, self._host
        require(not (assignment.turn.history and self._lacks_edits(id)), "files-have-their-edits", id)
        require(self.stream.state.tasks[id].worker == assignment.worker, "runs-where-recorded", id)
        if assignment.worker:
            return RemoteChild(host, assignment, self._from_worker, kind)
        return kind(host, assignment, self.tell)

    def _lacks_edits(self, task_id):
        for fact in (record.fact for record in reversed(self.stream.records)):
            if isinstance(fact, events.SaveRecorded | events.TaskRetried) and fact.task_id == task_id:
                return isinstance(fact, events.SaveRecorded) and not fact.saved
        return False


class ClusterRun(_OnCluster, Run):
    pass


class ClusterTeam(_OnCluster, Team):
    pass


class _WithCluster:
    scheduler_kind = NetworkScheduler

    def __init__(self, world, troubled):
        super().__init__(world, troubled)
        self.network = None
        if self.rng.random() < 0.85:
            self.settings = Settings(ray="test")
            self.network = self.scheduler.network = Network(self)
            if not world.has_teams:
                self.slots = type(self.slots)(self.slots.limit, Capacity(host_slots=_HOST_SLOTS))

    def start(self, opening):
        kind = ClusterTeam if opening.launch.cast else ClusterRun
        self.runs[opening.launch.run_id] = kind(self, opening)

    def _may_idle(self, lane):
        why = self.slots.why(lane.key[0], lane.head().request.ticket)
        return why.code in ("NO_WORKER", "HOST_CAPACITY_FULL")


_HOST_SLOTS = 2


class ClusterHost(_WithCluster, Host):
    def _check_slots(self, request, answers):
        slots = self.slots
        on_host = sum(not hold.worker for hold in slots.held.values()) if self.network else 0
        require(len(slots.held) <= slots.limit and on_host <= _HOST_SLOTS, "slot-limit", slots.held)
        busy = len(slots.held) == slots.limit
        require(busy or all(map(self._may_idle, slots.queues.values())), "no-idle-slot", request)


class ClusterTeamHost(_WithCluster, TeamHost):
    def _check_none_is_idle(self, *arguments):
        if not any(map(self._may_idle, self.slots.queues.values())):
            super()._check_none_is_idle(*arguments)

    def _check_none_starves(self, granted, served):
        unplaced = {key for key, lane in self.slots.queues.items() if self._may_idle(lane)}
        by_need = {key for key in self.slots.queues if key[:2] in served}
        super()._check_none_starves(granted, served | unplaced | by_need)


class ClusterWorld(World):
    host_kind, has_teams, span = ClusterHost, False, 2

    def __init__(self, seed, trace=None):
        self.seen = set()
        """The kinds of trouble that the network has made."""
        super().__init__(seed, trace)

    def _new_launch(self):
        launch = super()._new_launch()
        return replace(launch, source=replace(launch.source, text=f"isolated {launch.source.text}"))


class ClusterTeamWorld(TeamWorld):
    host_kind, has_teams = ClusterTeamHost, True

    def __init__(self, seed, trace=None):
        self.seen = set()
        super().__init__(seed, trace)

    def _check(self, family):
        """Losses are no excuse for a team to stall, until they fail a task."""
        facts = (record.fact for stream in family for record in stream.records)
        losses = Counter(fact.task_id for fact in facts if isinstance(fact, events.AgentLost))
        if max(losses.values(), default=0) >= MOST_LOSSES - 1:
            self._disturbed.add(family[0].run_id)
        super()._check(family)
