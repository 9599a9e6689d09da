"""How a worker is admitted, refused and ended, and what it leaves behind."""

import os
import signal
import sys
from concurrent.futures import Future
from importlib.metadata import version

import pytest
from msgspec.structs import replace

from callboard import BadInput
from callboard.host.cluster.identity import mismatch, own_build
from callboard.protocol.messages import Assignment
from callboard.protocol.settings import Commands
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, Turn
from callboard.sandbox.commands.confinement import find_bubblewrap
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import child_processes, dialect
from support.workers import until
from support.workspaces import put, running

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has subreapers.")
DAEMON = "setsid env -i sleep 300 & echo $$ $! > pids.new; mv pids.new pids; sleep 300"


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("node")


@pytest.fixture
def at_work(workers, host, serve, tmp_path, scratch):
    """A worker whose child runs a command that has left a daemon. Gives its transport, and their pids."""
    commands = iter([Call("shell", {"command": DAEMON})])
    serve(lambda request: next(commands, "Done."))
    net = workers(1, shares_disk=True, env={"TMPDIR": str(scratch)}, replaces=False)
    runtime = host(
        ray="test",
        default_agent=None,
        model=MODELS["openai"],
        permissions="shell",
        commands={"sandbox": "off"},
    )
    runtime.start(source=dialect("return agent('go')"))
    until((tmp_path / "pids").exists)
    return net, [net.pid("worker-1"), *map(int, (tmp_path / "pids").read_text().split())]


@linux
@pytest.mark.parametrize("fate", ["killed", "cut off and stuck"])
def test_a_lost_worker_and_its_commands_stop_before_the_host_gives_it_up(at_work, scratch, fate):
    net, pids = at_work
    seen = []
    net.cluster._workers["worker-1"].when_fenced(lambda: seen.append([*filter(running, pids)]))
    if fate == "killed":
        net.kill("worker-1")
    else:
        net.cut("worker-1")
        os.kill(pids[0], signal.SIGSTOP)
    assert until(lambda: seen) == [[]]
    assert ("signal 9" if fate == "killed" else "lease") in until(lambda: net.exits.get("worker-1"))
    assert (net.cluster.lost, list(scratch.iterdir())) == (1, [])


@linux
def test_a_worker_whose_host_hangs_up_leaves_nothing(at_work, scratch):
    net, pids = at_work
    net.lose_cluster()
    assert ([*filter(running, pids)], list(scratch.iterdir())) == ([], [])


def test_each_host_has_its_own_folders_and_a_close_removes_them(workers, host, scratch, tmp_path):
    put(scratch, {"callboard-node-of-a-power-cut/file": ""})
    before, hosts = child_processes(), []
    for root in ("one", "two"):
        net = workers(1, env={"TMPDIR": str(scratch)})
        hosts.append((host(ray="test", root=tmp_path / root), net.pid("worker-1")))
    assert len(list(scratch.iterdir())) == 3
    for left, (runtime, pid) in zip((1, 0), hosts, strict=True):
        runtime.close()
        assert not running(pid)
        assert [path.stat().st_mode & 0o777 for path in scratch.iterdir()] == [0o700] * left
    assert child_processes() <= before


@pytest.mark.parametrize(
    ("files", "code", "cause"),
    [
        (
            {"callboard-9.9.dist-info/METADATA": "Name: callboard\nVersion: 9.9\n"},
            "WORKER_MISMATCH",
            f"Callboard 9.9, and this host has {version('callboard')}",
        ),
        ({"pykka.py": "raise ImportError('no Pykka here')"}, "WORKER_FAILED", "no Pykka here"),
    ],
)
def test_a_node_that_cannot_run_a_worker_gives_one_error_and_gets_no_key(
    workers, host, scratch, monkeypatch, files, code, cause
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-sent-to-a-worker")
    put(scratch, files)
    net = workers(2, env={"PYTHONPATH": str(scratch)})
    with pytest.raises(BadInput, match=cause) as refused:
        host(ray="test")
    assert refused.value.code == code
    assert b"sk-never" not in b"".join(net.sent)
    assert len(net.exits) == 2
    host().close()  # The root is free again.


def test_another_python_or_build_is_a_mismatch():
    assert mismatch(own_build()) is None
    assert "Python 3.10.1" in mismatch(replace(own_build(), python="3.10.1"))
    assert "another build" in mismatch(replace(own_build(), source="0"))


def test_a_node_that_cannot_confine_commands_runs_none(workers, host, serve, scratch, tmp_path):
    if not find_bubblewrap(Commands())[0]:
        pytest.skip("The host does not confine commands either.")
    server = serve(lambda request: "Done.")
    put(scratch, {"bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
    (scratch / "bwrap").chmod(0o755)
    net = workers(1, env={"PATH": f"{scratch}:{os.environ['PATH']}"})
    host(ray="test")
    assert "no namespaces" in net.cluster.known["worker-1"].unconfined
    turn = Turn(
        "run", "task", "task", "Go", Setup("model", model=MODELS["openai"]), Access(str(tmp_path), "shell")
    )
    ended = Future()
    net.cluster.start_child(Assignment(turn, worker="worker-1"), ended.set_result)
    end = ended.result(PATIENCE)
    assert (end.status, end.fatal, server.requests) == ("failed", True, [])
    assert "node-1 cannot confine" in end.reason
