"""Limits on tokens and cost, and a provider's limits, through whole runs."""

import threading

import pytest

from callboard import BadInput
from support.agents import PATIENCE
from support.command import callboard, start
from support.model_server import MODELS, Call, Error, Reply, Streamed, Tokens
from support.runs import assert_edges_pair_up, dialect, fan_out, finish, result_of, wait_for_event

ON_MODEL = ("--model", MODELS["openai"])
NO_CREDIT = Error(
    429, "You exceeded your current quota.", code="insufficient_quota", type="insufficient_quota"
)
PRICES = [{"provider": "*", "model": "scripted", "input": 1000, "output": 1000, "cache_read": 1000}]


@pytest.fixture
def on_model(host):
    return lambda **settings: host(default_agent=None, **{"model": MODELS["openai"], **settings})


@pytest.mark.parametrize("limit", [{"max_tokens": 100_000}, {"max_cost": 100}], ids=["tokens", "cost"])
def test_a_limit_holds_with_35_in_flight_across_nesting_and_resume(on_model, serve, tmp_path, limit):
    first_wave = threading.Barrier(35, timeout=PATIENCE)

    def answer(request):
        if int(request.prompt[1:]) < 35:
            first_wave.wait()
        return Reply(request.prompt, usage=Tokens(900, 100))

    server = serve(answer)
    task = "agent('t' + n, {tools: [], maxTokens: 100})"
    inner = f"return parallel(Array.from({{length: 250}}, (_, n) => () => {task}))"
    (tmp_path / "inner.js").write_text(dialect(inner))
    runtime = on_model(prices=PRICES)
    run = runtime.start(source=dialect("return workflow({scriptPath: 'inner.js'})"), **limit)
    [(name, amount)] = limit.items()
    for round in (1, 2):
        paused = run.wait(PATIENCE)
        assert (paused.status, paused.paused_for, paused.process.counts.failed) == ("paused", "budget", 0)
        assert f"--{name.replace('_', '-')}" in paused.wait_reason
        # The stated bound is one request beyond the limit. Nor may much of the limit go unused.
        assert 100 * round - 2 <= len(server.requests) <= 100 * round + 1
        assert paused.cost.token_usage == 1000 * len(server.requests)
        assert runtime.capacity().used == 0
        run = runtime.resume(run.id, **{name: amount * (round + 1)})
    done = run.wait(PATIENCE)
    assert (done.run_id, done.result) == (paused.run_id, [f"t{n}" for n in range(250)])
    assert (len(server.requests), server.peak) == (250, 35)
    assert_edges_pair_up(run.events())


def test_a_child_in_the_middle_of_its_work_waits_for_more_budget(on_model, serve):
    usage = Tokens(4000, 0)
    server = serve(
        lambda r: Reply("done", usage=usage) if r.responses == 5 else Reply(calls=[Call("list")], usage=usage)
    )
    runtime = on_model()
    run = runtime.start(
        source=dialect(
            "const first = budget.total; await agent('p'); return [first, budget.total, budget.remaining()]"
        ),
        max_tokens=10_000,
    )
    assert (run.wait(PATIENCE).status, len(server.requests)) == ("paused", 2)
    assert run.resume()
    assert (run.wait(PATIENCE).status, len(server.requests)) == ("paused", 2)
    assert runtime.resume(run.id, max_tokens=30_000).wait(PATIENCE).result == [10_000, 30_000, 6000]
    assert len(server.requests) == 6


def test_a_linked_run_counts_what_its_ancestors_used(on_model, serve):
    server = serve(lambda r: Error(400) if r.prompt == "t3" else Reply("ok", usage=Tokens(3000, 0)))
    runtime = on_model(max_tokens=10_000)
    first = finish(runtime, dialect("for (let n = 0; n < 3; n++) await agent('t' + n)"))
    linked = runtime.resume(first.run_id, redo=["t0"]).wait(PATIENCE)
    assert (linked.paused_for, len(server.requests)) == ("budget", 3)


def test_requests_lost_in_a_kill_still_count(tmp_path, serve):
    server = serve(lambda request: str(request.disconnected.wait(PATIENCE)))
    (tmp_path / "flow.js").write_text(dialect("return agent('x'.repeat(60000))"))
    process = start(tmp_path, "run", "flow.js", *ON_MODEL, "--max-tokens", 15_000)
    server.wait_until(lambda: server.requests)
    process.kill()
    process.communicate()
    again = callboard(tmp_path, "resume", "last")
    assert (again.status, len(server.requests)) == (4, 1)
    assert "for requests that reported no usage" in again.err


def test_a_broken_stream_counts_at_its_worst(on_model, serve):
    server = serve(lambda request: Streamed(Reply("half"), lambda events: events[:1]))
    run = on_model(max_retries=5).start(
        source=dialect("return agent('p', {tools: [], maxTokens: 10000})"), max_tokens=15_000
    )
    assert (run.wait(PATIENCE).paused_for, len(server.requests)) == ("budget", 2)
    worst = [event.data["most"] for event in run.events() if event.type == "request-reserved"]
    assert [event.data["assumed"] for event in run.events() if event.type == "request-released"] == worst


