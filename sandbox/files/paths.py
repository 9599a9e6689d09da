"""Confines paths to a workspace, and reads and writes the files there. Everything here blocks."""

import errno
import os
import stat
import sys
import threading
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import cached_property

from ...protocol.errors import Refusal
from ...protocol.limits import MAX_FILE_BYTES, MIB
from ...protocol.turns import Access
from ...protocol.values import clip, well_formed
from ..processes import process_locks
from .long_outputs import output_file
from .protected import PROTECTED_NAMES, protected_name
from .secret_files import ClosedFiles, closed_files

_MAX_PATH_CHARS = 4096
_MAX_LINKS = 40
_DEFAULT_ROOT = ".callboard"
# Writers of one file share a lock, whichever child they work for.
_WRITE_LOCKS = tuple(threading.Lock() for _ in range(64))


class Bounds:
    """Resolves an agent's paths and checks them against its `Access`. Checkout paths map to its worktree."""

    def __init__(self, access: Access) -> None:
        self.top = os.path.realpath(access.workspace)
        root = _folded(os.path.realpath(os.path.join(self.top, access.data_root)))
        # A worktree lies inside the data root, which must not hide it from itself.
        self._hidden = () if _within(_folded(self.top), root) else (f"{root}/",)
        self._access = access
        self._scopes = access.write_scopes
        self._view = view = access.worktree
        self.project = self.top
        """The workspace's path as an agent sees it, which for a worktree is the checkout's."""
        self._borrowed: tuple[str, ...] = ()
        if view:
            self.project = os.path.normpath(os.path.join(view.checkout, os.path.relpath(self.top, view.path)))
            self._borrowed = tuple(os.path.join(view.checkout, name, "") for name in view.borrowed)
        self._inside = os.path.join(self.top, "")

    @cached_property
    def closed(self) -> ClosedFiles:
        return closed_files(self._access)

    def holds(self, real: str) -> bool:
        return self._reaches(real) and not _folded(f"{real}/").startswith(self._hidden)

    def follow(self, path: str) -> str:
        """`os.path.realpath` from the workspace, as a command that sees the worktree would find it."""
        if not (view := self._view):
            return os.path.realpath(os.path.join(self.top, path))
        here, links = "/", 0
        pending = os.path.join(self.project, path).split("/")[::-1]
        while pending:
            here = os.path.normpath(os.path.join(here, pending.pop()))
            if here == view.path:
                here = view.checkout
            elif os.path.islink(stored := self._stored_at(here)):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                pending += os.path.join(os.path.dirname(here), os.readlink(stored)).split("/")[::-1]
                here = "/"
        return self._stored_at(here)

    def resolve(self, path: str) -> str:
        """Give the real path, which need not exist, or refuse it."""
        if "\0" in path or len(path) > _MAX_PATH_CHARS or path != well_formed(path):
            raise Refusal("BAD_PATH", f"{clip(path, 200)!r} is not a valid path.")
        with refusing(path):
            # `realpath` stops silently at a symlink loop, so check that the result is fully resolved.
            real = self.follow(path)
            if os.path.realpath(real) != real or os.path.islink(real):
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        self.refuse_outside(real, path)
        return real

    def refuse_outside(self, real: str, path: str) -> None:
        if not self._reaches(real):
            raise Refusal("PATH_OUTSIDE_WORKSPACE", f"'{path}' leads outside the workspace, {self.project}.")
        if not self.holds(real):
            raise Refusal("PATH_HIDDEN", f"'{path}' is in Callboard's data root, which tools cannot reach.")

    def resolve_for_reading(self, path: str) -> str:
        """As `resolve`, for content that an agent is shown."""
        real = self.resolve(path)
        self.refuse_closed(real, path)
        return real

    def refuse_closed(self, real: str, path: str) -> None:
        end = "/" if os.path.isdir(real) else ""
        for each in {real, self._as_written(path)}:
            if reason := self.closed.why_unreadable(each + end):
                raise Refusal("PATH_CLOSED", f"'{path}' is closed to agents: {reason}")

    def resolve_for_writing(self, path: str) -> str:
        real = self.resolve(path)
        if self._is_borrowed(real):
            raise Refusal(
                "PATH_PROTECTED",
                f"'{path}' cannot be written: a worktree borrows that dependency folder from the checkout.",
            )
        if name := self._protected(path, real):
            raise Refusal(
                "PATH_PROTECTED",
                f"'{path}' cannot be written: a change to {name} could widen what later runs may do.",
            )
        for each in {real, self._as_written(path)}:
            if reason := self.closed.why_unwritable(each):
                raise Refusal("PATH_CLOSED", f"'{path}' cannot be written: {reason}")
        if self._scopes is not None and not any(self._in_scope(real, each) for each in self._scopes):
            raise Refusal(
                "PATH_OUTSIDE_SCOPES",
                f"'{path}' leads outside what this task may change: {', '.join(self._scopes) or 'nothing'}.",
            )
        return real

    def _in_scope(self, real: str, scope: str) -> bool:
        # Compare by name, as overlapping scopes are: a scope that is a symlink does not grant its target.
        return _within(_folded(real), _folded(os.path.normpath(os.path.join(self.top, scope))))

    def relative(self, real: str) -> str:
        return real[len(self.project if self._is_borrowed(real) else self.top) :].lstrip("/")

    def _protected(self, path: str, real: str) -> str | None:
        if _DEFAULT_ROOT in self.relative(real).casefold().split("/"):
            return _DEFAULT_ROOT
        for name in (*PROTECTED_NAMES, _DEFAULT_ROOT):
            with suppress(OSError):
                if _within(real, self.follow(name)):
                    return name
        written = self._as_written(path)
        names = (self.relative(each) for each in (real, written) if self._reaches(each))
        return next(filter(None, map(protected_name, names)), None)

    def _reaches(self, real: str) -> bool:
        return f"{real}/".startswith(self._inside) or (
            self._is_borrowed(real) and _within(real, self.project)
        )

    def _is_borrowed(self, real: str) -> bool:
        return f"{real}/".startswith(self._borrowed) and not _within(real, self.top)

    def _as_written(self, path: str) -> str:
        """The absolute path with no symlink followed, so that a link named `.env` is still refused."""
        return self._stored_at(os.path.normpath(os.path.join(self.project, path)))

    def _stored_at(self, named: str) -> str:
        view = self._view
        if (
            not view
            or not _within(named, view.checkout)
            or _within(named, view.path)
            or self._is_borrowed(named)
        ):
            return named
        return view.path + named[len(view.checkout) :]


