"""Builds the command line and environment of an ACP agent, read-only if need be. This blocks."""

import os
import shutil
from dataclasses import dataclass

from ...protocol.errors import Refusal
from ...protocol.settings import AcpCommand, Commands
from ...protocol.turns import Turn
from ...sandbox.commands.confinement import find_bubblewrap
from ...sandbox.commands.remapping import remapped_environment
from ...sandbox.processes.environment import command_environment

# No pid namespace and no new session, so that the agent stays in the process group that the host ends.
_AS_USUAL = ("--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/")


@dataclass(frozen=True)
class AcpLaunch:
    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str]
    sealed: bool
    warning: str | None


def plan_launch(turn: Turn, command: AcpCommand) -> AcpLaunch:
    name, access = turn.setup.agent or "", turn.access
    argv = (find_program(name, command), *command.command[1:])
    workspace = os.path.realpath(access.workspace)
    bubblewrap = warning = None
    if turn.setup.read_only:
        bubblewrap = require_read_only(name, access.commands.sandbox == "off")
    elif access.permissions == "read" and not access.attended:
        bubblewrap, obstacle = _bubblewrap(access.commands.sandbox == "off")
        if not bubblewrap and access.commands.sandbox == "required":
            raise Refusal(
                "SANDBOX_UNAVAILABLE",
                f"The ACP agent '{name}' cannot run at the 'read' level, because commands.sandbox is "
                f'"required" and {obstacle}.',
            )
        if not bubblewrap:
            warning = (
                f"The ACP agent '{name}' is not held to the 'read' level, because {obstacle}: "
                "only its own permission requests are gated."
            )
    if bubblewrap:
        argv = (bubblewrap, *_AS_USUAL, "--ro-bind", workspace, workspace, "--chdir", workspace, "--", *argv)
    env = _environment(command)
    if view := access.worktree:
        env = remapped_environment(env | dict(view.env), argv, workspace, view)
    return AcpLaunch(argv, workspace, env, bool(bubblewrap), warning)


def find_program(name: str, command: AcpCommand) -> str:
    """Find the agent's program. A relative path starts at the host's folder, never in a worktree."""
    program = command.command[0]
    if found := shutil.which(os.path.expanduser(program), path=_environment(command)["PATH"]):
        return os.path.abspath(found)
    raise Refusal(
        "AGENT_NOT_FOUND",
        f"The ACP agent '{name}' cannot start: there is no program '{program}'. "
        f"Install it, or correct `command` under [acp.{name}].",
    )


def require_read_only(name: str, switched_off: bool = False) -> str:
    """Return the path of bubblewrap, which keeps the agent from writing, or refuse if it is unusable."""
    bubblewrap, obstacle = _bubblewrap(switched_off)
    if not bubblewrap:
        raise Refusal(
            "READ_ONLY_UNSUPPORTED",
            f"The ACP agent '{name}' cannot be kept read-only, because {obstacle}. "
            "Give the task to a model, or do not make it read-only.",
        )
    return bubblewrap


def _bubblewrap(switched_off: bool) -> tuple[str | None, str]:
    return find_bubblewrap(Commands(sandbox="off" if switched_off else "auto", network=True))


def _environment(command: AcpCommand) -> dict[str, str]:
    passed = {name: os.environ[name] for name in command.pass_env if name in os.environ}
    return command_environment() | passed | command.env
