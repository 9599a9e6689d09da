"""Operators see each node, and where each task ran."""

import json
import sys
import threading

import pytest
from click.testing import CliRunner

from callboard.cli import main
from callboard.host.cluster import connect
from callboard.host.join_or_host import JoinOrHost
from callboard.host.operations import doctor
from callboard.protocol.cluster.transport import Gone, NodeLeft, NodeUnfit
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect
from support.workers import until


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `serve` would keep the signals.
    monkeypatch.setattr(doctor, "_HOST_SECONDS", PATIENCE)

    def invoke(*words, status=0):
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return " ".join(done.output.split())

    return invoke


def test_every_view_follows_a_task_from_one_node_to_the_next(workers, host, serve, cli, tmp_path):
    go = threading.Event()
    server = serve(lambda request: go.wait(PATIENCE) and "done")
    net = workers(1, shares_disk=True, replaces=False)
    runtime = host(ray="test", default_agent=None, model=MODELS["openai"], agents={"own": lambda task: "ok"})
    script = "await agent('a', {label: 'near', agentType: 'own'}); return agent('b', {label: 'far'})"
    run = runtime.start(source=dialect(script))
    until(lambda: server.requests)

    shown = cli("capacity")
    assert "Ray (test): 1 worker on 1 node" in shown
    assert "node-1 node-1 ready 1 of 1 1" in shown
    assert shown.endswith("node-1 far")
    assert "far Child node-1" in cli("actors")
    assert json.loads(cli("doctor", "--json"))["cluster"]["nodes"][0]["workers"][0]["id"] == "worker-1"
    sample = runtime.registry.get_sample_value
    assert sample("callboard_node_tasks", {"node": "node-1", "address": ""}) == 1

    (tmp_path / "flow.js").write_text(dialect("return 1"))
    for flags in (["--no-ray"], ["--ray", "local"]):
        assert "its runs use Ray (test)" in cli("run", "flow.js", *flags, status=2)
    assert len(runtime.runs()) == 1

    net.kill("worker-1")
    until(lambda: "a worker: none is ready" in (run.snapshot().wait_reason or ""))
    assert sample("callboard_workers_lost_total") == 1
    go.set()
    net.add()
    assert run.wait(PATIENCE).result == "done"
    shown = cli("show")
    assert "On the host, because its agent is a function of the host: near" in shown
    assert "host (function) near" in shown
    assert "node-2 (1 move) far" in shown
    assert "Ran on node node-2, worker worker-2 Left a worker: the worker worker-1" in cli(
        "show", "last", "far"
    )

    net.lose_cluster("the head does not answer")
    assert "The host has lost its cluster: the head does not answer." in cli("doctor")
    assert sample("callboard_cluster_up") == 0


@pytest.mark.parametrize("end", [NodeLeft("node-9"), Gone("the head does not answer")])
def test_a_refused_node_is_named_by_its_address_until_it_leaves(end, workers, host, cli):
    net = workers(1)
    host(ray="test")
    net.report(NodeUnfit("node-9", "10.0.0.9", "WORKER_MISMATCH", "Callboard is not installed there"))
    until(lambda: net.cluster.refused)
    assert "10.0.0.9 node-9 refused 0 of 0" in cli("capacity")
    assert "The node 10.0.0.9 cannot run a worker" in cli("doctor")
    net.report(end)
    until(lambda: not net.cluster.refused)
    assert "10.0.0.9" not in cli("doctor")


@pytest.mark.parametrize("words", [("run", "flow.js"), ("team", "run", "Do it."), ("serve", "--port", "0")])
def test_the_missing_extra_is_named_and_nothing_starts(words, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    (tmp_path / "flow.js").write_text(dialect("return 1"))
    assert "pip install 'callboard[ray]'" in cli(*words, "--ray", "local", status=2)
    assert "no run" in cli("show", status=2).lower()


def test_a_server_that_cannot_take_over_says_why_once(tmp_path, caplog):
    tries = []
    with JoinOrHost(tmp_path / "root", tmp_path, ray="no address") as host:
        host.watch(lambda: tries.append(1) or host.ensure_host())
        until(lambda: len(tries) > 2)
    assert caplog.text.count("cannot take over as host: The Ray address 'no address'") == 1


def test_a_host_with_no_cluster_refuses_a_run_that_asks_for_one(runtime, cli, tmp_path):
    (tmp_path / "flow.js").write_text(dialect("return 1"))
    assert "its runs use no Ray cluster" in cli("run", "flow.js", "--ray", "auto", status=2)
    assert "its runs use no Ray cluster" in cli("serve", "--port", "0", "--ray", "auto", status=2)
    assert not runtime.runs()
    (tmp_path / "callboard.toml").write_text('ray = "auto"')
    assert "`ray` in callboard.toml does not apply" in cli("run", "flow.js")


def test_a_projects_cluster_is_used_only_where_it_is_trusted_and_needed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(connect, "transport_for", lambda *_: pytest.fail("It joined the cluster."))
    (tmp_path / "flow.js").write_text(dialect("return 1"))
    (tmp_path / "callboard.toml").write_text('ray = "auto"')
    assert 'callboard.toml sets: ray = "auto"' in cli("run", "flow.js", "--no-ray")
    cli("run", "flow.js", "--untrusted")
    cli("delete", "last", "--run")
    assert "`callboard doctor --ray auto` tries it" in cli("doctor")


def test_doctor_tries_a_cluster_and_sends_it_no_key(workers, cli, monkeypatch):
    assert "is not `auto`, `local` or HOST:PORT" in cli("doctor", "--ray", "nowhere", status=1)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-0123456789abcdef")
    net = workers(1)
    assert "Ray (test): 1 worker on 1 node" in cli("doctor", "--ray", "test")
    assert b"sk-dummy" not in b"".join(net.sent)
    assert list(net.exits) == ["worker-1"]
