"""The tool loop, against a scripted server."""

import asyncio
import os
import threading

import msgspec
import pytest

from callboard.protocol.settings import Commands
from callboard.protocol.tasks import Usage
from callboard.protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    Entry,
    Failed,
    MayHaveWritten,
    Recorded,
    Said,
    Steer,
    ToolDenied,
)
from support.model_server import MODELS, Call, Reply, Tokens
from support.model_turns import PATIENCE, Child, FakeTool, both_wires, in_order, scripted


def noting(calls, name="note", needs="read"):
    async def run(arguments):
        calls.append(arguments)
        return "noted"

    return FakeTool(name, run, needs)


@both_wires
def test_a_model_reads_a_file_and_answers(wire, tmp_path):
    (tmp_path / "a.txt").write_text("größe: 42")
    script = in_order(Reply("Looking.", [Call("read", {"path": "a.txt"})]), "It is 42.")
    with scripted(wire, tmp_path, script) as (bench, server):
        child = bench.start("  What size? 🙂\n")
        assert child.finish() == Answered("It is 42.")
    first, second = server.requests
    assert first.user_texts == ["  What size? 🙂\n"]
    assert first.body["stream"]
    assert "größe: 42" in second.tool_results[0]
    assert [(said.model, said.text, said.tools) for said in child.said] == [
        (MODELS[wire], "Looking.", ("read",)),
        (None, None, ()),
        (MODELS[wire], "It is 42.", ()),
    ]
    stored = b"".join(bytes(entry.message) for entry in child.history).decode()
    assert "What size" not in stored
    assert "returned to a program" not in stored


@pytest.mark.parametrize(
    ("wire", "reported", "usage"),
    [
        ("openai", Tokens(100, 7, cache_read=30), Usage.of(100, 7, 30)),
        ("anthropic", Tokens(100, 7, cache_read=30, cache_write=5), Usage.of(100, 7, 30, 5)),
        ("openai", None, None),
        ("anthropic", None, None),
    ],
)
def test_usage_is_as_reported_or_unknown(wire, reported, usage, tmp_path):
    with scripted(wire, tmp_path, in_order(Reply("ok", usage=reported))) as (bench, _):
        child = bench.start()
        child.finish()
    assert [said.usage for said in child.said] == [usage]


def test_nothing_is_acted_on_before_it_is_recorded(tmp_path):
    calls = []
    with scripted("openai", tmp_path, in_order(Call("note"), "done"), tools=[noting(calls)]) as (bench, _):
        child = bench.start()
        assert child.receive().tools == ("note",)
        bench.settle()
        assert calls == []
        child.tell(Recorded())
        assert child.receive().model is None
        bench.settle()
        assert child.mailbox.empty()
        child.tell(Recorded())
        assert child.receive().text == "done"
        bench.settle()
        assert child.mailbox.empty()
        child.tell(Recorded())
        assert child.receive() == Answered("done")


def test_reads_run_together_and_writes_in_their_place(tmp_path):
    order, both = [], asyncio.Barrier(2)

    async def look(arguments):
        await both.wait()
        order.append("look")
        return f"saw {arguments['n']}"

    async def change(arguments):
        order.append(f"begin {arguments['n']}")
        await asyncio.sleep(0)
        order.append(f"end {arguments['n']}")
        return f"did {arguments['n']}"

    names = ["look", "look", "change", "change", "look", "look"]
    script = in_order(Reply(calls=[Call(name, {"n": n}) for n, name in enumerate(names)]), "done")
    tools = [FakeTool("look", look), FakeTool("change", change, "write")]
    with scripted("openai", tmp_path, script, tools=tools) as (bench, server):
        assert bench.run(permissions="write") == Answered("done")
    assert order == ["look", "look", "begin 2", "end 2", "begin 3", "end 3", "look", "look"]
    assert server.requests[1].tool_results == ["saw 0", "saw 1", "did 2", "did 3", "saw 4", "saw 5"]


