"""Terminal output. Control characters from scripts and models are escaped."""

import os
import re
import shlex
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

import click
import msgspec

from ...protocol.tasks import Spend
from ...protocol.values import clip

_UNSAFE = r"\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f{_UNSAFE}]")
# `##[` starts a command of GitHub Actions anywhere in a line, and `::` at its start.
_CONTROL_IN_JSON = re.compile(rf"[{_UNSAFE}]|(?<=##)\[")
_ACTIONS_COMMAND = re.compile(r"(?m)##(?=\[)|^[^\S\n]*:(?=:)")


class OutputLost(click.ClickException):
    """Exits with status 1."""


def safe(text: str) -> str:
    """Escape the characters that would move the cursor, or recolour or reorder a terminal's text."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200, keep_end: bool = False) -> str:
    """Collapse text to one short line. `keep_end` cuts the middle, since paths differ at their ends."""
    line = safe(" ".join(text[: max(limit * 4, 1000)].split()))
    if keep_end and len(line) > limit:
        return f"{line[: limit // 3]}…{line[limit // 3 + 1 - limit :]}"
    return clip(line, limit)


_results: list[TextIO] = []


@contextmanager
def stdout_for_results() -> Generator[None]:
    """Reserve stdout for `say`: other output, such as a Python workflow's `print`, goes to stderr."""
    _results.append(_results[-1] if _results else sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.pop()


def inert_in_actions(text: str) -> str:
    """In a job of GitHub Actions, break up what the runner would take for a command in the job's log."""
    return _ACTIONS_COMMAND.sub(r"\g<0> ", text) if os.environ.get("GITHUB_ACTIONS") == "true" else text


def say(text: str, err: bool = False) -> None:
    _write(inert_in_actions(safe(text)) if err else safe(text), err)


def say_styled(text: str) -> None:
    """Print text that has its own colours and line ends. The caller has made its other parts `safe`."""
    _write(text, err=False, newline=False)


def _write(text: str | bytes, err: bool, newline: bool = True) -> None:
    try:
        click.echo(text, _results[-1] if _results and not err else None, nl=newline, err=err)
    except OSError as error:
        # Discard further output, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
        if isinstance(error, BrokenPipeError) and not err:
            raise
        if not err:
            raise OutputLost(f"Cannot write the output: {error.strerror}. What is stored is safe.") from None


def pretty_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def say_json(value: object, lines: bool = False) -> None:
    """Print JSON as UTF-8, whatever the locale; with `lines`, on one line."""
    say_json_lines((msgspec.json.encode(value).decode() if lines else pretty_json(value)) + "\n")


def say_json_lines(text: str) -> None:
    """Print JSON text that has its own line ends."""
    if not text.isascii() or "\x7f" in text:
        text = _CONTROL_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    _write(text.encode(), err=False, newline=False)


def say_csv(text: str) -> None:
    """Print CSV as UTF-8. It has no escapes of its own, so only a terminal gets any."""
    _write((safe(text) if sys.stdout.isatty() else text).encode(), err=False, newline=False)


def duration(milliseconds: float) -> str:
    minutes, seconds = divmod(int(milliseconds // 1000), 60)
    if not minutes:
        return f"{milliseconds / 1000:.1f}s"
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def estimate(spend: Spend) -> str:
    amounts = " + ".join(f"{amount:,.4f} {currency}" for currency, amount in spend.estimate.items())
    return (f"{amounts} + unknown" if spend.unpriced_requests else amounts) if amounts else "unknown"


def short_id(run_id: str) -> str:
    return run_id[:12]


def command_for(root: Path) -> str:
    """The `callboard` command line for `root`, with `--root` if it is not the default."""
    usual = str(root) == os.path.realpath(".callboard")
    return "callboard" if usual else f"callboard --root {shlex.quote(str(root))}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[one_line(cell, 100) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
