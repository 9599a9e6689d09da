"""A run's life, as decisions: a message and the time come in, events and effects go to the outbox.

Nothing here reads a clock, draws an id or does I/O.
"""

from typing import Literal, TypeAlias, assert_never

from ...protocol import events
from ...protocol import messages as m
from ...protocol.events import RunEnding
from ...protocol.limits import MAX_SUMMARY_CHARS
from ...protocol.scripts import Boot, Budget, Returned, ScriptGone, ScriptReport, Step, Threw
from ...protocol.settings import Settings
from ...protocol.tasks import TaskResult
from ...protocol.turns import Busy, OutOfQuota, Said, ToolCalled, ToolRan, ToolWanted
from ...protocol.values import as_text, clip
from ...protocol.views.snapshot import Snapshot, brief_snapshot, full_snapshot
from ..core.effects import Finish, Respond, Sweep
from ..core.endings import record_ending, why_children_stop
from ..core.ledger import Ledger
from ..core.opening import Opening, access_of, open_stream
from .admission import Admission
from .checks import Checks
from .children import Children
from .questions import Questions
from .replies import Replies
from .script_calls import ScriptCalls, cannot_go_on
from .script_state import ScriptLine
from .tasks import Tasks

RunMessage: TypeAlias = (
    ScriptReport
    | m.SlotGranted
    | m.Withdrawn
    | m.ChildReported
    | m.ChildSteered
    | m.ChildEnded
    | m.Vetted
    | m.IoDone
    | m.CheckDone
    | m.Swept
    | m.WaitExpired
    | m.PatienceOver
    | m.ClockTicked
    | m.AbortExpired
    | m.Control
    | m.Drain
    | m.Interrupt
    | m.Fail
)

# A script that loops on calls which cost it nothing would otherwise fill the disk.
_MOST_IDLE_STEPS = 10_000


