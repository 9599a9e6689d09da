"""More runs than there may be script processes."""

import pytest

from callboard.host import workers
from callboard.sandbox import engine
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
