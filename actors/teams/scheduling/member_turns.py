"""The turns of the lead and the members: one at a time each, whenever a message is unread."""

from ....protocol.messages import ChildEnded
from ....protocol.teams import events as f
from ....protocol.teams.plans import LEAD
from ....protocol.teams.state import Member, Part
from ....protocol.values import clip
from ...core.slots import SlotClient
from ..state.context import Caller, TeamContext
from ..state.effects import StartMember
from ..state.prompt_text import member_prompt
from .approval_waits import ApprovalWaits
from .children import RunningChild, TeamChildren, ticket_of

MOST_FAILED_TURNS = 3
_KEPT_CHARS = 4000


class Turns:
    def __init__(
        self, ctx: TeamContext, children: TeamChildren, slots: SlotClient, waits: ApprovalWaits
    ) -> None:
        self._ctx = ctx
        self._team = ctx.team
        self._children = children
        self._slots = slots
        self._waits = waits
        self._present: set[str] = set()

    def advance(self, may_start: bool) -> None:
        changed, self._ctx.changed_members = self._ctx.changed_members, {}
        for name in changed:
            if name not in self._present:
                self._present.add(name)
                self._ctx.out.do(StartMember(name))
            self._settle(self._team.members[name], may_start)

    def _settle(self, member: Member, may_start: bool) -> None:
        ticket = ticket_of(Part(member.name))
        if child := self._children.by_ticket.get(ticket):
            if not (member.in_turn or child.leaving):
                self._children.stop(child)
            self._waits.settle_slot(child, may_start)
        elif not (may_start and member.available and not member.paused and self._team.unread(member.name)):
            self._slots.give_up(ticket)
            if not member.available and (task_id := self._children.open_tasks.get(ticket)):
                # An approval that was kept across a restart has no child left to take it over.
                self._waits.approvals.withdraw(task_id)
        elif ticket not in self._slots.held:
            needs = self._children.needs(ticket, "lead" if member.name == LEAD else "member")
            self._slots.ask(ticket, "lead" if member.name == LEAD else "turn", member.name, needs=needs)
        else:
            task_id, child_id = self._children.next_ids(ticket)
            self._ctx.record(f.TurnStarted(member.name, task_id))
            caller = Caller("lead" if member.name == LEAD else "member", member.name)
            self._children.start(
                task_id, child_id, caller, member_prompt(self._team, member), member.write_scopes
            )

    def ended(self, child: RunningChild, end: ChildEnded) -> None:
        """A turn that its host cut short is left open, for recovery to take up."""
        ctx, member = self._ctx, self._team.members[child.caller.member]
        self._slots.give_up(child.ticket)
        if not member.in_turn:
            child.reading.done()
        elif end.status == "failed" and not child.was_cut_short(end):
            self._failed(member, clip(end.reason or "It failed.", 1000))
        elif child.leaving or not child.was_cut_short(end):
            child.reading.done()
            ctx.record(f.TurnEnded(member.name, clip(end.text, _KEPT_CHARS)))

    def _failed(self, member: Member, error: str) -> None:
        ctx = self._ctx
        ctx.record(f.TurnEnded(member.name, error=error))
        if member.failures >= MOST_FAILED_TURNS:
            reason = f"Its last {MOST_FAILED_TURNS} turns failed: {error}"
            ctx.record(f.MemberChanged(member.name, "failed", member.paused, reason))
            if member.name != LEAD:
                then = "Cancel its missions with team_mission_cancel to give them to another member."
                news = f"{member.name} has failed. {reason}"
                ctx.tell(LEAD, "notice", f"{news}\n{then}", member.name, shown=news)
        elif not self._team.unread(member.name):
            ctx.tell(member.name, "recovery", f"Your last turn broke off: {error}\nGo on.", "turn")
