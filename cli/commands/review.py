"""The command that reviews a git diff."""

from pathlib import Path
from typing import Any, Literal

import click
import msgspec

from ...protocol import control as c
from ..render.text import count, say, say_json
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
    as_json: bool,
    metrics_port: int | None,
    **given: Any,
) -> None:
    """Review a git diff, and print findings by file and line.

    By default the diff is all that is uncommitted, untracked files too. With BASE, it also has the
    commits since HEAD forked from BASE.
    """
    from ...host.launch.review import WORKFLOW, review_args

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
    )
    if args is None:
        say("Nothing to review: the diff is empty.", err=as_json)
        if as_json:
            say_json(None)
        return
    files = count(len({path for packet in args["packets"] for path in packet["scopePaths"]}), "file")
    say(f"Reviewing {args['range']}: {files} in {count(len(args['packets']), 'packet')}.", err=True)
    request = c.Start(msgspec.structs.replace(terms, args=args), WORKFLOW)
    to_the_end(root, request, as_json, metrics_port)


# Drop `--args`: the diff supplies the run's args.
review.params = [each for each in review.params if each.name != "args"]

COMMANDS = (review,)
