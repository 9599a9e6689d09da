"""Adaptive rate limiter for one provider, shared by every turn. It is used only on the I/O loop."""

import asyncio
import contextlib
import math
import random
import time
from collections import deque
from collections.abc import Callable, Generator

from ...protocol.settings import ProviderLimits
from ...protocol.turns import Report, Waiting

PATIENCE_SECONDS = 900
"""After this long with no success, a rate limit or an outage pauses the run, as an empty quota does."""
FORGET_SECONDS = 120
_MOST_ROUNDS = 16


def back_off(first: float, failures: int) -> float:
    """Seconds to wait after so many failures in a row."""
    return min(first * 2 ** min(failures - 1, 10), 30) * random.uniform(0.75, 1.25)


class RateLimiter:
    def __init__(self, provider: str, limits: ProviderLimits) -> None:
        self._provider = provider
        self._ceiling = limits.max_concurrency or math.inf
        self._interval = 60 / limits.requests_per_minute if limits.requests_per_minute else 0
        self.limit = self._ceiling
        """How many requests may be in flight."""
        self._queue = deque[asyncio.Future[None]]()
        self._timer: asyncio.TimerHandle | None = None
        self._admitted = 0
        self._sending = 0
        self._closed_until = self._next_admission = self._next_sending = -math.inf
        self._burst = 0
        """Numbers the bursts of 429s. Requests that were in flight together belong to one burst."""
        self._bursts_in_a_row = 0
        self._refused_since: float | None = None
        # The limit grows by `_step` after every `_rounds * limit` successes.
        self._successes = 0
        self._rounds = 2
        self._step = 1

    async def acquire(self, report: Callable[[Report], None]) -> None:
        """Wait, in order of arrival, until there is room for one more request. `release` must follow."""
        admitted = asyncio.get_running_loop().create_future()
        self._queue.append(admitted)
        self._admit()
        if admitted.done():
            return
        report(Waiting(self._reason()))
        try:
            await admitted
        except asyncio.CancelledError:
            self._admitted -= not admitted.cancelled()
            self._admit()
            raise
        report(Waiting(None))

    def release(self) -> None:
        self._admitted -= 1
        self._admit()

    @property
    def busy(self) -> bool:
        return self._sending > 0

    def pass_up(self) -> None:
        """Give up an admission unused, so that the next request need not wait out the pacing interval."""
        self._next_admission = -math.inf

    def claim(self) -> bool:
        """Whether an admitted request may be sent now. Limits can tighten while it waits for its budget."""
        now = time.monotonic()
        if now < max(self._closed_until, self._next_sending) or self._sending >= self.limit:
            return False
        # With some slack, since the time from admission to sending varies.
        self._next_sending = max(self._next_sending + self._interval, now + self._interval / 2)
        return True

    @contextlib.contextmanager
    def sending(self) -> Generator[int]:
        """Count a request as in flight. Yields the ticket for `refused`, which must be called inside."""
        self._sending += 1
        try:
            yield self._burst
        finally:
            self._sending -= 1

    def succeeded(self) -> None:
        self._refused_since, self._bursts_in_a_row = None, 0
        self._successes += 1
        if self.limit < self._ceiling and self._successes >= self._rounds * self.limit:
            if self._step > 1:
                self._rounds = max(self._rounds // 2, 1)
            self.limit = min(self.limit + self._step, self._ceiling)
            self._successes, self._step = 0, min(2 * self._step, int(self.limit))

    def refused(self, ticket: int, retry_after: float | None) -> bool:
        """Record a rate limit, and back off. Return False, with no back-off, if waiting is of no use."""
        now = time.monotonic()
        if self._refused_since is None or now - self._closed_until > FORGET_SECONDS + self._interval:
            self._refused_since, self._bursts_in_a_row = now, 0
        if now - self._refused_since >= PATIENCE_SECONDS or (retry_after or 0) > PATIENCE_SECONDS:
            self._closed_until = now
            return False
        wait = retry_after or 0
        if ticket == self._burst:
            self._begin_burst()
            # Back off even if the server keeps saying to retry at once.
            if retry_after is None or self._bursts_in_a_row > 5:
                wait = max(wait, back_off(0.25, self._bursts_in_a_row - (0 if retry_after is None else 5)))
        if ticket == self._burst - 1:
            # Each refusal in the burst lowers the limit by one, which leaves what the provider accepted.
            self.limit = max(self.limit - 1, 1)
        self._closed_until = max(self._closed_until, now + wait)
        return True

    def _begin_burst(self) -> None:
        self._burst += 1
        self._bursts_in_a_row += 1
        self.limit = min(self.limit, self._sending)
        if self._step == 2:
            # The first increase failed, so the limit was right. Try less often: each failure delays all.
            self._rounds = min(2 * self._rounds, _MOST_ROUNDS)
        self._successes, self._step = 0, 1

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            now = time.monotonic()
            if self._queue[0].cancelled():
                self._queue.popleft()
            elif self._admitted >= self.limit:
                return
            elif (wait := max(self._closed_until, self._next_admission, self._next_sending) - now) > 0:
                self._timer = asyncio.get_running_loop().call_later(wait, self._admit)
                return
            else:
                self._admitted += 1
                self._next_admission = now + self._interval
                self._queue.popleft().set_result(None)

    def _reason(self) -> str:
        if time.monotonic() < self._closed_until or self.limit < self._ceiling:
            return f"{self._provider}, which is limiting requests"
        setting = "max_concurrency" if self._admitted >= self.limit else "requests_per_minute"
        return f"{self._provider}, which is at its {setting}"
