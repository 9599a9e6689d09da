"""A run's children, from their start edges to their end edges."""

from collections import Counter, deque
from typing import TypeAlias, assert_never

from msgspec.structs import replace

from ...protocol import events, turns
from ...protocol.messages import (
    Answer,
    Assignment,
    BaselineTaken,
    Checked,
    ChildEnded,
    Line,
    SentBack,
    StopChild,
)
from ...protocol.scripts import Fault
from ...protocol.turns import Access, Recorded, Said, Steer, Turn
from .admission import Admission, OpenTask
from .edges import end_edge, end_task
from .effects import Respond, StartChild, TellChild
from .ledger import Ledger
from .outbox import Outbox
from .past import Trail
from .replies import Replies
from .routing import provider_of

_TELL_AGAIN_MS = 30_000

Reported: TypeAlias = (
    Said
    | turns.RequestWanted
    | turns.RequestDropped
    | turns.Waiting
    | turns.ToolDenied
    | turns.ToolRan
    | turns.MayHaveWritten
    | turns.Remarked
    | BaselineTaken
    | Checked
    | SentBack
)
"""What a child reports that does not bear on the run as a whole."""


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
        self.backing_off: dict[str, str] = {}
        """By task, why its child waits for its provider."""
        self._wait_told_at: int | None = None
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

    def reported(self, task: OpenTask, news: Reported) -> None:
        out, id = self._out, task.id
        match news:
            case Said():
                self._said(task, news)
            case turns.RequestWanted():
                self._ledger.waiting[id] = news
            case turns.RequestDropped(maybe_paid):
                self._ledger.release(id, maybe_paid)
            case turns.Waiting(reason):
                self._waits(id, reason)
            case turns.ToolDenied():
                out.record(events.ToolRefused(id, news.tool, news.needs, news.detail))
            case turns.ToolRan():
                out.record(events.ToolUsed(id, news.tool, news.mutates, news.path))
            case turns.MayHaveWritten():
                if id not in self._state.writers:
                    out.record(events.AgentWrote(id))
            case turns.Remarked(warning):
                out.warn(warning)
            case BaselineTaken(baseline):
                out.record(events.BaselineRecorded(id, baseline))
            case Checked(evidence):
                out.record(events.EvidenceRecorded(evidence, id))
            case SentBack(reasons, follow_up):
                out.record(events.VerificationFailed(id, reasons, follow_up))
            case _:
                assert_never(news)

    def _waits(self, task_id: str, reason: str | None) -> None:
        if reason is None:
            self.backing_off.pop(task_id, None)
            return
        self.backing_off[task_id] = reason
        if self._wait_told_at is None or self._out.now - self._wait_told_at >= _TELL_AGAIN_MS:
            self._wait_told_at = self._out.now
            self._out.record(events.ProviderAwaited(reason))

    def wait_reasons(self) -> list[str]:
        """Why children that hold slots are not at work. Only the live run knows."""
        reasons = Counter(self.backing_off.values()) + Counter(
            {"room in the budget": len(self._ledger.waiting)}
        )
        return [f"{count} waiting for {reason}" for reason, count in reasons.items()]

    def at_rest(self, task_id: str) -> bool:
        """Whether interrupting this child now would lose nothing that is paid for."""
        waits = task_id in self.backing_off and task_id not in self._state.reserved
        return waits or task_id in self._ledger.waiting or task_id not in self._state.active

    def _said(self, task: OpenTask, said: Said) -> None:
        self._out.lines.append(Line(task.id, task.lines, said.entry))
        task.lines += 1
        task.last_text = said.text or task.last_text
        if said.model:
            child_id = self._state.tasks[task.id].child_id
            assert child_id
            self._out.record(
                events.ModelResponded(
                    task.id,
                    child_id,
                    said.model,
                    said.usage,
                    said.tools,
                    said.entry.repair,
                    said.price,
                    said.duration_ms,
                )
            )
        self._out.do(TellChild(task.id, Recorded()))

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
        self._ledger.release(task.id, maybe_paid=True)
        self.backing_off.pop(task.id, None)
        if end.warning:
            self._out.warn(end.warning)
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
