"""Tries a cluster for `doctor`: joins it as a host would, but with no data root, no keys and no work."""

from contextlib import closing

from ...actors.io_loop import IoLoop
from ...actors.shared_thread import SharedThread
from ...protocol.operator_views import ClusterView
from ...protocol.settings import Settings
from . import connect
from .cluster import Cluster
from .view import cluster_view


def probe_cluster(settings: Settings) -> ClusterView:
    """Start a worker on every core, and stop them again. Raises the `BadInput` that a host would get."""
    with closing(IoLoop()) as io, closing(SharedThread()) as thread:
        transport = connect.transport_for(settings)
        cluster = Cluster(transport, io.loop, thread, settings, changed=lambda _: None, sends_keys=False)
        try:
            io.submit(cluster.start()).result()
            return cluster_view(cluster)
        finally:
            io.submit(cluster.close()).result()
