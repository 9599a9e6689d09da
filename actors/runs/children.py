"""A run's children, from the event that records each one's start to the one that records its end."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from ...protocol import events
from ...protocol.messages import Answer, Assignment, BaselineTaken, ChildEnded, IndexedEntry, StopChild
from ...protocol.scripts import Fault
from ...protocol.turns import Access, Said, Steer, ToolRan
from ..core.child_reports import Reports
from ..core.child_start import ChildStarter, child_id
from ..core.effects import Respond, StartChild, TellChild
from ..core.endings import end_edge, end_task
from ..core.ledger import Ledger
from ..core.outbox import Outbox
from ..core.replay import Trail
from ..core.slots import SlotClient
from .admission import Admission, OpenTask
from .clocks import Clocks
from .replies import Replies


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
    ) -> None:
        self._allow_retry = allow_retry
        self._ledger = ledger
        self._out = out
        self._state = out.state
        self._replies = replies
        self._admission = admission
        self._slots = slots
        self._starter = ChildStarter(out, access, ledger)
        self.running: dict[str, OpenTask] = {}
        self.reports = Reports(out, ledger)
        self.clocks = Clocks(out, self._at_work)
        self._sends: dict[str, deque[tuple[int | Answer, str, str | None]]] = {}
        """By task, the senders, texts and keys of messages that its child has not confirmed."""

    def open(self, task_id: str) -> OpenTask | None:
        return self.running.get(task_id) or self._admission.queued.get(task_id)

    def start(self, task: OpenTask) -> None:
        setup, known = task.setup, task.id in self._state.tasks
        self.running[task.id] = task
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
        )
        if not known:
            self._out.lines += [
                IndexedEntry(task.id, index, entry) for index, entry in enumerate(task.entries)
            ]
        history = tuple(entry for entry in task.entries if not entry.repair)
        repairs = tuple(entry for entry in task.entries if entry.repair)
        shared = self._admission.prefixes.of(task.id, len(self.running) > 1 or bool(self._admission.queued))
        turn = replace(turn, history=history, steers=tuple(task.steers), shared_prefixes=shared)
        trail = task.trail or Trail()
        if not known and trail.baseline is not None:
            self._out.record(events.BaselineRecorded(task.id, trail.baseline))
            for ran in trail.tools_ran:
                self._out.record(events.ToolUsed(task.id, ran.tool, ran.mutates, ran.path))
        verified = trail.baseline, tuple(trail.tools_ran), tuple(trail.follow_ups)
        self._out.do(StartChild(Assignment(turn, task.worktree_note_at, repairs, task.place, *verified)))
        if setup.timeout_ms:
            self.clocks.start(task.id, setup.timeout_ms, task.worked_ms)
        if task.wants_handle:
            task.wants_handle = False
            self._replies.news(task.call.id, {"taskId": task.id, "name": task.name})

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
            self._out.do(TellChild(task_id, StopChild(f"It timed out after {limit} of work (timeoutMs).")))

    def add_to_trail(self, task: OpenTask, seen: BaselineTaken | ToolRan) -> None:
        """Record a baseline or a tool call, and keep it for the verification of a retry."""
        self.reports.take(task.id, seen)
        trail = task.trail = task.trail or Trail()
        if isinstance(seen, BaselineTaken):
            trail.baseline = seen.baseline
        else:
            trail.tools_ran.append(seen)

    def said(self, task: OpenTask, said: Said) -> None:
        self.reports.said(task.id, task.lines, said)
        task.lines += 1
        task.last_text = said.text or task.last_text

    def send(self, task_id: str, content: str, sender: int | Answer, key: str | None = None) -> None:
        """`sender` is a call of the script, or somebody outside, whose `key` identifies the request."""
        if task_id in self.running:
            self._sends.setdefault(task_id, deque()).append((sender, content, key))
            self._out.do(TellChild(task_id, Steer(content)))
        elif task := self._admission.queued.get(task_id):
            # It was interrupted, and waits for a slot to go on.
            task.steers.append(content)
            task.sent.append(content)
            self._out.record(events.AgentMessaged(task_id, content, request_key=key))
            self._tell_sender(sender, task_id, taken=True)
        else:
            self._sent_too_late(sender, task_id)

    def steered(self, task_id: str) -> None:
        sender, content, key = self._sends[task_id].popleft()
        self.running[task_id].sent.append(content)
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
            self._out.do(TellChild(task.id, StopChild(reason, interrupt)))
        else:
            self._admission.drop(task.id)
            end_task(self._out, self._state.tasks[task.id], reason)
            self._answer_waiters(task)

    def ended(self, end: ChildEnded) -> None:
        task = self.running.pop(end.task_id)
        self._admission.drop(task.id)
        self._slots.give_up(task.id)
        self.reports.child_ended(task.id, end.warning)
        self.clocks.stop(task.id)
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

    def _gets_retry(self, task: OpenTask, end: ChildEnded) -> bool:
        if end.status != "failed" or task.retried >= task.setup.retries:
            return False
        # An abandoned agent may still be at work, and a task never runs twice at a time.
        return not (end.abandoned or task.stops or self._state.ending) and self._allow_retry()

    def _retry(self, task: OpenTask, end: ChildEnded) -> None:
        """The next child starts from the prompt, and queues for a slot like any other."""
        failed = self._state.tasks[task.id].last_child_id
        # This comes first, so that a reader can tell the child's failure from an interruption.
        self._out.record(events.TaskRetried(task.id, task.lines))
        self._out.record(events.AgentCompleted(task.id, "failed", failed, end.reason))
        task.retried += 1
        task.entries, task.steers, task.last_text = (), task.sent.copy(), None
        task.worked_ms, task.timed_out = 0, False
        task.trail = task.trail and task.trail.for_retry()
        self._admission.add(task)
        for sender, content, key in self._sends.pop(task.id, ()):
            self.send(task.id, content, sender, key)

    def _answer_waiters(self, task: OpenTask) -> None:
        for sender, *_ in self._sends.pop(task.id, ()):
            self._sent_too_late(sender, task.id)
        for call in task.waits:
            self._replies.news(call, result=self._state.tasks[task.id].result)
        for call in task.stops:
            self._replies.value(call)
