"""Requests from workers pass the host's one gate: its limits, 429s, outages, cache warming and budgets."""

import itertools
import threading
import time
from contextlib import ExitStack

import pytest

from callboard.actors.runs.batches import following, gathering
from callboard.agents.model import rate_limit
from callboard.host.live.introspection import actor_views
from support.agents import PATIENCE
from support.batch_server import BATCH_MODELS, BatchServer
from support.model_server import MODELS, Error, Reply, Tokens
from support.runs import data_of, dialect, finish, result_of
from support.workers import until

FOUR = {"openai": {"max_concurrency": 4}}


def fan_out(count, options="{}", prefix="t"):
    return dialect(
        f"return parallel(Array.from({{length: {count}}}, (_, i) => () => agent('{prefix}' + i, {options})))"
    )


def prompts(count):
    return [f"t{n}" for n in range(count)]


def waits(runtime):
    return [view.waits_for for view in actor_views(runtime._system) if view.kind == "Child"]


def assert_four_places(runtime, server):
    """No place has leaked, and none was given back twice."""
    together, inside, counts = threading.Barrier(4, timeout=PATIENCE), set(), []

    def model(request):
        # The server may only now get to a request of an earlier run, which has hung up.
        if request.prompt.startswith("later"):
            inside.add(request.prompt)
            counts.append(len(inside))
            together.wait()
            inside.remove(request.prompt)
        return "Done."

    server.script = model
    assert result_of(runtime, fan_out(12, prefix="later")) == ["Done."] * 12
    assert max(counts) == 4


@pytest.fixture
def clustered(workers, host):
    """Makes a host with two workers, and gives the transport too."""

    def make(shares_disk=True, **settings):
        net = workers(2, shares_disk=shares_disk)
        return host(**{"ray": "test", "default_agent": None, "model": MODELS["openai"]} | settings), net

    return make


@pytest.fixture
def provider(monkeypatch):
    with ExitStack() as stack:

        def start(server):
            for name, value in stack.enter_context(server).env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


def test_the_host_and_its_workers_share_a_limit_through_a_stop(clustered, serve):
    server = serve(lambda request: request.disconnected.wait(PATIENCE) and "Late.")
    runtime, net = clustered(shares_disk=False, providers=FOUR, permissions="write")
    # A writer in the live checkout stays with the host.
    runs = [runtime.start(source=fan_out(1)), runtime.start(source=fan_out(9), permissions="read")]
    until(lambda: waits(runtime).count("openai-chat, which is at its max_concurrency") == 6)
    server.wait_until(lambda: server.in_flight == 4)
    assert sum(each.children for each in net.cluster.status) == 9
    for run in runs:
        run.stop()
    assert [run.wait(PATIENCE).status for run in runs] == ["stopped"] * 2
    server.wait_until(lambda: not server.in_flight)
    assert_four_places(runtime, server)


@pytest.mark.parametrize("loss", ["kill", "cut"])
def test_a_lost_worker_keeps_its_places_until_its_requests_have_ended(loss, clustered, serve):
    released = threading.Event()

    def model(request):
        until(lambda: released.is_set() or request.disconnected.is_set())
        return request.prompt

    server = serve(model)
    runtime, net = clustered(providers=FOUR)
    run = runtime.start(source=fan_out(12))
    server.wait_until(lambda: server.in_flight == 4)
    for worker in net.ids:
        getattr(net, loss)(worker)
    net.add()
    server.wait_until(lambda: len(server.requests) == 8)
    released.set()
    assert run.wait(PATIENCE).result == prompts(12)
    assert server.peak == 4
    assert len(data_of(run, "request-released")) >= 4
    assert_four_places(runtime, server)


def test_one_workers_429_holds_back_every_worker_for_its_delay(clustered, serve):
    server = serve(lambda _: Error(429, headers={"retry-after": "600"}))
    runtime, net = clustered()
    runtime.start(source=fan_out(1))
    held = "openai-chat, which is limiting requests"
    until(lambda: waits(runtime) == [held])
    runtime.start(source=fan_out(5))
    until(lambda: waits(runtime) == [held] * 6)
    assert all(each.children for each in net.cluster.status)
    assert len(server.requests) == 1


def test_workers_adapt_to_a_provider_and_outlast_its_outage(clustered, serve, monkeypatch):
    monkeypatch.setattr(rate_limit, "back_off", lambda first, failures: 0.02)
    room = threading.Semaphore(4)

    def crowded(request):
        if not room.acquire(blocking=False):
            return Error(429, "Slow down", "rate_limit_exceeded")
        time.sleep(0.05)
        room.release()
        return request.prompt

    server = serve(crowded)
    runtime, _ = clustered()
    assert result_of(runtime, fan_out(60)) == prompts(60)
    assert len(server.requests) < 130

    count = itertools.count()
    server.script = lambda request: Error(503) if next(count) < 60 else request.prompt
    assert result_of(runtime, fan_out(12)) == prompts(12)

    server.script = lambda request: Error(500) if request.prompt == "t1" else request.prompt
    assert result_of(runtime, fan_out(4)) == ["t0", None, "t2", "t3"]


def test_what_no_wait_mends_pauses_the_run(clustered, serve, monkeypatch):
    server = serve(lambda request: request.prompt)
    runtime, _ = clustered()

    def pause_for(trouble):
        server.script = lambda _: trouble
        paused = finish(runtime, fan_out(4))
        server.script = lambda request: request.prompt
        assert runtime.resume(paused.run_id).wait(PATIENCE).result == prompts(4)
        return paused.paused_for

    assert pause_for(Error(429, "No credit", "insufficient_quota")) == "quota"
    assert (
        pause_for(Error(429, "Request too large for m on tokens per min: Limit 10, Requested 99")) == "quota"
    )
    monkeypatch.setattr(rate_limit, "PATIENCE_SECONDS", 0.1)
    assert pause_for(Error(503)) == "outage"


def test_a_budget_holds_across_workers(clustered, serve):
    server = serve(lambda request: Reply(request.prompt, usage=Tokens(900, 100)))
    runtime, _ = clustered()
    paused = finish(runtime, fan_out(20, "{tools: [], maxTokens: 100}"), max_tokens=8000)
    assert paused.status == "paused"
    assert 6 <= len(server.requests) <= 9
    assert runtime.resume(paused.run_id, max_tokens=100_000).wait(PATIENCE).result == prompts(20)
    assert len(server.requests) == 20


def test_batched_tasks_reach_the_hosts_batches(clustered, provider, monkeypatch):
    monkeypatch.setattr(gathering, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(following, "_POLL_SECONDS", (0.02, 0.02))
    server = provider(BatchServer(lambda request: request.prompt))
    runtime, _ = clustered(model=BATCH_MODELS["anthropic"], batch=True)
    run = runtime.start(source=fan_out(6, "{tools: [], batch: i > 0}"))
    assert run.wait(PATIENCE).result == prompts(6)
    assert sum(len(batch.requests) for batch in server.batches) == 5
    assert sorted(each.get("stays", "") for each in data_of(run, "agent-started")) == [""] + ["batch"] * 5
