"""Which children may go to a worker, and which worker the Semaphore chooses."""

from collections import Counter

import pytest
from msgspec.structs import replace

from callboard.actors.core.placement import why_it_stays
from callboard.actors.semaphore.decisions import Slots
from callboard.protocol.cluster.placement import Needs
from callboard.protocol.cluster.workers import WorkerInfo, WorkersChanged
from callboard.protocol.evidence import Check, Verification
from callboard.protocol.messages import AcquireSlot, ClusterLost, ReleaseSlot
from callboard.protocol.settings import Capacity
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access

READ, WRITE = Access("/w", "read"), Access("/w", "write")
ANYWHERE, WRITER, FUNCTION = Needs(), Needs("live-checkout"), Needs("function")


@pytest.mark.parametrize(
    ("options", "access", "host_tools", "reason"),
    [
        ({}, READ, (), None),
        ({}, WRITE, (), "live-checkout"),
        ({}, replace(READ, attended=True), (), "live-checkout"),
        ({}, replace(READ, allow=("make *",)), (), "live-checkout"),
        ({"verification": Verification(checks=(Check(("make",)),))}, READ, (), "live-checkout"),
        ({"read_only": True}, WRITE, (), None),
        ({"tools": ("read", "mcp__docs")}, WRITE, (), None),
        ({"worktree": True}, WRITE, (), None),
        ({"worktree": True, "worktree_name": "a", "read_only": True}, READ, (), "shared-worktree"),
        ({"worktree": True}, WRITE, ("lookup",), "host-tools"),
        ({"tools": ("read",)}, READ, ("lookup",), None),
        ({"denied_tools": ("lookup",)}, READ, ("lookup",), None),
        ({"batch": True}, READ, (), "batch"),
        ({"kind": "function"}, READ, (), "function"),
        ({"kind": "acp", "worktree": True}, READ, (), "acp"),
    ],
)
def test_why_a_task_stays(options, access, host_tools, reason):
    assert why_it_stays(replace(Setup("model"), **options), access, host_tools) == reason


def worker(id, shares_disk=False, unconfined=None):
    """Its node is the first letter of its id."""
    return WorkerInfo(id, id[0], "", shares_disk, 0, unconfined)


def pool(*workers, limit=500):
    slots = Slots(limit, Capacity())
    slots.decide(WorkersChanged(workers, None))
    return slots


def places(answers):
    return [grant.worker.id if grant.worker else grant.stays for _, grant in answers]


def ask(slots, ticket, needs=ANYWHERE, owner="run"):
    return places(slots.decide(AcquireSlot(owner, str(ticket), needs=needs)))


def test_a_child_goes_to_the_least_loaded_worker_of_all_runs_and_then_node():
    slots = pool(worker("a1"), worker("a2"), worker("b1"))
    assert [ask(slots, n, owner=f"run-{n}")[0] for n in range(4)] == ["a1", "b1", "a2", "b1"]
    slots.decide(ReleaseSlot("run-2", "2"))
    assert ask(slots, "next") == ["a2"]
    slots.decide(WorkersChanged((worker("a1"), worker("c1")), None))
    assert ask(slots, "last") == ["c1"]


def test_the_host_takes_only_its_share_of_the_slots_and_holds_no_other_task_up():
    slots = pool(worker("a1"))
    assert Counter(place for n in range(100) for place in ask(slots, n, FUNCTION)) == {"function": 35}
    assert slots.why("run", "35").code == "HOST_CAPACITY_FULL"
    assert ask(slots, "free") == ["a1"]
    [(_, grant)] = slots.decide(ReleaseSlot("run", "0"))
    assert (grant.ticket, slots.survey().backlogs[0].lane) == ("35", ("run", None))


def test_a_writer_goes_only_to_a_worker_with_the_hosts_disk():
    assert ask(pool(worker("a1")), 1, WRITER) == ["live-checkout"]
    slots = pool(worker("a1"), worker("b1", shares_disk=True))
    assert ask(slots, 1, WRITER) + ask(slots, 2, WRITER) + ask(slots, 3, FUNCTION) == ["b1", "b1", "function"]


def test_commands_go_only_where_they_are_confined():
    bare, needs = worker("a1", unconfined="It has no sandbox."), Needs(confinement=True)
    assert ask(pool(bare, worker("b1")), 1, needs) == ["b1"]
    assert ask(pool(bare), 1, needs) == ["confinement"]


def test_a_child_that_wants_its_slot_back_stays_where_it_runs():
    slots = pool(worker("a1"), worker("b1", shares_disk=True))
    assert ask(slots, 1) + ask(slots, 2, Needs(running=True, worker="a1")) == ["a1", "a1"]
    assert ask(slots, 3, replace(WRITER, running=True)) == ["live-checkout"]


def test_tasks_that_may_kill_their_workers_are_kept_apart():
    slots, suspect = pool(worker("a1")), Needs(suspect=True)
    assert ask(slots, 1, suspect) + ask(slots, 2, suspect) + ask(slots, 3) == ["a1", "a1"]
    assert slots.why("run", "2").code == "NO_WORKER"
    assert places(slots.decide(ReleaseSlot("run", "1"))) == ["a1"]


@pytest.mark.parametrize("seat", ["task", "lead", "turn", "leaf"])
def test_a_request_waits_for_a_worker(seat):
    slots = pool()
    assert slots.decide(AcquireSlot("run", "1", seat=seat, member="m", needs=ANYWHERE)) == []
    assert slots.why("run", "1").code == "NO_WORKER"
    assert places(slots.decide(WorkersChanged((worker("a1"),), None))) == ["a1"]


def test_only_the_runs_that_need_the_cluster_hear_that_it_is_gone():
    slots, lost = pool(worker("a1"), limit=2), ClusterLost("Its head died.")
    for owner, needs in (("away", ANYWHERE), ("home", FUNCTION), ("queued", ANYWHERE), ("writer", WRITER)):
        ask(slots, 1, needs, owner)
    assert slots.decide(WorkersChanged((), lost.reason)) == [("away", lost), ("queued", lost)]
    assert slots.decide(AcquireSlot("new", "1", needs=ANYWHERE)) == [("new", lost)]
