"""The tools that read and stop background commands, and what a model is told about those."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from ...protocol.base import Json
from ...protocol.errors import CallboardError, Refusal
from ...protocol.turns import Access, Remarked
from ...protocol.values import clip
from ...sandbox.commands.background import BackgroundCommand, TaskCommands, commands_of
from ...sandbox.files.long_outputs import keep_output
from ...sandbox.processes.run import MAX_SECONDS, MAX_STREAM_BYTES
from .typed import TypedTool

MAX_WAIT_SECONDS = 600
_UNTIL_SECONDS = 30
_FIRST_SECONDS = 0.5
"""How long a start waits, so that it can show a command that fails at once."""


class ShellOutput(Struct, frozen=True):
    """Get a background command's new output, and its exit code if it has ended."""

    id: str
    wait_seconds: Annotated[
        float, Meta(ge=0, le=MAX_WAIT_SECONDS, description="Wait up to this long for it to end.")
    ] = 0
    until: Annotated[str, Meta(description="Wait only until it prints this text.")] = ""


class ShellStop(Struct, frozen=True):
    """End a background command, and get its last output."""

    id: str


async def start_in_background(line: str, argv: Sequence[str], access: Access) -> dict[str, Json]:
    if not (commands := commands_of(access)):
        raise Refusal("COMMAND_NOT_STARTED", "Only a running task can have background commands.")
    command = commands.start(line, argv, access)
    if await command.wait(_FIRST_SECONDS):
        return await _result(command, access)
    if commands.batched:
        commands.batched = False
        warning = (
            "A batched task that starts a background command sends its later requests directly,"
            " at the full price, since a wait for a batch would end the command."
        )
        commands.report(Remarked(warning))
    # Its first output stays unread, or a wait for the line that a quick server has printed would miss it.
    said = f"[{_status(command)} {' '.join(_terms(commands))}]"
    return {"ok": True, "output": said, "id": command.id, "running": True, "exit_code": None, "text": ""}


def _terms(commands: TaskCommands) -> Iterator[str]:
    """Tell the agent how long the command lives and what it shares, and the user where that falls short."""
    yield "Read it with shell_output, and end it with shell_stop."
    yield f"It ends with your {'turn' if commands.in_team else 'task'}."
    if obstacle := commands.sandbox.obstacle:
        yield f"Your other commands do not share its /tmp or loopback, because {obstacle}."
        commands.report(Remarked(f"A task's commands share no /tmp or loopback, because {obstacle}."))


def news_after(line: str, commands: TaskCommands | None) -> Iterator[str]:
    """What to add to the result of the command `line` about those in the background."""
    # A model that sleeps and looks again is waiting. The time keeps that from being taken for a loop.
    polls = re.search(r"\bsleep\b", line)
    for command in commands.started.values() if commands else ():
        if polls if command.running else not command.end_told:
            yield _status(command)


def _status(command: BackgroundCommand) -> str:
    name, end = f"The background command {command.id}", command.end
    if command.running:
        return f"{name} has been running for {command.seconds:.0f} s."
    command.end_told = True
    if end is None:
        return f"{name} was stopped."
    if isinstance(end, CallboardError):
        return f"{name} did not start: {end.message}"
    if end.timed_out:
        return f"{name} was ended after {MAX_SECONDS // 3600} hours, which is the most."
    return f"{name} exited with code {end.exit_code}."


async def _result(command: BackgroundCommand, access: Access, more: str = "") -> dict[str, Json]:
    status, running, end = _status(command), command.running, command.end
    if isinstance(end, CallboardError):
        raise Refusal(end.code, end.message)
    text, dropped = command.read()
    shown = text[-MAX_STREAM_BYTES:]
    notes = [status, *(end.notes if end else ()), more]
    if len(shown) < len(text):
        notes.append("Only the end of its new output is shown.")
        if reference := await asyncio.to_thread(keep_output, access, text):
            lost = f" but the first {dropped:,} bytes" if dropped else ""
            notes.append(f"To see all{lost}, read {reference}")
    result: dict[str, Json] = {"ok": True}
    if end and end.exit_code:
        code = "COMMAND_TIMEOUT" if end.timed_out else "COMMAND_FAILED"
        result = {"ok": False, "code": code, "message": status}
    ending = f"[{' '.join(filter(None, notes))}]"
    return result | {
        "output": "\n".join(filter(None, (shown.removesuffix("\n"), ending))),
        "id": command.id,
        "running": running,
        "exit_code": end.exit_code if end else None,
        "text": shown,
    }


def _find(id: str, access: Access) -> BackgroundCommand:
    commands = commands_of(access)
    if commands and (command := commands.started.get(id.strip())):
        return command
    running = ", ".join(f"{each.id} ({clip(each.line, 60)})" for each in commands.running) if commands else ""
    choice = f"These are running: {running}." if running else "None is running."
    raise Refusal("UNKNOWN_COMMAND", f"This task has no background command '{clip(id, 80)}'. {choice}")


async def _output(call: ShellOutput, access: Access) -> dict[str, Json]:
    command = _find(call.id, access)
    seconds = call.wait_seconds or (_UNTIL_SECONDS if call.until else 0)
    came = await command.wait(seconds, call.until)
    return await _result(command, access, "That text has not come." if call.until and not came else "")


async def _stop(call: ShellStop, access: Access) -> dict[str, Json]:
    command = _find(call.id, access)
    await command.stop()
    result = await _result(command, access)
    # How the command itself ended is no failure of this call.
    return {key: value for key, value in result.items() if key not in ("code", "message")} | {"ok": True}


BACKGROUND_TOOLS = (
    TypedTool("shell_output", "shell", ShellOutput, _output),
    TypedTool("shell_stop", "shell", ShellStop, _stop),
)
"""They come with `shell`, and need no permission of their own: they only reach commands that it started."""
