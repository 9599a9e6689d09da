"""The commands that start, resume or fork runs, and `lint`."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from msgspec.structs import replace

from ...protocol import control as c
from ...protocol.base import PERMISSIONS
from ...protocol.errors import BadInput, CallboardError
from ...protocol.values import well_formed
from ..group import (
    allow_project_imports,
    json_option,
    quiet_option,
    ray_asked,
    ray_options,
    slots_asked,
    slots_option,
    untrusted_option,
    web_option,
)
from ..render.summary import dry_run_text
from ..render.text import count, say, say_json, stdout_for_results

if TYPE_CHECKING:
    from ...host.join_or_host import JoinOrHost
    from ...protocol.launch import Launch

F = TypeVar("F", bound=Callable[..., Any])

_ARGS = click.option(
    "--args", metavar="JSON|@FILE|TEXT", help="The script's `args`. @@ stands for a plain @."
)
start_key_option = click.option(
    "--key",
    type=well_formed,
    metavar="KEY",
    help="Start only once with this key. Given again, it reports that run, and resumes it if interrupted.",
)
_MAX_MEMBERS = click.option("--max-members", type=click.IntRange(min=1), metavar="N", help="[default: 24]")
_CHECKS = click.option(
    "--check",
    "checks",
    metavar="COMMAND",
    multiple=True,
    help="A team may finish only once this passes. May repeat, and needs no --allow.",
)
_ISOLATED = click.option(
    "--isolated/--no-isolated", default=None, help="A team works in one worktree, for `diff` and `merge`."
)
_RUN_OPTIONS = (
    click.option("--model", metavar="NAME", help="Such as anthropic:claude-sonnet-5-5, or rehearsal."),
    click.option("--permissions", type=click.Choice(PERMISSIONS), help="What tools may do.  [default: read]"),
    click.option("--allow", metavar="PATTERN", multiple=True, help="Let matching commands run: 'pytest *'."),
    web_option,
    click.option("--max-agents", type=click.IntRange(min=1), metavar="N", help="[default: 1000]"),
    click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Pause before using more."),
    click.option(
        "--max-cost",
        type=click.FloatRange(min=0, min_open=True),
        metavar="X",
        help="Pause before the estimated cost passes this.",
    ),
    click.option(
        "--batch/--no-batch",
        default=None,
        help="Use the provider's batch API: half price, and up to a day a request. Not for teams.",
    ),
    click.option("--yes", is_flag=True, help="Approve the run. Never approves a tool."),
    click.option(
        "--attended/--unattended",
        default=None,
        help="Whether a call beyond the permissions waits for a person.  [default: at a terminal]",
    ),
    click.option(
        "--notify",
        metavar="URL",
        multiple=True,
        help="POST to this webhook when the run ends, pauses itself or asks. May repeat.",
    ),
    click.option("--no-notify", is_flag=True, help="Ignore the webhooks of the settings or the earlier run."),
    click.option("--metrics-port", type=click.IntRange(0, 65_535), metavar="P", help="Serve /metrics here."),
    slots_option,
    ray_options,
    quiet_option,
    untrusted_option,
    json_option,
)


_RESUME_OPTIONS = (
    click.option(
        "--script", metavar="FILE", help="Go on with this script, reusing the results of unchanged tasks."
    ),
    click.option(
        "--stored", is_flag=True, help="Go on with the stored script, although its file has changed."
    ),
    click.option(
        "--redo", metavar="NAME", multiple=True, help="Run this task again. Repeats, and takes globs."
    ),
    click.option(
        "--only",
        metavar="NAME",
        multiple=True,
        help="Like --redo, but the other tasks keep their results even if their prompts or model have"
        " changed, unless they use a changed answer.",
    ),
    click.option("--dry-run", is_flag=True, help="Only say what would be reused, and what would run first."),
)


def run_options(command: F) -> F:
    return _ARGS(_shared_options(command))


def _resume_options(command: F) -> F:
    command = run_options(command)
    for option in reversed(_RESUME_OPTIONS):
        command = option(command)
    return command


def team_options(command: F) -> F:
    return _CHECKS(_ISOLATED(_MAX_MEMBERS(_shared_options(command))))


def _shared_options(command: F) -> F:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("target")
@start_key_option
@run_options
@click.pass_obj
def run(
    root: Path, target: str, key: str | None, as_json: bool, metrics_port: int | None, **given: Any
) -> None:
    """Run the script at a path, or the workflow of a name, to its end.

    The result goes to stdout; progress and the summary go to stderr. If another process holds the root,
    the run goes to that host and shares its slots.
    """
    from ...host.api.host_api import located

    to_the_end(root, c.Start(terms_from(**given), located(target), key=key), as_json, metrics_port)


@click.command()
@click.argument("target", metavar="RUN|NAME")
@run_options
@_CHECKS
@_ISOLATED
@click.pass_obj
def rerun(root: Path, target: str, as_json: bool, metrics_port: int | None, **given: Any) -> None:
    """Run again from the start, reusing no result.

    A RUN executes the source stored with it; a NAME, today's file. Args and options are the earlier
    run's unless you give them.
    """
    to_the_end(root, c.Rerun(terms_from(**given), well_formed(target)), as_json, metrics_port)


@click.command()
@click.argument("run", default="last")
@_resume_options
@_CHECKS
@_ISOLATED
@click.pass_obj
def resume(root: Path, run: str, **given: Any) -> None:
    """Go on with a run, paying only for what is new.

    A paused or interrupted run goes on under its own id. After failures or a stop, or with another script,
    model or args, a new run is linked to it. Lifting the pause of a live host's run returns at once.
    """
    _go_on(root, run, lambda request: request, **given)


@click.command()
@click.argument("run", default="last")
@click.option("--before", metavar="TASK", help="Go back to just before this task began, files included.")
@_resume_options
@click.pass_obj
def fork(root: Path, run: str, before: str | None, **given: Any) -> None:
    """Start a run that reuses another's results, and is independent of it.

    It works in worktrees of its own, so your files and the original stay as they are. `diff` and `merge`
    show and take its changes.
    """
    from ...host.api.host_api import fork_request

    _go_on(root, run, lambda request: fork_request(request, before), **given)


def _go_on(
    root: Path,
    run: str,
    adapt: Callable[[c.ResumeRun], c.ResumeRun],
    script: str | None,
    stored: bool,
    redo: tuple[str, ...],
    only: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    metrics_port: int | None,
    **given: Any,
) -> None:
    from ...host.api.host_api import resume_request
    from ...storage.reader import Reader

    request = resume_request(Reader(root).find(run), script, stored, redo, terms_from(**given), only or None)
    request = adapt(request)
    if not dry_run:
        to_the_end(root, request, as_json, metrics_port)
        return
    from ...host.join_or_host import JoinOrHost
    from ...host.launch import dry_run as trial

    base, untrusted = _trust_of(root, request)
    if not (base or untrusted):
        allow_project_imports()
    with stdout_for_results():
        settings = JoinOrHost(root, Path.cwd(), review_base=base, untrusted=untrusted).settings()
        preview = trial.dry_run(root, settings, request)
    if as_json:
        say_json(preview)
    else:
        say(dry_run_text(preview))


def terms_from(
    args: str | None, yes: bool, attended: bool | None, allow: tuple[str, ...], **options: Any
) -> c.Terms:
    from ...host.api.host_api import terms_of
    from ...host.project.inputs import args_from_flag
    from ..foreground.ask import at_a_terminal

    if attended is None and at_a_terminal():
        attended = True
    webhooks, silent = options.pop("notify", ()), options.pop("no_notify", False)
    if webhooks and silent:
        raise click.UsageError("Give --notify or --no-notify, not both.")
    options["notify"] = webhooks if webhooks or silent else None
    options["checks"] = options.get("checks") or None
    return terms_of(
        args if args is None else args_from_flag(args), yes, attended, allow=allow or None, **options
    )


def with_attendance(terms: c.Terms, host: "JoinOrHost") -> c.Terms:
    """With no flag and no terminal, take `attended` from this workspace's settings, not the host's."""
    return replace(terms, attended=host.settings().attended) if terms.attended is None else terms


def _trust_of(
    root: Path, request: c.Start | c.StartTeam | c.Rerun | c.ResumeRun
) -> tuple[str | None, bool | None]:
    """The run's review base, if any, and whether it is untrusted. A resume or rerun inherits both."""
    from ...host.launch.review import base_of

    untrusted = request.terms.options.get("untrusted") or None
    if isinstance(request, c.Rerun | c.ResumeRun) and (earlier := _earlier(root, request)):
        return earlier.base, untrusted or earlier.options.untrusted or None
    return base_of(request), untrusted


