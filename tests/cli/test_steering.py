"""Steering from a second terminal, and a second `run` joining the first."""

import json
import os
import pty
import threading

import pytest

from callboard import BadInput, Runtime, connect
from callboard.host.join_or_host import JoinOrHost
from callboard.protocol.control import Start, Terms
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import MODELS, Call, Reply, Tokens
from support.runs import dialect, fan_out, wait_for_event

ON_MODEL = ("--model", MODELS["openai"])


def test_pause_send_resume_and_stop_with_events_followed(runtime, gate, tmp_path):
    run = runtime.start(source=fan_out(36))
    gate.wait_for(35)
    follower = start(tmp_path, "events", "last", "--follow")
    assert callboard(tmp_path, "pause", "last").status == 0
    again = callboard(tmp_path, "pause", "last")
    assert (again.status, "is paused" in again.err) == (1, True)
    assert callboard(tmp_path, "send", "last", "t3", "look left").status == 0
    assert gate.inside[run.id, "task-4"].inbox.get(timeout=PATIENCE) == "look left"
    assert callboard(tmp_path, "resume", "last", "--json").json["status"] == "running"
    assert callboard(tmp_path, "stop", "last").status == 0
    assert run.snapshot().status == "stopped"
    assert callboard(tmp_path, "send", "last", "t3", "late").status == 1
    types = [json.loads(line)["type"] for line in collect(follower).out.splitlines()]
    assert types == [event.type for event in run.events()]


def test_questions_are_listed_and_answered_as_people_type(runtime, tmp_path):
    schemas = "[undefined, {type: 'boolean'}, {type: 'integer'}, {enum: ['1', 'red']}, {type: 'object'}]"
    run = runtime.start(
        source=dialect(f"return Promise.all({schemas}.map((schema, n) => ask('Q' + n, {{schema}})))")
    )
    wait_for_event(run, "question-asked", 5)
    assert "): Q4\n  the answer's schema:" in callboard(tmp_path, "questions").out
    ids = {each["text"]: each["id"] for each in callboard(tmp_path, "questions", "--json").json}
    wrong = callboard(tmp_path, "answer", ids["Q2"], "many")
    assert (wrong.status, "stays open" in wrong.err) == (2, True)
    for number, typed in reversed(list(enumerate(["42", "Yes", "-3", "1", '{"a": 1}']))):
        assert callboard(tmp_path, "answer", ids[f"Q{number}"], typed).status == 0
    assert run.wait(PATIENCE).result == ["42", True, -3, "1", {"a": 1}]


def test_the_terminal_is_asked_for_the_run_a_tool_and_a_question(tmp_path, serve):
    serve(lambda r: "done" if r.tool_results else Call("write", {"path": "a.txt", "content": "new\x1b[2J"}))
    (tmp_path / "callboard.toml").write_text('approval_mode = "always"')
    (tmp_path / "flow.js").write_text(dialect("return [await agent('p'), await ask('Why?')]"))
    ours, theirs = pty.openpty()
    process = start(tmp_path, "run", "flow.js", *ON_MODEL, stdin=theirs, stderr=theirs)
    os.close(theirs)
    os.write(ours, b"no\n")  # Typed before any question, so it answers none.
    for shown, prompt, typed in [
        ("| return [await", "[y/n]", "y"),
        ("| new\\x1b[2J", "[y/n]", "yes"),
        ("Why?", "Answer:", "So"),
    ]:
        screen = ""
        while prompt not in screen:
            screen += os.read(ours, 65536).decode(errors="replace")
        assert shown in screen
        os.write(ours, f"{typed}\n".encode())
    assert json.loads(process.communicate(timeout=PATIENCE)[0]) == ["done", "So"]
    os.close(ours)
    assert (tmp_path / "a.txt").exists()


def test_a_joined_run_shares_the_slots_with_its_own_workspace_and_permissions(host, gate, tmp_path):
    def probe(task):
        return [task.workspace.name, task.call_tool("write", path="a", content="")["ok"]]

    runtime = host({"probe": probe}, permissions="shell", approver=lambda question: True)
    runtime.start(source=fan_out(35))
    gate.wait_for(35)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "flow.js").write_text(
        dialect("return agent('p', {agentType: 'probe', schema: {}})")
    )
    process = start(tmp_path / "other", "--root", runtime.root, "run", "flow.js")
    while not runtime.capacity().queued:
        assert process.poll() is None
    gate.release("t0")
    done = collect(process)
    assert (done.status, done.json, "Joined the host" in done.err) == (0, ["other", False], True)


