"""A run's pure decisions: a message and the time come in, events and effects go to the outbox.

Nothing here reads a clock, draws an id or does I/O.
"""

from functools import partial
from typing import Literal, TypeAlias

from ...protocol import messages as m
from ...protocol.batches.state import OpenBatch
from ...protocol.run_state import TaskState
from ...protocol.scripts import Boot, Budget, Returned, ScriptGone, ScriptReport, Step, Threw
from ...protocol.settings import Settings
from ...protocol.tasks import TaskResult
from ...protocol.turns import Busy, OutOfQuota, Said, ToolCalled, ToolRan, ToolWanted, Unanswered
from ...protocol.views.snapshot import Snapshot, brief_snapshot, full_snapshot
from ..core.approvals import Approvals
from ..core.effects import Respond
from ..core.endings import why_children_stop
from ..core.io_waits import IoWaits
from ..core.ledger import Ledger
from ..core.lifecycle import Lifecycle, LifecycleMessage, WindDown
from ..core.opening import Opening, access_of, open_stream
from ..core.placement import Placement
from ..core.slots import SlotClient
from ..core.worktree_paths import own_checkout
from .admission import Admission, OpenTask
from .batches.following import Batches
from .batches.gathering import Outlook
from .checks import Checks
from .children import Children
from .effects import Sweep
from .file_records import FileRecorder
from .questions import Questions
from .replies import Replies
from .script_calls import ScriptCalls, cannot_go_on
from .script_state import ScriptLine
from .tasks import Tasks
from .team_link import BorrowingLedger, TeamLink

RunMessage: TypeAlias = (
    ScriptReport
    | m.SlotGranted
    | m.Withdrawn
    | m.ChildReported
    | m.ChildSteered
    | m.ChildEnded
    | m.IoDone
    | m.WaitExpired
    | m.PatienceOver
    | m.DeadlineTicked
    | m.ClockTicked
    | m.BatchTicked
    | m.QueueWaited
    | m.AbortExpired
    | m.BudgetGranted
    | m.AgentsGranted
    | m.HoldWorkflow
    | LifecycleMessage
)

# A script that loops on calls which cost it nothing would otherwise fill the disk.
_MOST_IDLE_STEPS = 10_000
_HELD = "a person, as --only is done. A resume starts the tasks that have never run ({:,} so far)."


