"""The providers' batch APIs: a request goes in, and comes out, as a direct one would, at batch prices."""

import asyncio
import contextlib
import json
import secrets
import time

import pytest
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import CachePoint, InstructionPart, ModelRequest, UserPromptPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from callboard.agents.model import failures
from callboard.agents.model.batch import api as batch_api
from callboard.agents.model.batch.errors import BatchError
from callboard.agents.model.batch.records import BatchIntent, BatchItem, BatchProgress, Found
from callboard.agents.model.connect import connect
from callboard.agents.model.sdk_warnings import quietly
from callboard.agents.model.stream import Exchange
from callboard.agents.model.transcript import usage_of
from callboard.protocol.batches.port import BatchUndecided
from callboard.protocol.errors import Refusal
from callboard.protocol.settings import PriceEntry, Settings
from callboard.protocol.tasks import Usage
from support.batch_server import BATCH_MODELS, BatchServer, Cut, Lost, Unrun
from support.model_server import KEY, Call, Error, ModelServer, Reply, Tokens, Verbatim

SETTINGS = {"max_tokens": 500, "cache": True}
TOOL = ToolDefinition(name="look", parameters_json_schema={"type": "object"}, strict=False)
PLAIN = ModelRequestParameters(instruction_parts=[InstructionPart("Be brief.")], function_tools=[TOOL])
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
ENFORCING = ModelRequestParameters(
    output_mode="native",
    output_object=OutputObjectDefinition(SCHEMA, name="result"),
    prompted_output_template=False,
)
all_formats = pytest.mark.parametrize("provider", list(BATCH_MODELS), indirect=True)
both_providers = pytest.mark.parametrize("provider", ["anthropic", "responses"], indirect=True)
only_anthropic = pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
only_openai = pytest.mark.parametrize("provider", ["chat"], indirect=True)


def asking(prompt):
    return [ModelRequest([UserPromptPart(prompt)])]


class Provider:
    """A model's client on a loop of its own, and its server, which answers from `replies` or else echoes."""

    def __init__(self, server, client, run):
        self.server, self.client, self.api, self.run = server, client, client.batches, run
        self.replies = {}
        server.script = lambda request: self.replies.get(request.prompt, f"About {request.prompt}")

    def intent(self, count=1):
        return BatchIntent(secrets.token_hex(10), count, round(time.time() * 1000))

    def create(self, *prompts, intent=None, parameters=PLAIN):
        intent = intent or self.intent(len(prompts))
        encoded = [self.run(self.api.encode(asking(prompt), SETTINGS, parameters)) for prompt in prompts]
        requests = ((f"{intent.token}-{at}", each.body) for at, each in enumerate(encoded))
        return self.run(self.api.create(intent, encoded[0].group, requests))

    def results(self, batch_id):
        """In the order of the requests."""

        async def collect():
            return [item async for item in self.api.results(batch_id)]

        return sorted(self.run(collect()), key=lambda item: item.custom_id)

    def find(self, intent, *known):
        return self.run(self.api.find(intent, known))


@contextlib.contextmanager
def connected(name, server, monkeypatch):
    for variable, value in server.env.items():
        monkeypatch.setenv(variable, value)
    with asyncio.Runner() as runner:
        with quietly():
            client = connect(name, Settings())
        try:
            yield client, runner.run
        finally:
            runner.run(client.close())


@pytest.fixture
def provider(request, monkeypatch):
    monkeypatch.setattr(batch_api, "LISTING_LAG_SECONDS", 0)
    with BatchServer(str) as server, connected(BATCH_MODELS[request.param], server, monkeypatch) as parts:
        yield Provider(server, *parts)


def kind_of(call, *arguments, **options):
    with pytest.raises(BatchError) as raised:
        call(*arguments, **options)
    assert KEY not in raised.value.failed.error
    return raised.value.kind


