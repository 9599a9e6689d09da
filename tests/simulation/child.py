"""The shell of a Child actor: its real decisions, simulated I/O, and the rules that it must keep."""

from msgspec.structs import replace

from callboard.actors.child import effects as e
from callboard.actors.child import messages as cm
from callboard.actors.child.decisions import ChildDecisions
from callboard.actors.child.prompt_files import PROMPTS
from callboard.actors.child.states import AwaitingCheckApproval
from callboard.protocol import messages as m
from callboard.protocol import turns as t
from callboard.protocol.evidence import Evidence, Output, VerificationReport
from callboard.protocol.tasks import Worktree

from .agents import WorkflowTurn
from .programs import NEEDS_APPROVAL
from .scheduler import require

_SILENCE = Output(0, "", "")


class ChildShell:
    """A subclass supplies the agent, as `_new_turn`, and the `ticket` of its slot."""

    def __init__(self, host, assignment, owner):
        self.host, self.task = host, assignment.turn
        self.stream = host.store.streams[self.task.run_id]
        self._assignment, self._owner, self._rng = assignment, owner, host.rng
        self.converses = self.task.setup.kind == "model"
        self._decisions = ChildDecisions(assignment, self.converses, PROMPTS)
        self.working = self._io = self._worktree = None
        self.stopping = self._io_cancelled = self._ended = False
        self._has_baseline = assignment.baseline is not None
        self._unread = len(self.task.steers)
        self._proofs = []
        """Whether each validation, assessment and check of the latest answer has passed."""
        self._check_approved = self._repaired = False
        self.tell = host.scheduler.mailbox(f"{self.task.run_id} {self.task.task_id}", self._receive)
        self.tell(cm.Begin())

    @property
    def awaits_check_approval(self):
        return isinstance(self._decisions.state, AwaitingCheckApproval)

    def check_slot(self):
        seat = self.task.run_id, self.ticket
        require(self.stopping or seat in self.host.slots.held, "work-needs-a-slot", seat)

    def _receive(self, message):
        match message:
            case t.Said():
                self._unread -= message.entry.steers
            case m.StopChild():
                self.stopping = True
            case t.ToolApproval(request, True) if request < 0:
                self._check_approved = True
        for effect in self._decisions.decide(message):
            require(not self._ended, "one-end", effect)
            self._carry_out(effect)

    def _carry_out(self, effect):
        match effect:
            case m.ChildReported(_, report):
                self._unread += isinstance(report, m.SentBack)
                self._owner(effect)
            case e.TellAgent(instruction):
                self.working.tell(instruction)
            case e.StartTurn(turn):
                self._check_turn(turn)
                self._proofs, self.working = [], self._new_turn(turn)
            case m.ChildEnded():
                self._check_end(effect)
                self._ended = True
                self._owner(effect)
            case m.ChildSteered():
                self._unread += 1
                self._owner(effect)
            case e.StartGrace():
                # The grace period is long, so few agents that do obey are too slow for it.
                if self.working.deaf or self._rng.random() < 0.1:
                    self.host.scheduler.later(self.tell, cm.GraceOver())
            case e.CancelChildIo():
                self._io_cancelled = True
            case _:
                require(self._idle, "one-step-at-a-time", effect)
                if isinstance(effect, e.StartCheck):
                    self._check_may_run(effect.check)
                self._io = effect
                self.host.scheduler.later(self._answer, effect, speeds=(0.5, 3))

    @property
    def _idle(self):
        return not self._io and (not self.working or self.working.over)

    def _check_turn(self, turn):
        require(self._idle, "one-step-at-a-time", turn)
        require(not self.stopping, "stop-holds", turn)
        require(not (turn.repair and self._repaired), "one-repair", turn)
        self._repaired |= turn.repair
        isolated = self._worktree and turn.access.workspace == self._worktree.path
        require(isolated or not self._assignment.place, "isolation-holds", turn.access)
        rules = turn.setup.verification
        require(self._has_baseline or not (rules and rules.requires_mutation), "baseline-first", turn)

    def _check_may_run(self, check):
        require(not self.stopping, "stop-holds", check)
        permitted = self.task.access.permissions == "shell" or check.argv[0] != NEEDS_APPROVAL
        require(permitted or self._check_approved, "approval-comes-first", check)
        self.check_slot()

    def _check_end(self, end):
        require(self._idle or end.abandoned, "nothing-outlives-its-child", end)
        require(end.worktree == self._worktree, "kept-worktrees-are-named", end)
        setup, rules = self.task.setup, self.task.setup.verification
        if end.status == "completed":
            wanted = (setup.output_schema is not None) + (1 + len(rules.checks) if rules else 0)
            require(self._proofs == [True] * wanted, "done-is-proven", (self._proofs, end))
            require(not (self.converses and self._unread), "no-message-lost", end)
        if self.working:
            self.working.over = True

    def _answer(self, request):
        self._io = None
        if (
            self._io_cancelled
            and isinstance(request, e.OpenWorktree | e.StartCheck)
            and self._rng.random() < 0.7
        ):
            self.tell(cm.IoCancelled())
        elif self._rng.random() < self.host.failure_rate / 10:
            self.tell(cm.IoFailed("It broke.", fatal=isinstance(request, e.OpenWorktree)))
        else:
            self.tell(self._result_of(request))

    def _result_of(self, request):
        rng = self._rng
        match request:
            case e.OpenWorktree(place):
                self._worktree = Worktree(place.path, place.branch, "base")
                return cm.WorktreeReady(self._worktree, replace(self.task.access, workspace=place.path))
            case e.TakeBaseline():
                require(not self._has_baseline, "baseline-first", "It was taken again.")
                self._has_baseline = True
                return m.BaselineTaken({"files": 0})
            case e.ValidateAnswer():
                return cm.SchemaChecked({}) if self._passes(0.6) else cm.SchemaChecked(problems="No fit.")
            case e.Assess(rules):
                reasons = () if self._passes(0.7) else ("No file was changed.",)
                changed = rng.choice([(), ("a",)])
                report = VerificationReport(not reasons, reasons, rules.enforcement, changed, (), 0, False)
                return cm.Assessed(report, readable=not reasons or rng.random() < 0.9)
            case e.StartCheck(check):
                return self._run_check(check)
            case e.ExcuseChanges():
                return cm.ChangesExcused(rng.choice([None, {"files": 1}]))
            case e.InspectConfigFiles():
                return m.ConfigFilesSeen({})
            case e.SweepWorktree():
                require(self._assignment.place.name is None, "shared-worktrees-stay", request)
                self._worktree = rng.choice([None, self._worktree])
                return cm.WorktreeSwept(removed=not self._worktree)
        raise AssertionError(f"The simulation does not know {request!r}")

    def _passes(self, chance):
        self._proofs.append(self._rng.random() < chance)
        return self._proofs[-1]

    def _run_check(self, check):
        ways = ["failed", "failed", "timeout", "spawn-error", "doubtful", "refused"]
        way = "completed" if self._passes(0.75) else self._rng.choice(ways)
        if way == "refused":
            return cm.CheckRefused("Its folder is gone.")
        status, doubt = ("completed", "It ran other code.") if way == "doubtful" else (way, None)
        id, code = f"check-{self._rng.randrange(10**9)}", int(status != "completed")
        evidence = Evidence(id, check.argv, ".", status, code, 0, 0, _SILENCE, _SILENCE, (), False, doubt)
        return cm.CheckFinished(evidence, own_program=self._rng.random() < 0.5)


class Child(ChildShell):
    """The child of a workflow's task."""

    def __init__(self, host, assignment, run):
        super().__init__(host, assignment, run)
        task = self.task
        self.ticket = task.task_id
        self._check_history(task)
        unread = self.stream.messages[task.task_id][sum(entry.steers for entry in task.history) :]
        require(list(task.steers) == unread, "no-message-lost", (task, unread))

    def _check_history(self, turn):
        said = [entry for entry in self.stream.conversation(turn.task_id) if entry.repair == turn.repair]
        history = [replace(entry, asked=()) for entry in turn.history]
        require(history == said, "conversation-goes-on", (turn.history, said))

    def _new_turn(self, turn):
        self._check_history(turn)
        return WorkflowTurn(self, turn, first=self.working is None)
