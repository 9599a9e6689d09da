"""What the host does before a team's first turn and after its last, for its worktree and the user's gate."""

from contextlib import suppress

from ..core.io_waits import IoWaits
from ..core.lifecycle import Lifecycle
from .gate import Gate
from .state.context import Refused, Result, TeamContext
from .state.effects import OpenTeamWorktree, PendingCall, SweepTeamWorktree, TeamWorktree
from .state.pending_calls import PendingCalls


class Preparation:
    """It is done again by each host that takes the team up, and skips what is there already."""

    def __init__(self, ctx: TeamContext, io: IoWaits, lifecycle: Lifecycle, gate: Gate) -> None:
        self._ctx, self._lifecycle, self._gate = ctx, lifecycle, gate
        self._steps = PendingCalls(ctx, io)
        self._last_steps = PendingCalls(ctx, io)
        self.ready = not (ctx.place or gate.first_run_is_due)
        self.waits_for: str | None = None
        self._clearing = False

    def advance(self, may_start: bool) -> None:
        """Nothing here is paid for, so a team that drains or ends does not wait for it."""
        if self._lifecycle.closed or self._lifecycle.draining:
            self._steps.drop()
            cut_short = self._lifecycle.cut_short
            if (
                self._clearing
                and self._gate.waits_for
                and (cut_short is not None or self._ctx.out.state.ending)
            ):
                # The checks may take minutes, so they are left to the next host, or to a linked team.
                self._lifecycle.interrupted = cut_short
                self._last_steps.drop()
                self._gate.waits_for, self._clearing = None, False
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
            self.waits_for = None
        if self._gate.first_run_is_due:
            yield from self._gate.at_start()
        self.ready = True
        return {}

    def _prepared(self, result: Result) -> None:
        self.waits_for = self._gate.waits_for = None
        if self.ready or self._lifecycle.closed or self._lifecycle.draining:
            return
        if self._ctx.team.works:
            self._lifecycle.pause_itself("stalled", f"a person to mend this: {result['message']}")
        else:
            self._lifecycle.fail(result["message"])

    def clear_up(self) -> bool:
        """Call it once no child is left. It says whether the team may record its end."""
        if not (self._clearing or self._lifecycle.interrupted):
            self._clearing = True
            self._last_steps.start(self._clear_up(), lambda _: None)
        return not self._last_steps.waiting

    def _clear_up(self) -> PendingCall:
        if self._lifecycle.completing:
            try:
                yield from self._gate.confirm()
            except Refused as refused:
                self._lifecycle.overturn(
                    "Your checks passed, but failed on the files that the team ended with."
                    f" {refused.result['message']} Resume the team to have that mended."
                )
            self._gate.waits_for = None
        if self.ready or self._ctx.team.summary is not None:
            with suppress(Refused):
                yield from self._gate.compare_tests()
        if self._ctx.place:
            yield SweepTeamWorktree()
        return {}
