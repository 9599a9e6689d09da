"""Run one function in a process with capped memory and time, and measure it. It needs Linux."""

import contextlib
import importlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MEMORY_CAP = 2 * 2**30
CPU_CAP = 90
WALL_CAP = 400
"""Only for a process that is stuck: a busy machine must not fail a case."""


@dataclass
class Measured:
    cpu: float
    """Seconds, with those of the processes that it started."""
    mb: float
    """The peak of the largest of those processes."""
    said: str
    crashed: bool


def measure(function, size, folder, env=None):
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ}
    kept |= {"HOME": folder, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    command = [sys.executable, "-m", __name__, function.__module__, function.__name__, str(size)]
    with tempfile.TemporaryFile("w+", errors="replace") as out:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        process = subprocess.Popen(command, cwd=folder, env=kept | (env or {}), process_group=0, **pipes)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(WALL_CAP)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        out.seek(0)
        said = out.read()
    if process.returncode:
        return Measured(0, 0, f"{said[-600:]}\nIt ended with status {process.returncode}.", True)
    said, _, figures = said.rstrip().rpartition("\n")
    return Measured(*json.loads(figures), said, "Traceback" in said)


def _main(module, name, size):
    from callboard import CallboardError

    # Not the address space, of which the store reserves far more than it uses.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP, CPU_CAP))
    try:
        print(getattr(importlib.import_module(module), name)(int(size)))
    except CallboardError as error:
        print(error.code, error.message)
    ours, theirs = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    # Our own `ru_maxrss` starts from that of the process that started us.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    cpu = ours.ru_utime + ours.ru_stime + theirs.ru_utime + theirs.ru_stime
    print(f"\n{json.dumps([cpu, max(peak, theirs.ru_maxrss) / 1024])}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
