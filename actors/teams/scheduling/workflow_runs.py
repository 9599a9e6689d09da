"""The runs that make a team's attempts: starting them, keeping them in step with it, and their ends."""

import uuid
from dataclasses import dataclass, field

from msgspec.structs import replace

from ....protocol import events
from ....protocol import messages as m
from ....protocol.launch import RunOwner
from ....protocol.run_state import TERMINAL
from ....protocol.tasks import Unreported
from ....protocol.teams import events as f
from ....protocol.teams.plans import Produced, leaf_name
from ....protocol.teams.state import Attempt, Work
from ....protocol.values import as_text, clip
from ....protocol.views.next_step import RaiseLimit
from ....protocol.views.snapshot import Snapshot
from ...core.effects import Respond
from ...core.lifecycle import Lifecycle
from ...core.slots import SlotClient
from ..state.context import TeamContext
from ..state.notifications import close_attempt
from ..tools.attempts import settle
from .lending import LendingLedger

_MOST_RESULT_CHARS = 200_000
_MOST_UNRESOLVED = 50


@dataclass(slots=True)
class _OpenedRun:
    """A run from its `OpenWorkflow` to its `WorkflowOver`."""

    id: str
    work: Work
    only_to_stop: bool
    listening: bool = False
    """It has reported, so it has an actor that messages reach."""
    held: bool = False
    told: int = 0
    heard: int = 0
    """The serials of the last `HoldWorkflow` that was sent, and of the last that has taken effect."""
    agents_granted: int = 0
    agents_wanted: int = 0
    idle: bool = False
    sent: set[type[m.Stop | m.Interrupt | m.Drain]] = field(
        default_factory=set[type[m.Stop | m.Interrupt | m.Drain]]
    )

    @property
    def attempt(self) -> Attempt | None:
        """None once its attempt is closed."""
        attempt = self.work.attempt
        return attempt if attempt and attempt.run_id == self.id else None


