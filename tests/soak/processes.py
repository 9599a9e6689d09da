"""The host's process and its descendants, as Linux's /proc shows them."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .breach import PATIENCE, Breach, wait_until_no

WORKER, CHECKER = "sandbox/quickjs_worker/worker.py", "sandbox/checker/process.py"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """What a killed host leaves behind becomes this process's child, so none is lost from sight."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def read(pid, file):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    return ""


def children(parent):
    """Each child's command line, which is empty for a zombie."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    ours = [pid for pid in pids if read(pid, "stat").rpartition(")")[2].split()[1:2] == [str(parent)]]
    return {pid: read(pid, "cmdline").replace("\0", " ") for pid in ours}


def orphans():
    """Reap those that have ended, and give the rest. Only for when no host is running."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return children(os.getpid())


def kill_orphans():
    def left():
        for pid in (found := orphans()):
            os.kill(pid, signal.SIGKILL)
        return found

    wait_until_no(left)


class HostProcess:
    def __init__(self, folder, env):
        with open(folder / "host.log", "a") as log:
            command = [sys.executable, "-m", "soak.host", folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(command, cwd=folder, env=env, bufsize=0, **pipes)
        self.pid = self._process.pid
        self.killed = False

    def blocks(self):
        self._process.stdin.write(b"\n")
        if not (line := self._process.stdout.readline()):
            raise Breach(f"The host ended by itself, with status {self._process.wait()}.")
        return int(line)

    def kill_child(self, program, choose):
        """False if it has no such child just now."""
        if pids := [pid for pid, command in children(self.pid).items() if program in command]:
            with suppress(ProcessLookupError):
                os.kill(choose(pids), signal.SIGKILL)
                return True
        return False

    def kill(self):
        self.killed = True
        self._process.kill()

    def log_stacks(self):
        self._process.send_signal(signal.SIGUSR1)

    def end(self):
        """Close it, unless it was killed, and see that nothing of it is left."""
        self._process.stdin.close()
        try:
            status = self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Breach(f"The host did not close in {PATIENCE} s.") from None
        self._process.stdout.close()
        if status != (-signal.SIGKILL if self.killed else 0):
            raise Breach(f"The host ended with status {status}.")
        # A killed host's children need a moment to notice. A closed one has waited for them.
        wait_until_no(
            lambda: (left := orphans()) and f"these outlived their host: {left}", 30 if self.killed else 0
        )
