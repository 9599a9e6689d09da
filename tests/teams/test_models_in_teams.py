"""Teams of models under a stop, a limit, a wrong key and the death of an actor."""

import itertools
import threading
from dataclasses import replace

import pykka
import pytest

from support.agents import PATIENCE
from support.model_server import MODELS, Error, Tokens
from support.runs import assert_edges_pair_up, fan_out, wait_for_event
from support.team_model import TeamModel, deliverable, latest, who

PRICES = [{"provider": "*", "model": "scripted", "input": 1000, "output": 1000, "cache_read": 1000}]


@pytest.fixture
def on_model(host):
    terms = {"default_agent": None, "model": MODELS["openai"], "permissions": "write", "allow": ["test *"]}
    return lambda **settings: host(**terms, **settings)


class Busy:
    """Holds the second request of the first five leaves, until they hang up."""

    def __init__(self):
        self.model = TeamModel([deliverable(f"w{n}") for n in range(5)])
        self.held = []
        self._arrived = threading.Semaphore(0)

    def __call__(self, request):
        if who(request).startswith("work:") and request.responses and len(self.held) < 5:
            self.held.append(request)
            self._arrived.release()
            request.disconnected.wait(PATIENCE)
        return self.model(request)

    def start(self, runtime):
        team = runtime.start_team("Make five files.")
        assert all(self._arrived.acquire(timeout=PATIENCE) for _ in range(5))
        wait_for_event(team, "turn-ended", 2)
        return team

    def hung_up(self):
        return all(request.disconnected.wait(PATIENCE) for request in self.held)


def test_stopping_a_member_frees_six_slots_and_keeps_its_usage(on_model, serve):
    server, runtime = serve(busy := Busy()), on_model()
    team = busy.start(runtime)
    assert runtime.capacity().used == 6
    asked, spent = len(server.requests), team.snapshot().team.members[1].spend
    assert spent.requests == 7
    team.stop_member("maker")
    assert busy.hung_up()
    done = team.wait(PATIENCE)
    assert (done.status, done.paused_for) == ("paused", "stalled")
    assert runtime.capacity().used == 0
    assert {who(request) for request in server.requests[asked:]} == {"lead"}
    assert (done.team.members[1].phase, done.team.members[1].spend) == ("stopped", spent)

    team.resume_member("maker")
    assert runtime.resume(team.id).wait(PATIENCE).team.counts == {"accepted": 5}


def test_a_cost_limit_pauses_a_team_and_a_higher_one_finishes_it(on_model, serve):
    model = TeamModel([deliverable("a"), deliverable("b")])

    def answer(request):
        return replace(model(request), usage=Tokens(3000, 50))

    server, runtime = serve(answer), on_model(prices=PRICES, max_response_tokens=100, grace_seconds=PATIENCE)
    team = runtime.start_team("Make two files.", max_cost=22)
    paused = team.wait(PATIENCE)
    assert (paused.status, paused.paused_for) == ("paused", "budget")
    assert 0 < paused.team.usage.cost["USD"] <= 22
    assert paused.team.works
    assert runtime.capacity().used == 0
    done = runtime.resume(team.id, max_cost=1000).wait(PATIENCE)
    assert (done.run_id, done.status, done.team.counts) == (team.id, "completed", {"accepted": 2})
    assert done.team.usage.total.requests == len(server.requests)
    assert [len(work.attempts) for work in done.team.works] == [1, 1]


def test_a_wrong_key_fails_a_new_team_at_once(on_model, serve):
    server = serve(lambda _: Error(401, "Incorrect API key provided."))
    done = on_model().start_team("Make it.").wait(PATIENCE)
    assert (done.status, len(server.requests)) == ("failed", 1)
    assert "OPENAI_API_KEY" in done.error


def test_a_key_that_goes_wrong_midway_pauses_the_team_and_costs_no_attempt(on_model, serve):
    model, mended = TeamModel([deliverable("a")]), threading.Event()

    def answer(request):
        refused = who(request) == "work:a" and latest(request)[1] and not mended.is_set()
        return Error(401, "Incorrect API key provided.") if refused else model(request)

    serve(answer)
    runtime = on_model()
    paused = runtime.start_team("Make it.").wait(PATIENCE)
    assert paused.status == "paused"
    assert "OPENAI_API_KEY" in paused.wait_reason
    mended.set()
    done = runtime.resume(paused.run_id).wait(PATIENCE)
    assert (done.status, [each.state for each in done.team.works[0].attempts]) == ("completed", ["produced"])


@pytest.mark.parametrize("way", ["dies", "is stopped"])
@pytest.mark.parametrize("kind", ["Member", "Team"])
def test_a_dead_actor_fails_only_its_team_and_frees_its_slots(on_model, serve, gate, kind, way):
    serve(busy := Busy())
    runtime = on_model()
    team = busy.start(runtime)
    other = runtime.start(source=fan_out(35))
    gate.wait_for(29)
    actor = pykka.ActorRegistry.get_by_class_name("MemberActor" if kind == "Member" else kind)[-1]
    actor.tell("not a message") if way == "dies" else actor.stop(block=False)
    done = team.wait(PATIENCE)
    assert done.status == "failed"
    assert done.error.startswith("Internal error")
    assert f"{kind} actor" in done.error
    assert busy.hung_up()
    assert_edges_pair_up(team.events())
    gate.wait_for(35)
    gate.open()
    assert other.wait(PATIENCE).status == "completed"
    assert runtime.capacity().used == 0


def test_a_team_works_on_a_server_whose_roles_must_alternate(on_model, serve):
    model, refused = TeamModel([deliverable("a"), deliverable("b")]), []

    def strict(request):
        messages = request.body["messages"]
        pairs = set(itertools.pairwise(message["role"] for message in messages))
        if pairs & {("user", "user"), ("tool", "user"), ("assistant", "assistant"), ("system", "system")}:
            refused.append(request)
            return Error(400, "Unexpected role 'user' after role 'tool'")
        said = [message for message in messages if message.get("content") != "OK"]
        return model(replace(request, body={"messages": said}))

    serve(strict)
    done = on_model().start_team("Make two files.").wait(PATIENCE)
    assert (done.status, done.team.counts) == ("completed", {"accepted": 2})
    assert 1 <= len(refused) <= 2


def test_a_team_outlasts_an_outage(on_model, serve):
    model, count = TeamModel([deliverable("a"), deliverable("b")]), itertools.count()
    serve(lambda request: Error(503) if 4 <= next(count) < 7 else model(request))
    done = on_model(max_retries=1).start_team("Make two files.").wait(PATIENCE)
    assert (done.status, done.team.counts) == ("completed", {"accepted": 2})
