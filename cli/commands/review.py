"""The command that reviews a git diff."""

from pathlib import Path
from typing import Any, Literal

import click
import msgspec
from click.core import ParameterSource

from ...protocol import control as c
from ...protocol.errors import BadInput
from ...protocol.views.review import SEVERITIES, Severity, review_of
from ..render.review_formats import (
    FORMATS,
    NOTHING_TO_REVIEW,
    format_asked,
    remember_format,
    say_nothing_to_review,
    say_review,
)
from ..render.text import count, say, say_json, short_id
from .run import run_options, terms_from, to_the_end


@click.command()
@click.argument("base", required=False)
@click.option("--commit", metavar="SHA", help="Review this one commit, against its first parent.")
@click.option("--lean", is_flag=True, help="Also report code that the change could do without.")
@click.option(
    "--risk",
    type=click.Choice(("low", "medium", "high")),
    default="medium",
    show_default=True,
    help="Where a second, deep reviewer looks: nowhere, at sensitive paths, or everywhere.",
)
@click.option("--requirement", metavar="TEXT", multiple=True, help="What the change must do. May repeat.")
@click.option("--test-evidence", metavar="TEXT", multiple=True, help="How it was tested. May repeat.")
@click.option("--focus", metavar="TEXT", help="What the reviewers should mind most.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    help="Exit with 5 if a finding that was not refuted is this severe or worse.",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    expose_value=False,
    callback=remember_format,
    help="What to print. github gives annotations for GitHub Actions.  [default: text]",
)
@click.option("--from", "earlier", metavar="RUN", help="Print an earlier review again, and start nothing.")
@run_options
@click.pass_obj
def review(
    root: Path,
    base: str | None,
    commit: str | None,
    lean: bool,
    risk: Literal["low", "medium", "high"],
    requirement: tuple[str, ...],
    test_evidence: tuple[str, ...],
    focus: str | None,
    fail_on: Severity | None,
    earlier: str | None,
    as_json: bool,
    metrics_port: int | None,
    **given: Any,
) -> None:
    """Review a git diff, and print findings by file and line.

    By default the diff is all that is uncommitted, untracked files too. With BASE, it also has the
    commits since HEAD forked from BASE.
    """
    from ...host.launch.review import WORKFLOW, review_args

    if as_json and format_asked():
        raise click.UsageError("Give --json or --format, not both.")
    if earlier is not None:
        raise SystemExit(_print_again(root, earlier, fail_on))
    terms = terms_from(args=None, **given)
    args = review_args(
        Path.cwd(),
        base,
        commit,
        lean=lean,
        risk=risk,
        requirements=requirement,
        test_evidence=test_evidence,
        focus=focus,
        untrusted=bool(given["untrusted"]),
        fail_on=fail_on,
    )
    if args is None:
        if as_json:
            say(NOTHING_TO_REVIEW, err=True)
            say_json(None)
        else:
            say_nothing_to_review(format_asked() or "text")
        if fail_on and base is None and commit is None:
            say("To review a branch's commits, give its base: callboard review origin/main", err=True)
        return
    files = count(len({path for packet in args["packets"] for path in packet["scopePaths"]}), "file")
    say(f"Reviewing {args['range']}: {files} in {count(len(args['packets']), 'packet')}.", err=True)
    request = c.Start(msgspec.structs.replace(terms, args=args), WORKFLOW)
    to_the_end(root, request, as_json, metrics_port)


def _print_again(root: Path, earlier: str, fail_on: Severity | None) -> int:
    from ...host.launch.review import WORKFLOW
    from ...storage.reader import Reader
    from ..foreground.wait import exit_status

    context = click.get_current_context()
    for each in context.command.params:
        given = context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        if given and each.name not in ("earlier", "fail_on", "format", "quiet"):
            raise click.UsageError("--from starts nothing, so it takes only --format and --fail-on.")
    reader = Reader(root)
    run = reader.snapshot(reader.find(earlier))
    if run.workflow != WORKFLOW or (run.status == "completed" and not review_of(run)):
        raise BadInput("BAD_CALL", f"{short_id(run.run_id)} is not a review.")
    if fail_on and review_of(run):
        run = msgspec.structs.replace(run, result=run.result | {"failOn": fail_on})
    say_review(run, format_asked() or "text")
    return exit_status(run)


# Drop `--args`: the diff supplies the run's args.
review.params = [each for each in review.params if each.name != "args"]

COMMANDS = (review,)