def read_text(path: str, access: Access) -> str:
    """Read a text file of the workspace, without its BOM and with LF for CRLF."""
    return as_lines(read_bytes(output_file(access, path) or Bounds(access).resolve_for_reading(path), path))


def as_lines(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def read_bytes(real: str, path: str) -> bytes:
    """Read the text file at `real`, which refusals call `path`."""
    return text_only(read_any(real, path), path)


def read_any(real: str, path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    with refusing(path):
        _refuse_irregular(os.stat(real), path)
        # The flags guard against a symlink or pipe that replaced the file since the `stat`.
        with open(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            status = os.fstat(file.fileno())
            _refuse_irregular(status, path)
            refuse_oversize_file(status.st_size, path, limit)
            return file.read(status.st_size)


def text_only(data: bytes, path: str) -> bytes:
    refuse_oversize_file(len(data), path)
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise Refusal(
            "BINARY_FILE", f"'{path}' starts with a UTF-16 byte order mark, so it is not UTF-8 text."
        )
    if b"\0" in data:
        raise Refusal("BINARY_FILE", f"'{path}' holds NUL bytes, so it is not UTF-8 text.")
    return data


@contextmanager
def writing(path: str, bounds: Bounds) -> Generator[str]:
    """Give the real path of a file that may be written. No other tool writes it until the block ends."""
    real = bounds.resolve_for_writing(path)
    if path.endswith("/"):
        raise Refusal("NOT_A_FILE", f"'{path}' names a folder, not a file.")
    with _lock_of(real), process_locks.held(f"file {_folded(real)}"):
        yield real


def refuse_oversize_file(size: int, path: str, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise Refusal(
            "FILE_TOO_LARGE",
            f"'{path}' at {size:,} bytes is over the limit of {limit // MIB} MiB for a whole file. "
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


def replace_file(real: str, path: str, data: bytes) -> None:
    """Create or replace a file, and any folders above it, inside `writing`."""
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
            # Check explicitly, since a rename would replace a read-only file.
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
