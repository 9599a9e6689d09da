"""A run's children, from the event that records each one's start to the one that records its end."""

from collections import deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ...protocol import events
from ...protocol.messages import (
    Answer,
    Assignment,
    BaselineTaken,
    ChildEnded,
    IndexedEntry,
    SentBack,
    StopChild,
)
from ...protocol.scripts import Fault
from ...protocol.turns import Access, BatchRequest, Entry, Said, Steer, ToolRan, Turn, Unanswered
from ..core.approvals import Approvals
from ..core.child_reports import Reports
from ..core.child_start import ChildStarter, child_id
from ..core.effects import Respond, StartChild, TellChild
from ..core.endings import end_edge, end_task
from ..core.ledger import Ledger
from ..core.outbox import Outbox
from ..core.placement import Placement, is_displaced
from ..core.replay import Trail
from ..core.slots import SlotClient
from .admission import Admission, OpenTask
from .batches.following import Batches
from .clocks import Clocks
from .effects import ReloadChild
from .replies import Replies


def with_conversation(assignment: Assignment, entries: Sequence[Entry]) -> Assignment:
    turn = replace(assignment.turn, history=tuple(entry for entry in entries if not entry.repair))
    repairs = tuple(entry for entry in entries if entry.repair)
    return replace(assignment, turn=turn, repairs=repairs, repairing=bool(repairs) and entries[-1].repair)


