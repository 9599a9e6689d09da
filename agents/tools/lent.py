"""Calls to lent tools, which a child's owner (such as a team) provides and runs itself."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.turns import Busy, LentTool, Report, ToolCalled, ToolResult, Turn
from ...protocol.values import clip, well_formed
from ..outcomes import as_data

_BUSY_SECONDS = 1.0
_REQUESTS = itertools.count(1)
"""Request ids are unique across turns, so a late result never answers a later turn's call."""


@dataclass(frozen=True)
class LentOutcome:
    result: dict[str, Json]
    shown: str
    """The result as the text that a model reads."""
    ends_turn: bool = False


class Loan:
    """One turn's client for its owner's tools, briefings and heartbeats. It is used only on the I/O loop."""

    def __init__(self, turn: Turn, report: Callable[[Report], None]) -> None:
        self.tools = {} if turn.repair else {tool.name: tool for tool in turn.lent}
        self.offered = tuple(tool for tool in self.tools.values() if tool.offered)
        self.coordinates = any(tool.on_demand for tool in self.offered)
        """Whether the agent directs others, as a lead or a member does. See `brief`."""
        self.leads = turn.role == "lead"
        self._briefing = None if turn.repair else turn.briefing
        self._watched = turn.role is not None
        self._report = report
        self._results: dict[int, asyncio.Future[ToolResult]] = {}
        self._last_busy = -math.inf

    async def forward(self, name: str, arguments: dict[str, Json]) -> ToolResult:
        request = next(_REQUESTS)
        result = self._results[request] = asyncio.get_running_loop().create_future()
        self._report(ToolCalled(request, name, arguments))
        try:
            return await result
        finally:
            del self._results[request]

    def settle(self, result: ToolResult) -> None:
        waiting = self._results.get(result.request)
        if waiting and not waiting.done():
            waiting.set_result(result)

    async def briefing(self) -> str:
        """Fetch the owner's status text for the next request, or "" if there is none or the call fails."""
        if self._briefing is None:
            return ""
        result = (await self.forward(self._briefing, {})).result
        output = result.get("output")
        return well_formed(output.strip()) if result.get("ok", True) and isinstance(output, str) else ""

    def busy(self) -> None:
        if self._watched and (now := time.monotonic()) - self._last_busy >= _BUSY_SECONDS:
            self._last_busy = now
            self._report(Busy())


def plain_arguments(tool: LentTool, given: object) -> dict[str, Json]:
    try:
        arguments = as_data(given, f"The input of {tool.name}")
    except Exception as error:  # A function's own objects may raise anything.
        raise Refusal("SCHEMA_VIOLATION", str(error)) from None
    if not isinstance(arguments, dict):
        raise Refusal("SCHEMA_VIOLATION", f"The input of {tool.name} must be a JSON object.")
    return cast("dict[str, Json]", arguments)


def command_of(tool: LentTool, arguments: dict[str, Json]) -> list[str] | None:
    """The argv that a call would run; None if it runs nothing, or its owner is sure to refuse it."""
    argv: object = arguments.get("argv") or []
    if not (tool.runs_command and tool.offered and isinstance(argv, list)):
        return None
    words = [arguments.get("command"), *cast("list[Json]", argv)]
    return cast("list[str]", words) if all(isinstance(word, str) for word in words) else None


def lent_refusal(code: str, message: str) -> dict[str, Json]:
    """Build an error result in the same format as the owner's own."""
    hint = {
        "SCHEMA_VIOLATION": "Call it again with a JSON object that fits its schema.",
        "PERMISSION_DENIED": "Declare an allowed command in its place, which keeps what was produced,"
        " or report that this one is needed.",
    }.get(code, "Make no more calls.")
    return {"ok": False, "code": code, "message": well_formed(clip(message, 5000)), "hint": hint}
