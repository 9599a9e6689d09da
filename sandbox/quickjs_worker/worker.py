"""The process in which one script runs. It is the security boundary, and `engine.py` starts it by path.

Start-up time counts, so it imports next to nothing and leaves all JSON to QuickJS.

A request on stdin is a line of a letter and a length, then that many bytes of JSON: `B` boots, `D` is one
delivery, `S` asks for the step that ends a batch, and `A` aborts. A report on stdout is one line of JSON.
"""

from __future__ import annotations

import os
import resource
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any, NoReturn
else:
    import _signal as signal  # `signal` imports `enum`, which takes longer than all the rest.

MIB = 1024 * 1024
STACK_BYTES = 4 * MIB

# In order: each may use what those before it give.
PARTS = (
    "natives",
    "inspect",
    "places",
    "errors",
    "encode",
    "promises",
    "calls",
    "unhandled",
    "logging",
    "fanout",
    "members",
    "dialect",
    "wf",
    "launch",
    "globals",
    "bridge",
)
LAZY_PARTS = ("url-encoding", "url-host", "url-params", "url", "clone", "locale")

LINKER = """(engine => (action, a, b) => {
  "use strict";
  if (action === "link") Object.assign(engine, a(engine));
  else if (action === "entry") return engine.entry(a);
  else engine[action][a] = b;
})({ limits: {}, lazySources: {} })"""


def read_part(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "js", f"{name}.js"), "rb") as file:
        return file.read().decode()


def confine(memory_bytes: int) -> None:
    """Give up what a script has no use for, in case it ever gets out of QuickJS."""
    for kind, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_NOFILE, 3),
        # Beside the heap: Python itself, and a value on its way in or out.
        (resource.RLIMIT_AS, 3 * memory_bytes + 512 * MIB),
    ):
        try:  # noqa: SIM105 (`contextlib` is slow to import)
            resource.setrlimit(kind, (limit, limit))
        except (ValueError, OverflowError, OSError):
            pass  # It is lower already, or this is macOS, which refuses to limit the address space.
    # The host may have ignored or blocked the signal, and a child inherits both.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])


class PeakMemory:
    """The most memory that this process has held. QuickJS knows only what it holds now."""

    def __init__(self) -> None:
        # On Linux `getrusage` would give the host's peak, which outlasts exec.
        try:
            self._status = os.open("/proc/self/status", os.O_RDONLY)
        except OSError:
            self._status = None
        self._at_start = self._read()

    def growth(self) -> int:
        return self._read() - self._at_start

    def _read(self) -> int:
        status = b"" if self._status is None else os.pread(self._status, 8192, 0)
        if kib := status.partition(b"VmHWM:")[2].split(maxsplit=1):
            return int(kib[0]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Worker:
    def __init__(self, quickjs: Any, cpu_seconds: float, memory_bytes: int, value_bytes: int, depth: int):
        self._cpu_seconds = cpu_seconds
        self._memory_bytes = memory_bytes
        self._js_error: type[Exception] = quickjs.JSException
        self._stdout = sys.stdout.buffer
        self._context = context = quickjs.Context()

        # A limit above the real stack would be a segfault.
        stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
        unlimited = stack == resource.RLIM_INFINITY
        context.set_max_stack_size(STACK_BYTES if unlimited else min(STACK_BYTES, stack * 3 // 4))

        self._peak = PeakMemory()
        linker = context.eval(LINKER)
        linker("limits", "valueBytes", value_bytes)
        linker("limits", "depth", depth)
        for name in LAZY_PARTS:
            linker("lazySources", name, read_part(name))
        for name in PARTS:
            linker("link", context.eval(read_part(name)))
        names = ("boot", "deliver", "abort", "quiet", "state", "outputs", "step", "gone", "overrun")
        self._js: dict[str, Callable[..., str]] = {name: linker("entry", name) for name in names}

    def serve(self) -> None:
        stdin = sys.stdin.buffer
        entries = {b"B": self._js["boot"], b"D": self._js["deliver"], b"A": self._js["abort"]}
        while (header := stdin.readline()).endswith(b"\n"):
            kind, size = header[:1], int(header[1:])
            body = stdin.read(size)
            if len(body) < size:
                return
            if kind != b"S":
                self._stretch(entries[kind], body.decode())
            if kind != b"D":
                self._send(self._js["step"](kind == b"A"))
                self._stdout.flush()

    def _stretch(self, entry: Callable[[str], str], text: str) -> None:
        """Run the script until it is quiet, within the limits, and send what it put out."""
        context, js = self._context, self._js
        # QuickJS's interrupt says where the script was, but a script can swallow it or never reach it.
        # Then this timer's signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, self._cpu_seconds * 1.25 + 0.25)
        deadline = time.process_time() + self._cpu_seconds
        context.set_time_limit(self._cpu_seconds)
        context.set_memory_limit(self._memory_bytes)
        try:
            entry(text)
            self._drain(deadline)
            js["quiet"]()
        except self._js_error as error:
            # The engine catches all else that a script throws.
            late = time.process_time() >= deadline or str(error).startswith("InternalError: interrupted")
            self._overrun("cpu" if late else "memory", escaped=True)
        if time.process_time() >= deadline:
            self._overrun("cpu")

        self._lift_limits()
        state = js["state"]()
        # With a full heap QuickJS drops promise jobs without a word, and the script seems merely stuck.
        if state == "memory" or (state == "idle" and self._peak.growth() > self._memory_bytes * 0.9):
            self._overrun("memory")
        if state == "broken":
            self._exit(js["gone"]())
        while outputs := js["outputs"]():
            self._send(f'{{"type":"Outputs","items":[{outputs}]}}')

    def _drain(self, deadline: float) -> None:
        run_job, clock = self._context.execute_pending_job, time.monotonic
        # The time limit starts afresh with each job, so now and then it is cut to what is left.
        interval = self._cpu_seconds / 10
        check_at = clock() + interval
        while run_job():
            if clock() >= check_at:
                left = deadline - time.process_time()
                if left < -interval:
                    return  # No job ran script code for long enough to be interrupted.
                self._context.set_time_limit(max(left, 0.0))
                check_at = clock() + interval / 2

    def _lift_limits(self) -> None:
        """For the engine's own reports. The kernel's timer and the address space still bound them."""
        self._context.set_time_limit(-1)
        self._context.set_memory_limit(0)

    def _overrun(self, limit: str, escaped: bool = False) -> NoReturn:
        self._lift_limits()
        self._exit(self._js["overrun"](limit, escaped))

    def _send(self, report: str) -> None:
        self._stdout.write(report.encode() + b"\n")

    def _exit(self, report: str) -> NoReturn:
        self._send(report)
        self._stdout.flush()
        os._exit(0)


def main(quickjs_folder: str, cpu_seconds: str, memory_mb: str, value_bytes: str, depth: str) -> None:
    sys.path.insert(0, quickjs_folder)
    memory_bytes = int(memory_mb) * MIB
    # The cap keeps "no limit", given as a huge number, within what the timers take.
    seconds = min(float(cpu_seconds), 1e7)
    worker = Worker(__import__("_quickjs"), seconds, memory_bytes, int(value_bytes), int(depth))
    confine(memory_bytes)
    worker.serve()
    os._exit(0)  # Freeing the heap object by object would only take time.


if __name__ == "__main__":
    main(*sys.argv[1:])
