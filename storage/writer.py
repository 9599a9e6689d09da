"""The one writer of a data root."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import lmdb

from ..protocol.messages import Append
from . import codec
from .environment import storage_errors, tables
from .lock import RootLock

_GITIGNORE = "# Callboard's data. Only workflows/ is meant for version control.\n/*\n!/workflows/\n"


class Writer:
    """Owns the root from construction to `close`. One thread at a time may use it."""

    def __init__(self, root: Path, max_store_mb: int, wait_seconds: float = 0) -> None:
        self.root = root
        with ExitStack() as stack, storage_errors(root):
            root.mkdir(parents=True, exist_ok=True)
            self._lock = RootLock(root, wait_seconds)
            stack.callback(self._lock.release)
            self._tables = stack.enter_context(tables(root, max_store_mb))
            ignore = root / ".gitignore"
            if not ignore.exists() or not ignore.stat().st_size:
                ignore.write_text(_GITIGNORE)
            self._held = stack.pop_all()
        self._orders: dict[str, int] = {}

    def commit(self, appends: Sequence[Append]) -> None:
        """Write all of these in one transaction, and return once it is on the disk."""
        db = self._tables
        with storage_errors(self.root), db.env.begin(write=True) as txn:
            for append in appends:
                run_id = append.row.run_id
                if append.launch:
                    txn.put(run_id.encode(), codec.pack(append.launch), db=db.launches)
                    if append.launch.key is not None:
                        txn.put(codec.start_key(append.launch.key), run_id.encode(), db=db.meta)
                # One value for a whole append: each put gives up the GIL, and waits to get it back.
                if append.records:
                    key = codec.events_key(run_id, append.records[0].seq)
                    txn.put(key, codec.pack(append.records), db=db.events)
                for line in append.lines:
                    key = codec.line_key(run_id, line.task_id, line.index)
                    txn.put(key, codec.pack(line.entry), db=db.lines)
            for run_id, row in {append.row.run_id: append.row for append in appends}.items():
                packed = codec.pack(codec.Row(row, self._lock.host, self._order(txn, run_id)))
                txn.put(run_id.encode(), packed, db=db.rows)
                if row.ended_at:
                    del self._orders[run_id]

    def _order(self, txn: lmdb.Transaction, run_id: str) -> int:
        if run_id not in self._orders:
            if stored := txn.get(run_id.encode(), db=self._tables.rows):
                self._orders[run_id] = codec.unpack(stored, codec.Row).order
            else:
                order = int(bytes(txn.get(b"runs", b"0", db=self._tables.meta))) + 1
                txn.put(b"runs", b"%d" % order, db=self._tables.meta)
                self._orders[run_id] = order
        return self._orders[run_id]

    def close(self) -> None:
        self._held.close()
