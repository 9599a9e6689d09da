import pytest

from callboard.actors.core.approvals import Approvals
from callboard.actors.runs.children import Children
from callboard.protocol import events
from callboard.protocol.cluster.link import WorkerLink

from ..seeds import FIRST_CLUSTER_SEED, failure_of, world_of


def test_the_invariants_hold_with_workers_and_messages_that_go_astray():
    seen = set()
    for seed in range(FIRST_CLUSTER_SEED + 1, FIRST_CLUSTER_SEED + 20):
        (world := world_of(seed)).play()
        seen |= world.seen
        for stream in world.store.streams.values():
            for fact in (record.fact for record in stream.records):
                if isinstance(fact, events.AgentLost):
                    seen.add("lost in a team" if stream.launch.cast else "lost in a run")
                elif isinstance(fact, events.TaskRetried) and fact.started_over:
                    seen.add("started over")
                elif isinstance(fact, events.RunPaused):
                    seen.add(fact.cause)
    network = {"lost", "late", "doubled", "after the fence", "kill", "cut", "hiccup", "join", "gone"}
    assert seen >= network | {"lost in a team", "lost in a run", "started over", "cluster"}


@pytest.mark.parametrize(
    ("kind", "method", "fault", "rule", "seed"),
    [
        (WorkerLink, "over", lambda *_: False, "stopped-before-its-tasks-move", 0),
        (Children, "_start_over", lambda *_: None, "files-have-their-edits", 2),
        (Approvals, "child_lost", Approvals.withdraw, "asked-once", 89),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, kind, method, fault, rule, seed):
    monkeypatch.setattr(kind, method, fault)
    assert failure_of(FIRST_CLUSTER_SEED + seed).rule == rule
