"""A team's pure decisions: a message and the time come in, events and effects go to the outbox.

Nothing here reads a clock, draws an id or does I/O.
"""

from collections.abc import Callable
from typing import TypeAlias

from msgspec.structs import replace

from ...protocol import messages as m
from ...protocol import turns
from ...protocol.operator_views import Why
from ...protocol.settings import Settings
from ...protocol.teams import events as f
from ...protocol.teams.plans import LEAD, USER, leaf_name
from ...protocol.views.snapshot import Snapshot, brief_snapshot, full_snapshot
from ..core.effects import Respond
from ..core.io_waits import IoWaits
from ..core.lifecycle import Lifecycle, LifecycleMessage, WindDown
from ..core.opening import Opening, access_of
from ..core.placement import Placement, is_displaced
from ..core.slots import SlotClient
from ..core.worktree_paths import own_checkout
from .gate import Gate
from .preparation import Preparation
from .recovery import open_team, recover, recover_turn
from .scheduling.approval_waits import ApprovalWaits
from .scheduling.children import RunningChild, TeamChildren
from .scheduling.leases import Leases
from .scheduling.leaves import Dispatch
from .scheduling.lending import LendingLedger
from .scheduling.member_turns import Turns
from .scheduling.stalls import Prospects, held_by_a_person, remind_members, stall_reason
from .scheduling.workflow_runs import WorkflowRuns
from .state.context import TeamContext
from .state.effects import LeasesDue, TimeToLeave
from .state.freshness import refresh
from .state.pending_calls import PendingCalls
from .state.prompt_text import prompt
from .tool_calls import ToolCalls
from .tools.obstacles import Obstacles
from .tools.plans import Plans

TeamMessage: TypeAlias = (
    m.SlotGranted
    | m.Withdrawn
    | m.Explained
    | m.ChildReported
    | m.ChildSteered
    | m.ChildEnded
    | m.IoDone
    | m.PatienceOver
    | m.WorkflowReported
    | m.WorkflowOver
    | LeasesDue
    | TimeToLeave
    | LifecycleMessage
)


