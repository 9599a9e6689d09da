"""Undoes what a confined command did to the protected files that no mount can protect. This blocks.

A mount keeps an existing file read-only. It cannot stop a command from creating one that is absent, or from
replacing a symlink. So each command in the user's checkout leaves a record of those in `.callboard/guards`
while it runs, and whoever reads the settings undoes its changes first, even if the host was killed.
"""

import fcntl
import itertools
import os
import secrets
import shutil
import signal
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote, unquote

from ...protocol.errors import BadInput
from ..files.protected import DEFAULT_ROOT, PROTECTED_NAMES
from .mounts import PRIVATE, Mount

Expected: TypeAlias = Mapping[str, str]
"""The expected state of each path: a symlink's target, or "" if the path must not exist."""

_NAMES = sorted({*PROTECTED_NAMES, *map(os.path.dirname, PROTECTED_NAMES)} - {"", ".git"})
_RECORDS = f"{DEFAULT_ROOT}/guards"
# Run by the watchdog if the host dies. If the command is gone and created nothing, it removes the record, so
# that a file which the user writes later is not blamed on the command.
_DISCARD = """
record=$1; shift; sleep 0.02
grep -qsF "${record##*/}" /proc/[0-9]*/mountinfo && exit
for path; do [ -e "$path" ] || [ -L "$path" ] && exit; done
rm -r "$record"
"""


class TamperGuard:
    """Guards the protected paths during one command.

    In a worktree it writes no record, since `merge` leaves protected files out.
    """

    def __init__(self, folder: Path, *, recorded: bool) -> None:
        self._token = secrets.token_hex(8)
        self._folder = folder
        self._expected = dict(_unmountable(folder))
        self._record = folder / _RECORDS / self._token
        self._lock = self._write_record() if recorded else None

    def _write_record(self) -> int:
        """Record the expected state as empty folders, which git ignores. Return the record's lock."""
        while True:
            # Retry, since another command that is ending may remove the empty parent folders.
            with suppress(FileNotFoundError):
                draft = self._record.with_suffix(".new")
                draft.mkdir(parents=True)
                break
        draft.chmod(stat.S_ISVTX | stat.S_IRWXU)
        lock = os.open(draft, os.O_RDONLY)
        with suppress(OSError):  # Some network file systems have no such lock.
            fcntl.flock(lock, fcntl.LOCK_EX)
        for name, link in self._expected.items():
            (draft / f"{quote(name, '')}={quote(link, '')}").mkdir()
        draft.rename(self._record)
        return lock

    @property
    def mounts(self) -> dict[Path, Mount]:
        """The guard's mounts. One is a marker by which `_kill_marked` finds the command's processes."""
        mounts = {PRIVATE / self._token: Mount("hide")}
        if self._lock is not None:
            mounts[Path(os.path.realpath(self._folder / DEFAULT_ROOT))] = Mount("hide")
        return mounts

    @property
    def if_host_dies(self) -> tuple[str, ...]:
        if self._lock is None:
            return ()
        paths = (str(self._folder / name) for name in self._expected)
        return ("/bin/sh", "-c", _DISCARD, "sh", str(self._record), *paths)

    def close(self) -> list[str]:
        """End the processes that left the command's group, undo its changes, and say what was undone."""
        try:
            _kill_marked(self._token)
            notes = list(_restore(self._folder, self._expected))
            if self._lock is not None:
                _remove(self._record)
            return notes
        finally:
            if self._lock is not None:
                os.close(self._lock)


def undo_tampering(workspace: Path) -> list[str]:
    """Undo what commands did to protected files, and say what was undone. Call it before reading settings."""
    notes: list[str] = []
    for record in (workspace / _RECORDS).glob("[0-9a-f]" * 16):
        # Its command may end at any moment, and has then undone its own changes.
        with suppress(FileNotFoundError):
            # Real records have the sticky bit. Git cannot set that, so a branch cannot forge one.
            if not record.lstat().st_mode & stat.S_ISVTX:
                continue
            over = not _is_locked(record)
            if over:
                _kill_marked(record.name)
            pairs = (name.partition("=") for name in os.listdir(record))
            expected = {unquote(name): unquote(link) for name, _, link in pairs}
            # It may also name the missing target of a protected link.
            known = {*_NAMES, *(_target(workspace, name) for name in _NAMES)}
            notes += _restore(workspace, {name: link for name, link in expected.items() if name in known})
            if over:
                _remove(record)
    return notes


def _unmountable(folder: Path) -> Iterator[tuple[str, str]]:
    for name in _NAMES:
        if (folder / name).is_symlink():
            yield name, os.readlink(folder / name)
        if name in PROTECTED_NAMES and not os.path.exists(folder / name):
            yield _target(folder, name), ""


def _target(folder: Path, name: str) -> str:
    path = folder / name
    return os.path.relpath(os.path.realpath(path), os.path.realpath(folder)) if path.is_symlink() else name


def _restore(folder: Path, expected: Expected) -> Iterator[str]:
    for name, link in sorted(expected.items()):
        path = folder / name
        try:
            if link and path.is_symlink() and os.readlink(path) == link:
                continue
            if os.path.lexists(path):
                names = (f"{name}.refused{f'.{count}' if count else ''}" for count in itertools.count())
                aside = next(each for each in names if not os.path.lexists(folder / each))
                path.rename(folder / aside)
                yield f"{name} was renamed to {aside}: it appeared while an agent's command was running."
            if link:
                path.symlink_to(link)
        except (FileNotFoundError, FileExistsError):
            continue  # Another command's guard was quicker.
        except OSError as error:
            message = f"A command wrote {path}, which cannot be set aside ({error.strerror}). Remove it."
            raise BadInput("SETTINGS_TAMPERED", message) from None


def _is_locked(record: Path) -> bool:
    lock = os.open(record, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(lock)
    return False


def _remove(record: Path) -> None:
    shutil.rmtree(record, ignore_errors=True)
    with suppress(OSError):
        record.parent.rmdir()
        # It is empty only if the data root is elsewhere.
        record.parent.parent.rmdir()


def _kill_marked(token: str) -> None:
    """Kill the processes that have the marker mount. They may fork meanwhile, so repeat, up to a limit."""
    for _ in range(100):
        marked = list(_marked(token))
        if not marked:
            return
        for pid in marked:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _marked(token: str) -> Iterator[int]:
    with suppress(OSError):
        ours = os.readlink("/proc/self/ns/mnt")
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if (
                    os.readlink(f"/proc/{pid}/ns/mnt") != ours
                    and token.encode() in Path(f"/proc/{pid}/mountinfo").read_bytes()
                ):
                    yield int(pid)
