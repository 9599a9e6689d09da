"""One connection to an MCP server, from its start to its end. Importing this module loads the SDK."""

import asyncio
import base64
import logging
from contextlib import AsyncExitStack
from typing import NamedTuple, cast

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from ....protocol.base import Json
from ....protocol.errors import Refusal
from ....protocol.limits import MAX_IMAGES
from ....protocol.settings import McpServer
from ....protocol.values import as_text, clip, plain_json, well_formed
from ..images import image_result
from .stdio import ServerProcess

_LOST = (ConnectionClosedError, SessionNotFoundError, httpx2.RequestError)

# With no handler at all, Python would print the SDK's tracebacks over the progress display.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Listed(NamedTuple):
    name: str
    description: str
    parameters: Json
    read_only: bool


class Link:
    """A connection to an MCP server. One task holds it, as the SDK must be entered and left by one."""

    def __init__(self, name: str, config: McpServer, workspace: str) -> None:
        self.tools: list[Listed] = []
        self._name = name
        self._trouble = ""
        self._scope = anyio.CancelScope()
        self._process = ServerProcess(self._end)
        loop = asyncio.get_running_loop()
        self._client: asyncio.Future[Client] = loop.create_future()
        self._holder = loop.create_task(self._hold(config, workspace))

    @property
    def alive(self) -> bool:
        return not (self._scope.cancel_called or self.gone)

    @property
    def gone(self) -> bool:
        return self._holder.done()

    async def ready(self, seconds: float) -> None:
        either = [self._client, self._holder]
        if not (await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
            self._end()
            raise Refusal("MCP_UNAVAILABLE", f"it did not answer in {seconds:g} s")
        if not self._client.done():
            raise Refusal("MCP_UNAVAILABLE", self._cause())

    async def call(self, tool: str, arguments: dict[str, Json], seconds: float) -> dict[str, Json]:
        # If the request is cancelled, the SDK tells the server.
        request = asyncio.create_task(
            self._client.result().call_tool(tool, plain_json(arguments, "The call"))
        )
        try:
            await asyncio.wait([request, self._holder], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            request.cancel()
            request.add_done_callback(lambda done: done.cancelled() or done.exception())
        if request.done() and not request.cancelled():
            error = request.exception()
            if error is None:
                return await _outcome(request.result())
            if self.alive and not isinstance(error, _LOST):
                raise Refusal("TOOL_FAILED", f"{tool} failed: {_describe(error)}")
        elif self.alive:
            raise Refusal("TOOL_TIMEOUT", f"The MCP server '{self._name}' did not answer in {seconds:g} s.")
        await self.close()
        raise Refusal(
            "MCP_UNAVAILABLE",
            f"The MCP server '{self._name}' was lost: {self._cause().rstrip('.')}."
            " The call may or may not have taken effect. The next call connects anew.",
        )

    async def close(self) -> None:
        self._end()
        await asyncio.wait([self._holder])

    def _end(self) -> None:
        # Not `Task.cancel`, which would cut through the shields around the ending of the process.
        self._scope.cancel()

    def _cause(self) -> str:
        said = self._process.last_words
        return well_formed(clip(f"it said: {said}" if said else self._trouble or "the connection ended", 600))

    async def _hold(self, config: McpServer, workspace: str) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    if config.url:
                        http = await stack.enter_async_context(await asyncio.to_thread(_http_client, config))
                        transport = streamable_http_client(
                            config.url, http_client=http, max_sse_event_size=64 * 2**20
                        )
                    else:
                        transport = self._process.run(config, workspace)
                    # A result that strays from its own schema is still of use to a model.
                    client = Client(transport, cache=None, validate_tool_results=False)
                    await stack.enter_async_context(client)
                    self.tools = await _list_tools(client)
                    self._client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            self._trouble = _describe(error)


def _http_client(config: McpServer) -> httpx2.AsyncClient:
    """Build the HTTP client, which blocks to load certificates. Callers set their own read timeouts."""
    return httpx2.AsyncClient(headers=config.headers, timeout=httpx2.Timeout(30, read=None, pool=None))


async def _list_tools(client: Client) -> list[Listed]:
    tools: dict[str, Listed] = {}
    cursor: str | None = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            schema: dict[str, Json] = {"type": "object", "properties": {}, **tool.input_schema}
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            tools[tool.name] = Listed(tool.name, tool.description or tool.title or "", schema, read_only)
        if not (cursor := page.next_cursor):
            break
    return list(tools.values())


async def _outcome(result: types.CallToolResult) -> dict[str, Json]:
    texts: list[str] = []
    images: list[Json] = []
    for block in result.content:
        if result.is_error or (encoded := _image_data(block)) is None:
            texts.append(_shown(block))
        elif len(images) == MAX_IMAGES:
            texts.append(f"[An image is left out: one result shows at most {MAX_IMAGES}.]")
        else:
            shown = await asyncio.to_thread(_image, encoded, str(len(images) + 1))
            texts.append(shown["output"])
            images += shown.get("images", ())
    data = result.structured_content
    text = "\n".join(texts) or ("" if data is None else as_text(data))
    if result.is_error:
        raise Refusal("TOOL_FAILED", text or "The tool failed, and did not say why.")
    return {"ok": True, "output": text} | ({"images": images} if images else {})


def _image_data(block: types.ContentBlock) -> str | None:
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.BlobResourceContents):
        return block.resource.blob if (block.resource.mime_type or "").startswith("image/") else None
    return block.data if isinstance(block, types.ImageContent) else None


def _image(encoded: str, name: str) -> dict[str, Json]:
    """A bad image does not fail the call, which has had its effect."""
    try:
        return image_result(base64.b64decode(encoded), name)
    except ValueError:
        return {"output": "[An image is left out: it is not valid base64.]"}
    except Refusal as refusal:
        return {"output": f"[An image is left out: {refusal.message}]"}


def _shown(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[The result holds {block.type} content, which cannot be shown as text.]"


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = cast("BaseExceptionGroup[BaseException]", error).exceptions[0]
    return str(error) or type(error).__name__
