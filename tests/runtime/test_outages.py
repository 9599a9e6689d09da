"""A provider's outage, and a shortage of open files, cost a run little."""

import errno
import itertools
import os
import resource
import socket
import subprocess
import sys
import threading

import pytest

from callboard.agents.model import outage
from callboard.agents.model import rate_limit as gate
from support.agents import PATIENCE
from support.model_server import MODELS, Call, Error, Reply, Streamed, Verbatim
from support.runs import dialect, finish
from support.workspaces import commit

MODEL = MODELS["openai"]


def fan_out(count):
    return dialect(f"return parallel(Array.from({{length: {count}}}, (_, i) => () => agent('t' + i)))")


def prompts(count):
    return [f"t{n}" for n in range(count)]


@pytest.fixture
def runtime(host, monkeypatch):
    monkeypatch.setattr(gate, "back_off", lambda first, failures: 0.02)
    return lambda **settings: host(**{"default_agent": None, "model": MODEL} | settings)


def hang_up(events):
    raise ConnectionError


OVERLOADED = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Busy"}}\n\n'
LIMITED = b'data: {"error": {"message": "Slow down", "code": "rate_limit_exceeded"}}\n\n'
BROKEN = b'data: {"error": {"message": "Oops", "type": "server_error"}}\n\n'
TROUBLES = [Error(500), Error(503), Streamed(Reply(), hang_up), Streamed(Reply(), lambda _: [BROKEN])]


@pytest.mark.parametrize(("trouble", "begins"), [*((each, 4) for each in TROUBLES), (Error(502), 0)])
def test_a_fan_out_outlasts_an_outage(trouble, begins, runtime, serve):
    """The requests that still succeed are the first to be sent, whatever order the server takes them in."""
    count = itertools.count()
    server = serve(lambda r: trouble if r.prompt not in prompts(begins) and next(count) < 40 else r.prompt)
    host = runtime(agents={"sent": lambda _: server.wait_until(lambda: len(server.requests) >= begins)})
    script = dialect("""const tasks = []
        for (let n = 0; n < 16; n++) {
          if (n == args) await agent('p', {agentType: 'sent'})
          tasks.push(agent('t' + n))
        }
        return Promise.all(tasks)""")
    assert finish(host, script, args=begins).result == prompts(16)


@pytest.mark.parametrize("status", [500, 503])
def test_a_request_that_fails_while_others_succeed_fails_alone(status, runtime, serve):
    def answer(request):
        server.wait_until(lambda: any(each.prompt == "t1" for each in server.requests))
        return Error(status) if request.prompt == "t1" else request.prompt

    server = serve(answer)
    assert finish(runtime(), fan_out(5)).result == ["t0", None, "t2", "t3", "t4"]


def test_a_long_outage_pauses_the_run(runtime, serve, monkeypatch):
    monkeypatch.setattr(gate, "PATIENCE_SECONDS", 0.1)
    back = threading.Event()
    serve(lambda request: request.prompt if back.is_set() else Error(503))
    host = runtime()
    paused = finish(host, fan_out(5))
    assert (paused.status, paused.paused_for) == ("paused", "outage")
    assert paused.wait_reason.startswith("the end of an outage")
    back.set()
    assert host.resume(paused.run_id).wait(PATIENCE).result == prompts(5)


def test_a_server_that_has_only_ever_failed_fails_the_run(runtime, serve, monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PATIENCE_SECONDS", 0.1)
    serve(lambda _: Verbatim(b"Bad gateway", 502, "text/plain"))
    done = finish(runtime(), fan_out(5))
    assert done.status == "failed"
    assert "HTTP 502" in done.error


@pytest.mark.parametrize(
    ("wire", "event"), [("anthropic", OVERLOADED), ("openai", LIMITED), ("openai", BROKEN)]
)
def test_nothing_is_charged_before_any_content(wire, event, runtime, serve):
    count = itertools.count()
    serve(lambda _: Streamed(Reply(), lambda _: [event]) if next(count) < 3 else "ok")
    assert finish(runtime(model=MODELS[wire]), fan_out(1), max_tokens=25_000).result == ["ok"]


@pytest.mark.parametrize("status", [400, 401])
def test_a_linked_run_goes_on_with_the_conversation_and_its_worktree(status, runtime, serve, tmp_path):
    commit(tmp_path / "repo", {"a.txt": "a\n"})
    steps = [Call("write", {"path": "b.txt", "content": "kept"}), Error(status), Error(status)]
    steps += [Call("read", {"path": "b.txt"})]
    server = serve(lambda request: steps.pop(0) if steps else request.tool_results[-1])
    host = runtime(workspace=tmp_path / "repo", permissions="write")
    first = finish(host, dialect("return agent('Work', {isolation: 'worktree'})"))
    assert host.resume(first.run_id).wait(PATIENCE).result is None
    assert "kept" in host.resume(first.run_id).wait(PATIENCE).result
    assert [request.responses for request in server.requests] == [0, 1, 1, 1, 2]


def test_redo_starts_a_conversation_afresh(runtime, serve):
    steps = [Call("read", {"path": "a"}), Error(400), "ok"]
    server = serve(lambda _: steps.pop(0))
    host = runtime()
    first = finish(host, fan_out(1))
    assert host.resume(first.run_id, redo=["t0"]).wait(PATIENCE).result == ["ok"]
    assert server.requests[-1].responses == 0


def test_the_command_raises_its_limit_on_open_files(tmp_path):
    program = (
        "import resource as r; from callboard.cli import main\n"
        "r.setrlimit(r.RLIMIT_NOFILE, (256, 1000))\n"
        "main(['list'], standalone_mode=False); print(r.getrlimit(r.RLIMIT_NOFILE)[0])"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split()[-1] == "1000"


def test_an_embedded_host_is_told_that_open_files_are_short(runtime, serve, monkeypatch, caplog):
    serve(lambda _: "ok")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (50, 50))
    host, connect, errors = runtime(), socket.socket.connect, [errno.EMFILE]

    def short_once(self, address):
        if self.family == socket.AF_INET and errors:
            raise OSError(code := errors.pop(), os.strerror(code))
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", short_once)
    done = finish(host, fan_out(1))
    assert done.result == ["ok"]
    assert "35 slots need at least 99 open files" in caplog.text
    assert "ulimit -n" in str(done.to_json())