class WorkflowRuns:
    def __init__(
        self, ctx: TeamContext, ledger: LendingLedger, slots: SlotClient, lifecycle: Lifecycle
    ) -> None:
        self._ctx = ctx
        self._out = ctx.out
        self._state = ctx.out.state
        self._ledger = ledger
        self._slots = slots
        self._lifecycle = lifecycle
        self.opened: dict[str, _OpenedRun] = {}
        """By work."""
        self.pauses: list[m.Answer] = []
        """The callers who wait to hear that the team, with all its runs, is paused."""

    def start(self, work: Work) -> None:
        """Start or resume the run of the work's open attempt. The work has just been given its scopes."""
        ctx, attempt, ticket = self._ctx, work.attempt, leaf_name(work.id)
        assert attempt
        if ctx.team.unread(ticket):
            # The message only woke the attempt.
            ctx.record(f.InboxRead(ticket, len(ctx.team.inboxes[ticket].letters)))
        if not self._unfinished_run(work):
            name = f"{self._state.run_id}/{work.id}/{len(work.run_ids)}"
            run_id = f"run-{uuid.uuid5(uuid.NAMESPACE_URL, name)}"
            ctx.record(f.WorkRunStarted(work.id, attempt.id, run_id))
            self._out.record(events.WorkflowUsed(run_id, work.id))
        self._slots.rest(ticket)
        self._slots.mark_in_use(ticket, True)
        self._open(work)

    def occupies(self, work: Work) -> bool:
        """Whether the work has a run to wait for. A stored run that has lost its attempt is stopped first."""
        run_id = work.id not in self.opened and self._unfinished_run(work)
        if run_id and (reason := self._why_to_stop(work, run_id)):
            self._open(work, reason)
        return work.id in self.opened

    def _unfinished_run(self, work: Work) -> str | None:
        used = self._state.workflows.get(work.run_ids[-1]) if work.run_ids else None
        return used.run_id if used and not used.ended else None

    def _why_to_stop(self, work: Work, run_id: str) -> str | None:
        if self._state.ending:
            return "Its team has ended."
        return None if work.attempt and work.attempt.run_id == run_id else "Its team has ended the attempt."

    def _open(self, work: Work, stop: str | None = None) -> None:
        *earlier, run_id = work.run_ids
        spec = work.spec
        owner = RunOwner(self._state.run_id, work.id, work.attempts[-1].id, spec.claims)
        self.opened[work.id] = _OpenedRun(run_id, work, stop is not None)
        used = self._ledger.used()
        self._out.do(
            m.OpenWorkflow(run_id, owner, spec.workflow or "", spec.args, tuple(earlier), used, stop)
        )

    def reported(self, report: m.WorkflowReported) -> None:
        run, state = self.opened[report.used.work_id], self._state
        run.listening, run.heard = True, report.heard
        run.agents_wanted, run.idle = report.agents_wanted, report.idle
        if report.used != state.workflows[run.id]:
            self._out.record(report.used)
        if report.questions != state.workflow_questions.get(run.id, ()) and not state.ending:
            self._out.record(events.WorkflowAsked(run.id, report.questions))
        self._ledger.asked(run.id, report.requests)

    @property
    def agents(self) -> int:
        """The tasks that the team's runs have started, or have leave to."""
        granted = {run.id: run.agents_granted for run in self.opened.values()}
        return sum(max(used.agents, granted.get(id, 0)) for id, used in self._state.workflows.items())

    def grant_agents(self, most: int) -> bool:
        """Let runs start tasks, up to `most` in all. Return whether a run can do nothing for want of one."""
        starved = False
        for run in self.opened.values():
            if run.agents_wanted <= run.agents_granted or not run.attempt:
                continue
            if self.agents < most:
                run.agents_granted = run.agents_wanted
                self._out.do(m.Forward(run.id, m.AgentsGranted(run.agents_granted)))
            else:
                starved |= run.idle
        return starved

    def keep_in_step(self) -> None:
        """Pass on to each run what has become of the team, its owner and its attempt."""
        for run in self.opened.values():
            if not run.listening:
                continue
            if (order := self._order_for(run)) and type(order) not in run.sent:
                run.sent.add(type(order))
                self._out.do(m.Forward(run.id, order))
            pause = self._state.pause
            held = bool(pause and not pause.cause) or self._ctx.team.members[run.work.owner].paused
            if held != run.held:
                run.held, run.told = held, run.told + 1
                self._out.do(m.Forward(run.id, m.HoldWorkflow(held, run.told)))
        in_step = all(run.listening and run.heard == run.told for run in self.opened.values())
        while self.pauses and in_step and not self._slots.withdrawals:
            self._out.do(Respond(self.pauses.pop(0), True))

    def _order_for(self, run: _OpenedRun) -> m.Stop | m.Interrupt | m.Drain | None:
        if reason := self._why_to_stop(run.work, run.id):
            return m.Stop(reason, lambda _: None)
        if reason := self._lifecycle.interrupted:
            return m.Interrupt(reason)
        if self._lifecycle.draining or (run.attempt and run.attempt.state == "waiting"):
            return m.Drain("It waits for its team.")
        return None

    def over(self, end: m.WorkflowOver) -> Work | None:
        """Return the work whose run it was."""
        known, final = self._state.workflows[end.run_id], end.snapshot
        run = self.opened.get(known.work_id)
        if run is None or run.id != end.run_id:
            return None
        del self.opened[run.work.id]
        used = replace(known, ended=run.only_to_stop or bool(final and final.status in TERMINAL))
        if final:
            cost = final.cost
            used = replace(used, by_model=cost.by_model or {}, unreported=cost.unreported or Unreported())
            self._pass_on_warnings(run.work, final)
        if used != known:
            self._out.record(used)
        self._ledger.asked(run.id, {})
        if run.attempt and final and final.status == "completed":
            self._take_result(run.work, run.attempt, final)
        elif run.attempt and not self._state.ending:
            self._cut_short(run.work, run.attempt, end)
        if run.attempt:
            self._slots.mark_in_use(leaf_name(run.work.id), False)
        self._ctx.look_at(leaf_name(run.work.id))
        return run.work

    def _pass_on_warnings(self, work: Work, final: Snapshot) -> None:
        for warning in final.warnings or ():
            self._out.warn(f"The workflow of '{work.id}': {warning}")
        if new := sorted(set(final.config_changes or ()).difference(self._state.config_changes)):
            self._out.record(events.ConfigChanged("", tuple(new)))

    def _take_result(self, work: Work, attempt: Attempt, final: Snapshot) -> None:
        receipts = (each.receipt for each in work.attempts if each.receipt)
        version = 1 + max((each.version for receipt in receipts for each in receipt.artifacts), default=0)
        errors = (final.outcome and final.outcome.errors) or ()
        unresolved = [f"{e.name} {e.status}: {clip(e.message, 300)}" for e in errors[:_MOST_UNRESOLVED]]
        if errors:
            again = "To run only those again, submit the work again and authorise it"
            unresolved.insert(
                0, f"{len(errors)} of its {final.process.counts.total} tasks did not succeed. {again}"
            )
        if final.cost.cache_hits and not final.cost.agents_started:
            unresolved.append(
                "No task ran, as all had finished in an earlier attempt. Only changed prompts run anew"
            )
        artifacts = tuple(Produced(path, version) for path in work.spec.outputs)
        summary = clip(as_text(final.result), _MOST_RESULT_CHARS)
        receipt = f.WorkReported(work.id, "produced", attempt.id, artifacts, summary, tuple(unresolved))
        settle(self._ctx, work, receipt, None)

    def _cut_short(self, work: Work, attempt: Attempt, end: m.WorkflowOver) -> None:
        ctx, final = self._ctx, end.snapshot
        if final is None or final.status == "denied":
            detail = final.error if final else end.error
            close_attempt(ctx, work, "failed", "WORKFLOW_REFUSED", detail or "")
        elif final.status == "stopped":
            close_attempt(ctx, work, "failed", "WORKFLOW_STOPPED", f"A person stopped its run: {final.error}")
        elif final.status == "failed" and not isinstance(final.next_step, RaiseLimit):
            close_attempt(ctx, work, "failed", "WORKFLOW_FAILED", final.error or "")
        else:
            if final.status == "failed":
                reason = f"a higher --max-agents: the workflow of '{work.id}' needs more agents than that"
                self._lifecycle.pause_itself("budget", reason, "maxAgents")
            elif final.paused_for:
                self._lifecycle.pause_itself(final.paused_for, final.wait_reason or "")
            if attempt.state == "executing":
                resume_when_possible(ctx, work, attempt)


def resume_when_possible(ctx: TeamContext, work: Work, attempt: Attempt) -> None:
    """Queue an attempt whose run has no actor, to get its write scopes back and go on."""
    ctx.record(f.AttemptWaiting(work.id, attempt.id, "its run was interrupted"))
    ctx.tell(leaf_name(work.id), "recovery", "The workflow goes on where it was.", "turn")
