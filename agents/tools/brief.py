"""What each request of a team's lead or member says of its tools: only the usual ones, and those in brief.

Their prompts explain how to use those, and `find_tools` has every tool in full.
"""

from collections.abc import Collection
from copy import copy
from typing import Any, cast

from msgspec.structs import replace

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.turns import LentTool
from .background import BACKGROUND_TOOLS
from .files import EDIT, WRITE
from .lent import Loan
from .on_demand import by_name
from .shell import SHELL
from .typed import TypedTool

RARELY_USED = (WRITE, EDIT, SHELL, *BACKGROUND_TOOLS)
"""Leaves make the changes, and checks have a tool of their own."""
_SHORTENED = ("read", "list", "search", "find_tools", "use_tool")


def further_tools(usable: Collection[Tool], loan: Loan) -> str:
    """Name the tools that are on demand. A lead is told to change no files, so it is not told how to."""
    unnamed = (WRITE, EDIT) if loan.leads else ()
    own = [tool for tool in usable if tool in RARELY_USED and tool not in unnamed]
    return by_name([*own, *(tool for tool in loan.offered if tool.on_demand)])


def in_brief(tool: Tool) -> Tool:
    """A copy of a standard tool with a short schema. Any other tool is described as its author wrote."""
    if type(tool) is not TypedTool or tool.name not in _SHORTENED:
        return tool
    short = copy(cast("TypedTool[Any]", tool))
    short.parameters = _shortened(short.parameters)
    return short


def lent_to_show(loan: Loan) -> tuple[LentTool, ...]:
    if not loan.coordinates:
        return loan.offered
    usual = (tool for tool in loan.offered if not tool.on_demand)
    return tuple(replace(tool, parameters=_shortened(tool.parameters, tool.rare)) for tool in usual)


def _shortened(schema: Json, rare: Collection[str] = ()) -> Json:
    """Only the names, types and choices of the usual arguments. A refusal states any limit that is broken."""
    short = {
        key: schema[key] for key in ("type", "enum", "required", "additionalProperties") if schema.get(key)
    }
    if "properties" in schema:
        usual = (name for name in schema["properties"] if name not in rare)
        short["properties"] = {name: _shortened(schema["properties"][name], rare) for name in usual}
    if "items" in schema:
        short["items"] = _shortened(schema["items"], rare)
    return short