class Children:
    def __init__(
        self,
        out: Outbox,
        replies: Replies,
        admission: Admission,
        slots: SlotClient,
        ledger: Ledger,
        access: Access,
        allow_retry: Callable[[], bool],
        batches: Batches,
        placement: Placement,
        approvals: Approvals,
    ) -> None:
        self._placement, self._approvals = placement, approvals
        self._batches = batches
        self._allow_retry = allow_retry
        self._ledger = ledger
        self._out = out
        self._state = out.state
        self._replies = replies
        self._admission = admission
        self._slots = slots
        self._starter = ChildStarter(out, access, ledger)
        self.running: dict[str, OpenTask] = {}
        self.parked: dict[str, OpenTask] = {}
        """The tasks that wait for a batch. They have no Child and no slot, but keep their write scopes."""
        self.reports = Reports(out, ledger)
        self.clocks = Clocks(out, self._at_work)
        self._sends: dict[str, deque[tuple[int | Answer, str, str | None]]] = {}
        """By task, the senders, texts and keys of messages that its child has not confirmed."""

    def open(self, task_id: str) -> OpenTask | None:
        return self.running.get(task_id) or self._between_children(task_id)

    def _between_children(self, task_id: str) -> OpenTask | None:
        return self._admission.queued.get(task_id) or self.parked.get(task_id)

    def start(self, task: OpenTask) -> None:
        setup, known = task.setup, task.id in self._state.tasks
        if task.id in self._state.unsaved:
            self._start_over(task)
        if (site := self._placement.site_of(task.id)) and site.stays:
            self._placement.warn_if_the_host_is_full(site.stays)
        turn = self._starter.begin(
            task.id,
            task.name,
            task.prompt,
            setup,
            new_child_id=child_id(self._state, self._state.children + 1),
            phase=task.phase,
            write_scopes=setup.write_scopes,
            cache_key=task.cache_key,
            call=task.call,
            worktree=task.place,
            began_in=task.began_in,
            site=site,
            images=task.images,
        )
        if not known:
            self._out.lines += [
                IndexedEntry(task.id, index, entry) for index, entry in enumerate(task.entries)
            ]
        trail = task.trail or Trail()
        if not known and trail.baseline is not None:
            self._out.record(events.BaselineRecorded(task.id, trail.baseline))
            for ran in trail.tools_ran:
                self._out.record(events.ToolUsed(task.id, ran.tool, ran.mutates, ran.path))
        if task.id in self._state.batch_of:
            # Its request is in a batch from before a resume. It asked for the slot to get its write scopes.
            self._park(task, None)
        else:
            self._launch(task, turn, trail)
        if task.wants_handle:
            task.wants_handle = False
            self._replies.news(task.call.id, {"taskId": task.id, "name": task.name})

    def _launch(self, task: OpenTask, turn: Turn, trail: Trail) -> None:
        self.running[task.id] = task
        shared = self._admission.prefixes.of(task.id, len(self.running) > 1 or bool(self._admission.queued))
        turn = replace(turn, steers=tuple(task.steers), shared_prefixes=shared, unanswered=task.unanswered)
        verified = trail.baseline, tuple(trail.tools_ran), tuple(trail.follow_ups)
        worker = self._state.tasks[task.id].worker
        assignment = Assignment(
            turn,
            task.worktree_note_at,
            (),
            task.place,
            *verified,
            worker=worker,
            validated_by=task.call.id if task.has_validators else None,
        )
        if task.stored:
            self._out.do(ReloadChild(assignment, self._state.tasks[task.id].first_entry))
        else:
            self._out.do(
                StartChild(with_conversation(assignment, task.entries) if task.entries else assignment)
            )
        if task.setup.timeout_ms:
            self.clocks.start(task.id, task.setup.timeout_ms, task.worked_ms)

    def _park(self, task: OpenTask, request: BatchRequest | None) -> None:
        self.parked[task.id] = task
        task.enforced_schema = request is None or request.enforces_schema
        task.entries, task.stored = (), True
        (self._slots.rest if task.setup.write_scopes else self._slots.give_up)(task.id)
        self._out.record(events.RequestQueued(task.id, task.lines))
        self._batches.join(task.id, request)

    def wake(self, task_id: str, outcome: Said | Unanswered | None) -> None:
        """The task's request has left its batch, so it queues for a slot. A response is already recorded."""
        if task_id not in self._state.tasks or not (task := self._between_children(task_id)):
            return
        if isinstance(outcome, Said):
            task.entries, task.stored, task.unanswered = (), True, None
            task.lines += 1
            task.last_text = outcome.text or task.last_text
        elif outcome:
            times = 1 + (task.unanswered.times if task.unanswered else 0)
            task.unanswered = replace(outcome, times=times, enforced_schema=task.enforced_schema)
        if self.parked.pop(task_id, None) and not self._replies.closed:
            self._admission.add(task)

    def _at_work(self, task_id: str) -> bool:
        """Not while it waits for a slot, a person, the budget or its provider's back-off."""
        return (
            task_id in self._state.active
            and task_id not in self._ledger.waiting
            and task_id not in self.reports.backing_off
            and all(question.task_id != task_id for question in self._state.questions.values())
        )

    def clock_ticked(self, task_id: str) -> None:
        if self.clocks.ticked(task_id):
            task = self.running[task_id]
            task.timed_out = True
            limit = f"{task.setup.timeout_ms:,} ms"
            task.stop_reason = f"It timed out after {limit} of work (timeoutMs)."
            self._out.do(TellChild(task_id, StopChild(task.stop_reason)))

    def add_to_trail(self, task: OpenTask, seen: BaselineTaken | ToolRan | SentBack) -> None:
        """Record a baseline, a tool call or a follow-up, and keep it for the task's next Child."""
        self.reports.take(task.id, seen)
        trail = task.trail = task.trail or Trail()
        if isinstance(seen, BaselineTaken):
            trail.baseline = seen.baseline
        elif isinstance(seen, SentBack):
            trail.follow_ups.append(seen.follow_up)
            if task.setup.kind != "function":
                task.steers.append(seen.follow_up)
        else:
            trail.tools_ran.append(seen)

    def said(self, task: OpenTask, said: Said) -> None:
        self.reports.said(task.id, task.lines, said)
        self._approvals.said(task.id)
        del task.steers[: said.entry.steers]
        task.lines += 1
        task.last_text = said.text or task.last_text

    def send(self, task_id: str, content: str, sender: int | Answer, key: str | None = None) -> None:
        """`sender` is a call of the script, or somebody outside, whose `key` identifies the request."""
        if task_id in self.running:
            self._sends.setdefault(task_id, deque()).append((sender, content, key))
            self._out.do(TellChild(task_id, Steer(content)))
        elif task := self._between_children(task_id):
            # It waits for a batch, or for a slot to go on.
            task.steers.append(content)
            task.sent.append(content)
            self._out.record(events.AgentMessaged(task_id, content, request_key=key))
            self._tell_sender(sender, task_id, taken=True)
        else:
            self._sent_too_late(sender, task_id)

    def steered(self, task_id: str) -> None:
        sender, content, key = self._sends[task_id].popleft()
        self.running[task_id].sent.append(content)
        self.running[task_id].steers.append(content)
        self._out.record(events.AgentMessaged(task_id, content, request_key=key))
        self._tell_sender(sender, task_id, taken=True)

    def _sent_too_late(self, sender: int | Answer, task_id: str) -> None:
        # A rehearsed or reused task ends at once, but the script expects it to be running, so pretend.
        task = self._state.tasks[task_id]
        pretend = isinstance(sender, int) and (task.provider == "rehearsal" or task.hit is not None)
        self._tell_sender(sender, task_id, taken=pretend)

    def _tell_sender(self, sender: int | Answer, task_id: str, taken: bool) -> None:
        if not isinstance(sender, int):
            self._out.do(Respond(sender, taken))
        elif taken:
            self._replies.value(sender)
        else:
            fault = Fault("TASK_NOT_RUNNING", f"{task_id} is not running, so it cannot take a message.")
            self._replies.fault(sender, fault)

    def stop(self, task: OpenTask, reason: str, interrupt: bool = False) -> None:
        if task.id in self.running:
            self.clocks.stop(task.id)
            task.stop_reason = task.stop_reason or (None if interrupt else reason)
            self._out.do(TellChild(task.id, StopChild(reason, interrupt)))
        else:
            self.parked.pop(task.id, None)
            self._batches.gathering.queue.pop(task.id, None)
            if task.id in self._slots.resting:
                self._slots.give_up(task.id)
            self._admission.drop(task.id)
            end_task(self._out, self._state.tasks[task.id], reason)
            self._answer_waiters(task)

    def ended(self, end: ChildEnded) -> None:
        task = self.running.pop(end.task_id)
        self._admission.drop(task.id)
        if (end.deferred or is_displaced(end)) and task.stop_reason:
            # The stop crossed with the child's end.
            end = replace(end, status="stopped", reason=task.stop_reason, deferred=None)
        end = end if self._replies.closed else self._placement.bounded(end)
        displaced = is_displaced(end)
        if end.status != "interrupted":
            self._approvals.withdraw(task.id)
        if not (end.deferred or displaced):
            self._slots.give_up(task.id)
        self.reports.child_ended(task.id, end.warning)
        task.worked_ms = self.clocks.stop(task.id)
        if end.deferred:
            task.steers = []
            self._park(task, end.deferred)
            self._send_again(task)
            return
        if displaced:
            self._go_elsewhere(task, end)
            return
        if task.timed_out and end.status == "stopped":
            end = replace(end, status="failed")
        if self._gets_retry(task, end):
            self._retry(task, end)
            return
        # A conversation is stored, so the same child can go on after an interruption.
        if end.status != "interrupted" or task.setup.kind not in ("model", "acp"):
            self._out.record(end_edge(self._state.tasks[task.id], end, self._out.now, task.setup.effort))
        if end.status != "interrupted":
            self._answer_waiters(task)

    def _go_elsewhere(self, task: OpenTask, end: ChildEnded) -> None:
        """The same child goes on from its stored conversation. Meanwhile it keeps its write scopes."""
        self._placement.record_displaced(end, task.setup)
        self._approvals.child_lost(task.id)
        task.entries, task.stored = (), True
        if self._replies.closed:
            self._slots.give_up(task.id)
        else:
            (self._slots.rest if task.setup.write_scopes else self._slots.give_up)(task.id)
            self._admission.add(task, displaced=True)
            self._send_again(task)

    def _start_over(self, task: OpenTask) -> None:
        """A conversation never goes on with files that lack the edits it remembers."""
        why = "its worker had edits that could not be restored"
        self._out.warn(f"{task.name} ({task.id}) starts again from its prompt, since {why}.")
        self._approvals.withdraw(task.id)
        self._drop_conversation(task, f"Interrupted: {why}.", started_over=True)

    def _gets_retry(self, task: OpenTask, end: ChildEnded) -> bool:
        if end.status != "failed" or task.retried >= task.setup.retries:
            return False
        # An abandoned agent may still be at work, and a task never runs twice at a time.
        return not (end.abandoned or task.stops or self._state.ending) and self._allow_retry()

    def _retry(self, task: OpenTask, end: ChildEnded) -> None:
        """The next child starts from the prompt, and queues for a slot like any other."""
        self._drop_conversation(task, end.reason)
        task.retried += 1
        self._admission.add(task)
        self._send_again(task)

    def _drop_conversation(self, task: OpenTask, reason: str | None, started_over: bool = False) -> None:
        failed = self._state.tasks[task.id].last_child_id
        # This comes first, so that a reader can tell the child's failure from an interruption.
        self._out.record(events.TaskRetried(task.id, task.lines, started_over))
        self._out.record(events.AgentCompleted(task.id, "failed", failed, reason))
        task.entries, task.steers, task.last_text = (), task.sent.copy(), None
        task.worked_ms, task.timed_out, task.stop_reason = 0, False, None
        task.stored, task.unanswered = False, None
        task.trail = task.trail and task.trail.for_retry()

    def _send_again(self, task: OpenTask) -> None:
        """Keep the messages that its last Child did not take, for its next."""
        for sender, content, key in self._sends.pop(task.id, ()):
            self.send(task.id, content, sender, key)

    def _answer_waiters(self, task: OpenTask) -> None:
        for sender, *_ in self._sends.pop(task.id, ()):
            self._sent_too_late(sender, task.id)
        for call in task.waits:
            self._replies.news(call, result=self._state.tasks[task.id].result)
        for call in task.stops:
            self._replies.value(call)
