"""A team's usage, as `callboard team show --json` gives it."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from callboard.storage.environment import tables
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.runs import wait_for_event
from support.team_model import TeamModel, deliverable, who

PRICES = [
    {"provider": "*", "model": "in-dollars", "input": 1000, "output": 1000},
    {"provider": "*", "model": "in-euros", "input": 2000, "output": 2000, "currency": "EUR"},
]


def last_transaction(root):
    with tables(root) as db:
        return db.env.info()["last_txnid"]


def test_usage_is_null_counted_once_or_split_and_reading_it_writes_nothing(host, serve, tmp_path):
    model, held = TeamModel([deliverable("a")]), []

    def answer(request):
        if who(request) != "work:a" or not request.responses:
            return model(request)
        if not held:
            held.append(request)
            request.disconnected.wait(PATIENCE)
        return replace(model(request), usage=None)

    server = serve(answer)
    first = host(prices=PRICES)
    cast = {
        "lead": "openai-chat:in-dollars",
        "member": "openai-chat:in-euros",
        "leaf": "openai-chat:unpriced",
    }
    team = first.start_team("Make it.", permissions="write", allow=["test *"], **cast)
    wait_for_event(team, "turn-ended", 2)
    server.wait_until(lambda: len(server.requests) == 6 and server.in_flight == 1)
    first.close()
    with host(prices=PRICES, grace_seconds=PATIENCE) as second:
        assert second.resume(team.id).wait(PATIENCE).status == "completed"

    before = last_transaction(first.root)
    shown = callboard(tmp_path, "team", "show", "last", "--json").json
    assert last_transaction(first.root) == before
    usage, asked = shown["usage"], Counter(map(who, server.requests))
    assert usage["total"]["requests"] == len(server.requests) - 1
    assert usage["cost"] == pytest.approx({"USD": asked["lead"] * 0.015, "EUR": asked["maker"] * 0.03})
    assert usage["unknown"] == {"PROVIDER_MODEL_UNPRICED": 1, "NO_USAGE": 1}
    leaf = usage["byWork"]["a"]
    assert (leaf["estimate"], leaf["requests"], leaf["unpricedRequests"]) == ({}, 2, 2)


def test_a_team_with_no_price_costs_null_with_the_reason(host, serve, tmp_path):
    server = serve(TeamModel([deliverable("a")]))
    runtime = host(default_agent=None, model="openai-chat:unpriced", grace_seconds=PATIENCE)
    runtime.start_team("Make it.", permissions="write", allow=["test *"]).wait(PATIENCE)
    usage = callboard(tmp_path, "team", "show", "last", "--json").json["usage"]
    assert (usage["cost"], usage["unknown"]) == (None, {"PROVIDER_MODEL_UNPRICED": len(server.requests)})


@pytest.mark.parametrize("limit", [None, 900_000])
def test_a_linked_team_adds_up_its_cost_and_every_request_that_was_cut_off(host, serve, limit):
    model, held = TeamModel([deliverable("a")]), []

    def answer(request):
        if who(request) == "lead" and request.responses and len(held) < 3:
            held.append(request)
            arrived.release()
            request.disconnected.wait(PATIENCE)
        return model(request)

    arrived = threading.Semaphore(0)
    serve(answer)
    terms = {"default_agent": None, "model": "openai-chat:in-dollars", "prices": PRICES}
    runtime = host(**terms)
    team = runtime.start_team("Make it.", permissions="write", allow=["test *"], max_tokens=limit)
    cuts, runs = [0], {}
    for cut in "close", "close", "stop":
        assert arrived.acquire(timeout=PATIENCE)
        if cut == "stop":
            team.stop()
            team.wait(PATIENCE)
        runtime.close()
        runs[team.id] = cost = Reader(runtime.root).brief(team.id).cost
        cuts.append(cost.unreported.requests if cost.unreported else 0)
        runtime = host(**terms)
        team = runtime.resume(team.id)
    assert cuts == sorted(set(cuts))
    (first,), last = runs.values(), team.wait(PATIENCE).cost
    requests = first.model_requests + last.model_requests
    assert (last.with_earlier_runs.requests, last.unreported.requests) == (requests, cuts[-1])
    assert last.with_earlier_runs.estimate == pytest.approx({"USD": requests * 0.015})
