"""Downloads one page through pydantic-ai's guards against requests to private addresses."""

import asyncio
import re

import httpx2
from pydantic_ai.models import OutgoingRequest, safe_download

from ....protocol.errors import Refusal
from ....protocol.limits import MIB
from ....protocol.provider_keys import hide_keys
from ....protocol.turns import Access
from ....protocol.values import clip, well_formed
from ....sandbox.checker.pool import Checker
from ....sandbox.files.images import is_image
from ..images import image_result
from .client import WebPage
from .domains import DomainLists

MOST_BYTES = 10 * MIB
MOST_SECONDS = 30
_CONVERSION_SECONDS = 20
_HEADERS = {"User-Agent": "Callboard", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|.*[/+-](json|xml|yaml|toml|javascript|ndjson)")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)


async def download(url: str, access: Access, checker: Checker) -> WebPage:
    url, response = await _guarded(url if _SCHEME.match(url) else f"https://{url}", access)
    content_type = response.headers.get("content-type", "")
    kind = content_type.partition(";")[0].strip().lower()
    if kind in _HTML:
        # Parsing holds the GIL, for as long as the page's author likes.
        text = await checker.call(
            "agents.tools.web.markdown:markdown_of",
            response.content.decode("latin-1"),
            content_type,
            url,
            seconds=_CONVERSION_SECONDS,
            what="Turning the page into Markdown",
        )
    elif not _TEXT.fullmatch(kind) and is_image(response.content):
        return WebPage(url, "", await asyncio.to_thread(image_result, response.content, url))
    elif _TEXT.fullmatch(kind) or not _is_binary(response.content):
        text = response.text.removeprefix("\ufeff")
    else:
        what = clip(kind, 80) or "binary"
        raise Refusal("NOT_TEXT", f"{url} is {what}, and web_fetch reads only HTML, text and images.")
    # Before the page is cut into parts, which could divide a key.
    return WebPage(url, hide_keys(well_formed(text)))


def _is_binary(content: bytes) -> bool:
    """Servers send source files and READMEs under many types, such as application/octet-stream."""
    return b"\0" in content or content.startswith(b"%PDF")


async def _guarded(url: str, access: Access) -> tuple[str, httpx2.Response]:
    """The URL after any redirects, and the response from there."""
    domains, reached = DomainLists.of(access), url

    def check(hop: str) -> None:
        if reason := domains.why_closed(hop):
            raise Refusal("DOMAIN_DENIED", f"{hop} was not fetched: {reason}. Only the user can change that.")

    def before_request(request: OutgoingRequest) -> None:
        nonlocal reached
        check(reached := request.url)

    try:
        # The library looks a name up before it asks us, and a name can carry data out.
        check(url)
        async with asyncio.timeout(MOST_SECONDS):
            response = await safe_download(
                url,
                allow_local=access.web.allow_local,
                headers=_HEADERS,
                # Its lists match no subdomains, but they know every spelling of an IP address.
                blocked_domains=list(domains.denied),
                max_bytes=MOST_BYTES,
                per_request_headers=before_request,
            )
    except httpx2.HTTPStatusError as error:
        raise _status_refusal(reached, error.response) from None
    except TimeoutError:
        raise Refusal("WEB_UNREACHABLE", f"{reached} did not arrive within {MOST_SECONDS} s.") from None
    except httpx2.RequestError as error:
        reason = str(error) or "no answer"
        raise Refusal("WEB_UNREACHABLE", f"{reached} could not be fetched: {reason}") from None
    except (ValueError, httpx2.InvalidURL) as error:
        raise _refusal(url, str(error)) from None
    return reached, response


def _status_refusal(url: str, response: httpx2.Response) -> Refusal:
    status = f"{response.status_code} {clip(response.reason_phrase, 80)}".strip()
    if wait := response.headers.get("retry-after"):
        status += f" (Retry-After: {clip(wait, 40)})"
    return Refusal("HTTP_ERROR", f"{url} answered with HTTP {status}.")


def _refusal(url: str, reason: str) -> Refusal:
    """The library raises `ValueError` for all of these, so only its words tell them apart."""
    if reason.startswith("Access to private"):
        return Refusal(
            "PRIVATE_ADDRESS",
            f"{url} leads to a private or loopback address. Only the user can allow those, with the setting"
            " web.allow_local.",
        )
    codes = {"DNS resolution": "WEB_UNREACHABLE", "Domain ": "DOMAIN_DENIED"}
    code = next((code for start, code in codes.items() if reason.startswith(start)), "NOT_FETCHED")
    return Refusal(code, f"{url} was not fetched: {reason}")
