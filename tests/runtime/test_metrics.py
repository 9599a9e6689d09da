"""What Prometheus gets from a host."""

import re
import socket
import threading
import time
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.parser import text_string_to_metric_families

from callboard import BadInput
from callboard.actors.semaphore.decisions import Slots
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import MODELS, Reply, Tokens
from support.runs import dialect, fan_out, finish, result_of, wait_for_event


def scrape(port, query=""):
    """Each sample's value, by its name and its labels' values."""
    with build_opener(ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics{query}", timeout=PATIENCE
    ) as page:
        families = text_string_to_metric_families(page.read().decode())
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in families
        for sample in family.samples
    }


def scrape_when(port, name, value):
    deadline = time.monotonic() + PATIENCE
    while (seen := scrape(port))[name] != value:
        assert time.monotonic() < deadline, seen
        time.sleep(0.01)
    return seen


def by_label(seen, name):
    return {key[-1]: value for key, value in seen.items() if key[0] == name and value}


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def test_fifty_held_tasks_show_as_35_slots_used_and_a_queue_of_15(host, gate):
    runtime = host(metrics_port=0)
    run = runtime.start(source=fan_out(50))
    gate.wait_for(35)
    seen = scrape_when(runtime.metrics_port, "callboard_admission_queue_depth", 15)
    assert seen["callboard_resident_slots_used"] == seen["callboard_resident_slots_limit"] == 35
    assert by_label(seen, "callboard_runs") == {"running": 1}
    assert not re.search(r"(run|task|child)-\w", str(seen))

    gate.open()
    run.wait(PATIENCE)
    seen = scrape_when(runtime.metrics_port, "callboard_resident_slots_used", 0)
    assert seen["callboard_admission_queue_depth"] == 0
    assert seen["callboard_admission_wait_seconds_count"] == 50
    assert by_label(seen, "callboard_children_total") == {"completed": 50}


def test_model_runs_count_their_tokens_and_cost_and_an_unknown_price_is_not_zero(host, serve):
    serve(lambda request: Reply("ok", usage=Tokens(1000, 200, cache_read=300, cache_write=40)))
    runtime = host(metrics_port=0, default_agent=None)
    twice = dialect("return [await agent('a'), await agent('b')]")

    result_of(runtime, twice, model=MODELS["openai"])
    seen = scrape(runtime.metrics_port)
    assert seen["callboard_unpriced_requests_total"] == 2
    assert ("callboard_cost_estimate_total", "USD") not in seen

    priced = finish(runtime, twice, model=MODELS["anthropic"])
    seen = scrape_when(runtime.metrics_port, "callboard_resident_slots_used", 0)
    tokens = {frozenset(key[1:]): value for key, value in seen.items() if key[0] == "callboard_tokens_total"}
    assert tokens == {
        frozenset((model, kind)): count
        for model, written in ((MODELS["openai"], 0), (MODELS["anthropic"], 80))
        for kind, count in {"input": 2000, "output": 400, "cache_read": 600, "cache_write": written}.items()
    }
    estimate = priced.cost.by_model[MODELS["anthropic"]].estimate
    assert estimate["USD"] > 0
    assert by_label(seen, "callboard_cost_estimate_total") == pytest.approx(estimate)
    assert seen["callboard_unpriced_requests_total"] == 2
    assert by_label(seen, "callboard_runs") == {"completed": 2}
    assert by_label(seen, "callboard_children_total") == {"completed": 4}
    assert seen["callboard_admission_wait_seconds_count"] == 4
    assert seen["callboard_journal_commit_seconds_count"] >= 4
    assert seen["callboard_journal_commit_seconds_sum"] > 0
    actors = {key[1] for key in seen if key[0] == "callboard_mailbox_depth"}
    assert actors == {"supervisor", "semaphore", "journal", "run", "team", "member", "child"}
    assert not re.search(r"(run|task|child)-\w", str(seen))


def test_neither_a_rehearsal_nor_a_reused_result_counts_as_a_request(host, serve):
    serve(lambda request: "ok")
    runtime = host(metrics_port=0, default_agent=None)
    result_of(runtime, dialect("return agent('a')"), model="rehearsal")
    source = dialect("return [await agent('a'), await agent('b', {agentType: 'fail'})]")
    first = finish(runtime, source, model=MODELS["openai"])
    assert runtime.resume(first.run_id).wait(PATIENCE).cost.cache_hits == 1
    seen = scrape(runtime.metrics_port)
    assert seen["callboard_unpriced_requests_total"] == 1
    assert by_label(seen, "callboard_children_total") == {"completed": 2, "failed": 2}


