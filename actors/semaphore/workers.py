"""The load of a cluster's workers and of the host, and the choice of a place for each granted slot."""

from collections import Counter
from typing import NamedTuple

from ...protocol.cluster.placement import NEEDS_ONLY_THE_DISK, STAY_REASONS, Needs, StayReason
from ...protocol.cluster.workers import WorkerInfo, WorkersChanged
from ...protocol.messages import AcquireSlot
from ...protocol.operator_views import Why
from .queues import Hold


class Site(NamedTuple):
    """A worker; or the host, and why."""

    worker: WorkerInfo | None = None
    stays: StayReason | None = None


_NO_CLUSTER = Site()


class WorkerLoads:
    """Load is the number of slots held, in all runs and teams."""

    def __init__(self, host_slots: int) -> None:
        self.gone: str | None = None
        self._host_slots, self._on_host = host_slots, 0
        self._ready: tuple[WorkerInfo, ...] = ()
        self._known: dict[str, WorkerInfo] = {}
        self._ever_shared_disk = False
        self._loads: Counter[str] = Counter()
        self._node_loads: Counter[str] = Counter()
        self._suspects: Counter[str] = Counter()

    def change(self, news: WorkersChanged) -> None:
        self._ready, self.gone = news.workers, news.gone
        self._known |= {worker.id: worker for worker in news.workers}
        self._ever_shared_disk |= any(worker.shares_disk for worker in news.workers)

    def count(self, hold: Hold, by: int) -> None:
        assert hold.needs
        if worker := hold.worker:
            self._loads[worker.id] += by
            self._node_loads[worker.node] += by
            self._suspects[worker.id] += by * hold.needs.suspect
        elif hold.seat == "task":
            self._on_host += by

    def site_for(self, request: AcquireSlot) -> Site | None:
        """Where the request would go now, or None if it must wait."""
        if not (needs := request.needs):
            return _NO_CLUSTER
        if needs.worker:
            return Site(self._known[needs.worker])
        if stays := self.why_it_stays(needs):
            # A team's children have limits of their own.
            full = request.seat == "task" and self._on_host >= self._host_slots
            return None if full else Site(stays=stays)
        able = (each for each in self._able(needs) if not (needs.suspect and self._suspects[each.id]))
        best = min(able, key=lambda each: (self._loads[each.id], self._node_loads[each.node]), default=None)
        return best and Site(best)

    def why_it_stays(self, needs: Needs) -> StayReason | None:
        """None if it runs on a worker, even if it has to wait for one."""
        if needs.running or needs.stays not in (None, *NEEDS_ONLY_THE_DISK):
            return needs.stays
        if not self._ready:
            return None if self._ever_shared_disk else needs.stays
        return None if self._able(needs) else needs.stays or "confinement"

    def _able(self, needs: Needs) -> list[WorkerInfo]:
        return [
            worker
            for worker in self._ready
            if (worker.shares_disk or not needs.stays) and not (needs.confinement and worker.unconfined)
        ]

    def why(self, request: AcquireSlot) -> Why | None:
        """Why the request has no place, if it has none."""
        if not request.needs or self.site_for(request):
            return None
        if stays := self.why_it_stays(request.needs):
            cause = f"{STAY_REASONS[stays]}, and all {self._host_slots} of capacity.host_slots are in use"
            return Why.because("HOST_CAPACITY_FULL", "a slot on the host", cause)
        crowded = "it has lost several workers, and each has another such task"
        return Why.because(
            "NO_WORKER", "a worker", self.gone or (crowded if self._ready else "none is ready")
        )