def test_a_stopped_request_counts_at_its_likely_use(on_model, serve):
    server = serve(lambda request: str(request.disconnected.wait(PATIENCE)))
    run = on_model().start(source=dialect("return agent('p')"), max_tokens=100_000)
    server.wait_until(lambda: server.in_flight)
    assert run.stop()
    data = {event.type: event.data for event in run.events()}
    assert data["request-released"]["assumed"] == data["request-reserved"]["likely"]


@pytest.mark.parametrize("flag", ["--max-tokens", "--max-cost"])
def test_a_budget_pause_names_the_flag_to_raise(tmp_path, serve, flag):
    serve(lambda request: "fine")
    (tmp_path / "flow.js").write_text(dialect("return agent('p')"))
    prices = "".join(f"{key} = {value!r}\n" for key, value in PRICES[0].items())
    (tmp_path / "callboard.toml").write_text(f"[[prices]]\n{prices}")
    paused = callboard(tmp_path, "run", "flow.js", *ON_MODEL, flag, 1 if flag == "--max-tokens" else 0.001)
    assert (paused.status, f"A higher limit is needed: add {flag} MORE" in paused.err) == (4, True)


def test_a_provider_that_reports_no_usage_cannot_slip_past_a_limit(on_model, serve):
    server = serve(lambda request: Reply("ok", usage=None))
    done = finish(on_model(max_response_tokens=1000), fan_out(100, "Explore"), max_tokens=50_000)
    assert (done.paused_for, done.cost.token_usage) == ("budget", None)
    assert len(server.requests) < 50


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({}, "UNPRICED_MODEL"),
        ({"prices": [PRICES[0] | {"currency": "EUR"}]}, "UNPRICED_MODEL"),
        ({"prices": PRICES, "tiers": {"fast": "openai-chat:other"}}, "UNPRICED_MODEL"),
        ({"default_agent": "echo"}, "UNMETERED_AGENT"),
        ({"default_agent": "outside", "acp": {"outside": {"command": ["true"]}}}, "UNMETERED_AGENT"),
    ],
)
def test_a_cost_limit_that_could_not_be_kept_is_refused_up_front(host, serve, settings, code):
    serve(lambda request: "fine")
    runtime = host(**{"default_agent": None, "model": MODELS["openai"], **settings})
    with pytest.raises(BadInput) as refusal:
        runtime.start(source=dialect("return agent('p')"), max_cost=1)
    assert (refusal.value.code, runtime.runs()) == (code, [])


def test_an_unpriced_model_that_a_task_names_fails_the_run_before_its_request(on_model, serve):
    server = serve(lambda request: "fine")
    done = finish(
        on_model(prices=PRICES), dialect("return agent('p', {model: 'other'}).catch(() => null)"), max_cost=1
    )
    assert (done.status, server.requests) == ("failed", [])


def test_free_functions_may_run_under_a_limit(host):
    script = dialect("return [await agent('p'), budget.total, budget.remaining()]")
    assert result_of(host(free_agents=["echo"]), script, max_cost=1, max_tokens=9) == ["p", 9, 9]


def test_with_credit_for_12_of_150_the_run_pauses_and_pays_for_exactly_150(tmp_path, serve):
    credit, paid = threading.Semaphore(12), []

    def answer(request):
        if not credit.acquire(blocking=False):
            return NO_CREDIT
        paid.append(request.prompt)
        return request.prompt

    server = serve(answer)
    (tmp_path / "flow.js").write_text(fan_out(150, "Explore"))
    paused = callboard(tmp_path, "run", "flow.js", *ON_MODEL, "--json")
    assert (paused.status, paused.json["status"], paused.json["process"]["counts"]["failed"]) == (
        4,
        "paused",
        0,
    )
    assert "quota" in paused.json["waitReason"]
    assert (len(paid), len(server.requests) < 90) == (12, True)
    credit.release(1000)
    done = callboard(tmp_path, "resume", "last")
    assert (done.status, done.json, len(paid)) == (0, [f"t{n}" for n in range(150)], 150)


def test_against_room_for_4_two_runs_of_30_finish_in_fewer_than_180_requests(on_model, serve):
    room, replying = threading.Semaphore(4), threading.Event()

    def answer(request):
        if not room.acquire(blocking=False):
            return Error(429, "Too many requests.", headers={})
        replying.wait(0.05)
        room.release()
        return request.prompt

    server = serve(answer)
    runtime = on_model()
    runs = [runtime.start(source=fan_out(30, "Explore")) for _ in range(2)]
    assert [run.wait(PATIENCE).result for run in runs] == [[f"t{n}" for n in range(30)]] * 2
    assert len(server.requests) < 180


def test_a_wait_for_a_provider_is_explained(on_model, serve):
    serve(lambda request: Error(429, "Slow down.", headers={"retry-after": "600"}))
    run = on_model().start(source=dialect("return agent('p')"))
    reason = wait_for_event(run, "provider-wait").data["reason"]
    assert "openai-chat" in reason
    assert run.snapshot().wait_reason == f"1 waiting for {reason}"
    assert run.stop()