class RunDecisions:
    """The `Workload` of a run's lifecycle, the `SlotKeeper` of its approvals, and its batches' `Waiters`."""

    def __init__(self, opening: Opening, settings: Settings, root: str, now: int) -> None:
        launch, memo, replay = opening.launch, opening.memo, opening.replay
        self.out = out = open_stream(opening, now)
        self.state = out.state
        self.access = access_of(opening, settings, root)
        borrowing = launch.owner and BorrowingLedger(out, launch, settings.cost_currency)
        self.ledger = ledger = borrowing or Ledger(out, launch.carried, settings.cost_currency)
        self.slots = slots = SlotClient(out)
        self._io = io = IoWaits(out)
        self._approvals = approvals = Approvals(out, opening, self)
        self._lifecycle = lifecycle = Lifecycle(out, ledger, approvals, self)
        self._team = borrowing and TeamLink(out, borrowing, slots, lifecycle)
        self._replies = replies = Replies(out, lifecycle, memo, ledger.budget)
        manifest = launch.source.manifest
        at_once = manifest.max_concurrency if manifest else None
        placement = Placement(out, slots, self.access, settings, opening.roster.tools)
        records = opening.records_files and not (launch.options.rehearsal or launch.owner)
        self._files = files = FileRecorder(out, io, self.access, records)
        self._checkout = own_checkout(root, launch)
        admits = self._team.admits if self._team else files.admits
        self.admission = admission = Admission(out, lifecycle, slots, io, placement, at_once, admits)
        self._tasks = tasks = Tasks(
            out, replies, admission, launch, self.access, opening.roster, memo, replay
        )
        self.batches = batches = Batches(out, lifecycle, ledger, io, self, settings.max_retries)
        self.children = Children(
            out,
            replies,
            admission,
            slots,
            ledger,
            self.access,
            tasks.allow_retry,
            batches,
            placement,
            approvals,
        )
        self._questions = questions = Questions(out, approvals, replies, io, memo, launch.options.rehearsal)
        self.checks = Checks(out, replies, questions, io, launch, self.access, files, memo)
        self.calls = ScriptCalls(
            out, replies, tasks, self.children, questions, self.checks, io, opening.replies
        )
        limits = settings.script_cpu_seconds, settings.script_memory_mb
        # The limit that the run began with: a replay must see what the script first saw.
        budget = Budget(self.state.start.max_tokens, reserved=launch.carried.tokens)
        boot = Boot(
            launch.source,
            launch.script_run_id,
            budget,
            *limits,
            launch.args,
            launch.run_id,
            memo.successors(),
        )
        self.script = ScriptLine(out, replies, self.calls, boot, replay)
        self._file = launch.source.file
        self._idle_steps = self._asked = 0
        self._sweep: Literal["due", "under way", "done"] = "due"
        if opening.stop is not None:
            lifecycle.stop(opening.stop)
        elif launch.needs_approval and not approvals.approve_run(f"Run {launch.source.name} ({self._file})"):
            self._lifecycle.fail(
                "The run needs approval, and nobody can give it. Pass --yes, or give the host an approver."
            )
        self._go_on()

    def decide(self, message: RunMessage, now: int) -> None:
        self.out.now = now
        if self._lifecycle.finished:
            if isinstance(message, m.Control):
                self._lifecycle.control(message)
            return
        match message:
            case m.SlotGranted():
                self._granted(message)
            case m.ChildEnded():
                task = self.children.running[message.task_id]
                self._files.after_child(task, message, partial(self._child_ended, message))
            case Step():
                self._step(message)
            case m.ChildReported(task_id, report):
                self._reported(task_id, report)
            case m.ChildSteered(task_id):
                self.children.steered(task_id)
            case m.IoDone():
                self._io.done(message)
            case m.WaitExpired():
                self.calls.wait_expired(message)
            case m.PatienceOver(task_id):
                self._approvals.patience_over(task_id)
            case m.DeadlineTicked(question_id):
                self._questions.mind_deadline(question_id)
            case m.ClockTicked(task_id):
                self.children.clock_ticked(task_id)
            case m.BatchTicked(token):
                self.batches.ticked(token)
            case m.QueueWaited(task_id):
                self.admission.waited(task_id)
            case m.Withdrawn():
                self.slots.withdrawn()
            case ScriptGone():
                self._script_gone(message)
            case m.AbortExpired():
                self.script.close()
            case m.BudgetGranted() | m.AgentsGranted() | m.HoldWorkflow():
                assert self._team
                self._team.take(message)
            case _:
                self._lifecycle.decide(message)
        self._go_on()

    def brief(self) -> Snapshot:
        return brief_snapshot(self.state, self.admission.fresh, self._waits())

    def full(self) -> Snapshot:
        return full_snapshot(self.state, self.admission.queued.values(), self._waits())

    def _waits(self) -> list[str]:
        return [
            *self.children.reports.wait_reasons(),
            *self.batches.gathering.wait_reasons(),
            *self.admission.wait_reasons(),
        ]

    def withdraw_requests(self, answer: m.Answer | None = None) -> None:
        self.admission.withdraw(answer)

    def wind_down(self, why: WindDown) -> None:
        self.admission.clear()
        self.admission.withdraw()
        ending, interrupted = self.state.ending, self._lifecycle.interrupted
        for task in self.children.running.values():
            if interrupted:
                self.children.stop(task, interrupted, interrupt=True)
            elif ending and not (why == "fail gently" and self._can_finish(task)):
                self.children.stop(task, why_children_stop(ending))
        if why == "interrupt":
            self.batches.hurry()
        if why == "stop":
            self.script.abort()
        else:
            self.script.close()

    def _can_finish(self, task: OpenTask) -> bool:
        """Whether the script was waiting for this child, and the child needs nobody's answer."""
        return bool(task.waits) and task.id in self.state.active and not self._approvals.blocks(task.id)

    def instruct(self, request: m.Send | m.GiveOrder) -> None:
        if isinstance(request, m.Send) and not self._lifecycle.closed and request.task_id in self.state.tasks:
            self.children.send(request.task_id, request.content, request.answer, request.key)
        else:
            self.out.do(Respond(request.answer, False))

    def set_aside(self, task_id: str) -> None:
        self.slots.rest(task_id)

    def answered(self, task_id: str) -> None:
        if task_id not in self.state.active:
            self.admission.readmit(self.children.running[task_id])

    def outlook(self) -> Outlook:
        running, queued = self.children.running, self.admission.queued.values()
        at_work = [running[id] for id in self.state.active if id not in self.ledger.waiting]
        # A task with write scopes may be queued behind one that waits for this very batch.
        coming = (task for task in queued if task.setup.batch and not task.setup.write_scopes)
        if not self.script.quiet or any(task.setup.batch for task in at_work) or any(coming):
            return "likely"
        return "possible" if at_work or self.checks.running or self.calls.in_io else "none"

    def expects(self, batch: OpenBatch) -> bool:
        known = self.state.tasks
        if all(id in known for id in reversed(batch.requests)):
            return False
        return not self.script.quiet or any(
            id in batch.requests and id not in known for id in self.admission.queued
        )

    def wake(self, task_id: str, outcome: Said | Unanswered | None) -> None:
        self.children.wake(task_id, outcome)

    def _granted(self, grant: m.SlotGranted) -> None:
        if task := self.admission.granted(grant):
            if task.id in self.children.running:
                self._approvals.continued(task.id)
            else:
                self.children.start(task)

    def _step(self, step: Step) -> None:
        if problem := self.script.step(step):
            self._lifecycle.fail(problem)
        # A task with images is asked for between steps, once they are read.
        before, self._asked = self._asked, self._tasks.asked + self.state.questions_asked
        busy = self._asked > before or self._has_children
        self._idle_steps = 0 if busy or self._replies.recalling else self._idle_steps + 1
        if self._lifecycle.closed or self.script.replaying:
            return
        if isinstance(self.script.ended, Threw):
            self._lifecycle.fail(self.script.ended.error, self.script.ended.origin, gently=True)
        elif self._idle_steps > _MOST_IDLE_STEPS:
            self._lifecycle.fail(
                f"{self._file}: the script made {_MOST_IDLE_STEPS} calls in a row with no agent at work."
                " Does a loop catch an error and try again for ever?"
            )

    @property
    def _has_children(self) -> bool:
        return bool(self.children.running or self.children.parked)

    def _script_gone(self, gone: ScriptGone) -> None:
        expected, self.script.phase = self.script.phase == "closing", "gone"
        if expected:
            return
        if gone.diverged:
            self._lifecycle.fail(self.script.diverged("it did not make one of its calls"))
        else:
            self._lifecycle.fail(gone.reason or "The script's process ended.")

    def _reported(self, task_id: str, report: m.ChildNews) -> None:
        task = self.children.running[task_id]
        match report:
            case ToolWanted():
                child = self.state.tasks[task_id].child_id
                self._files.before_change(task.place, partial(self._ask_approval, task, child, report))
            case OutOfQuota(reason):
                self._lifecycle.pause_itself(report.cause, reason)
            case Said():
                self.children.said(task, report)
            case m.BaselineTaken() | ToolRan() | m.SentBack():
                self.children.add_to_trail(task, report)
            case ToolCalled() | Busy():
                raise AssertionError("A workflow lends its children no tool.")
            case _:
                self.children.reports.take(task_id, report)

    def _ask_approval(self, task: OpenTask, child: str | None, wanted: ToolWanted) -> None:
        if task.id in self.children.running and self.state.tasks[task.id].child_id == child:
            self._approvals.approve_tool(task.id, task.name, wanted)

    def _child_ended(self, end: m.ChildEnded) -> None:
        if end.fatal:
            # Fail before replying, or the script would get null and start the next doomed task.
            self._lifecycle.fail(end.reason or "")
        self.children.ended(end)

    def _go_on(self) -> None:
        """Do whatever the last decision made possible."""
        script, replies, lifecycle = self.script, self._replies, self._lifecycle
        if script.phase == "unstarted" and (approved := self._approvals.approved) is not None:
            if approved:
                script.start()
            else:
                lifecycle.deny("The run was not approved.")
        for task, fault in self.admission.advance():
            if task.id in self.state.tasks:
                self._lifecycle.fail(cannot_go_on(task.id, fault.message))
            else:
                replies.fault(task.call.id, fault)
        if replies.doom and not lifecycle.closed:
            self._lifecycle.fail(replies.doom)
        lifecycle.admit_requests()
        if not (lifecycle.closed or script.replaying):
            self.admission.record_queue()
        if lifecycle.draining and self.state.ending:
            for task_id in self.ledger.waiting:
                self.children.stop(self.children.running[task_id], why_children_stop(self.state.ending))
            self.ledger.waiting.clear()
        self.children.clocks.advance()
        # File reads finish before any child does, so they must also come before reused results.
        if script.quiet and not self.calls.in_io:
            replies.script_is_quiet()
        if not lifecycle.closed:
            self._notice_the_end()
        if lifecycle.closed or not script.replaying:
            self.batches.advance()
        if self._team:
            self._team.report()
        if script.phase == "gone" and not (
            self.children.running or self.slots.withdrawals or self.calls.writing
        ):
            self._finish()

    def _notice_the_end(self) -> None:
        if self.script.quiet and not self._replies.pending:
            if self.script.ended is None:
                self._lifecycle.fail(
                    f"{self._file}: the script waits on a promise that nothing will settle: it has not"
                    " returned, and none of its calls is pending."
                )
            elif not (self._has_children or self.admission.queued):
                self._lifecycle.close()
                self.script.close()
        elif self._only_held_tasks_are_left():
            self._lifecycle.pause_itself("only", _HELD.format(self._tasks.held))
        if (reason := self._lifecycle.draining) and not self._lifecycle.closed and self._at_rest():
            self._lifecycle.interrupt(reason)

    def _only_held_tasks_are_left(self) -> bool:
        idle = self.script.quiet and not (self._has_children or self.admission.queued)
        return idle and len(self._replies.pending) == self._tasks.held

    def _at_rest(self) -> bool:
        script_rests = self.script.quiet or self.script.phase == "unstarted"
        children_rest = all(map(self.children.reports.at_rest, self.state.active))
        return script_rests and children_rest and not (self.checks.running or self.batches.creating)

    def _finish(self) -> None:
        if not self.batches.finished():
            return
        if self._sweep == "due":
            places = {
                *self.checks.places,
                *filter(None, [self._checkout]),
                *filter(None, (task.worktree for task in self.state.tasks.values())),
            }
            # A verification also sees changes that git ignores.
            places -= {task.worktree for task in self.state.tasks.values() if _changed_files(task.result)}
            left = {task.worktree for task in self.state.tasks.values() if _ended_with_no_child(task)}
            unswept = (place for place in places if place.name or place in left)
            # The one worktree that a team's run can have is the team's.
            shared = () if self._lifecycle.interrupted or self._team else tuple(unswept)
            self._sweep = "under way" if shared else "done"
            if shared:
                self._io.start(Sweep(shared), self._swept)
        if self._sweep == "done":
            if not self._lifecycle.interrupted:
                self.batches.warn_of_leftovers()
            ended = self.script.ended
            self._lifecycle.finish(ended.value if isinstance(ended, Returned) else None)

    def _swept(self, _: m.IoDone) -> None:
        self._sweep = "done"


def _ended_with_no_child(task: TaskState) -> bool:
    """Whether it may have ended while it waited for a batch, or with its worker lost."""
    result = task.result
    could = task.next_entry is not None or task.worker is not None or task.lost > 0
    return could and not (result and (result.succeeded or result.worktree))


def _changed_files(result: TaskResult | None) -> bool:
    return bool(result and result.verification and result.verification.changed_paths)
