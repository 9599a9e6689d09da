"""Tools that are too many to describe in every request. A model finds them with one tool, and calls them
with another, so the request's list of tools never changes and the provider's cache stays valid."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from msgspec import Meta, Struct, field

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.turns import Access
from ...protocol.values import clip
from .host_functions import HostTool
from .mcp.names import McpNamed, patterns
from .typed import TypedTool

MAX_TOOLS = 128
"""The most that OpenAI takes in one request."""
MAX_MCP_TOOLS = 40
"""More are not worth their tokens in every request."""
_FOUND = 8


class FindTools(Struct, frozen=True):
    """Search the further tools that you have, and get their descriptions and input schemas."""

    query: Annotated[str, Meta(description="Keywords or a tool's name. Leave it out to list all names.")] = ""


class UseTool(Struct, frozen=True):
    """Call a tool that find_tools has described."""

    name: str
    arguments: dict[str, Json] = field(default_factory=dict[str, Json])


def held_back(tools: Sequence[Tool], named: Sequence[str], lent: int) -> list[Tool]:
    """Choose the tools to offer only on demand. Those that the task lists by name are chosen last."""
    exact = set(patterns(named))
    served: list[Tool] = [tool for tool in tools if isinstance(tool, McpNamed)]
    unnamed = [tool for tool in served if tool.name not in exact]
    if len(unnamed) <= MAX_MCP_TOOLS and len(tools) + lent <= MAX_TOOLS:
        return []
    for held in (unnamed, served):
        if len(tools) - len(held) + lent + 2 <= MAX_TOOLS:
            return held
    return [*served, *(tool for tool in tools if isinstance(tool, HostTool))]


def on_demand(
    tools: Sequence[Tool], call_tool: Callable[[str, Json], Awaitable[dict[str, Json]]]
) -> tuple[Tool, Tool]:
    """Build `find_tools` and `use_tool`, which replace `tools`. `call_tool` checks and runs each call."""

    async def find(call: FindTools, _: Access) -> dict[str, Json]:
        return {"ok": True, "output": _search(tools, call.query)}

    tool = TypedTool("find_tools", "read", FindTools, find)
    sources = Counter(each.name.split("__")[1] if "__" in each.name else "the host" for each in tools)
    counts = ", ".join(f"{number} from {source}" for source, number in sources.items())
    tool.description += f" There are {clip(counts, 800)}. Call one with use_tool."
    # It counts as writing so that its calls run in order.
    return tool, TypedTool("use_tool", "write", UseTool, lambda call, _: call_tool(call.name, call.arguments))


def _search(tools: Sequence[Tool], query: str) -> str:
    words = set(re.findall(r"[^\W_]+", query.lower()))

    def score(tool: Tool) -> int:
        name, text = tool.name.lower(), tool.description.lower()
        whole = name == query.strip().lower() or name.endswith(f"__{query.strip().lower()}")
        return 1000 * whole + sum(3 * (word in name) + (word in text) for word in words)

    found = sorted(filter(score, tools), key=score, reverse=True)
    if not found:
        names = "\n".join(tool.name for tool in tools)
        return f"{'Nothing matches. ' * bool(words)}Search for one of these to get its schema:\n{names}"
    lines = [
        json.dumps({"name": t.name, "description": t.description, "schema": t.parameters}, ensure_ascii=False)
        for t in found[:_FOUND]
    ]
    if len(found) > _FOUND:
        lines.append(f"[{len(found) - _FOUND} more match less well.]")
    return "\n".join(lines)
