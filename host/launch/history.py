"""What a stored run and the runs that it builds on did, in order: their tasks, checks and recorded files."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ...actors.core.worktree_paths import place_in
from ...protocol import events
from ...protocol.events import StoredEvent
from ...protocol.fold import fold
from ...protocol.launch import Launch
from ...protocol.tasks import CHECKOUT, RecordedFiles, folder_of
from ...storage.reader import Reader

FILE_TOOLS = frozenset(("write", "edit", "shell"))
_CONVERSATIONS_ONLY = (events.RequestQueued, events.ModelResponded, events.BaselineRecorded, events.ToolUsed)


class Moment(NamedTuple):
    """The place of an event in a `RunHistory`."""

    run: int
    seq: int


END = Moment(sys.maxsize, 0)


@dataclass(slots=True)
class PastTask:
    id: str
    name: str
    cache_key: str
    folder: str
    shares_files: bool
    provider: str
    started: Moment
    wrote: Moment | None = None
    """From when it may have changed files."""
    ended: Moment = END
    succeeded: bool = False
    tools: frozenset[str] = frozenset()

    @property
    def edits(self) -> Moment | None:
        """As `wrote`, but the tools of a host or an MCP server do not count: they work elsewhere."""
        return None if self.tools and self.tools.isdisjoint(FILE_TOOLS) else self.wrote


@dataclass
class RunHistory:
    streams: list[tuple[str, int]] = field(default_factory=list[tuple[str, int]])
    """Each run's id, oldest first, with how many of its events count."""
    tasks: dict[str, PastTask] = field(default_factory=dict[str, PastTask])
    records: defaultdict[str, list[tuple[Moment, RecordedFiles | None]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By folder. None stands for files that could not be recorded."""
    found: set[Moment] = field(default_factory=set[Moment])
    """The records whose changes no step made."""
    checks: list[tuple[Moment, str]] = field(default_factory=list[tuple[Moment, str]])
    forks: list[Moment] = field(default_factory=list[Moment])
    """Where a fork began, and with it other files."""

    def streams_before(self, cut: Moment) -> tuple[tuple[str, int], ...]:
        if cut == END:
            return tuple(self.streams)
        return (*self.streams[: cut.run], (self.streams[cut.run][0], cut.seq))

    def first_attempt(self, task: PastTask) -> PastTask:
        """The earliest task that asked for the same. A later one found its edits in the files."""
        return next(each for each in self.tasks.values() if each.cache_key == task.cache_key)

    def last_record(self, folder: str) -> RecordedFiles | None:
        at, files = self.records[folder][-1] if folder in self.records else (END, None)
        return files if at > max(self.forks, default=Moment(0, 0)) else None


def read_history(reader: Reader, launch: Launch) -> RunHistory:
    history = RunHistory()
    own = ((id, reader.brief(id).event_count) for id in (*launch.ancestors, launch.run_id))
    for index, (run_id, count) in enumerate((*(launch.fork.streams if launch.fork else ()), *own)):
        history.streams.append((run_id, count))
        may_write = False
        for record in islice(reader.records(run_id, long_texts=False), count):
            if isinstance(record.fact, events.RunStarted | events.RunRecovered):
                may_write = record.fact.permissions != "read"
            _note(history, record.fact, Moment(index, record.seq), may_write)
    return history


def _note(history: RunHistory, fact: events.RunEventData, now: Moment, may_write: bool) -> None:
    tasks = history.tasks
    match fact:
        case events.RunStarted(forked_from_run_id=str()):
            history.forks.append(now)
        case events.AgentStarted(id, worktree=place):
            shares = place is None or place.name is not None
            new = PastTask(id, fact.name, fact.cache_key, folder_of(place), shares, fact.provider, now)
            task = tasks.setdefault(id, new)
            task.ended = END
            if fact.provider in ("function", "acp") and (may_write or task.folder != CHECKOUT):
                task.wrote = task.wrote or now
        case events.AgentWrote(id):
            tasks[id].wrote = tasks[id].wrote or now
        case events.ModelResponded(id) if fact.tools and id in tasks:
            tasks[id].tools |= set(fact.tools)
        case events.AgentCompleted(id, result=result) | events.TaskStopped(id, result=result) if result:
            tasks[id].ended, tasks[id].succeeded = now, result.succeeded
        case events.EvidenceRecorded(evidence):
            history.checks.append((now, " ".join(evidence.argv)))
        case events.FilesRecorded(folder, files):
            history.records[folder].append((now, files))
            if fact.found:
                history.found.add(now)
        case _:
            pass


def inherited_streams(reader: Reader, launch: Launch) -> Iterator[Iterator[StoredEvent]]:
    """The events whose results a fork reuses. It continues no conversation, and has its own worktrees."""

    def as_its_own(record: StoredEvent) -> StoredEvent:
        fact = record.fact
        if isinstance(fact, events.AgentCompleted | events.CacheHit) and fact.result and fact.result.worktree:
            place = place_in(str(reader.root), launch, folder_of(fact.result.worktree))
            worktree = replace(fact.result.worktree, path=place.path, branch=place.branch)
            return replace(record, fact=replace(fact, result=replace(fact.result, worktree=worktree)))
        return record

    for run_id, count in launch.fork.streams if launch.fork else ():
        records = islice(reader.records(run_id, replay=True), count)
        yield (as_its_own(each) for each in records if not isinstance(each.fact, _CONVERSATIONS_ONLY))


def settled_tasks(reader: Reader, launch: Launch) -> dict[str, list[str]]:
    """For `Memo.settled`. If the steps before a fork's task edited its files, they cannot be done anew."""
    fork, again = launch.fork, set(launch.redo)
    if not (fork and fork.before and fork.editors) or launch.ancestors or launch.only:
        return {}
    run_id, count = fork.streams[-1]
    tasks = fold(islice(reader.records(run_id, long_texts=False), count)).tasks.values()
    # Among tasks of one name, order is all that tells them apart, so none may be missing.
    again |= {task.name for task in tasks if task.id in again or not (task.result and task.result.succeeded)}
    settled = defaultdict[str, list[str]](list)
    for task in (task for task in tasks if task.name not in again):
        settled[task.name].append(task.id)
    return dict(settled)


def inherited_replies(reader: Reader, launch: Launch) -> dict[int, list[events.Replied]]:
    """By the checksum of their calls, the replies that a fork takes from before its files were rewound."""
    replies = defaultdict[int, list[events.Replied]](list)
    if launch.fork and launch.fork.replies and not launch.ancestors:
        run_id, count = launch.fork.replies
        for record in islice(reader.records(run_id, replay=True), count):
            fact = record.fact
            if isinstance(fact, events.Replied) and not (fact.result_of or (fact.fault and fact.fault.fatal)):
                replies[fact.call.digest].append(fact)
    return dict(replies)
