"""A team's children. A task is one conversation: it starts once, rests between turns, and ends once."""

import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from ....protocol import events
from ....protocol.cluster.placement import Needs
from ....protocol.messages import Assignment, ChildEnded, ChildStatus, StopChild
from ....protocol.teams.plans import leaf_name
from ....protocol.teams.state import Part
from ....protocol.turns import Access, Role, Said, Steer
from ...core.child_reports import Reports
from ...core.child_start import ChildStarter, child_id
from ...core.effects import StartChild, StartTimer, TellChild
from ...core.endings import end_edge
from ...core.ledger import Ledger
from ...core.opening import Opening
from ...core.placement import Placement, is_displaced, may_write
from ..state.context import Caller, TeamContext
from ..state.effects import Forget, TimeToLeave
from ..state.gate_text import gate_text
from ..state.inboxes import Reading
from ..state.pending_calls import PendingCalls
from ..state.prompt_text import compact_state
from ..tools.registry import BRIEFING, tools_for


def ticket_of(part: Part) -> str:
    return leaf_name(part.work_id) if part.work_id else f"turn:{part.member}"


@dataclass(slots=True)
class RunningChild:
    """A Child at work on one turn."""

    task_id: str
    ticket: str
    caller: Caller
    reading: Reading
    serial: int
    active_at: int
    leaving: bool = False
    """Its turn is over, and it has a moment to end by itself."""
    stopping: bool = False

    def was_cut_short(self, end: ChildEnded) -> bool:
        """An agent that is told to stop may end politely, or fail. Neither says that it was done."""
        return end.status == "interrupted" or end.fatal or (self.stopping and not self.leaving)


class TeamChildren:
    def __init__(
        self,
        ctx: TeamContext,
        opening: Opening,
        access: Access,
        ledger: Ledger,
        pending: PendingCalls,
        placement: Placement,
    ) -> None:
        self._ctx = ctx
        self._out = ctx.out
        self._state = state = ctx.out.state
        self._roles = opening.roles
        self.placement = placement
        self._has_writers = any(
            setup.kind != "model" or may_write(setup, access) for setup in opening.roles.values()
        )
        self._starter = ChildStarter(ctx.out, access, ledger)
        self._ledger = ledger
        self._pending = pending
        self.reports = Reports(ctx.out, ledger)
        self._serials = itertools.count(1)
        self.by_task: dict[str, RunningChild] = {}
        self.by_ticket: dict[str, RunningChild] = {}
        replay = opening.replay
        self._lines = {id: len(entries) for id, entries in replay.conversations.items()} if replay else {}
        self._prompts = {id: replay.prompts[id] for id in self._lines} if replay else {}
        self.open_tasks = {ticket_of(ctx.team.parts[id]): id for id, t in state.tasks.items() if t.child_id}
        """By ticket, the task that has not ended."""

    def converses(self, role: Role) -> bool:
        return self._roles[role].kind in ("model", "acp")

    def needs(self, ticket: str, role: Role) -> Needs | None:
        """A team shares the live checkout, so where any role may write, all must see the host's disk."""
        stays = "live-checkout" if self._has_writers else None
        return self.placement.needs(self.open_tasks.get(ticket), self._roles[role], stays)

    def next_ids(self, ticket: str) -> tuple[str, str]:
        """The task id and child id for the ticket's next turn: those of its open task, or else new ones."""
        if task_id := self.open_tasks.get(ticket):
            return task_id, self._state.tasks[task_id].last_child_id
        number = len(self._ctx.team.parts) + 1
        return f"task-{number}", child_id(self._state, number)

    def start(
        self, task_id: str, new_child_id: str, caller: Caller, prompt: str, scopes: tuple[str, ...] | None
    ) -> None:
        """`prompt` opens the conversation, so one that has begun keeps its own."""
        role, ctx, state = caller.role, self._ctx, self._state
        assert role != "user"
        setup, name, converses = self._roles[role], caller.work_id or caller.member, self.converses(role)
        ticket = ticket_of(ctx.team.parts[task_id])
        known = task_id in state.tasks
        prompt += gate_text(ctx.team.gate, role)
        turn = self._starter.begin(
            task_id,
            name,
            prompt,
            setup,
            new_child_id=new_child_id,
            phase=caller.member,
            write_scopes=scopes,
            worktree=ctx.place,
            site=self.placement.site_of(ticket),
        )
        if not known:
            self.open_tasks[ticket], self._prompts[task_id], self._lines[task_id] = task_id, prompt, 0
        reading = Reading(ctx, caller.name, converses)
        child = RunningChild(task_id, ticket, caller, reading, next(self._serials), self._out.now)
        self.by_task[task_id] = self.by_ticket[ticket] = child
        news = reading.take()
        if converses:
            prompt = self._prompts[task_id]
        else:
            prompt = "\n\n".join(filter(None, (prompt, news, "" if role == "leaf" else self.briefing(child))))
        turn = replace(
            turn,
            prompt=prompt,
            steers=(news,) if news and converses else (),
            role=role,
            lent=tools_for(role),
            briefing=BRIEFING,
        )
        self._out.do(StartChild(Assignment(turn, place=ctx.place, worker=state.tasks[task_id].worker)))

    def briefing(self, child: RunningChild) -> str:
        ctx = self._ctx
        return compact_state(ctx.team, child.caller, child.reading.unread, ctx.settings.context)

    def steer(self, child: RunningChild) -> None:
        """Give a conversation its new messages now, rather than in its next turn."""
        while child.reading.unread and self.converses("leaf"):
            self._out.do(TellChild(child.task_id, Steer(child.reading.take())))

    def said(self, child: RunningChild, said: Said) -> None:
        child.reading.said(said)
        self.reports.said(child.task_id, self._lines[child.task_id], said)
        self._lines[child.task_id] += 1

    def let_leave(self, child: RunningChild) -> None:
        if child.task_id in self._ledger.waiting:
            self.stop(child)
        elif not (child.leaving or child.stopping):
            child.leaving = True
            seconds = self._ctx.settings.grace_seconds
            self._out.do(StartTimer(seconds, TimeToLeave(child.task_id, child.serial)))

    def stop(self, child: RunningChild) -> None:
        if not child.stopping:
            child.stopping = True
            self._ledger.waiting.pop(child.task_id, None)
            self._out.do(TellChild(child.task_id, StopChild("Its turn was stopped.", interrupt=True)))
            self._pending.drop(child.task_id)

    def ended(self, end: ChildEnded) -> RunningChild:
        child = self.by_task.pop(end.task_id)
        del self.by_ticket[child.ticket]
        self._pending.drop(child.task_id)
        self.reports.child_ended(child.task_id, end.warning)
        if is_displaced(end):
            assert child.caller.role != "user"
            self.placement.record_displaced(end, self._roles[child.caller.role])
        elif child.task_id in self._state.active:
            self._out.record(events.AgentWaiting(child.task_id, provider_failed=end.resumable))
        self._ctx.look_at(child.caller.name)
        return child

    def retire(self, ticket: str, status: ChildStatus, text: str = "", reason: str | None = None) -> None:
        """Record the end of a task that has no child at work."""
        task_id = self.open_tasks.pop(ticket)
        del self._prompts[task_id], self._lines[task_id]
        end = ChildEnded(task_id, status, text, reason=reason)
        self._out.record(end_edge(self._state.tasks[task_id], end, self._out.now))
        self._out.do(Forget(task_id))