def _earlier(root: Path, request: c.Rerun | c.ResumeRun) -> "Launch | None":
    from ...host.launch.launcher import last_launch_of
    from ...host.launch.resume import newest_of
    from ...storage.reader import Reader
    from ...workflows.catalog import Catalog

    reader, here = Reader(root), Path.cwd().resolve()
    # Leave an unknown name for the host to report.
    with suppress(BadInput):
        if isinstance(request, c.ForkRun):
            return reader.launch(request.run_id)
        if isinstance(request, c.ResumeRun):
            return reader.launch(newest_of(reader, request.run_id))
        if request.target != "last" and request.target in Catalog(root, here).names():
            return last_launch_of(reader, request.target, here)
        return reader.launch(reader.find(request.target))
    return None


def to_the_end(
    root: Path,
    request: c.Start | c.StartTeam | c.Rerun | c.ResumeRun,
    as_json: bool,
    metrics_port: int | None,
    consented: bool = False,
) -> None:
    from ...host.join_or_host import JoinOrHost
    from ...storage.reader import Reader
    from ..foreground.consent import obtain_consent
    from ..foreground.wait import GATE_FAILED, attend, report

    base, untrusted = _trust_of(root, request)
    if not consented:
        obtain_consent(untrusted, not request.terms.approved, base)
    since = int(time.time() * 1000)
    # A review's host resumes no other runs, since they would get the base's settings.
    own = {"metrics_port": metrics_port, "untrusted": untrusted, "resume": False if base else None}
    with (
        stdout_for_results(),
        JoinOrHost(root, Path.cwd(), review_base=base, slots=slots_asked(), ray=ray_asked(), **own) as host,
    ):
        answer: str | c.Resumed = _started_before(host, request) or host.request(
            replace(request, terms=with_attendance(request.terms, host))
        )
        run_id, how = (answer, None) if isinstance(answer, str) else (answer.run_id, answer.how)
        if host.own and host.own.metrics_port:
            say(
                f"Metrics: http://{host.own.settings.metrics_host}:{host.own.metrics_port}/metrics",
                err=True,
            )
        elif not host.own and how not in ("lifted", "complete"):
            flags = {"--metrics-port": metrics_port, "--slots": slots_asked()}
            unused = "".join(f" {flag} is for that host to set." for flag in flags if flags[flag] is not None)
            say(f"Joined the host that holds {root}: the run uses its slots and keys.{unused}", err=True)
        if how not in ("lifted", "complete"):
            _say_cluster(host, base)
        if how == "lifted":
            say(f"{run_id} goes on in its host.", err=True)
            if as_json:
                say_json(host.get(run_id).snapshot().to_json())
        elif how == "complete":
            final = host.get(run_id).snapshot()
            again = "--redo NAME runs a task again, and `rerun` all of them."
            say(f"Nothing is left to do. {'`rerun` starts afresh.' if final.team else again}", err=True)
            if report(final, Reader(root), as_json) == GATE_FAILED:
                raise SystemExit(GATE_FAILED)
        else:
            raise SystemExit(attend(host, run_id, ours=how != "running", since=since, as_json=as_json))


