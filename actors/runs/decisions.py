"""A run's life, as decisions: a message and the time come in, events and effects go to the outbox.

Nothing here reads a clock, draws an id or does I/O.
"""

from typing import Literal, TypeAlias, assert_never

from ...protocol import messages as m
from ...protocol.events import (
    Record,
    RunCompleted,
    RunEnding,
    RunInterrupted,
    RunPaused,
    RunResumed,
    RunStarted,
)
from ...protocol.fold import fold
from ...protocol.launch import Launch
from ...protocol.limits import MAX_SUMMARY_CHARS
from ...protocol.scripts import Boot, Budget, Call, Fault, Returned, ScriptGone, ScriptReport, Step, Threw
from ...protocol.settings import Settings
from ...protocol.snapshot import Snapshot, brief_snapshot, full_snapshot
from ...protocol.values import as_text, clip
from .calls import Calls
from .edges import record_ending, why_children_stop
from .effects import AbortScript, CloseScript, Finish, Respond, StartScript, StartTimer
from .outbox import Outbox
from .replies import Replies
from .routing import Roster
from .tasks import Tasks

RunMessage: TypeAlias = (
    ScriptReport
    | m.SlotGranted
    | m.Withdrawn
    | m.ChildReported
    | m.ChildSteered
    | m.ChildEnded
    | m.Vetted
    | m.ErrandDone
    | m.WaitExpired
    | m.AbortExpired
    | m.Control
    | m.Interrupt
    | m.Fail
)

_ABORT_SECONDS = 1.0
# A script that loops on calls which cost it nothing would otherwise fill the disk.
_MOST_IDLE_STEPS = 10_000


