"""Lets a worker's requests pass the host's gate: `RemoteGate` in the worker, `GateService` on the host.

A request makes one round trip, `_ADMIT`, which also reserves its budget, and then says how it ended.
The host makes the reports about its budget and its waits, so those reach the run in order.
"""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import NoneType
from typing import cast

from msgspec.structs import replace

from ...agents.channel import Channel
from ...agents.model.gate import (
    FailedAttempt,
    HostGate,
    HostRequest,
    RequestEnd,
    RetryAdvice,
    RetryDelay,
    Sender,
)
from ...protocol.base import Data
from ...protocol.cluster.calls import Method, Peer
from ...protocol.turns import OutOfQuota, Report, RequestWanted
from .remote_worker import RemoteWorker


class _Admit(Data, frozen=True):
    request: int
    sender: Sender
    wanted: RequestWanted
    first: RetryDelay | OutOfQuota | None = None


_ADMIT = Method("gate.admit", _Admit, NoneType)
_BEGUN = Method("gate.begun", int, NoneType)
_FAILED = Method("gate.failed", tuple[int, FailedAttempt], RetryAdvice)
_CLOSE = Method("gate.close", tuple[int, RequestEnd], NoneType)


class RemoteGate:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._numbers = itertools.count()
        self._refusals: dict[str, FailedAttempt] = {}
        """By provider, the last rate limit that this worker met."""

    def request(self, sender: Sender, channel: Channel) -> "_RemoteRequest":
        return _RemoteRequest(self._peer, next(self._numbers), sender, self._refusals)


@dataclass(frozen=True)
class _RemoteRequest:
    peer: Peer
    number: int
    sender: Sender
    refusals: dict[str, FailedAttempt]

    async def admit(
        self,
        wanted: Callable[[], RequestWanted],
        first: RetryDelay | OutOfQuota | None,
        in_line: Callable[[], Awaitable[None]],
    ) -> None:
        while True:
            await self.peer.call(_ADMIT, _Admit(self.number, self.sender, wanted(), first))
            before, first = self.refusals.get(self.sender.provider), None
            await in_line()
            refusal = self.refusals.get(self.sender.provider)
            if not refusal or refusal is before:
                return
            # A rate limit came while it stood in line, so it would only be refused too.
            await self.peer.call(_FAILED, (self.number, replace(refusal, maybe_paid=False)))

    def begun(self) -> None:
        if self.sender.prefixes:
            self.peer.notify(_BEGUN, self.number)

    async def failed(self, attempt: FailedAttempt) -> RetryAdvice:
        if attempt.cause == "rate limit":
            self.refusals[self.sender.provider] = attempt
        return await self.peer.call(_FAILED, (self.number, attempt))

    def close(self, end: RequestEnd) -> None:
        self.peer.notify(_CLOSE, (self.number, end))


class GateService:
    """Holds one worker's places at the gate, until it gives them back or is known to have stopped."""

    def __init__(self, gate: HostGate, worker: RemoteWorker) -> None:
        self._gate = gate
        self._worker = worker
        self._requests: dict[int, HostRequest] = {}
        worker.peer.serve(_ADMIT, self._admit)
        worker.peer.serve(_BEGUN, lambda number: self._requests[number].begun())
        worker.peer.serve(_FAILED, lambda given: self._requests[given[0]].advise(given[1]))
        worker.peer.serve(_CLOSE, lambda given: self._close(*given))
        worker.when_fenced(self._fenced)

    def _admit(self, given: _Admit) -> Awaitable[None]:
        if given.request not in self._requests:
            sender = given.sender
            report = self._worker.speak_for(sender.run_id, sender.task_id, lambda: channel.proceed())
            # The gate reports only progress, never the end of a turn.
            channel: Channel = Channel(cast("Callable[[Report], None]", report), ())
            self._requests[given.request] = self._gate.request(sender, channel)
        return self._requests[given.request].admit(lambda: given.wanted, given.first)

    def _close(self, number: int, end: RequestEnd) -> None:
        # One that ended before its first admission is not known here.
        if request := self._requests.pop(number, None):
            request.close(end)

    def _fenced(self) -> None:
        for number in list(self._requests):
            self._close(number, "lost")
