"""Opening a root's LMDB environment: its tables, its format version, and sharing it in a process."""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import msgspec

from ..protocol.errors import BadInput, StorageError
from ..protocol.limits import MIB
from .first_write import MAX_READERS, is_half_made, reserve_lock_file
from .mapped_pages import MappedPages

FORMAT = 2
"""The newest. A store has format 1 until it gets its first long text."""
_TABLES = (b"meta", b"rows", b"launches", b"events", b"lines")


class Indexes(NamedTuple):
    """The tables that a store may lack until a writer has opened it."""

    order: Any
    lookups: Any
    removals: Any


class Tables:
    """An open environment. See docs/storage.md for the keys and values."""

    def __init__(self, root: Path, map_mb: int | None) -> None:
        self.writable = map_mb is not None
        self.users = 0
        self.pid = os.getpid()
        self.workspace: Path | None = None
        """The host's workspace, if this process is the host."""
        if self.writable:
            (root / "store").mkdir(mode=0o700, exist_ok=True)
        if is_half_made(data_file(root)):
            if not self.writable:
                raise NoStore
            os.truncate(data_file(root), 0)
        reserve_lock_file(root / "store", writing=self.writable)
        self.env = lmdb.Environment(
            str(root / "store"),
            # A reader's map must cover whatever the writer adds while it reads; a map costs no memory.
            map_size=map_mb * MIB if map_mb else _size(root) + 1024 * MIB,
            readonly=not self.writable,
            create=self.writable,
            max_dbs=16,
            max_readers=MAX_READERS,
            mode=0o700,
            lib_version=0,
        )
        self.id = store_id(root)
        try:
            self._refuse_truncated(root)
            if self.writable:
                self.env.reader_check()
                self._create()
            self._refuse_other_format(root)
            self.meta, self.rows, self.launches, self.events, self.lines = (
                self.env.open_db(name, create=False) for name in _TABLES
            )
            self.pages = MappedPages(self.env, self.meta)
            self.indexes: Indexes | None = None
            with suppress(lmdb.NotFoundError):
                names = (name.encode() for name in Indexes._fields)
                self.indexes = Indexes(*(self.env.open_db(name, create=self.writable) for name in names))
        except BaseException:
            self.env.close()
            raise

    def _refuse_truncated(self, root: Path) -> None:
        # Reading a mapped page past the end of the file would kill the process with SIGBUS.
        if (self.env.info()["last_pgno"] + 1) * self.env.stat()["psize"] > _size(root):
            from lmdb.verify import VerifyError, verify  # pyright: ignore[reportUnknownVariableType]

            # LMDB may leave free pages at the end unwritten, so a short file is not proof enough.
            try:
                intact = not verify(str(root / "store"))
            except VerifyError:
                intact = False
            if not intact:
                raise damaged(root, "its data file is cut short")

    def _create(self) -> None:
        if self.env.stat()["entries"] == 0:
            with self.env.begin(write=True) as txn:
                meta, *_ = [self.env.open_db(name, txn=txn) for name in _TABLES]
                txn.put(b"format", b"1", db=meta)

    def _refuse_other_format(self, root: Path) -> None:
        if self.env.stat()["entries"] == 0:
            raise NoStore
        meta = self.env.open_db(b"meta", create=False)
        with self.env.begin() as txn:
            found = bytes(txn.get(b"format", db=meta) or b"")
        if not found.isdigit():
            raise damaged(root, "it has no format version")
        if int(found) > FORMAT:
            raise StorageError(
                "STORE_TOO_NEW",
                f"The store in {root} has format {int(found)}, and this Callboard reads up to format"
                f" {FORMAT}. Upgrade Callboard, or use another root. Nothing was changed.",
            )


class NoStore(Exception):
    """No host has written to this root yet."""


# py-lmdb refuses to open one environment twice in a process, so readers share the writer's.
_open: dict[Path, Tables] = {}
_changed = threading.Condition()
_forking: set[int] = set()
"""The threads that are about to fork."""
_FORK_WAIT_SECONDS = 5


def _before_fork() -> None:
    """Wait for open transactions to end. Closing one in the child would hang, or end the parent's too."""
    _changed.acquire()
    _forking.add(threading.get_ident())
    _changed.wait_for(lambda: all(map(_idle, _open.values())), _FORK_WAIT_SECONDS)


