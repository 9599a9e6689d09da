"""The lines of the benchmark's result, as Markdown and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sampling import spread

OURS = "callboard"
CONTESTANTS = {OURS: "Callboard", "langgraph": "LangGraph", "dbos": "DBOS"}


@dataclass(frozen=True)
class Figure:
    samples: Sequence[float]
    digits: int
    unit: str

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def to_json(self) -> dict[str, Any]:
        low, high = min(self.samples), max(self.samples)
        return {"unit": self.unit, "median": self.median, "low": low, "high": high, "samples": self.samples}


@dataclass(frozen=True)
class Line:
    title: str
    figures: dict[str, Figure]
    """By contestant."""
    target: str = ""
    met: bool | None = None
    """None without a target, or without the peer that it names."""
    comparison: str = ""

    def to_json(self) -> dict[str, Any]:
        figures = {name: figure.to_json() for name, figure in self.figures.items()}
        return vars(self) | {"figures": figures}

    def to_markdown(self) -> str:
        figures = map(self.figures.get, CONTESTANTS)
        cells = [spread(each.samples, each.digits, each.unit) if each else "" for each in figures]
        word = {True: "yes", False: "**no**", None: "not compared" if self.target else ""}[self.met]
        return _row(self.title, *cells, self.target, ": ".join(filter(None, (word, self.comparison))))


def heading() -> str:
    names = ("Workload, 35 at once", *CONTESTANTS.values(), "Target", "Met")
    return f"{_row(*names)}\n|{'---|' * len(names)}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
