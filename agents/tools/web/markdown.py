"""Turns an HTML page into Markdown. It runs in a `Checker`'s process."""

import re
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import markdownify
from bs4 import BeautifulSoup
from w3lib.encoding import html_to_unicode

_UNSEEN = ("title", "script", "style", "template", "svg", "iframe")
_REFRESH = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)


def markdown_of(content: str, content_type: str, url: str) -> str:
    """`content` has the page's bytes as Latin-1, since it travels as JSON."""
    # As a browser decodes it. lxml gives an empty page for one byte outside the declared charset.
    _, html = html_to_unicode(content_type, content.encode("latin-1"))
    with warnings.catch_warnings(action="ignore"):  # Of pages that look like XML or a URL.
        # Python's own parser garbles lists and tables that omit end tags, as HTML allows.
        page = BeautifulSoup(html, "lxml")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    for tag in page.find_all(_UNSEEN):
        tag.extract()
    if base := page.find("base", href=True):
        url = _absolute(url, str(base["href"]))
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.find_all(name):
            tag[attribute] = _absolute(url, str(tag.get(attribute, "#")).strip())
    converter: Any = markdownify.MarkdownConverter(
        heading_style="ATX", bullets="-", escape_asterisks=False, escape_underscores=False
    )
    try:
        text: str = converter.convert_soup(page)
    except RecursionError:  # Each tag that a page leaves open nests the rest of it one level deeper.
        text = page.get_text("\n", strip=True)
    for tag in page.select('meta[http-equiv="refresh" i][content]'):
        if (found := _REFRESH.search(str(tag["content"]))) and (target := _absolute(url, found[1].strip())):
            text += f"\n\n[The page sends a browser on to {target}]"
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    return f"Title: {title}\n\n{text}" if title and text else text


def _absolute(base: str, link: str) -> str:
    """The link's whole URL, or "" for one that leads to no other page."""
    with suppress(ValueError):
        if not link.lower().startswith(("#", "data:", "javascript:")):
            return urljoin(base, link)
    return ""
