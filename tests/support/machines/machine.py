"""One machine: namespaces that hold its processes, files and network devices."""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from ..agents import PATIENCE
from ..command import CALLBOARD, REPOSITORY, collect

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"])
_NAMESPACES = ("--net", "--mount", "--uts", "--pid")
_NEW_USER = ("--user", "--map-root-user")


@functools.cache
def _can_unshare(*options):
    command = [
        "unshare",
        *options,
        *_NAMESPACES,
        "--fork",
        "--mount-proc",
        "ip",
        "link",
        "add",
        "type",
        "veth",
    ]
    return subprocess.run(command, env={"PATH": PATH}, capture_output=True).returncode == 0


def why_unavailable():
    """Why no `Network` can be made here, or None."""
    if missing := [
        name for name in ("unshare", "nsenter", "mount", "ip") if not shutil.which(name, path=PATH)
    ]:
        return f"This needs Linux with util-linux and iproute2, and {missing[0]} is missing."
    if not (_can_unshare() or _can_unshare(*_NEW_USER)):
        return "This needs veth devices, and root or unprivileged user namespaces."
    return None


def eventually(condition, timeout=PATIENCE):
    """Poll for what gives no event, such as another machine's processes. Gives the condition's last value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def _as_root_of(machine):
    """nsenter's options for the user namespace, if the network needed one."""
    return [f"--target={machine.pid}", *([] if _can_unshare() else ["--user", "--preserve-credentials"])]


def _unshare_beside(switch):
    """Without root, the switch gets a new user namespace and the machines join it."""
    if _can_unshare():
        return ["unshare"]
    return ["nsenter", *_as_root_of(switch), "unshare"] if switch else ["unshare", *_NEW_USER]


class _Entered(subprocess.Popen):
    """A command under nsenter, which passes on its exit status but no signal."""

    def send_signal(self, sig):
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        while self.poll() is None:
            if pids := children.read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pids[0]), sig)
                return


class Machine:
    def __init__(self, network, name, address, switch=None, sees_projects=False):
        self.name, self.address = name, address
        self.tmp = network.disks / name
        """The machine's /tmp, as the test sees it."""
        (self.tmp / "home").mkdir(parents=True)
        self.env = {"PATH": PATH, "LANG": "C.UTF-8", "HOME": "/tmp/home"}
        installed = [Path(each).resolve() for each in (REPOSITORY, sys.base_prefix, sys.prefix)]
        kept = [each for each in installed if each.is_relative_to("/tmp")] + [network.folder] * sees_projects
        bound = {"/etc/hosts": network.hosts, "/tmp": self.tmp} | {str(each): each for each in kept}
        plan = json.dumps({"name": name, "hidden": network.folder, "bound": bound}, default=str)
        init = [sys.executable, "-I", "-S", Path(__file__).with_name("init.py"), plan]
        self._commands = []
        self._init, theirs = socket.socketpair()
        with theirs:
            command = [*_unshare_beside(switch), *_NAMESPACES, "--fork", *init]
            self._unshare = subprocess.Popen(command, stdin=theirs, env=self.env, start_new_session=True)
        if not (pid := self._init.recv(32)):
            self.power_off()
            raise RuntimeError(f"The machine {name} did not start.")
        self.pid = int(pid)
        self._proc = Path(f"/proc/{self.pid}/root/proc")

    def start(self, folder, *arguments, command=CALLBOARD, env=None, **options):
        """As `support.command.start`. `env` is added to the machine's, and None removes a variable."""
        assert self._unshare.poll() is None, f"{self.name} is off."
        enter = ["nsenter", *_as_root_of(self), *_NAMESPACES, "env", f"--chdir={folder}"]
        env = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [*enter, *command, *map(str, arguments)]
        self._commands.append(_Entered(words, env=env, encoding="utf-8", **pipes | options))
        return self._commands[-1]

    def callboard(self, folder, *arguments, **options):
        return collect(self.start(folder, *arguments, **options))

    def ip(self, *lines):
        command = ["nsenter", *_as_root_of(self), "--net", "ip", "-json", "-batch", "-"]
        done = subprocess.run(command, input="\n".join(lines), env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def socket(self):
        """A TCP socket that listens or connects as one of the machine's own would."""
        self._init.send(b".")
        return socket.socket(fileno=socket.recv_fds(self._init, 1, 1)[1][0])

    def processes(self):
        """The command line of each running process but the first, by the id that it has on the machine."""
        found = {}
        for pid in {int(name) for name in os.listdir(self._proc) if name.isdigit()} - {1}:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found[pid] = (self._proc / f"{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
        return {pid: line.strip() for pid, line in sorted(found.items()) if line}

    def kill(self, pid, number=signal.SIGKILL):
        process = os.open(self._proc / str(pid), os.O_DIRECTORY)
        try:
            signal.pidfd_send_signal(process, number)
        finally:
            os.close(process)

    def power_off(self):
        """Returns when all its processes are gone."""
        self._init.close()
        for command in self._commands:
            # nsenter stops when its command does, and must go on to reap it.
            subprocess.Popen.send_signal(command, signal.SIGCONT)
            command.wait(PATIENCE)
        self._unshare.wait(PATIENCE)
