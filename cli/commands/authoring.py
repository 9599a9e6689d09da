"""The commands that have a model write a workflow."""

import shlex
import sys
import termios
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from ...protocol import control as c
from ...protocol.base import Json
from ...protocol.catalog import Scope
from ...protocol.errors import CallboardError
from ..group import ray_asked, slots_asked
from ..render.text import command_for, count, one_line, say, say_json
from .run import run_options, terms_from, to_the_end, with_attendance

if TYPE_CHECKING:
    from ...host.api.handle import RunHandle
    from ...host.drafting.drafts import Draft
    from ...host.join_or_host import JoinOrHost

F = TypeVar("F", bound=Callable[..., Any])

_TICK_SECONDS = 0.2
_OPTIONS = (
    click.option("--name", metavar="NAME", help="Save it under this name."),
    click.option("--scope", type=click.Choice(["project", "personal"]), help="Where to save it."),
    click.option("--replace", is_flag=True, help="Archive a workflow of the same name, and take its place."),
    click.option("--run", "then_run", is_flag=True, help="Run it once it is saved."),
    run_options,
)


def _options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _print_guide(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        from ...host.drafting.author import guide

        say(guide().rstrip())
        context.exit()


@click.command()
@click.argument("request")
@click.option(
    "--guide",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_guide,
    help="Only print the guide that the model gets.",
)
@_options
@click.pass_obj
def create(root: Path, request: str, **given: Any) -> None:
    """Have a model write a workflow, and save it if you approve.

    You see its source, the agents of its rehearsal and the permissions that it needs; --yes approves it
    unseen. The writing only reads the workspace: --permissions and --allow are for --run.
    """
    _write(root, request, None, **given)


@click.command()
@click.argument("target", metavar="NAME|FILE|RUN")
@click.argument("change")
@_options
@click.pass_obj
def revise(root: Path, target: str, change: str, **given: Any) -> None:
    """Have a model change a workflow, and save it if you approve.

    The revision is saved beside the original, as NAME-2, unless you give --replace or --name.
    """
    _write(root, change, target, **given)


def _write(
    root: Path,
    request: str,
    target: str | None,
    name: str | None,
    scope: Scope | None,
    replace: bool,
    then_run: bool,
    as_json: bool,
    metrics_port: int | None,
    **given: Any,
) -> None:
    from ...host.drafting.author import author
    from ...host.drafting.drafts import AuthoringFailed, keep
    from ...host.join_or_host import JoinOrHost
    from ...host.operations.catalog import Library
    from ..foreground.consent import obtain_consent
    from ..foreground.wait import hand_over

    terms, here = terms_from(**given), Path.cwd()
    obtain_consent(given["untrusted"], not terms.approved)
    try:
        with JoinOrHost(
            root,
            here,
            metrics_port=metrics_port,
            slots=slots_asked(),
            ray=ray_asked(),
            untrusted=given["untrusted"],
        ) as host:
            terms = with_attendance(terms, host)
            draft = author(
                host,
                request,
                workspace=here,
                name=name,
                revise=target,
                args=terms.args,
                scope=scope,
                replace=replace,
                on_run=lambda run: _follow(host, run),
                approved=terms.approved,
                attended=terms.attended,
                **terms.options,
            )
            hand_over(host)
    except AuthoringFailed as failure:
        say(f"Error: {failure}", err=True)
        kept = keep(root, failure.rejected, failure.run_ids[-1]) if failure.rejected else None
        if kept:
            say(f"The last draft is kept in {_shown(kept)}", err=True)
        if as_json:
            error = {"code": failure.code, "message": failure.message}
            say_json({"saved": False, "path": kept and str(kept), "error": error, "runIds": failure.run_ids})
        raise SystemExit(1) from None

    # Store the draft before prompting, so that it survives however the prompt ends.
    kept = keep(root, draft.capsule, draft.run_ids[-1])
    say(_draft_text(draft), err=True)
    library, path, status = Library(root, here), None, 1
    try:
        if terms.approved or _approves(draft, then_run):
            path = library.save_capsule(draft.capsule, scope=draft.scope, replace=draft.replaces)
    except CallboardError as error:
        say(f"Error: {error}", err=True)
    except KeyboardInterrupt:
        status = 130
    if path:
        kept.unlink()
        say("\n".join([f"Saved {_shown(path)}", *library.remarks(path)]), err=True)
    else:
        say(f"Not saved. The draft is kept in {_shown(kept)}", err=True)
        flags = " --scope personal" * (draft.scope == "personal") + " --replace" * draft.replaces
        say(f"To save it: {command_for(root)} save {shlex.quote(_shown(kept))}{flags}", err=True)
    if path and then_run:
        approved = msgspec.structs.replace(terms, approved=True)
        to_the_end(root, c.Start(approved, str(path), generated=True), as_json, metrics_port, consented=True)
    elif as_json:
        fields: dict[str, Json] = msgspec.to_builtins(draft)
        say_json({"saved": bool(path), "path": str(path or kept)} | fields)
    elif path:
        name = draft.capsule.manifest.name
        shadowed = library.starts(name) != _shown(path)
        say(f"To run it: {_run_command(root, draft, _shown(path) if shadowed else name)}")
    if not path:
        raise SystemExit(status)


def _follow(host: "JoinOrHost", run: "RunHandle") -> None:
    from ...storage.reader import Reader
    from ..foreground.ask import Prompter
    from ..foreground.follow import EventPrinter

    with EventPrinter(Reader(host.root), run.id, 0) as printer:
        prompter = Prompter(host, printer)
        while True:
            try:
                run.wait(_TICK_SECONDS)
                return
            except TimeoutError:
                if not prompter.attend():
                    printer.redraw()


def _approves(draft: "Draft", then_run: bool) -> bool:
    from ..foreground.ask import at_a_terminal

    if not at_a_terminal():
        say("There is no terminal to ask at, and no --yes.", err=True)
        return False
    # Discard what was typed while the model worked, so that it cannot answer the prompt.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    action = "Save and run" if then_run else "Save"
    click.echo(f"{action} {draft.capsule.manifest.name}? [y/N] ", nl=False, err=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _draft_text(draft: "Draft") -> str:
    manifest = draft.capsule.manifest
    # Numbered, so that no line of the source can pass for one of ours.
    lines = draft.capsule.source.rstrip().split("\n")
    source = [f"{number:4} | {line.removesuffix(chr(13))}" for number, line in enumerate(lines, 1)]
    place = f"{draft.scope}, in place of the one there" if draft.replaces else draft.scope
    return "\n".join(
        [
            "",
            *source,
            "",
            f"{manifest.name} ({place}): {one_line(manifest.description)}",
            f"Rehearsed: {count(draft.rehearsed_agents, 'agent')}, on args {one_line(_args_text(draft))}."
            f" A real run may start {draft.max_agents:,}, {draft.max_concurrency:,} at a time.",
            f"Needs: {one_line(shlex.join(_grants(draft)), 2000)}",
            *(f"Warning: {one_line(warning, 400)}" for warning in draft.warnings),
            f"Written in {count(draft.attempts, 'attempt')}.",
        ]
    )


def _args_text(draft: "Draft") -> str:
    return msgspec.json.encode(draft.rehearsed_args).decode()


def _grants(draft: "Draft") -> list[str]:
    return ["--permissions", draft.permissions, *(word for each in draft.allow for word in ("--allow", each))]


def _run_command(root: Path, draft: "Draft", target: str) -> str:
    args = draft.rehearsed_args
    text = args if isinstance(args, str) else _args_text(draft)
    shown = (
        [] if args == {} else ["--args", "@" * text.startswith("@") + text if len(text) < 500 else "@FILE"]
    )
    return f"{command_for(root)} run {shlex.join([target, *shown, *_grants(draft)])}"


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


COMMANDS = (create, revise)