def _after_fork_in_parent() -> None:
    _forking.discard(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _after_fork_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _forking.clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)


def _idle(shared: Tables) -> bool:
    """Whether no transaction is open. The writer always counts as one user."""
    return shared.users == int(shared.writable)


def _drop_inherited(root: Path) -> None:
    """Close an environment inherited through fork: each read through it would leak an LMDB reader slot."""
    if (shared := _open.get(root)) and shared.pid != os.getpid():
        if not _idle(shared):
            raise StorageError(
                "STORE_UNAVAILABLE",
                f"This process was forked while the store in {root} was in use. Start another process.",
            )
        _open.pop(root).env.close()


def refuse_lost(root: Path) -> None:
    """Raise if the store that this process writes is no longer the one in `root`."""
    if (shared := _open.get(root)) and shared.writable and shared.id != store_id(root):
        raise lost(root)


@contextmanager
def tables(root: Path, map_mb: int | None = None) -> Generator[Tables]:
    """Open the store: to write with `map_mb`, else to read."""
    with _changed:
        _changed.wait_for(lambda: not _forking)
        _drop_inherited(root)
        if (old := _open.get(root)) and not old.writable and old.id != store_id(root):
            _changed.wait_for(lambda: _open.get(root) is not old)
        refuse_lost(root)
        if map_mb:
            _changed.wait_for(lambda: root not in _open)
        elif root not in _open and not _size(root):
            raise NoStore
        if root not in _open:
            with storage_errors(root):
                _open[root] = Tables(root, map_mb)
        shared = _open[root]
        shared.users += 1
    try:
        yield shared
    finally:
        with _changed:
            shared.users -= 1
            if not shared.users and _open.get(root) is shared:
                del _open[root]
                shared.env.close()
            _changed.notify_all()


@contextmanager
def storage_errors(root: Path) -> Generator[None]:
    """Turn what LMDB, the codec and the file system raise into one clear error."""
    try:
        yield
    except lmdb.MapFullError:
        raise StorageError(
            "STORE_FULL",
            f"The store in {root} has reached its size limit. Raise `max_store_mb`, or `callboard prune`.",
        ) from None
    except (
        lmdb.InvalidError,
        lmdb.CorruptedError,
        lmdb.PageNotFoundError,
        lmdb.NotFoundError,
        lmdb.IncompatibleError,
        lmdb.VersionMismatchError,
        lmdb.BadTxnError,
        msgspec.DecodeError,
    ) as error:
        raise damaged(root, str(error)) from None
    except (lmdb.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
        # LMDB reports a write that the disk cut short as an I/O error.
        raise StorageError(
            "STORE_UNAVAILABLE",
            f"Cannot use the data root {root}: {cause}. Check that its disk is not full and that you may"
            " write there. What was recorded before is safe.",
        ) from None


def scan(cursor: lmdb.Cursor, prefix: bytes, start: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
    if cursor.set_range(start or prefix):
        for key, value in cursor:
            if not bytes(key).startswith(prefix):
                return
            yield bytes(key), bytes(value)


def unknown_run(root: Path, name: str) -> BadInput:
    return BadInput("UNKNOWN_RUN", f"There is no run '{name[:200]}' in {root}. `callboard runs` lists them.")


def damaged(root: Path, detail: str) -> StorageError:
    return StorageError(
        "STORE_DAMAGED",
        f"The store in {root} is damaged ({detail}). Restore it from a backup, or use another root."
        " Nothing was changed.",
    )


def lost(root: Path) -> StorageError:
    return StorageError(
        "STORE_REMOVED",
        f"The store in {root} was removed, replaced or moved while it was in use, so its runs were stopped."
        " If the project was moved, resume them in its new place. `git clean -x` removes the data root:"
        f" spare it with `-e {root.name}`, or keep it outside the project with --root.",
    )


def data_file(root: Path) -> Path:
    return root / "store" / "data.mdb"


def store_id(root: Path) -> tuple[int, int] | None:
    return file_id(f"{root}/store/data.mdb")


def file_id(path: Path | str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _size(root: Path) -> int:
    try:
        return data_file(root).stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0
