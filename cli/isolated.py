"""The commands that show and take what isolated children changed."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ..storage.reader import Reader
from .group import json_option
from .text import count, one_line, say, say_json, short_id

if TYPE_CHECKING:
    from ..host.isolated import Isolated, MergeReport, TaskName


@click.command()
@click.argument("run", default="last")
@click.argument("task", required=False)
@click.option("--stat", is_flag=True, help="List the files, without the patch.")
@json_option
@click.pass_obj
def diff(root: Path, run: str, task: str | None, stat: bool, as_json: bool) -> None:
    """Show what a run's worktrees, or one TASK's, hold unmerged.

    In a pipe, the output is a patch that `git apply` takes.
    """
    from ..host import isolated

    reader = Reader(root)
    run_id = reader.find(run)
    exact = not (stat or as_json or sys.stdout.isatty())
    found = isolated.diff(reader, run_id, task, binary=exact or (as_json and not stat))
    if as_json:
        shown = [
            msgspec.to_builtins(each) | ({} if stat else {"patch": patch.decode(errors="replace")})
            for each, patch in found
        ]
        say_json({"runId": run_id, "worktrees": shown})
        return
    if not found:
        say(f"No unmerged changes in {one_line(task or short_id(run_id))}.", err=True)
    for each, patch in found:
        title = (
            f"{_names(each.tasks, run_id)}: {each.status}, {count(len(each.files), 'file')} in {each.path}"
        )
        say("\n".join([title, *_warnings(each, run_id)]), err=exact)
        if exact:
            click.echo(patch, nl=False)
        else:
            say(_files(each) if stat else patch.decode(errors="backslashreplace"))


@click.command()
@click.argument("run")
@click.argument("task", required=False)
@json_option
@click.pass_context
def merge(ctx: click.Context, run: str, task: str | None, as_json: bool) -> None:
    """Bring worktrees' changes into your files, uncommitted.

    It takes every worktree whose last task completed, or TASK's however it ended, and then removes them.
    On a conflict it changes nothing, and exits with 1.
    """
    from ..host import isolated

    reader = Reader(ctx.obj)
    report = isolated.merge(reader, reader.find(run), task)
    if as_json:
        say_json(report)
    else:
        say("\n".join(_report_lines(report)), err=bool(report.conflicts))
    ctx.exit(1 if report.conflicts else 0)


def _report_lines(report: "MergeReport") -> list[str]:
    run = short_id(report.run_id)
    lines: list[str] = []
    for each in report.merged:
        names = _names(each.tasks, report.run_id)
        lines += [f"Merged {names}:", _files(each)] if each.files else [f"Nothing new in {names}."]
        lines += _warnings(each, report.run_id) if each.files else []
        if each.kept:
            lines.append(f"  Kept {each.path}: {each.kept}.")
    for each in report.skipped:
        last = each.tasks[-1]
        command = f"callboard merge {short_id(last.run_id)} {last.id}"
        remedy = "" if each.status == "running" else f" `{command}` takes it."
        lines.append(f"Skipped {_names(each.tasks, report.run_id)}: {each.status}.{remedy}")
    for conflict in report.conflicts:
        other = " and your checkout" if conflict.with_checkout else ""
        names = _names(conflict.tasks, report.run_id)
        lines.append(f"Conflict in {one_line(conflict.path, 1000)}: {names}{other}.")
    if report.conflicts:
        lines.append(
            f"Nothing was changed. `callboard merge {run} TASK` takes one task's work, "
            f"and `callboard diff {run} TASK` shows it."
        )
    elif any(each.files for each in report.merged):
        lines.append("The changes are in your files, uncommitted.")
    return lines or [f"No unmerged changes in {run}."]


def _names(tasks: Sequence["TaskName"], run_id: str) -> str:
    return ", ".join(
        f"{task.id} ({one_line(task.name, 60)})"
        + ("" if task.run_id == run_id else f" of {short_id(task.run_id)}")
        for task in tasks
    )


def _warnings(worktree: "Isolated", run_id: str) -> list[str]:
    fates = {
        "completed_unverified": "did not pass its verification",
        "stopped": "was stopped",
        "unfinished": "has not finished",
    }
    return [
        f"  Warning: {_names([each.task], run_id)} {fates.get(each.status, each.status)},"
        " so these changes are unproven."
        for each in worktree.unproven
    ]


def _files(worktree: "Isolated") -> str:
    return "\n".join(
        f"  {file.status:8}  {one_line(' -> '.join(filter(None, (file.old_path, file.path))), 1000)}  "
        + ("binary" if file.added is None else f"+{file.added} -{file.removed}")
        for file in worktree.files
    )


COMMANDS = (diff, merge)
