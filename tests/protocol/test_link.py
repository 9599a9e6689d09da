"""The link between a host and a worker, on a network that loses, delays and doubles packets."""

import random

import pytest

from callboard.protocol.cluster.link import (
    FENCE_SECONDS,
    LEASE_SECONDS,
    PIECE_BYTES,
    WINDOW_BYTES,
    HostLink,
    WorkerLink,
)
from callboard.protocol.cluster.templates import SLOTS, KeptTemplates, SentTemplates
from callboard.protocol.messages import Assignment
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access, Turn


def packets(link, now):
    return list(iter(lambda: link.packet(now), None))


def connected():
    host, worker = HostLink(0), WorkerLink(0)
    host.receive(worker.packet(0), 0)
    worker.receive(host.packet(0), 0)
    return host, worker


@pytest.mark.parametrize("seed", range(40))
def test_messages_arrive_once_and_in_order_and_the_worker_stops_first(seed):
    dice = random.Random(seed)
    skew, loss, delay = dice.uniform(-1e6, 1e6), dice.choice((0, 0.2, 0.6)), dice.choice((0.1, 2, 15))
    host, worker = HostLink(0), WorkerLink(skew)
    clock, other = {host: 0, worker: skew}, {host: worker, worker: host}
    cut = {link: dice.choice((dice.uniform(0, 30), 99)) for link in clock}
    sent, got, flying = {host: [], worker: []}, {host: [], worker: []}, []
    for step in range(450):
        now = step / 10
        for link in clock:
            if now < 10 and dice.random() < 0.5:
                sent[link].append(b"%d" % step)
                link.send(sent[link][-1])
            for packet in packets(link, now + clock[link]):
                copies = 0 if now > cut[link] or dice.random() < loss else dice.choice((1, 1, 3))
                flying += [(now + dice.uniform(0, delay), other[link], packet) for _ in range(copies)]
        for _, link, packet in [each for each in flying if each[0] <= now]:
            got[link] += link.receive(packet, now + clock[link])
        flying = [each for each in flying if each[0] > now]
        if got[worker] and host.over(now):
            assert worker.over(now + skew - FENCE_SECONDS + 1e-3)
    for link in clock:
        assert got[other[link]] == sent[link][: len(got[other[link]])]
    if min(cut.values()) == 99 and loss < 0.5 and delay < 15:
        assert (got[worker], got[host]) == (sent[host], sent[worker])


def test_messages_that_are_sent_together_share_a_packet():
    host, worker = connected()
    for each in (b"a", b"", b"c"):
        host.send(each)
    [packet] = packets(host, 0)
    assert worker.receive(packet, 0) == [b"a", b"", b"c"]
    assert worker.receive(packet, 0) == []


def test_a_long_message_goes_in_pieces_within_the_window():
    host, worker = connected()
    message, got = random.randbytes(3 * WINDOW_BYTES), []
    host.send(message)
    for _ in range(4):
        burst = packets(host, 0)
        assert sum(map(len, burst)) < WINDOW_BYTES + PIECE_BYTES
        got += [each for packet in burst for each in worker.receive(packet, 0)]
        for packet in packets(worker, 0):
            host.receive(packet, 0)
    assert got == [message]


def test_a_late_or_doubled_packet_renews_no_lease():
    host, worker = connected()
    early, answer = worker.packet(1), host.packet(1)
    host.receive(early, 1)
    host.receive(early, 9)
    worker.receive(answer, 9)
    assert (worker.deadline, host.deadline) == (LEASE_SECONDS, 1 + LEASE_SECONDS + FENCE_SECONDS)


def test_a_fenced_workers_messages_are_dropped():
    host, worker = connected()
    worker.send(b"late")
    assert host.receive(worker.packet(1), LEASE_SECONDS + FENCE_SECONDS) == []


@pytest.mark.parametrize(("exited", "over_at"), [(True, 2), (False, LEASE_SECONDS + FENCE_SECONDS)])
def test_only_a_worker_that_is_known_to_be_dead_is_given_up_early(exited, over_at):
    host, _ = connected()
    host.left(1, exited)
    assert (host.deadline, host.packet(1.5)) == (over_at, None)


def test_what_tasks_share_is_sent_once():
    sent, kept = SentTemplates(), KeptTemplates()

    def is_sent(instructions, task="task-1"):
        access = Access("/work", "read", outputs=f"/outputs/{task}")
        assignment = Assignment(
            Turn("run", task, "name", "Go", Setup("model", instructions=instructions), access)
        )
        run = sent.pack(1, assignment)
        assert kept.unpack(run) == assignment
        return run.template is not None

    assert [is_sent("a"), is_sent("a", "task-2"), is_sent("b")] == [True, False, True]
    assert all(is_sent(str(number)) for number in range(SLOTS - 1))
    assert [is_sent("b"), is_sent("a")] == [False, True]
