"""Starts the suite's Python processes by forking one that has done their imports, which take most of a test.

What `subprocess.Popen` gives is still a child of this process, with its own streams, folder, environment,
signals and exit status. Any start that a fork would not match is left to `Popen`, as is every start in a test
that uses the `cold` fixture, off Linux, or with COLD_STARTS=1 in the environment.
"""

import contextlib
import ctypes
import inspect
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

from callboard.sandbox.checker import process as checker_process

SUPPORT = Path(__file__).parent
PR_SET_CHILD_SUBREAPER = 36
EXECUTE = subprocess.Popen._execute_child
SIGNATURE = inspect.signature(EXECUTE)
NOT_FORKED = ("executable", "preexec_fn", "pass_fds", "shell", "gid", "gids", "uid")
READ_AT_START = re.compile(r"PYTHON(?!UNBUFFERED|DONTWRITEBYTECODE|PATH)|LC_|LANG|LD_|TZ$|TMPDIR$")

CHECKER_FLAGS = ("-I", "-X", "utf8")
CHECKS = [
    f"callboard.sandbox.{name}"
    for name in ("lint.javascript", "lint.python", "schemas.validate", "schemas.placeholders")
]
HOST = ["callboard.cli", "callboard.host.runtime"]
MODEL = ["callboard.agents.model.conversation", "callboard.agents.model.connect", "genai_prices.data"]
# By what the command line and the names in the environment hold. A miss costs only time.
IMPORTS = {
    r"^-m callboard |killable_host|team_model_host|/examples/": HOST,
    r"OPENAI_BASE_URL": [*MODEL, "pydantic_ai.models.openai", "openai.resources.chat"],
    r"anthropic:": [*MODEL, "pydantic_ai.models.anthropic"],
    r"^-m callboard mcp ": ["callboard.host.mcp.server"],
    r"support/mcp_server\.py": ["mcp.server.mcpserver"],
    r"support/acp_agent\.py .*\.py": ["mcp"],
    r"support/acp_agent\.py": ["acp"],
}
PROGRAMS = re.compile(
    r"-m (callboard|support\.team_model_host) "
    r"|\S+/(support/(faults/killable_host|mcp_server|acp_agent)|examples/\w+)\.py\b"
)


def read_at_start(env):
    """With no locale, Python takes C.UTF-8."""
    return {"LANG": "C.UTF-8"} | {name: value for name, value in env.items() if READ_AT_START.match(name)}


class ForkServer:
    def __init__(self, flags, env):
        self.flags, self.env = flags, read_at_start(env)
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, *flags, SUPPORT / "fork_server.py"]
        pipes = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with theirs:
            self._process = subprocess.Popen(command, env=self.env, cwd="/", text=True, **pipes)

    def fork(self, request, streams):
        socket.send_fds(self._socket, [json.dumps(request).encode()], streams)
        pid = self._socket.recv(32)
        assert pid, self._process.stderr.read()
        assert int(pid), f"No process could be made for {request['arguments']}"
        return int(pid)

    def close(self):
        self._socket.close()
        self._process.communicate()


class WarmStarts:
    def __init__(self):
        no_bytecode = ["-B"] if sys.dont_write_bytecode else []
        self._checkers = ForkServer([*CHECKER_FLAGS, *no_bytecode], {})
        self._programs = ForkServer([], os.environ)
        self._lock = threading.Lock()
        self._prctl = ctypes.CDLL(None).prctl
        self._pid = os.getpid()

    def execute(self, process, *positional):
        """In place of `Popen._execute_child`."""
        given = SIGNATURE.bind(process, *positional).arguments
        if not (plan := self._plan(given)):
            return EXECUTE(process, *positional)
        server, request = plan
        ends = [given[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")]
        streams = [number if fd == -1 else fd for number, fd in enumerate((ends[0], ends[3], ends[5]))]
        with self._adopting():
            process.pid = server.fork(request, streams)
        process._child_created = True
        return process._close_pipe_fds(*ends)

    def _plan(self, given):
        if any(given[name] for name in NOT_FORKED) or max(given["umask"], given["process_group"]) >= 0:
            return None
        if os.getpid() != self._pid or not isinstance(given["args"], list | tuple):
            return None
        program, *arguments = map(os.fsdecode, given["args"])
        env = dict(os.environ if given["env"] is None else given["env"])
        if program != sys.executable:
            return None
        line, flags = " ".join(arguments), self._checkers.flags
        if arguments[: len(flags) + 1] == [*flags, checker_process.__file__]:
            server, imports, arguments = self._checkers, CHECKS, arguments[len(flags) :]
        elif PROGRAMS.match(line):
            server, clues = self._programs, " ".join([line, *env])
            imports = [name for clue, names in IMPORTS.items() if re.search(clue, clues) for name in names]
        else:
            return None
        cwd = os.path.abspath(given["cwd"] or ".")
        if read_at_start(env) != server.env or not os.path.isdir(cwd):
            return None
        request = {"arguments": arguments, "imports": imports, "cwd": cwd, "env": env}
        return server, request | {"session": given["start_new_session"]}

    @contextlib.contextmanager
    def _adopting(self):
        """Only for the moment, so that the orphans of a killed host go where they really would."""
        with self._lock:
            self._prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                yield
            finally:
                self._prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def close(self):
        self._checkers.close()
        self._programs.close()


@contextlib.contextmanager
def warm_starts():
    if sys.platform != "linux" or os.environ.get("COLD_STARTS"):
        yield
        return
    with contextlib.closing(WarmStarts()) as starts:
        subprocess.Popen._execute_child = lambda *arguments: starts.execute(*arguments)
        try:
            yield
        finally:
            subprocess.Popen._execute_child = EXECUTE
