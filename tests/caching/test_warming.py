"""Who waits for whom to warm a prompt cache, and for how long."""

import asyncio
import threading
import time

import pytest

from callboard.agents.model.caching.warming import CacheWarming, Prefix
from callboard.protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    Proceed,
    RequestDropped,
    RequestWanted,
    Waiting,
)
from support.agents import PATIENCE
from support.billing_server import CACHING_MODELS
from support.model_server import Error, Reply, Streamed
from support.model_turns import Child, bench_for
from support.runs import dialect, wait_for_event

MODEL = CACHING_MODELS["anthropic"]
FOREVER = {"cache_warming_seconds": 600}


@pytest.fixture(autouse=True)
def _every_wait_is_reported(monkeypatch):
    monkeypatch.setattr("callboard.agents.model.caching.warming._UNEXPLAINED_SECONDS", 0)


def waiting_sibling(bench):
    child = Child(bench.agent, bench.turn("sibling"), manual=True)
    assert "warm the prompt cache" in child.receive().reason
    assert not child.all(RequestWanted)
    return child


def go_on(child):
    """Wait until the child stops waiting and asks for its budget."""
    assert child.receive() == Waiting(None)
    assert isinstance(child.receive(), RequestWanted)


def test_siblings_are_released_when_the_response_begins_and_not_when_it_ends(provider, tmp_path):
    begin, end = threading.Event(), threading.Event()

    def slowly(events):
        begin.wait(PATIENCE)
        yield events[0]
        end.wait(PATIENCE)
        yield from events[1:]

    server = provider(lambda _: Streamed(Reply("Done."), slowly))
    with bench_for(MODEL, tmp_path, **FOREVER) as bench:
        warmer = bench.start()
        server.wait_until(lambda: server.requests)
        sibling = waiting_sibling(bench)
        begin.set()
        go_on(sibling)
        end.set()
        assert warmer.finish() == Answered("Done.")


def test_a_warmer_that_is_stopped_strands_nobody(provider, tmp_path):
    server = provider(lambda request: request.disconnected.wait(PATIENCE) and "Late.")
    with bench_for(MODEL, tmp_path, **FOREVER) as bench:
        warmer = bench.start()
        server.wait_until(lambda: server.requests)
        sibling = waiting_sibling(bench)
        warmer.tell(Cancel())
        assert warmer.finish() == Cancelled()
        go_on(sibling)


def test_a_request_that_waits_for_its_budget_warms_nothing(provider, tmp_path):
    provider()
    with bench_for(MODEL, tmp_path, **FOREVER) as bench:
        assert isinstance(Child(bench.agent, bench.turn(), manual=True).receive(), RequestWanted)
        sibling = bench.start()
        assert sibling.finish() == Answered("Done.")
        assert not sibling.all(Waiting)


def test_a_request_that_is_overtaken_gives_its_budget_back_and_waits(provider, tmp_path):
    begin = threading.Event()
    server = provider(lambda _: begin.wait(PATIENCE) and "Done.")
    with bench_for(MODEL, tmp_path, **FOREVER) as bench:
        overtaken = Child(bench.agent, bench.turn(), manual=True)
        assert isinstance(overtaken.receive(), RequestWanted)
        bench.start()
        server.wait_until(lambda: server.requests)
        overtaken.tell(Proceed())
        assert overtaken.receive() == RequestDropped(maybe_paid=False)
        assert overtaken.receive().warming
        begin.set()
        go_on(overtaken)


def test_a_run_explains_the_wait_and_one_sibling_replaces_a_warmer_that_fails(host, provider):
    fail = threading.Event()

    def script(request):
        return fail.wait(PATIENCE) and Error(400) if request is server.requests[0] else "Done."

    server, runtime = provider(script), host(default_agent=None, model=MODEL, **FOREVER)
    run = runtime.start(source=dialect("return parallel([1, 2, 3, 4].map(n => () => agent('Item ' + n)))"))
    assert "warm the prompt cache" in wait_for_event(run, "provider-wait").data["reason"]
    fail.set()
    assert run.wait(PATIENCE).result.count("Done.") == 3
    assert [charge.cache_read > 0 for charge in server.charges] == [False, True, True]


