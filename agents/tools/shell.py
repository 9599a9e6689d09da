"""The tool that runs a command."""

import shutil
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from ...protocol.base import Json
from ...protocol.turns import Access
from ...sandbox.commands import DEFAULT_SECONDS, MAX_SECONDS, run_command
from .grants import granted_argv
from .typed import TypedTool


class Shell(Struct, frozen=True):
    """Run a shell command in the workspace and get its output and exit code. Each call starts afresh and
    has no input. Anything that it leaves in the background is ended with it."""

    command: Annotated[str, Meta(min_length=1, description="The command line.")]
    timeout_seconds: Annotated[
        float, Meta(gt=0, le=MAX_SECONDS, description="The command is ended after this long.")
    ] = DEFAULT_SECONDS


@cache
def _interpreter() -> str:
    return shutil.which("bash") or "/bin/sh"


async def _shell(call: Shell, access: Access) -> dict[str, Json]:
    granted = None if access.permissions == "shell" else granted_argv(call.command, access.allow)
    argv = granted or [_interpreter(), "-c", call.command]
    done = await run_command(argv, access.workspace, seconds=call.timeout_seconds)

    result: dict[str, Json] = {"ok": True}
    ending = f"The command exited with code {done.exit_code}."
    if done.timed_out:
        ending = f"The command was ended after {call.timeout_seconds:g} s; the most is {MAX_SECONDS} s."
        result = {"ok": False, "code": "COMMAND_TIMEOUT", "message": ending}
    elif done.exit_code:
        result = {"ok": False, "code": "COMMAND_FAILED", "message": ending}
    if done.truncated:
        ending += " To see what was left out, narrow the command or send its output to a file."
    sections = (done.stdout, done.stderr and f"[stderr]\n{done.stderr}", f"[{ending}]")
    return result | {
        "output": "\n".join(section.removesuffix("\n") for section in sections if section),
        "exit_code": done.exit_code,
        "stdout": done.stdout,
        "stderr": done.stderr,
        "truncated": done.truncated,
    }


SHELL = TypedTool("shell", "shell", Shell, _shell)
