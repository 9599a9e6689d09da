"""The commands that start runs, and `lint`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..protocol.base import PERMISSIONS
from .group import json_option
from .text import count, say, say_json

if TYPE_CHECKING:
    from ..host.handle import RunHandle
    from ..host.runtime import Runtime

F = TypeVar("F", bound=Callable[..., Any])

_RUN_OPTIONS = (
    click.option("--args", metavar="JSON|@FILE|TEXT", help="The script's `args`."),
    click.option("--model", metavar="NAME", help="Such as anthropic:claude-sonnet-4-5, or rehearsal."),
    click.option("--permissions", type=click.Choice(PERMISSIONS), help="What tools may do.  [default: read]"),
    click.option("--allow", metavar="PATTERN", multiple=True, help="Let matching commands run: 'pytest *'."),
    click.option("--max-agents", type=click.IntRange(min=1), metavar="N", help="[default: 1000]"),
    click.option("--yes", is_flag=True, help="Approve the run. Never approves a tool."),
    json_option,
)


def run_options(command: F) -> F:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("target")
@run_options
@click.pass_obj
def run(root: Path, target: str, **given: Any) -> None:
    """Run the script at a path, or the workflow of a name, to its end.

    The result goes to stdout; progress and the summary go to stderr.
    """
    _to_the_end(root, given, lambda runtime, options: runtime.start(target, **options))


@click.command()
@click.argument("target", metavar="RUN|NAME")
@run_options
@click.pass_obj
def rerun(root: Path, target: str, **given: Any) -> None:
    """Run again from the start, reusing no result.

    A RUN executes the source stored with it; a NAME, today's file. Args and options are the earlier
    run's unless you give them.
    """
    _to_the_end(root, given, lambda runtime, options: runtime.rerun(target, **options))


def _to_the_end(root: Path, given: dict[str, Any], start: "Callable[[Runtime, Any], RunHandle]") -> None:
    from ..host.inputs import args_from_file, script_args
    from ..host.runtime import Runtime
    from .attend import attend

    as_json = given.pop("as_json")
    # A run that a person starts is approved by that alone.
    del given["yes"]
    options = {key: value for key, value in given.items() if value not in (None, ())}
    if (args := options.get("args")) is not None:
        options["args"] = (
            args_from_file(Path(args[1:]).expanduser()) if args[:1] == "@" else script_args(args)
        )
    with Runtime(root) as runtime:
        status = attend(start(runtime, options), runtime.close, as_json)
    raise SystemExit(status)


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True)
@json_option
@click.pass_obj
def lint(root: Path, targets: tuple[str, ...], as_json: bool) -> None:
    """Check scripts without running them. Exits with 2 if one could not run; warnings alone give 0."""
    from ..host.lint import lint

    findings = lint(targets, Path.cwd(), root)
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        say_json(findings)
    else:
        for finding in findings:
            say(str(finding))
        found = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
        say(f"{count(len(targets), 'script')} checked: {found if findings else 'nothing found'}.")
    raise SystemExit(2 if errors else 0)


COMMANDS = (run, rerun, lint)
