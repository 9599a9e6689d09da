"""The commands that look inside a live host."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ...protocol.operator_views import ActorView, CapacityView, Holder, Waiters
from ...protocol.views.batches import AwaitedBatch
from ...protocol.views.sites import node_name
from ...storage.reader import Reader, unless_deleted
from ..group import json_option
from ..render.batches import batch_line
from ..render.cluster import cluster_text
from ..render.team import waits_text
from ..render.text import duration, one_line, say, say_json, short_id, table
from .show import freshest

if TYPE_CHECKING:
    from ...host.api.client import Client


def _client(root: Path) -> "Client":
    from ...host.api.client import Client

    return Client(root, timeout=5)


@click.command()
@json_option
@click.pass_obj
def actors(root: Path, as_json: bool) -> None:
    """Show the live host's actors, and what each waits for."""
    views = _client(root).actors()
    if as_json:
        say_json(views)
    else:
        say(_actors_text(views))


@click.command()
@json_option
@click.pass_obj
def capacity(root: Path, as_json: bool) -> None:
    """Show the live host's slots, who holds them and who waits, and the nodes of its cluster."""
    client, reader = _client(root), Reader(root)
    view = client.capacity()
    live = [freshest(reader, actor.id) for actor in client.actors() if actor.kind == "Team"]
    teams = {run.run_id: run.team.works for run in live if run.team}
    if as_json:
        waiting = [
            {"runId": id, "workId": w.work_id, "owner": w.owner, "state": w.state, "wait": w.wait}
            for id, works in teams.items()
            for w in works
            if w.wait
        ]
        say_json(msgspec.to_builtins(view) | {"waitingWorks": waiting})
    else:
        waits = (waits_text(f"Waiting works of {short_id(id)}", works) for id, works in teams.items())
        say("\n\n".join(filter(None, (_capacity_text(view, holders=True), *waits))))


@click.command()
@click.option("--interval", type=click.FloatRange(min=0.1), default=1.0, show_default=True, help="Seconds.")
@click.option("--once", is_flag=True, help="Print one view and exit, as it does in a pipe.")
@json_option
@click.pass_obj
def top(root: Path, interval: float, once: bool, as_json: bool) -> None:
    """Show capacity and actors together, refreshing until Ctrl-C."""
    client = _client(root)

    def view() -> str:
        views = client.actors()
        batches = "\n".join(f"{short_id(id)} waits for {batch_line(b)}" for id, b in _batches(root, views))
        parts = (_capacity_text(client.capacity(), holders=False), batches, _actors_text(views))
        return "\n\n".join(filter(None, parts))

    if as_json:
        views = client.actors()
        batches = [{"runId": id} | msgspec.to_builtins(batch) for id, batch in _batches(root, views)]
        say_json({"capacity": client.capacity(), "actors": views} | ({"batches": batches} if batches else {}))
    elif once or not sys.stdout.isatty():
        say(view())
    else:
        from rich.live import Live
        from rich.text import Text

        with Live(screen=True, auto_refresh=False) as live:
            while True:
                live.update(Text(view(), no_wrap=True, overflow="ellipsis"), refresh=True)
                time.sleep(interval)


def _batches(root: Path, views: list[ActorView]) -> Iterator[tuple[str, AwaitedBatch]]:
    """The live runs' open batches, each with its run's id."""
    reader = Reader(root)
    for run_id in (view.id for view in views if view.kind == "Run"):
        # A run that is only just starting is not in the store yet.
        with unless_deleted():
            yield from ((run_id, batch) for batch in reader.brief(run_id).batches or ())


def _actors_text(views: list[ActorView]) -> str:
    known = {view.id for view in views if view.kind != "Child"}
    below: defaultdict[str | None, list[ActorView]] = defaultdict(list)
    for view in views:
        below[view.parent if view.parent in known else None].append(view)

    placed = any(view.node for view in views)

    def rows(parent: str | None, depth: int) -> Iterator[tuple[str, ...]]:
        for view in below[parent]:
            title = " ".join(filter(None, (short_id(view.id), one_line(view.name or "", 32, keep_end=True))))
            age, waits_for = duration(view.age_ms), view.waits_for or "-"
            node = [node_name(view.node, view.node_address)] * placed
            yield "· " * depth + title, view.kind, *node, view.state, str(view.mailbox_depth), age, waits_for
            if view.kind != "Child":
                yield from rows(view.id, depth + 1)

    stuck = [f"STUCK: {v.kind} {v.id}, for {duration(v.stuck_ms)}" for v in views if v.stuck_ms]
    header = ("ACTOR", "KIND", *["NODE"] * placed, "STATE", "MAILBOX", "AGE", "WAITS FOR")
    return "\n".join([*stuck, table(header, [*rows(None, 0)])])


def _capacity_text(view: CapacityView, holders: bool) -> str:
    parts = [f"Slots: {view.used} of {view.limit} in use, {view.queued} queued"]
    if view.members or view.leads:
        parts[0] += (
            f"\nTeams: {view.leaves} of {view.leaf_limit} leaves, {view.members} resident members,"
            f" {view.leads} of {view.lead_limit} lead slots"
        )
    if view.cluster:
        parts.append(cluster_text(view.cluster))
    if holders and view.holders:
        placed = bool(view.cluster)
        rows = [
            (
                _lane(h),
                h.task_id,
                duration(h.held_ms),
                *[node_name(h.node, h.node_address)] * placed,
                h.name or "-",
            )
            for h in view.holders
        ]
        parts.append(table(("RUN", "TASK", "HELD", *["NODE"] * placed, "NAME"), rows))
    if view.queue:
        rows = [
            (
                _lane(w),
                w.workflow or "-",
                str(w.count),
                w.next_task_id,
                duration(w.longest_ms),
                w.reason,
            )
            for w in view.queue
        ]
        parts.append(table(("WAITING RUN", "WORKFLOW", "TASKS", "NEXT", "LONGEST", "BECAUSE"), rows))
    return "\n\n".join(parts)


def _lane(entry: Holder | Waiters) -> str:
    return " ".join(filter(None, (short_id(entry.run_id), one_line(entry.member or "", 32))))


COMMANDS = (actors, capacity, top)
