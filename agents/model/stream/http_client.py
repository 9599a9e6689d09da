"""The HTTP client that the OpenAI and Anthropic SDKs are given."""

import asyncio
import contextlib
import functools
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, cast

import httpx2

from .exchange import Exchange, current_exchange
from .joining import Joiner
from .transport import PacedTransport

_EVENTS = re.compile(rb"\s*(?:data|event|id|retry)?:")
_PROXY_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


class ModelHttpClient(httpx2.AsyncClient):
    """Fills in the current `Exchange`, and joins its stream's deltas. Other calls pass through."""

    def __init__(self, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        super().__init__(limits=_PROXY_LIMITS, transport=transport)
        self._merged_headers = functools.lru_cache(8)(super()._merge_headers)

    def _merge_headers(self, headers: Any = None) -> Any:
        """The SDKs give the same list for each request, which takes a copy of the result."""
        if type(headers) is list:
            return self._merged_headers(tuple(cast("list[tuple[str, str]]", headers)))
        return super()._merge_headers(headers)

    def _init_transport(self, *_: Any, **options: Any) -> httpx2.AsyncBaseTransport:
        """Replace the transport of direct connections. Passing it as an argument would turn proxies off."""
        return options["transport"] or PacedTransport(httpx2.create_ssl_context())

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (exchange := current_exchange.get()) is None:
            return await super().send(request, **options)
        if exchange.whole is not None:
            return exchange.whole
        if exchange.unsent:
            # The library has many rules for dropping sampling options, so look at the actual body.
            body = json.loads(request.content)
            exchange.unsent = tuple(option for option in exchange.unsent if option not in body)
        if exchange.edit:
            headers = [each for each in request.headers.raw if each[0].lower() != b"content-length"]
            content, extensions = exchange.edit(request.content), request.extensions
            request = httpx2.Request(
                request.method, request.url, headers=headers, content=content, extensions=extensions
            )
        if exchange.withhold:
            exchange.withheld = request
            raise httpx2.ConnectError("Withheld for a batch")
        response = await super().send(request, **options)
        if not response.is_success:
            return response
        exchange.accepted = True
        if "stream" not in response.headers.get("content-type", ""):
            try:
                body = await response.aread()
            finally:
                await response.aclose()
            if not _EVENTS.match(body):
                exchange.whole = response
                if exchange.on_begin:
                    exchange.on_begin()
                return response
        return httpx2.Response(
            response.status_code,
            headers=[each for each in response.headers.raw if each[0].lower() != b"content-encoding"],
            stream=_JoinedStream(response, exchange),
            request=request,
            # OpenAI's SDK would drain an HTTP/1.1 body, as `_JoinedStream` does in fewer steps.
            extensions={**response.extensions, "http_version": b""},
        )


class _JoinedStream(httpx2.AsyncByteStream):
    """A response's body, decompressed and with its deltas joined."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self._response = response
        self._chunks: AsyncGenerator[bytes] = response.aiter_bytes()
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange = self._exchange
        if exchange.done:
            return
        joiner, on_begin = Joiner(exchange.end_of_thinking), exchange.on_begin
        broken: Exception | None = None
        try:
            async for chunk in self._chunks:
                ready = joiner.feed(chunk)
                if on_begin and joiner.begun:
                    on_begin()
                    on_begin = None
                if ready:
                    exchange.done = joiner.done
                    yield ready
        except httpx2.RequestError as error:
            # What arrived before the break says whether the request was billed, so it is passed on first.
            broken = error
        ready = joiner.finish()
        exchange.done = joiner.done
        yield ready
        if broken:
            raise broken

    async def aclose(self) -> None:
        try:
            if self._exchange.done and not self._response.is_closed:
                # The SDK stops at `[DONE]`, but a connection is reused only if it is read to its end.
                with contextlib.suppress(TimeoutError, httpx2.RequestError):
                    async with asyncio.timeout(0.1):
                        await anext(self._chunks, None)
        finally:
            await self._response.aclose()
            await self._chunks.aclose()
