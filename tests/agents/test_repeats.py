import itertools

import pytest

from callboard.protocol.turns import Answered, Failed
from support.model_server import Call
from support.model_turns import FakeTool, scripted

NOTICE = "You are repeating yourself"


def cycling(length):
    return lambda request: Call("read", {"path": f"{request.responses % length}.txt"})


@pytest.mark.parametrize("role", [None, "member"])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_cycle_is_pointed_out_and_then_fails(length, role, tmp_path):
    (tmp_path / "0.txt").write_text("same")
    with scripted("openai", tmp_path, cycling(length)) as (bench, server):
        end = bench.run(role=role)
    assert isinstance(end, Failed)
    assert "repeated the same calls (read)" in end.error
    assert len(server.requests) == 6 * length
    told = [NOTICE in "".join(request.tool_results) for request in server.requests]
    assert told.index(True) == 3 * length


def test_a_call_whose_result_changes_is_no_repeat(tmp_path):
    ticks = itertools.count()

    async def poll(_):
        return str(next(ticks))

    def script(request):
        return Call("poll") if request.responses < 10 else "done"

    with scripted("openai", tmp_path, script, tools=[FakeTool("poll", poll)]) as (bench, server):
        assert bench.run() == Answered("done")
    assert NOTICE not in "".join(server.requests[-1].tool_results)


def test_the_count_survives_a_restart_and_a_steer_resets_it(tmp_path):
    with scripted("anthropic", tmp_path, cycling(1)) as (bench, server):
        first = bench.start()
        first.finish()
        for steers, requests in [((), 2), (("Try again.",), 6)]:
            before = len(server.requests)
            assert isinstance(bench.run(history=first.history[:8], steers=steers), Failed)
            assert len(server.requests) - before == requests


@pytest.mark.parametrize("most", [2, 22])
def test_a_tasks_own_max_turns_replaces_the_setting(most, tmp_path):
    with scripted("openai", tmp_path, cycling(100)) as (bench, server):
        assert "`maxTurns`" in bench.run(max_turns=most).error
    assert len(server.requests) == most