class RunDecisions:
    def __init__(self, launch: Launch, roster: Roster, settings: Settings, root: str, now: int) -> None:
        source, options = launch.source, launch.options
        started = RunStarted(
            run_id=launch.run_id,
            workflow=source.name,
            source=launch.origin,
            permissions=options.permissions,
            model=options.model,
            rehearsal=options.rehearsal,
            phases=source.phases,
            source_run_id=launch.source_run_id,
        )
        first = Record(0, now, started)
        self.state = fold([first])
        self.out = Outbox(self.state)
        self.out.records.append(first)
        self._file = source.file
        self._replies = Replies(self.out)
        self._tasks = Tasks(self.out, self._replies, launch, roster, root)
        self.access = self._tasks.access
        self._calls = Calls(self.out, self._replies, self._tasks)
        self._script: Literal["running", "closing", "gone"] = "running"
        self._heard = -1
        """How many replies the script had taken at its last step."""
        self._returned: Returned | None = None
        self._interrupt: m.Interrupt | None = None
        self._idle_steps = 0
        self._stopped_by_hand = False
        self._finished = False
        cpu, memory = settings.script_cpu_seconds, settings.script_memory_mb
        self.out.do(StartScript(Boot(source, launch.run_id, Budget(), cpu, memory, launch.args)))

    def decide(self, message: RunMessage, now: int) -> None:
        self.out.now = now
        if self._finished:
            if isinstance(message, m.Control):
                self._control(message)
            return
        match message:
            case m.SlotGranted(ticket):
                self._tasks.granted(ticket)
            case m.ChildEnded():
                self._child_ended(message)
            case Step():
                self._step(message)
            case m.ChildReported(task_id, report):
                self._tasks.reported(task_id, report)
            case m.ChildSteered(task_id):
                self._tasks.steered(task_id)
            case m.Vetted(setup_key, fault):
                self._tasks.admission.vetted(setup_key, fault)
            case m.ErrandDone():
                self._calls.errand_done(message)
            case m.WaitExpired():
                self._calls.wait_expired(message)
            case m.Withdrawn():
                self._tasks.admission.withdrawn()
            case ScriptGone(reason):
                expected, self._script = self._script == "closing", "gone"
                if not expected:
                    self._fail(reason or "The script's process ended.")
            case m.AbortExpired():
                self._close_script()
            case m.Fail(error):
                self._fail(error)
            case m.Interrupt():
                self._interrupted(message)
            case m.Pause() | m.Resume() | m.Stop() | m.Describe():
                self._control(message)
            case _:
                assert_never(message)
        self._tasks.advance()
        self._settle()

    def brief(self) -> Snapshot:
        return brief_snapshot(self.state, len(self._tasks.admission.queued))

    def _full(self) -> Snapshot:
        return full_snapshot(self.state, self._tasks.admission.queued.values())

    def _control(self, request: m.Control) -> None:
        over = self._replies.closed
        match request:
            case m.Describe(brief):
                self.out.do(Respond(request.answer, self.brief() if brief else self._full()))
            case m.Pause() if self.state.status == "running" and not over:
                self.out.record(RunPaused(self.state.run_id))
                self._tasks.admission.withdraw(request.answer)
            case m.Resume() if self.state.status == "paused" and not over:
                self.out.record(RunResumed(self.state.run_id))
                self.out.do(Respond(request.answer, True))
            case m.Stop(reason) if not (self._finished or self._stopped_by_hand or self._interrupt):
                self._stop(reason)
                self.out.do(Respond(request.answer, True))
            case _:
                self.out.do(Respond(request.answer, False))

    def _step(self, step: Step) -> None:
        self._heard = step.delivered
        if self._script != "running":
            return
        accepted = self._tasks.accepted
        for output in step.outputs:
            if not isinstance(output, Call):
                self.out.record(output)
            elif not self._replies.closed:
                self._calls.take(output)
        busy = self._tasks.accepted > accepted or self._tasks.running
        self._idle_steps = 0 if busy else self._idle_steps + 1
        if step.aborted:
            self._close_script()
        elif self._replies.closed:
            return
        elif isinstance(step.ended, Threw):
            self._fail(step.ended.error, drain=True)
        elif step.ended:
            self._returned = step.ended
        elif self._idle_steps > _MOST_IDLE_STEPS:
            self._fail(
                f"{self._file}: the script made {_MOST_IDLE_STEPS} calls in a row with no agent at work."
                " Does a loop catch an error and try again for ever?"
            )

    def _child_ended(self, end: m.ChildEnded) -> None:
        if end.fatal:
            # Before any reply: a script would make a null of it, and go on to the next doomed task.
            self._fail(end.reason or "")
        self._tasks.ended(end)

    def _fail(self, error: str, drain: bool = False) -> None:
        """With `drain`, children that the script was waiting for may finish: they are paid for."""
        if not self._interrupt:
            self._end(RunEnding("failed", error), drain)
        self._close_script()

    def _stop(self, reason: str) -> None:
        self._stopped_by_hand = True
        self._end(RunEnding("stopped", reason), drain=False)
        if self._script == "running":
            self.out.do(AbortScript(Fault("RUN_STOPPED", "The run was stopped.", fatal=True)))
            self.out.do(StartTimer(_ABORT_SECONDS, m.AbortExpired()))

    def _end(self, ending: RunEnding, drain: bool) -> None:
        if self.state.ending is None:
            self.out.record(ending)
        self._start_nothing_more()
        self._tasks.admission.queued.clear()
        for task in self._tasks.running.values():
            if not (drain and task.waits):
                self._tasks.stop(task, why_children_stop(ending))

    def _interrupted(self, request: m.Interrupt) -> None:
        if self.state.ending:
            self._end(self.state.ending, drain=False)
        elif not self._replies.closed:
            self._interrupt = request
            self._start_nothing_more()
            for task in self._tasks.running.values():
                self._tasks.stop(task, request.reason, interrupt=True)
        self._close_script()

    def _start_nothing_more(self) -> None:
        self._replies.closed = True
        self._tasks.admission.close()

    def _close_script(self) -> None:
        if self._script == "running":
            self._script = "closing"
            self.out.do(CloseScript())

    def _settle(self) -> None:
        """End the run if nothing is left to wait for."""
        tasks = self._tasks
        if not self._replies.closed:
            if self._replies.pending or self._heard < self.state.replies:
                return
            if self._returned is None:
                self._fail(
                    f"{self._file}: the script waits on a promise that nothing will settle: it has not"
                    " returned, and none of its calls is pending."
                )
            elif not (tasks.running or tasks.admission.queued):
                self._replies.closed = True
                self._close_script()
        if self._script != "gone" or tasks.running or tasks.admission.withdrawing or self._calls.writing:
            return
        if self.state.ending:
            record_ending(self.out, self.state.ending)
        elif self._interrupt:
            self.out.record(RunInterrupted(self._interrupt.reason))
        else:
            assert self._returned
            value = self._returned.value
            self.out.record(RunCompleted(clip(as_text(value), MAX_SUMMARY_CHARS), value))
        self._finished = True
        self.out.do(Finish(self._full()))
