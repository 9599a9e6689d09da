import pytest

from callboard.host.cluster import connect
from callboard.host.cluster.cluster import Cluster
from callboard.protocol.cluster import link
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
    # On a busy machine a worker would count as silent, and get no children.
    monkeypatch.setattr(link, "SILENT_SECONDS", link.LEASE_SECONDS - 1)
    return make
