"""`callboard compare`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ...storage.reader import Reader
from ..group import json_option
from ..render.text import say, say_json_lines, say_styled

if TYPE_CHECKING:
    from ...storage.comparison import PairedRuns

_CHUNK_CHARS = 64 * 1024


@click.command()
@click.argument("a", metavar="RUN_A")
@click.argument("b", metavar="RUN_B")
@click.option("--summary", is_flag=True, help="Print only the totals.")
@json_option
@click.pass_obj
def compare(root: Path, a: str, b: str, summary: bool, as_json: bool) -> None:
    """Show which answers differ between two runs, and their failures, tokens, cost and time."""
    from ...storage.comparison import PairedRuns
    from ..render.comparison import differences, totals

    if summary and as_json:
        raise click.UsageError("Give --summary or --json, not both.")
    paired = PairedRuns(Reader(root), a, b)
    if as_json:
        for chunk in _chunks(_json(paired)):
            say_json_lines(chunk)
        return
    if not summary:
        for chunk in _chunks(f"{text}\n" for text in differences(paired, colour=sys.stdout.isatty())):
            say_styled(chunk)
    say(totals(paired))
    for warning in paired.summary.warnings:
        say(f"Warning: {warning}", err=True)


def _json(paired: "PairedRuns") -> Iterator[str]:
    """The JSON of a `Comparison`, with a line for each task, so that it is never all in memory."""
    yield msgspec.json.encode(paired.summary).decode().removesuffix("}")
    lists: dict[str, Iterable[object]] = {
        "changed": paired.changes(),
        "onlyA": map(paired.row, paired.only_a),
        "onlyB": map(paired.row, paired.only_b),
    }
    for key, items in lists.items():
        yield f',\n"{key}":['
        for at, item in enumerate(items):
            yield f"{',' if at else ''}\n{msgspec.json.encode(item).decode()}"
        yield "]"
    yield "}\n"


def _chunks(texts: Iterable[str]) -> Iterator[str]:
    chunk = ""
    for text in texts:
        chunk += text
        if len(chunk) > _CHUNK_CHARS:
            yield chunk
            chunk = ""
    yield chunk


COMMANDS = (compare,)