@all_formats
def test_a_batched_request_and_its_response_are_those_of_a_direct_one(provider):
    prompt = f"Naïve\u2028text, and the key {KEY}"
    reply = Reply("One\u2028line\x85 of text", [Call("look", {"at": "é"})], Tokens(100, 20, 50))
    provider.server.script = lambda _: reply
    for parameters in (PLAIN, ENFORCING):
        direct = provider.run(provider.client.wire.request(asking(prompt), SETTINGS, parameters, Exchange()))
        [item] = provider.results(provider.create(prompt, parameters=parameters))
        sent, batched = provider.server.requests[-2:]
        assert batched.body == {k: v for k, v in sent.body.items() if not k.startswith("stream")}
        assert batched.headers.get("anthropic-beta") == sent.headers.get("anthropic-beta")
        assert KEY not in json.dumps(batched.body)
        response = provider.api.decode(item)
        assert response.text == direct.text == reply.text
        assert [call.args_as_dict() for call in response.tool_calls] == [{"at": "é"}]
        assert response.finish_reason == direct.finish_reason
        assert usage_of(response) == usage_of(direct) == Usage.of(100, 20, 50)
    assert len(provider.server.direct) == 2


@all_formats
def test_each_failed_request_raises_what_a_direct_one_would(provider):
    provider.replies |= {
        "late": Unrun(),
        "broken": Error(500),
        "busy": Error(429),
        "long": Error(400, "prompt is too long: 300000 tokens > 200000 maximum", "context_length_exceeded"),
        "invalid": Error(400, "Unknown parameter"),
        "poor": Error(400, "Your credit balance is too low", "insufficient_quota"),
    }
    *failed, good = provider.results(provider.create(*provider.replies, "good"))
    assert [item.outcome for item in failed] == ["expired", *["errored"] * 5]
    assert provider.api.decode(good).text == "About good"
    tests = (failures.transient, failures.rate_limited, failures.overflowed, failures.out_of_quota)
    found = []
    for item in failed:
        with pytest.raises(ModelAPIError) as raised:
            provider.api.decode(item)
        found.append([test.__name__ for test in tests if test(raised.value)])
    assert found == [["transient"], ["transient"], ["rate_limited"], ["overflowed"], [], ["out_of_quota"]]


@both_providers
def test_a_cancelled_batch_keeps_what_was_finished(provider):
    server, api = provider.server, provider.api
    server.hold = server.slow_cancel = True
    batch = provider.create("a", "b")
    provider.run(api.cancel(batch))
    assert provider.run(api.status(batch)) == BatchProgress(False, 0, 2)
    server.release(run=1)
    assert provider.run(api.status(batch)) == BatchProgress(True, 2, 2)
    assert [item.outcome for item in provider.results(batch)] == ["succeeded", "canceled"]
    provider.run(api.cancel(batch))


@both_providers
def test_a_refused_batch_says_why_and_leaves_nothing(provider):
    refusals = {
        "queue full": Error(429),
        "quota": Error(400, "Your credit balance is too low", "billing_hard_limit_reached"),
        "no batches": Verbatim(b"404 page not found", 404, "text/plain"),
        "rejected": Error(401, f"Incorrect API key: {KEY}"),
    }
    provider.server.fail("create", *refusals.values())
    assert [kind_of(provider.create, "a") for _ in refusals] == list(refusals)
    assert not provider.server.batches
    assert not provider.server.files


@both_providers
@pytest.mark.parametrize("fault", [Lost(), Lost(Error(502)), Cut()], ids=["closed", "gateway", "cut"])
def test_a_batch_whose_id_never_arrived_is_found_and_not_created_again(provider, fault):
    provider.create("somebody else's")
    intent = provider.intent()
    provider.server.fail("create", fault)
    assert kind_of(provider.create, "ours", intent=intent) == "uncertain"
    provider.create("another's")
    assert provider.find(intent) == Found(provider.server.batches[1].id)
    assert provider.server.calls.count("create") == 3
    assert provider.find(provider.intent()) == "absent"


