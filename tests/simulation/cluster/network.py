"""Workers that join, die and are cut off, and the real link to each, over packets that go astray.

The network has a clock of its own. It moves a little with each message, and in leaps while nothing else can
happen.
"""

from functools import partial
from itertools import count

from callboard.protocol.cluster.link import HostLink, WorkerLink
from callboard.protocol.cluster.workers import WorkerInfo, WorkersChanged

from ..scheduler import Scheduler, require

_MOMENT = 0.003
_LEAP = 0.6


class Channel:
    """One direction of a link. It sends numbers in place of calls, which it makes at the other end."""

    def __init__(self, link):
        self.link, self._calls, self._made = link, [], 0

    @property
    def pending(self):
        return self._made < len(self._calls)

    def send(self, call):
        self.link.send(b"%d" % len(self._calls))
        self._calls.append(call)

    def arrived(self, item):
        require(int(item) == self._made, "once-and-in-order", (item, self._made))
        self._made += 1
        self._calls[int(item)]()


class Worker:
    """It is also the `host` of the children that run on it, whose mail stops when it does."""

    def __init__(self, network, info):
        self._network, self.info, self.scheduler = network, info, self
        self.down, self.up = Channel(HostLink(network.now)), Channel(WorkerLink(network.now))
        self.down.link.receive(self.up.link.packet(network.now), network.now)
        self.up.link.receive(self.down.link.packet(network.now), network.now)
        self.alive, self.cut_until = True, 0
        self.children = []
        """The host's stand-ins."""
        self.strays = []
        """Each delivers a packet that went missing on its way to the host. They turn up after the fence."""

    def __getattr__(self, name):
        return getattr(self._network.host, name)

    def mailbox(self, name, receive, *speeds):
        return self._network.host.scheduler.mailbox(name, lambda each: self.alive and receive(each), *speeds)

    later = Scheduler.later

    @property
    def reachable(self):
        return self._network.now >= self.cut_until

    @property
    def settled(self):
        heard = self.alive and self.reachable and not self.down.link.silent(self._network.now)
        return heard and not (self.down.pending or self.up.pending)


class Network:
    def __init__(self, host):
        self.host, self._rng, self._seen = host, host.rng, host.world.seen
        self.now, self.workers, self._numbers = 0.0, {}, count(1)
        self._shares_disk = self._rng.choice([0, 0.5, 1, 1] if host.world.has_teams else [0, 0, 0.5, 1])
        self._faults = self._rng.choice([0, 0.05, 0.3])
        self._mishaps = self._rng.choice([0, 0.002, 0.02]) if host.troubled else 0
        self._told = self._gone = None
        for _ in range(self._rng.randint(1, 3)):
            self._join()
        self._tell()

    def _join(self):
        rng, number = self._rng, next(self._numbers)
        unconfined = "It has no sandbox." if rng.random() < 0.1 else None
        info = WorkerInfo(
            f"worker-{number}", f"node-{number % 2}", "", rng.random() < self._shares_disk, 0, unconfined
        )
        self.workers[info.id], self._gone = Worker(self, info), None

    def _tell(self):
        heard = (each for each in self.workers.values() if not each.down.link.silent(self.now))
        news = WorkersChanged(() if self._gone else tuple(each.info for each in heard), self._gone)
        if news != self._told:
            self._told = news
            self.host.semaphore(news)

    def after_step(self):
        if self.workers and self._rng.random() < self._mishaps:
            self._mishap()
        if any(each.down.pending or each.up.pending for each in self.workers.values()):
            self._pass(_MOMENT)
        while not (self.host.scheduler.busy or all(each.settled for each in self.workers.values())):
            self._pass(_LEAP)

    def _mishap(self):
        rng = self._rng
        worker = rng.choice(list(self.workers.values()))
        kind = rng.choice(["kill", "kill", "kill", "cut", "cut", "hiccup", "join", "delay", "gone"])
        self._seen.add(kind)
        if kind == "kill":
            worker.alive = False
            worker.down.link.left(self.now, rng.random() < 0.7)
        elif kind in ("cut", "hiccup"):
            worker.cut_until = self.now + (rng.choice([9, 11, 60]) if kind == "cut" else 5)
        elif kind == "join" and len(self.workers) < 4:
            self._join()
        elif kind == "delay":
            self._pass(rng.choice([1, 3, 11]))
        elif kind == "gone":
            self._gone = "Its head died."
            for each in self.workers.values():
                each.down.link.left(self.now, False)
                each.cut_until = self.now + 60
        self._tell()

    def _pass(self, seconds):
        self.now += seconds
        for worker in list(self.workers.values()):
            worker.alive &= not worker.up.link.over(self.now)
            if worker.down.link.over(self.now):
                self._fence(worker)
                continue
            self._transmit(worker, worker.down, worker.up)
            if worker.alive:
                self._transmit(worker, worker.up, worker.down)
        self._tell()

    def _fence(self, worker):
        require(not worker.alive, "stopped-before-its-tasks-move", worker.info.id)
        del self.workers[worker.info.id]
        if not self._gone and (not self.workers or self._rng.random() < 0.7):
            self._join()
        self._tell()
        for child in worker.children.copy():
            child.lose()
        for arrive in worker.strays:
            arrive()

    def _transmit(self, worker, channel, back):
        def arrive(packet):
            if worker.alive or channel is worker.up:
                items = back.link.receive(packet, self.now)
                if worker.info.id not in self.workers:
                    self._seen.add("after the fence")
                    require(not items, "late-messages-are-dropped", items)
                for item in items:
                    channel.arrived(item)

        while (packet := channel.link.packet(self.now)) is not None:
            fate = self._rng.choice(["lost", "late", "doubled"]) if self._rng.random() < self._faults else ""
            # A host that is left in peace must not lose a worker to a run of bad luck.
            if not worker.reachable or (fate == "lost" and self.host.troubled):
                self._seen.add("lost")
                if channel is worker.up:
                    worker.strays.append(partial(arrive, packet))
                continue
            self._seen.add(fate)
            if fate in ("late", "doubled"):
                self.host.scheduler.later(arrive, packet, speeds=(0.02, 0.3))
            if fate != "late":
                arrive(packet)


class NetworkScheduler(Scheduler):
    network = None

    def step(self):
        super().step()
        if self.network:
            self.network.after_step()