def _started_before(host: "JoinOrHost", request: c.Request) -> c.Resumed | None:
    """The run that the request's key has started, if any. It goes on if it had lost its host or provider."""
    from ...host.launch.resume import newest_of
    from ...protocol.views.next_step import AwaitProvider
    from ...storage.reader import Reader

    reader, key = Reader(host.root), request.key if isinstance(request, c.Start | c.StartTeam) else None
    if key is not None and not key.strip():
        raise BadInput("BAD_CALL", "--key is empty. Is it a variable that is not set?")
    if not (first := key and reader.run_of_key(key)):
        return None
    run_id = newest_of(reader, first)
    say(f"That key has already started {run_id}, so nothing new is started.", err=True)
    host.ensure_host()
    run = reader.brief(run_id)
    if isinstance(run.next_step, AwaitProvider):
        resumed = host.request(c.Steering(run_id, "resume"))
    else:
        resumed = run.status == "interrupted" and host.take_over(run_id)
    return c.Resumed(run_id, "continued" if resumed else "running")


def _say_cluster(host: "JoinOrHost", base: str | None) -> None:
    from ..render.cluster import cluster_line

    if host.own and not host.own.settings.ray:
        return
    # A joined host may have died already. Waiting for the run deals with that.
    with suppress(CallboardError):
        if cluster := host.current.capacity().cluster:
            say(cluster_line(cluster), err=True)
        elif ray_asked() is None and host.settings(base).ray:
            say("That host has no cluster, so `ray` in callboard.toml does not apply.", err=True)


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True)
@json_option
@click.pass_obj
def lint(root: Path, targets: tuple[str, ...], as_json: bool) -> None:
    """Check scripts without running them. Exits with 2 if one could not run; warnings alone give 0."""
    from ...host.launch.lint import lint_findings
    from ...host.scripts.loader import ScriptLoader

    with ScriptLoader(root) as loader:
        findings = [finding for target in targets for finding in lint_findings(loader, target, Path.cwd())]
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        say_json(findings)
    else:
        for finding in findings:
            say(str(finding))
        found = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
        say(f"{count(len(targets), 'script')} checked: {found if findings else 'nothing found'}.")
    raise SystemExit(2 if errors else 0)


COMMANDS = (run, resume, fork, rerun, lint)
