"""Formats the batches that a run waits for, or has left open."""

import time

from ...protocol.views.batches import AwaitedBatch, batch_name
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from .text import command_for, count, duration, one_line, short_id

_LISTED = 10


def batch_line(batch: AwaitedBatch) -> str:
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(batch.since / 1000))
    age = duration(max(0, time.time() * 1000 - batch.since))
    size = f"{count(batch.requests, 'request')} to {one_line(batch.model, 80)}"
    return f"{one_line(batch_name(batch.id), 100)}: {size}, since {since} ({age})"


def open_batches_text(run: Snapshot, reader: Reader) -> list[str]:
    """A line for each open batch, and what to do if no host will collect them."""
    if not run.batches:
        return []
    if successor := reader.successor(run.run_id):
        return [f"Its open batches went to {short_id(successor)}."]
    lines = [f"Open: {batch_line(batch)}" for batch in run.batches[:_LISTED]]
    if len(run.batches) > _LISTED:
        lines.append(f"Open: {len(run.batches) - _LISTED:,} more, which --json lists")
    if run.outcome or run.paused_for or run.status == "interrupted" or not reader.is_live(run.run_id):
        lines.append(_how_to_collect(run, command_for(reader.root)))
    return lines


def left_at_providers(reader: Reader) -> list[str]:
    """For a host that has closed: a line for each run whose batches go on without it."""
    left = (run for run in reader.runs() if run.batches and not reader.successor(run.run_id))
    return [_how_to_collect(run, command_for(reader.root)) for run in left]


def _how_to_collect(run: Snapshot, program: str) -> str:
    name, several = short_id(run.run_id), len(run.batches or ()) > 1
    subject, it = ("The batches go", "them") if several else ("The batch goes", "it")
    collect = f"`{program} resume {name}` collects {it} without paying again"
    if run.outcome:
        return f"The provider has not confirmed a cancellation, and may go on billing. {collect}."
    cancels = "cancels" if all(batch.id for batch in run.batches or ()) else "tries to find and cancel"
    return f"{subject} on at the provider. {collect}, and `{program} stop {name}` {cancels} {it}."
