"""Conversations that outgrow the context window."""

import itertools
import json
import re
from pathlib import Path

import pytest

from callboard.protocol.turns import Answered, Remarked, RequestDropped
from callboard.sandbox.files.long_outputs import output_file
from support.model_server import MODELS, Call, Error, Reply, Tokens
from support.model_turns import Child, FakeTool, both_wires, scripted

WINDOW = 10_000


def reader(size):
    async def run(arguments):
        return f"page {arguments['n']} ".ljust(size, "x")

    return [FakeTool("read", run)]


def model(steps, overflow=None, padding=0):
    """Calls a tool `steps` times, and counts four bytes as a token."""
    step = itertools.count()

    def script(request):
        tokens = len(json.dumps(request.body)) // 4
        if tokens > WINDOW:
            assert overflow
            return overflow
        n = next(step)
        calls = [Call("read", {"n": n, "pad": "y" * padding})] if n < steps else []
        return Reply("" if calls else "done", calls, Tokens(tokens, 10 + padding // 4))

    return script


def assert_pairs_hold(request):
    text = json.dumps(request.body["messages"])
    calls = re.findall(r'"id": "(\w+)"', text)
    assert calls == re.findall(r'"tool_(?:call|use)_id": "(\w+)"', text)


@both_wires
def test_old_results_give_way_to_references_in_big_steps(wire, tmp_path):
    windows = {MODELS[wire]: WINDOW}
    with scripted(wire, tmp_path, model(16), tools=reader(3000), context_windows=windows) as (bench, server):
        turn = bench.turn(outputs=str(tmp_path / "outputs"))
        child = Child(bench.agent, turn)
        assert child.finish() == Answered("done")
    results = [request.tool_results for request in server.requests]
    assert 1 <= sum(after[:-1] != before for before, after in itertools.pairwise(results)) <= 3
    assert results[-1][-1] == "page 15 ".ljust(3000, "x")
    [reference] = re.findall(r"output:\w+", results[-1][0])
    assert Path(output_file(turn.access, reference)).read_text() == "page 0 ".ljust(3000, "x")
    assert not any(b"left out" in bytes(entry.message) for entry in child.history)
    assert len(child.all(Remarked)) == 1


@both_wires
def test_old_exchanges_go_but_the_prompt_and_steers_stay(wire, tmp_path):
    script, windows = model(14, padding=4000), {MODELS[wire]: WINDOW}
    with scripted(wire, tmp_path, script, tools=reader(10), context_windows=windows) as (bench, server):
        assert bench.run("task", steers=("mind",)) == Answered("done")
    last = server.requests[-1]
    assert (last.prompt, last.last_user, len(last.user_texts)) == ("task", "mind", 3)
    assert 0 < last.responses < 8
    for request in server.requests:
        assert_pairs_hold(request)


@pytest.mark.parametrize(
    ("wire", "overflow"),
    [
        ("openai", Error(400, f"This model's maximum context length is {WINDOW} tokens.")),
        ("openai", Error(400, "Too long", "context_length_exceeded")),
        ("anthropic", Error(400, f"prompt is too long: 10400 tokens > {WINDOW} maximum")),
    ],
)
def test_a_window_is_learnt_from_an_overflow(wire, overflow, tmp_path):
    with scripted(wire, tmp_path, model(18, overflow), tools=reader(6000)) as (bench, _):
        child = bench.start()
        assert child.finish() == Answered("done")
    assert child.all(RequestDropped) == [RequestDropped(False)]


def test_a_result_larger_than_the_window_is_cut_and_only_such_a_prompt_fails(tmp_path):
    script = model(1, Error(400, "Too long", "context_length_exceeded"))
    with scripted("openai", tmp_path, script, tools=reader(200_000)) as (bench, server):
        assert bench.run(outputs=str(tmp_path / "outputs")) == Answered("done")
        [result] = server.requests[-1].tool_results
        assert result.startswith("page 0 xxx")
        assert "output:" in result
        asked = len(server.requests)
        end = bench.run("z" * 100_000)
    assert ("context window" in end.error, end.fatal, len(server.requests)) == (True, False, asked + 1)
