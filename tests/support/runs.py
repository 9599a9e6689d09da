"""Short ways to write scripts and to look at runs."""

import os
import subprocess
from collections import Counter
from pathlib import Path

from .agents import PATIENCE


def dialect(body):
    return f"export const meta = {{name: 'test'}}\n{body}"


def wf(body):
    return f"async function run(wf, args) {{\n{body}\n}}"


def fan_out(count, agent="gate", prefix="t"):
    return dialect(
        f"return parallel(Array.from({{length: {count}}},"
        f" (_, i) => () => agent('{prefix}' + i, {{agentType: '{agent}'}})))"
    )


def finish(runtime, source, **options):
    return runtime.start(source=source, **options).wait(PATIENCE)


def result_of(runtime, source, **options):
    done = finish(runtime, source, **options)
    assert (done.status, done.error) == ("completed", None)
    return done.result


def error_of(runtime, source, **options):
    done = finish(runtime, source, **options)
    assert done.status == "failed", done.result
    return done.error


def data_of(run, type):
    """The data of each event of a type, once the run has ended."""
    return [event.data for event in run.events() if event.type == type]


def wait_for_event(run, type, count=1):
    seen = 0
    for event in run.events():
        seen += event.type == type
        if seen == count:
            return event
    raise AssertionError(f"The run ended after {seen} {type} events: {run.snapshot().error}")


def assert_edges_pair_up(events):
    events = list(events)
    starts = Counter(e.data["childId"] for e in events if e.type == "agent-started")
    ends = Counter(e.data["childId"] for e in events if e.type == "agent-completed")
    assert starts == ends
    assert set(starts.values()) <= {1}
    assert [event.seq for event in events] == list(range(len(events)))


def child_processes(parent=None):
    """The ids of a process's children, zombies included."""
    with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE, text=True) as ps:
        pairs = [tuple(map(int, line.split())) for line in ps.stdout]
    return {pid for pid, ppid in pairs if ppid == (parent or os.getpid()) and pid != ps.pid}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_repository(folder: Path, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", *files)
    git(folder, "commit", "-qm", "Start")
