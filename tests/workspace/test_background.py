"""Background commands: what they share with their task's other commands, and that they end with it."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from callboard.agents.tools import background as background_tools
from callboard.protocol.settings import Commands
from callboard.protocol.tasks import Worktree
from callboard.sandbox.commands import background
from callboard.sandbox.commands.confinement import describe_confinement
from callboard.sandbox.git import worktree_changes
from support import command
from support.agents import PATIENCE
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, result_of
from support.workers import until
from support.workspaces import commit, put, running

confining = pytest.mark.skipif(
    not describe_confinement(Commands())[0], reason="bubblewrap does not work here"
)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="daemons are found through /proc")
either_way = pytest.mark.parametrize("sandbox", ["auto", "off"])

SERVER = """
import socket, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    print("Port", server.getsockname()[1], "is open")
    while True:
        with server.accept()[0] as client:
            client.sendall(sys.argv[2].encode() + b"\\n")
"""
GONE = "no longer running"
DAEMON = "setsid sh -c 'echo $$ >> pids; exec sleep 600' & "
TREE = f"{DAEMON} sleep 600 & echo $! >> pids; until [ $(wc -l < pids) = 2 ]; do sleep 0.02; done; echo up"


def server(port, says):
    return shlex.join([sys.executable, "-S", "-c", SERVER, str(port), says])


def ask(port):
    return f"cat < /dev/tcp/127.0.0.1/{port}"


def in_background(line):
    return Call("shell", {"command": line, "background": True})


def last_id(request):
    return re.findall(r"bg-\w+", " ".join(request.tool_results))[-1]


def start(task, line, text):
    """Start a command, and give its id and its output up to `text`."""
    first = task.call_tool("shell", command=line, background=True)
    assert first["running"], first
    said = task.call_tool("shell_output", id=first["id"], until=text)["text"]
    assert text in said
    return first["id"], said


def pids_in(folder):
    return [int(pid) for pid in (folder / "pids").read_text().split()]


@pytest.fixture
def as_task(host):
    """Runs a function as a task's agent, and gives the run."""

    def run(work, sandbox="auto", options="", **settings):
        raised = []

        def agent(task):
            try:
                work(task)
            except BaseException as error:
                raised.append(error)
            return "Done."

        settings = {"permissions": "shell", "commands": {"sandbox": sandbox}} | settings
        runtime = host({"work": agent}, default_agent="work", **settings)
        done = runtime.start(source=dialect(f"return agent('go', {{{options}}})")).wait(PATIENCE)
        if raised:
            raise raised[0]
        assert done.result == "Done.", done
        return done

    return run


@pytest.fixture
def on_model(host):
    return lambda **settings: host(
        default_agent=None, model=MODELS["openai"], permissions="shell", **settings
    )


@either_way
def test_a_server_is_reached_read_and_stopped(as_task, sandbox):
    def work(task):
        id, said = start(task, server(0, "hello"), "is open")
        port = said.split()[1]
        assert task.call_tool("shell", command=ask(port))["stdout"] == "hello\n"
        again = task.call_tool("shell_output", id=id, until="never", wait_seconds=0.01)
        assert (again["running"], again["text"]) == (True, "")
        assert "has not come" in again["output"]
        stopped = task.call_tool("shell_stop", id=id)
        assert (stopped["ok"], stopped["running"]) == (True, False)
        assert "refused" in task.call_tool("shell", command=ask(port))["stderr"]

    as_task(work, sandbox)


@confining
def test_each_task_has_its_own_tmp_and_loopback(host, tmp_path):
    both, file = threading.Barrier(2), f"/tmp/{tmp_path.name}-{os.getpid()}"

    def work(task):
        task.call_tool("shell", command=f"echo {task.prompt} >> {file}")
        start(task, f"echo again >> {file}; {server(8000, task.prompt)}", "is open")
        both.wait(PATIENCE)
        return task.call_tool("shell", command=f"cat {file}; {ask(8000)}")["stdout"]

    runtime = host({"work": work}, default_agent="work", permissions="shell")
    source = dialect("return parallel(['a', 'b'].map(name => () => agent(name)))")
    assert result_of(runtime, source) == ["a\nagain\na\n", "b\nagain\nb\n"]
    assert not os.path.exists(file)


@confining
def test_clearing_tmp_harms_no_command_and_the_sandbox_holds(as_task, tmp_path):
    def work(task):
        id, _ = start(task, "echo up; sleep 600", "up")
        task.call_tool("shell", command="mkdir /tmp/x; rmdir /tmp/x /tmp/.callboard-sandbox/* /tmp/.call*")
        assert not task.call_tool("shell", command="touch .callboard/new")["ok"]
        assert not task.call_tool("shell", command=f"touch {tmp_path.parent}/outside")["ok"]
        assert task.call_tool("shell_output", id=id)["running"]

    as_task(work)


