"""The one writer of a data root."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
from msgspec.structs import replace

from ..protocol.events import QuestionAsked
from ..protocol.launch import Launch
from ..protocol.limits import MIB
from ..protocol.messages import Append
from ..protocol.provider_keys import without_keys
from ..protocol.retention import DropNotice, Erase, Hide, Removal, SetName, Upkeep
from ..protocol.values import clip, well_formed
from ..protocol.views.notices import Notice, noteworthy, verdict_of
from ..protocol.views.snapshot import Snapshot, named
from . import codec, long_texts
from .environment import FORMAT, file_id, storage_errors, tables, unknown_run
from .lock import RootLock

# The most values that one transaction deletes, since live runs' commits wait behind it.
_MOST_ERASED = 200
# LMDB needs room even to delete, so runs may not fill the whole map.
_RESERVE_MB = 16
_SWEEP_SECONDS = 1
_MOST_NOTICE_CHARS = 10_000
_GITIGNORE = "# Callboard's data. Only workflows/ is meant for version control.\n/*\n!/workflows/\n"


class Writer:
    """Owns the root from construction to `close`. One thread at a time may use it."""

    def __init__(
        self, root: Path, max_store_mb: int, wait_seconds: float = 0, workspace: Path | None = None
    ) -> None:
        self.root = root
        self._limit = max_store_mb * MIB
        self._rows: dict[str, codec.Row] = {}
        self._first_runs: dict[str, str] = {}
        """By run, the first run of its chain, which holds its long texts."""
        self._webhooks: dict[str, tuple[tuple[str, ...], bool]] = {}
        """By run, its `notify`, and whether the host's approver takes its approvals."""
        self.on_notices: Callable[[Sequence[Notice]], None] = lambda _: None
        """Called with new notices, once they are on the disk."""
        self._swept = time.monotonic()
        with ExitStack() as stack, storage_errors(root):
            root.mkdir(parents=True, exist_ok=True)
            self._lock = RootLock(root, wait_seconds)
            stack.callback(self._lock.release)
            self._tables = stack.enter_context(tables(root, max_store_mb + _RESERVE_MB))
            self._tables.workspace = workspace
            assert self._tables.indexes
            self._indexes = self._tables.indexes
            self._page_bytes = self._tables.env.stat()["psize"]
            self._build_indexes()
            ignore = root / ".gitignore"
            if not ignore.exists() or not ignore.stat().st_size:
                ignore.write_text(_GITIGNORE)
            self._held = stack.pop_all()

    def commit(self, appends: Sequence[Append]) -> None:
        """Write all of these in one transaction, and return once it is on the disk."""
        db, notices = self._tables, list[Notice]()
        with self._writing() as txn:
            for append in appends:
                run_id = append.row.run_id
                if append.launch:
                    self._webhooks.pop(run_id, None)
                    txn.put(run_id.encode(), self._packed(append.launch), db=db.launches)
                    if append.launch.key is not None:
                        txn.put(codec.start_key(append.launch.key), run_id.encode(), db=db.meta)
                keep = partial(self._keep_text, txn, run_id)
                # Store many events as one value: each put releases the GIL, and waits to get it back.
                for batch in long_texts.batches_of(append.records, keep):
                    txn.put(codec.events_key(run_id, batch[0].seq), codec.pack(batch), db=db.events)
                for line in append.lines:
                    key = codec.line_key(run_id, line.task_id, line.index)
                    txn.put(key, codec.pack(long_texts.shortened(line.entry, keep)), db=db.lines)
                notices += self._notices(txn, append)
            for notice in notices:
                txn.put(codec.notice_key(notice), codec.pack_notice(notice), db=db.meta)
            for run_id, snapshot in {append.row.run_id: append.row for append in appends}.items():
                row = replace(self._row_of(txn, snapshot), snapshot=snapshot, host=self._lock.host)
                txn.put(run_id.encode(), codec.pack(row), db=db.rows)
                if snapshot.ended_at:
                    del self._rows[run_id]
                    self._first_runs.pop(run_id, None)
                    self._webhooks.pop(run_id, None)
            self._keep_reserve(txn)
        if notices:
            self.on_notices(notices)

    def _notices(self, txn: lmdb.Transaction, append: Append) -> Iterator[Notice]:
        run_id = append.row.run_id
        for record in noteworthy(append.records, append.row):
            if run_id not in self._webhooks:
                launch = codec.unpack(txn.get(run_id.encode(), b"", db=self._tables.launches), Launch)
                self._webhooks[run_id] = launch.options.notify, launch.approvals_by == "approver"
            urls, has_approver = self._webhooks[run_id]
            question = record.fact if isinstance(record.fact, QuestionAsked) else None
            if urls and not (question and question.kind != "ask" and has_approver):
                run = named(append.row, self._row_of(txn, append.row).name)
                # An approval's details may be whole files, and are not for a webhook.
                if question:
                    text = clip(question.text, _MOST_NOTICE_CHARS)
                    question = replace(question, text=text, arguments=None, source=None)
                notice = without_keys(
                    Notice("", record.seq, record.time, run, question, verdict_of(record, run))
                )
                yield from (replace(notice, url=url) for url in urls)

    def _keep_text(self, txn: lmdb.Transaction, run_id: str, piece: bytes) -> bytes:
        db = self._tables
        if run_id not in self._first_runs:
            launch = codec.unpack(txn.get(run_id.encode(), b"", db=db.launches), Launch)
            self._first_runs[run_id] = (*launch.ancestors, run_id)[0]
            txn.put(b"format", b"%d" % FORMAT, db=db.meta)
        return long_texts.keep(txn, db, self._first_runs[run_id], piece)

    def _packed(self, launch: Launch) -> bytes:
        site = codec.StoredLocation(
            well_formed(str(self.root)), file_id(self.root), file_id(Path(launch.workspace))
        )
        return codec.pack_launch(launch, site)

    def _keep_reserve(self, txn: lmdb.Transaction) -> None:
        db = self._tables
        if db.env.info()["last_pgno"] * self._page_bytes + _RESERVE_MB * MIB > self._limit:
            stats = [
                txn.stat(each)
                for each in (db.meta, db.rows, db.launches, db.events, db.lines, *self._indexes)
            ]
            pages = sum(each["branch_pages"] + each["leaf_pages"] + each["overflow_pages"] for each in stats)
            if pages * self._page_bytes > self._limit:
                raise lmdb.MapFullError("only the reserve is left")

    def _row_of(self, txn: lmdb.Transaction, run: Snapshot) -> codec.Row:
        """Get or create the run's row. A new run inherits the name of the run that it resumes."""
        if not (row := self._rows.get(run.run_id) or self._stored(txn, run.run_id)):
            order = int(bytes(txn.get(b"runs", b"0", db=self._tables.meta))) + 1
            txn.put(b"runs", b"%d" % order, db=self._tables.meta)
            before = self._stored(txn, run.resumed_from_run_id) if run.resumed_from_run_id else None
            row = codec.Row(run, self._lock.host, order, before.name if before else None)
            self._index(txn, row)
        self._rows[run.run_id] = row
        return row

    def _stored(self, txn: lmdb.Transaction, run_id: str) -> codec.Row | None:
        found = txn.get(run_id.encode(), db=self._tables.rows)
        return codec.unpack(found, codec.Row) if found else None

    def _entries(self, row: codec.Row) -> Iterator[tuple[Any, bytes, bytes]]:
        """The table, key and value of each of the row's index entries."""
        run, id = row.snapshot, row.snapshot.run_id.encode()
        yield self._indexes.order, codec.order_key(row), b""
        if row.name:
            yield self._indexes.lookups, codec.name_prefix(row.name) + id, id
        if run.resumed_from_run_id:
            yield self._indexes.lookups, codec.successor_key(run.resumed_from_run_id), id

    def _index(self, txn: lmdb.Transaction, row: codec.Row) -> None:
        for table, key, value in self._entries(row):
            txn.put(key, value, db=table)

    def _take_row(self, txn: lmdb.Transaction, run_id: str) -> codec.Row:
        """Delete the run's row and its index entries, and return the row."""
        if not (row := self._stored(txn, run_id)):
            raise unknown_run(self.root, run_id)
        for table, key, _ in self._entries(row):
            txn.delete(key, db=table)
        txn.delete(run_id.encode(), db=self._tables.rows)
        self._rows.pop(run_id, None)
        return row

    def _build_indexes(self) -> None:
        db = self._tables
        with db.env.begin() as txn:
            if txn.stat(self._indexes.order)["entries"] == txn.stat(db.rows)["entries"]:
                return
        with self._writing() as txn:
            txn.drop(self._indexes.order, delete=False)
            txn.drop(self._indexes.lookups, delete=False)
            for _, value in txn.cursor(db.rows):
                self._index(txn, codec.unpack(value, codec.Row))

    def tidy(self, job: Upkeep) -> bool:
        """Do one transaction of a maintenance job, and return whether the job is finished."""
        with self._writing() as txn:
            match job:
                case SetName(run_id, name):
                    row = replace(self._take_row(txn, run_id), name=name)
                    txn.put(run_id.encode(), codec.pack(row), db=self._tables.rows)
                    self._index(txn, row)
                case Hide(removals):
                    for removal in removals:
                        self._hide(txn, removal)
                case DropNotice(key):
                    txn.delete(key, db=self._tables.meta)
                case Erase(run_ids):
                    return self._erase(txn, run_ids)
        return True

    def _hide(self, txn: lmdb.Transaction, removal: Removal) -> None:
        db, id = self._tables, removal.run_id.encode()
        self._take_row(txn, removal.run_id)
        launch = codec.unpack(txn.get(id, b"", db=db.launches), Launch)
        if launch.key is not None:
            txn.delete(codec.start_key(launch.key), db=db.meta)
        txn.delete(id, db=db.launches)
        txn.put(id, codec.pack(removal), db=self._indexes.removals)

    def _erase(self, txn: lmdb.Transaction, run_ids: Sequence[str]) -> bool:
        db, left = self._tables, _MOST_ERASED
        for id in map(str.encode, run_ids):
            if txn.get(id, db=self._indexes.removals) is None:
                continue
            for table in (db.events, db.lines):
                cursor = txn.cursor(table)
                cursor.set_range(id + b"/")
                while bytes(cursor.key()).startswith(id + b"/"):
                    if not left:
                        return False
                    cursor.delete()
                    left -= 1
            txn.delete(id, db=self._indexes.removals)
        return True

    @contextmanager
    def _writing(self) -> Generator[lmdb.Transaction]:
        try:
            with storage_errors(self.root), tables(self.root) as db:
                if (now := time.monotonic()) - self._swept >= _SWEEP_SECONDS:
                    # Clear the slots of killed readers, which keep LMDB from reusing freed pages.
                    db.env.reader_check()
                    self._swept = now
                with db.env.begin(write=True) as txn:
                    yield txn
        except BaseException:
            # The cached rows may hold what was just rolled back.
            self._rows.clear()
            self._first_runs.clear()
            self._webhooks.clear()
            raise

    def close(self) -> None:
        self._held.close()