@both_wires
def test_bad_calls_go_back_to_the_model(wire, tmp_path):
    calls = []
    bad = [Call("note", '{"a": '), Call("note", "[1]"), Call("teleport")]
    with scripted(wire, tmp_path, in_order(Reply(calls=bad), "sorry"), tools=[noting(calls)]) as (
        bench,
        server,
    ):
        assert bench.run() == Answered("sorry")
    malformed, not_an_object, unknown = server.requests[1].tool_results
    assert "not valid JSON" in malformed
    assert "must be a JSON object" in not_an_object
    assert "teleport" in unknown
    assert calls == []


def test_a_call_beyond_the_permissions_is_reported(tmp_path):
    script = in_order(Call("write", {"path": "new.txt", "content": "x"}), "I may not.")
    with scripted("openai", tmp_path, script) as (bench, _):
        child = bench.start()
        assert child.finish() == Answered("I may not.")
    assert [report.needs for report in child.reports if isinstance(report, ToolDenied)] == ["write"]
    assert not (tmp_path / "new.txt").exists()


@both_wires
def test_lone_surrogates_break_nothing(wire, tmp_path):
    calls = []
    script = in_order(Reply("a\ud800", [Call("note", {"k\udc00": "v\ud800"})]), "b\udfff")
    with scripted(wire, tmp_path, script, tools=[noting(calls)]) as (bench, _):
        child = bench.start("p\ud800")
        assert child.finish() == Answered("b\ufffd")
        stored = msgspec.json.decode(msgspec.json.encode(child.history), type=tuple[Entry, ...])
        assert bench.run(history=stored[:2]) == Answered("b\ufffd")
    assert calls == [{"k\ufffd": "v\ufffd"}]
    assert child.said[0].text == "a\ufffd"


@both_wires
def test_an_empty_response_is_nudged_once(wire, tmp_path):
    def script(request):
        return "here" if request.prompt == "shy" and "empty" in request.last_user else " \n"

    with scripted(wire, tmp_path, script) as (bench, server):
        assert bench.run("shy") == Answered("here")
        assert "empty response twice" in bench.run("mute").error
    assert len(server.requests) == 4


@both_wires
def test_max_tokens_caps_one_response(wire, tmp_path):
    calls = []
    script = in_order(Reply("Once upon", [Call("note")], stop="length"))
    with scripted(wire, tmp_path, script, tools=[noting(calls)]) as (bench, server):
        end = bench.run(max_tokens=12)
    body = server.requests[0].body
    assert body.get("max_completion_tokens", body.get("max_tokens")) == 12
    assert (end.limit_reached, end.text, end.fatal, calls) == (True, "Once upon", False, [])
    assert "12 tokens" in end.error


def test_max_turns_ends_an_endless_loop(tmp_path):
    calls = []
    with scripted("openai", tmp_path, lambda _: Call("note"), tools=[noting(calls)], max_turns=3) as (
        bench,
        server,
    ):
        end = bench.run()
    assert "`max_turns`" in end.error
    assert (len(server.requests), len(calls)) == (3, 2)


@both_wires
def test_a_steer_during_the_final_request_causes_another(wire, tmp_path):
    steered = threading.Event()

    def script(request):
        assert steered.wait(PATIENCE)
        return f"after {request.last_user}"

    with scripted(wire, tmp_path, script) as (bench, server):
        child = bench.start("task", steers=("early",))
        assert child.receive().entry.steers == 1
        child.tell(Recorded())
        server.wait_until(lambda: server.requests)
        child.tell(Steer("one"))
        child.tell(Steer("two"))
        steered.set()
        assert child.finish() == Answered("after two")
    assert [request.user_texts for request in server.requests] == [
        ["task", "early"],
        ["task", "early", "one", "two"],
    ]
    assert [entry.steers for entry in child.history] == [1, 0, 2, 0]