class TeamDecisions:
    """The `Workload` of a team's lifecycle."""

    def __init__(self, opening: Opening, settings: Settings, root: str, now: int) -> None:
        launch = opening.launch
        pause = opening.replay.state.pause if opening.replay else None
        self.out = out = open_team(opening, now)
        self.state = out.state
        self.access = access_of(opening, settings, root)
        settings = replace(settings, max_members=launch.options.max_members)
        self._ctx = ctx = TeamContext(out, settings, launch.workspace, own_checkout(root, launch))
        self.team = ctx.team
        self._more_agents = f"a higher --max-agents: the team has had its {launch.options.max_agents} agents"
        self.ledger = LendingLedger(out, launch.carried, settings.cost_currency)
        self.slots = slots = SlotClient(out)
        self.io = IoWaits(out)
        self._pending = pending = PendingCalls(ctx, self.io)
        placement = Placement(out, slots, self.access, settings, opening.roster.tools)
        self.children = children = TeamChildren(ctx, opening, self.access, self.ledger, pending, placement)
        waits = ApprovalWaits(ctx, children, slots, opening)
        self._approvals = approvals = waits.approvals
        self._lifecycle = Lifecycle(out, self.ledger, approvals, self)
        self.workflows = workflows = WorkflowRuns(ctx, self.ledger, slots, self._lifecycle)
        self._gate = gate = Gate(ctx, children, workflows)
        gate.take(launch.options.checks)
        self._preparation = Preparation(ctx, self.io, self._lifecycle, gate)
        self._dispatch = Dispatch(ctx, children, slots, pending, waits, workflows, launch.options.max_agents)
        self._turns = Turns(ctx, children, slots, waits)
        self._leases = Leases(ctx, children, self._held_up)
        plans = Plans(ctx, Obstacles(ctx, self.access, opening.roles))
        self._calls = ToolCalls(ctx, children, pending, gate, plans)
        self._prospects = Prospects(out, slots, pending)
        self._could_start = False
        if launch.needs_approval:
            approvals.approve_run("Start a team")
        if self.team.summary is None:
            recover(ctx, children, opening, lifted=pause.cause if pause and not self.state.pause else None)
            pending.start(refresh(ctx, self.team.works.values()), lambda _: None)
            if approvals.approved is None and not launch.approvals_by:
                self._lifecycle.fail(
                    "The team needs approval, and nobody can give it. Give the host an approver."
                )
        self._go_on()

    def decide(self, message: TeamMessage, now: int) -> None:
        self.out.now = now
        if self._lifecycle.finished:
            if isinstance(message, m.Control):
                self._lifecycle.control(message)
            return
        match message:
            case m.ChildReported(task_id, report):
                self._reported(self.children.by_task[task_id], report)
            case m.SlotGranted(ticket):
                if self.slots.granted(message):
                    self._ctx.look_at(ticket.removeprefix("turn:"))
            case m.ChildEnded():
                self._child_ended(message)
            case m.IoDone():
                self.io.done(message)
            case m.Explained(call, why):
                self.io.done(m.IoDone(call, why))
            case m.ChildSteered():
                pass
            case m.Withdrawn():
                self.slots.withdrawn()
            case m.PatienceOver(task_id):
                self._approvals.patience_over(task_id)
            case m.WorkflowReported():
                self.workflows.reported(message)
            case m.WorkflowOver():
                if work := self.workflows.over(message):
                    self._dispatch.release(work)
                    # The run may not have started every task that it had leave to.
                    self._ctx.changed_works |= dict.fromkeys(sorted(self._dispatch.out_of_agents))
            case LeasesDue():
                self._leases.due()
            case TimeToLeave(task_id, serial):
                if (child := self.children.by_task.get(task_id)) and child.serial == serial:
                    self.children.stop(child)
            case _:
                self._lifecycle.decide(message)
        self._go_on()

    def brief(self) -> Snapshot:
        return brief_snapshot(self.state, 0, self.wait_reasons())

    def full(self) -> Snapshot:
        snapshot, held = full_snapshot(self.state, (), self.wait_reasons()), self._dispatch.out_of_agents
        if not (held and snapshot.team):
            return snapshot
        why = Why("MAX_AGENTS", self._more_agents)
        works = (replace(w, wait=why) if w.wait and w.work_id in held else w for w in snapshot.team.works)
        return replace(snapshot, team=replace(snapshot.team, works=tuple(works)))

    def wait_reasons(self) -> list[str]:
        queued = [f"{len(self.slots.asked)} queued for a slot"] if self.slots.asked else []
        owners = (self.team.members[run.work.owner] for run in self.workflows.opened.values())
        going = self.children.by_task or not all(owner.paused for owner in owners)
        held = [] if going else held_by_a_person(self.team)
        return [
            *filter(None, [self.team.waits_for]),
            *self.children.reports.wait_reasons(),
            *queued,
            *(f"a person to resume {name}" for name in held),
        ]

    def withdraw_requests(self, answer: m.Answer | None = None) -> None:
        self._ctx.look_at_all()
        self._advance(may_start=False)
        if answer and self.workflows.opened:
            self.workflows.pauses.append(answer)
            answer = None
        self.slots.withdraw(answer)

    def wind_down(self, why: WindDown) -> None:
        self._let_go(self.children.stop)

    def _let_go(self, end_turn: Callable[[RunningChild], None]) -> None:
        self._advance(may_start=False)
        for child in self.children.by_task.values():
            end_turn(child)
        self._pending.drop()
        self.withdraw_requests()

    def instruct(self, request: m.Send | m.GiveOrder) -> None:
        if isinstance(request, m.GiveOrder):
            self._calls.of_user(request.order, lambda result: self.out.do(Respond(request.answer, result)))
            return
        task = self.state.tasks.get(request.task_id)
        if accepted := not self._lifecycle.closed and task is not None and task.result is None:
            member, work_id = self.team.parts[request.task_id]
            to = leaf_name(work_id) if work_id else member
            self._ctx.record(
                f.MessagePosted(to, "instruction", request.content, by=USER, request_key=request.key)
            )
        self.out.do(Respond(request.answer, accepted))

    def _reported(self, child: RunningChild, report: m.ChildNews) -> None:
        child.active_at = self.out.now
        match report:
            case turns.ToolCalled():
                self._calls.of_child(child, report)
            case turns.Said():
                self.children.said(child, report)
                self._approvals.said(child.task_id)
            case turns.RequestWanted() if child.leaving or child.stopping:
                self.children.stop(child)
            case turns.ToolWanted():
                self._approvals.approve_tool(child.task_id, child.caller.name, report, child.stopping)
            case turns.OutOfQuota(reason):
                self._lifecycle.pause_itself(report.cause, reason)
            case turns.Busy():
                pass
            case _:
                self.children.reports.take(child.task_id, report)

    def _held_up(self, child: RunningChild) -> bool:
        return self.children.reports.at_rest(child.task_id) or bool(self._approvals.awaited_by(child.task_id))

    def _child_ended(self, end: m.ChildEnded) -> None:
        child = self.children.by_task[end.task_id]
        in_mid_turn = not (child.leaving or child.stopping)
        end = self.children.placement.bounded(end) if in_mid_turn else end
        if goes_on := in_mid_turn and is_displaced(end):
            self._approvals.child_lost(end.task_id)
        # The approvals of an interrupted team stay open, for the children that go on after a resume.
        elif not self._lifecycle.interrupted:
            self._approvals.withdraw(end.task_id)
        self.children.ended(end)
        (self._dispatch if child.caller.work_id else self._turns).ended(child, end)
        if goes_on:
            recover_turn(self._ctx, child)
        if end.fatal and self.team.works:
            # Ending the team would throw away the conversations that a mended key could go on with.
            self._lifecycle.pause_itself("stalled", f"a person to mend this: {end.reason}")
        elif end.fatal:
            self._lifecycle.fail(end.reason or "")

    @property
    def _may_prepare(self) -> bool:
        return self._lifecycle.may_start and self._approvals.approved is True

    @property
    def _may_start(self) -> bool:
        return self._may_prepare and self._preparation.ready and not self._gate.holds

    @property
    def _at_work(self) -> bool:
        return bool(self.children.by_task or self.workflows.opened)

    def _advance(self, may_start: bool) -> None:
        while self._ctx.changed_works or self._ctx.changed_members:
            self._turns.advance(may_start)
            self._dispatch.advance(may_start)

    def _go_on(self) -> None:
        """Do whatever the last decision made possible."""
        lifecycle = self._lifecycle
        self._pending.advance()
        if self._approvals.approved is False and not lifecycle.closed:
            lifecycle.deny("The team was not approved.")
        # A team's tools record its end themselves: team_finish, or team_interrupt of the whole team.
        if self.state.ending or self.team.summary is not None:
            was_going = not lifecycle.closed
            # Until its end is recorded, a team that has finished can still be stopped.
            (lifecycle.settle if self.state.ending else lifecycle.close)()
            if was_going:
                self._let_go(self.children.stop if self.state.ending else self.children.let_leave)
        self._preparation.advance(self._may_prepare)
        if (waits_for := self._preparation.waits_for or self._gate.waits_for) != self.team.waits_for:
            self._ctx.record(f.TeamWaiting(waits_for))
        if self._may_start and not self._could_start:
            self._ctx.look_at_all()
        self._could_start = self._may_start
        if self._may_start:
            self._guard_against_spinning()
        self._advance(self._may_start)
        if self._may_start and self.workflows.grant_agents(self._dispatch.agents_left):
            lifecycle.pause_itself("budget", self._more_agents, "maxAgents")
        if self._may_start and not self._at_work:
            self._notice_a_stall()
            self._advance(self._may_start)
        if not lifecycle.closed:
            lifecycle.admit_requests()
        if lifecycle.draining and self._at_rest():
            lifecycle.interrupt(lifecycle.draining)
        self.workflows.keep_in_step()
        if not lifecycle.closed:
            self._leases.keep_time()
        elif not (self._at_work or self.slots.withdrawals):
            self._finish()

    def _at_rest(self) -> bool:
        busy = self._pending.waiting or self.workflows.opened
        return not busy and all(map(self.children.reports.at_rest, self.state.active))

    def _guard_against_spinning(self) -> None:
        lead, most = self.team.members[LEAD], self._ctx.settings.scheduler.max_idle_turns
        if lead.phase == "failed" and self.team.works:
            self._lifecycle.pause_itself("stalled", f"a person, as the lead has failed. {lead.reason}")
        elif lead.phase == "failed":
            self._lifecycle.fail(f"The lead has failed. {lead.reason}")
        elif self.team.idle_turns > most:
            self._lifecycle.pause_itself(
                "stalled", f"a person, as {most} turns have brought no new result or acceptance."
            )

    def _notice_a_stall(self) -> None:
        if (
            self._pending.waiting
            or (blocker := self._prospects.dead_end()) is None
            or held_by_a_person(self.team)
        ):
            return
        reason = stall_reason(self.team) + blocker
        if self._dispatch.out_of_agents:
            self._lifecycle.pause_itself("budget", self._more_agents, "maxAgents")
        elif self.team.stall is None:
            if self.children.converses("member") and remind_members(self._ctx):
                return
            self._ctx.record(f.TeamStalled(reason))
            text = prompt("stalled").substitute(reason=reason)
            self._ctx.tell(LEAD, "notice", text, "stall", shown=f"The team has stalled. {reason}")
        else:
            self._lifecycle.pause_itself("stalled", f"a person, as nobody in the team can act. {reason}")

    def _finish(self) -> None:
        self._pending.drop()
        if not self._preparation.clear_up():
            return
        if self._lifecycle.completing:
            for ticket, task_id in list(self.children.open_tasks.items()):
                last_text = self.team.members[self.team.parts[task_id].member].last_text
                self.children.retire(ticket, "completed", last_text)
        self._lifecycle.finish(self.team.summary)
