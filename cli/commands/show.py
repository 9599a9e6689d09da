"""The commands that read the store. They work with or without a live host."""

import time
from contextlib import suppress
from pathlib import Path
from textwrap import indent

import click

from ...protocol.errors import CallboardError
from ...protocol.views.snapshot import Cost, Item, Snapshot
from ...storage.reader import Reader
from ...storage.transcript import TaskDetail, task_detail
from ..group import json_option
from ..render.summary import REHEARSAL_LABEL, question_text, result_text, status_of, summary, tokens_of
from ..render.text import command_for, count, duration, one_line, say, say_json, short_id, table

_LISTED = 20
_DELIVERY = {
    "pending": "(pending: not read yet)",
    "undelivered": "(undelivered: it ended without reading this)",
    "unconfirmed": "(put in its inbox)",
}


@click.command()
@click.option("--limit", type=click.IntRange(min=1), help=f"[default: {_LISTED}; with --json, all]")
@click.option("--all", "everything", is_flag=True, help="List every run.")
@json_option
@click.pass_obj
def runs(root: Path, limit: int | None, everything: bool, as_json: bool) -> None:
    """List runs, newest first."""
    reader = Reader(root)
    if (found := reader.runs(_most(limit, everything, as_json))) or as_json:
        list_runs(found, limit, everything, as_json, ("RUN", "WORKFLOW", "STATUS", "TASKS"), reader.count())
    else:
        say(f"No runs in {root} yet. `callboard run SCRIPT` starts one.")


def _most(limit: int | None, everything: bool, as_json: bool) -> int | None:
    return None if everything else limit or (None if as_json else _LISTED)


def list_runs(
    found: list[Snapshot],
    limit: int | None,
    everything: bool,
    as_json: bool,
    header: tuple[str, ...],
    total: int = 0,
) -> None:
    """Print a list of runs. `total` is the number in the store, if `found` holds only the newest."""
    shown = found[: _most(limit, everything, as_json)]
    if as_json:
        say_json(shown)
    else:
        say(table((*header, "TOKENS", "STARTED", "TOOK"), [*map(_row, shown)]))
        if any(run.team_id for run in shown):
            say("A team's tokens include those of the runs that work for it.")
        if hidden := max(total, len(found)) - len(shown):
            say(f"{hidden:,} more: --all lists them.")


def _tokens(cost: Cost) -> str:
    """For a linked run, the total with earlier runs and then its own share."""
    if not ((total := cost.with_earlier_runs) and total.requests):
        return tokens_of(cost)
    whole = "unknown" if total.tokens is None else f"{total.tokens:,}{'+' * bool(total.unmeasured_requests)}"
    return f"{whole} (this run: {'none' if cost.nothing_spent else tokens_of(cost)})"


def _row(run: Snapshot) -> tuple[str, ...]:
    counts = run.process.counts
    owner = f" (for {one_line(run.work_id or '', 30)} of {short_id(run.team_id)})" if run.team_id else ""
    return (
        short_id(run.run_id),
        one_line(run.display_name, 40) + owner,
        status_of(run) + (" (rehearsal)" if run.rehearsal else ""),
        f"{counts.completed}/{counts.total}",
        _tokens(run.cost),
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started_at / 1000)),
        duration(run.cost.wall_clock_duration_ms),
    )


@click.command()
@click.argument("run", default="last")
@click.argument("task", required=False)
@json_option
@click.pass_obj
def show(root: Path, run: str, task: str | None, as_json: bool) -> None:
    """Show a run, or one TASK's conversation (by its id or name)."""
    reader = Reader(root)
    run_id = reader.find(run)
    if task is not None:
        detail = task_detail(reader, run_id, task)
        if as_json:
            say_json(detail)
        else:
            say(_task_text(detail))
    elif as_json:
        say_json(freshest(reader, run_id).to_json())
    else:
        say(_run_text(freshest(reader, run_id), reader))


