"""A provider's own search: when a model gets it, and what it costs."""

import json

import pytest

from callboard.storage.reader import Reader
from callboard.storage.transcript import conversation_of
from support import batch_server, model_server
from support.agents import PATIENCE
from support.batch_server import BATCH_MODELS, BatchServer
from support.model_server import MODELS, Error, Verbatim
from support.runs import data_of, dialect, finish

ASK = dialect("return agent('go')")
FREE_TOKENS = {"provider": "*", "model": "*", "input": 0, "output": 0, "cache_read": 0, "cache_write": 0}
RESULT = {"type": "web_search_result", "url": "https://a.test/", "title": "A", "encrypted_content": "Zm9v"}


def searching(searches, text="Found.", stop="end_turn", input_tokens=100):
    """An Anthropic message in which the model has searched."""
    content = [{"type": "text", "text": "Let me look."}]
    for n in range(searches):
        id = f"srvtoolu_{next(model_server._ids)}"
        content += [
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": f"q{n}"}},
            {"type": "web_search_tool_result", "tool_use_id": id, "content": [RESULT]},
        ]
    counts = {"web_search_requests": searches, "web_fetch_requests": 0}
    return model_server._message("claude-sonnet-5-5", model_server.Reply()) | {
        "content": [*content, *([{"type": "text", "text": text}] if text else [])],
        "stop_reason": stop,
        "usage": {"input_tokens": input_tokens, "output_tokens": 10, "server_tool_use": counts},
    }


def streamed(message):
    events = [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": message["usage"]}, {"type": "message_stop"}]
    body = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    return Verbatim(body.encode(), content_type="text/event-stream")


def search_of(request):
    """The definition of whichever search the request offers."""
    tools = (each.get("function", each) for each in request.body["tools"])
    [search] = [each for each in tools if "web_search" in (each.get("name"), each.get("type"))] or [None]
    return search


def cost_of(done):
    return sum(spend.estimate.get("USD", 0) for spend in done.cost.by_model.values())


@pytest.fixture
def claude(host):
    return lambda **settings: host(
        **{"default_agent": None, "model": MODELS["anthropic"], "web": True} | settings
    )


@pytest.fixture
def serve_batches(monkeypatch):
    with BatchServer(lambda request: "Done.") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_searches_are_counted_priced_and_shown(claude, serve):
    server = serve(lambda request: streamed(searching(int(request.prompt))))
    runtime = claude()
    none, three = (finish(runtime, dialect(f"return agent('{n}')")) for n in (0, 3))
    search = search_of(server.requests[0])
    assert (search["type"].startswith("web_search_"), search["max_uses"]) == (True, 5)
    assert (three.result, three.cost.by_model[MODELS["anthropic"]].usage.web_searches) == ("Found.", 3)
    assert cost_of(three) - cost_of(none) == pytest.approx(0.03)
    reader = Reader(runtime.root)
    state = reader.state(three.run_id)
    said = conversation_of(reader, state, *state.tasks.values(), ())
    assert [each.role for each in said[:3]] == ["assistant", "tool-call", "tool-result"]
    assert ("https://a.test/" in said[2].text, "Zm9v" in said[2].text) == (True, False)


def test_fees_reach_the_limit_and_a_suspended_response_goes_on_after_the_resume(claude, serve):
    def model(request):
        return streamed(searching(1) if request.responses else searching(3, "", "pause_turn"))

    server = serve(model)
    runtime = claude(prices=[FREE_TOKENS | {"web_search": 20}])
    paused = finish(runtime, ASK, max_cost=0.05)
    assert (paused.status, cost_of(paused), len(server.requests)) == ("paused", pytest.approx(0.06), 1)
    run = runtime.resume(paused.run_id, max_cost=1)
    done = run.wait(PATIENCE)
    assert (done.result, cost_of(done)) == ("Found.", pytest.approx(0.08))
    last = server.requests[1].body["messages"][-1]
    assert (last["role"], last["content"][-1]["content"][0]["encrypted_content"]) == ("assistant", "Zm9v")
    assert [each["most"]["cost"] for each in data_of(run, "request-reserved")] == [pytest.approx(0.1)] * 2


def test_the_input_of_a_search_is_not_taken_for_the_conversations_size(claude, serve):
    def model(request):
        message = searching(1, input_tokens=5_000_000)
        if not request.responses:
            message["content"].append({"type": "tool_use", "id": "toolu_1", "name": "list", "input": {}})
        return streamed(message)

    serve(model)
    done = finish(claude(), ASK, max_tokens=5_100_000)
    assert (done.result, done.warnings or ()) == ("Found.", ())


@pytest.mark.parametrize(
    ("web", "sent"),
    [
        ({"deny_domains": ["*.b.test"]}, {"blocked_domains": ["b.test"]}),
        (
            {"allow_domains": ["a.test", "b.test"], "deny_domains": ["b.test"]},
            {"allowed_domains": ["a.test"]},
        ),
        ({"allow_domains": ["a.test"], "deny_domains": ["x.a.test"]}, None),
        ({"allow_domains": ["a.test"], "deny_domains": ["a.test"]}, None),
        ({"native_search": False}, None),
    ],
)
def test_the_providers_search_keeps_to_the_lists_or_gives_way(claude, serve, web, sent):
    server = serve(lambda request: "Done.")
    finish(claude(web={"enabled": True, "search_url": server.url} | web), ASK)
    search = search_of(server.requests[0])
    lists = {key: value for key, value in search.items() if key.endswith("_domains") and value}
    assert (None if "input_schema" in search else lists) == sent


def test_the_providers_search_gives_way_to_a_rule_with_a_wildcard(claude, serve, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"deny": ["WebFetch(domain:a.*)"]}}')
    server = serve(lambda request: "Done.")
    finish(claude(web={"enabled": True, "search_url": server.url}), ASK)
    assert "input_schema" in search_of(server.requests[0])


