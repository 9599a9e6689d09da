"""What `wf` does in a Python workflow, and what a workflow may await."""

import asyncio
import re
import sys
import threading
from concurrent.futures import Future

import pytest

from callboard.workflows.python import loop
from callboard.workflows.python.errors import WorkflowError
from support.agents import PATIENCE
from support.command import callboard
from support.runs import child_processes, data_of, dialect, wait_for_event


def finish(runtime, function, **terms):
    return runtime.start(function, **terms).wait(PATIENCE)


def result_of(runtime, function, **terms):
    done = finish(runtime, function, **terms)
    assert (done.status, done.error) == ("completed", None)
    return done.result


def error_of(runtime, function):
    """The line of this file that the error names, and the error."""
    done = finish(runtime, function)
    assert done.status == "failed", done.result
    line = re.match(rf"{re.escape(__file__)}:(\d+): ", done.error)
    assert line, done.error
    with open(__file__) as own:
        return own.readlines()[int(line[1]) - 1].strip(), done.error


def test_every_call_gives_a_typed_result(runtime, tmp_path):
    (tmp_path / "notes.txt").write_text("noted")

    async def tour(wf, args):
        with wf.phase("first"):
            one = await wf.run_agent(args["word"], name="one", read_only=True)
            shaped = await wf.run_agent('{"n_items": 2}', output_schema={"type": "object"})
        held = await wf.phase("second", lambda: wf.spawn_agent("held", agent_type="gate"))
        seen = await wf.snapshot(held)
        await wf.send(held, "hello")
        await wf.stop(held.task_id, "enough")
        checked = await wf.check([sys.executable, "-c", "print(7)"], timeout_ms=30_000)
        wf.log("so far", {"one": one.task_id})
        return [
            (one.final_text, one.structured, shaped.structured, await wf.run_agent("x", agent_type="fail")),
            (seen.status, seen.phase, (await wf.wait(held)).status, (await wf.output(held)).status),
            (checked.ok, checked.exit_code, checked.stdout, await wf.read_file("notes.txt")),
            (await wf.artifact("kept", one)).name,
            (await wf.synthesize([1], "Be brief.")).text.endswith("Be brief.\n\nInputs:\n[\n  1\n]"),
            (wf.budget.total, wf.budget.remaining() > 1e99, wf.args, wf.run_id),
            await wf.ask("Colour?"),
        ]

    run = runtime.start(tour, args={"word": "hi"}, permissions="shell")
    wait_for_event(run, "question-asked")
    runtime.answer(runtime.questions()[0].id, "red")
    assert run.wait(PATIENCE).result == [
        ["hi", None, {"n_items": 2}, None],
        ["running", "second", "stopped", "stopped"],
        [True, 0, "7\n", "noted"],
        "kept",
        True,
        [None, True, {"word": "hi"}, run.id],
        "red",
    ]
    assert [each.get("phase") for each in data_of(run, "agent-started")[:4]] == [
        "first",
        "first",
        "second",
        None,
    ]
    assert {"message": "so far", "data": {"one": "task-1"}} in data_of(run, "workflow-log")


def test_asyncio_combines_calls(runtime):
    async def combined(wf):
        async def say(word):
            async with turns:
                await asyncio.sleep(0)
                return (await wf.run_agent(word)).final_text

        turns = asyncio.Semaphore(1)
        async with asyncio.TaskGroup() as group:
            grouped = [group.create_task(say(word)) for word in "cd"]
        slow = asyncio.create_task(wf.run_agent("slow", agent_type="gate"))
        done, _ = await asyncio.wait([slow, asyncio.create_task(say("e"))], return_when="FIRST_COMPLETED")
        slow.cancel()
        await wf.stop("task-3", "lost the race")
        each = [await one for one in asyncio.as_completed([asyncio.create_task(say(w)) for w in "fg"])]
        return [await asyncio.gather(say("a"), say("b")), [t.result() for t in (*grouped, *done)], each]

    assert result_of(runtime, combined) == [["a", "b"], ["c", "d", "e"], ["f", "g"]]


def test_sets_of_tasks_have_one_order(runtime):
    async def order(wf):
        done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0, n)) for n in range(40)])
        return [task.result() for task in done]

    assert result_of(runtime, order) == result_of(runtime, order) == list(range(40))


