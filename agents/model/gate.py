"""Decides when each model request may be sent: by rate limit, outage, prompt cache and the run's budget.

A host has one `HostGate` for all its children. A worker's children reach it through `host/cluster/gate.py`.
It is used only on the I/O loop, and importing it loads no model library.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from ...protocol.base import Data, Message
from ...protocol.settings import ProviderLimits, Settings
from ...protocol.turns import MaybePaid, OutOfQuota, RequestDropped, RequestWanted, Waiting
from ..channel import Channel
from .caching.warming import CacheWarming, Prefix
from .outage import Advice, Attempts, Outage, Scope
from .rate_limit import RateLimiter

HOLD_SECONDS = 0.1
"""How long a request keeps its admission by the rate limiter while it waits for its budget."""

RequestEnd: TypeAlias = Literal["answered", "unsent", "cancelled", "lost"]
"""How a request's last admission ended. A "lost" one went with its worker, and may have been finished."""
_MAYBE_PAID: dict[RequestEnd, MaybePaid] = {"unsent": False, "cancelled": True, "lost": "in full"}


class Sender(Data, frozen=True):
    """What the gate knows of a task's requests."""

    run_id: str
    task_id: str
    model: str
    prefixes: tuple[Prefix, ...] = ()
    cache_lag: float = 0
    """Seconds from the beginning of a response until others can read its prefixes from the cache."""

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]


class RetryDelay(Message, frozen=True):
    reason: str
    seconds: float


class FailedAttempt(Data, frozen=True):
    maybe_paid: MaybePaid
    server: Literal["silent", "failing", "up"]
    """A server that is "up" refused this request, and may take others."""
    cause: Literal["rate limit", "open files", "transient"] | None
    """None if the gate has no say in what follows."""
    scope: Scope = "request"
    retry_after: float | None = None


class RetryAdvice(Data, frozen=True):
    action: Advice
    """To "wait" uses up no retry: the next `admit` waits as long as it has to."""
    ever_answered: bool
    """Whether the model's server has ever responded, to any request."""


class GatedRequest(Protocol):
    """One request across its retries. It makes every report about the request's budget and its waits."""

    async def admit(
        self,
        wanted: Callable[[], RequestWanted],
        first: RetryDelay | OutOfQuota | None,
        in_line: Callable[[], Awaitable[None]],
    ) -> None:
        """Wait until it may be sent. `first` is a delay, or a pause of the run, that comes before all else.

        `in_line` staggers the requests of one process, and so comes last.
        """

    def begun(self) -> None:
        """Its response has begun."""

    async def failed(self, attempt: FailedAttempt) -> RetryAdvice: ...

    def close(self, end: RequestEnd) -> None:
        """Give back all that it holds."""


class Gate(Protocol):
    def request(self, sender: Sender, channel: Channel) -> GatedRequest: ...


class HostGate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limiters: dict[str, RateLimiter] = {}
        self._outages: dict[str, Outage] = {}
        self._warming = CacheWarming()

    def request(self, sender: Sender, channel: Channel) -> "HostRequest":
        provider, model, limits = sender.provider, sender.model, self._settings.providers
        if provider not in self._limiters:
            # As in the price book, `openai` stands for `openai-chat` too.
            fallback = limits.get("openai") if provider == "openai-chat" else None
            self._limiters[provider] = RateLimiter(
                provider, limits.get(provider) or fallback or ProviderLimits()
            )
        if model not in self._outages:
            self._outages[model] = Outage(model)
        return HostRequest(
            sender,
            channel,
            self._limiters[provider],
            self._outages[model],
            self._warming,
            self._settings.cache_warming_seconds,
        )


@dataclass(frozen=True)
class _InFlight:
    held: ExitStack
    """Its place in the rate limiter, and its claims on the prompt cache."""
    ticket: int
    cached: Callable[[], None]


