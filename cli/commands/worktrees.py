"""`diff` and `merge`: the commands that show and apply the changes in a run's worktrees."""

import os
import shlex
import signal
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ...storage.reader import Reader
from ..group import json_option
from ..render.text import count, one_line, say, say_json, short_id

if TYPE_CHECKING:
    from ...host.operations.diff_and_merge import Conflict, MergeReport, WorktreeDiff
    from ...host.operations.worktree_uses import TaskName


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
    from ...host.operations import diff_and_merge

    reader = Reader(root)
    run_id = reader.find(run)
    exact = not (stat or as_json or sys.stdout.isatty())
    diffs = diff_and_merge.diff(reader, run_id, task, binary=exact or (as_json and not stat))
    if as_json:
        shown = [
            msgspec.to_builtins(each) | ({} if stat else {"patch": patch.decode(errors="replace")})
            for each, patch in diffs
        ]
        say_json({"runId": run_id, "worktrees": shown})
        return
    if not diffs:
        say(f"No unmerged changes in {one_line(task or short_id(run_id))}.", err=True)
    for each, patch in diffs:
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
@click.option(
    "--check",
    "checks",
    metavar="COMMAND",
    multiple=True,
    help="Merge only if this shell command passes on the combined result. May be repeated.",
)
@click.option("--markers", is_flag=True, help="Take what merges, and leave conflict markers in the rest.")
@json_option
@click.pass_context
def merge(
    ctx: click.Context, run: str, task: str | None, checks: tuple[str, ...], markers: bool, as_json: bool
) -> None:
    """Bring worktrees' changes into your files, uncommitted.

    It takes every worktree whose last task completed, or TASK's however it ended, and then removes them.
    On a conflict or a failed check it changes nothing, and exits with 1. So it does if the only
    changes are those of tasks that did not complete.
    """
    from ...host.operations import diff_and_merge

    if not all(map(str.strip, checks)):
        raise click.BadParameter("the command is empty.", param_hint="--check")
    reader = Reader(ctx.obj)
    with _unwinding_on_signals():
        report = diff_and_merge.merge(
            reader, reader.find(run), task, checks=checks, markers=markers, tell=lambda it: say(it, err=True)
        )
    ok = report.ok and not _only_unfinished(report)
    if as_json:
        say_json(msgspec.to_builtins(report) | {"ok": ok})
    else:
        say("\n".join(_report_lines(report)), err=not report.ok)
    ctx.exit(0 if ok else 1)


def _only_unfinished(report: "MergeReport") -> bool:
    left = (each for each in report.skipped if each.status not in ("running", "replaced"))
    return not report.merged and any(each.files for each in left)


@contextmanager
def _unwinding_on_signals() -> Generator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that cleanup runs as on Ctrl-C. Respects `nohup`."""
    caught = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for each in caught:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)


def _report_lines(report: "MergeReport") -> list[str]:
    run = short_id(report.run_id)
    lines: list[str] = []
    if report.interrupted_merge == "finished":
        lines.append("An interrupted merge had written all its files, and is now finished.")
    elif report.interrupted_merge == "undone":
        lines.append("An interrupted merge was undone first.")
    lines += [f"  Left as you edited it since: {one_line(path, 1000)}" for path in report.edited_since]
    lines += _check_lines(report)
    for each in report.merged:
        names = _names(each.tasks, report.run_id)
        lines += [f"Merged {names}:", _files(each)] if each.files else [f"Nothing new in {names}."]
        lines += _warnings(each, report.run_id) if each.files or each.left_out else []
        if each.kept:
            lines.append(f"  Kept {each.path}: {each.kept}.")
    for each in report.skipped:
        last = each.tasks[-1]
        command = f"callboard merge {short_id(last.run_id)} {last.id}"
        remedy = "" if each.status == "running" else f" `{command}` takes it."
        lines.append(f"Skipped {_names(each.tasks, report.run_id)}: {each.status}.{remedy}")
    lines += [_conflict_line(conflict, report.run_id) for conflict in report.conflicts]
    if report.conflicts and report.merged:
        lines.append("The changes are in your files, uncommitted. Resolve the conflicts there.")
    elif report.conflicts and not report.checks:
        lines.append(
            f"Nothing was changed. `callboard merge {run} TASK` takes one task's work, "
            f"`callboard diff {run} TASK` shows it, and --markers leaves conflicts for you to resolve."
        )
    elif not report.ok:
        lines.append("Nothing was changed.")
    elif _only_unfinished(report):
        lines.append(
            f"Nothing was merged, since these tasks did not complete. `callboard resume {run}` runs them"
            f" again, and `callboard diff {run} TASK` shows what one left."
        )
    elif any(each.files for each in report.merged):
        lines.append("The changes are in your files, uncommitted.")
    return lines or [f"No unmerged changes in {run}."]


def _check_lines(report: "MergeReport") -> list[str]:
    lines: list[str] = []
    for check in report.checks:
        command = one_line(check.command, 1000)
        if check.passed:
            lines.append(f"Check passed: {command}")
        elif check.status == "completed":
            lines.append(f"Check proves nothing: {command}\n  {check.doubt}")
        else:
            lines += [text.rstrip() for text in (check.stdout, check.stderr) if text.strip()]
            how = check.status if check.exit_code is None else f"exit status {check.exit_code}"
            lines.append(f"Check failed ({how}): {command}")
    if report.checks_outdated:
        lines.append("Your files changed each time the checks ran, so the result is untested. Try again.")
    return lines


def _conflict_line(conflict: "Conflict", run_id: str) -> str:
    other = " and your checkout" if conflict.with_checkout else ""
    how = {
        None: "",
        "markers": " It has conflict markers.",
        "both_kept": f" Both versions are kept, one as {one_line(conflict.beside or '', 1000)}.",
        "deleted_or_renamed": " One side deleted or renamed it, and the changed version is kept.",
    }
    names = _names(conflict.tasks, run_id)
    return f"Conflict in {one_line(conflict.path, 1000)}: {names}{other}.{how[conflict.form]}"


def _names(tasks: Sequence["TaskName"], run_id: str) -> str:
    return ", ".join(
        f"{task.id} ({one_line(task.name, 60)})"
        + ("" if task.run_id == run_id else f" of {short_id(task.run_id)}")
        for task in tasks
    )


def _warnings(worktree: "WorktreeDiff", run_id: str) -> list[str]:
    fates = {
        "completed_unverified": "did not pass its verification",
        "stopped": "was stopped",
        "unfinished": "has not finished",
    }
    lines = [
        f"  Warning: {_names([each.task], run_id)} {fates.get(each.status, each.status)},"
        " so these changes are unproven."
        for each in worktree.unproven
    ]
    lines += [
        f"  Warning: {one_line(path, 1000)} configures agents or runs by itself. Read its change."
        for path in worktree.config_files
    ]
    for path in worktree.left_out:
        there = os.path.join(worktree.path, path)
        how = f"copy {one_line(shlex.quote(there), 2000)} over yours"
        lines.append(
            f"  Warning: {one_line(path, 1000)} is protected, so a merge leaves it out. To take the change,"
            f" read it, then {how if os.path.lexists(there) else 'make it by hand'}."
        )
    return lines


def _files(worktree: "WorktreeDiff") -> str:
    return "\n".join(
        f"  {file.status:8}  {one_line(' -> '.join(filter(None, (file.old_path, file.path))), 1000)}  "
        + ("binary" if file.added is None else f"+{file.added} -{file.removed}")
        for file in worktree.files
    )


COMMANDS = (diff, merge)
