"""Resume and rerun of workflows that a host gave as functions."""

import asyncio
import sys

import pytest

from callboard import BadInput, connect
from callboard.protocol.control import Start, Terms
from support.agents import PATIENCE
from support.command import callboard
from support.runs import dialect

KILLED_HOST = """
import asyncio, json, os, signal, sys
from callboard import Runtime

def agent(task):
    with open("calls", "a") as calls:
        print(task.prompt, file=calls)
    if task.prompt == "last" and sys.argv[1] == "first":
        os.kill(os.getpid(), signal.SIGKILL)
    return task.prompt.upper()

async def flow(wf, args):
    async def chain(word):
        first = await wf.run_agent(word)
        return (await wf.run_agent(first.final_text + "2")).final_text

    done, _ = await asyncio.wait([asyncio.create_task(chain(word)) for word in args])
    nested = await wf.workflow("inner.js")
    return [sorted(task.result() for task in done), nested, (await wf.run_agent("last")).final_text]

with Runtime(agents={"agent": agent}, default_agent="agent", workflows=[flow], resume=True) as runtime:
    run = runtime.get("last") if runtime.runs() else runtime.start(flow, args=["a", "b", "c"])
    print(json.dumps([run.wait().result, len(runtime.runs())]))
"""


async def two_steps(wf):
    results = await asyncio.gather(wf.run_agent("a", agent_type="gate"), wf.run_agent("b", agent_type="gate"))
    return [each.final_text for each in results]


def code_of(call, *arguments, **keywords):
    with pytest.raises(BadInput) as refused:
        call(*arguments, **keywords)
    return refused.value.code


def test_after_kill_9_no_finished_task_is_redone(tmp_path):
    (tmp_path / "program.py").write_text(KILLED_HOST)
    (tmp_path / "inner.js").write_text(dialect("return agent('n')"))
    command = [sys.executable, "program.py"]
    assert callboard(tmp_path, "first", command=command).status == -9
    assert callboard(tmp_path, "again", command=command).json == [[["A2", "B2", "C2"], "N", "LAST"], 1]
    calls = sorted((tmp_path / "calls").read_text().split())
    assert calls == ["A2", "B2", "C2", "a", "b", "c", "last", "last", "n"]


def test_only_a_host_with_the_function_goes_on(host, gate):
    with host() as first:
        run = first.start(two_steps)
        gate.wait_for(2)
    gate.open()
    runtime = host()
    assert code_of(runtime.resume, run.id) == code_of(runtime.rerun, run.id) == "MISSING_WORKFLOW"
    resumed = runtime.resume(run.id, script=two_steps)
    assert (resumed.id, resumed.wait(PATIENCE).result) == (run.id, ["a", "b"])
    assert runtime.rerun(run.id).wait(PATIENCE).result == ["a", "b"]


def test_an_edited_function_is_named_and_reuses_results(host, gate):
    async def edited(wf):
        return [*await two_steps(wf), (await wf.run_agent("c", agent_type="gate")).final_text]

    edited.__qualname__ = two_steps.__qualname__
    gate.open()
    with host() as first:
        run = first.start(two_steps)
        run.wait(PATIENCE)
    runtime = host(workflows=[edited])
    assert code_of(runtime.rerun, run.id) == "SCRIPT_CHANGED"
    assert runtime.resume(run.id, script=edited).wait(PATIENCE).result == ["a", "b", "c"]
    assert sorted(gate.entered) == ["a", "b", "c"]


def test_a_rerun_tells_closures_apart(runtime):
    def giving(value):
        async def flow(wf):
            return value

        return flow

    runs = [runtime.start(giving(value)) for value in (1, 2)]
    assert [runtime.rerun(run.id).wait(PATIENCE).result for run in runs] == [1, 2]


def test_what_cannot_be_started_as_a_function(runtime):
    assert code_of(runtime.start, lambda wf: None) == "NO_ENTRY_POINT"
    assert code_of(runtime.start, two_steps, source="x") == "BAD_CALL"
    assert code_of(connect(runtime.root).request, Start(Terms({}), function="two_steps")) == "BAD_CALL"
    assert runtime.runs() == []
