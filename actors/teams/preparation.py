"""What the host does before a team's first turn and after its last: its worktree is set up, and removed."""

from typing import Literal

from ...protocol.messages import IoDone
from ..core.io_waits import IoWaits
from ..core.lifecycle import Lifecycle
from .state.context import Result, TeamContext
from .state.effects import OpenTeamWorktree, PendingCall, SweepTeamWorktree, TeamWorktree
from .state.pending_calls import PendingCalls


class Preparation:
    """It is done again by each host that takes the team up, and skips what is there already."""

    def __init__(self, ctx: TeamContext, io: IoWaits, lifecycle: Lifecycle) -> None:
        self._ctx, self._io, self._lifecycle = ctx, io, lifecycle
        self._steps = PendingCalls(ctx, io)
        self.ready = ctx.place is None
        self.waits_for: str | None = None
        self._clearing: Literal["due", "under way", "done"] = "due"

    def advance(self, may_start: bool) -> None:
        """Nothing here is paid for, so a team that drains or ends does not wait for it."""
        if self._lifecycle.closed or self._lifecycle.draining:
            self._steps.drop()
        elif may_start and not (self.ready or self._steps.waiting):
            self._steps.start(self._prepare(), self._prepared)

    def _prepare(self) -> PendingCall:
        ctx = self._ctx
        if ctx.place:
            self.waits_for = "its worktree's set-up"
            worktree: TeamWorktree = yield OpenTeamWorktree()
            ctx.worktree = worktree.workspace
            for warning in worktree.warnings:
                ctx.out.warn(warning)
        self.ready = True
        return {}

    def _prepared(self, result: Result) -> None:
        self.waits_for = None
        if self.ready or self._lifecycle.closed or self._lifecycle.draining:
            return
        if self._ctx.team.works:
            self._lifecycle.pause_itself("stalled", f"a person to mend this: {result['message']}")
        else:
            self._lifecycle.fail(result["message"])

    def clear_up(self) -> bool:
        """Call it once no child is left. It says whether the team may record its end."""
        if self._clearing == "due" and self._ctx.place and not self._lifecycle.interrupted:
            self._clearing = "under way"
            self._io.start(SweepTeamWorktree(), self._swept)
        return self._clearing != "under way"

    def _swept(self, _: IoDone) -> None:
        self._clearing = "done"