@confining
def test_without_nsenter_the_model_and_the_user_are_told(as_task, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **k: None if name == "nsenter" else which(name, **k))

    def work(task):
        assert task.call_tool("shell", command="touch /tmp/mine")["ok"]
        assert not task.call_tool("shell", command="test -e /tmp/mine")["ok"]
        assert "nsenter" in task.call_tool("shell", command="sleep 600", background=True)["output"]

    assert "nsenter" in " ".join(as_task(work).warnings)


def test_how_a_command_ended_is_told(as_task):
    def work(task):
        line = "until [ -e go ]; do sleep 0.02; done; echo oh >&2; exit 3"
        first, second = (task.call_tool("shell", command=line, run_in_background=True)["id"] for _ in "12")
        assert f"{first} has been running for" in task.call_tool("shell", command="sleep 0")["output"]
        assert first not in task.call_tool("shell", command="true")["output"]
        (task.workspace / "go").touch()
        ended = task.call_tool("shell_output", id=first, wait_seconds=60)
        assert (ended["code"], ended["exit_code"], ended["text"]) == ("COMMAND_FAILED", 3, "oh\n")
        told = until(lambda: re.findall(r"(bg-\w+) exited", task.call_tool("shell", command=":")["output"]))
        assert told == [second]
        assert task.call_tool("shell_stop", id=second)["ok"]

    as_task(work, "off")


def test_bad_calls_and_floods_are_bounded(as_task, monkeypatch):
    monkeypatch.setattr(background, "MAX_RUNNING", 1)

    def work(task):
        id, _ = start(task, "echo up; until [ -e go ]; do sleep 0.02; done; seq 400000", "up")
        assert task.call_tool("shell", command="true", background=True)["code"] == "TOO_MANY_COMMANDS"
        unknown = task.call_tool("shell_stop", id="1")
        assert (unknown["code"], id in unknown["message"]) == ("UNKNOWN_COMMAND", True)
        (task.workspace / "go").touch()
        flood = task.call_tool("shell_output", id=id, wait_seconds=60)
        assert (len(flood["text"]), flood["text"].split()[-1]) == (24_000, "400000")
        assert task.call_tool("read", path=re.search(r"output:\w+", flood["output"])[0])["total_lines"] > 1e5
        monkeypatch.setattr(background_tools, "_FIRST_SECONDS", PATIENCE)
        assert task.call_tool("shell", command="a\0", background=True)["code"] == "BAD_COMMAND"

    as_task(work, "off")


def test_an_allow_pattern_covers_the_start_and_the_rest_needs_none(as_task):
    def work(task):
        assert task.call_tool("shell", command="yes", background=True)["code"] == "PERMISSION_DENIED"
        id = task.call_tool("shell", command="sleep 600", background=True)["id"]
        assert task.call_tool("shell_stop", id=id)["ok"]

    done = as_task(
        work, "off", "tools: ['Bash', 'BashOutput', 'KillShell']", permissions="read", allow=["sleep *"]
    )
    assert not any("has no tool" in warning for warning in done.warnings)


@on_linux
@either_way
def test_nothing_outlives_the_task(as_task, tmp_path, sandbox):
    def work(task):
        start(task, TREE, "up")
        assert [running(pid) for pid in pids_in(tmp_path)] == [True, True]

    as_task(work, sandbox)
    assert not any(map(running, pids_in(tmp_path)))
    for each in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            assert not os.readlink(each).startswith(("mnt:", "net:"))


@confining
def test_checks_reach_a_running_server_and_a_follow_up_finds_it(on_model, serve):
    def model(request):
        if request.responses == 0:
            return in_background(server(8000, "hello"))
        if request.responses == 1:
            return Call("shell_output", {"id": last_id(request), "until": "is open"})
        if len(request.user_texts) == 2 and request.body["messages"][-1]["role"] == "user":
            return Call("shell", {"command": f"{ask(8000)} > /tmp/heard"})
        return "Done."

    asked = serve(model)
    check = json.dumps({"argv": ["bash", "-c", f"{ask(8000)} | cmp - /tmp/heard"]})
    assert result_of(on_model(), dialect(f"return agent('go', {{verification: {{checks: [{check}]}}}})"))
    assert [GONE in text for text in asked.requests[-1].user_texts] == [False, False]


@confining
def test_with_none_running_a_check_has_a_clean_tmp(as_task):
    check = "verification: {checks: [{argv: ['test', '!', '-e', '/tmp/mine']}]}"
    as_task(lambda task: task.call_tool("shell", command="touch /tmp/mine"), options=check)


