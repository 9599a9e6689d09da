"""Lets one request write a prefix to a provider's prompt cache, while those that share it wait to read it.

It sees only digests and sizes, and is used only on the I/O loop.
"""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from ....protocol.turns import Report, Waiting

_WORTH_A_WAIT = 256
"""The fewest tokens that a request waits to read from the cache."""
_UNEXPLAINED_SECONDS = 0.5
"""A shorter wait is not reported."""
_REASON = "another request to warm the prompt cache"


class Prefix(NamedTuple):
    """The start of a request, up to a breakpoint. A request's prefixes are given shortest first."""

    digest: bytes
    tokens: int
    lifetime: float
    """How many seconds it stays in the cache after its last use."""


class _Claim(NamedTuple):
    over: asyncio.Future[None]
    deadline: float


class CacheWarming:
    def __init__(self) -> None:
        self._warm_until = OrderedDict[bytes, float]()
        """In order of last use."""
        self._claims: dict[bytes, list[_Claim]] = {}
        """Oldest first. All but the last are overdue, but may still warm the prefix."""

    def busy(self, prefixes: Sequence[Prefix]) -> bool:
        """Whether another request is warming enough of this text to be worth a wait."""
        return bool(self._claims_on(prefixes))

    async def wait(self, prefixes: Sequence[Prefix], until: float, report: Callable[[Report], None]) -> None:
        """Wait while `busy`, but not beyond the monotonic time `until`."""
        await self._wait(prefixes, min(until, time.monotonic() + _UNEXPLAINED_SECONDS))
        if self.busy(prefixes) and time.monotonic() < until:
            report(Waiting(_REASON, warming=True))
            await self._wait(prefixes, until)
            report(Waiting(None))

    async def _wait(self, prefixes: Sequence[Prefix], until: float) -> None:
        while (claims := self._claims_on(prefixes)) and (now := time.monotonic()) < until:
            ends, timeout = [each.over for each in claims], min(claims[-1].deadline, until) - now
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    @contextlib.contextmanager
    def sending(self, prefixes: Sequence[Prefix], seconds: float) -> Generator[Callable[[], None]]:
        """Claim the prefixes for a request that is sent now, so that others wait up to `seconds` for it.

        Yields a function to call once the provider has cached them. If the request ends without that, one of
        those that wait takes its place. One also goes after half the time, so that a request that hangs does
        not leave them all to miss the cache.
        """
        sent = time.monotonic()
        claim = _Claim(asyncio.get_running_loop().create_future(), sent + seconds / 2)
        own = [each.digest for each in prefixes if not self._claimed(each, sent)]
        for digest in own:
            self._claims.setdefault(digest, []).append(claim)

        def release() -> None:
            if not claim.over.done():
                claim.over.set_result(None)
                for digest in own:
                    self._claims[digest].remove(claim)
                    if not self._claims[digest]:
                        del self._claims[digest]

        def cached() -> None:
            if not claim.over.done():
                self._used(prefixes, sent)
                release()

        try:
            yield cached
        finally:
            release()

    def _used(self, prefixes: Sequence[Prefix], now: float) -> None:
        warm = self._warm_until
        while warm and next(iter(warm.values())) <= now:
            warm.popitem(last=False)
        for each in prefixes:
            warm[each.digest] = now + each.lifetime
            warm.move_to_end(each.digest)

    def _warm_tokens(self, prefixes: Sequence[Prefix]) -> int:
        now = time.monotonic()
        return max(
            (each.tokens for each in prefixes if self._warm_until.get(each.digest, 0) > now), default=0
        )

    def _claimed(self, prefix: Prefix, now: float) -> bool:
        return prefix.digest in self._claims and self._claims[prefix.digest][-1].deadline > now

    def _claims_on(self, prefixes: Sequence[Prefix]) -> list[_Claim]:
        """The claims on the longest prefix that is worth a wait."""
        if self._claims.keys().isdisjoint([each.digest for each in prefixes]):
            return []
        least, now = self._warm_tokens(prefixes) + _WORTH_A_WAIT, time.monotonic()
        awaited = (each for each in reversed(prefixes) if each.tokens >= least and self._claimed(each, now))
        return next((self._claims[each.digest] for each in awaited), list[_Claim]())
