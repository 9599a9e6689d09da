"""Explains a call that cannot work: its tool is absent, or its command lacked the network or a credential."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple

from ...protocol.abilities.lack import Lack
from ...protocol.abilities.tools import LACKING, no_server, no_tool
from ...protocol.base import Json
from ...protocol.errors import suggest
from ...protocol.ports import Tool
from ...protocol.tasks import Setup
from ...protocol.turns import Access
from ...protocol.values import clip, well_formed
from ...sandbox.commands.background import commands_of
from ...sandbox.commands.lacks import lacks_of
from ...sandbox.files.deny_rules import why_tool_denied
from .mcp.names import MCP

NO_PAGE = Lack(
    "web", "web_fetch failed in tasks that had no page yet.", "`callboard show RUN TASK` has the errors."
)
"""For a failure that no setting explains. A dead link after a page that was read is nothing to warn of."""


class Absence(NamedTuple):
    told: str
    """To the agent."""
    lack: Lack | None = None
    """None for a slip that the agent can mend by itself."""


def why_withheld(tool: Tool, offered: bool, setup: Setup, access: Access) -> Lack:
    """Why a task cannot use a tool that the host has. `offered` says that the task's options allow it."""
    name = tool.name
    if rule := why_tool_denied(access.deny, name):
        return Lack(name, f"The {name} tool was denied.", rule[0].upper() + rule[1:])
    if offered:
        cause = (
            f"The {name} tool needs the '{tool.needs}' permission, and the run had '{access.permissions}'."
        )
        return Lack(name, cause, f"--permissions {tool.needs} would allow it.")
    if setup.read_only and tool.needs != "read":
        remedy = "A task with no `readOnly`, and an agent type that may write, would have it."
        return Lack(name, f"A read-only task has no {name} tool.", remedy)
    remedy = "The `tools` and `disallowedTools` of the task and its agent type decide that."
    return Lack(name, f"The {name} tool was left out of a task's tools.", remedy)


def why_unknown_tool(name: str, usable: Collection[str], known: Collection[str]) -> Absence:
    """Why the host has no tool of this name. `usable` are the task's tools, and `known` the host's."""
    name = well_formed(clip(name, 80))
    theirs = next((each for each in LACKING if each.lower() == name.lower().replace("_", "")), None)
    if theirs:
        return Absence(f" Callboard has none such. {LACKING[theirs].for_model}", no_tool(theirs))
    served = name.startswith(MCP) and any(each.split("__")[:2] == name.split("__")[:2] for each in known)
    if name.startswith(MCP) and not served:
        return Absence(f" {no_server(name).for_model}", no_server(name))
    if hint := suggest(name, usable):
        return Absence(hint)
    return Absence("", no_tool(name))


async def command_lacks(
    arguments: dict[str, Json], result: dict[str, Json], access: Access
) -> tuple[str, tuple[Lack, ...]]:
    """The command that a shell tool ran or read, and what that lacked."""
    commands = commands_of(access)
    background = commands and commands.started.get(result.get("id", ""))
    line: str = background.line if background else arguments.get("command", "")
    stdout, stderr = result.get("stdout") or result.get("text") or "", result.get("stderr") or ""
    serving = commands is not None and any(each is not background for each in commands.started.values())
    return line, await asyncio.to_thread(
        lacks_of, line, result.get("exit_code"), stdout, stderr, access, serving=serving
    )
