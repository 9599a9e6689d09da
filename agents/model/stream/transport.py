"""Carries requests with aiohttp, and reads a slow stream's socket less often than its tokens arrive.

httpx's own transport parses each HTTP chunk in Python, and scans all its connections twice a request.
"""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Generator
from typing import Any, cast

import aiohttp
import httpx2
import yarl

_KEEP_ALIVE_SECONDS = 5
_MAX_HEADER_BYTES = 100 * 1024
_PAUSE_FOR_EACH_STREAM = 0.006
_LONGEST_PAUSE = 0.25
_SHORTEST_PAUSE = 0.01
_PAUSE_SHARE = 1 / 3
"""A pause is at most this share of the response's age, and of the idle timeout."""
_TICK_SECONDS = 0.05
"""Longer pauses end on a tick, so that one wake-up of the thread serves many streams."""
_FULL_READ_BYTES = 32 * 1024
"""A read of this size shows that the server is waiting for us, so no pause follows it."""


def pause_between_reads(streams: int, age: float, idle_timeout: float | None) -> float:
    """How long to leave a stream's socket unread, which is also the most that its end can be delayed."""
    longest = min(_LONGEST_PAUSE, idle_timeout * _PAUSE_SHARE) if idle_timeout else _LONGEST_PAUSE
    pause = min(streams * _PAUSE_FOR_EACH_STREAM, age * _PAUSE_SHARE, longest)
    return pause if pause >= _SHORTEST_PAUSE else 0


class PacedTransport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._session: aiohttp.ClientSession | None = None
        self._bodies: set[_Body] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        limits: dict[str, float | None] = request.extensions.get("timeout", {})
        connect, idle = limits.get("connect"), limits.get("read")
        self._session = self._session or self._open()
        # An upload can be large and slow, so it is streamed, and its caller limits its time.
        whole = isinstance(request.stream, httpx2.ByteStream)
        data = await request.aread() if whole else aiter(cast(httpx2.AsyncByteStream, request.stream))
        try:
            # aiohttp's read timeout starts once the request is written, which a stuck server may prevent.
            async with asyncio.timeout((connect or 0) + 2 * idle if idle and whole else None):
                response = await self._session.request(
                    request.method,
                    # httpx has already made a header of the URL's user and password.
                    yarl.URL(str(request.url), encoded=True).with_user(None),
                    headers=request.headers.multi_items(),
                    data=data or None,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=connect, sock_read=idle),
                )
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _as_httpx(error) from error
        return httpx2.Response(
            response.status,
            headers=response.raw_headers,
            stream=_Body(response, idle, self._bodies),
            extensions={"http_version": b"HTTP/1.1"},
        )

    def _open(self) -> aiohttp.ClientSession:
        """Cookies, decompression and default headers are left to httpx."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, idle: float | None, bodies: "set[_Body]") -> None:
        self._response = response
        self._idle = idle
        self._bodies = bodies
        """All that the transport is reading."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content, began = self._response.content, time.monotonic()
        self._bodies.add(self)
        pause = 0
        try:
            while True:
                # After a malformed chunk, aiohttp drops its own timeout and never wakes the reader.
                async with asyncio.timeout(self._idle):
                    with self._paused(pause):
                        data = await content.readany()
                if not data:
                    return
                yield data
                slow = len(data) < _FULL_READ_BYTES and not content.is_eof()
                age = time.monotonic() - began
                pause = pause_between_reads(len(self._bodies), age, self._idle) if slow else 0
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            # Every public way to read raises the error ahead of the bytes that came before it.
            yield content._read_nowait(-1)  # pyright: ignore[reportPrivateUsage]
            raise _as_httpx(error) from error

    @contextlib.contextmanager
    def _paused(self, seconds: float) -> Generator[None]:
        """Leave the socket unread for a time. A timer ends that, so the reader is woken only by data."""
        connection = self._response.connection
        if not (seconds and connection and connection.transport):
            yield
            return
        # Pausing asyncio's TLS layer would leave the socket under it being read.
        tls: Any = getattr(connection.transport, "_ssl_protocol", None)
        socket: asyncio.Transport = getattr(tls, "_transport", None) or connection.transport
        socket.pause_reading()
        past_tick = (time.monotonic() + seconds) % _TICK_SECONDS if seconds > _TICK_SECONDS else 0
        timer = asyncio.get_running_loop().call_later(seconds - past_tick, socket.resume_reading)
        try:
            yield
        finally:
            timer.cancel()
            socket.resume_reading()

    async def aclose(self) -> None:
        self._bodies.discard(self)
        self._response.release()


def _as_httpx(error: Exception) -> httpx2.TransportError:
    """The SDKs know httpx's errors, whose types say whether the request may have been sent."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return httpx2.ConnectTimeout(str(error))
        case TimeoutError():
            return httpx2.ReadTimeout(str(error))
        case aiohttp.ClientConnectorError() | aiohttp.InvalidURL():
            return httpx2.ConnectError(str(error))
        case _:
            return httpx2.ReadError(str(error))