def test_the_wait_for_a_warm_cache_does_not_hide_a_rate_limit(host, provider):
    refuse = threading.Event()

    def script(request):
        limited = Error(429, headers={"retry-after-ms": "200"})
        return refuse.wait(PATIENCE) and limited if request is server.requests[0] else "Done."

    server, runtime = provider(script), host(default_agent=None, model=MODEL, **FOREVER)
    run = runtime.start(source=dialect("return parallel([1, 2].map(n => () => agent('Item ' + n)))"))
    wait_for_event(run, "provider-wait")
    refuse.set()
    assert "limiting requests" in wait_for_event(run, "provider-wait", 2).data["reason"]
    assert run.wait(PATIENCE).result == ["Done."] * 2


@pytest.mark.parametrize(
    ("model", "options", "settings"),
    [
        ("openai-chat:scripted", {}, FOREVER),
        ("anthropic:claude-haiku-4-5", {"tools": ()}, FOREVER),
        (MODEL, {}, {"cache_warming_seconds": 0}),
        (MODEL, {}, {"cache_warming_seconds": 0.05}),
    ],
    ids=["no cache", "below the minimum", "turned off", "out of patience"],
)
def test_requests_go_together_if_waiting_would_not_pay(provider, tmp_path, model, options, settings):
    together = threading.Barrier(3, timeout=PATIENCE)
    provider(lambda _: f"Number {together.wait()}.")
    with bench_for(model, tmp_path, **settings) as bench:
        children = [bench.start(**options) for _ in range(3)]
        assert all(isinstance(child.finish(), Answered) for child in children)


def test_only_cold_text_of_some_size_is_waited_for(monkeypatch):
    async def check():
        warming, system = CacheWarming(), Prefix(b"system", 5000, 300)
        short, long = (system, Prefix(b"short", 5100, 300)), (system, Prefix(b"long", 6000, 300))
        with warming.sending([system], 10) as cached:
            assert warming.busy(short)
            assert not warming.busy([Prefix(b"other", 5000, 300)])
            cached()
        with warming.sending(short, 1200), warming.sending(long, 1200):
            assert (warming.busy([system]), warming.busy(short), warming.busy(long)) == (False, False, True)
            later = time.monotonic() + 301
            with monkeypatch.context() as patch:
                patch.setattr(
                    "callboard.agents.model.caching.warming.time", type("T", (), {"monotonic": lambda: later})
                )
                assert warming.busy([system])

    asyncio.run(check())


@pytest.mark.parametrize("first_to_begin", [0, 1], ids=["the slow one", "the second"])
def test_a_second_request_joins_an_overdue_warmer_and_either_releases_the_rest(first_to_begin):
    async def check():
        warming, prefixes, reports = CacheWarming(), [Prefix(b"system", 5000, 300)], asyncio.Queue()
        with warming.sending(prefixes, 0) as slow:
            assert not warming.busy(prefixes)
            with warming.sending(prefixes, 600) as second:
                rest = asyncio.create_task(warming.wait(prefixes, time.monotonic() + 600, reports.put_nowait))
                assert (await asyncio.wait_for(reports.get(), PATIENCE)).warming
                (slow, second)[first_to_begin]()
                await asyncio.wait_for(rest, PATIENCE)

    asyncio.run(check())


def test_a_teams_leaves_share_their_instructions_whatever_their_write_scopes(provider, tmp_path):
    server = provider()
    with bench_for(MODEL, tmp_path, **FOREVER) as bench:
        options = {"role": "leaf", "permissions": "write", "instructions": "Do your work.\n" * 400}
        leaves = [bench.start(f"Work {n}.", write_scopes=(f"{n}.txt",), **options) for n in range(3)]
        assert {leaf.finish() for leaf in leaves} == {Answered("Done.")}
    assert [charge.input + charge.cache_write < 100 for charge in server.charges] == [False, True, True]
