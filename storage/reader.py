"""Reading a data root, from any thread or process, with or without a live host. Never writes."""

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from ..protocol.errors import BadInput, suggest
from ..protocol.events import Record
from ..protocol.fold import RunState, fold, lose_host
from ..protocol.launch import Launch
from ..protocol.questions import Question
from ..protocol.snapshot import Snapshot, full_snapshot, without_host
from ..protocol.turns import Entry
from . import codec
from .environment import NoStore, Tables, damaged, storage_errors, tables
from .lock import live_host

_PAGE_BYTES = 1 << 20
_FOLLOW_SECONDS = 0.05


class Reader:
    """No transaction stays open between calls or while an iterator waits, so none pins old pages."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def runs(self) -> list[Snapshot]:
        """Brief snapshots, newest first."""
        try:
            with self._reading() as (db, txn):
                rows = [codec.unpack(value, codec.Row) for _, value in txn.cursor(db.rows)]
                host = live_host(self.root)
        except NoStore:
            return []
        rows.sort(key=lambda row: -row.order)
        return [row.snapshot if row.host == host else without_host(row.snapshot) for row in rows]

    def find(self, name: str) -> str:
        """The id that `name` stands for: a whole id, a unique prefix (`run-` is optional), or `last`."""
        if name == "last":
            found = [run.run_id for run in self.runs()[:1]]
        else:
            found = self._ids_starting(name) or self._ids_starting(f"run-{name}")
        if len(found) == 1:
            return found[0]
        if found:
            raise BadInput("AMBIGUOUS_RUN", f"'{name}' matches several runs: {', '.join(found[:5])}.")
        raise BadInput(
            "UNKNOWN_RUN", f"There is no run '{name}' in {self.root}. `callboard runs` lists them."
        )

    def _ids_starting(self, prefix: str) -> list[str]:
        if not (0 < len(prefix) < 100 and prefix.isascii()):
            return []
        try:
            with self._reading() as (db, txn):
                return [bytes(key).decode() for key, _ in _scan(txn.cursor(db.rows), prefix.encode())]
        except NoStore:
            return []

    def run_of_key(self, key: str) -> str | None:
        with self._reading() as (db, txn):
            found = txn.get(codec.start_key(key), db=db.meta)
        return bytes(found).decode() if found else None

    def questions(self) -> list[Question]:
        """Those that are open, oldest first."""
        states = (self.state(run.run_id) for run in self.runs() if run.open_questions)
        found = [question for state in states for question in state.questions.values()]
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
        row = self._row(run_id)
        return row.snapshot if row.host == live_host(self.root) else without_host(row.snapshot)

    def _row(self, run_id: str) -> codec.Row:
        with self._reading() as (db, txn):
            return codec.unpack(txn.get(run_id.encode(), b"", db=db.rows), codec.Row)

    def launch(self, run_id: str) -> Launch:
        with self._reading() as (db, txn):
            return codec.unpack(txn.get(run_id.encode(), b"", db=db.launches), Launch)

    def records(self, run_id: str, start: int = 0) -> Iterator[Record]:
        """The stream from `start`, which is 0 or where an earlier iteration ended."""
        while page := self._page(run_id, start):
            yield from page
            start = page[-1].seq + 1

    def _page(self, run_id: str, start: int) -> list[Record]:
        page: list[Record] = []
        size = 0
        with self._reading() as (db, txn):
            for _, value in _scan(
                txn.cursor(db.events), f"{run_id}/".encode(), codec.events_key(run_id, start)
            ):
                records = codec.unpack(value, list[Record])
                if records[0].seq != start + len(page):
                    raise damaged(self.root, f"event {start + len(page)} of {run_id} is missing")
                page += records
                size += len(value)
                if size > _PAGE_BYTES:
                    break
        if not page and not start:
            raise damaged(self.root, f"{run_id} has no events")
        return page

    def follow(self, run_id: str) -> Iterator[Record]:
        """The stream from its start, then as it grows, until the run ends or loses its host."""
        start = 0
        while True:
            going = self.is_live(run_id) and self.brief(run_id).status in ("running", "paused")
            for record in self.records(run_id, start):
                start = record.seq + 1
                yield record
            if not going:
                return
            time.sleep(_FOLLOW_SECONDS)

    def state(self, run_id: str) -> RunState:
        # Asked first: a host that ends during the fold leaves its own last word in the stream.
        live = self.is_live(run_id)
        state = fold(self.records(run_id))
        if not live:
            lose_host(state)
        return state

    def snapshot(self, run_id: str) -> Snapshot:
        return full_snapshot(self.state(run_id))

    def conversation(self, run_id: str, task_id: str) -> list[Entry]:
        with self._reading() as (db, txn):
            found = _scan(txn.cursor(db.lines), codec.lines_prefix(run_id, task_id))
            return [codec.unpack(value, Entry) for _, value in found]

    @contextmanager
    def _reading(self) -> Generator[tuple[Tables, lmdb.Transaction]]:
        with storage_errors(self.root), tables(self.root) as db, db.env.begin() as txn:
            yield db, txn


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


def _scan(cursor: lmdb.Cursor, prefix: bytes, start: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
    if cursor.set_range(start or prefix):
        for key, value in cursor:
            if not bytes(key).startswith(prefix):
                return
            yield bytes(key), bytes(value)
