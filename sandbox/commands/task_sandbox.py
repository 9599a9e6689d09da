"""What the commands of one task share: a /tmp, a loopback, and a watchdog that ends their daemons.

Each command still gets a sandbox of its own. `nsenter` starts it inside namespaces that hold the task's tmpfs
and network. Only the host's file descriptors keep those alive, so a killed host leaves nothing to clear up.
This blocks.
"""

import os
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from ...protocol.errors import Refusal
from ...protocol.values import clip
from .mounts import PRIVATE, TMP, Mount

MARK_VARIABLE = "CALLBOARD_TASK_MARK"
"""Marks an unconfined command's processes. A confined one's have a mount, which they cannot drop."""
# Where the tmpfs is mounted in the task's namespaces. It exists on any Linux, and no sandbox takes from it.
_TMPFS = Path("/dev/pts")
_START_SECONDS = 20
# Its input ends with the task or the host. Processes may fork meanwhile, so it repeats, up to a limit.
_WATCHDOG = """
read line
for round in 1 2 3 4 5 6 7 8 9 10; do
    marked=$(grep -lsF -e "$1" /proc/[0-9]*/"$2")
    [ -n "$marked" ] || break
    for each in $marked; do each=${each#/proc/}; kill -s KILL "${each%%/*}"; done
done
exit 0
"""
_nests: set[tuple[str, ...]] = set()
"""The bubblewrap command lines that are known to work inside a task's namespaces."""


class TaskSandbox:
    """It starts nothing until the first command. Any thread may call it."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        """Why its confined commands share nothing, if that is so."""
        self._mark = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._closed = False
        self._marked_in = ""
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._descriptors: list[int] = []
        self._enter: tuple[str, ...] = ()
        self._tmp = Path()

    def unconfined(self) -> dict[str, str]:
        """Admit a command that runs without bubblewrap, and give the variables to add."""
        with self._lock:
            self._begin("environ")
        return {MARK_VARIABLE: self._mark}

    def confined(self, bubblewrap: tuple[str, ...], network: Sequence[str]) -> tuple[str, ...]:
        """Admit a command, and give the start of its command line.

        `bubblewrap` is the program with its usual options, and `network` those that cut the network off.
        """
        with self._lock:
            if self._begin("mountinfo"):
                self.obstacle = self._make_namespaces(bubblewrap, network)
        return (*bubblewrap, *network) if self.obstacle else (*self._enter, *bubblewrap)

    def mounts(self, plan: Mapping[Path, Mount]) -> dict[Path, Mount]:
        """Add the task's mark and /tmp to the mounts of a command that `confined` has admitted."""
        marked = {**plan, PRIVATE / self._mark: Mount("hide")}
        return marked if self.obstacle or plan[TMP].kind != "scratch" else self._with_shared_tmp(marked)

    def close(self) -> None:
        """Kill the processes that are left, and drop the /tmp."""
        with self._lock:
            self._closed = True
            if watchdog := self._watchdog:
                self._watchdog = None
                watchdog.communicate()
                if watchdog.returncode:  # A command killed it.
                    self._watch(DEVNULL).wait()
            while self._descriptors:
                os.close(self._descriptors.pop())

    def _begin(self, marked_in: str) -> bool:
        """Start the watchdog, if this is the first command. `marked_in` is a file in /proc/PID."""
        if self._closed:
            raise Refusal("CANCELLED", "The task has ended, so it can run no more commands.")
        if self._marked_in:
            return False
        self._marked_in = marked_in
        if sys.platform == "linux":
            self._watchdog = self._watch(PIPE)
        return True

    def _watch(self, stdin: int) -> subprocess.Popen[bytes]:
        argv = ("/bin/sh", "-c", _WATCHDOG, "sh", self._mark, self._marked_in)
        env = {"PATH": os.environ.get("PATH", os.defpath)}
        return subprocess.Popen(
            argv, stdin=stdin, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env, start_new_session=True
        )

    def _make_namespaces(self, bubblewrap: tuple[str, ...], network: Sequence[str]) -> str | None:
        """Give why they cannot be made or entered, if they cannot."""
        if not (nsenter := shutil.which("nsenter")):
            return "nsenter (of util-linux) is not installed"
        kinds = {"user": "user", "mount": "mnt"} | ({"net": "net"} if network else {})
        # No --dev here: with it, bubblewrap nests a second user namespace, which does not own the others.
        maker = (bubblewrap[0], "--unshare-user", *network, "--dev-bind", "/", "/", "--tmpfs", str(_TMPFS))
        argv = (*maker, "--", "/bin/sh", "-c", "echo $$; read line")
        try:
            with subprocess.Popen(
                argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd="/", env={}, start_new_session=True
            ) as first:
                assert first.stdout
                if not (pid := first.stdout.readline().decode().strip()):
                    return _failure(first.communicate()[1])
                options = [f"--{name}={self._hold(f'/proc/{pid}/ns/{kind}')}" for name, kind in kinds.items()]
                self._tmp = self._hold(f"/proc/{pid}/root{_TMPFS}")
            self._enter = (nsenter, "--preserve-credentials", *options, "--")
            if bubblewrap not in _nests:
                probe = (*self._enter, *bubblewrap, "--", "/bin/sh", "-c", ":")
                subprocess.run(
                    probe, input=b"", capture_output=True, env={}, timeout=_START_SECONDS, check=True
                )
                _nests.add(bubblewrap)
        except subprocess.CalledProcessError as error:
            return _failure(error.stderr)
        except (OSError, subprocess.TimeoutExpired) as error:
            return _failure(str(error).encode())
        return None

    def _hold(self, path: str) -> Path:
        """Keep a namespace or folder open, and give a path by which the host's children reach it."""
        self._descriptors.append(os.open(path, os.O_RDONLY))
        return Path(f"/proc/{os.getpid()}/fd/{self._descriptors[-1]}")

    def _with_shared_tmp(self, plan: dict[Path, Mount]) -> dict[Path, Mount]:
        """Bubblewrap follows symlinks to a mount point, so none may lie where a command could plant one.

        Each entry of /tmp that holds a mount becomes one itself, and so cannot be replaced.
        """
        shared = {TMP: Mount("write", _TMPFS)}
        for path, mount in plan.items():
            if TMP in path.parents:
                entry = path.relative_to(TMP).parts[0]
                if os.path.islink(self._tmp / entry):
                    continue
                shared.setdefault(TMP / entry, Mount("scratch"))
            if path != TMP:
                shared[path] = mount
        return shared


def _failure(stderr: bytes) -> str:
    said = clip(" ".join(stderr.decode(errors="replace").split()), 200)
    return f"bubblewrap does not work inside shared namespaces here ({said or 'it gave no reason'})"