@only_anthropic
def test_an_open_batch_of_the_same_size_is_waited_for_and_left_alone(provider):
    provider.server.hold = True
    other, intent = provider.create("theirs"), provider.intent()
    provider.create("of another", "size")
    assert provider.find(intent, other) == "absent"
    assert provider.find(intent) == BatchUndecided((other,))
    provider.server.release(provider.server.batches[0])
    assert provider.find(intent) == "absent"
    assert "cancel" not in provider.server.calls


@both_providers
def test_a_batch_is_found_though_it_is_listed_late_on_a_later_page_by_a_slow_clock(provider, monkeypatch):
    monkeypatch.setattr(batch_api, "LISTING_LAG_SECONDS", 1000)
    server, intent = provider.server, provider.intent()
    server.clock_lead = -7200
    provider.create("ours", intent=intent)
    [ours] = server.batches
    ours.listed = False
    assert provider.find(intent) == BatchUndecided()
    server.batches += [
        type(ours)(**vars(ours) | {"id": f"b{n}", "metadata": None, "listed": True}) for n in range(150)
    ]
    ours.listed = True
    assert provider.find(intent) == Found(ours.id)


@both_providers
@pytest.mark.parametrize(
    ("status", "verdict"), [(500, "absent"), (504, BatchUndecided()), (None, BatchUndecided())]
)
def test_a_creation_that_may_be_under_way_is_awaited_for_longer(provider, monkeypatch, status, verdict):
    monkeypatch.setattr(batch_api, "LISTING_LAG_SECONDS", 1000)
    intent = provider.intent()
    if status:
        provider.server.fail("create", Error(status))
        assert kind_of(provider.create, "ours", intent=intent) == "uncertain"
    assert provider.find(intent) == BatchUndecided()
    search = provider.api._searches[intent.token]
    search.began -= 1500
    assert provider.find(intent) == verdict
    if verdict == BatchUndecided():
        search.began -= 2000
        assert provider.find(intent) == "absent"


@both_providers
def test_polls_and_downloads_tell_a_passing_fault_from_a_lost_batch(provider):
    server, batch = provider.server, provider.create("a", "b", "c")
    faults = (Error(500), Error(429), Cut(), Verbatim(b"<html>Sign in", 200, "text/html"))
    for route, call in (
        ("status", lambda id: provider.run(provider.api.status(id))),
        ("results", provider.results),
    ):
        server.fail(route, *faults)
        assert [kind_of(call, batch) for _ in faults] == ["transient"] * len(faults)
        assert kind_of(call, "batch_unknown") == "gone"
    assert len(provider.results(batch)) == 3
    server.files.clear()
    assert kind_of(provider.results, batch) == "gone"


@all_formats
def test_an_odd_response_or_a_corrupt_line_does_not_cost_the_other_results(provider):
    provider.replies["odd"] = "Half a pair: \ud83d"
    batch = provider.create("odd", "good", "corrupt")
    [(name, file)] = [(name, file) for name, file in provider.server.files.items() if "output" in name]
    provider.server.files[name] = file.replace(b'About corrupt"', b"").replace(b"end_turn", b"new_reason")
    assert [kind_of(provider.results, batch) for _ in range(2)] == ["transient"] * 2
    corrupt, *whole = provider.results(batch)
    assert corrupt == BatchItem("", "succeeded")
    texts = [provider.api.decode(item).text for item in whole]
    assert texts == ["Half a pair: \ufffd", "About good"]


@both_providers
def test_results_that_are_not_there_yet_are_never_taken_for_requests_that_did_not_run(provider):
    batch = provider.create("a")
    provider.server.fail("results", *[Verbatim(b"")] * 4)
    assert [kind_of(provider.results, batch) for _ in range(4)] == ["transient"] * 4
    assert len(provider.results(batch)) == 1


