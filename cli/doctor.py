"""The command that checks the set-up and audits the store."""

from pathlib import Path

import click

from .group import json_option
from .text import count, say, say_json

_LISTED = 20


@click.command()
@json_option
@click.pass_context
def doctor(ctx: click.Context, as_json: bool) -> None:
    """Look for gaps in the set-up, and audit every run. Exits with 1 only on a breach."""
    from ..host.doctor import diagnose

    found = diagnose(ctx.obj, Path.cwd())
    if as_json:
        say_json(found)
    else:
        warnings = [f"Warning: {each.message}\n  Remedy: {each.remedy}" for each in found.warnings]
        for lines in (warnings, [f"BREACH: {each}" for each in found.breaches]):
            for line in lines[:_LISTED]:
                say(line)
            if hidden := len(lines[_LISTED:]):
                say(f"{hidden:,} more: --json lists them.")
        for note in found.notes:
            say(f"Note: {note}")
        breaches = {0: "no breach", 1: "1 breach"}.get(
            len(found.breaches), f"{len(found.breaches):,} breaches"
        )
        say(f"Audited {count(found.runs_audited, 'run')}: {breaches}, {count(len(warnings), 'warning')}.")
    ctx.exit(1 if found.breaches else 0)


COMMANDS = (doctor,)
