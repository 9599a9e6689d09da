"""A team's life, as decisions: a message and the time come in, events and effects go to the outbox.

Nothing here reads a clock, draws an id or does I/O.
"""

from typing import Literal, TypeAlias, assert_never

from msgspec.structs import replace

from ...protocol import events, turns
from ...protocol import messages as m
from ...protocol.events import PauseCause, RunEnding
from ...protocol.limits import MAX_SUMMARY_CHARS
from ...protocol.operator_views import Why
from ...protocol.settings import Settings
from ...protocol.teams import events as f
from ...protocol.teams.plans import LEAD, USER, leaf_name
from ...protocol.values import clip
from ...protocol.views.snapshot import Snapshot, brief_snapshot, full_snapshot
from ..core.effects import Finish, Respond
from ..core.endings import record_ending
from ..core.ledger import Ledger
from ..core.opening import Opening, access_of
from .recovery import open_team, recover
from .scheduling.approvals import Approvals
from .scheduling.children import RunningChild, TeamChildren
from .scheduling.leases import Leases
from .scheduling.leaves import Dispatch
from .scheduling.member_turns import Turns
from .scheduling.slot_requests import SlotRequests
from .scheduling.stalls import Prospects, held_by_a_person, stall_reason
from .state.context import TeamContext
from .state.effects import LeasesDue, TimeToLeave
from .state.freshness import refresh
from .state.pending_calls import PendingCalls
from .state.prompt_text import prompt
from .tool_calls import ToolCalls

TeamMessage: TypeAlias = (
    m.SlotGranted
    | m.Withdrawn
    | m.Explained
    | m.ChildReported
    | m.ChildSteered
    | m.ChildEnded
    | m.IoDone
    | m.PatienceOver
    | LeasesDue
    | TimeToLeave
    | m.Control
    | m.Drain
    | m.Interrupt
    | m.Fail
)


