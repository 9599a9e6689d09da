"""Giving a host's metrics to Prometheus."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..protocol.errors import BadInput
from ..protocol.fold import RunStatus
from ..storage.reader import Reader
from .introspection import actor_views
from .parts import Parts

_KINDS = ("Supervisor", "Semaphore", "Journal", "Run", "Child")


class HostCollector(Collector):
    """Gauges are read at each scrape, without a message to any actor. No label holds an id."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._reader = Reader(parts.kit.root)

    def collect(self) -> Iterable[Metric]:
        slots, runs, views = self._parts.slots, self._reader.runs(), actor_views(self._parts)
        queued = sum(map(len, list(slots.queues.values())))
        yield GaugeMetricFamily("callboard_resident_slots_limit", "The resident allowance.", slots.limit)
        yield GaugeMetricFamily("callboard_resident_slots_used", "Slots in use.", len(slots.held))
        yield GaugeMetricFamily("callboard_admission_queue_depth", "Tasks that wait for a slot.", queued)
        questions = sum(run.open_questions for run in runs)
        yield GaugeMetricFamily("callboard_open_questions", "Questions that wait for a person.", questions)
        stuck = sum(view.stuck_ms is not None for view in views)
        yield GaugeMetricFamily("callboard_stuck_actors", "Actors in one handler for over a second.", stuck)

        statuses = dict.fromkeys(get_args(RunStatus), 0) | Counter(run.status for run in runs)
        yield _by_label("callboard_runs", "The data root's runs.", "status", statuses)
        depths = {kind.lower(): sum(v.mailbox_depth for v in views if v.kind == kind) for kind in _KINDS}
        yield _by_label("callboard_mailbox_depth", "Messages that wait, by kind of actor.", "actor", depths)
        for metric in self._parts.metrics.all:
            yield from metric.collect()


def _by_label(name: str, help: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(name, help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@contextmanager
def serving_metrics(registry: CollectorRegistry, host: str, port: int) -> Generator[int]:
    """Gives the port, which the system picks if `port` is 0."""
    try:
        server, thread = start_http_server(port, host, registry)
    except OSError as error:
        raise BadInput("METRICS_PORT", f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