def test_a_model_with_no_usable_search_gets_none_and_the_run_says_why(claude, serve):
    server = serve(lambda request: "Done.")
    runtime = claude(prices=[FREE_TOKENS | {"currency": "EUR"}], cost_currency="EUR")
    for options, why in (
        ({"model": MODELS["openai"]}, "no search of its own"),
        ({"model": "anthropic:some-other-model"}, "no search of its own"),
        ({"max_cost": 1}, "[[prices]]"),
    ):
        [warning] = finish(runtime, ASK, **options).warnings
        assert (why in warning, "search_url" in warning, search_of(server.requests[-1])) == (True, True, None)


def test_a_denied_search_is_not_offered_and_a_rejected_one_names_the_setting(claude, serve, tmp_path):
    server = serve(lambda request: Error(400, "Web search is not enabled") if search_of(request) else "Done.")
    runtime = claude()
    assert "native_search = false" in str(finish(runtime, ASK).to_json())
    assert finish(runtime, dialect("return agent('go', {disallowedTools: ['WebSearch']})")).result == "Done."
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"deny": ["WebSearch"]}}')
    assert finish(runtime, ASK).result == "Done."
    assert "web_fetch" in server.requests[-1].tools


@pytest.mark.parametrize("code", ["unavailable", "max_uses_exceeded"])
def test_a_search_that_fails_within_a_request_is_named(claude, serve, code):
    message = searching(1)
    message["content"][2]["content"] = {"type": "web_search_tool_result_error", "error_code": code}
    serve(lambda request: streamed(message))
    examples = [each.example for each in finish(claude(), ASK).missing or ()]
    assert examples == ["web_search: unavailable"] * (code == "unavailable")


def test_a_batch_halves_the_tokens_and_not_the_fees(claude, serve_batches, monkeypatch):
    whole = model_server._message
    message = searching(2, input_tokens=1_000_000)
    monkeypatch.setattr(model_server, "_message", lambda *given: whole(*given) | message)
    done = finish(claude(prices=[FREE_TOKENS | {"input": 1}]), ASK, batch=True)
    assert (done.result, cost_of(done)) == ("Found.", pytest.approx(0.52))
    assert search_of(serve_batches.requests[0])["max_uses"] == 5


def test_openai_searches_itself_except_in_a_batch(claude, serve_batches):
    def model(request):
        whole = batch_server._whole(request, model_server.Reply("Done.", usage=model_server.Tokens(1, 0)))
        if search_of(request)["type"] == "web_search":
            call = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
            whole["output"].insert(0, call | {"action": {"type": "search", "query": "q"}})
        return Verbatim(json.dumps(whole).encode())

    serve_batches.script = model
    runtime = claude(model=BATCH_MODELS["responses"], web={"enabled": True, "search_url": serve_batches.url})
    done = [finish(runtime, ASK, batch=batch) for batch in (False, True)]
    assert [(each.result, round(cost_of(each), 4)) for each in done] == [("Done.", 0.01), ("Done.", 0)]
    direct, batched = serve_batches.requests
    assert (search_of(direct)["type"], direct.body["max_tool_calls"]) == ("web_search", 5)
    assert search_of(batched)["type"] == "function"
