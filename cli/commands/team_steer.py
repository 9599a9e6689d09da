"""The `callboard team` commands that steer. An order is recorded with or without a live host."""

import sys
from pathlib import Path
from typing import Any

import click

from ...protocol.control import OrderTeam
from ...protocol.errors import BadInput
from ...protocol.messages import Order
from ...protocol.run_state import TERMINAL
from ...protocol.values import well_formed
from ...storage.reader import Reader
from ..group import json_option
from ..render.team import stranded_text
from ..render.text import command_for, say, say_json, short_id
from . import run, steer
from .team import find_team

_team = click.argument("team")
_member = click.argument("member", required=False)


def _order(
    root: Path, team: str, as_json: bool, done: str, tool: str, key: str | None = None, **given: str | None
) -> None:
    from ...host.join_or_host import JoinOrHost

    reader = Reader(root)
    run_id = find_team(reader, team)
    order = Order(tool, {name: well_formed(value) for name, value in given.items() if value is not None}, key)
    with JoinOrHost.for_one_request(root) as host:
        result: dict[str, Any] = host.request(OrderTeam(run_id, order))
    if not result["ok"]:
        # The code is for programs, which may read it here without --json.
        code = "" if sys.stderr.isatty() else f"{result['code']}: "
        say(f"Error: {code}{result['message']} {result.get('hint', '')}".rstrip(), err=True)
        if as_json:
            say_json({"accepted": False, "runId": run_id} | result)
        raise SystemExit(1 if result["code"] in ("TEAM_ENDED", "NO_OPEN_ATTEMPT", "WORK_TERMINAL") else 2)
    now = reader.brief(run_id)
    if as_json:
        say_json({"accepted": True, "runId": run_id, "status": now.status} | result)
        return
    say("That member is not in a turn." if result.get("stopped") is False else done)
    cancelled = [result["work_id"]] if result.get("state") == "cancelled" else result.get("cancelled")
    if cancelled and (view := reader.snapshot(run_id).team) and (warning := stranded_text(view, cancelled)):
        say(warning, err=True)
    if now.status not in ("running", *TERMINAL) and now.error is None:
        how = f"{command_for(root)} resume {short_id(run_id)}"
        say(f"It is recorded. The team is {now.status}; to go on: {how}")


@click.command()
@_team
@click.argument("text")
@click.option("--to", metavar="MEMBER", default="lead", show_default=True)
@steer.key_option
@json_option
@click.pass_obj
def instruct(root: Path, team: str, text: str, to: str, key: str | None, as_json: bool) -> None:
    """Put TEXT in the inbox of the lead, or of a member."""
    _order(root, team, as_json, f"Sent to {to}.", "team_message", key, target=to, text=text)


@click.command()
@_team
@click.argument("scope", metavar="SCOPE", type=click.Choice(("turn", "attempt", "work", "members", "team")))
@click.argument("work", required=False)
@click.option("--member", metavar="NAME", help="With `turn` and no WORK: whose turn to stop.")
@json_option
@click.pass_obj
def interrupt(root: Path, team: str, scope: str, work: str | None, member: str | None, as_json: bool) -> None:
    """Stop part of a team. SCOPE is one of:

    \b
    turn     a WORK's leaf, until `team continue`; or a --member's turn
    attempt  a WORK's attempt; the work is tried again
    work     a WORK, for good
    members  the turns of all members and leaves
    team     all unfinished work, for good, and the team
    """
    if scope in ("members", "team"):
        if work or member:
            raise click.UsageError(f"The scope `{scope}` covers the whole team: give no WORK or --member.")
    elif bool(work) == bool(member) or (member and scope != "turn"):
        either = "either a WORK or --member NAME" if scope == "turn" else "a WORK, and no --member"
        raise click.UsageError(f"The scope `{scope}` needs {either}.")
    done = f"Interrupted the {scope}{f' of {work or member}' if work or member else ''}."
    _order(root, team, as_json, done, "team_interrupt", scope=scope, work_id=work, member=member)


@click.command("continue")
@_team
@click.argument("work")
@click.argument("text")
@steer.key_option
@json_option
@click.pass_obj
def continue_work(root: Path, team: str, work: str, text: str, key: str | None, as_json: bool) -> None:
    """Give TEXT to a WORK's leaf, which goes on if it was waiting or rejected."""
    _order(root, team, as_json, f"Continued {work}.", "team_work_continue", key, work_id=work, message=text)


@click.command("cancel-mission")
@_team
@click.argument("mission")
@click.option("--reason", default="A person cancelled it.", help="Recorded with the mission.")
@json_option
@click.pass_obj
def cancel_mission(root: Path, team: str, mission: str, reason: str, as_json: bool) -> None:
    """Give up a MISSION and its unfinished work."""
    done = f"Cancelled {mission}."
    _order(root, team, as_json, done, "team_mission_cancel", mission_id=mission, reason=reason)


@click.command()
@_team
@_member
@json_option
@click.pass_context
def pause(ctx: click.Context, team: str, member: str | None, as_json: bool) -> None:
    """Start nothing more in a team, or for one MEMBER, until `team resume`."""
    if member is None:
        ctx.invoke(steer.pause, run=find_team(Reader(ctx.obj), team), as_json=as_json)
    else:
        _order(ctx.obj, team, as_json, f"Paused {member}.", "team_member_pause", name=member)


@click.command()
@_team
@_member
@run.team_options
@click.pass_context
def resume(ctx: click.Context, team: str, member: str | None, as_json: bool, **given: Any) -> None:
    """Go on with a team, or bring back one MEMBER that is paused, stopped or failed."""
    if member is None:
        ctx.invoke(run.resume, run=find_team(Reader(ctx.obj), team), as_json=as_json, **given)
    elif any(given.values()):
        raise BadInput("BAD_CALL", "Those options are the whole team's. Give them without a MEMBER.")
    else:
        _order(ctx.obj, team, as_json, f"Resumed {member}.", "team_member_resume", name=member)


@click.command()
@_team
@_member
@click.option("--reason", default="Stopped by a person.", help="Recorded with the stop.")
@json_option
@click.pass_context
def stop(ctx: click.Context, team: str, member: str | None, reason: str, as_json: bool) -> None:
    """End a team, or one MEMBER and its leaves. Plans and accepted work stay, for `team resume`."""
    if member is None:
        ctx.invoke(steer.stop, run=find_team(Reader(ctx.obj), team), reason=reason, as_json=as_json)
    else:
        _order(ctx.obj, team, as_json, f"Stopped {member}.", "team_member_stop", name=member, reason=reason)


COMMANDS = (instruct, interrupt, continue_work, cancel_mission, pause, resume, stop)
