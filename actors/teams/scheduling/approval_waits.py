"""The slots of a team's children while they wait for a person to approve a tool call."""

from ...core.approvals import Approvals
from ...core.opening import Opening
from ...core.slots import SlotClient
from ..state.context import TeamContext
from .children import RunningChild, TeamChildren


class ApprovalWaits:
    """The `SlotKeeper` of a team's approvals."""

    def __init__(self, ctx: TeamContext, children: TeamChildren, slots: SlotClient, opening: Opening) -> None:
        self._ctx = ctx
        self._children = children
        self._slots = slots
        self.approvals = Approvals(ctx.out, opening, self)

    def set_aside(self, task_id: str) -> None:
        self._ctx.look_at(self._children.by_task[task_id].caller.name)

    def answered(self, task_id: str) -> None:
        child = self._children.by_task[task_id]
        child.active_at = self._ctx.out.now
        self._ctx.look_at(child.caller.name)

    def settle_slot(self, child: RunningChild, may_start: bool, scopes: tuple[str, ...] = ()) -> None:
        """A child that was set aside has no slot, and needs one again before it hears its answer."""
        slots, ticket, role = self._slots, child.ticket, child.caller.role
        if child.task_id in self._ctx.out.state.active:
            return
        if not (child.task_id in self.approvals.undelivered and may_start and not child.stopping):
            if scopes:
                slots.rest(ticket, scopes)
            else:
                slots.give_up(ticket)
        elif ticket not in slots.held:
            kind = role if role in ("lead", "leaf") else "turn"
            needs = self._children.placement.needs_to_go_on(child.task_id)
            slots.ask(ticket, kind, child.caller.member, scopes, first=True, needs=needs)
        else:
            child.active_at = self._ctx.out.now
            self.approvals.continued(child.task_id)
