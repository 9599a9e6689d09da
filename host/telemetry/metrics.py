"""A host's Prometheus counters and histograms, fed with what has been committed."""

from collections.abc import Sequence

from prometheus_client import Counter, Histogram

from ...protocol.events import AgentCompleted, ModelResponded, RunStarted, StoredEvent, TaskRetried
from ...protocol.teams.events import AttemptClosed, CheckRan, WorkJudged

_WAIT_BUCKETS = (0.01, 0.1, 1, 5, 15, 60, 300, 900, 3600)
_COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


def _counter(name: str, help: str, label: str, values: str) -> Counter:
    counter = Counter(f"callboard_{name}", help, [label], registry=None)
    for value in values.split():
        counter.labels(value)
    return counter


class Metrics:
    """The metrics are in no Prometheus registry: `HostCollector` exposes them."""

    def __init__(self) -> None:
        self._wait = Histogram(
            "callboard_admission_wait_seconds",
            "Time from asking for a slot to getting it.",
            buckets=_WAIT_BUCKETS,
            registry=None,
        )
        self._commit = Histogram(
            "callboard_journal_commit_seconds",
            "Time for one fsynced commit.",
            buckets=_COMMIT_BUCKETS,
            registry=None,
        )
        self._children = Counter("callboard_children", "Children that ended.", ["status"], registry=None)
        self._tokens = Counter(
            "callboard_tokens", "Tokens that providers reported.", ["model", "kind"], registry=None
        )
        self._cost = Counter(
            "callboard_cost_estimate",
            "Estimated cost of the requests that have a price.",
            ["currency"],
            registry=None,
        )
        self._unpriced = Counter(
            "callboard_unpriced_requests", "Requests whose cost is unknown.", registry=None
        )
        statuses = "completed", "failed", "stopped", "interrupted"
        self._ended = {status: self._children.labels(status) for status in statuses}
        self._attempts = _counter("team_attempts", "Closed attempts.", "outcome", "produced failed cancelled")
        self._verdicts = _counter("team_verdicts", "Verdicts on work.", "outcome", "accepted rejected")
        self._checks = _counter(
            "team_checks", "Check runs.", "status", "completed failed timeout spawn-error"
        )
        self.all = (
            *(self._wait, self._commit, self._children, self._tokens, self._cost, self._unpriced),
            *(self._attempts, self._verdicts, self._checks),
        )

    def waited(self, seconds: float) -> None:
        self._wait.observe(seconds)

    def committed(self, seconds: float) -> None:
        self._commit.observe(seconds)

    def count(self, records: Sequence[StoredEvent]) -> None:
        # A linked team's first append repeats the facts of the team before it.
        fresh = not (records and isinstance(records[0].fact, RunStarted))
        retried = {record.fact.task_id for record in records if isinstance(record.fact, TaskRetried)}
        for record in records:
            match fact := record.fact:
                case AgentCompleted(result=result):
                    unfinished = "failed" if fact.task_id in retried else "interrupted"
                    status = result.status if result else unfinished
                    (self._ended.get(status) or self._children.labels(status)).inc()
                case ModelResponded():
                    self._count_request(fact)
                case AttemptClosed() if fresh:
                    self._attempts.labels(fact.outcome).inc()
                case WorkJudged() if fresh:
                    self._verdicts.labels(fact.outcome).inc()
                case CheckRan() if fresh:
                    self._checks.labels(fact.run.evidence.status).inc()
                case _:
                    pass

    def _count_request(self, request: ModelResponded) -> None:
        if usage := request.usage:
            for kind in ("input", "output", "cache_read", "cache_write"):
                self._tokens.labels(request.model, kind).inc(getattr(usage, f"{kind}_tokens"))
        if request.price:
            self._cost.labels(request.price.currency).inc(request.price.amount)
        else:
            self._unpriced.inc()
