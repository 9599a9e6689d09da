import json
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
from collections import Counter
from types import SimpleNamespace

from support.agents import PATIENCE
from support.command import REPOSITORY, callboard, collect, start
from support.model_server import MODELS

DEMO = [sys.executable, REPOSITORY / "examples" / "audit_demo.py", "--root", ".callboard"]
ON_MODEL = [*DEMO, "--model", MODELS["openai"], "--folder", "host"]


def assert_one_screen(done):
    lines = done.out.splitlines()
    assert (done.status, done.err) == (0, "")
    assert len(lines) <= 24
    # The path of the command depends on where Callboard is installed.
    assert all(len(line) <= 100 and line.isprintable() for line in lines if not line.endswith(" serve"))


def test_the_demo_kills_its_host_and_reports_what_is_true(tmp_path):
    done = callboard(tmp_path, command=DEMO)
    assert_one_screen(done)
    run_id = re.search(r"#run/(\S+)", done.out)[1]
    events = [json.loads(line) for line in callboard(tmp_path, "events", run_id).out.splitlines()]
    types = [event["type"] for event in events]
    assert "workflow-interrupted" not in types  # A host that is not killed records its exit.
    finished = sum("result" in event["data"] for event in events[: types.index("workflow-recovered")])
    assert finished > 50
    assert f" 0 of {finished} finished tasks were repeated" in done.out
    findings = re.findall(r"  (\S+):(\d+)  This (function|broad)", done.out)
    assert len(findings) == 5
    for file, line, kind in findings:
        text = (REPOSITORY / file).read_text().splitlines()[int(line) - 1]
        assert {"function": "def ", "broad": "except"}[kind] in text


def test_on_a_model_only_requests_in_flight_are_sent_again(tmp_path, serve):
    held, release = threading.Lock(), threading.Event()

    def answer(request):
        if held.acquire(blocking=False):  # The first request is still in flight at the kill.
            release.wait(PATIENCE)
        if request.prompt.startswith("Audit host/runtime.py"):
            return json.dumps(
                {"findings": [{"line": n, "claim": f"\x1b[2J[red]\n{'x' * 200}"} for n in (1, 2)]}
            )
        if request.prompt.startswith("Audit"):
            return '{"findings": []}'
        return json.dumps(
            {"holds": True, "reason": "So.", "severity": 9 if "line 2" in request.prompt else 1}
        )

    server = serve(answer)
    done = callboard(tmp_path, command=ON_MODEL)
    release.set()
    assert_one_screen(done)
    assert re.search(r" 0 of \d\d+ finished tasks were repeated", done.out)
    asked = Counter(request.prompt for request in server.requests)
    assert f"In all: {len(asked)} tasks completed" in done.out
    assert 1 <= asked.total() - len(asked) <= 35
    assert re.findall(r"host/runtime.py:(\d)", done.out) == ["2", "1"]


def test_a_repeated_task_would_be_counted(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    count = runpy.run_path(DEMO[1])["count_recovery"]

    def event(kind, task="", name=""):
        return SimpleNamespace(
            type=kind, data={"taskId": task, "name": name, "prompt": "", "outcome": "completed"}
        )

    before = [event("agent-started", name, name) for name in "abc"] + [
        event("agent-completed", t) for t in "ab"
    ]
    after = [
        event("agent-started", "new id", "a"),
        event("agent-started", "c", "c"),
        event("agent-completed", "c"),
    ]
    recovery = count([*before, event("workflow-recovered"), *after])
    assert (recovery.finished, recovery.repeated) == (2, 1)


def live_processes():
    rows = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True).splitlines()
    return {int(pid): int(parent) for pid, parent, state in map(str.split, rows) if state[0] != "Z"}


def test_ctrl_c_leaves_nothing_running(tmp_path, serve):
    release = threading.Event()
    server = serve(lambda request: str(release.wait(PATIENCE)))
    demo = start(tmp_path, command=ON_MODEL, start_new_session=True)
    try:
        server.wait_until(lambda: server.requests)
        parents = live_processes()
        hosts = {pid for pid, parent in parents.items() if parent == demo.pid}
        workers = {pid for pid, parent in parents.items() if parent in hosts}
        os.killpg(demo.pid, signal.SIGINT)
    finally:
        done = collect(demo)  # The host shares the demo's stderr, so this waits for both.
        release.set()
    assert done.status == 130
    assert workers
    assert not workers & live_processes().keys()
    assert callboard(tmp_path, "show", "last", "--json").json["status"] == "interrupted"