class TeamDecisions:
    def __init__(self, opening: Opening, settings: Settings, root: str, now: int) -> None:
        launch = opening.launch
        pause = opening.past.state.pause if opening.past else None
        self.out = out = open_team(opening, now)
        self.state = out.state
        self.access = access_of(opening, settings, root)
        settings = replace(settings, max_members=launch.options.max_members)
        self._ctx = ctx = TeamContext(out, settings, launch.workspace)
        self.team = ctx.team
        self._more_agents = f"a higher --max-agents: the team has had its {launch.options.max_agents} leaves"
        self.ledger = Ledger(out, launch.carried, settings.cost_currency)
        self.seats = seats = SlotRequests(out)
        self.jobs = jobs = PendingCalls(ctx)
        self.crew = crew = TeamChildren(ctx, opening, self.access, self.ledger, jobs)
        self._approvals = approvals = Approvals(ctx, crew, seats, opening)
        self._dispatch = Dispatch(ctx, crew, seats, jobs, approvals, launch.options.max_agents)
        self._turns = Turns(ctx, crew, seats, approvals)
        self._leases = Leases(ctx, crew, self._held_up)
        self._calls = ToolCalls(ctx, crew, jobs)
        self._prospects = Prospects(out, seats, jobs)
        self._interrupt: str | None = None
        self._drain: str | None = None
        self._closed = self._finished = False
        if self.team.summary is None:
            recover(ctx, crew, opening, lifted=pause.cause if pause and not self.state.pause else None)
            jobs.start(refresh(ctx, self.team.works.values()), lambda _: None)
        if self._approvals.approved is None and not launch.approvals_by:
            self._end("failed", "The team needs approval, and nobody can give it. Give the host an approver.")
        self._go_on()

    def decide(self, message: TeamMessage, now: int) -> None:
        self.out.now = now
        if self._finished:
            if isinstance(message, m.Control):
                self._control(message)
            return
        match message:
            case m.ChildReported(task_id, report):
                self._reported(self.crew.by_task[task_id], report)
            case m.SlotGranted(ticket):
                if self.seats.granted(message):
                    self._ctx.look_at(ticket.removeprefix("turn:"))
            case m.ChildEnded():
                self._child_ended(message)
            case m.IoDone(call, value, fault):
                self.jobs.answered(call, value, fault)
            case m.Explained(call, why):
                self.jobs.answered(call, why)
            case m.ChildSteered():
                pass
            case m.Withdrawn():
                self.seats.confirmed()
            case m.PatienceOver(task_id):
                self._approvals.patience_over(task_id)
            case LeasesDue():
                self._leases.due()
            case TimeToLeave(task_id, serial):
                if (hand := self.crew.by_task.get(task_id)) and hand.serial == serial:
                    self.crew.stop(hand)
            case m.Fail(error):
                self._end("failed", error)
            case m.Drain(reason):
                self._start_draining(reason)
            case m.Interrupt(reason):
                self._interrupted(reason)
            case m.Pause() | m.Resume() | m.Stop() | m.Describe() | m.Send() | m.GiveAnswer() | m.GiveOrder():
                self._control(message)
            case _:
                assert_never(message)
        self._go_on()

    def brief(self) -> Snapshot:
        return brief_snapshot(self.state, 0, self.wait_reasons())

    def _full(self) -> Snapshot:
        snapshot, held = full_snapshot(self.state, (), self.wait_reasons()), self._dispatch.out_of_agents
        if not (held and snapshot.team):
            return snapshot
        why = Why("MAX_AGENTS", self._more_agents)
        works = (replace(w, wait=why) if w.wait and w.work_id in held else w for w in snapshot.team.works)
        return replace(snapshot, team=replace(snapshot.team, works=tuple(works)))

    def wait_reasons(self) -> list[str]:
        queued = [f"{len(self.seats.asked)} queued for a slot"] if self.seats.asked else []
        held = [] if self.crew.by_task else held_by_a_person(self.team)
        return [*self.crew.reports.wait_reasons(), *queued, *(f"a person to resume {name}" for name in held)]

    def _control(self, request: m.Control) -> None:
        going, accepted = not self._closed, True
        match request:
            case m.Describe(brief):
                accepted = self.brief() if brief else self._full()
            case m.Pause() if going and self.state.status == "running":
                self.out.record(events.RunPaused(self.state.run_id))
                self._take_requests_back(request.answer)
                return
            case m.Resume() if going and self.state.status == "paused" and not self._drain:
                self.out.record(events.RunResumed(self.state.run_id))
                self._ctx.look_at_all()
            case m.Stop(reason) if not (self._finished or self._interrupt or self._settled):
                self._end("stopped", reason)
            case m.Send(task_id, content) if going and task_id in self.state.tasks:
                member, work_id = self.team.parts[task_id]
                if accepted := self.state.tasks[task_id].result is None:
                    to = leaf_name(work_id) if work_id else member
                    self._ctx.record(f.MessagePosted(to, "instruction", content, by=USER))
            case m.GiveAnswer(question_id, value) if going:
                accepted = self._approvals.answer(question_id, value)
            case m.GiveOrder(order, answer) if not self._finished:
                self._calls.of_user(order, lambda result: self.out.do(Respond(answer, result)))
                return
            case _:
                accepted = False
        self.out.do(Respond(request.answer, accepted))

    def _reported(self, hand: RunningChild, report: m.ChildNews) -> None:
        hand.active_at = self.out.now
        match report:
            case turns.ToolCalled():
                self._calls.of_child(hand, report)
            case turns.Said():
                self.crew.said(hand, report)
            case turns.RequestWanted() if hand.leaving or hand.stopping:
                self.crew.stop(hand)
            case turns.ToolWanted():
                self._approvals.tool_wanted(hand, report)
            case turns.OutOfQuota(reason):
                self._pause_itself("quota", reason)
            case turns.Busy():
                pass
            case _:
                self.crew.reports.take(hand.task_id, report)

    def _held_up(self, hand: RunningChild) -> bool:
        return self.crew.reports.at_rest(hand.task_id) or bool(self._approvals.asked_by(hand.task_id))

    def _child_ended(self, end: m.ChildEnded) -> None:
        if end.fatal and self.team.works:
            # Ending the team would throw away the conversations that a mended key could go on with.
            self._pause_itself("stalled", f"a person to mend this: {end.reason}")
        elif end.fatal:
            self._end("failed", end.reason or "")
        self._approvals.withdraw_those_of(end.task_id)
        hand = self.crew.ended(end)
        (self._dispatch if hand.caller.work_id else self._turns).ended(hand, end)

    @property
    def _settled(self) -> bool:
        return self.state.ending is not None or self.team.summary is not None

    @property
    def _may_start(self) -> bool:
        going = self.state.status == "running" and not (self._drain or self._closed or self._settled)
        return going and self._approvals.approved is True

    def _take_requests_back(self, answer: m.Answer | None = None) -> None:
        self._ctx.look_at_all()
        self._advance(may_start=False)
        self.seats.confirm(answer)

    def _pause_itself(self, cause: PauseCause, reason: str) -> None:
        """The wait may be days, so the team lets go of its slots and children, as if its host had closed."""
        if not (self._closed or self._settled or (self.state.pause and self.state.pause.cause)):
            self.out.record(events.RunPaused(self.state.run_id, cause, clip(reason, 2000)))
        self._start_draining("It is paused.")

    def _start_draining(self, reason: str) -> None:
        if not self._drain:
            self._drain = reason
            self._take_requests_back()

    def _end(self, status: Literal["failed", "stopped", "denied"], reason: str) -> None:
        if not (self._settled or self._interrupt):
            self.out.record(RunEnding(status, reason))

    def _interrupted(self, reason: str) -> None:
        self._interrupt = self._interrupt or reason
        for hand in self.crew.by_task.values():
            self.crew.stop(hand)

    def _advance(self, may_start: bool) -> None:
        while self._ctx.changed_works or self._ctx.changed_members:
            self._turns.advance(may_start)
            self._dispatch.advance(may_start)

    def _go_on(self) -> None:
        """Do whatever the last decision made possible."""
        if self._approvals.approved is False:
            self._end("denied", "The team was not approved.")
        if self._may_start:
            self._guard_against_spinning()
        self._advance(self._may_start)
        if self._may_start and not self.crew.by_task:
            self._notice_a_stall()
            self._advance(self._may_start)
        if not (self._drain or self._closed or self._settled) and (exhausted := self.ledger.advance()):
            self._pause_itself("budget", exhausted)
        if self._drain and not self.jobs.waiting and all(map(self.crew.reports.at_rest, self.state.active)):
            self._interrupted(self._drain)
        if (self._settled or self._interrupt) and not self._closed:
            self._close()
        if not self._closed:
            self._leases.keep_time()
        elif not (self.crew.by_task or self.seats.withdrawals):
            self._finish()

    def _guard_against_spinning(self) -> None:
        lead, most = self.team.members[LEAD], self._ctx.settings.scheduler.max_idle_turns
        if lead.phase == "failed" and self.team.works:
            self._pause_itself("stalled", f"a person, as the lead has failed. {lead.reason}")
        elif lead.phase == "failed":
            self._end("failed", f"The lead has failed. {lead.reason}")
        elif self.team.idle_turns > most:
            self._pause_itself(
                "stalled", f"a person, as {most} turns have brought no new result or acceptance."
            )

    def _notice_a_stall(self) -> None:
        if (
            self.jobs.waiting
            or (blocker := self._prospects.dead_end()) is None
            or held_by_a_person(self.team)
        ):
            return
        reason = stall_reason(self.team) + blocker
        if self._dispatch.out_of_agents:
            self._pause_itself("budget", self._more_agents)
        elif self.team.stall is None:
            self._ctx.record(f.TeamStalled(reason))
            self._ctx.tell(LEAD, "notice", prompt("stalled").substitute(reason=reason), "stall")
        else:
            self._pause_itself("stalled", f"a person, as nobody in the team can act. {reason}")

    def _close(self) -> None:
        self._closed = True
        for hand in self.crew.by_task.values():
            if self.team.summary is None:
                self.crew.stop(hand)
            else:
                self.crew.let_leave(hand)
        self.jobs.drop()
        self._take_requests_back()

    def _finish(self) -> None:
        self.jobs.drop()
        if self.state.ending:
            record_ending(self.out, self.state.ending)
        elif (summary := self.team.summary) is not None:
            for ticket, task_id in list(self.crew.open_tasks.items()):
                self.crew.retire(
                    ticket, "completed", self.team.members[self.team.parts[task_id].member].last_text
                )
            self.out.record(events.RunCompleted(clip(summary, MAX_SUMMARY_CHARS), summary))
        else:
            self.out.record(events.RunInterrupted(self._interrupt or ""))
        self._finished = True
        self.out.do(Finish(self._full()))
