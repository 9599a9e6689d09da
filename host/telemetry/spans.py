"""OpenTelemetry spans for a run, its tasks and their model requests, made from committed events."""

import logging
import threading
from collections.abc import Sequence
from queue import SimpleQueue

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from ...actors.core.actor import Observer
from ...protocol import events
from ...protocol.errors import StorageError
from ...protocol.events import StoredEvent
from ...protocol.launch import Launch
from ...protocol.questions import Question
from ...protocol.views.snapshot import Snapshot

log = logging.getLogger("callboard")
_NANOSECONDS = 1_000_000


def is_set_up() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class Spans:
    """Observer that emits spans, on its own thread since exporters may block. No prompt or answer is sent."""

    def __init__(self, observer: Observer, launch: Launch) -> None:
        self._observer = observer
        self._tracer = trace.get_tracer("callboard")
        # A team is named by its goal, which is a prompt.
        name = launch.source.name if launch.cast is None else "team"
        attributes = {"callboard.run.id": launch.run_id, "callboard.workflow": name}
        self._run = self._tracer.start_span("callboard.run", attributes=attributes)
        self._tasks: dict[str, Span] = {}
        self._news: SimpleQueue[Sequence[StoredEvent] | Snapshot | StorageError] = SimpleQueue()
        threading.Thread(target=self._follow, name="callboard-spans", daemon=True).start()

    def committed(self, records: Sequence[StoredEvent]) -> None:
        self._news.put(records)
        self._observer.committed(records)

    def asked(self, question: Question) -> None:
        self._observer.asked(question)

    def finished(self, outcome: Snapshot | StorageError) -> None:
        # The thread forwards this, so that the spans have ended before any waiter wakes.
        self._news.put(outcome)

    def _follow(self) -> None:
        while True:
            news = self._news.get()
            try:
                if isinstance(news, Snapshot | StorageError):
                    self._end(news)
                else:
                    for record in news:
                        self._note(record.fact, record.time * _NANOSECONDS)
            except Exception:
                log.warning("A span could not be recorded.", exc_info=True)
            if isinstance(news, Snapshot | StorageError):
                self._observer.finished(news)
                return

    def _note(self, fact: events.RunEventData, time: int) -> None:
        match fact:
            case events.AgentStarted() | events.AgentContinued() if fact.task_id not in self._tasks:
                span = self._tracer.start_span(
                    "callboard.task", trace.set_span_in_context(self._run), start_time=time
                )
                span.set_attributes({"callboard.task.id": fact.task_id, "callboard.child.id": fact.child_id})
                if isinstance(fact, events.AgentStarted) and not _named_by_prompt(fact):
                    span.set_attribute("callboard.task.name", fact.name)
                self._tasks[fact.task_id] = span
            case events.TaskRetried() if span := self._tasks.pop(fact.task_id, None):
                _close(span, "failed", time)
            case events.AgentCompleted() if span := self._tasks.pop(fact.task_id, None):
                _close(span, fact.result.status if fact.result else "interrupted", time)
            case events.ModelResponded() if task := self._tasks.get(fact.task_id):
                self._request(task, fact, time)
            case _:
                pass

    def _request(self, task: Span, fact: events.ModelResponded, time: int) -> None:
        provider, _, model = fact.model.partition(":")
        span = self._tracer.start_span(
            "callboard.model_request",
            trace.set_span_in_context(task),
            SpanKind.CLIENT,
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": model,
            },
            start_time=time - (fact.duration_ms or 0) * _NANOSECONDS,
        )
        if usage := fact.usage:
            span.set_attribute("gen_ai.usage.input_tokens", usage.total_tokens - usage.output_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        span.end(time)

    def _end(self, outcome: Snapshot | StorageError) -> None:
        for span in self._tasks.values():
            _close(span, "interrupted")
        _close(self._run, outcome.status if isinstance(outcome, Snapshot) else "interrupted")


def _named_by_prompt(task: events.AgentStarted) -> bool:
    """A task without a label is named by the start of its prompt, which must not leave the host."""
    return task.prompt.lstrip().startswith(task.name.removesuffix("…"))


def _close(span: Span, status: str, time: int | None = None) -> None:
    span.set_attribute("callboard.status", status)
    if status == "failed":
        span.set_status(StatusCode.ERROR)
    span.end(time)