def test_fan_outs_drop_ordinary_errors_and_raise_fatal_ones(runtime):
    async def fanned(wf):
        async def text(word):
            return (await wf.run_agent(word)).final_text

        jobs = await wf.parallel([text("a"), lambda: text("b"), wf.wait("task-9")], concurrency=2)
        staged = await wf.pipeline(
            [1, 0], lambda n: str(4 // n), text, lambda said, n, index: [said, n, index]
        )
        try:
            await wf.parallel([wf.run_agent("x", model_hint="enormous")])
        except WorkflowError as error:
            return jobs, staged, await wf.parallel([]), error.code, error.fatal

    run = runtime.start(fanned)
    assert run.wait(PATIENCE).result == [["a", "b", None], [["4", 1, 0], None], [], "BAD_CALL", True]
    first, second = (each["error"] for each in data_of(run, "item-dropped"))
    assert re.match(rf"{re.escape(__file__)}:\d+: .*\[UNKNOWN_TASK\]", first)
    assert re.match(rf"{re.escape(__file__)}:\d+: ZeroDivisionError", second)


@pytest.mark.parametrize(
    ("wait", "reason"),
    [
        (lambda: asyncio.sleep(60), "waits for a timer"),
        (lambda: asyncio.wait_for(asyncio.Future(), 60), "waits for a timer"),
        (lambda: asyncio.to_thread(int), "waits for a thread"),
        (lambda: asyncio.wrap_future(Future()), "waits for a thread"),
        (lambda: asyncio.open_unix_connection("no-such-socket"), "waits for a socket"),
        (lambda: asyncio.create_subprocess_exec("true"), "waits for a process"),
        (lambda: asyncio.Event().wait(), "not a `wf` call"),
        (lambda: next(iter(asyncio.as_completed([asyncio.sleep(0)]))), "Give it tasks"),
    ],
)
def test_any_other_wait_fails_the_run_even_if_caught(runtime, wait, reason):
    async def waits(wf):
        try:
            await wait()
        except Exception:
            return "caught"

    line, error = error_of(runtime, waits)
    assert reason in error
    assert line == "await wait()" or reason in line


def test_polling_fails_the_run(runtime, monkeypatch):
    monkeypatch.setattr(loop, "MOST_TURNS", 1000)

    async def polls(wf):
        task = asyncio.create_task(wf.run_agent("a"))
        while not task.done():  # noqa: ASYNC110
            await asyncio.sleep(0)

    assert "Does it poll with sleep(0)?" in finish(runtime, polls).error


def test_errors_name_their_line(runtime):
    async def in_a_group(wf):
        async with asyncio.TaskGroup() as group:
            group.create_task(misspelt(wf))

    async def misspelt(wf):
        await wf.run_agent("a", readOnly=True)

    async def exits(wf):
        sys.exit(3)

    async def returns_a_set(wf):
        return {1}

    line, error = error_of(runtime, in_a_group)
    assert line == 'await wf.run_agent("a", readOnly=True)'
    assert "Did you mean 'read_only'? [BAD_CALL]" in error
    assert error_of(runtime, exits)[0] == "sys.exit(3)"
    assert "[VALUE_NOT_JSON]" in finish(runtime, returns_a_set).error


def test_an_error_that_nothing_awaits_is_recorded(runtime):
    async def forgets(wf):
        lost = asyncio.create_task(wf.wait("task-9"))
        await wf.run_agent("a")
        return lost.done()

    run = runtime.start(forgets)
    assert run.wait(PATIENCE).result is True
    assert ["UNKNOWN_TASK" in each["error"] for each in data_of(run, "unhandled-rejection")] == [True]


def test_a_script_nests_and_python_does_not(runtime, tmp_path):
    (tmp_path / "inner.js").write_text(dialect("return parallel(args.map(w => () => agent(w)))"))
    (tmp_path / "deep.js").write_text(dialect("return workflow('inner.js', ['z'])"))
    (tmp_path / "other.py").write_text("async def run(wf): pass")

    async def nests(wf):
        refused = await asyncio.gather(
            wf.workflow("deep.js"), wf.workflow("other.py"), return_exceptions=True
        )
        return await wf.workflow("inner.js", ["a", "b"]), [(error.code, error.fatal) for error in refused]

    assert result_of(runtime, nests) == [["a", "b"], [["NESTED_TOO_DEEP", True], ["NOT_NESTABLE", False]]]


def test_stop_reaches_the_function_and_close_leaves_nothing(host, gate, tmp_path, monkeypatch):
    monkeypatch.setattr("callboard.actors.runs.script_state._ABORT_SECONDS", PATIENCE)
    (tmp_path / "inner.js").write_text(dialect("return agent('b', {agentType: 'gate'})"))
    threads, processes, seen = set(threading.enumerate()), child_processes(), []

    async def held(wf):
        try:
            await asyncio.gather(wf.run_agent("a", agent_type="gate"), wf.workflow("inner.js"))
        except BaseException as error:
            seen.append(getattr(error, "code", type(error)))
            raise

    runtime = host()
    stopped = runtime.start(held)
    gate.wait_for(2)
    stopped.stop()
    assert stopped.wait(PATIENCE).status == "stopped"
    runtime.start(held)
    gate.wait_for(4)
    runtime.close()
    assert seen == ["RUN_STOPPED", asyncio.CancelledError]
    assert set(threading.enumerate()) <= threads
    assert child_processes() == processes


def test_a_function_that_will_not_end_is_abandoned_and_named(host, caplog):
    entered, release = threading.Event(), threading.Event()

    async def stubborn(wf):
        entered.set()
        release.wait(PATIENCE)

    runtime = host(grace_seconds=0.05)
    runtime.start(stubborn)
    assert entered.wait(PATIENCE)
    runtime.close()
    assert "Abandoned the Python workflow stubborn" in caplog.text
    (thread,) = (each for each in threading.enumerate() if each.name == "callboard-stubborn")
    release.set()
    thread.join(PATIENCE)
    assert not thread.is_alive()


TYPED = """
from __future__ import annotations
from pathlib import Path
from pydantic import BaseModel

class Outer(BaseModel):
    inner: Inner

class Inner(BaseModel):
    n: int

async def run(wf, args):
    print("a stray line")
    async with wf.phase("Ask"):
        result = await wf.run_agent("Count", output_schema=Outer)
    return [Outer.model_validate(result.structured), await wf.read_file(Path("a.txt"))]
"""


def test_a_workflow_may_use_models_paths_and_print(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    (tmp_path / "a.txt").write_text("text")
    done = callboard(tmp_path, "run", "typed.py", "--model", "rehearsal", "--yes", "--json")
    model, text = done.json["result"]
    assert (type(model["inner"]["n"]), text) == (int, "text")
    assert done.json["process"]["items"][1]["phase"] == "Ask"
    assert "a stray line" in done.err
