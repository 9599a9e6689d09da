"""`Replay`: the record of an interrupted run, and the check that its script repeats the same calls."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Raw
from msgspec.structs import replace

from ...protocol import events
from ...protocol.base import Json
from ...protocol.events import CallMark, StoredEvent
from ...protocol.fold import apply, fold
from ...protocol.scripts import Delivery
from ...protocol.tasks import TaskImage
from ...protocol.turns import AskedCall, Entry, ToolRan


@dataclass(frozen=True, slots=True)
class Bound:
    """The task that a script's call created."""

    task_id: str
    cache_key: str
    images: tuple[TaskImage, ...] = ()


@dataclass(slots=True)
class Trail:
    """What a task's verification has recorded."""

    baseline: Json = None
    tools_ran: list[ToolRan] = field(default_factory=list[ToolRan])
    follow_ups: list[str] = field(default_factory=list[str])

    def for_retry(self) -> "Trail":
        """The trail for a retry. It keeps the failed child's changes, which count as the task's work."""
        return Trail(self.baseline, [ran for ran in self.tools_ran if ran.mutates])


def resuming_its_wait(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """The same conversation. If it ends in a wait for approval, the next Child goes on with that wait."""
    if entries and (last := entries[-1].checkpoint) and last.waiting:
        return *entries[:-1], replace(entries[-1], checkpoint=replace(last, resume=True))
    return tuple(entries)


class Replay:
    def __init__(
        self, records: Iterable[StoredEvent], conversation: Callable[[str], Sequence[Entry]]
    ) -> None:
        """`conversation` returns a task's stored entries. It is not called later."""
        stream = iter(records)
        self.state = state = fold([next(stream)])
        self.replies: list[events.Replied] = []
        self.marks: dict[int, CallMark] = {}
        """Every call that appears in the events, by its id."""
        self.tasks: dict[int, Bound] = {}
        self.questions: list[events.QuestionAsked] = []
        self.messages: defaultdict[str, list[str]] = defaultdict(list)
        self.trails: defaultdict[str, Trail] = defaultdict(Trail)
        self.sent: defaultdict[str, list[str]] = defaultdict(list)
        """By task, its `send` messages. `messages` also has the follow-ups of its last child."""
        self.retries: Counter[str] = Counter()
        self.first_entries: dict[str, int] = {}
        """By task, where the conversation of its last retry starts."""
        self.worked_ms: dict[str, int] = {}
        self.prompts: dict[str, str] = {}
        """By task, the prompts of a team's tasks. A team has no script to supply them again."""
        asker: dict[str, str] = {}
        unused: defaultdict[str, list[str]] = defaultdict(list)
        withdrawn: set[str] = set()
        for record in stream:
            apply(state, record)
            if isinstance(fact := record.fact, events.AgentStarted | events.AgentContinued):
                # The child may now have used its approvals, and none may be used twice.
                unused.pop(fact.task_id, None)
            match fact:
                case events.Replied():
                    self.replies.append(fact)
                    self.marks[fact.call.id] = fact.call
                case events.AgentStarted() | events.CacheHit() if fact.call:
                    images = fact.images if isinstance(fact, events.AgentStarted) else ()
                    self.tasks[fact.call.id] = Bound(fact.task_id, fact.cache_key, images)
                    self.marks[fact.call.id] = fact.call
                case events.AgentStarted():
                    self.prompts[fact.task_id] = fact.prompt
                case events.QuestionAsked():
                    self.questions.append(fact)
                    if fact.call:
                        self.marks[fact.call.id] = fact.call
                    if fact.task_id:
                        asker[fact.question_id] = fact.task_id
                        withdrawn.discard(fact.task_id)
                case events.QuestionWithdrawn(id) if id in asker:
                    withdrawn.add(asker[id])
                case events.QuestionAnswered(id) if id in asker and asker[id] not in state.active:
                    unused[asker[id]].append(id)
                case events.AgentMessaged():
                    self.messages[fact.task_id].append(fact.content)
                    self.sent[fact.task_id].append(fact.content)
                case events.AgentTimed():
                    self.worked_ms[fact.task_id] = fact.worked_ms
                case events.TaskRetried(id):
                    self.retries[id] += not fact.started_over
                    self.first_entries[id] = fact.first_entry
                    self.messages[id] = self.sent[id].copy()
                    self.trails[id] = self.trails[id].for_retry()
                case events.BaselineRecorded():
                    self.trails[fact.task_id].baseline = fact.baseline
                case events.ToolUsed():
                    self.trails[fact.task_id].tools_ran.append(ToolRan(fact.tool, fact.mutates, fact.path))
                case events.VerificationFailed():
                    self.trails[fact.task_id].follow_ups.append(fact.follow_up)
                    if state.tasks[fact.task_id].provider != "function":
                        self.messages[fact.task_id].append(fact.follow_up)
                case _:
                    pass
        self.unused_answers = {id for ids in unused.values() for id in ids}
        """Approvals that were answered while the child that asked was gone, or had no slot."""
        self.answered = {reply.call.id for reply in self.replies}
        self.notes = state.notes
        unfinished = (task.id for task in state.tasks.values() if task.result is None)
        self.conversations: dict[str, tuple[Entry, ...]] = {}
        """A task that waits for a batch loads its messages when it goes on, so here they are empty."""
        for id in unfinished:
            entries = conversation(id)[self.first_entries.get(id, 0) :]
            if id in state.batch_of:
                entries = [Entry(Raw(b""), each.steers) for each in entries]
            self.conversations[id] = tuple(entries)
        self._waiting = False
        asked: defaultdict[str, list[AskedCall]] = defaultdict(list)
        for each in self.questions:
            if each.task_id and each.tool and self.is_left_over(each.question_id):
                asked[each.task_id].append(AskedCall(each.tool, each.arguments))
        for id, entries in self.conversations.items():
            if entries and (last := entries[-1].checkpoint) and last.waiting and id not in withdrawn:
                self.conversations[id] = resuming_its_wait(entries)
                self._waiting = True
            elif entries and not entries[-1].checkpoint and id in asked:
                self.conversations[id] = (*entries[:-1], replace(entries[-1], asked=tuple(asked[id])))

    def is_left_over(self, question_id: str) -> bool:
        """Whether a question is open, or has an answer that was not used."""
        return question_id in self.state.questions or question_id in self.unused_answers

    @property
    def awaits_approvals(self) -> bool:
        """Whether a tool call was waiting for approval when the run was interrupted."""
        asking = any(each.kind == "tool" for each in self.state.questions.values())
        return asking or self._waiting or bool(self.unused_answers)

    def deliveries(self) -> list[Delivery]:
        tasks = self.state.tasks
        return [
            Delivery(
                each.call.id,
                each.budget,
                tasks[each.result_of].result if each.result_of else each.value,
                each.fault,
            )
            for each in self.replies
        ]

    def divergence(self, made: Iterable[CallMark]) -> str | None:
        """Say how the calls of a replay differ from the recorded ones, if they do."""
        by_id = {mark.id: mark for mark in made}
        for id in sorted(self.marks):
            if id not in by_id:
                return f"it never made its call number {id}"
            if by_id[id] != self.marks[id]:
                return f"its call number {id} asks for something else"
        return None
