"""`Notifier`: posts the stored notices to their webhooks, on the I/O loop, so that no run waits for one."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from ...actors.core.actor import now_ms
from ...protocol.messages import Address, Tidy
from ...protocol.retention import DropNotice
from ...protocol.views.notices import Notice, shown_url
from ...storage.codec import notice_key
from .notice_body import body_of

log = logging.getLogger("callboard")

REQUEST_SECONDS = 10
CLOSING_SECONDS = 5
_SHORTEST_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 300
_GIVE_UP_SECONDS = 3 * 86_400


class _FailedPost(NamedTuple):
    reason: str
    """It never quotes the library's error or the response, which may hold the URL."""
    final: bool = False
    retry_after: float = 0


class Notifier:
    """Each webhook gets its notices one at a time and in order. One that is down holds up no other."""

    def __init__(self, loop: asyncio.AbstractEventLoop, journal: Address) -> None:
        self._loop = loop
        self._journal = journal
        self._queues: dict[str, deque[Notice]] = {}
        self._failures: dict[str, _FailedPost] = {}
        """Both are by URL. This has those whose last post failed."""
        self._senders: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._closes_at = float("inf")

    def send(self, notices: Sequence[Notice]) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(self._enqueue, notices)

    def close(self) -> None:
        """Give what is left a few seconds. The rest stays in the store, for the next host."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    def _enqueue(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if notice.url not in self._queues:
                self._queues[notice.url] = deque()
                self._senders.add(sender := self._loop.create_task(self._deliver(notice.url)))
                sender.add_done_callback(self._senders.discard)
            self._queues[notice.url].append(notice)

    async def _deliver(self, url: str) -> None:
        queue = self._queues[url]
        await _load_client()
        while queue:
            failure = await _post(notice := queue[0])
            if failure and not (failure.final or _age(notice) > _GIVE_UP_SECONDS):
                if url not in self._failures:
                    log.warning("Could not notify %s: %s. It is tried again.", shown_url(url), failure.reason)
                self._failures[url] = failure
                # Waiting for as long as the notice has waited doubles the delay, across hosts too.
                delay = max(_age(notice), failure.retry_after, _SHORTEST_DELAY_SECONDS)
                if not await self._wait(min(delay, _LONGEST_DELAY_SECONDS)):
                    return
                continue
            self._failures.pop(url, None)
            self._drop(queue.popleft(), failure)
        del self._queues[url]

    async def _wait(self, seconds: float) -> bool:
        """Return whether to try again. Closing cuts a wait short, for one more try."""
        if not self._closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), seconds)
        elif self._loop.time() + seconds < self._closes_at:
            await asyncio.sleep(seconds)
        else:
            return False
        return True

    def _drop(self, notice: Notice, failure: _FailedPost | None) -> None:
        if failure:
            log.warning(
                "Gave up notifying %s of %s: %s.", shown_url(notice.url), notice.run.run_id, failure.reason
            )
        # If this is lost, the next host only sends the notice again.
        self._journal(Tidy(DropNotice(notice_key(notice)), lambda _: None))

    async def _close(self) -> None:
        if self._senders:
            await _load_client()
        self._closes_at = self._loop.time() + CLOSING_SECONDS
        self._closing.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._senders), CLOSING_SECONDS)
        for url, queue in self._queues.items():
            failure = self._failures.get(url, _FailedPost("it has not answered"))
            while queue and _age(queue[0]) > _GIVE_UP_SECONDS:
                self._drop(queue.popleft(), failure)
            if queue:
                log.warning(
                    "%s still lacks %d of its notifications: %s. The next host of this data root sends them.",
                    *(shown_url(url), len(queue), failure.reason),
                )


def _age(notice: Notice) -> float:
    return (now_ms() - notice.time) / 1000


async def _load_client() -> None:
    """The import would block the loop. It is not httpx, which logs each URL that it requests."""
    await asyncio.to_thread(import_module, "aiohttp")


async def _post(notice: Notice) -> _FailedPost | None:
    import aiohttp

    try:
        async with (
            asyncio.timeout(REQUEST_SECONDS),
            aiohttp.ClientSession(trust_env=True) as session,
            session.post(notice.url, json=body_of(notice), allow_redirects=False) as response,
        ):
            status, retry_after = response.status, response.headers.get("retry-after", "")
    except TimeoutError:
        return _FailedPost(f"it did not answer within {REQUEST_SECONDS} s")
    except aiohttp.ClientSSLError:
        return _FailedPost("no secure connection could be made")
    except ValueError:
        return _FailedPost("its URL cannot be requested", final=True)
    except (aiohttp.ClientError, OSError):
        return _FailedPost("it could not be reached")
    if 200 <= status < 300:
        return None
    final = status < 500 and status not in (408, 429)
    return _FailedPost(
        f"it answered HTTP {status}", final, float(retry_after) if retry_after.isdecimal() else 0
    )
