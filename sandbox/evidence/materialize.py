"""Copies, hashes and compares a workspace's files, with no model and without showing them. It all blocks."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec.structs import replace

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.evidence import Digest
from ...protocol.turns import Access
from ..files.deny_rules import why_tool_denied
from ..files.paths import Bounds
from .checks import digest_of

_CHUNK_BYTES = 1 << 20
_INSIDE = "OUTSIDE_ROOTS", "Name a path in the workspace."
_PATH_REFUSALS = {
    "PATH_OUTSIDE_SCOPES": ("SCOPE_DENIED", "Copy to one of those paths, or replan the work's write scopes."),
    "PATH_PROTECTED": ("PERMISSION_DENIED", "Choose another target."),
    "PATH_CLOSED": ("PERMISSION_DENIED", "Do without this file, or report that it is needed."),
}


class Materialized(Data, frozen=True):
    path: str
    """Relative to the workspace: a copy's target, and otherwise the source."""
    size: int
    sha256: str
    changed: bool


def materialize(
    op: Literal["copy", "hash", "verify"],
    source: str,
    target: str | None,
    access: Access,
    *,
    scopes: tuple[str, ...],
    overwrite: bool,
    expect_sha256: str | None,
    max_bytes: int,
) -> Materialized:
    """Copy, hash or verify a file. A copy writes only in `scopes`; the source must match `expect_sha256`."""
    if op == "copy" and not target:
        raise Refusal("SCHEMA_VIOLATION", "A copy needs a target. Give `to`.")
    if op == "verify" and not (target or expect_sha256):
        raise Refusal("SCHEMA_VIOLATION", "There is nothing to compare with. Give `expect_sha256` or `to`.")
    expected = expect_sha256.strip().lower() if expect_sha256 else None
    if expected is not None and not re.fullmatch("[0-9a-f]{64}", expected):
        raise Refusal("SCHEMA_VIOLATION", "`expect_sha256` must be 64 hexadecimal digits, as `hash` gives.")
    if op == "copy" and access.permissions == "read":
        raise _refusal("PERMISSION_DENIED", "A copy needs the `write` permission. Ask the user for it.")
    if op == "copy" and (reason := why_tool_denied(access.deny, "write")):
        raise _refusal("PERMISSION_DENIED", f"A copy writes a file, and {reason}")

    bounds = Bounds(access)
    real = _resolve(bounds.resolve_for_reading, source)
    digest, mode = _read(real, source, max_bytes)
    if expected and digest.sha256 != expected:
        raise _refusal(
            "SOURCE_HASH_MISMATCH",
            f"'{source}' has the SHA-256 {digest.sha256}, not {expected}. Find out which version is right.",
        )
    changed = False
    if op == "verify" and target:
        other, _ = _read(_resolve(bounds.resolve_for_reading, target), target, max_bytes)
        if other != digest:
            raise _refusal(
                "SOURCE_HASH_MISMATCH",
                f"'{source}' ({digest.sha256}) differs from '{target}' ({other.sha256}). "
                "Copy the right one over the other, with `overwrite`.",
            )
    elif op == "copy" and target:
        _resolve(bounds.resolve_for_writing, target)
        origin, real = (
            real,
            _resolve(Bounds(replace(access, write_scopes=scopes)).resolve_for_writing, target),
        )
        with _refusing(target):
            if changed := _needs_writing(real, target, digest, overwrite):
                _copy(origin, source, real, digest, mode, overwrite)
    return Materialized(bounds.relative(real), digest.size, digest.sha256, changed)


def _resolve(resolve: Callable[[str], str], path: str) -> str:
    try:
        return resolve(path)
    except Refusal as refusal:
        code, remedy = _PATH_REFUSALS.get(refusal.code, _INSIDE)
        raise _refusal(code, f"{refusal.message} {remedy}") from None


def _read(real: str, path: str, max_bytes: int) -> tuple[Digest, int]:
    """Give the file's digest and mode bits."""
    with _refusing(path):
        try:
            status = os.stat(real)
        except (FileNotFoundError, NotADirectoryError):
            raise _refusal(
                "SOURCE_MISSING", f"'{path}' does not exist. Check the path, or make it first."
            ) from None
    if not stat.S_ISREG(status.st_mode):
        raise _refusal("SOURCE_MISSING", f"'{path}' is not a regular file. Name one file at a time.")
    if status.st_size > max_bytes:
        raise _refusal(
            "TOO_LARGE",
            f"'{path}' has {status.st_size:,} bytes, and the limit is {max_bytes:,}. "
            "Use a command, or ask the user to raise materialize.max_bytes.",
        )
    if not (digest := digest_of(real)):
        raise _refusal("PERMISSION_DENIED", f"'{path}' cannot be read. Check its permissions.")
    return digest, status.st_mode & 0o777


def _needs_writing(real: str, target: str, digest: Digest, overwrite: bool) -> bool:
    exists = os.path.exists(real)
    if target.endswith("/") or (exists and not os.path.isfile(real)):
        raise _refusal(
            "TARGET_EXISTS", f"'{target}' names a folder or a special file. Give the new file's path."
        )
    if not exists:
        return True
    if os.path.getsize(real) == digest.size and digest_of(real) == digest:
        return False
    if not overwrite:
        raise _refusal(
            "TARGET_EXISTS", f"'{target}' has other content. Set `overwrite`, or choose another target."
        )
    # Check explicitly, since a rename would replace a read-only file.
    if not os.access(real, os.W_OK):
        raise _refusal("PERMISSION_DENIED", f"'{target}' is read-only. Choose another target.")
    return True


def _copy(origin: str, source: str, real: str, digest: Digest, mode: int, overwrite: bool) -> None:
    """Copy atomically, and only if the copy's hash still matches `digest`."""
    folder = os.path.dirname(real)
    draft = os.path.join(folder, f".callboard-{os.urandom(8).hex()}.tmp")
    os.makedirs(folder, exist_ok=True)
    try:
        with (
            open(os.open(origin, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as old,
            open(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as new,
        ):
            while new.tell() <= digest.size and (chunk := old.read(_CHUNK_BYTES)):
                new.write(chunk)
            new.flush()
            os.fchmod(new.fileno(), mode)
            os.fsync(new.fileno())
            new.seek(0)
            if hashlib.file_digest(new, "sha256").hexdigest() != digest.sha256:
                raise _refusal(
                    "SOURCE_HASH_MISMATCH",
                    f"'{source}' changed while it was copied. Wait for its writer to end.",
                )
        if not overwrite and os.path.lexists(real):
            raise _refusal(
                "TARGET_EXISTS", "The target was made meanwhile. Set `overwrite`, or choose another."
            )
        os.replace(draft, real)
    finally:
        with suppress(OSError):
            os.unlink(draft)


@contextmanager
def _refusing(path: str) -> Generator[None]:
    try:
        yield
    except (FileExistsError, NotADirectoryError):
        raise _refusal(
            "TARGET_EXISTS", f"A file is where '{path}' needs a folder. Choose another target."
        ) from None
    except OSError as error:
        raise _refusal(
            "PERMISSION_DENIED",
            f"'{path}' cannot be used: {error.strerror}. Mend that, or choose another path.",
        ) from None


def _refusal(code: str, message: str) -> Refusal:
    return Refusal(f"MATERIALIZE_{code}", message)
