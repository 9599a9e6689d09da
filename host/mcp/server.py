"""`callboard mcp`: the MCP server on stdio, with its start-up and shutdown."""

import asyncio
import inspect
import os
import re
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.request_state import RequestStateSecurity
from mcp_types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations
from pydantic import ValidationError

from ...protocol.errors import CallboardError, suggest
from ...protocol.values import clip, well_formed
from ..join_or_host import JoinOrHost
from ..operations.catalog import Library
from .author_tool import Drafter
from .elicitation import InputWanted
from .manage_tool import ManageTool
from .policy import McpPolicy
from .progress import ProgressReporter
from .team_tools import TeamTools
from .workflow_tools import WorkflowTools

_ERROR_CHARS = 6_000
_SECONDS_TO_ANSWER = 86_400
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)

_PLAIN_WORDS = (
    (r", (unable to parse|unable to interpret|got a number with) [a-z ]+?(?=\.| or Input)", ""),
    (" or Input should be ", " or "),
    ("Input should be ", "Expected "),
    ("a valid string", "text"),
    ("a valid integer", "a whole number"),
    ("a valid boolean", "true or false"),
    ("a valid dictionary", "an object"),
    ("a valid ", "a "),
    ("greater than or equal to", "at least"),
    ("less than or equal to", "at most"),
)


class _Server(MCPServer):
    host: JoinOrHost

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        # The SDK drops unknown arguments, and a model must not believe that `permissions` was honoured.
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := next((key for key in arguments if key not in known), None)):
                return _refusal(
                    "BAD_CALL",
                    f"{name} has no argument '{clip(unknown, 100)}'.{suggest(unknown, known)} It takes"
                    f" {', '.join(known)}. Only the person sets approval, model, permissions and limits.",
                )
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            match cause := error.__cause__:
                case InputWanted():
                    return cause.result
                case CallboardError():
                    return _refusal(cause.code, cause.message)
                case ValidationError():
                    return _refusal("BAD_CALL", _faults(cause))
                case _:
                    raise
        finally:
            # Release an idle root before replying, so that the user's next command can be the host.
            await asyncio.to_thread(self.host.let_go_if_idle)


def _faults(error: ValidationError) -> str:
    """One sentence for each bad argument. Pydantic gives an error for every member of a union."""
    problems: defaultdict[object, list[str]] = defaultdict(list)
    for each in error.errors():
        problem = "it is missing" if each["type"] == "missing" else each["msg"]
        problems[each["loc"][0]].append(problem)
    text = " ".join(f"{name}: {' or '.join(dict.fromkeys(found))}." for name, found in problems.items())
    for theirs, plain in _PLAIN_WORDS:
        text = re.sub(theirs, plain, text)
    return text


def _refusal(code: str, message: str) -> CallToolResult:
    text = f"{code}: {clip(well_formed(message), _ERROR_CHARS)}"
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)


def _server(policy: McpPolicy) -> MCPServer:
    server = _Server(
        "callboard",
        instructions=(files(__package__ or "") / "instructions.md").read_text("utf-8"),
        version=version("callboard"),
        log_level="WARNING",
        request_state_security=RequestStateSecurity.ephemeral(ttl=_SECONDS_TO_ANSWER),
    )
    server.host = policy.host
    library, drafter = Library(policy.root, policy.workspace), Drafter(policy)
    progress = ProgressReporter(policy, drafter)
    workflows, teams = WorkflowTools(policy, library, progress, drafter), TeamTools(policy, progress)
    writes = policy.settings.permissions != "read" or bool(policy.settings.allow)
    acts = ToolAnnotations(read_only_hint=False, destructive_hint=writes)
    manage = ManageTool(policy, library, progress, drafter).workflow_manage
    for tool, annotations in (
        (workflows.workflow_list, _READS),
        (workflows.workflow_guide, _READS),
        (workflows.run_workflow, acts),
        (manage, ToolAnnotations(read_only_hint=False, destructive_hint=True)),
        (teams.team_start, acts),
        (teams.team_inspect, _READS),
        (teams.team_instruct, acts),
    ):
        server.add_tool(
            tool, description=inspect.getdoc(tool), annotations=annotations, structured_output=False
        )
    return server


def serve(
    root: Path, workspace: Path, flags: Mapping[str, object], after_hosting: Callable[[], None] = lambda: None
) -> None:
    """Serve until the client closes stdin.

    If this process is then the host, its runs are left to be resumed, and `after_hosting` is called.
    """
    policy = McpPolicy(root, workspace, flags)
    server = _server(policy)

    def close(drain: bool) -> None:
        policy.host.close(drain)
        if policy.host.own:
            after_hosting()

    def leave(number: int) -> None:
        try:
            close(drain=False)
        finally:
            # The SDK's thread that reads stdin cannot be cancelled, and would hold up a plain exit.
            os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: threading.Thread(target=leave, args=(caught,)).start())
    policy.host.watch(policy.resumer.check)
    try:
        server.run()
    finally:
        # The SDK diverts stdout only while it serves, and what a Python workflow printed may be buffered yet.
        os.dup2(2, 1)
        close(drain=True)
