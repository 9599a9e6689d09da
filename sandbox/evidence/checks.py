"""Runs a check, and records what the host saw of it."""

import asyncio
import hashlib
import os
import shlex
import stat
import time
from collections.abc import Iterable

from ...protocol.errors import Refusal
from ...protocol.evidence import ArtifactState, Check, Digest, Evidence, Output
from ...protocol.turns import Access
from ..commands.confinement import environment_for, run_confined
from ..commands.lacks import lacks_of
from ..commands.remapping import doubt_about
from ..commands.task_sandbox import TaskSandbox
from ..files.listing import contents
from ..files.paths import Bounds

OUTPUT_BYTES = 256 * 1024
TAIL_CHARS = 2000
# A character takes up to four bytes, and the cut may fall inside one.
_TAIL_BYTES = 4 * (TAIL_CHARS + 1)


async def run_check_with_output(
    check: Check,
    access: Access,
    evidence_id: str,
    stream_bytes: int = OUTPUT_BYTES,
    shared: TaskSandbox | None = None,
) -> tuple[Evidence, str, str]:
    """Run a check, and give its evidence, and about `stream_bytes` of the head and tail of each stream.

    Its process group is gone afterwards, even on cancellation.
    """
    cwd = await asyncio.to_thread(locate, check, access)
    before = await asyncio.to_thread(digests, check.artifacts, access)
    streams = {1: _Tally(), 2: _Tally()}
    started_at = time.time_ns() // 1_000_000
    try:
        done = await run_confined(
            check.argv,
            cwd,
            access,
            seconds=check.timeout_ms / 1000,
            stream_bytes=stream_bytes,
            env=check.env,
            on_output=lambda fd, chunk: streams[fd].add(chunk),
            shared=shared,
        )
    except Refusal as refusal:
        if refusal.code != "COMMAND_NOT_STARTED":
            raise
        streams[2].add(refusal.message.encode("utf-8", "replace"))
        status, code, confined, stdout, stderr = "spawn-error", None, False, "", refusal.message
    else:
        confined, stdout, stderr = done.confined, done.stdout, done.stderr
        if done.timed_out:
            status, code = "timeout", None
        elif not done.started:
            status, code = "spawn-error", None
        else:
            status, code = "failed" if done.exit_code else "completed", done.exit_code
    ended_at = time.time_ns() // 1_000_000
    after = await asyncio.to_thread(digests, check.artifacts, access)
    doubt = None
    if status == "completed" and access.worktree:
        env = environment_for(access, check.env or {})
        doubt = await asyncio.to_thread(doubt_about, check.argv, cwd, env, access.worktree, confined=confined)
    lacks = ()
    if status == "failed":
        serving = shared is not None
        line = shlex.join(check.argv)
        lacks = await asyncio.to_thread(lacks_of, line, code, stdout, stderr, access, check.env, serving)
    evidence = Evidence(
        id=evidence_id,
        argv=check.argv,
        cwd=cwd,
        status=status,
        exit_code=code,
        started_at=started_at,
        ended_at=ended_at,
        stdout=streams[1].output(),
        stderr=streams[2].output(),
        artifacts=tuple(map(ArtifactState, check.artifacts, before, after)),
        confined=confined,
        doubt=doubt,
        lacks=lacks,
    )
    return evidence, stdout, stderr


def locate(check: Check, access: Access) -> str:
    """Resolve a check's working folder. Refuse it or an artifact if outside the workspace. This blocks."""
    bounds = Bounds(access)

    def inside(path: str, what: str, code: str) -> str:
        try:
            return bounds.resolve(path)
        except Refusal as refusal:
            raise Refusal(code, f"A check's {what} must be in the workspace: {refusal.message}") from None

    cwd = inside(check.cwd or ".", "cwd", "RUN_CWD_OUTSIDE_ROOTS")
    for path in check.artifacts:
        inside(path, "artifact", "RUN_ARTIFACT_OUTSIDE_ROOTS")
    return cwd


def digest_of(real: str) -> Digest | None:
    """Hash a regular file of any size, or give None if there is none to read. It blocks."""
    try:
        if not stat.S_ISREG(os.lstat(real).st_mode):
            return None
        # The flags guard against a symlink or pipe that replaced the file since the `lstat`.
        with open(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return None
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return Digest(file.tell(), sha256)
    except OSError:
        return None


def digests(paths: Iterable[str], access: Access) -> list[Digest | None]:
    """Hash workspace files and folders, giving None for a missing file or an empty folder. This blocks."""
    bounds = Bounds(access)
    found: list[Digest | None] = []
    for path in paths:
        try:
            real = bounds.resolve(path)
        except Refusal:  # A command has put a link to the outside there.
            found.append(None)
        else:
            found.append(_tree_digest(real, bounds) if os.path.isdir(real) else digest_of(real))
    return found


def _tree_digest(folder: str, bounds: Bounds) -> Digest | None:
    """Hash a folder's relative paths, file contents and symlink targets. The size is the files' total."""
    paths, size, tree = contents(folder, bounds), 0, hashlib.sha256()
    for path in paths:
        if digest := digest_of(path):
            size += digest.size
            content = f"file {digest.sha256}"
        else:
            try:
                content = f"link {os.readlink(path)}"
            except OSError:
                content = "unreadable"
        tree.update(os.fsencode(f"{path[len(folder) :].lstrip('/')}\0{content}\0"))
    return Digest(size, tree.hexdigest()) if paths else None


class _Tally:
    """Keeps a stream's size, hash and last bytes, but not the whole of it."""

    def __init__(self) -> None:
        self._size = 0
        self._hash = hashlib.sha256()
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._hash.update(chunk)
        self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def output(self) -> Output:
        return Output(self._size, self._hash.hexdigest(), self._tail.decode("utf-8", "replace")[-TAIL_CHARS:])
