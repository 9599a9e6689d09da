"""The configured MCP servers, which all children share. Importing this module does not load the SDK."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

from ....protocol.base import Json, Permission
from ....protocol.errors import Refusal, suggest
from ....protocol.tasks import Setup
from ....protocol.turns import Access, Remarked, Report, Turn
from ....protocol.values import clip
from ..names import lacking
from .config import Declared
from .names import EVERY_SERVER, McpNamed, covers, patterns, reaches, server_prefix
from .schemas import AdaptedSchema, UnusableSchemaError, adapt

if TYPE_CHECKING:
    from .connection import Link, Listed

_Listing: TypeAlias = "Sequence[tuple[Listed, AdaptedSchema | str]]"
"""A server's tools, each with its schema for models, or why it can have none."""

START_SECONDS = 30.0
CALL_SECONDS = 600.0
RETRY_SECONDS = 300.0
"""How long to wait before retrying a server that failed to start."""


class McpServers:
    """Starts the servers on demand. Except for the constructor and `names`, use it on the I/O loop."""

    def __init__(self, declared: Mapping[str, Declared], workspace: str) -> None:
        self._servers = [_KnownServer(name, each, workspace) for name, each in declared.items()]
        self.names = tuple(declared)

    async def tools_for(self, turn: Turn, report: Callable[[Report], None]) -> "Sequence[McpTool]":
        setup = turn.setup
        names = self.names if turn.access.servers is None else turn.access.servers
        named = [each for each in patterns(setup.tools or ()) if each != EVERY_SERVER]
        for each in named:
            if not any(reaches(each, name) for name in names):
                report(Remarked(lacking(each)))
        wanted = [server for server in self._servers if server.name in names and server.could_serve(setup)]
        if not wanted:
            return ()
        tools: list[McpTool] = []
        taken: set[str] = set()
        for server, outcome in zip(wanted, await asyncio.gather(*(s.listing() for s in wanted)), strict=True):
            if isinstance(outcome, str):
                if any(reaches(each, server.name) for each in named):
                    raise Refusal("MCP_UNAVAILABLE", f"{outcome} This task lists its tools.")
                report(Remarked(f"{outcome} Agents work without its tools."))
                continue
            if setup.worktree or setup.write_scopes is not None:
                unbound = "is shared by all tasks, so worktrees and write scopes do not confine its tools"
                report(Remarked(f"The MCP server '{server.name}' {unbound}."))
            for listed, schema in outcome:
                if isinstance(schema, AdaptedSchema):
                    tools.append(McpTool(server, listed, schema, taken))
                    taken.add(tools[-1].name)
                else:
                    which = f"The tool '{clip(listed.name, 80)}' of the MCP server '{server.name}'"
                    report(Remarked(f"{which} is left out, as providers would refuse its schema: {schema}."))
        for each in named:
            if any(reaches(each, s.name) for s in wanted) and not any(tool.among([each]) for tool in tools):
                report(Remarked(lacking(each) + suggest(each, (tool.name for tool in tools))))
        return tools

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


class _KnownServer:
    def __init__(self, name: str, declared: Declared, workspace: str) -> None:
        self.name = name
        self.config, self._obstacle = declared
        self._workspace = workspace
        self._links: list[Link] = []
        """The current connection, and any earlier one whose process is still being ended."""
        self._starting: asyncio.Task[Link | str] | None = None
        self._retry_at = 0.0
        self._listed: _Listing | None = None
        self._closed = False

    def could_serve(self, setup: Setup) -> bool:
        if setup.read_only and self.config.needs not in (None, "read"):
            return False
        if any(covers(each, server_prefix(self.name)) for each in patterns(setup.denied_tools)):
            return False
        if setup.tools is None or "*" in setup.tools:
            return True
        return any(reaches(each, self.name) for each in patterns(setup.tools))

    async def listing(self) -> "_Listing | str":
        """The server's tools, or why it has none. The list is cached, so this restarts no dead server."""
        if self._listed is not None:
            return self._listed
        link = await self._link()
        return link if isinstance(link, str) else self._listed or ()

    async def call(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        link = await self._link()
        if isinstance(link, str):
            raise Refusal("MCP_UNAVAILABLE", link)
        return await link.call(tool, arguments, CALL_SECONDS)

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(link.close() for link in self._links))
        if self._starting:
            await asyncio.wait([self._starting])

    async def _link(self) -> "Link | str":
        if self._starting is None or self._spent(self._starting):
            self._starting = asyncio.create_task(self._start())
        # Shielded: other children wait for the same start.
        return await asyncio.shield(self._starting)

    def _spent(self, start: "asyncio.Task[Link | str]") -> bool:
        if not start.done():
            return False
        link = start.result()
        return start.get_loop().time() >= self._retry_at if isinstance(link, str) else not link.alive

    async def _start(self) -> "Link | str":
        try:
            link = await self._open()
        except Refusal as refusal:
            # One that has worked before may just be restarting, so the next call tries again.
            if self._listed is None:
                self._retry_at = asyncio.get_running_loop().time() + RETRY_SECONDS
            return f"The MCP server '{clip(self.name, 80)}' could not start: {refusal.message.rstrip('.')}."
        self._listed = await asyncio.to_thread(lambda: [(each, _adapted(each)) for each in link.tools])
        return link

    async def _open(self) -> "Link":
        if self._obstacle:
            raise Refusal("MCP_UNAVAILABLE", self._obstacle)
        try:
            # The SDK takes over a second to import, which would block the loop.
            await asyncio.to_thread(import_module, ".connection", __package__)
        except ImportError as error:
            remedy = "Run pip install 'callboard[mcp]'"
            raise Refusal(
                "MCP_UNAVAILABLE", f"the MCP SDK is missing or too old ({error}). {remedy}"
            ) from None
        from .connection import Link

        if self._closed:
            raise Refusal("MCP_UNAVAILABLE", "the runtime is closed")
        link = Link(self.name, self.config, self._workspace)
        self._links = [*(each for each in self._links if not each.gone), link]
        await link.ready(START_SECONDS)
        return link


def _adapted(listed: "Listed") -> AdaptedSchema | str:
    try:
        return adapt(listed.parameters)
    except UnusableSchemaError as error:
        return str(error)


class McpTool(McpNamed):
    def __init__(
        self, server: _KnownServer, listed: "Listed", schema: AdaptedSchema, taken: set[str]
    ) -> None:
        super().__init__(server.name, listed.name, taken)
        self.description = f"{listed.description} {schema.note}".strip()
        self.parameters: Json = schema.parameters
        self._schema = schema
        self.needs: Permission = server.config.needs or ("read" if listed.read_only else "write")
        self._server = server

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        return await self._server.call(self.origin[1], self._schema.restore(arguments))
