"""The one blocking call of the `git` program. Callers decide what a failure means."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

# A folder's own git settings must not get a program run when we merely look at the folder.
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit")


def run_git(
    folder: str | Path,
    environment: Mapping[str, str],
    *arguments: str,
    data: bytes = b"",
    seconds: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """`data` is its input. If git cannot start or times out, the exit code is -1 and `stderr` says why."""
    argv = (*_GIT, *arguments)
    try:
        return subprocess.run(
            argv, cwd=folder, env=environment, input=data, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, -1, b"", str(error).encode(errors="replace"))
