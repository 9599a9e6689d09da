"""Turns an HTML page into Markdown. It runs in a `Checker`'s process."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import markdownify
from bs4 import BeautifulSoup

_UNSEEN = ("title", "script", "style", "template", "svg", "iframe")


def markdown_of(content: str, charset: str | None, url: str) -> str:
    """`content` has the page's bytes as Latin-1, since it travels as JSON. `charset` is the response's."""
    # Python's own parser garbles lists and tables that omit end tags, as HTML allows.
    page = BeautifulSoup(content.encode("latin-1"), "lxml", from_encoding=charset)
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
    text = re.sub(r"\n{3,}", "\n\n", converter.convert_soup(page)).strip()
    return f"Title: {title}\n\n{text}" if title and text else text


def _absolute(base: str, link: str) -> str:
    """The link's whole URL, or "" for one that leads to no other page."""
    with suppress(ValueError):
        if not link.lower().startswith(("#", "data:", "javascript:")):
            return urljoin(base, link)
    return ""
