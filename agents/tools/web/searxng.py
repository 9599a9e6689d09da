"""Searches with a SearXNG server, through its JSON API."""

import asyncio
from contextlib import suppress

import httpx2
import msgspec

from ....protocol.base import Json
from ....protocol.errors import Refusal
from ....protocol.turns import Access
from ....protocol.values import clip
from .domains import DomainLists
from .tools import WebSearch

MOST_RESULTS = 10
MOST_SECONDS = 30
_HINTS = {
    403: " Its settings.yml must list `json` under search.formats.",
    429: " Its limiter turns programs away: set server.limiter to false in its settings.yml.",
}


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _Hits(msgspec.Struct):
    results: list[_Hit]
    unresponsive_engines: list[list[Json]] = []
    """The name of each, and what went wrong."""


async def search(call: WebSearch, access: Access) -> dict[str, Json]:
    if not access.web.search_url:
        raise Refusal(
            "NO_SEARCH",
            "No search server is set up: only the user can do that, with the setting web.search_url."
            " If you have a search of your own, use that.",
        )
    domains, asked = DomainLists.of(access), DomainLists.named(call.allowed_domains, call.blocked_domains)
    # Only the first page of results is read, which might otherwise have none from these.
    sites = " OR ".join(f"site:{each}" for each in asked.allowed)
    found = await _ask(access.web.search_url, f"{call.query} {sites}".strip())
    if not found.results and found.unresponsive_engines:
        engines = "; ".join(": ".join(map(str, each)) for each in found.unresponsive_engines)
        raise _failed(f"found nothing, and these of its engines failed: {clip(engines, 500)}.")
    results = [
        {"title": _line(hit.title, 200), "url": hit.url, "excerpt": _line(hit.content, 500)}
        for hit in found.results
        if hit.url and _is_open(hit.url, domains) and _is_open(hit.url, asked)
    ][:MOST_RESULTS]
    listed = (f"{n}. {each['title']}\n{each['url']}\n{each['excerpt']}" for n, each in enumerate(results, 1))
    nothing = "No result is in a domain that this search may use." if found.results else "Nothing was found."
    return {"output": "\n\n".join(map(str.strip, listed)) or nothing, "results": results}


async def _ask(server: str, query: str) -> _Hits:
    """The user chose the server, so it may be a private one. A query can make it redirect to anywhere."""
    try:
        url = httpx2.URL(server)
        url = url.copy_with(path=f"{url.path.rstrip('/').removesuffix('/search')}/search")
        async with asyncio.timeout(MOST_SECONDS), httpx2.AsyncClient(timeout=None) as client:
            response = await client.get(url.copy_merge_params({"q": query, "format": "json"}))
    except TimeoutError:
        raise _failed(f"did not answer within {MOST_SECONDS} s.") from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise _failed(f"could not be reached: {str(error) or 'no answer'}") from None
    if not response.is_success:
        hint = (
            " Redirects are not followed." if response.is_redirect else _HINTS.get(response.status_code, "")
        )
        raise _failed(f"answered with HTTP {response.status_code}.{hint}")
    try:
        return msgspec.json.decode(response.content, type=_Hits)
    except (ValueError, msgspec.DecodeError):
        raise _failed("did not answer with SearXNG's JSON.") from None


def _is_open(url: str, domains: DomainLists) -> bool:
    with suppress(ValueError):
        return domains.why_closed(url) is None
    return False


def _line(text: str | None, limit: int) -> str:
    return clip(" ".join((text or "").split()), limit)


def _failed(problem: str) -> Refusal:
    # The URL is left out, since it may hold a password.
    return Refusal("SEARCH_FAILED", f"The search server (the setting web.search_url) {problem}")
