"""Reading a data root, from any thread or process, with or without a live host. Never writes."""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import cast

import lmdb
import msgspec

from ..protocol.errors import BadInput, suggest
from ..protocol.events import StoredEvent
from ..protocol.fold import fold, lose_host, note_workflow_use
from ..protocol.launch import Launch
from ..protocol.questions import Question
from ..protocol.retention import Removal
from ..protocol.run_state import RunState, open_workflows, use_of_run
from ..protocol.turns import Entry
from ..protocol.views.notices import Notice
from ..protocol.views.snapshot import Snapshot, full_snapshot, named, without_host
from . import codec
from .environment import (
    Indexes,
    NoStore,
    Tables,
    damaged,
    lost,
    scan,
    storage_errors,
    store_id,
    tables,
    unknown_run,
)
from .lock import live_host
from .long_texts import whole
from .relocation import Relocation
from .stored_paths import in_root, may_hold_paths, root_named_by
from .unmerged import with_merge_step

_PAGE_BYTES = 1 << 20
_FOLLOW_SECONDS = 0.05
_EVENTS = msgspec.json.Decoder(list[StoredEvent])
_AUTHORING = ("authoring-scout", "authoring-draft")


class Reader:
    """Read-only view of a data root. It keeps no transaction open, which would pin LMDB's old pages."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._had_store = store_id(self.root) is not None

    def runs(self, limit: int | None = None, skip: int = 0) -> list[Snapshot]:
        """Brief snapshots, newest first. With a `limit`, only the rows that are given are read."""
        try:
            with self._reading() as (db, txn):
                total = txn.stat(db.rows)["entries"]
                stop = total if limit is None else min(skip + limit, total)
                if stop - skip < total and (indexes := _complete(db, txn)):
                    keys = islice(txn.cursor(indexes.order).iterprev(values=False), min(skip, stop), stop)
                    ids = [bytes(cast("bytes", key)).partition(b"/")[2] for key in keys]
                    rows = [codec.unpack(txn.get(id, b"", db=db.rows), codec.Row) for id in ids]
                else:
                    rows = _rows(db, txn)[skip:stop]
                host = live_host(self.root)
        except NoStore:
            return []
        return [_shown(row, host) for row in rows]

    def revision(self) -> int:
        """The id of the store's last transaction. Every write increases it."""
        try:
            with self._reading() as (_, txn):
                return txn.id()
        except NoStore:
            return 0

    def count(self) -> int:
        """How many runs there are."""
        try:
            with self._reading() as (db, txn):
                return txn.stat(db.rows)["entries"]
        except NoStore:
            return 0

    def find(self, name: str) -> str:
        """The id that `name` stands for.

        That is a given name, a whole id, a unique prefix of one (`run-` is optional), or `last`: the newest
        run that is neither internal nor part of a team.
        """
        if name == "last":
            found = self._last()
        else:
            found = self._ids_named(name) or self._ids_starting(name) or self._ids_starting(f"run-{name}")
        if len(found) == 1:
            return found[0]
        if found:
            raise BadInput("AMBIGUOUS_RUN", f"'{name}' matches several runs: {', '.join(found[:5])}.")
        raise unknown_run(self.root, name)

    def _last(self) -> list[str]:
        skip = 0
        while page := self.runs(skip + 1, skip):
            if run := next((run for run in page if not (is_internal(run) or run.team_id)), None):
                return [run.run_id]
            skip += len(page)
        if skip:
            raise BadInput(
                "UNKNOWN_RUN",
                f"The only runs in {self.root} are steps of `create` or `revise`, which `last` skips."
                " `callboard runs` shows their ids.",
            )
        return []

    def _ids_named(self, name: str) -> list[str]:
        """The runs with this display name. A run that resumes another inherits the name and takes it over."""
        with suppress(NoStore), self._reading() as (db, txn):
            if db.indexes:
                lookups = db.indexes.lookups
                ids = [id for _, id in scan(txn.cursor(lookups), codec.name_prefix(name))]
                return [
                    i.decode() for i in ids if txn.get(codec.successor_key(i.decode()), db=lookups) not in ids
                ]
        return []

    def name_of(self, run_id: str) -> str | None:
        """The display name that a person gave the run."""
        return self._row(run_id).name

    def successor(self, run_id: str) -> str | None:
        """The linked run that resumed this one."""
        with self._reading_run(run_id) as (db, txn):
            if indexes := _complete(db, txn):
                return bytes(txn.get(codec.successor_key(run_id), b"", db=indexes.lookups)).decode() or None
            runs = (row.snapshot for row in _rows(db, txn, b'"resumedFromRunId"'))
            return next((run.run_id for run in runs if run.resumed_from_run_id == run_id), None)

    def forks(self) -> dict[str, str]:
        """By each fork's id, the run that it was forked from."""
        with suppress(NoStore), self._reading() as (db, txn):
            runs = (row.snapshot for row in _rows(db, txn, b'"forkedFromRunId"'))
            return {run.run_id: run.forked_from_run_id for run in runs if run.forked_from_run_id}
        return {}

    def removals(self) -> list[Removal]:
        """The deleted runs whose data has not all been erased yet."""
        with suppress(NoStore), self._reading() as (db, txn):
            if db.indexes:
                return [codec.unpack(value, Removal) for _, value in txn.cursor(db.indexes.removals)]
        return []

    def _ids_starting(self, prefix: str) -> list[str]:
        if not (0 < len(prefix) < 100 and prefix.isascii()):
            return []
        try:
            with self._reading() as (db, txn):
                return [bytes(key).decode() for key, _ in scan(txn.cursor(db.rows), prefix.encode())]
        except NoStore:
            return []

    def run_of_key(self, key: str) -> str | None:
        with suppress(NoStore), self._reading() as (db, txn):
            return bytes(txn.get(codec.start_key(key), b"", db=db.meta)).decode() or None
        return None

    def notices(self) -> list[Notice]:
        """Those that have not been delivered, oldest first."""
        with suppress(NoStore), self._reading() as (db, txn):
            return [codec.unpack(value, Notice) for _, value in scan(txn.cursor(db.meta), codec.NOTICES)]
        return []

    def questions(self) -> list[Question]:
        """The open questions of all runs, oldest first."""
        asking: list[codec.Row] = []
        with suppress(NoStore), self._reading() as (db, txn):
            asking = _rows(db, txn, b'"openQuestions"')
        found: list[Question] = []
        for row in asking:
            with unless_deleted():
                found += self.state(row.snapshot.run_id).questions.values()
        return sorted(found, key=lambda question: question.asked_at)

    def question(self, id: str) -> Question:
        questions = self.questions()
        for question in questions:
            if question.id in (id, f"q-{id}"):
                return question
        raise not_open(id, suggest(id, (question.id for question in questions)))

    def is_live(self, run_id: str) -> bool:
        """Whether the host that last wrote this run is still there."""
        return self._row(run_id).host == live_host(self.root)

    def brief(self, run_id: str) -> Snapshot:
        return _shown(self._row(run_id), live_host(self.root))

    def _row(self, run_id: str) -> codec.Row:
        with self._reading_run(run_id) as (db, txn):
            return codec.unpack(txn.get(run_id.encode(), b"", db=db.rows), codec.Row)

    def launch(self, run_id: str) -> Launch:
        """The run's launch, with its paths updated if the project or this root has been moved or copied."""
        return self._relocation(run_id).present_launch()

    def refuse_uncertain_workspace(self, run_id: str) -> None:
        """Raise if the caller may mean a copy of the run's workspace. Call it before acting there."""
        self._relocation(run_id).refuse_doubt(self._row(run_id).snapshot.started_at)

    def _relocation(self, run_id: str) -> Relocation:
        with self._reading_run(run_id) as (db, txn):
            packed = txn.get(run_id.encode(), b"", db=db.launches)
            launch, site = codec.unpack(packed, Launch), codec.unpack(packed, codec.Sited).site
            here = db.workspace or _current_folder()
        named = partial(self._root_in_events, run_id)
        return Relocation(launch, site, self.root, here, named, cache(self._stored_launches))

    def _root_in_events(self, run_id: str) -> Path | None:
        with self._reading_run(run_id) as (db, txn):
            batches = (value for _, value in scan(txn.cursor(db.events), f"{run_id}/".encode()))
            texts = (whole(each, txn, db, long_texts=False) for each in filter(may_hold_paths, batches))
            records = (record for text in texts for record in _EVENTS.decode(text))
            return next(filter(None, map(root_named_by, records)), None)

    def _stored_launches(self) -> list[Launch]:
        with self._reading() as (db, txn):
            ids = (row.snapshot.run_id.encode() for row in reversed(_rows(db, txn)))
            return [codec.unpack(txn.get(id, b"", db=db.launches), Launch) for id in ids]

    def records(
        self, run_id: str, start: int = 0, *, replay: bool = False, long_texts: bool = True
    ) -> Iterator[StoredEvent]:
        """The run's events from `start`, which is 0 or where an earlier iteration ended.

        Worktree and artifact paths are rewritten to the current root. With `replay`, task results are left as
        stored, since the script may have built its later prompts from them. Without `long_texts`, a long
        result may be read as an empty string.
        """
        while page := self._page(run_id, start, replay, long_texts):
            yield from page
            start = page[-1].seq + 1

    def records_from(self, run_id: str, start: int) -> Iterator[StoredEvent]:
        """Like `records`, but `start` may be any event's number."""
        with self._reading_run(run_id) as (db, txn):
            # Events are stored in batches, under the number of the first.
            cursor = txn.cursor(db.events)
            _ = cursor.prev() if cursor.set_range(codec.events_key(run_id, start + 1)) else cursor.last()
            first = int(bytes(cursor.key()).rpartition(b"/")[2])
        return (record for record in self.records(run_id, first) if record.seq >= start)

    def _page(self, run_id: str, start: int, replay: bool, long_texts: bool) -> list[StoredEvent]:
        page: list[StoredEvent] = []
        size = 0
        with self._reading_run(run_id) as (db, txn):
            for _, value in scan(
                txn.cursor(db.events), f"{run_id}/".encode(), codec.events_key(run_id, start)
            ):
                text = whole(value, txn, db, long_texts)
                records = _EVENTS.decode(text)
                if records[0].seq != start + len(page):
                    raise damaged(self.root, f"event {start + len(page)} of {run_id} is missing")
                if may_hold_paths(value):
                    records = [in_root(each, self.root, results=not replay) for each in records]
                page += records
                size += len(text)
                if size > _PAGE_BYTES:
                    break
        if not page and not start:
            raise damaged(self.root, f"{run_id} has no events")
        return page

    def follow(self, run_id: str) -> Iterator[StoredEvent]:
        """The stream from its start, then as it grows, until the run ends or loses its host."""
        start, store = 0, store_id(self.root)
        while True:
            going = self.is_live(run_id) and self.brief(run_id).status in ("running", "paused")
            if store_id(self.root) != store:
                raise lost(self.root)
            for record in self.records(run_id, start):
                start = record.seq + 1
                yield record
            if not going:
                return
            time.sleep(_FOLLOW_SECONDS)

    def state(self, run_id: str, long_texts: bool = True) -> RunState:
        # Check liveness first: a host that exits during the fold records the run's end itself.
        row = self._row(run_id)
        live = row.host == live_host(self.root)
        state = fold(self.records(run_id, long_texts=long_texts))
        state.name = row.name
        if not live:
            lose_host(state)
        self.catch_up_with_workflows(state)
        return state

    def catch_up_with_workflows(self, team: RunState) -> None:
        """A run's own stream is ahead of what its team has recorded of it."""
        for run in self.open_workflows_of(team):
            note_workflow_use(team, use_of_run(run))
            team.workflow_questions[run.run_id] = tuple(run.questions.values())

    def open_workflows_of(self, team: RunState) -> list[RunState]:
        """The stored runs of a team whose end it has not recorded."""
        states: list[RunState] = []
        for run_id in open_workflows(team):
            with unless_deleted():
                states.append(self.state(run_id))
        return states

    def snapshot(self, run_id: str) -> Snapshot:
        return with_merge_step(full_snapshot(self.state(run_id)))

    def conversation(self, run_id: str, task_id: str) -> list[Entry]:
        with self._reading_run(run_id) as (db, txn):
            found = scan(txn.cursor(db.lines), codec.lines_prefix(run_id, task_id))
            return [msgspec.json.decode(whole(value, txn, db), type=Entry) for _, value in found]

    @contextmanager
    def _reading(self) -> Generator[tuple[Tables, lmdb.Transaction]]:
        with storage_errors(self.root), tables(self.root) as db, db.env.begin() as txn:
            self._had_store = True
            yield db, txn

    @contextmanager
    def _reading_run(self, run_id: str) -> Generator[tuple[Tables, lmdb.Transaction]]:
        """A read transaction, or `UNKNOWN_RUN` if the run has no row, even if other data of it remains."""
        with suppress(NoStore), self._reading() as (db, txn):
            if (
                0 < len(run_id) < 100
                and run_id.isascii()
                and txn.get(run_id.encode(), db=db.rows) is not None
            ):
                yield db, txn
                return
        if self._had_store and not store_id(self.root):
            raise lost(self.root)
        raise unknown_run(self.root, run_id)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        return Path(os.devnull)


