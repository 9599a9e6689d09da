"""A provider's own web search, which runs within a model request and is billed with it."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelResponse, NativeToolReturnPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ...protocol.abilities.lack import Lack
from ...protocol.ports import Tool
from ...protocol.turns import Lacked, Remarked, Report, Turn
from ...protocol.values import clip, well_formed
from ..tools.web.domains import DomainLists, among
from ..tools.web.tools import WebTool
from .client import ModelClient
from .options import is_an_imitation, sdk_of
from .sdk_warnings import quietly

MOST_SEARCHES = 5
"""In one request. The model gets as many again after each call of another tool."""
_RESULT_TOKENS = 10_000
"""An allowance for what one search adds to the input."""
_ANY_TOOL = ToolDefinition(name="read")
_FAILED = Lack(
    "web",
    "A provider's own web search failed.",
    "`native_search = false` and a `search_url` under [web] would use a SearXNG server.",
)


def choose_search(
    tools: Sequence[Tool], turn: Turn, client: ModelClient, report: Callable[[Report], None]
) -> tuple[Sequence[Tool], WebSearchTool | None]:
    """The tools that the model has, and its provider's search if that takes the place of `web_search`."""
    ours = next((tool for tool in tools if isinstance(tool, WebTool) and tool.name == "web_search"), None)
    if ours is None:
        return tools, None
    native = _native(turn, client, alone=len(tools) == 1 and not turn.lent)
    if isinstance(native, WebSearchTool):
        return tools, native
    if turn.access.web.search_url:
        return tools, None
    remedy = "Set `search_url` under [web] to a SearXNG server."
    report(Remarked(f"Agents on {client.name} had no web_search: {native}. {remedy}"))
    return [tool for tool in tools if tool is not ours], None


def failed_searches(response: ModelResponse) -> Iterator[Lacked]:
    """A search that fails does not fail its request: the model answers without it."""
    for part in response.parts:
        if isinstance(part, NativeToolReturnPart) and isinstance(content := cast(object, part.content), dict):
            fields = cast("dict[str, object]", content)
            # Anthropic gives a code, and OpenAI a status.
            code = fields.get("error_code") or (fields.get("status") == "failed" and "failed")
            if code and code != "max_uses_exceeded":
                yield Lacked(_FAILED, well_formed(clip(f"web_search: {code}", 100)))


def search_settings(model: Model) -> ModelSettings:
    """OpenAI limits the calls of its own tools for a whole request, not in a tool's definition."""
    limits = model.system == "openai" and type(model).__name__.endswith("ResponsesModel")
    return ModelSettings(extra_body={"max_tool_calls": MOST_SEARCHES}) if limits else ModelSettings()


def input_with_searches(tokens: int) -> int:
    """A request's input at worst: after each search, the model reads all of it again with the results."""
    return sum(tokens + searches * _RESULT_TOKENS for searches in range(MOST_SEARCHES + 1))


def _native(turn: Turn, client: ModelClient, alone: bool) -> WebSearchTool | str:
    """The provider's search, or why it cannot be used. `alone` says that the model has no other tool."""
    model, domains = client.model, DomainLists.of(turn.access)
    others = [] if alone else [_ANY_TOOL]
    if not turn.access.web.native_search:
        return "`native_search` is off"
    if is_an_imitation(model) or not _takes(model, WebSearchTool(), others):
        return "it has no search of its own"
    if turn.setup.batch and sdk_of(model) != "anthropic":
        return "its own search does not work in batches"
    if turn.limited and client.prices.lacks_search_fee:
        return "a limit needs the fee of its own search, as `web_search` in its [[prices]] entry"
    # Providers take one list or the other.
    allowed = [each for each in domains.allowed if not among(each, domains.denied)]
    tool = WebSearchTool(
        allowed_domains=allowed or None,
        blocked_domains=None if allowed else list(domains.denied) or None,
    )
    one_list = not domains.allowed or (allowed and not any(among(each, allowed) for each in domains.denied))
    if "*" in "".join(domains.denied) or not (one_list and _takes(model, tool, others)):
        return "its own search cannot keep to the run's domain lists"
    if not model.unsupported_native_tool_settings(WebSearchTool(max_uses=MOST_SEARCHES)):
        tool.max_uses = MOST_SEARCHES
    return tool


def _takes(model: Model, tool: WebSearchTool, others: list[ToolDefinition]) -> bool:
    try:
        with quietly():
            model.prepare_request(None, ModelRequestParameters(function_tools=others, native_tools=[tool]))
    except UserError:
        return False
    return True
