"""A host that is killed in the middle of a call to a batch API pays for no request twice."""

from collections import Counter

import pytest

from support.batch_server import BATCH_MODELS, BatchServer, Lost
from support.command import callboard, collect, start
from support.model_server import Call
from support.runs import dialect

SCRIPT = "return parallel(['a', 'b', 'c'].map(name => () => agent(name)))"
RESULT = ["a read it", "b read it", "c read it"]
ONCE_EACH = Counter((prompt, round) for prompt in "abc" for round in (0, 1))


def read_then_answer(request):
    return f"{request.prompt} read it" if request.tool_results else Call("read", {"path": "flow.js"})


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "flow.js").write_text(dialect(SCRIPT))
    with BatchServer(read_then_answer) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def kill_during(route, server, folder, *arguments):
    """Run a command, and kill it once the server has carried out a call, but before the reply."""
    server.fail(route, Lost(then=lambda: process.kill()))
    process = start(folder, *arguments)
    assert collect(process).status == -9


def run_on(model):
    return "run", "flow.js", "--batch", "--model", BATCH_MODELS[model]


def billed(server):
    return Counter((request.prompt, request.responses) for request in server.billed + server.direct)


@pytest.mark.parametrize("model", BATCH_MODELS)
def test_a_run_survives_a_kill_in_each_kind_of_call(tmp_path, server, model):
    kill_during("create", server, tmp_path, *run_on(model))
    for route in ("list", "status", "results", "create"):
        kill_during(route, server, tmp_path, "resume", "last")
    done = callboard(tmp_path, "resume", "last", "--json")

    assert (done.status, done.json["result"]) == (0, RESULT)
    assert billed(server) == ONCE_EACH
    assert len(server.batches) == 2


@pytest.mark.parametrize("model", ["anthropic", "responses"])
def test_an_edited_script_takes_over_a_batch_whose_id_was_never_recorded(tmp_path, server, model):
    kill_during("create", server, tmp_path, *run_on(model))
    (tmp_path / "edited.js").write_text(dialect(f"log('edited'); {SCRIPT}"))
    done = callboard(tmp_path, "resume", "last", "--script", "edited.js", "--json")

    assert (done.status, done.json["result"]) == (0, RESULT)
    assert billed(server) == ONCE_EACH


@pytest.mark.parametrize(("model", "route"), [("anthropic", "status"), ("chat", "create")])
def test_stop_cancels_the_batch_of_a_killed_host(tmp_path, server, model, route):
    server.hold = True
    kill_during(route, server, tmp_path, *run_on(model))

    assert callboard(tmp_path, "stop", "last").status == 0
    assert [batch.state for batch in server.batches] == ["cancelled"]
