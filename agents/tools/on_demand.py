"""Tools that are too many or too rarely used to describe in every request. A model finds them with one tool,
and calls them with another, so the list of tools never changes and the provider's cache stays valid."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from msgspec import Meta, Struct, field

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.turns import Access, LentTool
from ...protocol.values import clip
from .host_functions import HostTool
from .mcp.names import McpNamed, patterns
from .typed import TypedTool

MAX_TOOLS = 128
"""The most that OpenAI takes in one request."""
MAX_MCP_TOOLS = 40
"""More are not worth their tokens in every request."""
USE_TOOL = "use_tool"
_FOUND = 8
_AnyKeys = Annotated[dict[str, Json], Meta(extra_json_schema={"additionalProperties": True})]


class FindTools(Struct, frozen=True):
    """Search your tools by name or keywords, and get their full descriptions and input schemas."""

    query: Annotated[str, Meta(description="Keywords or a tool's name. Leave it out to list all names.")] = ""


class UseTool(Struct, frozen=True):
    """Call any tool that find_tools knows."""

    name: str
    arguments: _AnyKeys = field(default_factory=dict[str, Json])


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


def by_source(tools: Sequence[Tool]) -> str:
    """Tell a model of tools that are too many to name."""
    sources = Counter(each.name.split("__")[1] if "__" in each.name else "the host" for each in tools)
    counts = ", ".join(f"{number} from {source}" for source, number in sources.items())
    return f" There are {clip(counts, 800)}. Call one with use_tool." if tools else ""


def by_name(tools: Sequence[Tool | LentTool]) -> str:
    """Tell a model of tools with their required arguments, so that most calls need no search."""
    calls = (f"{tool.name}({', '.join(tool.parameters.get('required', ()))})" for tool in tools)
    return f" With use_tool you can also call {', '.join(calls)}."


def on_demand(
    tools: Sequence[Tool | LentTool], told: str, call_tool: Callable[[str, Json], Awaitable[dict[str, Json]]]
) -> tuple[TypedTool[FindTools], TypedTool[UseTool]]:
    """Build `find_tools`, whose description ends in `told`, and `use_tool`, which runs `call_tool`."""

    async def find(call: FindTools, _: Access) -> dict[str, Json]:
        return {"ok": True, "output": _search(tools, call.query)}

    tool = TypedTool("find_tools", "read", FindTools, find)
    tool.description += told
    # It counts as writing so that its calls run in order.
    return tool, TypedTool(USE_TOOL, "write", UseTool, lambda call, _: call_tool(call.name, call.arguments))


def _search(tools: Sequence[Tool | LentTool], query: str) -> str:
    words = set(re.findall(r"[^\W_]+", query.lower()))

    def score(tool: Tool | LentTool) -> int:
        name, text = tool.name.lower(), tool.description.lower()
        whole = name == query.strip().lower() or name.endswith(f"__{query.strip().lower()}")
        return 1000 * whole + sum(3 * (word in name) + (word in text) for word in words)

    named = [tool for tool in tools if tool.name == query.strip()]
    found = named or sorted(filter(score, tools), key=score, reverse=True)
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
