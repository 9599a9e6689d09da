import pytest

from callboard.host.cluster import connect
from callboard.host.cluster.cluster import Cluster
from support.workers import SubprocessTransport


@pytest.fixture
def workers(monkeypatch):
    """Makes the transport that the next Runtime with a `ray` setting will use."""

    def make(count=2, **options):
        transport = SubprocessTransport(count, **options)
        monkeypatch.setattr(connect, "transport_for", lambda *_: transport)
        return transport

    start = Cluster.start

    async def start_noted(cluster):
        cluster._transport.cluster = cluster
        await start(cluster)

    monkeypatch.setattr(Cluster, "start", start_noted)
    return make


@pytest.fixture(autouse=True)
def _round_robin(monkeypatch):
    """Places model children in turn, for as long as the Semaphore does not place them."""
    import itertools

    from msgspec.structs import replace

    from support.command import REPOSITORY

    if any("WorkersChanged" in path.read_text() for path in REPOSITORY.glob("actors/semaphore/*.py")):
        return
    from callboard.actors.core.child_actors import ChildActors

    ready, turns, start, init = [], itertools.count(), ChildActors.start, Cluster.__init__

    def changed(news):
        ready[:] = news.workers

    def placed(self, assignment):
        if ready and assignment.turn.setup.kind == "model":
            assignment = replace(assignment, worker=ready[next(turns) % len(ready)].id)
        start(self, assignment)

    monkeypatch.setattr(Cluster, "__init__", lambda *a, **k: init(*a, **k | {"changed": changed}))
    monkeypatch.setattr(ChildActors, "start", placed)
