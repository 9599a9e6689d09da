"""What a provider says that a request used is what is counted."""

import json

import pytest

from callboard.protocol.settings import PriceEntry
from callboard.protocol.tasks import Price, Usage
from callboard.protocol.turns import Said
from support.model_server import Reply, Streamed, Tokens
from support.model_turns import in_order, scripted

REPLY = Reply("ok", usage=Tokens(100, 10))


def edited(change):
    def edit(events):
        chunks = [json.loads(event.removeprefix(b"data: ")) for event in events[:-1]]
        change(chunks)
        return [b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks] + events[-1:]

    return in_order(Streamed(REPLY, edit))


def heard(bench, **setup):
    child = bench.start(**setup)
    child.finish()
    [said] = [each for each in child.all(Said) if each.model]
    return said


def test_running_totals_in_a_stream_are_not_added_up(tmp_path):
    def in_every_chunk(chunks):
        for count, chunk in enumerate(chunks[:-1]):
            chunk["usage"] = {"prompt_tokens": 100, "completion_tokens": count, "total_tokens": 100 + count}

    with scripted("openai", tmp_path, edited(in_every_chunk)) as (bench, _):
        assert heard(bench).usage == Usage.of(100, 10)


@pytest.mark.parametrize(("book", "cost"), [((), 0.25), ((PriceEntry("*", "*", 1, 10),), 200e-6)])
def test_the_cost_that_a_gateway_reports_yields_only_to_the_price_book(book, cost, tmp_path):
    def billed(chunks):
        chunks[-1]["usage"]["logfire_ai_gateway"] = {"cost": "0.25"}

    with scripted("openai", tmp_path, edited(billed), prices=book) as (bench, _):
        assert heard(bench, model="openai-chat:gpt-4o").price == Price(cost, "USD")
