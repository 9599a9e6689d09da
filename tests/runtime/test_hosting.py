"""`Runtime` and its handles, as a host program uses them."""

import asyncio
import logging
import signal
import subprocess
import sys

import pytest

from callboard import BadInput, CallboardError, Runtime
from callboard.protocol.limits import MAX_DEPTH, MAX_SCRIPT_BYTES, MAX_VALUE_BYTES
from support.agents import PATIENCE
from support.runs import dialect, fan_out, finish, result_of, wait_for_event

ARGS = dialect("return {args}")


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_a_small_run_is_not_starved_by_a_large_one(runtime, gate):
    large = runtime.start(source=fan_out(500, prefix="large"))
    gate.wait_for(35)
    small = runtime.start(source=fan_out(3, prefix="small"))
    while small.snapshot(brief=True).process.counts.pending < 3:
        pass
    for number in range(6):
        gate.release(f"large{number}")
        gate.wait_for(36 + number)
    assert gate.entered[35:] == ["large35", "small0", "large36", "small1", "large37", "small2"]
    assert large.snapshot().wait_reason == "462 queued for a slot"


def test_async_agents_share_the_hosts_loop(tmp_path):
    async def main():
        go = asyncio.Event()

        async def agent(task):
            await go.wait()
            return str(asyncio.get_running_loop() is loop)

        loop = asyncio.get_running_loop()
        async with Runtime(workspace=tmp_path, agents={"agent": agent}, default_agent="agent") as runtime:
            run = runtime.start(source=dialect("return agent('p')"))
            with pytest.raises(RuntimeError, match="await run"):
                run.wait()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run, 0.01)
            go.set()
            return (await run).result, (await runtime.get(run.id)).result

    assert asyncio.run(main()) == ("True", "True")


def test_wait_can_time_out_and_the_run_goes_on(runtime, gate):
    run = runtime.start(source=fan_out(1))
    with pytest.raises(TimeoutError, match="It goes on"):
        run.wait(0.01)
    gate.open()
    assert run.wait(PATIENCE).result == ["t0"]
    assert [run.pause(), run.resume(), run.stop()] == [False] * 3


def test_the_live_snapshot_is_the_fold_of_the_stored_events(host):
    script = dialect("""
        phase('One'); await agent('a', {label: 'first'})
        phase('Two'); await agent('b', {label: 'second', agentType: 'fail'})
        return {done: true}""")
    runtime = host()
    live = finish(runtime, script)
    runtime.close()
    assert host().get(live.run_id[4:10]).snapshot() == live
    assert [(item.kind, item.title, item.status, item.phase) for item in live.process.items] == [
        ("phase", "One", "completed", None),
        ("phase", "Two", "failed", None),
        ("agent", "first", "completed", "One"),
        ("agent", "second", "failed", "Two"),
    ]
    assert "ValueError: no luck with b" in live.outcome.errors[0].message


def test_a_pause_outlasts_the_host(host, gate):
    runtime = host()
    run = runtime.start(source=fan_out(1))
    run.pause()
    runtime.close()
    assert host().runs()[0].status == "paused"


def test_a_paused_run_can_be_stopped(runtime, gate):
    run = runtime.start(source=fan_out(40))
    gate.wait_for(35)
    run.pause()
    assert run.stop()
    assert run.snapshot().process.counts.cancelled == 35


def test_events_follow_a_run_from_its_start_to_its_end(runtime, gate):
    run = runtime.start(source=fan_out(1))
    assert wait_for_event(run, "agent-started").data["name"] == "t0"
    stream = run.events()
    assert next(stream).type == "workflow-started"
    gate.open()
    assert [event.type for event in stream][-1] == "workflow-completed"


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        (None, {}),
        ('{"a": [1]}', {"args": {"a": [1]}}),
        (" [1, 2]", {"args": [1, 2]}),
        ("42", {"args": "42"}),
        ("[WIP] mend it", {"args": "[WIP] mend it"}),
        ({"a": (1, "\ud83d"), 2: None}, {"args": {"a": [1, "\ufffd"], "2": None}}),
    ],
)
def test_args(runtime, given, seen):
    assert result_of(runtime, ARGS, args=given) == seen