def freshest(reader: Reader, run_id: str) -> Snapshot:
    """The run's snapshot: from the host, which alone knows queued tasks, or else from the store."""
    if (brief := reader.brief(run_id)).status in ("running", "paused"):
        from ...host.api.client import Client

        with suppress(CallboardError):
            return Client(reader.root, timeout=0.5 if brief.goal is None else 3).get(run_id).snapshot()
    return reader.snapshot(run_id)


def _task_status(item: Item) -> str:
    status = item.detail or ("stopped" if item.status == "cancelled" else item.status)
    if not item.replayed:
        return status
    reuse = "kept" if item.kept else "reused"
    return reuse if status == "completed" else f"{status}, {reuse}"


def _run_text(run: Snapshot, reader: Reader) -> str:
    tasks = [item for item in run.process.items or () if item.kind == "agent"]
    placed = any(item.site for item in tasks)
    rows = [
        (
            item.id,
            item.phase or "-",
            _task_status(item),
            "-" if item.token_usage is None else f"{item.token_usage:,}",
            "-" if item.duration_ms is None else duration(item.duration_ms),
            *([_where(item)] if placed else []),
            item.title,
        )
        for item in tasks
    ]
    parts = [summary(run, reader), *map(question_text, run.questions or ())]
    if rows:
        parts.append(table(("TASK", "PHASE", "STATUS", "TOKENS", "TOOK", *["NODE"] * placed, "NAME"), rows))
    if run.team:
        parts.append(
            f"Its plans, works and evidence: {command_for(reader.root)} team show {short_id(run.run_id)}"
        )
    if run.status == "completed":
        parts.append(f"Result:\n{result_text(run)}")
    return "\n\n".join(parts)


def _where(item: Item) -> str:
    if not (site := item.site):
        return "-"
    notes = ", ".join(filter(None, (site.stays, count(site.moves, "move") if site.moves else None)))
    return f"{site.name} ({notes})" if notes else site.name


def _task_text(task: TaskDetail) -> str:
    lines = [f"{task.task_id} {one_line(task.name)}: {task.status} ({task.model or task.provider})"]
    if task.provider == "rehearsal":
        lines.append(REHEARSAL_LABEL)
    if site := task.site:
        lines.append(f"{'Runs' if task.status == 'running' else 'Ran'} on {one_line(site.text, 500)}")
        lines += [f"Left a worker: {one_line(reason, 500)}" for reason in task.moves]
        if site.started_over:
            lines.append("It started again from its prompt, since its edits could not be restored.")
    if task.waits_for:
        lines.append(f"Waiting: {one_line(task.waits_for)}")
    if usage := task.usage:
        lines.append(
            f"Tokens: {usage.total_tokens:,} in {count(len(task.requests), 'request')}"
            f" ({usage.input_tokens:,} in, {usage.output_tokens:,} out,"
            f" {usage.cache_read_tokens:,} cache read, {usage.cache_write_tokens:,} cache write)"
        )
    if task.result and (cause := task.result.error or task.result.stop_reason):
        lines.append(f"Cause: {cause}")
    for remark in task.conversation:
        note = "(format repair)" if remark.repair else remark.delivery and _DELIVERY[remark.delivery]
        title = " ".join(filter(None, (remark.role, remark.tool, note)))
        lines += ["", f"{one_line(title)}:", indent(remark.text, "  ")]
    return "\n".join(lines)


@click.command()
@click.argument("run", default="last")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends or loses its host.")
@click.option("--json", is_flag=True, expose_value=False, help="Events are always JSON.")
@click.pass_obj
def events(root: Path, run: str, follow: bool) -> None:
    """Print a run's events as JSON lines."""
    reader = Reader(root)
    run_id = reader.find(run)
    for record in reader.follow(run_id) if follow else reader.records(run_id):
        say_json(record.event(), lines=True)


COMMANDS = (runs, show, events)
