"""The `callboard` command, in real processes."""

import json
import os
import pty
import signal

import pytest

from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import MODELS, Call, Error
from support.runs import child_processes, dialect, fan_out

ON_MODEL = ("--model", MODELS["openai"])


@pytest.fixture
def script(tmp_path):
    def write(text, name="flow.js"):
        (tmp_path / name).write_text(text)
        return name

    return write


def test_run_prints_progress_a_result_and_a_summary_that_names_failed_tasks(tmp_path, script, serve):
    (tmp_path / "a.txt").write_text("alpha")

    def answer(request):
        if request.prompt.startswith("bad"):
            return Error(400, "no good")
        return request.tool_results[0] if request.tool_results else Call("read", {"path": "a.txt"})

    serve(answer)
    name = script(
        dialect(
            "phase('Look'); log('hi'); return parallel(['good', 'bad1', 'bad2'].map(p => () => agent(p)))"
        )
    )
    done = callboard(tmp_path, "run", name, *ON_MODEL)
    assert (done.status, done.json) == (3, ["alpha", None, None])
    for words in (
        "permissions: read",
        "phase Look",
        "log: hi",
        "completed good (task-1)",
        "Tokens: 30 in 2 requests",
    ):
        assert words in done.err
    assert "Failed: bad1 (task-2), bad2 (task-3)\n" in done.err

    assert "partial" in callboard(tmp_path, "runs").out
    [row] = callboard(tmp_path, "runs", "--json").json
    assert not {"result", "items", "results"} & {*row, *row["process"], *row["outcome"]}
    assert callboard(tmp_path, "show", row["runId"][:9], "--json").json["result"] == ["alpha", None, None]
    assert "task-2  Look   failed" in callboard(tmp_path, "show", "last").out
    assert 'tool-call read:\n  {"path"' in callboard(tmp_path, "show", "last", "good").out
    events = [json.loads(line) for line in callboard(tmp_path, "events", "last").out.splitlines()]
    assert [event["seq"] for event in events] == list(range(row["eventCount"]))
    assert list(events[0]) == ["seq", "time", "type", "data"]


def test_rerun_keeps_the_stored_source_model_and_args(tmp_path, script):
    name = script(dialect("await agent('p'); return args"))
    first = callboard(tmp_path, "run", name, "--model", "rehearsal", "--args", '{"n": 1}', "--json", "--yes")
    (tmp_path / name).unlink()
    again = callboard(tmp_path, "rerun", "last", "--json")
    assert (again.status, again.json["result"], again.json["rehearsal"]) == (0, {"n": 1}, True)
    assert "REHEARSAL" in again.err
    listed = callboard(tmp_path, "runs", "--json").json
    assert [run["runId"] for run in listed] == [again.json["runId"], first.json["runId"]]


