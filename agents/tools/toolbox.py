"""The tools of one child, and the permission check that every call passes."""

import asyncio
import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, cast

from ...protocol.abilities.lack import Lack
from ...protocol.abilities.tools import WEB_OFF
from ...protocol.base import PERMISSIONS, Json, Permission
from ...protocol.errors import CallboardError, Refusal
from ...protocol.ports import Tool
from ...protocol.provider_keys import hide_keys, refuse_placeholders
from ...protocol.tasks import Setup
from ...protocol.turns import (
    Access,
    Lacked,
    MayHaveWritten,
    Remarked,
    Report,
    ToolApproval,
    ToolDenied,
    ToolRan,
    ToolResult,
    ToolWanted,
)
from ...protocol.values import as_text, clip, plain_json, well_formed
from ...sandbox.checker.pool import Checker
from ...sandbox.files.deny_rules import why_command_denied, why_tool_denied
from ...sandbox.files.long_outputs import keep_output
from ...sandbox.files.seen_files import forget_reads
from .allow_patterns import granted_argv, grants
from .background import BACKGROUND_TOOLS
from .brief import RARELY_USED, further_tools, in_brief
from .files import EDIT, READ, WRITE
from .host_functions import HostTool
from .lent import LentOutcome, Loan, command_of, lent_refusal, plain_arguments
from .mcp.names import McpNamed
from .missing import NO_PAGE, command_lacks, why_unknown_tool, why_withheld
from .names import later_name, our_name, translate
from .narrowed_shell import why_not_listed
from .on_demand import by_source, held_back, on_demand
from .search import finding_tools
from .shell import SHELL
from .skill import SKILL, gives_skills, missing_skill
from .web.tools import WEB_LACKS, WebTool

MAX_OUTPUT_CHARS = 60_000
"""The limit on any tool's output. The standard tools stay below it by paging."""
_MOST_LACKS = 10
"""How many one turn reports, since a model can invent any number of tools."""
TURN_OVER = "The task is cancelled or has ended, so it can use no more tools."


def standard_tools(checker: Checker) -> tuple[Tool, ...]:
    return (READ, *finding_tools(checker), WRITE, EDIT, SHELL, SKILL)


def refused(code: str, message: str) -> dict[str, Json]:
    message = well_formed(clip(message, 5000))
    return {"ok": False, "code": code, "message": message, "output": message}


