"""`Memo`: the cache of results and answers that a linked run reuses from its ancestors."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from ...protocol import events
from ...protocol.base import Json
from ...protocol.batches.state import OpenBatch
from ...protocol.events import StoredEvent
from ...protocol.run_state import RunState
from ...protocol.tasks import TaskResult
from ...protocol.turns import Entry, ToolRan
from ..routing.call_payloads import TaskRequest
from .latest_tasks import AskedTask, Hit, LatestTasks
from .replay import Trail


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
        correcting: bool = False,
    ) -> None:
        """`ancestors` are the streams of earlier runs, oldest first. `conversation` is not called later.

        `correcting` is for a run with `--only`, which then needs `pair`.
        """
        self.latest = LatestTasks() if correcting else None
        self.paired: events.TasksPaired | None = None
        self._redo = frozenset(redo)
        self._tasks: dict[str, Hit] = {}
        """By id, every task that has ended, well or not."""
        self._kept: set[str] = set()
        """The ids of the results that have a pair."""
        self._anew: set[str] = set()
        self._waiting: set[str] = set()
        self._unfinished: dict[str, Unfinished] = {}
        self._hits: defaultdict[str, list[Hit | None]] = defaultdict(list)
        self._trails: dict[str, Trail] = {}
        self._clock = count()
        self.batches: dict[str, OpenBatch] = {}
        """By token, the open batches that a new linked run takes over from the last run."""
        self.settled: Mapping[str, Sequence[str]] = {}
        """By name, the ids of the results that a rewound fork keeps, in order, whatever it asks for now."""
        self.last_task = 0
        """New tasks are numbered above this."""
        for records in ancestors:
            for asks, calls in self._read(records).items():
                self._overlay(self._hits[asks], calls)
        self._forget(self._redo)
        self._load(conversation)
        self._ranks = sorted({hit.rank for hits in self._hits.values() for hit in hits if hit})
        self._asked: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def find(self, cache_key: str) -> Hit | None:
        asks, occurrence = split_key(cache_key)
        hits = self._hits.get(asks, ())
        return hits[occurrence - 1] if occurrence <= len(hits) else None

    def recall(self, cache_key: str, request: TaskRequest, state: RunState) -> Hit | None:
        """The earlier result that a task gets, if any. One result never serves two tasks of a run."""
        hit = self.find(cache_key) or self._by_name(cache_key, request.name, state)
        if not hit and request.name in self.settled:
            hit = next((self._tasks[id] for id in self.settled[request.name] if id not in state.tasks), None)
        return hit if hit and hit.result and hit.result.task_id not in state.tasks else None

    def _by_name(self, cache_key: str, name: str, state: RunState) -> Hit | None:
        """With `--only`, the result for a request that the pairing did not foresee."""
        named = self.latest.by_name.get(name, ()) if self.latest and cache_key not in self._anew else ()
        if len(named) != 1 or not (result := named[0].hit.result) or {name, result.task_id} & self._redo:
            return None
        # If it was paired under another request, and new answers have come since, it uses one of them.
        return None if result.task_id in self._kept and state.ended.total() > state.hits else named[0].hit

    def source_of(self, reuse: events.CacheHit) -> Hit | None:
        hit = self._tasks.get(reuse.task_id)
        return hit if hit and hit.result and hit.result.child_id == reuse.result.child_id else None

    def holds(self, cache_key: str) -> bool:
        """Whether `--only` leaves this task for a later resume. One that is in a batch is paid for."""
        return cache_key in self._waiting and not ((left := self.unfinished(cache_key)) and left.batched)

    def recorded_check(self, digest: int) -> Json:
        """What stands in for the script's check. None in a real run, which does its checks afresh."""
        return None

    def pair(self, paired: events.TasksPaired) -> None:
        """Give this run's requests the results that `--only` keeps, failures too."""
        self.paired, self._kept = paired, set(paired.results.values())
        self._anew, self._waiting = set(paired.anew), set(paired.waiting)
        self._alias(paired, failures=True)
        self._ranks = sorted(
            {*self._ranks, *(self._tasks[id].rank for id in self._kept & self._tasks.keys())}
        )

    def _alias(self, paired: events.TasksPaired, failures: bool) -> None:
        for key in (*paired.results, *paired.anew):
            asks, occurrence = split_key(key)
            hits, hit = self._hits[asks], self._tasks.get(paired.results.get(key, ""))
            hits += [None] * (occurrence - len(hits))
            hits[occurrence - 1] = hit if hit and hit.result and (failures or hit.result.succeeded) else None

    def see_own(self, record: StoredEvent) -> StoredEvent:
        """Take an event of the run that is being continued, and return it.

        If it reused a result, it then holds the memo's copy of that in place of its own.
        """
        match fact := record.fact:
            case events.RunStarted() if self.latest:
                self.latest.begin_run(fact.rehearsal)
            case events.TasksPaired():
                self.pair(fact)
            case events.RunPaused(cause="only"):
                self._waiting = set()
            case events.CacheHit() if (hit := self.source_of(fact)) and hit.result == fact.result:
                return replace(record, fact=replace(fact, result=hit.result))
            case _:
                pass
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

    def batch_answers(self, last_run_id: str | None) -> dict[str, str]:
        """By key, the names of the tasks whose answers are in an open batch, or came to that run unused."""
        sent = {id for batch in self.batches.values() for id in batch.requests}
        return {
            key: left.name
            for key, left in self._unfinished.items()
            if left.task_id in sent
            or (
                last_run_id == (left.answered_in or left.run_id)
                and left.entries
                and left.entries[-1].collected
            )
        }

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
        asked: list[AskedTask] = []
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

        def note_task(fact: events.AgentStarted | events.CacheHit, name: str, hit: Hit) -> _Occurrence:
            assert fact.call
            self.last_task = max(self.last_task, task_number(fact.task_id))
            if self.latest:
                asked.append(AskedTask(fact.call.id, name, split_key(fact.cache_key)[0], hit))
            return note(fact.task_id, fact.cache_key, fact.call.after, hit)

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
            if not (ending and result.status == "stopped"):
                self._tasks[result.task_id] = hit = by_id[result.task_id].hit
                hit.result = result
            self._unfinished.pop(keys[result.task_id], None)
            if result.resumable or (ending and result.status == "stopped"):
                cut_short(result.task_id, result.name, not result.resumable and ending != "failed")

        for record in records:
            now = next(self._clock)
            approvals.see(record.fact)
            if self.latest:
                self.latest.see(record)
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
                    note_task(fact, fact.name, Hit(run_id, now, now, asks=split_key(fact.cache_key)[0]))
                    keys[fact.task_id], running[fact.task_id] = fact.cache_key, fact.name
                    # However this child ends, an earlier run's conversation is now out of date.
                    superseded[fact.task_id] = self._unfinished.pop(fact.cache_key, None)
                case events.AgentCompleted(result=result) if result and result.succeeded:
                    call = by_id[fact.task_id]
                    call.good, call.hit.rank = True, now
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
                    if not (hit := self.source_of(fact)):
                        asks = "" if fact.kept else split_key(fact.cache_key)[0]
                        hit = Hit(fact.from_run_id, now, now, fact.result, asks=asks)
                        self._tasks[fact.task_id] = hit
                    note_task(fact, fact.result.name, hit).good = fact.result.succeeded
                case events.TasksPaired():
                    # These hold even if that run never reached them.
                    self._alias(fact, failures=False)
                case events.QuestionAsked(call=mark, cache_key=key) if mark and key:
                    questions[mark.id] = note(fact.question_id, key, mark.after, Hit(run_id, now, now))
                case events.QuestionAnswered() if call := by_id.get(fact.question_id):
                    call.good, call.hit.answer, call.hit.rank = True, fact.value, now
                    call.hit.timed_out = fact.timed_out
                case events.RunStarted():
                    run_id = fact.run_id
                    # Drop the tasks that this run was told to redo, even if it never reached them.
                    self._forget(frozenset(fact.redo))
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
        if self.latest:
            self.latest.add_run(asked)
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
