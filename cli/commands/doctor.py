"""The command that checks the set-up and audits the store."""

from pathlib import Path

import click
import msgspec

from ..group import json_option
from ..render.cluster import cluster_text
from ..render.text import count, say, say_json

_LISTED = 20


@click.command()
@click.option("--model", metavar="MODEL", help="Also try this model with a few small, paid requests.")
@click.option("--ray", metavar="ADDRESS", help="Also start, and stop, a worker on each core of this cluster.")
@json_option
@click.pass_context
def doctor(ctx: click.Context, model: str | None, ray: str | None, as_json: bool) -> None:
    """Look for gaps in the set-up, and audit every run.

    Exits with 1 only on a breach, if the cluster of --ray cannot be used, or if the model of --model fails at
    text, a tool call or structured output.
    """
    from ...host.operations.doctor import diagnose

    diagnosis = diagnose(ctx.obj, Path.cwd(), model, ray)
    if not as_json:
        if diagnosis.cluster:
            say(cluster_text(diagnosis.cluster))
        warnings = [f"Warning: {each.message}\n  Remedy: {each.remedy}" for each in diagnosis.warnings]
        for lines in (warnings, [f"BREACH: {each}" for each in diagnosis.breaches]):
            for line in lines[:_LISTED]:
                say(line)
            if hidden := len(lines[_LISTED:]):
                say(f"{hidden:,} more: --json lists them.")
        for note in diagnosis.notes:
            say(f"Note: {note}")
        breaches = {0: "no breach", 1: "1 breach"}.get(
            len(diagnosis.breaches), f"{len(diagnosis.breaches):,} breaches"
        )
        say(f"Audited {count(diagnosis.runs_audited, 'run')}: {breaches}, {count(len(warnings), 'warning')}.")
    report, failed = (
        msgspec.to_builtins(diagnosis),
        bool(diagnosis.breaches or (ray and not diagnosis.cluster)),
    )
    if model is not None:
        from .doctor_model import try_model

        report["model"] = tried = try_model(model, Path.cwd(), as_json=as_json)
        failed |= any(check.status == "failed" for check in tried.checks)
    if as_json:
        say_json(report)
    ctx.exit(1 if failed else 0)


COMMANDS = (doctor,)
