"""Real processes, really killed."""

import itertools
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import MODELS, Call
from support.runs import assert_edges_pair_up, dialect, fan_out

ON_MODEL = ("--model", MODELS["openai"])
KILLABLE = [sys.executable, Path(__file__).parents[1] / "support" / "faults" / "killable_host.py"]


def stored_events(folder):
    reader = Reader(folder / ".callboard")
    return [record.event() for record in reader.records(reader.find("last"))]


def kill(process):
    process.kill()
    process.communicate()


def test_invariant_16_a_pipeline_that_depends_on_the_order_of_results_survives_two_kills(tmp_path, serve):
    script = """
        let arrivals = 0
        return pipeline(Array.from({length: 90}, (_, n) => n),
          n => agent('first ' + n), (text, n) => agent(`second ${n} arrived ${++arrivals}`))"""
    (tmp_path / "flow.js").write_text(dialect(script))
    chance = random.Random(1)

    def answer(request):
        time.sleep(chance.random() * 0.1)
        return request.prompt

    server = serve(answer)
    finished_at = []
    for arguments, requests in ((["run", "flow.js", *ON_MODEL], 60), (["resume", "last"], 150)):
        process = start(tmp_path, *arguments)
        server.wait_until(lambda requests=requests: len(server.requests) >= requests)
        kill(process)
        server.wait_until(lambda: not server.connections)
        events = stored_events(tmp_path)
        prompts = {e.data["taskId"]: e.data["prompt"] for e in events if e.type == "agent-started"}
        recorded = {prompts[e.data["taskId"]] for e in events if e.type == "model-request"}
        finished_at.append((len(server.requests), recorded))
        assert len({request.prompt for request in server.requests} - recorded) <= 35
    done = callboard(tmp_path, "resume", "last", "--json")

    assert done.status == 0
    assert sorted(int(text.split()[-1]) for text in done.json["result"]) == list(range(1, 91))
    asked = [request.prompt for request in server.requests]
    assert set(asked) == {f"first {n}" for n in range(90)} | set(done.json["result"])
    for position, recorded in finished_at:
        assert not recorded & set(asked[position:])
    events = stored_events(tmp_path)
    assert_edges_pair_up(events)
    assert Counter(event.type for event in events)["agent-started"] == 180
    assert len(callboard(tmp_path, "runs", "--json").json) == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_chain_killed_at_each_of_its_commits_resumes_to_the_right_result(tmp_path, moment):
    for commit in itertools.count(1):
        folder = tmp_path / str(commit)
        folder.mkdir()
        (folder / "chain.js").write_text(dialect("log('a'); return agent(await agent(await agent('x')))"))
        (folder / "calls").touch()
        if callboard(folder, "chain.js", commit, moment, command=KILLABLE).status == 0:
            break
        stored = stored_events(folder) if Reader(folder / ".callboard").runs() else []
        finished = sum(event.type == "agent-completed" for event in stored)
        (folder / "calls").write_text("")
        assert callboard(folder, "chain.js", 0, moment, command=KILLABLE).json == "(((x)))"
        assert (folder / "calls").read_text().split() == ["x", "(x)", "((x))"][finished:]
        assert_edges_pair_up(stored_events(folder))
        assert sum(event.type == "workflow-log" for event in stored_events(folder)) == 1
    assert commit > 8


def test_two_simultaneous_resumes_run_it_once(tmp_path, serve):
    (tmp_path / "flow.js").write_text(fan_out(3, "Explore"))
    hold = [True]
    server = serve(lambda r: str(r.disconnected.wait(PATIENCE)) if hold else r.prompt)
    process = start(tmp_path, "run", "flow.js", *ON_MODEL)
    server.wait_until(lambda: server.in_flight == 3)
    kill(process)
    hold.clear()
    both = [start(tmp_path, "resume", "last") for _ in range(2)]
    assert [(done.status, done.json) for done in map(collect, both)] == [(0, ["t0", "t1", "t2"])] * 2
    assert len(server.requests) == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_command_never_outlives_its_host_and_its_outcome_is_unknown(tmp_path, serve, number):
    os.mkfifo(tmp_path / "alive")
    (tmp_path / "flow.js").write_text(dialect("return agent('p')"))
    call = Call("shell", {"command": "exec 3> alive; sleep 600 & sleep 600"})
    serve(lambda request: request.tool_results[0] if request.tool_results else call)
    process = start(tmp_path, "run", "flow.js", *ON_MODEL, "--permissions", "shell")
    with open(tmp_path / "alive") as alive:
        process.send_signal(number)
        # The pipe ends when the last process that holds it does.
        assert alive.read() == ""
    first = collect(process)
    if number != signal.SIGKILL:
        assert first.status == 128 + number
        how = first.err.splitlines()[-1].partition("callboard ")[2].split()
    else:
        how = ["resume", "last"]
    done = callboard(tmp_path, *how)
    assert (done.status, "outcome unknown" in done.out) == (0, True)


def test_a_dry_run_says_what_would_happen_and_does_none_of_it(tmp_path, serve):
    script = "return pipeline(['a', 'b'], p => agent('one ' + p), text => agent('%s ' + text))"
    (tmp_path / "flow.js").write_text(dialect(script % "two"))
    server = serve(lambda request: request.prompt[-1])
    callboard(tmp_path, "run", "flow.js", *ON_MODEL)
    (tmp_path / "flow.js").write_text(dialect(script % "next"))
    refused = callboard(tmp_path, "resume", "last")
    assert (refused.status, "--script flow.js" in refused.err, "--stored" in refused.err) == (2, True, True)

    before = (tmp_path / ".callboard" / "store" / "data.mdb").read_bytes()
    dry = callboard(tmp_path, "resume", "last", "--script", "flow.js", "--dry-run", "--json").json
    assert [sorted(item["title"] for item in dry[key]) for key in ("reused", "first")] == [
        ["one a", "one b"],
        ["next a", "next b"],
    ]
    text = callboard(tmp_path, "resume", "last", "--stored", "--redo", "one b", "--dry-run").out
    assert "Would reuse 2 results: one a, two a\nWould run first: 1 task: one b\n" in text
    assert (tmp_path / ".callboard" / "store" / "data.mdb").read_bytes() == before
    assert len(server.requests) == 4
    assert json.loads(callboard(tmp_path, "resume", "last", "--script", "flow.js").out) == ["a", "b"]
    assert len(server.requests) == 6


def test_a_correction_that_is_killed_pays_only_for_the_request_in_flight(tmp_path, serve):
    loop = "const all = []; for (const n of [1, 2, 3, 4]) all.push(await agent('%s ' + n, {label: 'r' + n}))"
    (tmp_path / "flow.js").write_text(dialect(f"{loop % 'old'}; return all"))

    def answer(request):
        if len(server.requests) == 6:
            request.disconnected.wait(PATIENCE)
        return request.prompt

    server = serve(answer)
    callboard(tmp_path, "run", "flow.js", *ON_MODEL)
    (tmp_path / "flow.js").write_text(dialect(f"{loop % 'new'}; return all"))
    process = start(tmp_path, "resume", "--script", "flow.js", "--only", "r1", "--only", "?3")
    server.wait_until(lambda: len(server.requests) == 6)
    kill(process)
    done = callboard(tmp_path, "resume")
    assert done.json == ["new 1", "old 2", "new 3", "old 4"]
    assert [request.prompt for request in server.requests[4:]] == ["new 1", "new 3", "new 3"]
    assert "Kept by --only, from an earlier prompt or model: 2 results" in done.err
