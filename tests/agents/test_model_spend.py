"""Asking before each request, caps on responses, and prices."""

from datetime import date

import pytest

from callboard.agents.model.prices import entry_for
from callboard.protocol.errors import Refusal
from callboard.protocol.settings import PriceEntry
from callboard.protocol.tasks import Price
from callboard.protocol.turns import Answered, Proceed, RequestDropped, RequestWanted
from support.model_server import Call, Error, Reply, Streamed, Tokens
from support.model_turns import Child, both_wires, in_order, scripted


def cap_of(request):
    return request.body.get("max_completion_tokens", request.body.get("max_tokens"))


def test_nothing_is_sent_before_proceed_not_even_a_fallback(tmp_path):
    def script(request):
        return Error(400, "Invalid schema") if "response_format" in request.body else "{}"

    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    with scripted("openai", tmp_path, script) as (bench, server):
        child = Child(bench.agent, bench.turn(tools=(), output_schema=schema), manual=True)
        for sent in range(2):
            assert isinstance(child.receive(), RequestWanted)
            bench.settle()
            assert len(server.requests) == sent
            child.tell(Proceed())
            outcome = child.receive()
            assert outcome.text == "{}" if sent else outcome == RequestDropped(False)


def test_estimates_follow_what_the_model_reports(tmp_path):
    (tmp_path / "a").write_text("x\n" * 100)
    script = in_order(Reply(calls=[Call("read", {"path": "a"})], usage=Tokens(9000, 40)), "ok")
    book = (PriceEntry("*", "*", 1, 10, cache_read=0.1, cache_write=2),)
    with scripted("openai", tmp_path, script, prices=book, max_response_tokens=100) as (bench, _):
        child = bench.start("é" * 10_000, limited=True)
        child.finish()
    first, second = child.all(RequestWanted)
    size = first.most.tokens - 100
    assert 20_000 < size < 30_000
    assert first.most.cost == pytest.approx((size * 2 + 100 * 10) / 1e6)
    assert first.likely.tokens == round(size / 6)
    assert 9040 + 200 < second.most.tokens - 100 < 11_000
    assert 9040 < second.likely.tokens < second.most.tokens


def test_a_server_that_counts_more_than_the_bytes_raises_the_bound(tmp_path):
    with scripted("openai", tmp_path, in_order(Reply("ok", usage=Tokens(50_000, 5)))) as (bench, _):
        bench.run()
        child = bench.start(max_tokens=10)
        child.finish()
    [wanted] = child.all(RequestWanted)
    assert wanted.most.tokens >= 50_010
    assert wanted.likely.tokens == 50_005


def test_a_budget_caps_every_response(tmp_path):
    cases = [
        ({}, None),
        ({"limited": True}, 16_384),
        ({"limited": True, "max_tokens": 50_000}, 50_000),
        ({"limited": True, "model": "openai-chat:gpt-4-turbo"}, 4096),
        ({"limited": True, "model": "anthropic:claude-sonnet-4-5", "effort": "max"}, 32_768 + 4096),
    ]
    with scripted("openai", tmp_path, in_order("ok")) as (bench, server):
        for options, cap in cases:
            child = bench.start(**options)
            assert child.finish() == Answered("ok")
            assert cap_of(server.requests[-1]) == cap
            assert child.all(RequestWanted)[0].most.tokens > (cap or 0)


@both_wires
def test_a_cut_off_under_a_budget_names_the_setting(wire, tmp_path):
    with scripted(wire, tmp_path, in_order(Reply("Once", stop="length")), max_response_tokens=77) as (
        bench,
        _,
    ):
        end = bench.run(limited=True)
    assert "77 tokens" in end.error
    assert "`max_response_tokens`" in end.error


def test_the_most_specific_entry_wins_and_then_the_newest():
    day = date(2030, 6, 1)
    best_first = [
        PriceEntry("openai-chat", "m", 1, 1, since=day),
        PriceEntry("openai-chat", "m", 2, 2, since=date(2030, 1, 1)),
        PriceEntry("openai-chat", "m", 3, 3),
        PriceEntry("openai", "m", 4, 4),
        PriceEntry("*", "m", 5, 5),
        PriceEntry("openai-chat", "*", 6, 6),
        PriceEntry("*", "*", 7, 7),
    ]
    unfit = [
        PriceEntry("openai-chat", "m", 8, 8, until=day),
        PriceEntry("openai-chat", "m", 8, 8, since=date(2030, 6, 2)),
        PriceEntry("anthropic", "m", 8, 8),
    ]
    for start, best in enumerate(best_first):
        assert entry_for(best_first[start:] + unfit, "openai-chat:m", day) == best
    assert entry_for(unfit, "openai-chat:m", day) is None


@pytest.mark.parametrize(
    ("entry", "usage", "price"),
    [
        (
            PriceEntry("openai", "scripted", 2, 10, 1, currency="EUR"),
            Tokens(100, 10, 50),
            Price(350e-6, "EUR", pytest.approx(50e-6)),
        ),
        (PriceEntry("*", "*", 0, 0), Tokens(100, 10), Price(0, "USD")),
        (PriceEntry("*", "*", 2, 10), Tokens(100, 10, 50), None),
        (PriceEntry("*", "*", 2, 10), None, None),
        (PriceEntry("*", "other", 2, 10), Tokens(100, 10), None),
    ],
)
def test_a_price_is_known_or_none(entry, usage, price, tmp_path):
    with scripted("openai", tmp_path, in_order(Reply("ok", usage=usage)), prices=(entry,)) as (bench, _):
        child = bench.start()
        child.finish()
    assert child.said[0].price == price


def test_published_rates_go_by_the_name_that_was_vetted(tmp_path):
    def rename(events):
        return [event.replace(b"claude-sonnet-5-5", b"mystery") for event in events]

    with scripted(
        "anthropic", tmp_path, in_order(Streamed(Reply("ok", usage=Tokens(1000, 100, 2000, 400)), rename))
    ) as (bench, _):
        bench.on_loop(bench.agent.vet_price(bench.model))
        child = bench.start()
        child.finish()
    assert child.said[0].price.amount == pytest.approx((1000 * 2 + 100 * 10 + 2000 * 0.1 + 400 * 2.5) / 1e6)


@pytest.mark.parametrize(
    ("model", "currency", "words"),
    [("openai-chat:scripted", "USD", "no known price"), ("openai-chat:gpt-5", "EUR", "priced in USD")],
)
def test_a_model_that_a_cost_limit_could_not_count_is_refused(model, currency, words, tmp_path):
    with (
        scripted("openai", tmp_path, in_order(), cost_currency=currency) as (bench, _),
        pytest.raises(Refusal) as refusal,
    ):
        bench.on_loop(bench.agent.vet_price(model))
    assert refusal.value.code == "UNPRICED_MODEL"
    assert words in refusal.value.message
    assert "[[prices]]" in refusal.value.message
