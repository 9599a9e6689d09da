"""A run's children, from their start edges to their end edges."""

from collections import deque

from msgspec.structs import replace

from ...protocol import events
from ...protocol.messages import (
    Answer,
    Assignment,
    ChildEnded,
    StopChild,
)
from ...protocol.scripts import Fault
from ...protocol.turns import Access, Said, Steer, Turn
from .admission import Admission, OpenTask
from .edges import end_edge, end_task
from .effects import Respond, StartChild, TellChild
from .ledger import Ledger
from .outbox import Outbox
from .past import Trail
from .replies import Replies
from .reports import Reports
from .routing import provider_of


class Children:
    def __init__(
        self, out: Outbox, replies: Replies, admission: Admission, ledger: Ledger, access: Access
    ) -> None:
        self._ledger = ledger
        self._out = out
        self._state = out.state
        self._replies = replies
        self._admission = admission
        self._access = access
        self.running: dict[str, OpenTask] = {}
        self.reports = Reports(out, ledger)
        self._sends: dict[str, deque[tuple[int | Answer, str]]] = {}
        """By task, the senders and texts of messages that its child has not confirmed."""

    def open(self, task_id: str) -> OpenTask | None:
        return self.running.get(task_id) or self._admission.queued.get(task_id)

    def publish(self, task: OpenTask) -> None:
        run_id, setup = self._state.run_id, task.setup
        self.running[task.id] = task
        known = self._state.tasks.get(task.id)
        if known and known.child_id:
            self._out.record(events.AgentContinued(task.id, known.child_id))
        else:
            self._out.record(
                events.AgentStarted(
                    task_id=task.id,
                    name=task.name,
                    child_id=f"child-{run_id[-12:]}-{self._state.children + 1}",
                    provider=provider_of(setup),
                    cache_key=task.cache_key,
                    call=task.call,
                    prompt=task.prompt,
                    phase=task.phase,
                    model=setup.model,
                    worktree=task.place,
                )
            )
        history = tuple(entry for entry in task.entries if not entry.repair)
        repairs = tuple(entry for entry in task.entries if entry.repair)
        outputs = f"{self._access.hidden[0]}/outputs/{run_id}/{task.id}"
        access = replace(self._access, write_scopes=setup.write_scopes, outputs=outputs)
        turn = Turn(
            run_id,
            task.id,
            task.name,
            task.prompt,
            setup,
            access,
            history,
            tuple(task.steers),
            limited=self._ledger.limited,
        )
        trail = task.trail or Trail()
        if not known and trail.baseline is not None:
            self._out.record(events.BaselineRecorded(task.id, trail.baseline))
            for ran in trail.tools_ran:
                self._out.record(events.ToolUsed(task.id, ran.tool, ran.mutates, ran.path))
        verified = trail.baseline, tuple(trail.tools_ran), tuple(trail.follow_ups)
        self._out.do(StartChild(Assignment(turn, task.worktree_note_at, repairs, task.place, *verified)))
        if task.wants_handle:
            task.wants_handle = False
            self._replies.news(task.call.id, {"taskId": task.id, "name": task.name})

    def said(self, task: OpenTask, said: Said) -> None:
        self.reports.said(task.id, task.lines, said)
        task.lines += 1
        task.last_text = said.text or task.last_text

    def send(self, task_id: str, content: str, sender: int | Answer) -> None:
        """`sender` is a call of the script, or somebody outside."""
        if task_id in self.running:
            self._sends.setdefault(task_id, deque()).append((sender, content))
            self._out.do(TellChild(task_id, Steer(content)))
        elif task := self._admission.queued.get(task_id):
            # It was interrupted, and waits for a slot to go on.
            task.steers.append(content)
            self._out.record(events.AgentMessaged(task_id, content))
            self._tell_sender(sender, task_id, taken=True)
        else:
            self._sent_too_late(sender, task_id)

    def steered(self, task_id: str) -> None:
        sender, content = self._sends[task_id].popleft()
        self._out.record(events.AgentMessaged(task_id, content))
        self._tell_sender(sender, task_id, taken=True)

    def _sent_too_late(self, sender: int | Answer, task_id: str) -> None:
        # A rehearsal or a hit is over at once, where the script expects a child that is still at work.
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
            self._out.do(TellChild(task.id, StopChild(reason, interrupt)))
        else:
            self._admission.drop(task.id)
            end_task(self._out, self._state.tasks[task.id], reason)
            self._answer_waiters(task)

    def ended(self, end: ChildEnded) -> None:
        task = self.running.pop(end.task_id)
        self._admission.drop(task.id)
        self._admission.release(task.id)
        self.reports.child_ended(task.id, end.warning)
        # A conversation is stored, so the same child can go on after an interruption.
        if end.status != "interrupted" or task.setup.kind not in ("model", "acp"):
            self._out.record(end_edge(self._state.tasks[task.id], end, self._out.now, task.setup.effort))
        if end.status != "interrupted":
            self._answer_waiters(task)

    def _answer_waiters(self, task: OpenTask) -> None:
        for sender, _ in self._sends.pop(task.id, ()):
            self._sent_too_late(sender, task.id)
        for call in task.waits:
            self._replies.news(call, result=self._state.tasks[task.id].result)
        for call in task.stops:
            self._replies.value(call)
