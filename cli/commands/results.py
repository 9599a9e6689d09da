"""The command that exports a run's results."""

from operator import attrgetter
from pathlib import Path
from typing import get_args

import click

from ...protocol.tasks import TaskStatus
from ...protocol.views.results import matches
from ...storage.reader import Reader
from ...storage.results import result_rows
from ..render.text import say_csv, say_json, say_json_lines

_DELIMITERS = {",": ",", ";": ";", "tab": "\t"}


@click.command()
@click.argument("run", default="last")
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@click.option("--status", type=click.Choice(get_args(TaskStatus)), help="Only the tasks with this status.")
@click.option("--phase", metavar="NAME", help="Only the tasks of this phase.")
@click.option("--ordered", is_flag=True, help="List tasks as they were asked for, not as they ended.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends or loses its host.")
@click.option("--delimiter", type=click.Choice(list(_DELIMITERS)), help="Between a CSV's cells. [default: ,]")
@click.option("--bom", is_flag=True, help="Start a CSV with the mark by which Excel knows UTF-8.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
@click.pass_obj
def results(
    root: Path,
    run: str,
    form: str,
    status: str | None,
    phase: str | None,
    ordered: bool,
    follow: bool,
    delimiter: str | None,
    bom: bool,
    as_json: bool,
) -> None:
    """Print a row for each task of a run that has ended, as JSON lines or CSV."""
    from ...storage.export import csv_chunks, jsonl_chunks

    if form == "csv" and as_json:
        raise click.UsageError("Give --json or --format csv, not both.")
    if form != "csv" and (delimiter or bom):
        raise click.UsageError("--delimiter and --bom need --format csv.")
    reader = Reader(root)
    rows = (
        row for row in result_rows(reader, reader.find(run), follow=follow) if matches(row, status, phase)
    )
    if ordered:
        rows = sorted(rows, key=attrgetter("order"))
    if form == "csv":
        say_csv("\ufeff" * bom)
        for chunk in csv_chunks(rows, _DELIMITERS[delimiter or ","]):
            say_csv(chunk)
    elif follow:
        for row in rows:
            say_json(row, lines=True)
    else:
        for chunk in jsonl_chunks(rows):
            say_json_lines(chunk)


COMMANDS = (results,)
