"""Lets children on workers use the web through the host.

So a run has one cache of pages, and an address such as a search server's on loopback means the same to all.
"""

from collections.abc import Sequence

import msgspec

from ...agents.tools.web.tools import WebFetch, WebRunner, WebSearch, web_tools
from ...protocol.base import Json
from ...protocol.cluster import messages as c
from ...protocol.cluster.calls import Peer
from ...protocol.errors import Refusal
from ...protocol.ports import Tool
from ...protocol.turns import Access
from .remote_worker import RemoteWorker


def serve_web(run: WebRunner, worker: RemoteWorker) -> None:
    async def call_tool(call: c.WebCall) -> dict[str, Json]:
        access = worker.assignment(call.child).turn.access
        if not access.web.enabled:
            raise Refusal("WEB_OFF", "A worker asked for the web in a run that does not have it.")
        return await run(msgspec.convert(call.arguments, WebSearch if call.search else WebFetch), access)

    worker.peer.serve(c.CALL_WEB_TOOL, call_tool)


def relayed_web_tools(host: Peer, child: int) -> Sequence[Tool]:
    async def run(call: WebFetch | WebSearch, _: Access) -> dict[str, Json]:
        arguments = msgspec.structs.asdict(call)
        return await host.call(c.CALL_WEB_TOOL, c.WebCall(child, isinstance(call, WebSearch), arguments))

    return web_tools(run)
