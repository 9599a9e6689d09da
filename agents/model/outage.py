"""Detects a model's outage, as opposed to one bad request, and waits it out. Used only on the I/O loop."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...protocol.turns import Report, Waiting
from . import rate_limit

FIRST_PATIENCE_SECONDS = 30
"""How long a server may give only errors, if no request to it has ever succeeded."""

Scope: TypeAlias = Literal["request", "gateway", "server"]
"""What an error is blamed on. A gateway's 502, 503 or 504 is seldom the request's fault."""
Advice: TypeAlias = Literal["retry alone", "wait", "pause", "give up"]


@dataclass(eq=False)
class Attempts:
    """When one request was first and last sent, across its retries."""

    first_sent: float = math.inf
    last_sent: float = math.inf

    def sent(self) -> None:
        self.last_sent = time.monotonic()
        self.first_sent = min(self.first_sent, self.last_sent)


class Outage:
    """A circuit breaker: while the model is down, requests queue, and one now and then goes as a probe."""

    def __init__(self, model: str) -> None:
        self._model = model
        self.answered = False
        """Whether the server has ever responded, even with an error."""
        self._failing: set[Attempts] = set()
        """The open requests that have failed since the last success."""
        self._success_sent = self._success_ended = self._last_failure = self._next_probe = -math.inf
        self._down_since: float | None = None
        self._probes = 0
        self._up = asyncio.Event()
        self._line = asyncio.Lock()

    def forget(self, attempts: Attempts) -> None:
        """Stop counting a request that is over."""
        self._failing.discard(attempts)

    async def wait(self, report: Callable[[Report], None]) -> None:
        """Wait until the outage is over, or until it is this request's turn to be the probe."""
        if self._down_since is None:
            return
        report(Waiting(f"{self._model}, whose server is failing"))
        async with self._line:
            while self._down and (seconds := self._next_probe - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._up.wait(), seconds)
            if self._down:
                self._put_off_probe()
        report(Waiting(None))

    def succeeded(self, attempts: Attempts) -> None:
        self._success_sent = max(self._success_sent, attempts.last_sent)
        self._success_ended = time.monotonic()
        self._failing.clear()
        self.ended()

    def ended(self) -> None:
        """End the outage: the server is up, even if it refused the request."""
        self.answered, self._down_since = True, None
        self._up.set()

    def failed(self, attempts: Attempts, scope: Scope, retry_after: float | None) -> Advice:
        now = time.monotonic()
        self._failing.add(attempts)
        if not (self.answered and self._is_shared(attempts, scope)):
            return "retry alone"
        if self._down_since is None or attempts.last_sent - self._last_failure > rate_limit.FORGET_SECONDS:
            self._down_since, self._probes = now, 0
            self._up.clear()
            self._put_off_probe()
        self._last_failure = now
        if (
            retry_after or 0
        ) > rate_limit.PATIENCE_SECONDS or now - self._down_since >= rate_limit.PATIENCE_SECONDS:
            return "pause"
        if self._success_ended == -math.inf and now - self._down_since >= FIRST_PATIENCE_SECONDS:
            return "give up"
        self._next_probe = max(self._next_probe, now + (retry_after or 0))
        return "wait"

    @property
    def _down(self) -> bool:
        return self._down_since is not None

    def _is_shared(self, attempts: Attempts, scope: Scope) -> bool:
        if scope == "server" or (scope == "gateway" and attempts.first_sent > self._success_ended):
            return True
        # Count only requests that were first sent after the last one that succeeded.
        return sum(each.first_sent > self._success_sent for each in self._failing) > 1

    def _put_off_probe(self) -> None:
        self._probes += 1
        self._next_probe = time.monotonic() + rate_limit.back_off(0.25, self._probes)