@both_wires
def test_a_turn_goes_on_from_any_point_of_its_history(wire, tmp_path):
    calls = []
    script = in_order(Call("note"), "done", "steered")
    with scripted(wire, tmp_path, script, tools=[noting(calls)]) as (bench, server):
        first = bench.start()
        first.finish()
        repair = bench.start("Reformat.", repair=True)
        repair.finish()
        history, asked = first.history, len(server.requests)

        finished = bench.start(history=history + repair.history)
        assert finished.finish() == Answered("done")
        assert (finished.said, len(server.requests)) == ([], asked)

        assert bench.run(history=history, steers=("more",)) == Answered("steered")
        assert bench.run(history=history[:2]) == Answered("done")
        assert server.requests[-1].tool_results == ["noted"]

        unanswered = bench.start(history=history[:1], steers=("go on",))
        assert unanswered.finish() == Answered("done")
        assert "outcome unknown" in server.requests[-1].tool_results[0]
        assert b"outcome unknown" in bytes(unanswered.history[0].message)
    assert len(calls) == 1


def test_a_history_that_cannot_be_read_fails_the_turn(tmp_path):
    with scripted("openai", tmp_path, in_order()) as (bench, server):
        end = bench.run(history=(Entry(msgspec.Raw(b'{"kind": "gossip"}')),))
    assert isinstance(end, Failed)
    assert server.requests == []


@both_wires
def test_cancel_closes_the_request(wire, tmp_path):
    with scripted(wire, tmp_path, lambda request: str(request.disconnected.wait(PATIENCE))) as (
        bench,
        server,
    ):
        child = bench.start()
        server.wait_until(lambda: server.requests)
        child.tell(Cancel())
        assert child.receive() == Cancelled()
        assert server.requests[0].disconnected.wait(PATIENCE)
    assert len(server.requests) == 1


def test_cancel_at_any_moment_ends_the_turn_once(tmp_path):
    with scripted("openai", tmp_path, lambda request: str(request.disconnected.wait(PATIENCE))) as (bench, _):
        turn = bench.turn()

        async def cancel_after(steps):
            child = Child(bench.agent, turn)
            for _ in range(steps):
                await asyncio.sleep(0)
            child.tell(Cancel())
            child.tell(Cancel())
            return child

        for steps in range(60):
            child = bench.on_loop(cancel_after(steps))
            assert child.receive() == Cancelled()
            bench.settle()
            assert child.mailbox.empty()


def test_cancel_ends_a_command_before_it_is_reported(tmp_path):
    os.mkfifo(tmp_path / "pid")
    script = in_order(Call("shell", {"command": "echo $$ > pid; exec tail -f /dev/null"}))
    with scripted("openai", tmp_path, script) as (bench, _):
        # A sandbox has process ids of its own.
        child = bench.start(permissions="shell", commands=Commands(sandbox="off"))
        assert isinstance(child.receive(), Said)
        child.tell(Recorded())
        pid = int((tmp_path / "pid").read_text())
        child.tell(Cancel())
        assert [child.receive(), child.receive()] == [MayHaveWritten(), Cancelled()]
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@both_wires
def test_many_turns_run_at_once_and_close_ends_their_connections(wire, tmp_path, monkeypatch):
    monkeypatch.setattr("callboard.agents.model.stream.transport._KEEP_ALIVE_SECONDS", 2 * PATIENCE)
    everyone = threading.Barrier(35)

    def script(request):
        everyone.wait(PATIENCE)
        return request.prompt

    with scripted(wire, tmp_path, script) as (bench, server):
        children = [bench.start(str(n)) for n in range(35)]
        assert [child.finish() for child in children] == [Answered(str(n)) for n in range(35)]
        assert len(server.connections) == 35
        bench.on_loop(bench.agent.close())
        server.wait_until(lambda: not server.connections)
    assert server.peak == 35
