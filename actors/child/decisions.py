"""A Child's state machine: a message comes in, and effects go out. It reads no clock and does no I/O.

It opens the worktree, runs the agent's turns, validates the answer and asks for one repair, verifies the work
and sends it back with a follow-up, and clears up. `states.py` lists its states. The owner (a Run or a Team)
keeps the time, so a timeout arrives as a `StopChild`.
"""

from collections.abc import Mapping
from string import Template
from typing import assert_never

from msgspec import UNSET
from msgspec.structs import replace

from ...protocol import turns as t
from ...protocol.base import Json
from ...protocol.evidence import Check, VerificationReport
from ...protocol.messages import (
    Assignment,
    BaselineTaken,
    Checked,
    ChildEnded,
    ChildNews,
    ChildReported,
    ChildStatus,
    ChildSteered,
    ConfigFilesSeen,
    SentBack,
    StopChild,
)
from ...protocol.tasks import Worktree
from ..routing.check_permission import may_run
from . import effects as e
from . import messages as m
from . import states as s
from .verifier import VerificationFindings, doubt_warning

MAX_FOLLOW_UPS = 2


def with_worktree_note(prompt: str, at: int, folder: str) -> str:
    return f"{prompt[:at]}\n\nWork in this git worktree: {folder}{prompt[at:]}"