def test_files_as_windows_saves_them_work(tmp_path):
    files = {
        "flöw.js": dialect("return [`a\nb`, args, await agent('é', {label: '名前'}) !== null]"),
        "args.json": '{\n"who": "Zoë"\n}\n',
        "callboard.toml": '# für alle\nmodel = "rehearsal"\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    done = callboard(
        tmp_path, "run", "flöw.js", "--args", "@args.json", "--json", env=os.environ | {"LC_ALL": "C"}
    )
    assert (done.status, done.json["result"]) == (0, ["a\nb", {"who": "Zoë"}, True])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "flo.js"], "There is no script at flo.js. Did you mean 'flow.js'?"),
        (["run", "broken.js"], "broken.js:2:11: error:"),
        (["run", "flow.js", "--args", "{'a': 1}"], "args is not valid JSON"),
        (["run", "flow.js", "--args", "@absent.json"], "Cannot read absent.json"),
        (["run", "flow.js"], "No model is set. Pass --model"),
        (["show", "abc"], "There is no run 'abc'"),
        (["rerun", "last"], "There is no run 'last'"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(tmp_path, script, arguments, words):
    script(dialect("return agent('p')"))
    script(dialect("const a = ;"), "broken.js")
    done = callboard(tmp_path, *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert words in done.err


def test_a_wrong_key_is_said_once(tmp_path, script, serve):
    serve(lambda request: Error(401, "Incorrect API key provided"))
    done = callboard(tmp_path, "run", script(fan_out(500, agent="Explore")), *ON_MODEL)
    assert (done.status, done.out, done.err.count("OPENAI_API_KEY")) == (1, "", 1)


def test_a_bad_schema_fails_the_run_at_its_line(tmp_path, script):
    done = callboard(
        tmp_path, "run", script(dialect("await agent('p', {schema: {type: 'text'}})")), "--model", "rehearsal"
    )
    assert done.status == 1
    assert "Error: flow.js:2:7: " in done.err


def test_text_from_a_script_cannot_drive_the_terminal(tmp_path, script):
    name = script(dialect("const t = '\\x1b[2J\\x9b\\u202e'; phase(t); log(t); await agent(t); return t"))
    outputs = [callboard(tmp_path, "run", name, "--model", "rehearsal")]
    outputs += [callboard(tmp_path, *each) for each in (["show"], ["show", "last", "1"], ["events"])]
    assert outputs[0].out == "\\x1b[2J\\x9b\\u202e\n"
    assert not any(set("\x1b\x9b\u202e") & set(done.out + done.err) for done in outputs)


def test_lint_warns_or_fails_and_runs_nothing(tmp_path, script):
    warned = callboard(tmp_path, "lint", script(dialect("return agent('' + Date.now())")))
    assert (warned.status, warned.out.splitlines()[-1]) == (0, "1 script checked: 0 errors, 1 warning.")
    assert warned.out.startswith("flow.js:2:19: warning: ")
    failed = callboard(tmp_path, "lint", script("import x from 'y'"), "--json")
    assert (failed.status, failed.json[0]["severity"]) == (2, "error")
    assert not (tmp_path / ".callboard").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_invariant_19_a_signal_leaves_the_run_interrupted(tmp_path, script, serve, number):
    server = serve(
        lambda request: "quick" if request.prompt == "t0" else str(request.disconnected.wait(PATIENCE))
    )
    process = start(tmp_path, "run", script(fan_out(36, agent="Explore")), *ON_MODEL)
    server.wait_until(lambda: len(server.requests) == 36)
    assert callboard(tmp_path, "runs", "--json").json[0]["status"] == "running"
    workers = child_processes(process.pid)
    process.send_signal(number)
    assert collect(process).status == (-number if number == signal.SIGKILL else 128 + number)
    for command in (["runs", "--json"], ["show", "--json"]):
        shown = callboard(tmp_path, *command).json
        run = shown[0] if isinstance(shown, list) else shown
        assert (run["status"], run["activeAgents"], run["process"]["counts"]["completed"]) == (
            "interrupted",
            0,
            1,
        )
    for worker in workers if number != signal.SIGKILL else ():
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_a_terminal_shows_phases_agents_and_tokens_live(tmp_path, script, serve):
    screen = ""
    serve(lambda request: "quick" if request.prompt == "first" else str(request.disconnected.wait(PATIENCE)))
    name = script(dialect("phase('Scan'); await agent('first'); await agent('p', {label: '[bold]slow one'})"))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    process = start(tmp_path, "run", name, *ON_MODEL, stderr=theirs, env=environment)
    os.close(theirs)
    try:
        while not all(words in screen for words in ("▸ Scan", "[bold]slow one", "tokens 15", "1 running")):
            screen += os.read(ours, 65536).decode(errors="replace")
    finally:
        process.terminate()
        process.communicate()
        os.close(ours)
    assert process.returncode == 143


def test_output_that_cannot_be_written_is_one_message_and_a_closed_pipe_is_none(tmp_path, script):
    name = script(fan_out(50, "Explore"))
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            done = callboard(tmp_path, "run", name, "--model", "rehearsal", stdout=full)
        assert (done.status, done.err.count("No space left on device")) == (1, 1)
    reading, writing = os.pipe()
    os.close(reading)
    process = start(tmp_path, "run", name, "--model", "rehearsal", stdout=writing, stderr=writing)
    os.close(writing)
    assert process.wait(PATIENCE) == 0


def test_the_root_may_not_hold_the_workspace(tmp_path, script):
    done = callboard(tmp_path, "--root", ".", "run", script(dialect("return 1")))
    assert (done.status, [path.name for path in tmp_path.iterdir()]) == (2, ["flow.js"])


@pytest.mark.parametrize(("flag", "args"), [("@@ada look", "@ada look"), ("[1] mend it", "[1] mend it")])
def test_text_that_looks_like_something_else_can_be_args(tmp_path, script, flag, args):
    assert callboard(tmp_path, "run", script(dialect("return args")), "--args", flag).out == f"{args}\n"
