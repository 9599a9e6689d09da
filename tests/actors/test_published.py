"""Operators' views are built from what the actors publish, and never from their live state."""

import threading

import pytest

from callboard.actors.runs.actor import Run
from callboard.actors.semaphore.decisions import Slots
from callboard.host.live.introspection import queue_of
from callboard.protocol.control import GetQueue
from support.agents import PATIENCE
from support.runs import fan_out


@pytest.fixture
def crowded(runtime, gate):
    """A run with 35 tasks at work and 5 queued."""
    run = runtime.start(source=fan_out(40))
    gate.wait_for(35)
    while runtime.capacity().queued < 5:
        pass
    yield run
    gate.open()
    assert run.wait(PATIENCE).status == "completed"


def views(runtime, run):
    capacity = runtime.capacity()
    queue = queue_of(runtime._system, GetQueue(run.id, 0, 10))
    return (
        (capacity.used, capacity.queued, [(each.count, each.code) for each in capacity.queue]),
        sorted(holder.name for holder in capacity.holders),
        (queue.total, {task.wait for task in queue.tasks}),
        [view.kind for view in runtime.actors()].count("Child"),
    )


def test_an_actors_state_is_read_only_on_the_shared_thread(runtime, crowded, monkeypatch):
    threads = set()

    def spy(owner, method):
        real = getattr(owner, method)
        monkeypatch.setattr(
            owner, method, lambda *given: threads.add(threading.current_thread().name) or real(*given)
        )

    for owner, method in [(Slots, "why"), (Slots, "survey"), (Slots, "usage"), (Run, "describe")]:
        spy(owner, method)
    crowded.snapshot()
    views(runtime, crowded)
    runtime.registry.get_sample_value("callboard_resident_slots_used")
    assert threads == {"callboard-actors"}


def test_the_views_stay_whole_while_the_shared_thread_is_stuck(runtime, gate, crowded, monkeypatch):
    before = views(runtime, crowded)
    assert before[0] == (35, 5, [(5, "RESIDENT_CAPACITY_FULL")])
    assert before[2:] == ((5, {"a slot: all 35 slots are in use"}), 35)
    stuck, free, receive = threading.Event(), threading.Event(), Run.on_receive
    monkeypatch.setattr(Run, "on_receive", lambda *given: stuck.set() or (free.wait() and receive(*given)))
    asking = threading.Thread(target=crowded.snapshot)
    asking.start()
    try:
        assert stuck.wait(PATIENCE)
        assert views(runtime, crowded) == before
        assert [view.id for view in runtime.actors() if view.state == "stuck"] == [crowded.id]
    finally:
        free.set()
        asking.join()


def test_a_queue_is_published_though_nobody_asks(runtime, gate, monkeypatch):
    published, survey = threading.Event(), Slots.survey
    monkeypatch.setattr(
        Slots, "survey", lambda slots: (slots.queued == 5 and published.set()) or survey(slots)
    )
    runtime.start(source=fan_out(40))
    assert published.wait(PATIENCE)
    gate.open()


def test_a_bug_in_a_description_harms_no_run(runtime, monkeypatch, caplog):
    monkeypatch.setattr(Run, "describe", lambda _: 1 / 0)
    assert runtime.start(source=fan_out(2, "echo")).wait(PATIENCE).status == "completed"
    assert "could not describe itself" in caplog.text
