"""A script's pending calls, and the one way that they are answered: journal first, then deliver.

Only a reused reply may go ahead of its commit, since the earlier run's stream has it on the disk. If the host
dies in between, the resumed script asks for it again, and gets it from there.
"""

import heapq
from collections.abc import Callable
from functools import partial

from ...protocol.base import Json
from ...protocol.events import CallMark, Replied
from ...protocol.provider_keys import without_keys
from ...protocol.scripts import Budget, Delivery, Fault
from ...protocol.tasks import TaskResult
from ..core.lifecycle import Lifecycle
from ..core.memo import Memo
from ..core.outbox import Outbox

_DOOMED = frozenset(
    {
        "NO_MODEL",
        "UNKNOWN_MODEL",
        "MISSING_KEY",
        "MISSING_PACKAGE",
        "BAD_BASE_URL",
        "UNPRICED_MODEL",
        "UNMETERED_AGENT",
        "AGENT_NOT_FOUND",
        "WORKTREE_SETUP_FAILED",
    }
)


class Replies:
    """In a linked run the script gets reused results (hits) in their recorded order, before any new one."""

    def __init__(self, out: Outbox, lifecycle: Lifecycle, memo: Memo, budget: Callable[[], Budget]) -> None:
        self._budget = budget
        self._out = out
        self._memo = memo
        self._lifecycle = lifecycle
        self.pending: dict[int, CallMark] = {}
        self.doom: str | None = None
        """A configuration error that fails the run. Delivered, it could turn every task into null."""
        self._hits: list[tuple[int, int, Json, TaskResult | None]] = []
        self._held: list[Callable[[], None]] = []

    @property
    def closed(self) -> bool:
        """The script takes no more replies, because the run is ending."""
        return self._lifecycle.closed

    def value(self, call: int, value: Json = None) -> None:
        self._give(call, value)

    def fault(self, call: int, fault: Fault) -> None:
        if fault.code in _DOOMED:
            self.doom = self.doom or fault.message
            return
        if fault.fatal and not self.closed:
            # Warn too, since the script may catch the error or never await the call.
            self._out.warn(f"A call was refused: {fault.message}", error=fault.message)
        self._give(call, fault=fault)

    def news(self, call: int, value: Json = None, result: TaskResult | None = None) -> None:
        """Reply with a new result, from a child or a person. In a linked run it waits behind the hits."""
        if self._memo:
            self._held.append(partial(self._give, call, value, result))
        else:
            self._give(call, value, result)

    def hit(self, call: int, rank: int, value: Json = None, result: TaskResult | None = None) -> None:
        self._memo.mark_asked(rank)
        heapq.heappush(self._hits, (rank, call, value, result))

    def script_is_quiet(self) -> None:
        """Now that the script waits, deliver the next consecutive hits or, if none, the new results."""
        if not self._hits:
            held, self._held = self._held, []
            for give in held:
                give()
        while self._hits:
            rank, call, value, result = heapq.heappop(self._hits)
            self._give(call, value, result, replayed=True)
            if self._hits and not self._memo.nothing_between(rank, self._hits[0][0]):
                return

    @property
    def recalling(self) -> bool:
        return bool(self._hits)

    def _give(
        self,
        call: int,
        value: Json = None,
        result: TaskResult | None = None,
        fault: Fault | None = None,
        replayed: bool = False,
    ) -> None:
        mark = self.pending.pop(call)
        if not self.closed:
            budget = self._budget()
            self._out.record(
                Replied(mark, budget, result.task_id if result else None, value, fault, replayed)
            )
            # The store hides keys, and the script must see now what it will see on replay.
            delivery = without_keys(Delivery(call, budget, result or value, fault))
            (self._out.do_early if replayed else self._out.do)(delivery)