class ChildDecisions:
    def __init__(self, assignment: Assignment, converses: bool, prompts: Mapping[str, Template]) -> None:
        """`converses` says that the agent keeps a conversation, so a further turn can go on from it."""
        self.state: s.ChildState = s.Unstarted()
        self.stop_request: StopChild | None = None
        """Rules out new turns and checks. An answer that is already paid for is still validated and kept."""
        self._assignment, self._converses, self._prompts = assignment, converses, prompts
        self._effects: list[e.ChildEffect] = []
        self._turn = turn = assignment.turn
        """As the agent gets it: in the worktree, once there is one."""
        self._worktree: Worktree | None = None
        self._agent_waits_for: str | None = None
        # A conversation that goes on may have written before its host was lost.
        self._may_have_written = bool(turn.history) and turn.access.permissions != "read"

        self._history = list(turn.history)
        self._steers = list(turn.steers)
        """`send` messages that the conversation does not carry yet."""
        self._late_steers: list[t.Steer] = []
        """Those that came after the answer. Unless a follow-up takes them, the owner tells their senders."""

        self._text = ""
        """The last answer's text. A repair supplies only the data."""
        self._structured: Json = UNSET
        self._repaired = False
        # After a follow-up, a recorded repair may be that of an earlier answer.
        earlier = assignment.repairs and assignment.follow_ups and not assignment.repairing
        self._may_repair = turn.setup.kind == "model" and not earlier

        self._tools_ran = list(assignment.tools_ran)
        self._follow_ups = list(assignment.follow_ups)
        self._evidence_ids: tuple[str, ...] = ()
        self._approved_checks: tuple[Check, ...] = ()
        self._approvals_asked = 0
        self._verification: VerificationReport | None = None

    def decide(self, message: m.ChildMessage) -> list[e.ChildEffect]:
        self._effects = []
        state = self.state
        if isinstance(state, s.EndReported):
            return self._effects
        match message:
            case m.Begin():
                self._begin()
            case t.Answered() | t.Failed() | t.Cancelled() | t.Deferred():
                assert isinstance(state, s.InTurn)
                self._turn_ended(message, state.repair)
            case t.ToolApproval() if message.request < 0:
                if isinstance(state, s.AwaitingCheckApproval) and state.request == message.request:
                    self._check_decided(state.findings, message.approved)
            case t.Recorded() | t.ToolResult():
                self._tell_agent(message)
            case t.Proceed() | t.ToolApproval():
                self._agent_waits_for = None
                self._tell_agent(message)
            case t.Steer():
                self._steer(message)
            case StopChild():
                self._stop(message)
            case m.GraceOver():
                if isinstance(state, s.InTurn):
                    self._abandon()
            case _:
                if isinstance(message, t.Progress):
                    self._progressed(message)
                else:
                    self._io_done(message)
        return self._effects

    def abort(self, cause: str) -> list[e.ChildEffect]:
        """Give what ends the child at once, in any state, when its actor cannot go on."""
        self._effects = [e.CancelChildIo()]
        if not self.stop_request:
            self._tell_agent(t.Cancel())
        self._tell_agent(t.Cancel())
        return [*self._effects, self._ended("failed", f"Internal error: {cause}")]

    def _io_done(self, result: m.IoResult) -> None:
        match self.state, result:
            case s.OpeningWorktree(), m.WorktreeReady() as ready:
                self._enter_worktree(ready)
            case s.OpeningWorktree(), m.IoCancelled():
                self._clear_up(self._as_stopped())
            case s.TakingBaseline(), BaselineTaken() as taken:
                self._report(taken)
                self._start_turn()
            case s.Validating(repair), m.SchemaChecked() as checked:
                self._validated(checked, repair)
            case s.Assessing(), m.Assessed(report, readable):
                self._assessed(report, readable)
            case s.RunningCheck(findings), m.CheckFinished() as ran:
                self._check_ran(findings, ran)
            case s.RunningCheck(findings), m.CheckRefused(reason):
                self._next_check(findings.not_run(f"was not run. {reason}"))
            case s.RunningCheck(), m.IoCancelled():
                self._checks_over(self._as_stopped())
            case s.RunningCheck(), m.IoFailed(error):
                self._checks_over(self._ended("failed", error))
            case s.ExcusingChanges(outcome), m.ChangesExcused(baseline):
                if baseline is not None:
                    self._report(BaselineTaken(baseline))
                self._verified(outcome)
            case s.InspectingConfig(end), ConfigFilesSeen() as seen:
                self._report(seen)
                self._sweep(end)
            case s.SweepingWorktree(end), m.WorktreeSwept(removed):
                self._worktree = None if removed else self._worktree
                self._finish(end)
            case s.InspectingConfig(end) | s.SweepingWorktree(end), m.IoFailed():
                self._finish(end)
            case _, m.IoFailed(error, fatal):
                self._clear_up(replace(self._ended("failed", error), fatal=fatal))
            case _:
                raise AssertionError(f"{result!r} came in the state {self.state!r}")

    def _enter(self, state: s.ChildState, effect: e.ChildEffect) -> None:
        self.state = state
        self._effects.append(effect)

    def _report(self, news: ChildNews) -> None:
        self._effects.append(ChildReported(self._turn.task_id, news))

    def _tell_agent(self, instruction: t.Instruction) -> None:
        if isinstance(self.state, s.InTurn):
            self._effects.append(e.TellAgent(instruction))

    # Before the first turn.

    def _begin(self) -> None:
        if place := self._assignment.place:
            self._enter(s.OpeningWorktree(), e.OpenWorktree(place))
        else:
            self._take_baseline()

    def _enter_worktree(self, ready: m.WorktreeReady) -> None:
        self._worktree = ready.worktree
        for warning in ready.warnings:
            self._report(t.Remarked(warning))
        turn, prompt, at = self._turn, self._turn.prompt, self._assignment.worktree_note_at
        if at is not None:
            # A model's tools show the worktree at the project's path. Other agents use the files directly.
            folder = (turn if turn.setup.kind == "model" else ready).access.workspace
            prompt = with_worktree_note(prompt, at, folder)
        self._turn = replace(turn, prompt=prompt, access=ready.access)
        self._take_baseline()

    @property
    def _needs_baseline(self) -> bool:
        setup, rules = self._turn.setup, self._turn.setup.verification
        wants_changes = rules and (rules.requires_mutation or rules.required_changed_paths)
        return bool(wants_changes) and setup.kind != "rehearsal"

    def _take_baseline(self) -> None:
        rules = self._turn.setup.verification
        if rules and self._needs_baseline and self._assignment.baseline is None and not self.stop_request:
            self._enter(s.TakingBaseline(), e.TakeBaseline(self._turn.access, rules.required_changed_paths))
        else:
            self._start_turn()

    # The agent's turns.

    def _start_turn(self) -> None:
        turn, steers = self._turn, self._steers
        if self._follow_ups and not self._converses:
            turn = replace(turn, prompt=f"{turn.prompt}\n\n{self._follow_ups[-1]}")
            steers = [steer for steer in steers if steer not in self._follow_ups]
        self._start(replace(turn, history=tuple(self._history), steers=tuple(steers)))

    def _start(self, turn: t.Turn) -> None:
        if self.stop_request:
            self._clear_up(self._as_stopped())
        else:
            self._agent_waits_for = None
            self._enter(s.InTurn(turn.repair), e.StartTurn(turn))

    def _progressed(self, report: t.Progress) -> None:
        match report:
            case t.Said():
                if not report.entry.repair:
                    self._history.append(report.entry)
                    del self._steers[: report.entry.steers]
                    # A recorded repair does not fit a later answer.
                    self._may_repair &= not self._assignment.repairs
                self._turn = replace(self._turn, unanswered=None) if self._turn.unanswered else self._turn
                self._agent_waits_for = f"its tools: {', '.join(report.tools)}" if report.tools else None
            case t.ToolWanted():
                self._agent_waits_for = f"approval of {report.tool}"
            case t.RequestWanted():
                self._agent_waits_for = "the run's budget"
            case t.Waiting():
                self._agent_waits_for = report.reason
            case t.MayHaveWritten():
                self._may_have_written = True
            case t.ToolRan():
                self._tools_ran.append(report)
            case _:
                pass
        self._report(report)

    def _steer(self, steer: t.Steer) -> None:
        match self.state:
            case s.OpeningWorktree() | s.TakingBaseline() | s.InTurn(repair=False) if not self.stop_request:
                self._take_steer(steer)
                self._tell_agent(steer)
            case _:
                self._late_steers.append(steer)

    def _take_steer(self, steer: t.Steer) -> None:
        self._steers.append(steer.content)
        self._effects.append(ChildSteered(self._turn.task_id))

    def _turn_ended(self, end: t.TurnEnd, repair: bool) -> None:
        match end:
            case t.Answered() | t.Deferred() if self._steers and self._converses and not repair:
                # A message crossed with the end of the turn.
                self._start_turn()
            case t.Deferred(request):
                self._clear_up(replace(self._ended("interrupted"), deferred=request))
            case t.Answered():
                self._text = self._text if repair else end.text
                if (schema := self._turn.setup.output_schema) is None:
                    self._verify()
                else:
                    self._enter(s.Validating(repair), e.ValidateAnswer(schema, end.text, end.data))
            case t.Failed():
                self._turn_failed(end, repair)
            case t.Cancelled():
                self._clear_up(self._as_stopped())
            case _:
                assert_never(end)

    def _turn_failed(self, failed: t.Failed, repair: bool) -> None:
        error = failed.error
        if not repair:
            self._text = failed.text or self._text
        elif not failed.fatal:
            error = f"The answer does not fit the schema, and its repair failed: {error}"
        end = self._ended("failed", error)
        self._clear_up(
            replace(end, fatal=failed.fatal, limit_reached=failed.limit_reached, resumable=failed.resumable)
        )

    # Validation and repair.

    def _validated(self, checked: m.SchemaChecked, repair: bool) -> None:
        if checked.problems is None:
            self._structured, self._repaired = checked.value, repair
            self._verify()
        elif self._may_repair and self._text.strip():
            self._may_repair = False
            prompt = self._prompts["repair"].substitute(problems=checked.problems, answer=self._text)
            history = self._assignment.repairs
            self._start(replace(self._turn, prompt=prompt, history=history, steers=(), repair=True))
        else:
            after = ", even after one repair" if repair else ""
            error = f"The answer does not fit the schema{after}: {checked.problems}"
            self._clear_up(self._ended("failed", error))

    # Verification and follow-ups.

    def _verify(self) -> None:
        turn, rules = self._turn, self._turn.setup.verification
        if rules is None:
            self._accept("completed")
        elif turn.setup.kind == "rehearsal":
            self._verified(
                VerificationFindings(VerificationReport(True, (), rules.enforcement, (), (), 0, False))
            )
        else:
            self._enter(s.Assessing(), e.Assess(rules, turn.access, self._text, tuple(self._tools_ran)))

    def _assessed(self, report: VerificationReport, readable: bool) -> None:
        rules = self._turn.setup.verification
        if readable and rules and rules.checks:
            self._next_check(VerificationFindings(report, rules.checks))
        else:
            self._verified(VerificationFindings(report, mendable=readable))

    def _next_check(self, findings: VerificationFindings) -> None:
        access = self._turn.access.for_script()
        if not findings.checks:
            self._checks_over(findings)
        elif self.stop_request:
            self._checks_over(self._as_stopped())
        elif may_run(check := findings.checks[0], access) or check in self._approved_checks:
            self._enter(s.RunningCheck(findings), e.StartCheck(check, access))
        elif access.attended:
            # Negative, so that it cannot be taken for one of the agent's requests.
            self._approvals_asked += 1
            self.state = s.AwaitingCheckApproval(findings, -self._approvals_asked)
            self._report(findings.approval_request(-self._approvals_asked))
        else:
            why = "needs the 'shell' permission or an --allow pattern, so it was not run."
            self._checks_over(findings.not_run(why))

    def _check_decided(self, findings: VerificationFindings, approved: bool) -> None:
        if approved:
            self._approved_checks += findings.checks[:1]
        self._next_check(findings if approved else findings.not_run("was turned down, so it was not run."))

    def _check_ran(self, findings: VerificationFindings, ran: m.CheckFinished) -> None:
        self._evidence_ids += (ran.evidence.id,)
        self._report(Checked(ran.evidence))
        if ran.evidence.doubt:
            self._report(t.Remarked(doubt_warning(ran.evidence.doubt)))
        self._next_check(findings.after_check(ran.evidence, ran.own_program))

    def _checks_over(self, outcome: VerificationFindings | ChildEnded) -> None:
        if self._needs_baseline:
            self._enter(s.ExcusingChanges(outcome), e.ExcuseChanges(self._turn.access))
        else:
            self._verified(outcome)

    def _verified(self, outcome: VerificationFindings | ChildEnded) -> None:
        if isinstance(outcome, ChildEnded):
            self._clear_up(outcome)
            return
        report = self._verification = outcome.report(self._evidence_ids)
        count = len(self._follow_ups)
        if not outcome.failed or report.enforcement == "warn":
            self._accept("completed" if report.ok else "completed_unverified")
        elif not outcome.mendable or count >= MAX_FOLLOW_UPS:
            after = f" after {count} follow-up{'s' * (count > 1)}" if count else ""
            self._clear_up(self._ended("failed", f"Verification failed{after}: {' '.join(report.reasons)}"))
        elif self.stop_request:
            self._clear_up(self._as_stopped())
        else:
            follow_up = self._prompts["follow_up"].substitute(problems=outcome.problems).strip()
            self._send_back(SentBack(report.reasons, follow_up))

    def _send_back(self, sent: SentBack) -> None:
        self._report(sent)
        self._follow_ups.append(sent.follow_up)
        if self._converses:
            self._steers.append(sent.follow_up)
        for steer in self._late_steers:
            self._take_steer(steer)
        self._late_steers.clear()
        self._start_turn()

    # Stopping.

    def _stop(self, request: StopChild) -> None:
        if self.stop_request:
            return
        self.stop_request = request
        match self.state:
            case s.InTurn():
                self._effects += e.TellAgent(t.Cancel()), e.StartGrace()
            case s.OpeningWorktree() | s.RunningCheck():
                self._effects.append(e.CancelChildIo())
            case s.AwaitingCheckApproval():
                self._checks_over(self._as_stopped())
            case _:
                pass  # What the other states wait for is short, and is left to finish.

    def _abandon(self) -> None:
        turn = self._turn
        warning = (
            f"The agent '{turn.setup.agent or turn.setup.model}' of {turn.task_id} ({turn.name}) ignored its"
            " cancellation and was abandoned. It may still be running."
        )
        # A second `Cancel` says that no call of a lent tool will be answered any more.
        self._tell_agent(t.Cancel())
        # It may still be writing, so its worktree stays.
        self._finish(replace(self._as_stopped(), warning=warning, abandoned=True))

    # The end.

    def _ended(self, status: ChildStatus, reason: str | None = None) -> ChildEnded:
        return ChildEnded(
            self._turn.task_id, status, self._text, reason=reason, verification=self._verification
        )

    def _as_stopped(self) -> ChildEnded:
        if (request := self.stop_request) is None:
            return self._ended("failed", "The agent was cancelled by something other than Callboard.")
        return self._ended("interrupted" if request.interrupt else "stopped", request.reason)

    def _accept(self, status: ChildStatus) -> None:
        self._clear_up(replace(self._ended(status), structured=self._structured, repaired=self._repaired))

    def _clear_up(self, end: ChildEnded) -> None:
        if self._may_have_written:
            self._enter(s.InspectingConfig(end), e.InspectConfigFiles(self._worktree))
        else:
            self._sweep(end)

    def _sweep(self, end: ChildEnded) -> None:
        place = self._assignment.place
        # The verification sees changes that the sweep would take for caches, such as in `node_modules`.
        changed = self._verification and self._verification.changed_paths
        # The Run sweeps a shared worktree, once no task can want it.
        if self._worktree and place and place.name is None and not (changed or end.deferred):
            self._enter(s.SweepingWorktree(end), e.SweepWorktree(self._worktree))
        else:
            self._finish(end)

    def _finish(self, end: ChildEnded) -> None:
        if end.deferred and self.stop_request:
            self._sweep(self._as_stopped())
            return
        self._enter(s.EndReported(), replace(end, worktree=self._worktree) if self._worktree else end)

    # For operators.

    @property
    def status(self) -> str:
        if self.stop_request:
            return "stopping"
        repairing = isinstance(self.state, s.InTurn | s.Validating) and self.state.repair
        return "repairing" if repairing else "working"

    def waits_for(self, has_set_up: bool) -> str:
        """`has_set_up` says that a new worktree runs a set-up command."""
        match state := self.state:
            case s.InTurn():
                setup = self._turn.setup
                kind = {"function": "function", "acp": "ACP agent"}.get(setup.kind)
                agent = f"the {kind} {setup.agent}" if kind else f"the model {setup.model}"
                return self._agent_waits_for or agent
            case s.Unstarted() | s.EndReported():
                return "its turn on the actors' thread"
            case s.OpeningWorktree():
                return "its worktree's set-up" if has_set_up else "its worktree"
            case s.TakingBaseline():
                return "a baseline of its workspace"
            case s.Validating():
                return "the validation of its answer"
            case s.Assessing() | s.ExcusingChanges():
                return "its verification"
            case s.AwaitingCheckApproval():
                return "approval of check"
            case s.RunningCheck(findings):
                return f"the check {findings.command}"
            case s.InspectingConfig():
                return "a look at the files that it changed"
            case s.SweepingWorktree():
                return "its worktree"
            case _:
                assert_never(state)
