"""The one blocking call of the `git` program. Callers decide what a failure means."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

# A folder's own git settings must not get a program run when we merely look at the folder.
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit")


def run_git(
    folder: str | Path,
    environment: Mapping[str, str],
    *arguments: str,
    data: bytes | BinaryIO = b"",
    output: BinaryIO | None = None,
    seconds: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """`data` is its input, and `output` takes its stdout, if that is too large for memory.

    If git cannot start or times out, the exit code is -1 and `stderr` says why.
    """
    argv = (*_GIT, *arguments)
    try:
        return subprocess.run(
            argv,
            cwd=folder,
            env=environment,
            input=data if isinstance(data, bytes) else None,
            stdin=None if isinstance(data, bytes) else data,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=seconds,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, -1, b"", str(error).encode(errors="replace"))
