"""Carries out the web tools for all of a host's runs, and keeps the pages that each has fetched."""

import asyncio
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

from ....protocol.base import Json
from ....protocol.errors import Refusal
from ....protocol.turns import Access
from ....sandbox.checker.pool import Checker
from ..typed import PAGE_CHARS
from .tools import WebFetch, WebSearch

KEPT_SECONDS = 15 * 60
MOST_KEPT_CHARS = 32_000_000
_PART_CHARS = PAGE_CHARS - 10_000
"""Leaves room for the page's URL and the note on the next part."""


class WebPage(NamedTuple):
    url: str
    """Where it was found, after any redirects."""
    text: str
    image: dict[str, Json] | None = None
    """The tool's whole result, if it is an image. Those are not kept."""


@dataclass
class _Kept:
    since: float = field(default_factory=time.monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held during the download, so that tasks which want the page together share one."""
    page: WebPage | None = None
    failure: Refusal | None = None
    """That of the latest download. Only the calls that waited for that one get it."""


class WebClient:
    """It is used only on the I/O loop."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._kept: dict[Hashable, _Kept] = {}
        """Oldest first."""
        self._loaded = False

    async def run(self, call: WebFetch | WebSearch, access: Access) -> dict[str, Json]:
        if not self._loaded:
            # The libraries take a second to import, which would block the loop.
            await asyncio.to_thread(import_module, ".download", __package__)
            self._loaded = True
        if isinstance(call, WebSearch):
            from .searxng import search

            return await search(call, access)
        page = await self._page(call.url, access)
        return page.image or _part_of(page, call.offset)

    async def _page(self, url: str, access: Access) -> WebPage:
        from .download import download

        url = url.strip().partition("#")[0]
        self._forget_oldest()
        # A run's tasks have their outputs in one folder. A resume may bring other rules.
        key = os.path.dirname(access.outputs or ""), access.web, access.deny, url
        kept = self._kept.setdefault(key, _Kept())
        earlier = kept.failure
        async with kept.lock:
            if kept.failure and kept.failure is not earlier:
                raise Refusal(kept.failure.code, kept.failure.message)
            try:
                page = kept.page or await download(url, access, self._checker)
            except Refusal as refusal:
                kept.failure = Refusal(refusal.code, refusal.message)  # Its traceback would keep the body.
                raise
            kept.page = None if page.image else page
        return page

    def _forget_oldest(self) -> None:
        size = sum(len(each.page.text) for each in self._kept.values() if each.page)
        for key, kept in list(self._kept.items()):
            if size <= MOST_KEPT_CHARS and time.monotonic() - kept.since < KEPT_SECONDS:
                return
            size -= len(kept.page.text) if kept.page else 0
            del self._kept[key]


def _part_of(page: WebPage, offset: int) -> dict[str, Json]:
    total = len(page.text)
    if offset and offset >= total:
        raise Refusal("BAD_ARGUMENTS", f"The page has only {total} characters, so `offset` is past its end.")
    text = page.text[offset : offset + _PART_CHARS]
    end = offset + len(text)
    sections = [
        f"URL: {page.url}",
        text or "[The page has no text. It may need JavaScript, which is not run.]",
    ]
    if end < total:
        sections.append(f"[Characters {offset} to {end} of {total}. For more, fetch it with offset={end}.]")
    return {"output": "\n\n".join(sections), "url": page.url, "text": text, "total_chars": total}
