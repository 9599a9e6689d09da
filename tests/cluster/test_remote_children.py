"""A Child on a worker does all that one on the host does."""

import json
import random
import sys
import threading
from pathlib import Path

import pytest

from callboard.host.live.introspection import actor_views
from support.agents import PATIENCE
from support.model_server import KEY, MODELS, Call, Reply
from support.runs import data_of, dialect, finish, make_repository, result_of, wait_for_event
from support.team_model import TeamModel, deliverable
from support.workers import until

MCP_SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
WHERE = Call("shell", {"command": "echo $PPID"})


@pytest.fixture
def on_worker(workers, host):
    """Makes a host with one worker that shares its disk, and gives the transport too."""

    def make(env=None, **settings):
        net = workers(1, shares_disk=True, env=env)
        return host(ray="test", default_agent=None, model=MODELS["openai"], **settings), net

    return make


def calling(*calls):
    """A model that makes these calls, and answers with their results."""
    return lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls)


def ask(**options):
    return dialect(f"return agent('go', {json.dumps(options)})")


def test_a_worktree_is_set_up_edited_and_verified_over_a_network_that_doubles_packets(
    on_worker, serve, tmp_path
):
    make_repository(tmp_path, {"a.txt": "old\n"})

    def model(request):
        if not request.responses:
            return Reply(calls=[WHERE])
        if request.responses == 2:
            return Call("write", {"path": "b.txt", "content": "new\n"})
        return json.dumps({"pid": int(request.tool_results[0].split()[0])})

    server = serve(model)
    runtime, net = on_worker(permissions="shell", worktree={"setup": [["touch", "ready"]]})
    dice = random.Random(1)
    net.tamper = lambda packet: [packet] * dice.randint(1, 3)
    schema = {"type": "object", "properties": {"pid": {"type": "integer"}}, "required": ["pid"]}
    checks = [{"argv": ["ls", "ready", "b.txt"]}]
    run = runtime.start(source=ask(isolation="worktree", schema=schema, verification={"checks": checks}))
    done = run.wait(PATIENCE)
    assert (done.status, done.error) == ("completed", None)
    assert len(server.requests) == len(data_of(run, "model-request")) == 4
    assert len(data_of(run, "verification-failed")) == 1
    [made] = (tmp_path / ".callboard/worktrees").rglob("b.txt")
    assert made.read_text() == "new\n"
    assert not (tmp_path / "b.txt").exists()


def test_permissions_secrets_and_approvals_hold(on_worker, serve, tmp_path):
    (tmp_path / ".env").write_text("PASSWORD=swordfish")
    (tmp_path / "notes.txt").write_text(f"The key is {KEY}")
    serve(
        calling(
            Call("read", {"path": ".env"}),
            Call("read", {"path": "notes.txt"}),
            Call("write", {"path": "yes.txt", "content": "y"}),
            Call("write", {"path": "no.txt", "content": "n"}),
        )
    )
    runtime, _ = on_worker(approver=lambda question: "yes.txt" in repr(question))
    secret, notes, _, refused = json.loads(result_of(runtime, ask()))
    assert "swordfish" not in secret
    assert "The key is [hidden:ANTHROPIC_API_KEY]" in notes
    assert "turned down" in refused
    assert [path.name for path in tmp_path.glob("[yn][eo]*.txt") if path.name != "notes.txt"] == ["yes.txt"]


def test_a_child_is_described_steered_and_stopped(on_worker, serve):
    released = threading.Event()

    def model(request):
        if request.responses:
            request.disconnected.wait(PATIENCE)
        released.wait(PATIENCE)
        return "Done."

    server = serve(model)
    runtime, net = on_worker()
    run = runtime.start(source=ask())
    task = wait_for_event(run, "agent-started").data["taskId"]
    server.wait_until(lambda: server.in_flight)
    wait = f"the model {MODELS['openai']}"
    until(
        lambda: (
            [(v.kind, v.waits_for) for v in actor_views(runtime._system) if v.id == task] == [("Child", wait)]
        )
    )
    assert [each.children for each in net.cluster.status] == [1]
    run.send(task, "Also this.")
    released.set()
    server.wait_until(lambda: len(server.requests) == 2)
    assert server.requests[1].last_user == "Also this."
    run.stop()
    assert run.wait(PATIENCE).status == "stopped"
    assert server.requests[1].disconnected.wait(PATIENCE)
    assert [each.children for each in net.cluster.status] == [0]


def test_children_use_the_hosts_mcp_server(on_worker, serve):
    serve(calling(Call("mcp__s__add", {"a": 1, "b": 2}), Call("mcp__s__complain")))
    runtime, net = on_worker(mcp={"s": {"command": sys.executable, "args": [MCP_SERVER]}})
    added, complaint = json.loads(result_of(runtime, ask()))
    assert (added, "no such ticket" in complaint) == ("3", True)
    assert b"mcp__s__add" in b"".join(net.sent)


def test_a_teams_agents_call_its_tools_from_a_worker(on_worker, serve, tmp_path):
    serve(TeamModel([deliverable("a")]))
    runtime, net = on_worker(permissions="shell")
    done = runtime.start_team("Make it.").wait(PATIENCE)
    assert (done.status, (tmp_path / "a.txt").read_text()) == ("completed", "Made.")
    assert b"team_work_verify" in b"".join(net.sent)


def test_an_isolated_team_passes_its_gate_with_its_agents_on_a_worker(on_worker, serve, tmp_path):
    make_repository(tmp_path, {"old.txt": "old"})
    serve(TeamModel([deliverable("a")]))
    runtime, net = on_worker(permissions="write")
    done = runtime.start_team("Make it.", isolated=True, checks=["test -s a.txt"]).wait(PATIENCE)
    assert (done.status, done.team.gate.status, (tmp_path / "a.txt").exists()) == (
        "completed",
        "passed",
        False,
    )
    assert Path(done.team.worktree, "a.txt").read_text() == "Made."
    assert b"team_work_report" in b"".join(net.sent)


def test_keys_and_a_set_up_are_sent_once_and_are_in_no_processs_environment(on_worker, serve):
    server = serve(lambda request: "Done.")
    runtime, net = on_worker(env={"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"})
    schema = {"description": "a-long-schema"}
    options = json.dumps({"schema": schema})
    finish(runtime, dialect(f"return parallel([1, 2, 3].map(i => () => agent(`t${{i}}`, {options})))"))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert [sum(text in piece for piece in net.sent) for text in (KEY.encode(), b"a-long-schema")] == [1, 1]
    if sys.platform == "linux":
        assert KEY.encode() not in Path(f"/proc/{net.pid('worker-1')}/environ").read_bytes()
