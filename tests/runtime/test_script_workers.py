"""More runs than there may be script processes."""

import pytest

from callboard.host.scripts import process_pool as workers
from callboard.sandbox.quickjs_worker import engine
from support.agents import PATIENCE
from support.runs import data_of, dialect, wait_for_event
from support.teams import until

STEPS = dialect(
    """const seen = []
    for (let step = 0; step < 3; step++) {
      log('step ' + step)
      seen.push(...await parallel([0, 1].map(n => () => agent(`${args}.${step}.${n}`))))
    }
    return seen"""
)
ASKS = dialect("log('before'); return [await agent('first'), await ask('Go on?'), await agent('last')]")


@pytest.fixture
def processes(monkeypatch):
    """Every script process that was started, each with how many were then alive."""
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0.01)
    started, spawn = [], engine._RunningScript._spawn

    def counted(script):
        spawn(script)
        started.append((script._process, 1 + sum(each.returncode is None for each, _ in started)))

    monkeypatch.setattr(engine._RunningScript, "_spawn", counted)
    return started


def test_runs_share_a_few_processes_and_repeat_nothing(host, processes):
    calls = []
    runtime = host({"echo": lambda task: calls.append(task.prompt) or task.prompt}, max_script_workers=2)
    runs = [runtime.start(source=STEPS, args=f"r{n}") for n in range(5)]
    for number, run in enumerate(runs):
        assert run.wait(PATIENCE).result == [f"r{number}.{step}.{n}" for step in range(3) for n in (0, 1)]
        assert [each["message"] for each in data_of(run, "workflow-log")] == ["step 0", "step 1", "step 2"]
    assert len(calls) == len(set(calls)) == 30
    assert max(alive for _, alive in processes) <= 2


def test_a_script_that_waits_gives_up_its_process_and_can_be_answered_stopped_or_closed(host, processes):
    runtime, runs = host(max_script_workers=1), []
    for _ in range(4):
        runs.append(runtime.start(source=ASKS))
        wait_for_event(runs[-1], "question-asked")
    until(lambda: sum(each.returncode is None for each, _ in processes) == 1)
    answered, stopped, closed, _ = runs
    runtime.answer(answered.snapshot().questions[0].id, "yes")
    assert answered.wait(PATIENCE).result == ["first", "yes", "last"]
    assert len(data_of(answered, "workflow-log")) == 1
    assert stopped.stop()
    runtime.close()
    assert [run.snapshot().status for run in (stopped, closed)] == ["stopped", "interrupted"]
    assert max(alive for _, alive in processes) == 1
    assert all(each.returncode is not None for each, _ in processes)


def test_a_long_past_is_replayed_in_steps_that_keep_within_the_limit(host, processes, monkeypatch):
    monkeypatch.setattr(engine, "MAX_VALUE_BYTES", 1 << 20)
    runtime = host({"echo": lambda _: "ok"}, max_script_workers=1, script_memory_mb=8)
    long = dialect("for (let i = 0; i < 140; i++) await agent('x'.repeat(2e5) + i); return ask('Go on?')")
    run = runtime.start(source=long)
    wait_for_event(run, "question-asked")
    runtime.start(source=dialect("return 1")).wait(PATIENCE)
    runtime.answer(run.snapshot().questions[0].id, "yes")
    assert (run.wait(PATIENCE).result, len(processes)) == ("yes", 3)


def test_a_script_without_a_process_still_sees_its_stop(host, processes, gate, monkeypatch):
    runtime = host(max_script_workers=1)
    run = runtime.start(
        source=dialect("try { await agent('a', {agentType: 'gate'}) } finally { log('tidy') }")
    )
    gate.wait_for(1)
    wait_for_event(runtime.start(source=ASKS), "question-asked")
    until(lambda: processes[0][0].returncode is not None)
    # The stop must not wait for the other script to have been idle long enough.
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr("callboard.actors.runs.script_state._ABORT_SECONDS", PATIENCE)
    assert run.stop()
    assert data_of(run, "workflow-log") == [{"message": "tidy"}]