def test_values_at_the_limit_of_nesting_pass(runtime):
    assert result_of(runtime, dialect("return args"), args=nested(MAX_DEPTH)) == nested(MAX_DEPTH)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (lambda: {"source": ARGS, "args": "{oops"}, "BAD_JSON"),
        (lambda: {"source": ARGS, "args": {"a": float("nan")}}, "VALUE_NOT_JSON"),
        (lambda: {"source": ARGS, "args": {1, 2}}, "VALUE_NOT_JSON"),
        (lambda: {"source": ARGS, "args": nested(MAX_DEPTH + 1)}, "VALUE_TOO_DEEP"),
        (lambda: {"source": ARGS, "args": "[" * 100_000}, "VALUE_TOO_DEEP"),
        (lambda: {"source": ARGS, "args": "x" * (MAX_VALUE_BYTES + 1)}, "VALUE_TOO_LARGE"),
        (lambda: {"source": ARGS + " " * MAX_SCRIPT_BYTES}, "BAD_SCRIPT"),
        (lambda: {"source": dialect("let let = 1")}, "BAD_SCRIPT"),
        (lambda: {"source": ARGS, "max_agent": 1}, "UNKNOWN_SETTING"),
        (lambda: {"source": ARGS, "max_agents": 0}, "BAD_SETTING"),
        (lambda: {"source": ARGS, "workspace": "no/such/folder"}, "NO_WORKSPACE"),
        (lambda: {"target": "absent.js"}, "NO_SUCH_SCRIPT"),
        (dict, "BAD_CALL"),
    ],
)
def test_bad_input_starts_nothing(runtime, options, code):
    with pytest.raises(BadInput) as refusal:
        runtime.start(**options())
    assert refusal.value.code == code
    assert runtime.runs() == []


def test_a_closed_runtime_starts_nothing_and_still_reads(runtime):
    run = runtime.start(source=ARGS)
    run.wait(PATIENCE)
    runtime.close()
    with pytest.raises(CallboardError) as refusal:
        runtime.start(source=ARGS)
    assert refusal.value.code == "CLOSED"
    assert runtime.get("last").snapshot().status == "completed"


def test_a_runtime_leaves_signals_and_logging_alone(host):
    def settings():
        return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), list(logging.root.handlers)

    before = settings()
    finish(host(), ARGS)
    assert settings() == before
    assert logging.getLogger("callboard").handlers == []


def test_reading_and_function_agents_import_no_heavy_library(tmp_path):
    program = f"""
import sys, callboard, callboard.cli
assert not {{'pykka', 'rich', 'asyncio'}} & set(sys.modules)
with callboard.Runtime(agents={{'a': lambda task: 'x'}}, default_agent='a') as runtime:
    assert runtime.start(source={dialect("return agent('p')")!r}).wait().result == 'x'
heavy = 'pydantic_ai openai anthropic jsonschema aiohttp yarl bs4 lxml w3lib markdown_it pathspec PIL ray'
print(sorted(set(heavy.split()) & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[]\n"


def test_an_agent_can_stop_its_own_run(host):
    def quit(task):
        runtime.get(task.run_id).stop("From inside.")

    runtime = host({"echo": quit}, grace_seconds=PATIENCE * 2)
    done = finish(runtime, dialect("return agent('p')"))
    assert (done.status, done.warnings) == ("stopped", ())


def test_a_refusal_that_the_script_never_sees_is_a_warning(runtime):
    done = finish(runtime, dialect(";[1, 2].forEach(async n => { await agent('p' + n) })"), max_agents=1)
    assert any("used up its 1 agents" in warning for warning in done.warnings)


def test_an_interrupted_run_still_names_its_failed_tasks(host, gate):
    runtime = host()
    run = runtime.start(
        source=dialect("await agent('p', {agentType: 'fail'}); await agent('q', {agentType: 'gate'})")
    )
    gate.wait_for(1)
    runtime.close()
    assert "no luck with p" in run.wait(0).process.items[0].error
