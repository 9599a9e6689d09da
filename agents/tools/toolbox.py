"""The tools of one child, and the one gate that every call passes."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from typing import cast

from ...protocol.base import PERMISSIONS, Json
from ...protocol.errors import CallboardError, Refusal, suggest
from ...protocol.ports import Tool
from ...protocol.tasks import Setup
from ...protocol.turns import Access, MayHaveWritten, Report, ToolDenied, ToolRan, ToolWanted, Verdict
from ...protocol.values import as_text, clip, plain_json, well_formed
from ...sandbox.checker import Checker
from ...sandbox.outputs import keep_output
from .files import EDIT, READ, WRITE
from .finding import finding_tools
from .grants import granted_argv
from .hosted import HostTool
from .mcp_names import McpNamed
from .names import translate
from .shell import SHELL

MAX_OUTPUT_CHARS = 60_000
"""For any tool. The standard ones stay below it by paging."""


def standard_tools(checker: Checker) -> tuple[Tool, ...]:
    return (READ, *finding_tools(checker), WRITE, EDIT, SHELL)


def refused(code: str, message: str) -> dict[str, Json]:
    message = well_formed(clip(message, 5000))
    return {"ok": False, "code": code, "message": message, "output": message}


class Toolbox:
    def __init__(
        self, tools: Iterable[Tool], setup: Setup, access: Access, report: Callable[[Report], None]
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._access = access
        self._report = report
        self._verdicts: dict[int, asyncio.Future[bool]] = {}
        self._requests = itertools.count(1)
        self._wrote = False
        self._setup = setup
        self._verified = setup.verification is not None
        self.offered: tuple[Tool, ...] = ()
        """Tools above the run's permission level are among them: a call to one is refused at the gate."""
        self.add(())

    def add(self, tools: Iterable[Tool]) -> None:
        self._tools |= {tool.name: tool for tool in tools}
        setup = self._setup
        named = set(self._tools) if setup.tools is None else self._named(setup.tools)
        named -= self._named(setup.denied_tools)
        self.offered = tuple(
            tool
            for tool in self._tools.values()
            if tool.name in named and (tool.needs == "read" or not setup.read_only)
        )

    async def call(self, name: str, arguments: Json) -> dict[str, Json]:
        """Give `ok` and `output`, with `code` and `message` if not ok. Only cancellation is raised."""
        try:
            tool = self._find(name)
            if not isinstance(arguments, dict):
                raise Refusal("BAD_ARGUMENTS", f"The arguments of {name} must be a JSON object.")
            arguments = cast("dict[str, Json]", arguments)
            await self._admit(tool, arguments)
            if tool.needs != "read" and not self._wrote:
                self._wrote = True
                self._report(MayHaveWritten())
            result = await tool.call(arguments, self._access)
            if self._verified and result.get("ok", True):
                path = arguments.get("path")
                shown = well_formed(path) if isinstance(path, str) else None
                self._report(ToolRan(tool.name, tool.needs != "read", shown))
            output = await self._bounded(well_formed(as_text(result.get("output", ""))))
            return {"ok": True} | result | {"output": output}
        except CallboardError as error:
            return refused(error.code, error.message)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A host's tool that exits must not stop the I/O loop.
            return refused("TOOL_FAILED", f"{name} failed: {type(error).__name__}: {error}")

    def settle(self, verdict: Verdict) -> None:
        """Call it on the I/O loop."""
        waiting = self._verdicts.pop(verdict.request, None)
        if waiting and not waiting.done():
            waiting.set_result(verdict.approved)

    def _named(self, names: tuple[str, ...]) -> set[str]:
        if "*" in names:
            return set(self._tools)
        served = (
            tool.name for tool in self._tools.values() if isinstance(tool, McpNamed) and tool.among(names)
        )
        return {*names, *served, *translate(name for name in names if name not in self._tools).known}

    def _find(self, name: str) -> Tool:
        for tool in self.offered:
            if tool.name == name:
                return tool
        names = [tool.name for tool in self.offered]
        choice = f"Its tools are {', '.join(names)}." if names else "It has no tools."
        if name in self._tools:
            raise Refusal("TOOL_NOT_OFFERED", f"This task may not use {name}. {choice}")
        raise Refusal("UNKNOWN_TOOL", f"This task has no tool '{name}'.{suggest(name, names)} {choice}")

    async def _admit(self, tool: Tool, arguments: dict[str, Json]) -> None:
        level, allow = self._access.permissions, self._access.allow
        # The host chose to offer its own functions, so the level does not govern them.
        if isinstance(tool, HostTool) or PERMISSIONS.index(tool.needs) <= PERMISSIONS.index(level):
            return
        message = f"{tool.name} needs the '{tool.needs}' permission, and this run has '{level}'."
        command = arguments.get("command")
        if tool is SHELL and allow:
            if isinstance(command, str) and granted_argv(command, allow):
                return
            message += (
                f" It may only run commands that match {' or '.join(map(repr, allow))}, "
                "one at a time and with no pipes, redirection or substitution."
            )
        subject = arguments if isinstance(tool, McpNamed) else command or arguments.get("path")
        detail = well_formed(clip(str(subject or ""), 500))
        if self._access.attended:
            wanted = ToolWanted(next(self._requests), tool.name, plain_json(arguments, "The call"), detail)
            verdict = self._verdicts[wanted.request] = asyncio.get_running_loop().create_future()
            self._report(wanted)
            if await verdict:
                return
            message += " This call was put up for approval, and turned down."
        self._report(ToolDenied(tool.name, tool.needs, detail))
        raise Refusal("PERMISSION_DENIED", message)

    async def _bounded(self, output: str) -> str:
        if len(output) <= MAX_OUTPUT_CHARS:
            return output
        kept = MAX_OUTPUT_CHARS - 200
        reference = await asyncio.to_thread(keep_output, self._access, output)
        rest = f"`read` the path {reference} for all of it" if reference else "Ask for less"
        return f"{output[:kept]}\n[{len(output) - kept:,} more characters are left out. {rest}.]"
