"""A run's results as rows: one for each task that has ended."""

from dataclasses import dataclass

import msgspec
from msgspec import UNSET

from ..base import Json
from ..events import AgentCompleted, AgentStarted, CacheHit, ModelResponded, StoredEvent, TaskStopped
from ..tasks import TaskResult, TaskStatus, Usage
from ..values import as_text


class ResultRow(msgspec.Struct, frozen=True, rename="camel", gc=False, kw_only=True):
    """An ended task. Its JSON has every key, with null for what is absent or unknown."""

    task_id: str
    name: str
    phase: str | None
    status: TaskStatus
    text: str
    structured: Json
    error: str | None
    """Why it failed or was stopped."""
    repaired: bool
    reused: bool
    kept: bool
    """Reused by name with `--only`, although its prompt, options or model have changed."""
    reused_from: str | None
    """The run that did the work. The usage, cost and times are from there."""
    model: str | None
    usage: Usage | None
    cost: float | None
    """An estimate. None unless each of its requests has a price."""
    currency: str | None
    started_at: int
    ended_at: int
    duration_ms: int
    order: int
    """Sorts a run's rows as their tasks were asked for."""


@dataclass(slots=True)
class _Begun:
    phase: str | None
    order: int
    cost: float | None = 0
    currency: str | None = None


class RowFold:
    """Turns a run's events, from its first, into rows. It holds only the tasks that have not ended."""

    def __init__(self) -> None:
        self._begun: dict[str, _Begun] = {}

    def take(self, record: StoredEvent) -> ResultRow | None:
        """The row of the task that this event ends, if any. A reused task's cost is not in these events."""
        match fact := record.fact:
            case AgentStarted() if fact.task_id not in self._begun:
                self._begun[fact.task_id] = _Begun(fact.phase, fact.call.id if fact.call else record.seq)
            case ModelResponded(price=price) if task := self._begun.get(fact.task_id):
                if price and task.cost is not None and task.currency in (None, price.currency):
                    task.cost, task.currency = task.cost + price.amount, price.currency
                else:
                    task.cost = task.currency = None
            case AgentCompleted() | TaskStopped() if fact.result:
                return _row(fact.task_id, fact.result, self._begun.pop(fact.task_id), None)
            case CacheHit():
                return _row(fact.task_id, fact.result, _Begun(fact.phase, fact.call.id), fact)
            case _:
                pass
        return None


def _row(task_id: str, result: TaskResult, task: _Begun, hit: CacheHit | None) -> ResultRow:
    return ResultRow(
        task_id=task_id,
        name=result.name,
        phase=task.phase,
        status=result.status,
        text=result.final_text,
        structured=None if result.structured is UNSET else result.structured,
        error=result.stop_reason if result.status == "stopped" else result.error,
        repaired=result.repaired,
        reused=hit is not None,
        kept=bool(hit and hit.kept),
        reused_from=hit.from_run_id if hit else None,
        model=result.model,
        usage=result.usage,
        cost=round(task.cost, 12) if task.cost is not None and task.currency else None,
        currency=task.currency,
        started_at=result.started_at,
        ended_at=result.ended_at,
        duration_ms=result.duration_ms,
        order=task.order,
    )


def matches(row: ResultRow, status: str | None = None, phase: str | None = None, text: str = "") -> bool:
    """Whether a row passes a filter. `text` is its id, or is in its name, answer or error, in any case."""
    if status not in (None, row.status) or phase not in (None, row.phase):
        return False
    if not (wanted := text.strip().casefold()) or wanted == row.task_id:
        return True
    parts = (row.name, row.text, row.error, row.structured)
    return any(wanted in as_text(part).casefold() for part in parts if part is not None)
