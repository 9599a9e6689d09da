"""Timeouts: tracks the working time of children whose tasks have a `timeoutMs`."""

from collections.abc import Callable
from dataclasses import dataclass

from ...protocol.events import AgentTimed
from ...protocol.messages import ClockTicked
from ..core.effects import StartTimer
from ..core.outbox import Outbox

# Working time is journaled this many times per timeout, which bounds what a crash loses.
_TICKS = 10
_SHORTEST_TICK_MS = 250


@dataclass(slots=True)
class _Clock:
    limit_ms: int
    worked_ms: int
    since: int | None = None
    """When `worked_ms` was last brought up to date. None while the child waits."""
    timer_set: bool = False


class Clocks:
    def __init__(self, out: Outbox, at_work: Callable[[str], bool]) -> None:
        self._out = out
        self._at_work = at_work
        self._clocks: dict[str, _Clock] = {}
        """By task."""

    def start(self, task_id: str, limit_ms: int, worked_ms: int) -> None:
        self._clocks[task_id] = _Clock(limit_ms, worked_ms)

    def stop(self, task_id: str) -> int:
        """Return how long the child has worked, or 0 if it has no clock."""
        if (clock := self._clocks.pop(task_id, None)) and clock.since is not None:
            self._record(task_id, clock)
        return clock.worked_ms if clock else 0

    def ticked(self, task_id: str) -> bool:
        """Handle a timer tick. Returns whether the child has timed out."""
        if (clock := self._clocks.get(task_id)) is None:
            return False
        clock.timer_set = False
        if clock.since is not None:
            self._record(task_id, clock)
        if up := clock.worked_ms >= clock.limit_ms:
            del self._clocks[task_id]
        return up

    def advance(self) -> None:
        """After each decision, run the clocks of working children and pause the others."""
        for task_id, clock in self._clocks.items():
            if not self._at_work(task_id):
                if clock.since is not None:
                    self._record(task_id, clock)
                    clock.since = None
                continue
            if clock.since is None:
                clock.since = self._out.now
            if not clock.timer_set:
                clock.timer_set = True
                tick = max(clock.limit_ms / _TICKS, _SHORTEST_TICK_MS)
                left = max(clock.limit_ms - clock.worked_ms, 0)
                self._out.do(StartTimer(min(tick, left) / 1000, ClockTicked(task_id)))

    def _record(self, task_id: str, clock: _Clock) -> None:
        assert clock.since is not None
        clock.worked_ms += max(self._out.now - clock.since, 0)
        clock.since = self._out.now
        self._out.record(AgentTimed(task_id, clock.worked_ms))