class HostRequest:
    def __init__(
        self,
        sender: Sender,
        channel: Channel,
        limiter: RateLimiter,
        outage: Outage,
        warming: CacheWarming,
        warming_seconds: float,
    ) -> None:
        self._sender = sender
        self._channel = channel
        self._limiter = limiter
        self._outage = outage
        self._warming = warming
        self._warming_seconds = warming_seconds
        self._attempts = Attempts()
        self._grant: asyncio.Future[None] | None = None
        """The budget request: still waiting for its `Proceed`, or granted and not used yet."""
        self._in_flight: _InFlight | None = None

    async def admit(
        self,
        wanted: Callable[[], RequestWanted],
        first: RetryDelay | OutOfQuota | None,
        in_line: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """It passes the rate limiter first, so that queued requests reserve no budget.

        But other runs share the limiter, so a request that has to wait for its budget leaves it meanwhile.
        It waits for a warm cache holding neither, and begins to warm one only once it has both.
        """
        limiter, warming, report = self._limiter, self._warming, self._channel.report
        prefixes, patience = self._sender.prefixes, None
        if first:
            await self._hold_back(first, wanted)
        await self._outage.wait(report)
        while True:
            if self._grant:
                await self._grant
            elif warming.busy(prefixes):
                patience = patience or time.monotonic() + self._warming_seconds
                await warming.wait(prefixes, patience, report)
            with ExitStack() as held:
                await limiter.acquire(report)
                held.callback(limiter.release)
                grant = self._grant = self._grant or self._channel.ask(wanted())
                await asyncio.wait([grant], timeout=HOLD_SECONDS)
                if not grant.done():
                    limiter.pass_up()
                    continue
                if in_line:
                    await in_line()
                self._grant = None
                if warming.busy(prefixes) and (patience is None or time.monotonic() < patience):
                    limiter.pass_up()
                elif limiter.claim():
                    self._attempts.sent()
                    ticket = held.enter_context(limiter.sending())
                    cached = held.enter_context(warming.sending(prefixes, self._warming_seconds))
                    self._in_flight = _InFlight(held.pop_all(), ticket, cached)
                    return
                report(RequestDropped(maybe_paid=False))

    async def _hold_back(self, why: RetryDelay | OutOfQuota, wanted: Callable[[], RequestWanted]) -> None:
        if isinstance(why, RetryDelay):
            self._channel.report(Waiting(why.reason))
            await asyncio.sleep(why.seconds)
            self._channel.report(Waiting(None))
        else:
            # Outside the rate limiter, since the run may never be resumed.
            self._channel.report(why)
            self._grant = self._channel.ask(wanted())
            await self._grant

    def begun(self) -> None:
        if self._in_flight and (lag := self._sender.cache_lag):
            asyncio.get_running_loop().call_later(lag, self._in_flight.cached)
        elif self._in_flight:
            self._in_flight.cached()

    async def failed(self, attempt: FailedAttempt) -> RetryAdvice:
        return self.advise(attempt)

    def advise(self, attempt: FailedAttempt) -> RetryAdvice:
        """`failed`, which on the host needs no waiting."""
        flight, self._in_flight = self._in_flight, None
        assert flight
        outage = self._outage
        action: Advice = "retry alone"
        if attempt.server == "up":
            outage.ended()
        elif attempt.server == "failing":
            outage.answered = True
        self._channel.report(RequestDropped(attempt.maybe_paid))
        with flight.held:
            if attempt.cause == "rate limit":
                action = "wait" if self._limiter.refused(flight.ticket, attempt.retry_after) else "pause"
        if attempt.cause == "transient":
            action = outage.failed(self._attempts, attempt.scope, attempt.retry_after)
        elif attempt.cause == "open files" and self._limiter.busy:
            action = "wait"  # Our other requests will free their sockets.
        return RetryAdvice(action, outage.answered)

    def close(self, end: RequestEnd) -> None:
        flight, self._in_flight = self._in_flight, None
        grant, self._grant = self._grant, None
        self._outage.forget(self._attempts)
        if flight:
            with flight.held:
                if end == "answered":
                    flight.cached()
                    self._limiter.succeeded()
                    self._outage.succeeded(self._attempts)
                else:
                    self._channel.report(RequestDropped(_MAYBE_PAID[end]))
        elif grant and not grant.cancel() and not grant.cancelled():
            self._channel.report(RequestDropped(maybe_paid=False))
