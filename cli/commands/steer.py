"""The commands that steer runs from another terminal."""

from pathlib import Path
from typing import NoReturn

import click

from ...protocol.control import AnswerQuestion, Steering
from ...protocol.values import well_formed
from ...protocol.views.batches import batch_phrases
from ...storage.reader import Reader
from ..group import json_option
from ..render.batches import open_batches_text
from ..render.summary import question_text
from ..render.text import count, one_line, say, say_json, short_id

key_option = click.option(
    "--key",
    type=well_formed,
    metavar="KEY",
    help="Makes a retry safe: the same message with the same key is delivered once.",
)


@click.command()
@click.argument("run", default="last")
@json_option
@click.pass_obj
def pause(root: Path, run: str, as_json: bool) -> None:
    """Let a run's children finish, and start no more until `resume`."""
    from ...host.api.client import Client

    handle = Client(root).get(run)
    if not handle.pause():
        _does_not_apply(root, handle.id, "paused")
    active = sum(
        each.active_agents for each in Reader(root).runs() if handle.id in (each.run_id, each.team_id)
    )
    text = f"Paused {handle.id}. Still at work: {count(active, 'task')}."
    _done(as_json, handle.id, f"{text} Running tasks still finish and spend." if active else text)


@click.command()
@click.argument("run", default="last")
@click.option("--reason", default="Stopped by a person.", help="Recorded with the run.")
@json_option
@click.pass_obj
def stop(root: Path, run: str, reason: str, as_json: bool) -> None:
    """Cancel a run's children and end it. Its finished results stay, for `resume`."""
    from ...host.join_or_host import JoinOrHost

    reader = Reader(root)
    before = reader.brief(run_id := reader.find(run))
    if before.batches and not before.outcome:
        batches = one_line(", ".join(batch_phrases(before.batches)), 400)
        verb = "Cancelling" if all(batch.id for batch in before.batches) else "Trying to find and cancel"
        say(f"{verb} {batches}, and collecting what was billed. That can take 10 minutes…", err=True)
    with JoinOrHost.for_one_request(root) as host:
        if not host.request(Steering(run_id, "stop", well_formed(reason))):
            _does_not_apply(root, run_id, "stopped")
        final = host.get(run_id).wait()
    for line in open_batches_text(final, reader):
        say(line, err=True)
    for warning in (final.warnings or ()) if final.batches else ():
        say(f"Warning: {one_line(warning, 500)}", err=True)
    _done(as_json, run_id, f"Stopped {run_id}.")


@click.command()
@click.argument("run")
@click.argument("task")
@click.argument("text")
@key_option
@json_option
@click.pass_obj
def send(root: Path, run: str, task: str, text: str, key: str | None, as_json: bool) -> None:
    """Give TEXT to a running TASK (by its id or name). A model reads it before its next request."""
    from ...host.api.client import Client

    handle = Client(root).get(run)
    if not handle.send(task, text, key=key):
        say(f"Error: {task} is not running, so it cannot take a message.", err=True)
        raise SystemExit(1)
    _done(as_json, handle.id, f"Sent to {task}.")


@click.command()
@json_option
@click.pass_obj
def questions(root: Path, as_json: bool) -> None:
    """List what runs are asking of people, oldest first."""
    found = Reader(root).questions()
    if as_json:
        say_json(found)
    elif found:
        say("\n\n".join(map(question_text, found)))
        say("\nTo answer: callboard answer ID VALUE")
    else:
        say("No question is open.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("id")
@click.argument("value")
@json_option
@click.pass_obj
def answer(root: Path, id: str, value: str, as_json: bool) -> None:
    """Answer a question: with text, with JSON that fits its schema, or with yes or no."""
    from ...host.join_or_host import JoinOrHost

    reader = Reader(root)
    question = reader.question(id)
    with JoinOrHost.for_one_request(root) as host:
        host.request(AnswerQuestion(question.id, well_formed(value), typed=True))
    idle = host.own or reader.brief(question.run_id).status == "interrupted"
    hint = f" No host is working on its run: callboard resume {short_id(question.run_id)}" if idle else ""
    _done(as_json, question.run_id, f"Answered {question.id}.{hint}")


def _done(as_json: bool, run_id: str, message: str) -> None:
    if as_json:
        say_json({"accepted": True, "runId": run_id})
    else:
        say(message)


def _does_not_apply(root: Path, run_id: str, verb: str) -> NoReturn:
    run = Reader(root).brief(run_id)
    # A running one refuses only as it ends, such as a finished team whose checks run a last time.
    state = "ending" if run.outcome is None and (run.error or run.status == "running") else run.status
    say(f"Error: {run_id} is {state}, so it cannot be {verb}.", err=True)
    raise SystemExit(1)


COMMANDS = (pause, stop, send, questions, answer)
