"""A team's children. A task is one conversation: it starts once, rests between turns, and ends once."""

import itertools
from dataclasses import dataclass, field

from msgspec.structs import replace

from ....protocol import events
from ....protocol.messages import Assignment, ChildEnded, ChildStatus, StopChild
from ....protocol.teams.plans import leaf_name
from ....protocol.teams.state import Part
from ....protocol.turns import Access, Role, Said, Steer, ToolApproval, Turn
from ...core.child_reports import Reports
from ...core.effects import StartChild, StartTimer, TellChild
from ...core.endings import end_edge
from ...core.ledger import Ledger
from ...core.opening import Opening
from ...routing.route import provider_of
from ..state.context import Caller, TeamContext
from ..state.effects import Forget, TimeToLeave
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
    verdicts: list[ToolApproval] = field(default_factory=list[ToolApproval])
    """Those that wait for it to have a slot again."""

    def was_cut_short(self, end: ChildEnded) -> bool:
        """An agent that is told to stop may end politely, or fail. Neither says that it was done."""
        return end.status == "interrupted" or end.fatal or (self.stopping and not self.leaving)


class TeamChildren:
    def __init__(
        self, ctx: TeamContext, opening: Opening, access: Access, ledger: Ledger, jobs: PendingCalls
    ) -> None:
        self._ctx = ctx
        self._out = ctx.out
        self._state = state = ctx.out.state
        self._roles = opening.roles
        self._access = access
        self._ledger = ledger
        self._jobs = jobs
        self.reports = Reports(ctx.out, ledger)
        self._serials = itertools.count(1)
        self.by_task: dict[str, RunningChild] = {}
        self.by_ticket: dict[str, RunningChild] = {}
        past = opening.past
        self._lines = {id: len(entries) for id, entries in past.conversations.items()} if past else {}
        self._prompts = {id: past.prompts[id] for id in self._lines} if past else {}
        self.open_tasks = {ticket_of(ctx.team.parts[id]): id for id, t in state.tasks.items() if t.child_id}
        """By ticket, the task that has no end edge yet."""

    def converses(self, role: Role) -> bool:
        return self._roles[role].kind in ("model", "acp")

    def cast(self, ticket: str) -> tuple[str, str]:
        """The task and the child that take the ticket's next turn: those of its last, if it has not ended."""
        if task_id := self.open_tasks.get(ticket):
            return task_id, self._state.tasks[task_id].last_child_id
        number = len(self._ctx.team.parts) + 1
        return f"task-{number}", f"child-{self._state.run_id[-12:]}-{number}"

    def start(
        self, task_id: str, child_id: str, caller: Caller, prompt: str, scopes: tuple[str, ...] | None
    ) -> None:
        """`prompt` opens the conversation, so one that has begun keeps its own."""
        role, ctx, state = caller.role, self._ctx, self._state
        assert role != "user"
        setup, name, converses = self._roles[role], caller.work_id or caller.member, self.converses(role)
        ticket = ticket_of(ctx.team.parts[task_id])
        if task_id in state.tasks:
            self._out.record(events.AgentContinued(task_id, child_id))
        else:
            provider = provider_of(setup)
            self._out.record(
                events.AgentStarted(
                    task_id, name, child_id, provider, prompt, phase=caller.member, model=setup.model
                )
            )
            self.open_tasks[ticket], self._prompts[task_id], self._lines[task_id] = task_id, prompt, 0
        reading = Reading(ctx, caller.name, converses)
        hand = RunningChild(task_id, ticket, caller, reading, next(self._serials), self._out.now)
        self.by_task[task_id] = self.by_ticket[ticket] = hand
        news = reading.take()
        if converses:
            prompt = self._prompts[task_id]
        else:
            prompt = "\n\n".join(filter(None, (prompt, news, "" if role == "leaf" else self.briefing(hand))))
        outputs = f"{self._access.hidden[0]}/outputs/{state.run_id}/{task_id}"
        turn = Turn(
            state.run_id,
            task_id,
            name,
            prompt,
            setup,
            replace(self._access, write_scopes=scopes, outputs=outputs),
            steers=(news,) if news and converses else (),
            limited=self._ledger.limited,
            role=role,
            lent=tools_for(role),
            briefing=BRIEFING,
        )
        self._out.do(StartChild(Assignment(turn)))

    def briefing(self, hand: RunningChild) -> str:
        ctx = self._ctx
        return compact_state(ctx.team, hand.caller, hand.reading.unread, ctx.settings.context)

    def steer(self, hand: RunningChild) -> None:
        """Give a conversation its new messages now, rather than in its next turn."""
        while hand.reading.unread and self.converses("leaf"):
            self._out.do(TellChild(hand.task_id, Steer(hand.reading.take())))

    def said(self, hand: RunningChild, said: Said) -> None:
        hand.reading.said(said)
        self.reports.said(hand.task_id, self._lines[hand.task_id], said)
        self._lines[hand.task_id] += 1

    def let_leave(self, hand: RunningChild) -> None:
        if hand.task_id in self._ledger.waiting:
            self.stop(hand)
        elif not (hand.leaving or hand.stopping):
            hand.leaving = True
            seconds = self._ctx.settings.grace_seconds
            self._out.do(StartTimer(seconds, TimeToLeave(hand.task_id, hand.serial)))

    def stop(self, hand: RunningChild) -> None:
        if not hand.stopping:
            hand.stopping = True
            self._ledger.waiting.pop(hand.task_id, None)
            self._out.do(TellChild(hand.task_id, StopChild("Its turn was stopped.", interrupt=True)))
            self._jobs.drop(hand.task_id)

    def ended(self, end: ChildEnded) -> RunningChild:
        hand = self.by_task.pop(end.task_id)
        del self.by_ticket[hand.ticket]
        self._jobs.drop(hand.task_id)
        self.reports.child_ended(hand.task_id, end.warning)
        if hand.task_id in self._state.active:
            self._out.record(events.AgentWaiting(hand.task_id))
        self._ctx.look_at(hand.caller.name)
        return hand

    def retire(self, ticket: str, status: ChildStatus, text: str = "", reason: str | None = None) -> None:
        """Give a resting task its end edge."""
        task_id = self.open_tasks.pop(ticket)
        del self._prompts[task_id], self._lines[task_id]
        end = ChildEnded(task_id, status, text, reason=reason)
        self._out.record(end_edge(self._state.tasks[task_id], end, self._out.now))
        self._out.do(Forget(task_id))
