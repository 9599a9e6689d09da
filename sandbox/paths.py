"""Confines paths to a workspace, and reads and writes the files there. Everything here blocks."""

import errno
import os
import stat
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from ..protocol.errors import Refusal
from ..protocol.limits import MAX_FILE_BYTES, MIB
from ..protocol.turns import Access
from ..protocol.values import clip, well_formed
from .outputs import output_file
from .protected import PROTECTED_NAMES

_MAX_PATH_CHARS = 4096
# Writers of one file share a lock, whichever child they work for.
_WRITE_LOCKS = tuple(threading.Lock() for _ in range(64))


class Bounds:
    """The real paths that an `Access` reaches."""

    def __init__(self, access: Access) -> None:
        self.top = os.path.realpath(access.workspace)
        hidden = (_folded(os.path.realpath(os.path.join(self.top, folder))) for folder in access.hidden)
        self._hidden = [folder for folder in hidden if not _within(_folded(self.top), folder)]
        self._scopes = access.write_scopes

    def holds(self, real: str) -> bool:
        return _within(real, self.top) and not any(_within(_folded(real), each) for each in self._hidden)

    def resolve(self, path: str) -> str:
        """Give the real path, which need not exist, or refuse it."""
        if "\0" in path or len(path) > _MAX_PATH_CHARS or path != well_formed(path):
            raise Refusal("BAD_PATH", f"{clip(path, 200)!r} is not a valid path.")
        with refusing(path):
            # At a symlink loop, `realpath` leaves the rest unresolved, so ask until it has no more to say.
            real = os.path.realpath(os.path.join(self.top, path))
            if os.path.realpath(real) != real or os.path.islink(real):
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if not _within(real, self.top):
            raise Refusal("PATH_OUTSIDE_WORKSPACE", f"'{path}' leads outside the workspace, {self.top}.")
        if not self.holds(real):
            raise Refusal("PATH_HIDDEN", f"'{path}' is in Callboard's data root, which tools cannot reach.")
        return real

    def resolve_for_writing(self, path: str) -> str:
        real = self.resolve(path)
        parts = {part.casefold() for part in PurePath(self.relative(real)).parts}
        for name in PROTECTED_NAMES:
            if name in parts or _within(real, os.path.realpath(os.path.join(self.top, name))):
                raise Refusal(
                    "PATH_PROTECTED",
                    f"'{path}' cannot be written: a change to {name} could widen what later runs may do.",
                )
        if self._scopes is not None and not any(self._in_scope(real, each) for each in self._scopes):
            raise Refusal(
                "PATH_OUTSIDE_SCOPES",
                f"'{path}' leads outside what this task may change: {', '.join(self._scopes) or 'nothing'}.",
            )
        return real

    def _in_scope(self, real: str, scope: str) -> bool:
        # By name, as overlaps are judged: a scope that is a link does not grant its target.
        return _within(_folded(real), _folded(os.path.normpath(os.path.join(self.top, scope))))

    def relative(self, real: str) -> str:
        return real[len(self.top) :].lstrip("/")


def read_text(path: str, access: Access) -> str:
    """Read a text file of the workspace, without its BOM and with LF for CRLF."""
    return as_lines(read_bytes(output_file(access, path) or Bounds(access).resolve(path), path))


def as_lines(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def read_bytes(real: str, path: str) -> bytes:
    """Read the text file at `real`, which refusals call `path`."""
    with refusing(path):
        _refuse_irregular(os.stat(real), path)
        # The flags matter only if something else took the file's place just now.
        with open(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            status = os.fstat(file.fileno())
            _refuse_irregular(status, path)
            refuse_oversize_file(status.st_size, path)
            data = file.read(status.st_size)
    if b"\0" in data:
        raise Refusal("BINARY_FILE", f"'{path}' holds NUL bytes, so it is not UTF-8 text.")
    return data


def write_bytes(path: str, data: bytes, access: Access) -> None:
    """Create or replace a file, and any folders above it."""
    real = Bounds(access).resolve_for_writing(path)
    if path.endswith("/"):
        raise Refusal("NOT_A_FILE", f"'{path}' names a folder, not a file.")
    with _lock_of(real):
        _replace(real, path, data)


def change_bytes(path: str, change: Callable[[bytes], bytes], access: Access) -> None:
    """Replace a file with `change` of its content. No other write comes in between."""
    real = Bounds(access).resolve_for_writing(path)
    with _lock_of(real):
        _replace(real, path, change(read_bytes(real, path)))


def refuse_oversize_file(size: int, path: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(
            "FILE_TOO_LARGE",
            f"'{path}' at {size:,} bytes is over the limit of {MAX_FILE_BYTES // MIB} MiB for a whole file. "
            "A shell command can work on part of it.",
        )


@contextmanager
def refusing(path: str) -> Generator[None]:
    """Turn what the system says about `path` into a refusal."""
    try:
        yield
    except FileNotFoundError:
        raise Refusal("FILE_NOT_FOUND", f"'{path}' does not exist.") from None
    except OSError as error:
        raise Refusal("FILE_ERROR", f"'{path}' cannot be used: {error.strerror}.") from None


def _replace(real: str, path: str, data: bytes) -> None:
    refuse_oversize_file(len(data), path)
    folder = os.path.dirname(real)
    draft = os.path.join(folder, f".callboard-{os.urandom(8).hex()}.tmp")
    with refusing(path):
        try:
            old = os.stat(real)
        except FileNotFoundError:
            old = None
            os.makedirs(folder, exist_ok=True)
        else:
            _refuse_irregular(old, path)
            # A rename would succeed even so.
            if not os.access(real, os.W_OK):
                raise OSError(errno.EACCES, "the file is read-only")
        try:
            with open(draft, "xb") as file:
                if old:
                    with suppress(OSError):
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, real)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise


def _refuse_irregular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise Refusal("NOT_A_FILE", f"'{path}' is a folder, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise Refusal("NOT_A_FILE", f"'{path}' is a pipe, socket or device, not a regular file.")


def _lock_of(real: str) -> threading.Lock:
    return _WRITE_LOCKS[hash(_folded(real)) % len(_WRITE_LOCKS)]


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _folded(path: str) -> str:
    """On macOS, names that differ only in case are usually one file."""
    return path.casefold() if sys.platform == "darwin" else path
