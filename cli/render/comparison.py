"""A comparison of two runs, for a terminal."""

from collections.abc import Iterator

import click

from ...protocol.tasks import NO_SPEND
from ...protocol.views.comparison import ChangedTask, ComparedRun
from ...protocol.views.results import ResultRow
from ...storage.comparison import PairedRuns
from .text import count, duration, estimate, one_line, safe, short_id, table

_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def differences(paired: PairedRuns, colour: bool) -> Iterator[str]:
    """A paragraph for each changed task, then the tasks that only one run has. It is `safe` to print."""
    for task in paired.changes():
        yield _change(task, colour)
    for side, tasks in (("A", paired.only_a), ("B", paired.only_b)):
        for task in tasks:
            yield f"Only in {side}: {one_line(task.name)}{' (failed)' * task.failed}"
        if tasks:
            yield ""


def _change(task: ChangedTask, colour: bool) -> str:
    name, diff = one_line(task.name), safe(task.diff)
    if colour:
        name = click.style(name, bold=True)
        diff = "\n".join(click.style(line, fg=_COLOURS.get(line[0])) for line in diff.split("\n"))
    return f"Changed: {name}\nA: {_facts(task.a)}\nB: {_facts(task.b)}\n{diff}\n"


def _facts(row: ResultRow) -> str:
    facts = (
        row.task_id,
        "kept" if row.kept else row.reused and "reused",
        row.usage and count(row.usage.total_tokens, "token"),
        row.cost is not None and safe(f"{row.cost:,.4f} {row.currency}"),
        duration(row.duration_ms),
    )
    return ", ".join(fact for fact in facts if fact)


def totals(paired: PairedRuns) -> str:
    summary = paired.summary
    a, b = _column(summary.a), _column(summary.b)
    rows = [(name, a[name], b[name]) for name in a if a[name] or b[name]]
    changed = f"{len(paired.changed):,} changed"
    if summary.fixed or summary.broken:
        changed += f" ({summary.fixed:,} fixed, {summary.broken:,} broken)"
    alone = f"{len(paired.only_a):,} only in A, {len(paired.only_b):,} only in B"
    return f"{table(('', 'A', 'B'), rows)}\n\n{changed}, {summary.same:,} the same, {alone}."


def _column(run: ComparedRun) -> dict[str, str]:
    spend = run.spend or NO_SPEND
    more = " + unknown" if spend.unmeasured_requests else ""
    tokens = "unknown" if spend.tokens is None else f"{spend.tokens:,}{more}"
    return {
        "Run": short_id(run.run_id),
        "Name": run.name,
        "Status": run.status,
        "Model": run.model or "",
        "Tasks": f"{run.tasks:,}",
        "Failed": f"{run.failed:,}",
        "Requests": f"{spend.requests:,}",
        "Tokens": tokens if run.spend else "none",
        "Cost": estimate(spend) if run.spend else "none",
        "Time": duration(run.duration_ms),
        "Reused tasks": f"{run.reused:,}" if run.reused else "",
        "Their tokens": f"{run.reused_tokens:,}" if run.reused_tokens else "",
        "Their cost": " + ".join(f"{amount:,.4f} {unit}" for unit, amount in run.reused_cost.items()),
    }