class CallWatcher(Protocol):
    """Records whether a call has begun, for an agent that can go on after a restart."""

    @property
    def must_ask(self) -> bool:
        """Whether the call was put up for approval before, so that no wider permission may decide it."""
        ...

    def waits(self) -> None:
        """The call is about to be put up for approval."""
        ...

    async def begins(self) -> None:
        """The call runs once this returns."""
        ...


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool],
        setup: Setup,
        access: Access,
        report: Callable[[Report], None],
        loan: Loan | None = None,
        requests: Iterator[int] | None = None,
    ) -> None:
        """`requests` numbers the approvals, if something else in the turn asks for them too."""
        self.watcher: CallWatcher | None = None
        self._loan = loan
        self._lent = loan.tools if loan else {}
        self._withdrawn = False
        self._tools = {tool.name: tool for tool in tools}
        self._access = access
        self._report = report
        self._verdicts: dict[int, asyncio.Future[bool]] = {}
        self._requests = requests or itertools.count(1)
        self._wrote = False
        self._lacks: set[Lack] = set()
        self._has_a_page = False
        self._setup = setup
        self._starts_over = setup.kind == "function" and not self._lent
        """Outside a team, a function begins each turn knowing nothing of what it read in an earlier one."""
        self._verified = setup.verification is not None
        self.offered: tuple[Tool, ...] = ()
        """The task's tools, including those above the run's permission level, whose calls are checked later.
        """
        self._shown: tuple[Tool, ...] | None = None
        self._stand_ins: dict[str, Tool] = {}
        """The tools through which a model reaches those that are offered on demand."""
        self.add(())

    def add(self, tools: Iterable[Tool]) -> None:
        self._tools |= {tool.name: tool for tool in tools}
        setup = self._setup
        named = set(self._tools) if setup.tools is None else self._named(setup.tools)
        if setup.shell_patterns:
            named.add(SHELL.name)  # A function's `tools` are as they were written.
        named -= {*self._named(setup.denied_tools), *self._lent}
        if not self._access.web.enabled:
            named -= {name for name, tool in self._tools.items() if isinstance(tool, WebTool)}
        self.offered = tuple(
            tool
            for tool in self._tools.values()
            if tool.name in named and (tool.needs == "read" or not setup.read_only)
        )
        if SHELL in self.offered:
            self.offered += tuple(tool for tool in BACKGROUND_TOOLS if tool.name not in self._tools)

    def show(self) -> tuple[Tool, ...]:
        """Choose the tools to describe to a model: those that it could be allowed, on demand if they are
        many or rarely used.
        """
        usable: list[Tool] = []
        for tool in self.offered:
            if why_tool_denied(self._access.deny, tool.name):
                continue
            if tool in BACKGROUND_TOOLS and SHELL not in usable:
                continue
            if gives_skills(tool) and all(each.refusal for each in self._access.skills):
                continue
            if self._granted(tool) or self._access.attended or (tool is SHELL and self._access.allow):
                usable.append(tool)
            elif isinstance(tool, McpNamed):
                flag = f"--permissions {tool.needs}"
                self._report(Remarked(f"Some MCP tools were not offered. {flag} would allow them."))
        held = held_back(usable, self._setup.tools or (), len(self._lent))
        if (loan := self._loan) and loan.coordinates:
            finding = on_demand(
                [*usable, *loan.offered], further_tools(usable, loan) + by_source(held), self.call
            )
            held += [tool for tool in usable if tool in RARELY_USED]
            return tuple(map(in_brief, self._show(usable, held, finding)))
        return self._show(usable, held, on_demand(held, by_source(held), self.call) if held else ())

    def _show(self, usable: list[Tool], held: list[Tool], stand_ins: Iterable[Tool]) -> tuple[Tool, ...]:
        self._stand_ins = {tool.name: tool for tool in stand_ins}
        gone = {*(tool.name for tool in held), *self._stand_ins}
        self._shown = (*(tool for tool in usable if tool.name not in gone), *self._stand_ins.values())
        return self._shown

    async def call(self, name: str, arguments: Json) -> dict[str, Json]:
        """Check and run a call. The result has `ok` and `output`, and `code` and `message` if it is not ok.

        It raises nothing but cancellation.
        """
        try:
            if self.lends(name):
                outcome = await self.call_lent(name, arguments)
                return {"output": outcome.shown} | outcome.result
            if self._loan:
                self._loan.busy()
            tool = self._find(name)
            if not isinstance(arguments, dict):
                raise Refusal("BAD_ARGUMENTS", f"The arguments of {name} must be a JSON object.")
            arguments = cast("dict[str, Json]", arguments)
            if name in self._stand_ins:
                result = await tool.call(arguments, self._access)
                return result | {"output": await self._bounded(well_formed(result["output"]))}
            if tool.needs != "read" and tool not in (WRITE, EDIT):
                refuse_placeholders(repr(arguments), tool.name)
            await self._admit(tool, arguments)
            if self.watcher:
                await self.watcher.begins()
            if self._starts_over:
                # Not in a thread: a second call must not read before this is done.
                self._starts_over = False
                forget_reads(self._access)
            if tool.needs != "read" and not self._wrote:
                self._wrote = True
                self._report(MayHaveWritten())
            result = await self._run(tool, arguments)
            if self._verified and result.get("ok", True):
                path = arguments.get("path")
                shown = well_formed(path) if isinstance(path, str) else None
                self._report(ToolRan(tool.name, tool.needs != "read", shown))
            output = await self._bounded(well_formed(as_text(result.get("output", ""))))
            if tool is SHELL or tool in BACKGROUND_TOOLS:
                line, lacks = await command_lacks(arguments, result, self._access)
                output += "".join(f"\n[{self._lacked(lack, line)}]" for lack in lacks)
            return {"ok": True} | result | {"output": output}
        except CallboardError as error:
            if lack := WEB_LACKS.get(error.code) or missing_skill(error, arguments, self._access):
                self._lacked(lack, f"{name} {arguments}")
            return refused(error.code, error.message)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A host's tool that exits must not stop the I/O loop.
            return refused("TOOL_FAILED", f"{name} failed: {type(error).__name__}: {error}")

    async def _run(self, tool: Tool, arguments: dict[str, Json]) -> dict[str, Json]:
        if not (isinstance(tool, WebTool) and tool.name == "web_fetch") or self._has_a_page:
            return await tool.call(arguments, self._access)
        try:
            result = await tool.call(arguments, self._access)
        except Exception as error:
            if getattr(error, "code", None) not in (*WEB_LACKS, "BAD_ARGUMENTS"):
                self._lacked(NO_PAGE, str(error))
            raise
        self._has_a_page = True
        return result

    def lends(self, name: object) -> bool:
        return isinstance(name, str) and name in self._lent

    async def call_lent(self, name: str, given: object) -> LentOutcome:
        """Call a tool that the child's owner provides.

        The task's tool options do not apply, and the permission level only limits a command that it runs.
        """
        assert self._loan
        tool, ends_turn = self._lent[name], False
        try:
            arguments = plain_arguments(tool, given)
            if tool.command_from and tool.offered:
                found = (await self._loan.forward(tool.command_from, arguments)).result
                if not found["ok"]:
                    return LentOutcome(found, await self._bounded(as_text(found)))
                arguments |= cast("dict[str, Json]", found["arguments"])
            if (words := command_of(tool, arguments)) and self._setup.kind != "rehearsal":
                await self._admit_command(name, arguments, words)
            if self.watcher:
                await self.watcher.begins()
            answer = await self._loan.forward(name, arguments)
            result, ends_turn = answer.result, answer.ends_turn
        except CallboardError as error:
            result = lent_refusal(error.code, error.message)
        return LentOutcome(result, await self._bounded(as_text(result)), ends_turn)

    def settle(self, answer: ToolApproval | ToolResult) -> None:
        """Deliver an approval or a lent tool's result to the call that waits. Call it on the I/O loop."""
        if isinstance(answer, ToolResult):
            if self._loan:
                self._loan.settle(answer)
        elif (waiting := self._verdicts.pop(answer.request, None)) and not waiting.done():
            waiting.set_result(answer.approved)

    def withdraw(self) -> None:
        """Deny all pending approvals, since the turn is cancelled. Call it on the I/O loop."""
        self._withdrawn = True
        for request in list(self._verdicts):
            self.settle(ToolApproval(request, False))

    def _named(self, names: tuple[str, ...]) -> set[str]:
        if "*" in names:
            return set(self._tools)
        served = (
            tool.name for tool in self._tools.values() if isinstance(tool, McpNamed) and tool.among(names)
        )
        return {*names, *served, *translate(name for name in names if name not in self._tools).known}

    def _find(self, name: str) -> Tool:
        if name not in self._tools and later_name(name) in self._tools:
            name = later_name(name)
        for tool in (*self._stand_ins.values(), *self.offered):
            if tool.name == name:
                return tool
        own = self.offered if self._shown is None else self._shown
        names = [tool.name for tool in (*own, *(self._loan.offered if self._loan else ()))]
        choice = f"Its tools are {', '.join(names)}." if names else "It has no tools."
        if isinstance(self._tools.get(name), WebTool) and not self._access.web.enabled:
            raise Refusal("WEB_OFF", f"{WEB_OFF.for_model} {choice}")
        code = "TOOL_NOT_OFFERED" if name in self._tools else "UNKNOWN_TOOL"
        meant = name if name in self._tools else our_name(name)
        if meant in names:
            raise Refusal(code, f"This task has no tool '{name}': here it is called {meant}. {choice}")
        if tool := self._tools.get("shell" if meant in ("shell_output", "shell_stop") else meant or ""):
            why = self._lacked(why_withheld(tool, tool in self.offered, self._setup, self._access), name)
            raise Refusal(code, f"This task may not use {name}. {why} {choice}")
        told, lack = why_unknown_tool(name, names, self._tools)
        if lack:
            self._lacked(lack, name)
        raise Refusal(code, f"This task has no tool '{name}'.{told} {choice}")

    def _lacked(self, lack: Lack, detail: str) -> str:
        """Tell the run, and give what to tell the agent."""
        if lack not in self._lacks and len(self._lacks) < _MOST_LACKS:
            self._lacks.add(lack)
            self._report(Lacked(lack, well_formed(clip(detail, 500))))
        return lack.for_model

    def _granted(self, tool: Tool) -> bool:
        """Whether the permission level allows the tool. The host's own functions are always allowed."""
        level = self._access.permissions
        if isinstance(tool, HostTool) or tool in BACKGROUND_TOOLS:
            return True
        return PERMISSIONS.index(tool.needs) <= PERMISSIONS.index(level)

    @property
    def _must_ask(self) -> bool:
        return self.watcher is not None and self.watcher.must_ask

    async def _admit(self, tool: Tool, arguments: dict[str, Json]) -> None:
        level, allow = self._access.permissions, self._access.allow
        command = arguments.get("command")
        if reason := why_tool_denied(self._access.deny, tool.name):
            self._lacked(why_withheld(tool, True, self._setup, self._access), tool.name)
            raise Refusal("PERMISSION_DENIED", f"{tool.name} cannot be used: {reason}")
        if tool is SHELL and isinstance(command, str) and (rule := await self._why_refused(command)):
            raise _not_run(rule)
        if self._granted(tool) and not self._must_ask:
            return
        message = f"{tool.name} needs the '{tool.needs}' permission, and this run has '{level}'."
        if tool is SHELL and allow:
            if isinstance(command, str) and granted_argv(command, allow) and not self._must_ask:
                return
            message += (
                f" It may only run commands that match {' or '.join(map(repr, allow))}, "
                "one at a time and with no pipes, redirection or substitution."
            )
        subject = arguments if isinstance(tool, McpNamed) else command or arguments.get("path")
        await self._ask(tool.name, tool.needs, arguments, str(subject or ""), message)

    async def _admit_command(self, name: str, arguments: dict[str, Json], words: list[str]) -> None:
        level, allow = self._access.permissions, self._access.allow
        if rule := await self._why_denied(words):
            self._report(ToolDenied(name, "shell", well_formed(clip(shlex.join(words), 500)), rule))
            raise _not_run(rule)
        if (
            level == "shell" or grants(allow, words) or tuple(words) in self._access.checks
        ) and not self._must_ask:
            return
        message = f"{name} needs the 'shell' permission, and this run has '{level}'."
        if allow:
            message += f" It may only run commands that match {' or '.join(map(repr, allow))}."
        await self._ask(name, "shell", arguments, shlex.join(words), message)

    async def _why_refused(self, command: str) -> str | None:
        return why_not_listed(command, self._setup.shell_patterns) or await self._why_denied(command)

    async def _why_denied(self, command: str | list[str]) -> str | None:
        """Why a deny rule forbids a command. No permission, pattern or approval overrides that."""
        rules = self._access.deny
        return await asyncio.to_thread(why_command_denied, rules, command) if rules else None

    async def _ask(
        self, name: str, needs: Permission, arguments: dict[str, Json], subject: str, message: str
    ) -> None:
        """Ask a person to approve the call, if one attends. Unless approved, refuse it with `message`."""
        detail = well_formed(clip(subject, 500))
        if self._access.attended and not self._withdrawn:
            wanted = ToolWanted(next(self._requests), name, plain_json(arguments, "The call"), detail)
            verdict = self._verdicts[wanted.request] = asyncio.get_running_loop().create_future()
            if self.watcher:
                self.watcher.waits()
            self._report(wanted)
            if await verdict:
                return
            message += " This call was put up for approval, and turned down."
        if self._withdrawn:
            raise Refusal("CANCELLED", TURN_OVER)
        self._report(ToolDenied(name, needs, detail))
        raise Refusal("PERMISSION_DENIED", message)

    async def _bounded(self, output: str) -> str:
        output = hide_keys(output)
        if len(output) <= MAX_OUTPUT_CHARS:
            return output
        kept = MAX_OUTPUT_CHARS - 200
        reference = await asyncio.to_thread(keep_output, self._access, output)
        rest = f"`read` the path {reference} for all of it" if reference else "Ask for less"
        return f"{output[:kept]}\n[{len(output) - kept:,} more characters are left out. {rest}.]"


def _not_run(rule: str) -> Refusal:
    return Refusal("PERMISSION_DENIED", f"The command was not run: {rule}")
