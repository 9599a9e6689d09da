"""`connect`, and the host's end of it."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pykka
import pytest

from callboard import BadInput, HostGone, connect
from callboard.actors.runs.decisions import RunDecisions
from callboard.host.api.socket_format import short_address, socket_path
from callboard.storage.writer import Writer
from support.agents import PATIENCE
from support.command import callboard
from support.runs import dialect, fan_out, result_of, wait_for_event


def line_to(runtime):
    line = socket.socket(socket.AF_UNIX)
    with short_address(socket_path(runtime.root)) as address:
        line.connect(address)
    return line


def test_a_client_has_the_runtimes_methods_under_a_long_root(host, gate, tmp_path):
    runtime = host(root=tmp_path / ("deep" * 30) / ("deeper" * 30))
    path = socket_path(runtime.root)
    assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o700, 0o600]
    with connect(runtime.root) as client:
        run = client.start(source=fan_out(40))
        gate.wait_for(35)
        assert run.pause()
        assert run.send("t0", "hello")
        assert (run.snapshot().status, run.snapshot().process.counts.pending) == ("paused", 5)
        with pytest.raises(TimeoutError):
            run.wait(0.01)
        assert client.resume(run.id).id == run.id
        gate.open()
        assert list(run.events()) == list(runtime.get(run.id).events())
        assert run.wait(PATIENCE) == runtime.get(run.id).wait(PATIENCE)

        async def again():
            return await client.rerun("last")

        assert asyncio.run(again()).result == [f"t{n}" for n in range(40)]
        with pytest.raises(BadInput) as refusal:
            client.start(source=dialect("const a = ;"))
        assert refusal.value.code == "BAD_SCRIPT"


def test_one_key_gives_one_run_across_threads_clients_and_restarts(host, gate):
    runtime = host()
    fronts = [runtime, connect(runtime.root)] * 4
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda front: front.start(source=fan_out(1), key="order é" * 200).id, fronts))
    runtime.close()
    runtime = host()
    assert ids == {runtime.start(source=fan_out(1), key="order é" * 200).id}
    assert len(runtime.runs()) == 1


def test_a_client_gets_no_permission_that_it_did_not_ask_for(host):
    def touch(task):
        return task.call_tool("shell", command="touch a")["ok"]

    client = connect(host({"echo": touch}, permissions="shell", allow=["touch *"]).root)
    assert result_of(client, dialect("return agent('p')")) == "false"
    assert result_of(client, dialect("return agent('p')"), permissions="shell") == "true"


def test_a_client_outlives_its_host(host, gate, tmp_path):
    with pytest.raises(HostGone) as refusal:
        connect(tmp_path / ".callboard")
    assert refusal.value.code == "NO_HOST"
    runtime = host()
    run = connect(runtime.root).start(source=fan_out(1))
    runtime.close()
    assert run.wait(PATIENCE).status == "interrupted"
    with pytest.raises(HostGone):
        run.pause()
    gate.open()
    host(resume=True)
    assert run.wait(PATIENCE).result == ["t0"]


def test_silent_slow_and_garbled_clients_hold_up_nothing(runtime):
    big = runtime.start(source=dialect("await agent('x'.repeat(5e6)); await ask('Hold?')"))
    wait_for_event(big, "question-asked")
    with (
        line_to(runtime) as _silent,
        line_to(runtime) as halfway,
        line_to(runtime) as deaf,
        line_to(runtime) as garbled,
    ):
        halfway.sendall(b'{"type":')
        deaf.sendall(json.dumps({"type": "GetSnapshot", "runId": big.id, "brief": False}).encode() + b"\n")
        garbled.sendall(b"\xff[[[\n")
        assert json.loads(garbled.makefile().readline())["failure"]["code"] == "BAD_REQUEST"
        assert len(result_of(connect(runtime.root), fan_out(100, "echo"))) == 100
        runtime.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("callboard-c")]
    assert not socket_path(runtime.root).exists()


def test_actors_and_capacity_say_who_waits_for_what(runtime, gate, tmp_path):
    run = runtime.start(source=fan_out(50))
    gate.wait_for(35)
    capacity = callboard(tmp_path, "capacity", "--json").json
    assert [capacity[key] for key in ("limit", "used", "queued")] == [35, 35, 15]
    assert {holder["name"] for holder in capacity["holders"]} == {f"t{n}" for n in range(35)}
    assert (capacity["queue"][0]["nextTaskId"], capacity["queue"][0]["count"]) == ("task-36", 15)

    actors = callboard(tmp_path, "actors", "--json").json
    assert len(actors) == len(pykka.ActorRegistry.get_all()) == 39
    waits = {(each["kind"], each["parent"], each["waitsFor"]) for each in actors}
    assert {
        ("Run", "supervisor", "35 children, slots for 15 tasks"),
        ("Child", run.id, "the function gate"),
    } <= waits
    top = callboard(tmp_path, "top").out
    assert "Slots: 35 of 35 in use, 15 queued" in top
    assert "· · task-35 t34" in top
    assert callboard(tmp_path, "show", "--json").json["process"]["counts"]["pending"] == 15


@pytest.mark.parametrize(
    ("kind", "owner", "method"), [("Run", RunDecisions, "decide"), ("Journal", Writer, "commit")]
)
def test_the_admin_commands_answer_while_an_actor_is_stuck_and_name_it(
    runtime, gate, tmp_path, monkeypatch, kind, owner, method
):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    let_go, real = threading.Event(), getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given: let_go.wait() and real(*given))
    gate.open()
    try:
        while (
            f"STUCK: {kind} {run.id if kind == 'Run' else 'journal'}" not in callboard(tmp_path, "actors").out
        ):
            pass
        for command in (["capacity"], ["top"], ["show"], ["show", "last", "t0"], ["usage"], ["runs"]):
            assert callboard(tmp_path, *command).status == 0
    finally:
        let_go.set()
    assert run.wait(PATIENCE).status == "completed"