def test_a_stop_ends_them_though_the_function_ignores_it(host, tmp_path):
    def deaf(task):
        start(task, "echo $$ > pids; echo up; sleep 600", "up")
        ready.set()
        over.wait(PATIENCE)

    ready, over = threading.Event(), threading.Event()
    runtime = host({"deaf": deaf}, default_agent="deaf", permissions="shell", grace_seconds=0.05)
    run = runtime.start(source=dialect("return agent('go')"))
    try:
        assert ready.wait(PATIENCE)
        run.stop()
        until(lambda: not running(*pids_in(tmp_path)))
    finally:
        over.set()


def test_closing_ends_them_and_a_resumed_model_is_told_once(on_model, serve, tmp_path):
    def model(request):
        if not request.responses:
            waits = Call("shell", {"command": "echo $$ >> pids; sleep 600"})
            return Reply(calls=[in_background("echo $$ >> pids; sleep 601"), waits])
        return Call("list") if request.responses == 1 else "Done."

    asked, runtime = serve(model), on_model()
    run = runtime.start(source=dialect("return agent('go')"))
    until(lambda: (tmp_path / "pids").exists() and len(pids_in(tmp_path)) == 2)
    runtime.close()
    assert not any(map(running, pids_in(tmp_path)))
    assert on_model().resume(run.id).wait(PATIENCE).result == "Done."
    _, notice = asked.requests[-1].user_texts
    assert (GONE in notice, "sleep 601" in notice, "sleep 600" in notice) == (True, True, False)


@on_linux
@either_way
def test_nothing_outlives_a_killed_host_and_the_model_is_told(serve, on_model, tmp_path, sandbox):
    arrived = threading.Event()

    def model(request):
        if not request.responses:
            return in_background(TREE)
        if GONE not in request.last_user:
            arrived.set()
            request.disconnected.wait(PATIENCE)
        return last_id(request) if last_id(request) in request.last_user else "It was not named."

    serve(model)
    put(
        tmp_path, {"callboard.toml": f'commands.sandbox = "{sandbox}"', "a.js": dialect("return agent('go')")}
    )
    flags = ("--model", MODELS["openai"], "--permissions", "shell")
    with command.start(tmp_path, "run", "a.js", *flags) as process:
        try:
            assert arrived.wait(PATIENCE)
            until(lambda: (tmp_path / "pids").exists() and len(pids_in(tmp_path)) == 2)
            assert all(map(running, pids_in(tmp_path)))
        finally:
            process.send_signal(signal.SIGKILL)
    until(lambda: not any(map(running, pids_in(tmp_path))))
    assert on_model().resume("last").wait(PATIENCE).result.startswith("bg-")


def test_in_a_team_they_end_with_the_turn(on_model, serve, tmp_path):
    def model(request):
        if not request.responses:
            return in_background("echo $$ > pids; sleep 600")
        until(lambda: (tmp_path / "pids").exists() and pids_in(tmp_path))
        if any(GONE in text for text in request.user_texts):
            seen.append(running(*pids_in(tmp_path)))
        return "Nothing to do for now."

    seen = []
    asked = serve(model)
    team = on_model(commands={"sandbox": "off"}).start_team("Wait.")
    until(lambda: len(asked.requests) > 1)
    assert "ends with your turn" in asked.requests[1].tool_results[0]
    assert until(lambda: seen)[0] is False
    team.stop()


def test_a_worktree_is_verified_while_files_come_and_go(as_task, tmp_path):
    commit(project := tmp_path / "project", {"a.txt": "old\n"})
    churn = "while :; do mkdir d; touch t{1..40} d/t{1..40}; rm -r d t*; done"

    def work(task):
        start(task, f"echo new > a.txt; echo up; {churn}", "up")

    rules = "{requiredChangedPaths: ['a.txt'], checks: [{argv: ['true']}]}"
    done = as_task(work, options=f"isolation: 'worktree', verification: {rules}", workspace=project)
    assert done.status == "completed"


def test_a_file_that_goes_while_git_lists_a_worktrees_changes_is_left_out(tmp_path, monkeypatch):
    commit(tmp_path, {"a.txt": "old\n"})
    put(tmp_path, {"kept": "x", "gone": "x"})
    git, files = worktree_changes.Git(tmp_path), worktree_changes._files
    monkeypatch.setattr(worktree_changes, "_files", lambda new: (tmp_path / "gone").unlink() or files(new))
    worktree = Worktree(path=str(tmp_path), branch="main", base=git.line("rev-parse", "HEAD"))
    after = worktree_changes.changes_of(git, worktree).after
    assert git.fields("ls-tree", "--name-only", after) == ["a.txt", "kept"]
