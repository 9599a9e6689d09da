"""A cluster as operators see it: its workers, grouped by node."""

from collections import defaultdict
from collections.abc import Sequence

from ...protocol.cluster.transport import NodeUnfit
from ...protocol.cluster.workers import WorkerInfo, WorkerState, WorkerStatus
from ...protocol.operator_views import ClusterView, NodeView, WorkerView
from .cluster import Cluster
from .remote_child import RemoteChild

_HEALTHIEST_FIRST: tuple[WorkerState, ...] = ("ready", "starting", "silent", "leaving")


def cluster_view(cluster: Cluster) -> ClusterView:
    refused = cluster.refused.copy()
    by_node: defaultdict[str, list[WorkerStatus]] = defaultdict(list, {node: [] for node in refused})
    for worker in cluster.status:
        by_node[worker.info.node].append(worker)
    nodes = tuple(_node(id, workers, refused.get(id)) for id, workers in sorted(by_node.items()))
    return ClusterView(cluster.address, nodes, cluster.lost, cluster.gone)


def worker_of(actor: object) -> WorkerInfo | None:
    return actor.worker if isinstance(actor, RemoteChild) else None


def _node(id: str, workers: Sequence[WorkerStatus], unfit: NodeUnfit | None) -> NodeView:
    refusal = unfit.reason if unfit else None
    states: set[WorkerState] = {each.state for each in workers}
    state: WorkerState = min(states, key=_HEALTHIEST_FIRST.index) if states else "leaving"
    unconfined = next((each.info.unconfined for each in workers if each.info.unconfined), None)
    return NodeView(
        id=id,
        address=unfit.address if unfit else workers[0].info.address,
        state="refused" if refusal and state != "ready" else state,
        tasks=sum(each.children for each in workers),
        ready_workers=sum(each.state == "ready" for each in workers),
        total_workers=len(workers),
        workers=tuple(WorkerView(each.info.id, each.state, each.children, each.info.pid) for each in workers),
        problem=refusal or (unconfined and f"it cannot confine commands as the host does: {unconfined}"),
    )
