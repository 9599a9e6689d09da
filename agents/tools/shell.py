"""The tool that runs a command."""

import asyncio
import shutil
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from ...protocol.base import Json
from ...protocol.limits import MAX_FILE_BYTES, MIB
from ...protocol.turns import Access
from ...sandbox.commands.background import commands_of
from ...sandbox.commands.confinement import run_confined
from ...sandbox.files.long_outputs import keep_output
from ...sandbox.processes.run import DEFAULT_SECONDS
from .allow_patterns import granted_argv
from .background import news_after, start_in_background
from .typed import TypedTool

MAX_SECONDS = 600


class Shell(Struct, frozen=True):
    """Run a shell command in the workspace and get its output and exit code. Each call starts afresh and
    has no input. What it starts with `&` ends with it: for a server or a long job, set `background`."""

    command: Annotated[str, Meta(min_length=1, description="The command line.")]
    timeout_seconds: Annotated[
        float, Meta(gt=0, le=MAX_SECONDS, description="The command is ended after this long.")
    ] = DEFAULT_SECONDS
    background: Annotated[bool, Meta(description="Return at once with an id, and let it run on.")] = False


@cache
def _interpreter() -> str:
    return shutil.which("bash") or "/bin/sh"


class _Whole:
    """Collects a command's full output, up to the file size limit of the `read` tool."""

    def __init__(self) -> None:
        self._streams = {1: bytearray(), 2: bytearray()}

    def add(self, fd: int, chunk: bytes) -> None:
        if len(self._streams[fd]) <= MAX_FILE_BYTES:
            self._streams[fd] += chunk

    def keep(self, access: Access) -> str:
        """Save the output, and return a hint on how to read it. This blocks."""
        stdout, stderr = self._streams.values()
        joined = stdout + b"\n[stderr]\n" + stderr if stdout and stderr else stdout or stderr
        # Measure after replacing invalid bytes, which makes it longer.
        data = joined.decode("utf-8", "replace").replace("\0", "\ufffd").encode()
        reference = keep_output(access, data[:MAX_FILE_BYTES].decode("utf-8", "ignore"))
        if reference is None:
            return "To see what was left out, narrow the command or send its output to a file."
        part = "the whole" if len(data) <= MAX_FILE_BYTES else f"the first {MAX_FILE_BYTES // MIB} MiB of the"
        return f"To see {part} output, read {reference}"


def _rules(access: Access) -> str:
    """Describe the sandbox's limits, so that a model does not keep retrying what cannot work."""
    network = "" if access.commands.network else ", and have no network"
    git = "installed dependencies or other git branches" if access.worktree else ".git"
    return f"Commands run in a sandbox: they can change the workspace and /tmp, but not {git}{network}."


async def _shell(call: Shell, access: Access) -> dict[str, Json]:
    granted = None if access.permissions == "shell" else granted_argv(call.command, access.allow)
    if call.background:
        # Out of habit a model may add `&`, and the shell's exit would then end the job.
        argv = granted or [_interpreter(), "-c", f"trap wait EXIT; {call.command}"]
        return await start_in_background(call.command, argv, access)
    argv = granted or [_interpreter(), "-c", call.command]
    whole, commands = _Whole(), commands_of(access)
    shared = commands.sandbox if commands else None
    done = await run_confined(
        argv, access.workspace, access, seconds=call.timeout_seconds, on_output=whole.add, shared=shared
    )

    result: dict[str, Json] = {"ok": True}
    ending = f"The command exited with code {done.exit_code}."
    if done.timed_out:
        ending = f"The command was ended after {call.timeout_seconds:g} s; the most is {MAX_SECONDS} s."
        result = {"ok": False, "code": "COMMAND_TIMEOUT", "message": ending}
    elif done.exit_code:
        result = {"ok": False, "code": "COMMAND_FAILED", "message": ending}
    if done.confined and "Read-only file system" in done.stderr:
        ending += f" {_rules(access)}"
    if done.truncated:
        ending += f" {await asyncio.to_thread(whole.keep, access)}"
    ending = " ".join((ending, *news_after(call.command, commands)))
    sections = (done.stdout, done.stderr and f"[stderr]\n{done.stderr}", f"[{ending}]")
    return result | {
        "output": "\n".join(section.removesuffix("\n") for section in sections if section),
        "exit_code": done.exit_code,
        "stdout": done.stdout,
        "stderr": done.stderr,
        "truncated": done.truncated,
    }


SHELL = TypedTool("shell", "shell", Shell, _shell, {"run_in_background": "background"})