@only_openai
def test_openai_may_fail_a_batch_after_taking_it(provider):
    server = provider.server
    server.fail("upload", Lost())
    assert kind_of(provider.create, "a") == "transient"
    server.fail_validation()
    batch = provider.create("a", "b")
    assert provider.run(provider.api.status(batch)) == BatchProgress(True, 0, 2, queue_full=True)
    assert provider.results(batch) == []
    server.fail_validation("invalid_request", "This line is wrong", line=2)
    batch = provider.create("a", "b")
    assert not provider.run(provider.api.status(batch)).queue_full
    [item] = provider.results(batch)
    assert item.custom_id.endswith("-1")
    with pytest.raises(ModelAPIError) as raised:
        provider.api.decode(item)
    assert not failures.transient(raised.value)


@pytest.mark.parametrize("name", [BATCH_MODELS["anthropic"], "openai:gpt-5.6", "openai-chat:gpt-5.6"])
def test_warming_sends_only_the_text_that_requests_share(name, monkeypatch):
    rules, shared = "A rule. " * 1000, "A criterion. " * 1000
    settings = {"anthropic_cache_instructions": True, "openai_cache_instructions": True, "max_tokens": 500}
    with (
        BatchServer(lambda _: Reply(usage=Tokens(3, 0, 4000))) as server,
        connected(name, server, monkeypatch) as (client, run),
    ):

        def encode(system, *prompt):
            parameters = ModelRequestParameters(instruction_parts=[InstructionPart(system)])
            return run(client.batches.encode(asking(list(prompt)), settings, parameters))

        one, sibling = (encode(rules, shared, CachePoint(), own) for own in ("Item 1", "Item 2"))
        assert len(one.prefixes) == 2
        assert sibling.prefixes == one.prefixes
        assert encode(rules, "Something else").prefixes == one.prefixes[:1]
        assert encode("Too short to cache.", "Item 1").prefixes == ()
        for prefix in one.prefixes:
            assert run(client.batches.warm(one.group, one.body, prefix)) == Usage.of(3, 0, 4000)
    short, long = (json.dumps(request.body) for request in server.direct)
    assert [text in short for text in (rules, shared, "Item")] == [True, False, False]
    assert [text in long for text in (rules, shared, "Item")] == [True, True, False]
    assert all(value <= 16 for key, value in server.direct[1].body.items() if key.startswith("max_"))
    assert (long.count('"1h"'), one.body.count(b'"1h"')) == (2 if "claude" in name else 0, 0)


@only_anthropic
def test_warming_for_an_hour_costs_twice_the_input_rate(provider):
    prices = provider.client.prices
    twice = pytest.approx(2 * prices.of(Usage.of(1000, 0)).amount)
    assert prices.of(Usage.of(0, 0, 0, 1000), warming=True).amount == twice
    assert prices.most(1000, 0, warming=True) == twice


@all_formats
def test_a_batch_costs_half(provider):
    prices, usage = provider.client.prices, Usage.of(1000, 100, 5000)
    provider.run(provider.client.batches.vet())
    assert prices.of(usage, batch=True).amount == pytest.approx(prices.of(usage).amount / 2)
    assert prices.most(1000, 100, batch=True) == pytest.approx(prices.most(1000, 100) / 2)
    assert prices.likely(1000, 100, batch=True) == pytest.approx(prices.likely(1000, 100) / 2)


def test_a_batch_costs_half_of_the_price_books_rates(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    with quietly():
        client = connect("openai-chat:mine", Settings(prices=(PriceEntry("*", "mine", 2, 8),)))
    assert client.prices.of(Usage.of(1_000_000, 1_000_000), batch=True).amount == 5


@pytest.mark.parametrize(
    "name", ["deepseek:deepseek-flash", "openai-chat:local", "anthropic:claude-sonnet-5-5"]
)
def test_a_provider_or_server_with_no_batches_is_refused_before_any_request(name, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    with ModelServer(str) as server, connected(name, server, monkeypatch) as (client, run):
        with pytest.raises(Refusal) as raised:
            run(client.batches.vet())
        assert raised.value.code == "BATCH_UNSUPPORTED"
        assert not server.requests
