"""An LRU cache of the runs being viewed, each folded once and then updated with its new events."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Generator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from msgspec.structs import replace

from ...protocol import events as e
from ...protocol import script_events
from ...protocol.events import StoredEvent
from ...protocol.fold import apply, fold, lose_host
from ...protocol.run_state import TERMINAL, RunState
from ...protocol.teams import events as f
from ...protocol.teams.progress import team_line
from ...protocol.teams.view import TeamView, team_view
from ...protocol.views.results import ResultRow, RowFold
from ...storage.reader import Reader
from ...storage.results import EarlierCosts

Doing: TypeAlias = Literal["queued", "running", "waiting"]
_MOST_RUNS = 32
_MOST_EVENTS = 300_000
_OF_A_TASK = {
    e.ModelResponded,
    e.EvidenceRecorded,
    e.VerificationFailed,
    e.ToolRefused,
    e.AbilityMissed,
    e.AgentMessaged,
}
_LOGGED = {
    *(
        script_events.Logged,
        script_events.ItemDropped,
        script_events.Unhandled,
        e.Warned,
        e.ProviderAwaited,
        e.ToolRefused,
        e.AbilityMissed,
        e.AgentLost,
    ),
    *(e.RunPaused, e.RunResumed, e.RunRecovered, e.RunInterrupted, e.RunFailed, e.RunStopped),
    *(e.EvidenceRecorded, e.QuestionAsked, e.QuestionAnswered, e.BatchCreated, e.BatchUnanswered),
}


def logged_event(record: StoredEvent) -> e.Event:
    """A team's event, which may be large, holds only its `message` in plain words and any `workId`."""
    if not isinstance(fact := record.fact, f.TeamEventData):
        return record.event()
    work = {"workId": fact.work_id} if isinstance(fact, f.WorkFact) else {}
    return replace(record.event(), data={"message": team_line(fact, everything=True), **work})


class Trace:
    """A run's state, plus the timeline that the fold leaves out: when each task did what."""

    def __init__(self, first: StoredEvent, costs: EarlierCosts) -> None:
        self.state: RunState = fold([first])
        self.marks: defaultdict[str, list[tuple[int, Doing | None]]] = defaultdict(list)
        """By task id, its changes of activity as (time, activity). None marks its end."""
        self.records: defaultdict[str, list[StoredEvent]] = defaultdict(list)
        """By task."""
        self.log: list[StoredEvent] = []
        self.rows: list[ResultRow] = []
        self.costs = costs
        """For the reused rows, whose costs are read only when they are shown."""
        self.hostless = False
        self._row_fold = RowFold()
        self._replies = [first.time]
        self._team: TeamView | None = None

    def asked_at(self, call: e.CallMark) -> int:
        """When a call was made: the time of the reply before it, since a script calls straight after one."""
        return self._replies[min(call.after, len(self._replies) - 1)]

    def take(self, record: StoredEvent) -> None:
        time, self._team = record.time, None
        match fact := record.fact:
            case e.Replied():
                self._replies.append(time)
            case e.AgentStarted():
                marks = self.marks[fact.task_id]
                if fact.call and not marks:
                    marks.append((self.asked_at(fact.call), "queued"))
                marks.append((time, "running"))
                self.records[fact.task_id].append(record)
            case e.AgentCompleted() | e.TaskStopped() | e.CacheHit():
                self.marks[fact.task_id].append((time, None if fact.result else "waiting"))
            case e.AgentLost():
                self.marks[fact.task_id].append((time, "waiting"))
                self.records[fact.task_id].append(record)
            case e.AgentWaiting() | e.RequestQueued():
                self.marks[fact.task_id].append((time, "waiting"))
            case e.AgentContinued():
                self.marks[fact.task_id].append((time, "running"))
            case e.RunRecovered() | e.RunInterrupted():
                self._halt()
            case _ if type(fact) in _OF_A_TASK and (task_id := getattr(fact, "task_id", None)):
                self.records[task_id].append(record)
            case _:
                pass
        if type(fact) in _LOGGED or (isinstance(fact, f.TeamEventData) and self._is_news(fact, time)):
            self.log.append(record)
        if row := self._row_fold.take(record):
            self.rows.append(row)
        apply(self.state, record)

    def _is_news(self, fact: f.TeamEventData, time: int) -> bool:
        """A linked team begins with a copy of the earlier one's events. No check runs in a rehearsal."""
        start = self.state.start
        inherited = start.resumed_from_run_id and time == self.state.started_at
        rehearsed = start.rehearsal and isinstance(fact, f.CheckRan | f.GateRan)
        return not (inherited or rehearsed) and team_line(fact, everything=True) is not None

    def lose_host(self) -> None:
        self._halt()
        lose_host(self.state)
        self.hostless, self._team = True, None

    def _halt(self) -> None:
        for task_id in self.state.active:
            self.marks[task_id].append((self.state.updated_at, "waiting"))

    @property
    def team(self) -> TeamView | None:
        if self._team is None and self.state.team:
            self._team = team_view(self.state, self.state.team, over=self.state.status in TERMINAL)
        return self._team


class _Shelf:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.trace: Trace | None = None


class Traces:
    """Thread-safe cache of `Trace`s by run id."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, _Shelf] = OrderedDict()

    @contextmanager
    def of(self, run_id: str) -> Generator[Trace]:
        """Yield the run's up-to-date trace, which does not change inside the block."""
        with self._lock:
            shelf = self._kept.setdefault(run_id, _Shelf())
            self._kept.move_to_end(run_id)
            while len(self._kept) > _MOST_RUNS or (len(self._kept) > 4 and self._events() > _MOST_EVENTS):
                self._kept.popitem(last=False)
        with shelf.lock:
            trace, shelf.trace = shelf.trace, None
            shelf.trace = self._caught_up(run_id, trace)
            yield shelf.trace

    def _events(self) -> int:
        return sum(trace.state.event_count for shelf in self._kept.values() if (trace := shelf.trace))

    def _caught_up(self, run_id: str, trace: Trace | None) -> Trace:
        # Check this before reading events, so that a host which exits meanwhile has its last events read.
        live = self._reader.is_live(run_id)
        if trace and trace.hostless:
            if self._reader.brief(run_id).event_count == trace.state.event_count:
                return trace
            trace = None
        for record in self._reader.records(run_id, trace.state.event_count if trace else 0):
            if trace:
                trace.take(record)
            else:
                trace = Trace(record, EarlierCosts(self._reader))
        assert trace
        if not live:
            trace.lose_host()
        return trace
