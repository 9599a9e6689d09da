"""`Memo`: the cache of results and answers that a linked run reuses from its ancestors."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from ...protocol import events
from ...protocol.base import Json
from ...protocol.batches.state import OpenBatch
from ...protocol.events import StoredEvent
from ...protocol.tasks import TaskResult
from ...protocol.turns import Entry, ToolRan
from .replay import Trail


@dataclass(slots=True)
class Hit:
    """A cached task result or person's answer. Ranks order its start and end among all recorded events."""

    run_id: str
    start_rank: int
    rank: int
    result: TaskResult | None = None
    answer: Json = None
    messages: set[str] = field(default_factory=set[str])
    """The messages that were sent to its child."""
    missed: tuple[events.AbilityMissed, ...] = ()
    timed_out: bool = False
    """The answer is a question's default."""


@dataclass(slots=True)
class Unfinished:
    """A task whose conversation can be continued.

    It was cut short by a provider's error or its run's failure, or while a call waited for approval; or its
    requests went in batches.
    """

    run_id: str
    task_id: str
    name: str
    began_in: str
    """The run that began the conversation."""
    trail: Trail
    first_entry: int
    """Where its conversation starts. Earlier entries belong to children that were retried."""
    entries: tuple[Entry, ...] = ()
    only_if_waiting: bool = False
    """It is continued only if its conversation ends in a wait for approval."""
    answers: dict[str, Json] = field(default_factory=dict[str, Json])
    """By tool call, the approvals and denials that never reached it."""
    batched: bool = False
    answered_in: str | None = None
    """A later run that collected its response from a batch, but never started it."""

    @property
    def waits(self) -> bool:
        last = self.entries[-1].checkpoint if self.entries else None
        return last is not None and last.waiting


class _ToolQuestions:
    """Follows one run's events, to tell which tasks asked for approval, and which answers went unused."""

    def __init__(self) -> None:
        self.unused: dict[str, dict[str, Json]] = {}
        """Has every task that asked."""
        self._asked: dict[str, tuple[str, str]] = {}
        self._at_work: set[str] = set()

    def see(self, fact: object) -> None:
        match fact:
            case events.QuestionAsked(task_id=str(task_id), cache_key=str(key)):
                self._asked[fact.question_id] = task_id, key
                self.unused.setdefault(task_id, {})
                self._at_work.add(task_id)
            case events.QuestionAnswered(id) if id in self._asked:
                task_id, key = self._asked[id]
                if task_id not in self._at_work:
                    self.unused[task_id][key] = fact.value
            case events.AgentStarted() | events.AgentContinued() if fact.task_id in self.unused:
                self._at_work.add(fact.task_id)
                self.unused[fact.task_id] = {}
            case events.AgentWaiting() | events.AgentLost():
                self._at_work.discard(fact.task_id)
            case events.RunInterrupted():
                self._at_work.clear()
            case _:
                pass


@dataclass(slots=True)
class _Occurrence:
    """One occurrence of a key in one run."""

    occurrence: int
    after: int
    hit: Hit
    good: bool = False
    replied_at: int | None = None
    """How many replies the script had received, up to and including this one."""


