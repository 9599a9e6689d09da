"""A comparison of two runs as users see it, and the rule for whether an answer has changed."""

import re

import msgspec

from ..base import Data, Json
from ..run_state import RunStatus
from ..tasks import Spend
from .results import ResultRow
from .text_diff import line_diff

_MAY_BE_WHOLE = re.compile(rb"\.0\b")
_SORTED = msgspec.json.Encoder(order="sorted")
_WHOLE_NUMBERS = msgspec.json.Decoder(
    float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n
)


class ComparedRun(Data, frozen=True):
    """The totals of one of the two runs."""

    run_id: str
    name: str
    status: RunStatus
    model: str | None
    duration_ms: int
    tasks: int
    """Those that have ended."""
    failed: int
    """Those that failed or were stopped."""
    reused: int
    spend: Spend | None
    """Of the run's own requests. None if it is known to have spent nothing."""
    reused_tokens: int | None
    reused_cost: dict[str, float]
    """What the reused results took in the runs that paid for them, as far as is known. By currency."""


class ChangedTask(Data, frozen=True):
    name: str
    a: ResultRow
    b: ResultRow
    diff: str

    @staticmethod
    def of(a: ResultRow, b: ResultRow) -> "ChangedTask":
        return ChangedTask(b.name, a, b, line_diff(answer_text(a), answer_text(b)))


class ComparisonSummary(Data, frozen=True):
    a: ComparedRun
    b: ComparedRun
    same: int
    """How many pairs of tasks have the same answer."""
    fixed: int
    """How many of the changed tasks failed only in `a`."""
    broken: int
    """How many failed only in `b`."""
    warnings: list[str]


class Comparison(ComparisonSummary, frozen=True):
    """Two runs, with their ended tasks paired by name."""

    changed: list[ChangedTask]
    only_a: list[ResultRow]
    only_b: list[ResultRow]

    def to_json(self) -> dict[str, Json]:
        """The camelCase form that `--json` prints."""
        return msgspec.to_builtins(self)


def answer_text(row: ResultRow) -> str:
    """The text that stands for a task's outcome. Two tasks are the same if theirs are equal."""
    answer = row.text
    if row.structured is not None:
        data = _SORTED.encode(row.structured)
        if _MAY_BE_WHOLE.search(data):
            data = _SORTED.encode(_WHOLE_NUMBERS.decode(data))
        answer = msgspec.json.format(data).decode()
    if row.status == "completed":
        return answer
    outcome = f"[{row.status}] {row.error or ''}".rstrip()
    return f"{outcome}\n{answer}" if answer else outcome
