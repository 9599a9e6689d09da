"""What an operator, and a team itself, are told about a team's slots."""

import queue

from callboard.protocol.messages import AcquireSlot, Explain, Explained, Join, Leave
from support.agents import PATIENCE
from support.command import callboard


def test_members_leaves_and_leads_show_in_capacity_and_in_the_metrics(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr("callboard.actors.shared_thread.STUCK_SECONDS", PATIENCE)
    semaphore = runtime._system.semaphore.actor_ref
    heard = queue.SimpleQueue()
    semaphore.tell(Join("team-1", heard.put))
    semaphore.tell(AcquireSlot("team-1", "lead", seat="lead"))
    semaphore.tell(AcquireSlot("team-1", "turn:ada", seat="turn", member="ada"))
    for n in range(32):
        semaphore.tell(AcquireSlot("team-1", f"work:{n}", seat="leaf", member="ada"))
    semaphore.tell(Explain("team-1", "work:30", 7))
    *_, answer = (heard.get(timeout=PATIENCE) for _ in range(33))
    assert (type(answer), answer.call, answer.why.code) == (Explained, 7, "WORKER_CAPACITY_FULL")

    view = runtime.capacity()
    assert (view.used, view.leaves, view.members, view.leads, view.queued) == (31, 30, 1, 1, 2)
    assert sum(holder.seat != "lead" for holder in view.holders) == view.used
    assert [(w.member, w.next_task_id, w.code) for w in view.queue] == [("ada", "work:30", answer.why.code)]
    text = callboard(tmp_path, "capacity").out
    assert "Teams: 30 of 30 leaves, 1 resident members, 1 of 2 lead slots" in text
    assert "member:ada" in text
    assert "all 30 leaves are at work" in text
    gauges = {
        "resident_slots_used": 31,
        "admission_queue_depth": 2,
        "team_leaves": 30,
        "team_leaves_limit": 30,
        "team_members_resident": 1,
        "interactive_slots_used": 1,
    }
    assert {name: runtime.registry.get_sample_value(f"callboard_{name}") for name in gauges} == gauges
    semaphore.tell(Leave("team-1"))
