"""Serves a team's tools to an ACP agent over MCP. Each turn's own socket identifies the caller."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ...protocol.base import Json
from ..model.instructions import prompt
from ..tools.lent import Loan
from ..tools.toolbox import Toolbox
from .calls import LENDER
from .process import MAX_LINE_BYTES


class Lender:
    def __init__(self, loan: Loan, toolbox: Toolbox) -> None:
        self._loan = loan
        self._toolbox = toolbox
        self._server = Server[Any](LENDER, on_list_tools=self._list, on_call_tool=self._call)
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    @asynccontextmanager
    async def serving(self) -> AsyncGenerator[Json]:
        """Listen for the length of the block, and yield the entry for the session's `mcpServers`."""
        # Only its owner can enter a temporary folder.
        with tempfile.TemporaryDirectory(prefix="callboard-", ignore_cleanup_errors=True) as folder:
            path = str(Path(folder, "mcp"))
            listener = await asyncio.start_unix_server(self._accept, path, limit=MAX_LINE_BYTES)
            try:
                relay = ["-I", "-S", str(Path(__file__).with_name("relay.py")), path]
                yield {"name": LENDER, "command": sys.executable, "args": relay, "env": []}
            finally:
                listener.close()
                for task in self._connections:
                    task.cancel()
                await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(cast("Any", _Lines(reader, writer))))
        self._connections[task] = writer
        task.add_done_callback(self._hang_up)

    def _hang_up(self, task: asyncio.Task[None]) -> None:
        self._connections.pop(task).close()
        if not task.cancelled():
            task.exception()  # A broken connection is for the agent to notice, and to report.

    async def _serve(self, lines: Any) -> None:
        async with stdio_server(lines, lines) as (incoming, outgoing):
            await self._server.run(incoming, outgoing, self._server.create_initialization_options())

    async def _list(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)
                for tool in self._loan.offered
            ]
        )

    async def _call(self, _context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = params.arguments or {}
        if self._toolbox.lends(params.name):
            outcome = await self._toolbox.call_lent(params.name, arguments)
            ok, texts = outcome.result.get("ok"), [outcome.shown]
            # The agent runs its own tool loop, so we can only ask it to stop.
            texts += [prompt("acp_turn_ended")] if outcome.ends_turn else []
        else:
            ok, texts = False, [(await self._toolbox.call(params.name, arguments))["output"]]
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=text) for text in texts], is_error=not ok
        )


class _Lines:
    """Wraps a socket connection as the text files that the SDK's stdio transport reads and writes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()
