"""Rate limits, quotas, retries and streams."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from callboard.agents.model import gate, rate_limit
from callboard.protocol.settings import ProviderLimits
from callboard.protocol.tasks import Usage
from callboard.protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    OutOfQuota,
    Proceed,
    RequestDropped,
    RequestWanted,
    Waiting,
)
from support.model_server import KEY, Call, Error, Reply, Streamed, Verbatim, Whole
from support.model_turns import PATIENCE, Child, both_wires, in_order, scripted


@pytest.fixture
def places_are_kept(monkeypatch):
    monkeypatch.setattr(gate, "HOLD_SECONDS", PATIENCE)


def one_by_one(*replies):
    remaining = iter(replies)
    return lambda _: next(remaining)


def kinds(child):
    return [type(report).__name__ for report in child.everything]


@pytest.mark.parametrize("headers", [{}, {"retry-after": "0.3"}], ids=str)
def test_a_crowd_adapts_to_a_server_with_room_for_four(headers, tmp_path):
    room = threading.Semaphore(4)

    def script(request):
        if not room.acquire(blocking=False):
            return Error(429, "Slow down", "rate_limit_exceeded", headers=headers)
        time.sleep(0.05)
        room.release()
        return request.prompt

    with (
        scripted("openai", tmp_path, script, max_retries=0) as (bench, server),
        ThreadPoolExecutor(35) as pool,
    ):
        ends = list(pool.map(bench.run, map(str, range(60))))
    assert ends == [Answered(str(n)) for n in range(60)]
    assert len(server.requests) < 130


def test_concurrency_falls_to_what_succeeded_and_comes_back():
    limiter = rate_limit.RateLimiter("acme", ProviderLimits(max_concurrency=35))
    requests = [limiter.sending() for _ in range(35)]
    tickets = [request.__enter__() for request in requests]
    for request, ticket in list(zip(requests, tickets, strict=True))[4:]:
        assert limiter.refused(ticket, 0)
        request.__exit__(None, None, None)
    limits = []
    for _ in range(150):
        limiter.succeeded()
        limits.append(limiter.limit)
    assert limits[:8] == [4] * 7 + [5]
    assert limits[-1] == 35


@both_wires
def test_a_rate_limit_uses_up_no_retries(wire, tmp_path):
    script = one_by_one(Error(429), Error(529, "Overloaded"), Error(429, headers={}), "ok")
    with scripted(wire, tmp_path, script, max_retries=0) as (bench, _):
        child = bench.start()
        assert child.finish() == Answered("ok")
    assert child.all(RequestDropped) == [RequestDropped(False)] * 3
    assert kinds(child)[-6:] == ["RequestDropped", "Waiting", "Waiting", "RequestWanted", "Said", "Answered"]


@pytest.mark.parametrize("form", ["seconds", "date", "ms"])
def test_everyone_honours_retry_after(form, tmp_path, places_are_kept):
    headers = {
        "seconds": {"retry-after": "600"},
        "date": {"retry-after": formatdate(time.time() + 600, usegmt=True)},
        "ms": {"retry-after-ms": "600000"},
    }[form]
    with scripted("openai", tmp_path, lambda _: Error(429, headers=headers)) as (bench, server):
        early, first = (Child(bench.agent, bench.turn(), manual=True) for _ in range(2))
        assert all(isinstance(child.receive(), RequestWanted) for child in (early, first))
        first.tell(Proceed())
        waiting = Waiting("openai-chat, which is limiting requests")
        assert [first.receive(), first.receive()] == [RequestDropped(False), waiting]
        early.tell(Proceed())
        assert [early.receive(), early.receive()] == [RequestDropped(False), waiting]
        late = Child(bench.agent, bench.turn(model="openai-chat:other"), manual=True)
        assert late.receive() == waiting
        for child in (early, first, late):
            child.tell(Cancel())
            assert child.receive() == Cancelled()
    assert len(server.requests) == 1


def test_max_concurrency_holds_and_a_cancelled_turn_gives_up_its_place(tmp_path, places_are_kept):
    limits = {"openai-chat": ProviderLimits(max_concurrency=1)}
    with scripted("openai", tmp_path, in_order("ok"), providers=limits) as (bench, _):
        holder = Child(bench.agent, bench.turn(), manual=True)
        assert isinstance(holder.receive(), RequestWanted)
        queued = Child(bench.agent, bench.turn(), manual=True)
        assert queued.receive() == Waiting("openai-chat, which is at its max_concurrency")
        others = [bench.start() for _ in range(3)]
        queued.tell(Cancel())
        holder.tell(Cancel())
        assert [child.finish() for child in others] == [Answered("ok")] * 3


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"requests_per_minute": 0.1}], ids=str)
def test_a_turn_that_waits_for_its_budget_holds_nobody_up(limit, tmp_path):
    limits = {"openai": ProviderLimits(**limit)}
    with scripted("openai", tmp_path, in_order("ok"), providers=limits) as (bench, server):
        poor = Child(bench.agent, bench.turn(), manual=True)
        assert isinstance(poor.receive(), RequestWanted)
        assert bench.run() == Answered("ok")
        poor.tell(Proceed())
        if "max_concurrency" in limit:
            assert poor.finish() == Answered("ok")
        else:
            assert isinstance(poor.receive(), Waiting)
            poor.tell(Cancel())
            assert [poor.receive(), poor.receive()] == [RequestDropped(False), Cancelled()]
            assert len(server.requests) == 1
        assert len(poor.all(RequestWanted)) == 1


def test_requests_per_minute_holds_back_the_next(tmp_path):
    limits = {"openai": ProviderLimits(requests_per_minute=0.1)}
    with scripted("openai", tmp_path, in_order("ok"), providers=limits) as (bench, server):
        assert bench.run() == Answered("ok")
        second = Child(bench.agent, bench.turn(), manual=True)
        assert second.receive() == Waiting("openai-chat, which is at its requests_per_minute")
    assert len(server.requests) == 1


EMPTY = {
    "openai": [
        Error(429, f"You exceeded your current quota, {KEY}", "insufficient_quota"),
        Error(402, "Insufficient Balance"),
        Error(400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0"),
        Error(400, "User 7 is over the allowance", "400", type="budget_exceeded"),
        Error(403, "Key limit exceeded (total limit)"),
        Error(403, "Your team has used all available credits"),
        Error(429, "Come back tomorrow", headers={"retry-after": "86400"}),
        Error(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000"),
    ],
    "anthropic": [
        Error(400, "Your credit balance is too low to access the Anthropic API."),
        Error(400, "You have reached your specified workspace API usage limits."),
    ],
}


@both_wires
def test_an_empty_quota_is_reported_and_waited_on(wire, tmp_path):
    script = one_by_one(*itertools.chain.from_iterable((error, "ok") for error in EMPTY[wire]))
    limits = {wire: ProviderLimits(max_concurrency=1)}
    with scripted(wire, tmp_path, script, providers=limits) as (bench, _):
        for error in EMPTY[wire]:
            child = bench.start()
            reason = child.receive().reason
            assert error.message[:20] in reason
            assert KEY not in reason
            assert isinstance(child.receive(), RequestWanted)
            assert bench.run() == Answered("ok")
            child.tell(Cancel())
            assert child.receive() == Cancelled()
            assert kinds(child) == [
                "RequestWanted",
                "RequestDropped",
                "OutOfQuota",
                "RequestWanted",
                "Cancelled",
            ]


def test_a_rate_limit_that_never_lifts_counts_as_an_empty_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(rate_limit, "PATIENCE_SECONDS", 0.05)
    replies = [Error(429)]
    with scripted("openai", tmp_path, lambda _: replies[-1]) as (bench, _):
        child = bench.start()
        assert isinstance(child.receive(), OutOfQuota)
        assert isinstance(child.receive(), RequestWanted)
        replies.append("ok")
        child.tell(Proceed())
        assert child.finish() == Answered("ok")


IN_STREAM = {
    "openai": b'data: {"error": {"message": "Oops", "type": "server_error"}}\n\n',
    "anthropic": b'event: error\ndata: {"type":"error","error":{"type":"api_error","message":"Oops"}}\n\n',
}


@both_wires
def test_transient_errors_are_retried(wire, tmp_path):
    def hang_up(events):
        yield from begun(events)
        raise ConnectionError

    def begun(events):
        return events[: 1 if wire == "openai" else 3]

    half = Reply("half")
    troubles = [
        (Error(500), False),
        (Error(408), False),
        (Streamed(half, hang_up), "in full"),
        (Streamed(half, begun), "in full"),
        (Streamed(half, lambda events: [*begun(events), IN_STREAM[wire]]), "in full"),
        (Streamed(half, lambda events: [IN_STREAM[wire]]), False),
        (Streamed(half, lambda events: []), False),
    ]
    script = one_by_one(*itertools.chain.from_iterable((trouble, "ok") for trouble, _ in troubles))
    with scripted(wire, tmp_path, script, max_retries=1) as (bench, _):
        for trouble, paid in troubles:
            child = bench.start()
            assert child.finish() == Answered("ok"), trouble
            assert child.all(RequestDropped) == [RequestDropped(paid)]
            assert kinds(child)[1:5] == ["RequestDropped", "Waiting", "Waiting", "RequestWanted"]


@both_wires
def test_only_our_own_retries_are_made(wire, tmp_path):
    with scripted(wire, tmp_path, lambda _: Error(500), max_retries=2) as (bench, server):
        child = bench.start()
        assert not child.finish().fatal
    assert len(server.requests) == len(child.all(RequestWanted)) == 3


@both_wires
def test_a_silent_stream_times_out_and_a_slow_one_does_not(wire, tmp_path):
    streaming, timed_out = threading.Event(), threading.Event()

    def script(request):
        def silent(events):
            yield events[0]
            request.disconnected.wait(PATIENCE)

        def slow(events):
            yield events[0]
            streaming.set()
            while not (timed_out.wait(0.05) or request.disconnected.is_set()):
                yield b": alive\n\n" if wire == "openai" else b'event: ping\ndata: {"type": "ping"}\n\n'
            yield from events[1:]

        return Streamed(Reply("ok"), silent if request.prompt == "silent" else slow)

    with scripted(wire, tmp_path, script, max_retries=0, stream_idle_seconds=3) as (bench, _):
        slow = bench.start("slow")
        assert streaming.wait(PATIENCE)
        silent = bench.start("silent")
        assert "timed out" in silent.finish().error
        timed_out.set()
        assert slow.finish() == Answered("ok")
    assert silent.all(RequestDropped) == [RequestDropped("in full")]


@both_wires
def test_cancel_closes_a_stream(wire, tmp_path):
    streaming = threading.Event()

    def script(request):
        def stall(events):
            yield events[0]
            streaming.set()
            request.disconnected.wait(PATIENCE)

        return Streamed(Reply("ok"), stall)

    with scripted(wire, tmp_path, script) as (bench, server):
        child = bench.start()
        assert streaming.wait(PATIENCE)
        bench.on_loop(asyncio.sleep(0.02))
        child.tell(Cancel())
        assert child.receive() == Cancelled()
        assert server.requests[0].disconnected.wait(PATIENCE)
    assert child.all(RequestDropped) == [RequestDropped(True)]


@both_wires
def test_a_server_that_does_not_stream_is_asked_once(wire, tmp_path):
    script = in_order(Whole(Reply(calls=[Call("read", {"path": "a"})])), Whole(Reply("ok")))
    with scripted(wire, tmp_path, script) as (bench, server):
        child = bench.start(effort="high")
        assert child.finish() == Answered("ok")
    assert len(server.requests) == 2
    assert child.said[-1].usage == Usage.of(10, 5)


def test_a_stream_with_the_wrong_type_and_no_finish_reason_is_understood(tmp_path):
    body = b'data: {"id": "1", "choices": [{"index": 0, "delta": {"content": "ok"}}]}\n\ndata: [DONE]\n\n'
    with scripted("openai", tmp_path, in_order(Verbatim(body))) as (bench, server):
        assert bench.run() == Answered("ok")
    assert server.requests[0].body["stream_options"] == {"include_usage": True}