@pytest.mark.parametrize("how", ["ends", "is killed"])
def test_a_joined_run_loses_nothing_when_the_first_host(tmp_path, serve, how):
    first_may_end, others_may_end = threading.Event(), threading.Event()

    def answer(request):
        if request.prompt != "t0":
            (first_may_end if request.prompt == "first" else others_may_end).wait(PATIENCE)
        return request.prompt

    server = serve(answer)
    (tmp_path / "callboard.toml").write_text("handover_seconds = 60\n[capacity]\nhost_activation_limit = 8")
    (tmp_path / "first.js").write_text(dialect("return agent('first')"))
    (tmp_path / "second.js").write_text(fan_out(6, "Explore"))
    first = start(tmp_path, "run", "first.js", *ON_MODEL)
    server.wait_until(lambda: server.requests)
    second = start(tmp_path, "run", "second.js", *ON_MODEL, "--json")
    server.wait_until(lambda: len(server.requests) == 4)
    if how == "ends":
        first_may_end.set()
        while "Handing 1 joined run over" not in first.stderr.readline():
            assert first.poll() is None
    else:
        first.kill()
        first.wait()
    others_may_end.set()
    first_may_end.set()
    assert collect(first).status == (0 if how == "ends" else -9)
    done = collect(second)
    assert (done.status, done.json["result"]) == (0, [f"t{n}" for n in range(6)])
    repeated = ["t1", "t2"] if how == "is killed" else []
    assert sorted(r.prompt for r in server.requests) == sorted(["first", *done.json["result"], *repeated])


def test_a_signal_to_a_joined_command_interrupts_only_its_run(runtime, gate, tmp_path):
    other = runtime.start(source=fan_out(1, prefix="other"))
    (tmp_path / "flow.js").write_text(fan_out(1))
    process = start(tmp_path, "run", "flow.js")
    gate.wait_for(2)
    while "started t0" not in process.stderr.readline():
        assert process.poll() is None
    process.terminate()
    assert collect(process).status == 143
    assert [run.status for run in connect(runtime.root).runs()] == ["interrupted", "running"]
    gate.open()
    assert callboard(tmp_path, "resume", "last").json == ["t0"]
    assert other.wait(PATIENCE).status == "completed"


def test_usage_splits_by_run_task_and_model_and_guesses_nothing(host, serve, tmp_path):
    serve(lambda r: Reply("ok", usage=None if r.prompt == "silent" else Tokens(100_000, 10_000)))
    runtime = host(default_agent=None, model=MODELS["anthropic"])
    script = dialect(f"await agent('priced'); await agent('silent', {{model: '{MODELS['openai']}'}})")
    runtime.start(source=script).wait(PATIENCE)
    whole = callboard(tmp_path, "usage", "--json").json
    assert whole["total"] == whole["byRun"][0]["spend"]
    assert whole["total"]["estimate"] == {"USD": pytest.approx(0.3)}
    assert whole["byModel"][MODELS["openai"]]["usage"] is None
    rows = [line.split() for line in callboard(tmp_path, "usage", "last").out.splitlines()]
    assert ["task-1", "priced", "1", "100,000", "10,000", "0", "0", "0.3000", "USD"] in rows
    assert ["task-2", "silent", "1", *["unknown"] * 5] in rows


@pytest.mark.parametrize("command", ["actors", "capacity", "top"])
def test_with_no_host_the_admin_commands_say_so(tmp_path, command):
    done = callboard(tmp_path, command)
    assert (done.status, "No Callboard host is running" in done.err) == (2, True)


def test_a_key_that_the_joined_host_lacks_is_said_to_be_that_hosts(runtime, tmp_path):
    (tmp_path / "a.js").write_text(dialect("return agent('a')"))
    runtime.close()
    with (
        Runtime(workspace=tmp_path),
        JoinOrHost(runtime.root, tmp_path) as host,
        pytest.raises(BadInput) as refused,
    ):
        host.request(Start(Terms({"model": "anthropic:claude-sonnet-4-5"}), "a.js"))
    assert refused.value.code == "MISSING_KEY"
    assert "Another process holds" in refused.value.message