class RunDecisions:
    def __init__(self, opening: Opening, settings: Settings, root: str, now: int) -> None:
        launch, memo, past = opening.launch, opening.memo, opening.past
        self.out = out = open_stream(opening, now)
        self.state = out.state
        self.access = access_of(opening, settings, root)
        self.ledger = ledger = Ledger(out, launch.carried, settings.cost_currency)
        self._replies = replies = Replies(out, memo, ledger.budget)
        manifest = launch.source.manifest
        self.admission = admission = Admission(out, manifest.max_concurrency if manifest else None)
        self._tasks = Tasks(out, replies, admission, launch, self.access, opening.roster, memo, past)
        self.children = Children(out, replies, admission, ledger, self.access, self._tasks.allow_retry)
        self._questions = Questions(out, replies, admission, launch, memo, past)
        self.checks = Checks(out, replies, self._questions, launch, self.access, root)
        self.calls = ScriptCalls(out, replies, self._tasks, self.children, self._questions, self.checks)
        limits = settings.script_cpu_seconds, settings.script_memory_mb
        # The limit that the run began with: a replay must see what the script first saw.
        budget = Budget(self.state.start.max_tokens, reserved=launch.carried.tokens)
        boot = Boot(launch.source, launch.script_run_id, budget, *limits, launch.args, launch.run_id)
        self.script = ScriptLine(out, replies, self.calls, boot, past)
        self._file = launch.source.file
        self._interrupt: str | None = None
        self._drain: str | None = None
        self._idle_steps = 0
        self._stopped_by_hand = False
        self._sweep: Literal["due", "under way", "done"] = "due"
        self._finished = False
        if not launch.needs_approval:
            self.script.start()
        elif not self._questions.seek_approval(opening.approved):
            self._fail(
                "The run needs approval, and nobody can give it. Pass --yes, or give the host an approver."
            )
        self._go_on()

    def decide(self, message: RunMessage, now: int) -> None:
        self.out.now = now
        if self._finished:
            if isinstance(message, m.Control):
                self._control(message)
            return
        match message:
            case m.SlotGranted(ticket):
                self._granted(ticket)
            case m.ChildEnded():
                self._child_ended(message)
            case Step():
                self._step(message)
            case m.ChildReported(task_id, report):
                self._reported(task_id, report)
            case m.ChildSteered(task_id):
                self.children.steered(task_id)
            case m.Vetted():
                self.admission.vetted(message)
            case m.CheckDone():
                self.checks.done(message)
            case m.Swept():
                self._sweep = "done"
            case m.IoDone():
                self.calls.errand_done(message)
            case m.WaitExpired():
                self.calls.wait_expired(message)
            case m.PatienceOver(task_id):
                self._questions.patience_over(task_id)
            case m.ClockTicked(task_id):
                self.children.clock_ticked(task_id)
            case m.Withdrawn():
                self.admission.withdrawn()
            case ScriptGone(reason):
                self._script_gone(reason or "The script's process ended.")
            case m.AbortExpired():
                self.script.close()
            case m.Fail(error):
                self._fail(error)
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
        return brief_snapshot(self.state, self.admission.fresh, self._waits())

    def _full(self) -> Snapshot:
        return full_snapshot(self.state, self.admission.queued.values(), self._waits())

    def _waits(self) -> list[str]:
        return [*self.children.reports.wait_reasons(), *self.admission.wait_reasons()]

    def _control(self, request: m.Control) -> None:
        going, accepted = not self._replies.closed, True
        match request:
            case m.Describe(brief):
                accepted = self.brief() if brief else self._full()
            case m.Pause() if going and self.state.status == "running":
                self.out.record(events.RunPaused(self.state.run_id))
                self.admission.withdraw(request.answer)
                return
            case m.Resume() if going and self.state.status == "paused" and not self._drain:
                self.out.record(events.RunResumed(self.state.run_id))
            case m.Stop(reason) if not (self._finished or self._stopped_by_hand or self._interrupt):
                self._stopped_by_hand = True
                self._end(RunEnding("stopped", reason), drain=False)
                self.script.abort()
            case m.Send(task_id, content) if going and task_id in self.state.tasks:
                self.children.send(task_id, content, request.answer)
                return
            case m.GiveAnswer(question_id, value) if going:
                accepted = self._questions.answer(question_id, value)
            case _:
                accepted = False
        self.out.do(Respond(request.answer, accepted))

    def _granted(self, ticket: str) -> None:
        if task := self.admission.granted(ticket):
            if task.id in self.children.running:
                self._questions.seated_again(task)
            else:
                self.children.publish(task)

    def _step(self, step: Step) -> None:
        asked = self._tasks.asked + self.state.questions_asked
        if problem := self.script.step(step):
            self._fail(problem)
        busy = self._tasks.asked + self.state.questions_asked > asked or self.children.running
        self._idle_steps = 0 if busy or self._replies.recalling else self._idle_steps + 1
        if self._replies.closed or self.script.replaying:
            return
        if isinstance(self.script.ended, Threw):
            self._fail(self.script.ended.error, drain=True)
        elif self._idle_steps > _MOST_IDLE_STEPS:
            self._fail(
                f"{self._file}: the script made {_MOST_IDLE_STEPS} calls in a row with no agent at work."
                " Does a loop catch an error and try again for ever?"
            )

    def _script_gone(self, reason: str) -> None:
        expected, self.script.phase = self.script.phase == "closing", "gone"
        if not expected:
            diverged = reason.startswith("diverged:")
            self._fail(self.script.diverged("it did not make one of its calls") if diverged else reason)

    def _reported(self, task_id: str, report: m.ChildNews) -> None:
        task = self.children.running[task_id]
        match report:
            case ToolWanted():
                self._questions.tool_wanted(task, report)
            case OutOfQuota(reason):
                self._pause_itself("quota", reason)
            case Said():
                self.children.said(task, report)
            case m.BaselineTaken() | ToolRan():
                self.children.add_to_trail(task, report)
            case ToolCalled() | Busy():
                raise AssertionError("A workflow lends its children no tool.")
            case _:
                self.children.reports.take(task_id, report)

    def _pause_itself(self, cause: Literal["budget", "quota"], reason: str) -> None:
        """The wait may be days, so the run lets go of its slots and its script, as if its host had closed."""
        if not (self._replies.closed or (self.state.pause and self.state.pause.cause)):
            self.out.record(events.RunPaused(self.state.run_id, cause, reason))
        self._start_draining(f"It waits for its {cause}.")

    def _start_draining(self, reason: str) -> None:
        self._drain = self._drain or reason
        self.admission.close()

    def _child_ended(self, end: m.ChildEnded) -> None:
        if end.fatal:
            # Before any reply: a script would make a null of it, and go on to the next doomed task.
            self._fail(end.reason or "")
        if end.status != "interrupted":
            self._questions.withdraw_those_of(end.task_id)
        self.children.ended(end)

    def _fail(self, error: str, drain: bool = False) -> None:
        """With `drain`, children that the script was waiting for may finish: they are paid for."""
        if not self._interrupt:
            self._end(RunEnding("failed", error), drain)
        self.script.close()

    def _end(self, ending: RunEnding, drain: bool) -> None:
        if self.state.ending is None:
            self.out.record(ending)
        self._start_nothing_more()
        unable = {task.id for task in self._questions.children_that_wait()}
        for task in self.children.running.values():
            if not (drain and task.waits and task.id in self.state.active and task.id not in unable):
                self.children.stop(task, why_children_stop(ending))

    def _interrupted(self, reason: str) -> None:
        if self.state.ending:
            self._end(self.state.ending, drain=False)
        elif not self._replies.closed:
            self._interrupt = reason
            self._start_nothing_more()
            for task in self.children.running.values():
                self.children.stop(task, reason, interrupt=True)
        self.script.close()

    def _start_nothing_more(self) -> None:
        self._replies.closed = True
        self.admission.close()
        self.admission.clear()

    def _go_on(self) -> None:
        """Do whatever the last decision made possible."""
        script, replies = self.script, self._replies
        if script.phase == "unstarted" and (approved := self._questions.approved) is not None:
            if approved:
                script.start()
            else:
                self._end(RunEnding("denied", "The run was not approved."), drain=False)
                script.close()
        for task, fault in self.admission.advance():
            if task.id in self.state.tasks:
                self._fail(cannot_go_on(task.id, fault.message))
            else:
                replies.fault(task.call.id, fault)
        if replies.doom and not replies.closed:
            self._fail(replies.doom)
        if not (self._drain or self._interrupt) and (exhausted := self.ledger.advance()):
            self._pause_itself("budget", exhausted)
        if self._drain and self.state.ending:
            for task_id in self.ledger.waiting:
                self.children.stop(self.children.running[task_id], why_children_stop(self.state.ending))
            self.ledger.waiting.clear()
        self.children.clocks.advance()
        # What an errand gives comes at once, compared with any child, and so ahead of the hits too.
        if script.quiet and not self.calls.errands:
            replies.script_is_quiet()
        if not replies.closed:
            self._notice_the_end()
        if script.phase == "gone" and not (
            self.children.running or self.admission.withdrawing or self.calls.writing
        ):
            self._finish()

    def _notice_the_end(self) -> None:
        if self.script.quiet and not self._replies.pending:
            if self.script.ended is None:
                self._fail(
                    f"{self._file}: the script waits on a promise that nothing will settle: it has not"
                    " returned, and none of its calls is pending."
                )
            elif not (self.children.running or self.admission.queued):
                self._replies.closed = True
                self.script.close()
        if self._drain and not self._replies.closed and self._at_rest():
            self._interrupted(self._drain)

    def _at_rest(self) -> bool:
        script_rests = self.script.quiet or self.script.phase == "unstarted"
        children_rest = all(map(self.children.reports.at_rest, self.state.active))
        return script_rests and children_rest and not self.checks.running

    def _finish(self) -> None:
        if self._sweep == "due":
            places = {
                *self.checks.places,
                *filter(None, (task.worktree for task in self.state.tasks.values())),
            }
            # A verification also sees changes that git ignores.
            places -= {task.worktree for task in self.state.tasks.values() if _changed_files(task.result)}
            shared = () if self._interrupt else tuple(place for place in places if place.name)
            self._sweep = "under way" if shared else "done"
            if shared:
                self.out.do(Sweep(shared))
        if self._sweep != "done":
            return
        if self.state.ending:
            record_ending(self.out, self.state.ending)
        elif self._interrupt:
            self.out.record(events.RunInterrupted(self._interrupt))
        else:
            assert isinstance(self.script.ended, Returned)
            for id in list(self.state.questions):
                self.out.record(events.QuestionWithdrawn(id))
            value = self.script.ended.value
            self.out.record(events.RunCompleted(clip(as_text(value), MAX_SUMMARY_CHARS), value))
        self._finished = True
        self.out.do(Finish(self._full()))


def _changed_files(result: TaskResult | None) -> bool:
    return bool(result and result.verification and result.verification.changed_paths)