def is_internal(run: Snapshot) -> bool:
    """Whether the run is a step of `create` or `revise`. Every version stores those under these names."""
    return run.workflow in _AUTHORING and run.source in ("inline", "run-snapshot")


def not_open(id: str, hint: str = "") -> BadInput:
    return BadInput(
        "UNKNOWN_QUESTION", f"No question '{id}' is open.{hint} `callboard questions` lists them."
    )


def find_task(state: RunState, name: str) -> str:
    """The id of the task that has this id, number or unique name."""
    for task_id in (name, f"task-{name}"):
        if task_id in state.tasks:
            return task_id
    found = [task.id for task in state.tasks.values() if task.name == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise BadInput("AMBIGUOUS_TASK", f"Several tasks are named '{name}': {', '.join(found[:8])}.")
    hint = suggest(name, (task.name for task in state.tasks.values()))
    raise BadInput("UNKNOWN_TASK", f"{state.run_id} has started no task '{name}'.{hint}")


@contextmanager
def unless_deleted() -> Generator[None]:
    """Ignore `UNKNOWN_RUN`, for reading a run that may have been deleted since it was listed."""
    try:
        yield
    except BadInput as error:
        if error.code != "UNKNOWN_RUN":
            raise


def _complete(db: Tables, txn: lmdb.Transaction) -> Indexes | None:
    """The indexes, if they cover every run."""
    if db.indexes and txn.stat(db.indexes.order)["entries"] == txn.stat(db.rows)["entries"]:
        return db.indexes
    return None


def _rows(db: Tables, txn: lmdb.Transaction, holding: bytes = b"") -> list[codec.Row]:
    """The rows whose encoding contains `holding`, newest first. The others are not even decoded."""
    rows = (codec.unpack(value, codec.Row) for _, value in txn.cursor(db.rows) if holding in bytes(value))
    return sorted(rows, key=lambda row: -row.order)


def _shown(row: codec.Row, host: str | None) -> Snapshot:
    return named(row.snapshot if row.host == host else without_host(row.snapshot), row.name)
