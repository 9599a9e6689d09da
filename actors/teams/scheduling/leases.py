"""Leases: a leaf that is inactive for too long loses its attempt."""

from collections.abc import Callable

from ...core.effects import StartTimer
from ..state.context import TeamContext
from ..state.effects import LeasesDue
from ..state.notifications import close_attempt
from .children import RunningChild, TeamChildren


class Leases:
    """One timer serves all of them: it is set for the first that could expire."""

    def __init__(
        self, ctx: TeamContext, children: TeamChildren, held_up: Callable[[RunningChild], bool]
    ) -> None:
        """`held_up` says whether a leaf waits for something that is not its fault."""
        self._ctx = ctx
        self._children = children
        self._held_up = held_up
        self._ttl = ctx.settings.scheduler.lease_ttl_ms
        self._timing = False

    def keep_time(self) -> None:
        if not self._timing and (leaves := self._leased()):
            self._timing = True
            left = min(child.active_at for child in leaves) + self._ttl - self._ctx.out.now
            self._ctx.out.do(StartTimer(max(left, 1) / 1000, LeasesDue()))

    def due(self) -> None:
        self._timing, now = False, self._ctx.out.now
        for child in self._leased():
            work = self._ctx.team.works[child.caller.work_id or ""]
            if self._held_up(child):
                child.active_at = now
            elif now - child.active_at >= self._ttl and work.attempt:
                detail = f"The leaf did nothing for {self._ttl / 1000:g} seconds."
                close_attempt(self._ctx, work, "failed", "LEASE_EXPIRED", detail)

    def _leased(self) -> list[RunningChild]:
        return [
            h for h in self._children.by_task.values() if h.caller.work_id and not (h.leaving or h.stopping)
        ]
