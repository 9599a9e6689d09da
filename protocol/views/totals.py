"""Sums over many runs. A team's figures include those of the runs that belong to it, which count once."""

from collections.abc import Iterable

from ..tasks import NO_SPEND, Spend
from .snapshot import Snapshot


def spend_by_run(runs: Iterable[Snapshot]) -> dict[str, dict[str, Spend]]:
    """By run and model. A team's runs count under it, by their own figures, which a crash may leave ahead."""
    found: dict[str, dict[str, Spend]] = {}
    for run in runs:
        share = found.setdefault(run.team_id or run.run_id, {})
        for model, spend in ((run.without_workflows or run.cost).by_model or {}).items():
            share[model] = share.get(model, NO_SPEND) + spend
    return found


def open_question_count(runs: Iterable[Snapshot]) -> int:
    return sum((run.without_workflows or run).open_questions for run in runs)
