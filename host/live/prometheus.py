"""The Prometheus collector of a host, and the HTTP server that it is scraped through."""

import logging
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from socketserver import ThreadingTCPServer
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ...protocol.cluster.workers import WorkerState
from ...protocol.errors import BadInput
from ...protocol.operator_views import ActorView, ClusterView
from ...protocol.run_state import RunStatus
from ...protocol.views.snapshot import Snapshot
from ...protocol.views.totals import open_question_count
from ...storage.reader import Reader
from .actor_system import ActorSystem
from .introspection import actor_views, cluster_of

log = logging.getLogger("callboard")
_KINDS = ("Supervisor", "Semaphore", "Journal", "Run", "Team", "Member", "Child")
_LOOK_FOR_CLOSE_SECONDS = 0.05


class HostCollector(Collector):
    """Gauges are read at each scrape, from what the actors publish. No label holds a run's or task's id."""

    def __init__(self, system: ActorSystem) -> None:
        self._system = system
        self._reader = Reader(system.loader.root)

    def describe(self) -> Iterable[Metric]:
        """A registry needs the names to filter by them, and to refuse a second collector that has them."""
        return self._metrics((), ())

    def collect(self) -> Iterable[Metric]:
        return self._metrics(self._reader.runs(), actor_views(self._system))

    def _metrics(self, runs: Sequence[Snapshot], views: Sequence[ActorView]) -> Iterable[Metric]:
        slots = self._system.semaphore.usage
        yield GaugeMetricFamily("callboard_resident_slots_limit", "The resident allowance.", slots.limit)
        yield GaugeMetricFamily("callboard_resident_slots_used", "Slots in use.", slots.used)
        yield GaugeMetricFamily(
            "callboard_admission_queue_depth", "Requests that wait for a slot.", slots.queued
        )
        yield GaugeMetricFamily("callboard_team_leaves", "Leaves that hold a slot.", slots.leaves)
        yield GaugeMetricFamily("callboard_team_leaves_limit", "The most leaves at once.", slots.leaf_limit)
        yield GaugeMetricFamily(
            "callboard_team_members_resident", "Members that hold a slot.", len(slots.members)
        )
        yield GaugeMetricFamily("callboard_interactive_slots_used", "Leads in a turn.", slots.leads)
        questions = open_question_count(runs)
        yield GaugeMetricFamily("callboard_open_questions", "Questions that wait for a person.", questions)
        stuck = sum(view.stuck_ms is not None for view in views)
        yield GaugeMetricFamily("callboard_stuck_actors", "Actors in one handler for over a second.", stuck)

        statuses = dict.fromkeys(get_args(RunStatus), 0) | Counter(run.status for run in runs)
        yield _by_label("callboard_runs", "The data root's runs.", "status", statuses)
        yield from _team_gauges(runs)
        yield from _batch_gauges(runs)
        if cluster := cluster_of(self._system):
            yield from _cluster_metrics(cluster)
        depths = {kind.lower(): sum(v.mailbox_depth for v in views if v.kind == kind) for kind in _KINDS}
        yield _by_label("callboard_mailbox_depth", "Messages that wait, by kind of actor.", "actor", depths)
        for metric in self._system.metrics.all:
            yield from metric.collect()


def _team_gauges(runs: Sequence[Snapshot]) -> Iterable[Metric]:
    """Gauges of teams. A chain of linked runs counts as one team: its newest run."""
    superseded = {run.resumed_from_run_id for run in runs}
    teams = [run for run in runs if run.goal is not None and run.run_id not in superseded]
    statuses = dict.fromkeys(get_args(RunStatus), 0) | Counter(team.status for team in teams)
    yield _by_label("callboard_teams", "The data root's teams.", "status", statuses)
    stalled = sum(team.paused_for == "stalled" for team in teams)
    yield GaugeMetricFamily("callboard_teams_stalled", "Teams paused because nobody can act.", stalled)
    counts = [team.process.counts for team in teams]
    works = {
        "unfinished": sum(each.pending for each in counts),
        "executing": sum(each.running for each in counts),
        "accepted": sum(each.completed for each in counts),
        "cancelled": sum(each.cancelled for each in counts),
    }
    yield _by_label("callboard_team_works", "The works of the data root's teams.", "state", works)


def _batch_gauges(runs: Sequence[Snapshot]) -> Iterable[Metric]:
    """Gauges of open batches. Those that a linked run has taken over count once."""
    superseded = {run.resumed_from_run_id for run in runs}
    batches = [batch for run in runs if run.run_id not in superseded for batch in run.batches or ()]
    yield GaugeMetricFamily("callboard_open_batches", "Batches that are not collected yet.", len(batches))
    requests = sum(batch.unanswered for batch in batches)
    yield GaugeMetricFamily("callboard_open_batch_requests", "Their unanswered requests.", requests)
    age = max((time.time() - batch.since / 1000 for batch in batches), default=0)
    yield GaugeMetricFamily("callboard_oldest_batch_age_seconds", "The age of the oldest of them.", age)


def _cluster_metrics(cluster: ClusterView) -> Iterable[Metric]:
    yield GaugeMetricFamily("callboard_cluster_up", "0 while the cluster is gone.", int(not cluster.gone))
    yield CounterMetricFamily("callboard_workers_lost", "Workers that were given up.", cluster.workers_lost)
    labels = ["node", "address"]
    up = GaugeMetricFamily("callboard_node_up", "1 if the node has a worker ready.", labels=labels)
    tasks = GaugeMetricFamily("callboard_node_tasks", "Children on the node.", labels=labels)
    workers = GaugeMetricFamily("callboard_node_workers", "The node's workers.", labels=[*labels, "state"])
    for node in cluster.nodes:
        up.add_metric([node.id, node.address], int(node.state == "ready"))
        tasks.add_metric([node.id, node.address], node.tasks)
        for state in get_args(WorkerState):
            workers.add_metric([node.id, node.address, state], sum(w.state == state for w in node.workers))
    yield from (up, tasks, workers)


def _by_label(name: str, help: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(name, help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _MetricsServer(ThreadingTCPServer):
    """Replaces prometheus-client's server, which does a DNS lookup at start and is slow to stop."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, registry: CollectorRegistry, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), MetricsHandler.factory(registry))

    def handle_error(self, request: object, client_address: object) -> None:
        # The inherited method prints to the host's stderr, even for a scraper that only hung up.
        hung_up = isinstance(sys.exception(), ConnectionError)
        log.log(logging.DEBUG if hung_up else logging.WARNING, "A scrape failed.", exc_info=True)


@contextmanager
def serving_metrics(registry: CollectorRegistry, host: str, port: int) -> Generator[int]:
    """Gives the port, which the system picks if `port` is 0."""
    try:
        server = _MetricsServer(registry, host, port)
    except OSError as error:
        raise BadInput(
            "METRICS_PORT",
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. Choose another metrics_host or"
            " metrics_port (--metrics-port); with 0 the system picks a free port.",
        ) from None
    with server:
        thread = threading.Thread(
            target=server.serve_forever,
            args=(_LOOK_FOR_CLOSE_SECONDS,),
            name="callboard-metrics",
            daemon=True,
        )
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()