def test_waiting_stopped_and_interrupted_work_is_told_apart(host, gate):
    with host() as earlier:
        earlier.start(source=fan_out(1))
        gate.wait_for(1)
    runtime = host(metrics_port=0)
    wait_for_event(runtime.start(source=dialect("return ask('Go?')")), "question-asked")
    paused, stopped = runtime.start(source=fan_out(1)), runtime.start(source=fan_out(2))
    gate.wait_for(4)
    paused.pause()
    stopped.stop()
    seen = scrape(runtime.metrics_port)
    assert by_label(seen, "callboard_runs") == {"interrupted": 1, "running": 1, "paused": 1, "stopped": 1}
    assert by_label(seen, "callboard_children_total") == {"stopped": 2}
    assert seen["callboard_open_questions"] == 1


def test_a_scrape_answers_while_an_actor_is_stuck_and_counts_it(host, gate, monkeypatch):
    runtime = host(metrics_port=0)
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    decide, free = Slots.decide, threading.Event()
    monkeypatch.setattr(Slots, "decide", lambda *given: free.wait(PATIENCE) and decide(*given))
    try:
        gate.open()
        assert (
            scrape_when(runtime.metrics_port, "callboard_stuck_actors", 1)["callboard_resident_slots_used"]
            == 1
        )
    finally:
        free.set()
    assert run.wait(PATIENCE).status == "completed"


def test_two_runtimes_count_apart(host, tmp_path):
    busy, idle = host(), host(root=tmp_path / "other")
    result_of(busy, fan_out(3, "echo"))
    assert busy.metrics_port is None
    for name, count in (("callboard_children_total", 3), ("callboard_runs", 1)):
        values = [each.registry.get_sample_value(name, {"status": "completed"}) for each in (busy, idle)]
        assert values == [count, 0]


def test_a_host_can_add_the_collector_to_its_own_registry_but_not_two_of_them(host, tmp_path):
    runtime, registry = host(), CollectorRegistry()
    Gauge("shop_orders", "Orders.", registry=registry).set(7)
    registry.register(runtime.collector)
    result_of(runtime, fan_out(2, "echo"))
    assert registry.get_sample_value("shop_orders") == 7
    assert registry.get_sample_value("callboard_children_total", {"status": "completed"}) == 2
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(host(root=tmp_path / "other").collector)

    runtime.close()
    assert registry.get_sample_value("callboard_runs", {"status": "completed"}) == 1


def test_a_scrape_can_ask_for_one_metric(host):
    port = host(metrics_port=0).metrics_port
    assert scrape(port, "?name[]=callboard_resident_slots_limit") == {"callboard_resident_slots_limit": 35}


def test_a_taken_port_is_a_clear_error_that_leaves_the_root_free(host, taken_port):
    with pytest.raises(BadInput, match=rf"127\.0\.0\.1:{taken_port}: Address already in use.*metrics_port"):
        host(metrics_port=taken_port)
    assert result_of(host(), fan_out(1, "echo")) == ["t0"]


def test_close_ends_the_server_despite_a_silent_client_and_frees_the_port(host):
    before = set(threading.enumerate())
    runtime = host(metrics_port=0)
    [thread] = [each for each in set(threading.enumerate()) - before if each.name == "callboard-metrics"]
    port = runtime.metrics_port
    with socket.create_connection(("127.0.0.1", port)):
        scrape(port)
        runtime.close()
        assert not thread.is_alive()
    assert scrape(host(metrics_port=port).metrics_port)["callboard_resident_slots_used"] == 0


def test_the_run_command_serves_metrics_while_it_runs(tmp_path, serve):
    scraped = threading.Event()
    server = serve(lambda request: scraped.wait(PATIENCE) and "ok")
    (tmp_path / "one.js").write_text(dialect("return agent('a')"))
    process = start(tmp_path, "run", "one.js", "--model", MODELS["openai"], "--metrics-port", 0)
    try:
        line = next(line for line in process.stderr if line.startswith("Metrics: "))
        server.wait_until(lambda: server.in_flight)
        seen = scrape(re.fullmatch(r"Metrics: http://127\.0\.0\.1:(\d+)/metrics\n", line)[1])
    finally:
        scraped.set()
        done = collect(process)
    assert (seen["callboard_resident_slots_used"], done.status) == (1, 0)


def test_the_run_command_starts_nothing_on_a_taken_port(tmp_path, taken_port):
    (tmp_path / "one.js").write_text(dialect("return 1"))
    done = callboard(tmp_path, "run", "one.js", "--metrics-port", taken_port)
    assert done.status == 2
    assert "--metrics-port" in done.err
    assert callboard(tmp_path, "runs", "--json").json == []
