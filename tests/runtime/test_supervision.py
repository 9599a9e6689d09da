"""What happens when a part of the runtime dies, or a script runs away."""

import os
import signal

import pykka
import pytest

from callboard import StorageError
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.runs import assert_edges_pair_up, child_processes, dialect, fan_out, finish

WAYS = {"dies": lambda ref: ref.tell("not a message"), "is stopped": lambda ref: ref.stop()}


def actors(kind):
    return pykka.ActorRegistry.get_by_class_name(kind)


@pytest.mark.parametrize("way", WAYS)
def test_a_dead_run_actor_fails_only_its_run_and_frees_its_slots(runtime, gate, way):
    doomed = runtime.start(source=fan_out(50, prefix="a"))
    gate.wait_for(35)
    other = runtime.start(source=fan_out(35, prefix="b"))
    WAYS[way](actors("Run")[0])
    done = doomed.wait(PATIENCE)
    assert done.status == "failed"
    assert done.error.startswith("Internal error: its Run actor")
    assert_edges_pair_up(doomed.events())
    gate.wait_for(70)
    gate.open()
    assert other.wait(PATIENCE).cost.peak_concurrency == gate.peak == 35


@pytest.mark.parametrize("way", WAYS)
def test_a_dead_child_actor_fails_only_its_task(runtime, gate, way):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    WAYS[way](actors("Child")[0])
    gate.wait_until(lambda: len(gate.inside) == 1)
    gate.open()
    assert run.wait(PATIENCE).result == [None, "t1"]


@pytest.mark.parametrize("part", ["Semaphore", "Journal", "Supervisor"])
def test_losing_a_shared_actor_interrupts_every_run_and_hangs_nothing(runtime, gate, part):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    actors(part)[0].tell("not a message")
    with pytest.raises(StorageError, match=part) as failure:
        run.wait(PATIENCE)
    assert failure.value.code == "HOST_BROKEN"
    gate.wait_until(lambda: not gate.inside)
    runtime.close()
    assert Reader(runtime.root).snapshot(run.id).status == "interrupted"


def bug(*_):
    raise RuntimeError("planted")


@pytest.mark.parametrize("kind", ["Run", "Team"])
def test_a_bug_in_a_new_runs_first_decisions_fails_only_its_start(runtime, gate, monkeypatch, kind):
    other = runtime.start(source=fan_out(2))
    monkeypatch.setattr(f"callboard.actors.{kind.lower()}s.decisions.{kind}Decisions.__init__", bug)
    with pytest.raises(StorageError, match="planted") as failure:
        runtime.start(source=fan_out(1)) if kind == "Run" else runtime.start_team("A goal")
    assert failure.value.code == "INTERNAL_ERROR"
    gate.open()
    assert other.wait(PATIENCE).result == ["t0", "t1"]


@pytest.mark.parametrize("also_in_the_journal", [False, True])
def test_a_bug_in_a_runs_recovery_does_not_break_the_next_host(host, gate, monkeypatch, also_in_the_journal):
    with host() as first:
        run_id = first.start(source=fan_out(2)).id
        gate.wait_for(2)
    with monkeypatch.context() as patch:
        patch.setattr("callboard.actors.runs.decisions.RunDecisions.__init__", bug)
        if also_in_the_journal:
            patch.setattr("callboard.actors.journal.amend", bug)
        runtime = host(resume=True)
    assert runtime.runs()[0].status == ("interrupted" if also_in_the_journal else "failed")
    gate.open()
    assert runtime.resume(run_id).wait(PATIENCE).result == ["t0", "t1"]


def test_a_killed_worker_fails_its_run(runtime, gate):
    finish(runtime, dialect("return 1"))
    before = child_processes()
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    [worker] = child_processes() - before
    os.kill(worker, signal.SIGKILL)
    done = run.wait(PATIENCE)
    assert (done.status, done.process.counts.cancelled) == ("failed", 2)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("while (true) {}", "script_cpu_seconds"),
        ("await agent('p'); for (;;) new Promise(() => { for (;;); })", "script_cpu_seconds"),
        ("const all = []; for (;;) all.push(new Array(1e6).fill(1))", "script_memory_mb"),
        ("const down = () => down() + 1; down()", "stack"),
        ("await agent('p'); await new Promise(() => {})", "nothing will settle"),
    ],
)
def test_a_runaway_fails_its_own_run_while_another_goes_on(host, gate, body, reason):
    runtime = host(script_cpu_seconds=0.3, script_memory_mb=32)
    other = runtime.start(source=fan_out(2))
    done = finish(runtime, dialect(body))
    assert done.status == "failed"
    assert done.error.startswith("inline.js")
    assert reason in done.error
    gate.open()
    assert other.wait(PATIENCE).result == ["t0", "t1"]


def test_a_script_that_never_yields_can_be_stopped(host):
    run = host(script_cpu_seconds=600).start(source=dialect("for (;;) {}"))
    assert run.stop()
    assert run.snapshot().status == "stopped"
