"""The route that compares two runs side by side."""

from typing import Literal

from ...protocol.base import Data
from ...protocol.tasks import TaskStatus
from ...protocol.views.comparison import ComparisonSummary, answer_text
from ...protocol.views.text_diff import DiffBlock, side_by_side
from ...storage.comparison import PairedRuns, TaskDigest
from .context import WebContext
from .http import Page, Paged, page_of

_CHARS = 8000
"""Of each side of a diff."""

_Pair = tuple[TaskDigest | None, TaskDigest | None]


class ComparisonQuery(Paged, frozen=True):
    kind: Literal["changed", "fixed", "broken", "onlyA", "onlyB"] = "changed"
    q: str = ""


class ComparedTask(Data, frozen=True):
    task_id: str
    status: TaskStatus
    reused: bool
    tokens: int | None
    cost: dict[str, float]
    duration_ms: int


class TaskPair(Data, frozen=True):
    name: str
    a: ComparedTask | None
    b: ComparedTask | None
    blocks: list[DiffBlock]
    cut: bool
    """Whether the diff goes on beyond `blocks`."""


class ComparisonPage(Page[TaskPair], frozen=True):
    summary: ComparisonSummary
    counts: dict[str, int]
    """By kind."""


def comparison(context: WebContext, run_id: str, other: str, query: ComparisonQuery) -> ComparisonPage:
    paired = context.comparisons.of(run_id, context.reader.find(other))
    kinds: dict[str, list[_Pair]] = {
        "changed": [*paired.changed],
        "fixed": [(a, b) for a, b in paired.changed if a.failed > b.failed],
        "broken": [(a, b) for a, b in paired.changed if a.failed < b.failed],
        "onlyA": [(a, None) for a in paired.only_a],
        "onlyB": [(None, b) for b in paired.only_b],
    }
    found = kinds[query.kind]
    if wanted := query.q.strip().casefold():
        found = [pair for pair in found if any(task and wanted in task.name.casefold() for task in pair)]
    page = page_of(found, query)
    items = [_shown(paired, pair) for pair in page.items]
    counts = {kind: len(pairs) for kind, pairs in kinds.items()}
    return ComparisonPage(items, page.page, page.pages, page.total, paired.summary, counts)


def _shown(paired: PairedRuns, pair: _Pair) -> TaskPair:
    rows = [task and paired.row(task) for task in pair]
    a, b = (
        row
        and ComparedTask(
            row.task_id,
            row.status,
            row.reused,
            row.usage.total_tokens if row.usage else None,
            {row.currency: row.cost} if row.currency and row.cost is not None else {},
            row.duration_ms,
        )
        for row in rows
    )
    texts = [row and answer_text(row) for row in rows]
    blocks, cut = side_by_side(*texts, most_chars=_CHARS)
    return TaskPair(next(task.name for task in pair if task), a, b, blocks, cut)
