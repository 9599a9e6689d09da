"""`callboard team`: starting a team, and looking at it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import msgspec

from ...protocol.control import StartTeam
from ...protocol.errors import BadInput, suggest
from ...protocol.launch import Cast
from ...protocol.limits import MIB
from ...protocol.values import well_formed
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader
from ..group import json_option
from ..render.summary import question_text, summary
from ..render.team import member_text, team_text, work_text
from ..render.team_workflows import workflow_lines
from ..render.text import say, say_json, short_id
from .run import start_key_option, team_options, terms_from, to_the_end
from .show import freshest, list_runs

_PLAYER = "AGENT|MODEL"


@click.group()
def team() -> None:
    """Run and steer a team: a lead, members who own their work, and leaves.

    A TEAM is a team's run id, a unique prefix of it, or `last` for the latest team.
    """


def find_team(reader: Reader, name: str) -> str:
    if name == "last":
        if latest := next((run for run in reader.runs() if run.goal is not None), None):
            return latest.run_id
        raise BadInput("NOT_A_TEAM", f"No teams in {reader.root} yet. `callboard team run GOAL` starts one.")
    run_id = reader.find(name)
    if (run := reader.brief(run_id)).goal is None:
        hint = f"Its team is {run.team_id}." if run.team_id else "`callboard team list` lists the teams."
        raise BadInput("NOT_A_TEAM", f"{run_id} is a workflow's run. {hint}")
    return run_id


@team.command()
@click.argument("goal", metavar="GOAL|@FILE")
@click.option("--lead", metavar=_PLAYER, help="Who plays the lead.  [default: the model]")
@click.option("--member", metavar=_PLAYER, help="Who plays the members.")
@click.option("--leaf", metavar=_PLAYER, help="Who plays the leaves.")
@start_key_option
@team_options
@click.pass_obj
def run(
    root: Path, goal: str, key: str | None, as_json: bool, metrics_port: int | None, **given: Any
) -> None:
    """Run a team until its lead finishes it. @@ stands for a plain @.

    Work is accepted only on checks that pass, so let them run: --permissions write --allow 'pytest *'.
    The lead's summary goes to stdout, and progress to stderr.
    """
    cast = Cast(*((name := given.pop(role)) and well_formed(name) for role in ("lead", "member", "leaf")))
    to_the_end(root, StartTeam(terms_from(None, **given), _goal(goal), cast, key=key), as_json, metrics_port)


def _goal(given: str) -> str:
    if not given.startswith("@") or given.startswith("@@"):
        return well_formed(given.removeprefix("@"))
    try:
        with Path(given[1:]).expanduser().open("rb") as file:
            data = file.read(MIB + 1)
        if len(data) > MIB:
            raise BadInput("VALUE_TOO_LARGE", f"{given[1:]} is too long for a goal. Name it in a short one.")
        return data.decode()
    except OSError as error:
        message = f"Cannot read the goal from {given[1:]}: {error.strerror}. For a plain @, write @@."
    except UnicodeDecodeError:
        message = f"{given[1:]} is not UTF-8 text. Save it as UTF-8."
    raise BadInput("BAD_CALL", message)


@team.command("list")
@click.option("--all", "everything", is_flag=True, help="List every team.")
@json_option
@click.pass_obj
def list_teams(root: Path, everything: bool, as_json: bool) -> None:
    """List teams, newest first."""
    if (found := [run for run in Reader(root).runs() if run.goal is not None]) or as_json:
        list_runs(found, None, everything, as_json, ("TEAM", "GOAL", "STATUS", "ACCEPTED"))
    else:
        say(f"No teams in {root} yet. `callboard team run GOAL` starts one.")


@team.command()
@click.argument("name", metavar="[TEAM]", default="last")
@click.argument("part", metavar="[MEMBER|WORK]", required=False)
@json_option
@click.pass_obj
def show(root: Path, name: str, part: str | None, as_json: bool) -> None:
    """Show a team's plans, work, evidence, cost and waits, or one member's or work's.

    If a member and a work share a name, work:ID means the work.
    """
    reader = Reader(root)
    try:
        run_id = find_team(reader, name)
    except BadInput:
        if part is None:
            with suppress(BadInput):
                _show_part(reader, freshest(reader, find_team(reader, "last")), name, as_json)
                return
        raise
    found = freshest(reader, run_id)
    assert found.team
    if part is not None:
        _show_part(reader, found, part, as_json)
    elif as_json:
        say_json(_head(found) | msgspec.to_builtins(found.team))
    else:
        questions = map(question_text, found.questions or ())
        say("\n\n".join((summary(found, reader), *questions, team_text(found.team))))


def _head(run: Snapshot) -> dict[str, object]:
    return {
        "runId": run.run_id,
        "status": run.status,
        "waitReason": run.wait_reason,
        "pausedFor": run.paused_for,
        "rehearsal": run.rehearsal,
    }


def _show_part(reader: Reader, run: Snapshot, name: str, as_json: bool) -> None:
    view = run.team
    assert view
    members, works = {m.name: m for m in view.members}, {w.work_id: w for w in view.works}
    if member := members.get(name):
        found, text = member, member_text(view, member)
    elif work := works.get(name) or works.get(name.removeprefix("work:")):
        found, text = work, work_text(view, work, workflow_lines([work], reader))
    else:
        hint = suggest(name, [*members, *works]) or f" Its members are {', '.join(members)}."
        raise BadInput("NOT_FOUND", f"{short_id(run.run_id)} has no member or work '{name}'.{hint}")
    if as_json:
        say_json(_head(run) | msgspec.to_builtins(found))
    else:
        say(f"{run.run_id} is {run.status}{' (REHEARSAL)' if run.rehearsal else ''}.\n\n{text}")


COMMANDS = (team,)
