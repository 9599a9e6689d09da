"""Formats a cluster's nodes, and where a run's tasks ran, as text."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ...protocol.cluster.placement import STAY_REASONS, StayReason
from ...protocol.operator_views import ClusterView
from ...protocol.views.snapshot import Item, Snapshot
from .text import count, one_line, table

_NAMED = 5


def cluster_line(cluster: ClusterView) -> str:
    nodes = [node for node in cluster.nodes if node.ready_workers]
    ready = f"{count(sum(node.ready_workers for node in nodes), 'worker')} on {count(len(nodes), 'node')}"
    state = f"GONE: {one_line(cluster.gone, 500)}" if cluster.gone else ready
    lost = f"; {count(cluster.workers_lost, 'worker')} lost so far" if cluster.workers_lost else ""
    return f"Ray ({one_line(cluster.address)}): {state}{lost}"


def cluster_text(cluster: ClusterView) -> str:
    rows = [
        (node.name, node.id[:8], node.state, f"{node.ready_workers} of {node.total_workers}", str(node.tasks))
        for node in cluster.nodes
    ]
    nodes = [table(("NODE", "ID", "STATE", "WORKERS READY", "TASKS"), rows)] if rows else []
    problems = [f"{node.name}: {one_line(node.problem, 500)}" for node in cluster.nodes if node.problem]
    return "\n".join((cluster_line(cluster), *nodes, *problems))


def site_lines(run: Snapshot) -> list[str]:
    """For the summary. A run that has used no cluster has none."""
    sites = [(item, item.site) for item in run.process.items or () if item.site]
    if not sites:
        return []
    tally = Counter(site.name for _, site in sites).most_common()
    places = ", ".join(f"{one_line(name)} ({number:,})" for name, number in tally[:10])
    lines = [f"Tasks by node: {places}{f' and {len(tally) - 10:,} more nodes' if tally[10:] else ''}"]
    stayed: defaultdict[StayReason, list[Item]] = defaultdict(list)
    for item, site in sites:
        if site.stays:
            stayed[site.stays].append(item)
    lines += [f"On the host, because {STAY_REASONS[why]}: {_names(items)}" for why, items in stayed.items()]
    if moved := [item for item, site in sites if site.moves]:
        lines.append(f"Had to leave a worker (`show RUN TASK` says why): {_names(moved)}")
    return lines


def _names(items: Sequence[Item]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(one_line(item.title, 60, keep_end=True) for item in items[:_NAMED]) + more
