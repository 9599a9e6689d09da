"""Calls of the team's tools, from its children and from people."""

from collections.abc import Callable
from functools import partial

from ...protocol.messages import Order
from ...protocol.teams.plans import RUNTIME
from ...protocol.turns import ToolCalled, ToolResult
from ..core.effects import TellChild
from .gate import Gate
from .scheduling.children import RunningChild, TeamChildren
from .state.context import Caller, Refused, Result, TeamContext
from .state.effects import PendingCall
from .state.pending_calls import PendingCalls, turn_over
from .tools import arguments as a
from .tools.missions import finish
from .tools.plans import Plans
from .tools.registry import BRIEFING, Handler, carry_out, team_over


class ToolCalls:
    def __init__(
        self, ctx: TeamContext, children: TeamChildren, pending: PendingCalls, gate: Gate, plans: Plans
    ) -> None:
        self._ctx = ctx
        self._children = children
        self._pending = pending
        self._gate = gate
        self._plans = plans

    @property
    def _over(self) -> bool:
        return self._ctx.out.state.ending is not None or self._ctx.team.summary is not None

    def of_child(self, child: RunningChild, call: ToolCalled) -> None:
        def answer(result: Result) -> None:
            if ends_turn := result.get("turn_over") is True:
                self._children.let_leave(child)
            elif not result.get("turn_over", True):
                del result["turn_over"]
            self._ctx.out.do(TellChild(child.task_id, ToolResult(call.request, result, ends_turn)))

        # A stop never refuses a receipt: it is paid for, and at worst is kept as a late result.
        receipt = child.caller.role == "leaf" and call.tool == "team_work_report"
        if child.stopping and not receipt:
            answer(turn_over().result)
        elif self._over and not receipt:
            answer(team_over().result)
        elif receipt and self._must_read_first(child):
            message = "A message came for you while you worked, so this report does not count."
            hint = "Act on the message, then report again. If it does not follow, end your turn to get it."
            answer(Refused("INSTRUCTION_UNREAD", message, hint).result)
        else:
            self._run(child.caller, Order(call.tool, call.arguments), answer, child)

    def _must_read_first(self, leaf: RunningChild) -> bool:
        """Whether a message is on its way into the leaf's conversation. A function gets none mid-turn."""
        goes_on = not (leaf.stopping or leaf.leaving or self._over)
        return goes_on and self._children.converses("leaf") and self._ctx.team.unread(leaf.caller.name) > 0

    def of_user(self, order: Order, answer: Callable[[Result], None]) -> None:
        if self._over:
            answer(team_over().result)
        else:
            self._run(Caller("user"), order, answer, None)

    def _run(
        self, caller: Caller, order: Order, answer: Callable[[Result], None], child: RunningChild | None
    ) -> None:
        ctx = self._ctx
        ctx.signature, ctx.request_key = (caller.name, order.tool), order.key
        call = object()
        steps = carry_out(ctx, caller, order, child and partial(self._handler, child, call))

        def done(result: Result) -> None:
            self._gate.release(call)
            answer(result)

        self._pending.start(steps, done, child and child.task_id)
        ctx.signature, ctx.request_key = (RUNTIME, None), None

    def _handler(self, child: RunningChild, call: object, tool: str) -> Handler:
        """The handler of a tool that needs more than the team's recorded state."""

        def inbox(ctx: TeamContext, caller: Caller, args: a.MemberInboxArgs) -> Result:
            return child.reading.listing(args.limit)

        def briefing(ctx: TeamContext, caller: Caller, args: a.BriefingArgs) -> Result:
            return {"output": self._children.briefing(child)}

        def finish_informed(ctx: TeamContext, caller: Caller, args: a.FinishArgs) -> PendingCall:
            def refuse_unread() -> None:
                if child.reading.misses_an_instruction:
                    message = "A person has sent you an instruction that you have not read."
                    raise Refused("INSTRUCTION_UNREAD", message, "Read it with team_member_inbox first.")

            return finish(ctx, args, refuse_unread, partial(self._gate.at_finish, call))

        handlers: dict[str, Handler] = {
            "team_plan_submit": self._plans.submit,
            "team_member_inbox": inbox,
            "team_finish": finish_informed,
            BRIEFING: briefing,
        }
        return handlers[tool]
