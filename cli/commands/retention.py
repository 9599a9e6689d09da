"""The commands that name and remove runs."""

import re
from pathlib import Path
from typing import Any

import click

from ...protocol.control import DeleteRun, Request
from ...protocol.errors import BadInput
from ...protocol.retention import DEFAULT_KEEP, Pruned
from ...storage.reader import Reader
from ..group import json_option
from ..render.batches import batch_line
from ..render.text import count, one_line, say, say_json, short_id

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LISTED = 20


def rename_run(root: Path, run_id: str, name: str) -> str:
    """Name a run, and return its full id."""
    from ...host.api.host_api import name_request

    request = name_request(Reader(root).find(run_id), name)
    _ask(root, request)
    return request.run_id


def delete_run(root: Path, run_id: str, force: bool) -> tuple[str, ...]:
    """Return the ids of the deleted runs: this one, and then any that it resumed."""
    reader = Reader(root)
    run = reader.brief(reader.find(run_id))
    deleted: tuple[str, ...] = _ask(root, DeleteRun(run.run_id, force))
    for batch in run.batches or ():
        say(f"Warning: not cancelled, and still billed: {batch_line(batch)}", err=True)
    return deleted


def _ask(root: Path, request: Request) -> Any:
    from ...host.join_or_host import JoinOrHost

    with JoinOrHost.for_one_request(root) as host:
        return host.request(request)


def seconds_in(age: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhdw])", age.strip().lower())):
        raise BadInput(
            "BAD_CALL",
            f"--older-than takes a number and s, m, h, d or w, such as 7d, not '{one_line(age, 40)}'.",
        )
    return float(found[1]) * _SECONDS[found[2]]


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    default=DEFAULT_KEEP,
    show_default=True,
    metavar="N",
    help="How many of the newest ended runs stay, whatever their age.",
)
@click.option(
    "--older-than", metavar="AGE", help="Of the rest, remove only those this old, such as 7d or 24h."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_option
@click.pass_obj
def prune(root: Path, keep: int, older_than: str | None, dry_run: bool, as_json: bool) -> None:
    """Remove old runs that have ended, with their files."""
    from ...host.api.host_api import prune_request

    request = prune_request(keep, None if older_than is None else seconds_in(older_than), dry_run)
    # Skip an empty store, since becoming the host would create the data root.
    pruned: Pruned = _ask(root, request) if Reader(root).count() else Pruned((), (), ())
    if as_json:
        say_json(pruned)
        return
    ids = pruned.candidates if dry_run else pruned.deleted
    more = f" and {len(ids) - _LISTED:,} more" if len(ids) > _LISTED else ""
    if ids:
        shown = ", ".join(map(short_id, ids[:_LISTED]))
        say(f"{'Would delete' if dry_run else 'Deleted'} {count(len(ids), 'run')}: {shown}{more}.")
    else:
        say(
            f"Nothing to delete.{f' The newest {keep:,} ended runs always stay: see --keep.' if keep else ''}"
        )
    for each in pruned.kept[:_LISTED]:
        say(f"Kept {short_id(each.run_id)}: {each.reason}.")
    if len(pruned.kept) > _LISTED:
        say(f"Kept {len(pruned.kept) - _LISTED:,} more: --json lists them.")


COMMANDS = (prune,)
