"""How pure decisions wait for I/O: they ask their actor for it, and say what to do with the answer."""

import itertools
from collections.abc import Callable

from ...protocol.base import Data
from ...protocol.messages import IoDone
from .effects import CancelIo, StartIo
from .outbox import Outbox


class IoWaits:
    """The requests that are under way. Other decisions are made before an answer comes."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._calls = itertools.count(1)
        self.waiting: dict[int, Callable[[IoDone], None]] = {}

    def start(self, request: Data, then: Callable[[IoDone], None]) -> int:
        """Have the actor carry out `request`. Return the number of the call."""
        call = self.expect(then)
        self._out.do(StartIo(call, request))
        return call

    def expect(self, then: Callable[[IoDone], None]) -> int:
        """Number a call that another actor will answer."""
        self.waiting[call := next(self._calls)] = then
        return call

    def done(self, answer: IoDone) -> None:
        """The answer to a cancelled call may still come, and is dropped."""
        if then := self.waiting.pop(answer.call, None):
            then(answer)

    def cancel(self, call: int) -> None:
        del self.waiting[call]
        self._out.do(CancelIo(call))
