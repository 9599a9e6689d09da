"""Lets children on workers use the host's MCP servers.

All tasks share a server, which may keep state, work in the checkout or listen only on the host. So it stays
there, with its credentials, and a worker passes each call on once it has checked its permission.
"""

from collections.abc import Callable, Sequence

from ...agents.tools.mcp.names import McpNamed, patterns
from ...agents.tools.mcp.servers import McpServers, McpTool
from ...protocol.base import Json, Permission
from ...protocol.cluster import messages as c
from ...protocol.cluster.calls import Peer
from ...protocol.ports import Tool
from ...protocol.turns import Access, Remarked, Report, Turn
from .remote_worker import RemoteWorker


def serve_mcp(servers: McpServers, worker: RemoteWorker) -> None:
    listed: dict[tuple[str, str], McpTool] = {}

    async def list_tools(child: int) -> c.McpListing:
        reports: list[Report] = []
        tools = await servers.tools_for(worker.assignment(child).turn, reports.append)
        listed.update((tool.origin, tool) for tool in tools)
        return c.McpListing(
            tuple(c.McpToolInfo(*t.origin, t.name, t.description, t.parameters, t.needs) for t in tools),
            tuple(each.warning for each in reports if isinstance(each, Remarked)),
        )

    async def call_tool(call: c.McpCall) -> dict[str, Json]:
        return await listed[call.server, call.tool].call(
            call.arguments, worker.assignment(call.child).turn.access
        )

    worker.peer.serve(c.LIST_MCP_TOOLS, list_tools)
    worker.peer.serve(c.CALL_MCP_TOOL, call_tool)


class HostMcpServers:
    """A worker's client for the host's servers."""

    def __init__(self, host: Peer, has_servers: bool, child_of: Callable[[Turn], int]) -> None:
        self._host, self._has_servers, self._child_of = host, has_servers, child_of

    async def tools_for(self, turn: Turn, report: Callable[[Report], None]) -> Sequence[Tool]:
        if turn.setup.tools == () or not (self._has_servers or patterns(turn.setup.tools or ())):
            return ()
        child = self._child_of(turn)
        listing = await self._host.call(c.LIST_MCP_TOOLS, child)
        for warning in listing.warnings:
            report(Remarked(warning))
        return [_RelayedTool(self._host, child, each) for each in listing.tools]


class _RelayedTool(McpNamed):
    def __init__(self, host: Peer, child: int, info: c.McpToolInfo) -> None:
        super().__init__(info.server, info.tool)
        self.name, self.description = info.name, info.description
        self.parameters: Json = info.parameters
        self.needs: Permission = info.needs
        self._host, self._child = host, child

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        return await self._host.call(c.CALL_MCP_TOOL, c.McpCall(self._child, *self.origin, arguments))