class Memo:
    def __init__(
        self,
        ancestors: Iterable[Iterable[StoredEvent]] = (),
        redo: Collection[str] = (),
        conversation: Callable[[str, str], Sequence[Entry]] = lambda run_id, task_id: (),
    ) -> None:
        """`ancestors` are the streams of earlier runs, oldest first. `conversation` is not called later."""
        self._unfinished: dict[str, Unfinished] = {}
        self._hits: defaultdict[str, list[Hit | None]] = defaultdict(list)
        self._trails: dict[str, Trail] = {}
        self._clock = count()
        self.batches: dict[str, OpenBatch] = {}
        """By token, the open batches that a new linked run takes over from the last run."""
        self.last_task = 0
        """New tasks are numbered above this."""
        for records in ancestors:
            for asks, calls in self._read(records).items():
                self._overlay(self._hits[asks], calls)
        self._forget(redo)
        self._load(conversation)
        self._ranks = sorted(hit.rank for hits in self._hits.values() for hit in hits if hit)
        self._asked: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def find(self, cache_key: str) -> Hit | None:
        asks, occurrence = split_key(cache_key)
        hits = self._hits.get(asks, ())
        return hits[occurrence - 1] if occurrence <= len(hits) else None

    def sharing_results(self, record: StoredEvent) -> StoredEvent:
        """The same event. If it reused a result, it holds the memo's copy of that in place of its own."""
        fact = record.fact
        if (
            isinstance(fact, events.CacheHit)
            and (hit := self.find(fact.cache_key))
            and hit.result == fact.result
        ):
            return replace(record, fact=replace(fact, result=hit.result))
        return record

    def successors(self) -> dict[str, TaskResult]:
        """Each reusable result, by the id of the task that was asked for just before its own."""
        results = (hit.result for hits in self._hits.values() for hit in hits if hit and hit.result)
        return {f"task-{task_number(result.task_id) - 1}": result for result in results}

    def trail_of(self, cache_key: str) -> Trail | None:
        """What verification recorded of an earlier attempt that changed files and did not succeed."""
        return self._trails.get(cache_key)

    def unfinished(self, cache_key: str) -> Unfinished | None:
        left = self._unfinished.get(cache_key)
        return left if left and (left.entries or left.batched) else None

    @property
    def awaits_approvals(self) -> bool:
        """Whether a tool call was waiting for approval when an earlier run ended."""
        return any(left.waits for left in self._unfinished.values())

    def unused_answers(self) -> dict[str, Json]:
        """By tool call, what a person said of the calls that were waiting."""
        waiting = (left for left in self._unfinished.values() if left.waits)
        return {key: answer for left in waiting for key, answer in left.answers.items()}

    def _load(self, conversation: Callable[[str, str], Sequence[Entry]]) -> None:
        for left in self._unfinished.values():
            # The new run counts its own messages, and makes its own repair.
            stored = conversation(left.run_id, left.task_id)[left.first_entry :]
            if left.answered_in:
                stored = [*stored, *conversation(left.answered_in, unclaimed(left.task_id))]
            left.entries = tuple(replace(entry, steers=0) for entry in stored if not entry.repair)
            if stored and stored[-1].repair and stored[-1].collected:
                left.entries += (stored[-1],)  # A batch's repair is paid for, and was not used.
            if left.waits and (last := left.entries[-1].checkpoint):
                last = replace(last, resume=True, withdrawn=not left.answers)
                left.entries = (*left.entries[:-1], replace(left.entries[-1], checkpoint=last))
            elif left.only_if_waiting:
                left.entries = ()

    def mark_asked(self, rank: int) -> None:
        self._asked.add(rank)

    def nothing_between(self, earlier: int, later: int) -> bool:
        """Whether the script has already asked for everything that was recorded between two ranks."""
        index = bisect_right(self._ranks, earlier)
        while index < len(self._ranks) and self._ranks[index] < later:
            if self._ranks[index] not in self._asked:
                return False
            index += 1
        return True

    def _forget(self, names: Collection[str]) -> None:
        for key, left in list(self._unfinished.items()):
            if left.name in names or left.task_id in names:
                del self._unfinished[key]
        for hits in self._hits.values() if names else ():
            for index, hit in enumerate(hits):
                if hit and hit.result and (hit.result.name in names or hit.result.task_id in names):
                    hits[index] = None

    def _read(self, records: Iterable[StoredEvent]) -> dict[str, list[_Occurrence]]:
        by_asks: defaultdict[str, list[_Occurrence]] = defaultdict(list)
        by_id: dict[str, _Occurrence] = {}
        questions: dict[int, _Occurrence] = {}
        run_id, replies, ending = "", 0, None
        approvals = _ToolQuestions()
        running: dict[str, str] = {}
        """By id, the names of the tasks that have not ended."""
        keys: dict[str, str] = {}
        batched: set[str] = set()
        unsaved: set[str] = set()
        inherited: dict[str, Unfinished] = {}
        first_entries: dict[str, int] = {}
        superseded: dict[str, Unfinished | None] = {}
        trails: defaultdict[str, Trail] = defaultdict(Trail)
        whole_trails: defaultdict[str, Trail] = defaultdict(Trail)
        """Like `trails`, plus read-only tool calls, which count when a conversation is continued."""

        def note(id: str, cache_key: str, after: int, hit: Hit) -> _Occurrence:
            asks, occurrence = split_key(cache_key)
            by_id[id] = call = _Occurrence(occurrence, after, hit)
            by_asks[asks].append(call)
            return call

        def cut_short(id: str, name: str, only_if_waiting: bool) -> None:
            earlier = superseded.get(id)
            earlier = earlier if earlier and earlier.task_id == id else None
            was_batched = id in batched or bool(earlier and earlier.batched)
            only_if_waiting &= not was_batched
            if id in unsaved or (only_if_waiting and not (earlier or id in approvals.unused)):
                return
            began_in = earlier.began_in if earlier else run_id
            left = Unfinished(run_id, id, name, began_in, whole_trails[id], first_entries.get(id, 0))
            left.only_if_waiting, left.answers = only_if_waiting, approvals.unused.get(id, {})
            left.batched = was_batched
            self._unfinished[keys[id]] = left

        def ended(result: TaskResult) -> None:
            running.pop(result.task_id, None)
            self._unfinished.pop(keys[result.task_id], None)
            if result.resumable or (ending and result.status == "stopped"):
                cut_short(result.task_id, result.name, not result.resumable and ending != "failed")

        for record in records:
            now = next(self._clock)
            approvals.see(record.fact)
            match fact := record.fact:
                case events.RunEnding():
                    ending = fact.status
                case events.AgentCompleted(result=result) | events.TaskStopped(result=result) if (
                    result and fact.task_id in keys
                ):
                    ended(result)
                case events.RequestQueued(id):
                    batched.add(id)
                case events.ModelResponded(id, batch=str()) if id not in keys:
                    inherited = inherited or {left.task_id: left for left in self._unfinished.values()}
                    if id in inherited:
                        inherited[id].answered_in = run_id
                case events.SaveRecorded(id, saved):
                    (unsaved.discard if saved else unsaved.add)(id)
                case events.TaskRetried(id):
                    unsaved.discard(id)
                    first_entries[id], whole_trails[id] = fact.first_entry, whole_trails[id].for_retry()
                case events.BaselineRecorded():
                    whole_trails[fact.task_id].baseline = fact.baseline
                case events.ToolUsed():
                    whole_trails[fact.task_id].tools_ran.append(ToolRan(fact.tool, fact.mutates, fact.path))
                case _:
                    pass
            match fact:
                case events.Replied():
                    replies += 1
                    # Rank by when the script received the reply, which may differ from when it was ready.
                    call = by_id.get(fact.result_of or "") or questions.get(fact.call.id)
                    if call and call.replied_at is None:
                        call.replied_at = replies
                        if call.hit.run_id == run_id:
                            call.hit.rank = now
                case events.AgentStarted() if fact.call and fact.task_id not in by_id:
                    note(fact.task_id, fact.cache_key, fact.call.after, Hit(run_id, now, now))
                    keys[fact.task_id], running[fact.task_id] = fact.cache_key, fact.name
                    # However this child ends, an earlier run's conversation is now out of date.
                    superseded[fact.task_id] = self._unfinished.pop(fact.cache_key, None)
                    self.last_task = max(self.last_task, task_number(fact.task_id))
                case events.AgentCompleted(result=result) if result and result.succeeded:
                    call = by_id[fact.task_id]
                    call.good, call.hit.result, call.hit.rank = True, result, now
                    self._trails.pop(keys[fact.task_id], None)
                case events.AgentCompleted(result=TaskResult(verification=report)) if report:
                    if report.mutation_evidence:
                        self._trails[keys[fact.task_id]] = trails[fact.task_id]
                case events.BaselineRecorded():
                    trails[fact.task_id].baseline = fact.baseline
                case events.ToolUsed(mutates=True):
                    trails[fact.task_id].tools_ran.append(ToolRan(fact.tool, True, fact.path))
                    self._trails[keys[fact.task_id]] = trails[fact.task_id]
                case events.CacheHit():
                    # Keep the original hit and its ranks. Use the event's copy if that run is gone.
                    hit = self.find(fact.cache_key) or Hit(fact.from_run_id, now, now, fact.result)
                    note(fact.task_id, fact.cache_key, fact.call.after, hit).good = True
                    self.last_task = max(self.last_task, task_number(fact.task_id))
                case events.QuestionAsked(call=mark, cache_key=key) if mark and key:
                    questions[mark.id] = note(fact.question_id, key, mark.after, Hit(run_id, now, now))
                case events.QuestionAnswered() if call := by_id.get(fact.question_id):
                    call.good, call.hit.answer, call.hit.rank = True, fact.value, now
                    call.hit.timed_out = fact.timed_out
                case events.RunStarted():
                    run_id = fact.run_id
                    # Drop the tasks that this run was told to redo, even if it never reached them.
                    self._forget(fact.redo)
                case events.AgentMessaged() if call := by_id.get(fact.task_id):
                    call.hit.messages.add(fact.content)
                case events.AbilityMissed() if (
                    call := by_id.get(fact.task_id)
                ) and fact not in call.hit.missed:
                    call.hit.missed += (fact,)
                case _:
                    pass
        for id, name in running.items():
            cut_short(id, name, only_if_waiting=True)
        return by_asks

    @staticmethod
    def _overlay(hits: list[Hit | None], calls: list[_Occurrence]) -> None:
        if len(calls) == 1 and not hits and calls[0].good and calls[0].occurrence == 1:
            hits.append(calls[0].hit)
            return
        hits += [None] * (max(call.occurrence for call in calls) - len(hits))
        for call in calls:
            hits[call.occurrence - 1] = call.hit if call.good else None
        # If the script retried a failed call itself, drop the failure so that the retry takes its key.
        last_asked = max(call.after for call in calls)
        for call in sorted(calls, key=lambda call: -call.occurrence):
            if not call.good and call.replied_at is not None and call.replied_at <= last_asked:
                del hits[call.occurrence - 1]


def unclaimed(task_id: str) -> str:
    """The name under which a run stores a batch's response to a task that it has not started."""
    return f"unclaimed-{task_id}"


def split_key(cache_key: str) -> tuple[str, int]:
    """Split a cache key into the request's hash and its occurrence number, from 1."""
    asks, _, occurrence = cache_key.partition("-")
    return asks, int(occurrence)


def task_number(task_id: str) -> int:
    return int(task_id.removeprefix("task-"))
