"""`web_fetch` and `web_search` as agents see them, and what a run's summary says when they fail."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from ....protocol.abilities.lack import Lack
from ....protocol.abilities.tools import WEB_OFF
from ....protocol.base import Json
from ....protocol.turns import Access
from ..typed import TypedTool

_SEE_ERRORS = "`callboard show RUN TASK` has the errors."
WEB_LACKS = {
    "WEB_OFF": WEB_OFF,
    "PRIVATE_ADDRESS": Lack(
        "web", "web_fetch refused private addresses.", "`allow_local = true` under [web] would allow them."
    ),
    "DOMAIN_DENIED": Lack(
        "web",
        "web_fetch refused some domains.",
        "See `allow_domains` and `deny_domains` under [web], and the project's deny rules.",
    ),
    "WEB_UNREACHABLE": Lack("web", "web_fetch could not reach some sites.", _SEE_ERRORS),
    "NO_SEARCH": Lack(
        "web", "web_search had no search server.", "`search_url` under [web] would name a SearXNG server."
    ),
    "SEARCH_FAILED": Lack("web", "The search server at `web.search_url` failed.", _SEE_ERRORS),
}
"""By the code of a refusal. An agent may answer without the web, and then nothing else would tell."""


class WebFetch(Struct, frozen=True):
    """Fetch a web page (WebFetch) and get it as Markdown. A long page comes in parts."""

    url: Annotated[str, Meta(min_length=1, max_length=8000, description="An http or https URL.")]
    offset: Annotated[int, Meta(ge=0, description="How many characters of the page to skip.")] = 0


class WebSearch(Struct, frozen=True):
    """Search the web (WebSearch) and get titles, URLs and excerpts."""

    query: Annotated[str, Meta(min_length=1, max_length=1000, description="What to search for.")]
    allowed_domains: Annotated[list[str], Meta(description="Give only results from these domains.")] = []
    blocked_domains: Annotated[list[str], Meta(description="Give no results from these domains.")] = []


WebRunner: TypeAlias = Callable[[WebFetch | WebSearch, Access], Awaitable[dict[str, Json]]]


class WebTool(TypedTool[WebFetch | WebSearch]):
    """A tool that is offered only if the run has the web."""

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        # Claude Code's WebFetch takes a question about the page. Here the agent reads the page itself.
        return await super().call({key: arguments[key] for key in arguments if key != "prompt"}, access)


def web_tools(run: WebRunner) -> tuple[WebTool, ...]:
    return WebTool("web_fetch", "read", WebFetch, run), WebTool("web_search", "read", WebSearch, run)
