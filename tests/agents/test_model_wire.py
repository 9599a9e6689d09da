"""Requests have the forms that providers accept, and their odd responses are understood."""

import itertools
import json

import pytest
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ThinkingPart, UserPromptPart

from callboard.agents.model.transcript import entry_of
from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Answered, Failed, Remarked, RequestWanted
from support.model_server import Call, Error, Reply, Streamed, Tokens, Verbatim
from support.model_turns import FakeTool, both_wires, in_order, scripted


async def echo(arguments):
    return json.dumps(arguments) * arguments.get("times", 1)


TOOLS = [FakeTool("echo", echo)]


def chat_stream(*deltas):
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    head = {"id": "c", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    events = "".join(f"data: {json.dumps(head | {'choices': [choice]})}\n\n" for choice in choices)
    return Verbatim(f"{events}data: [DONE]\n\n".encode(), content_type="text/event-stream")


def stopping(reason, text):
    return Streamed(Reply(text), lambda events: [each.replace(b"end_turn", reason) for each in events])


def one_by_one(*replies):
    left = iter(replies)
    return lambda _: next(left)


def warnings(child):
    child.finish()
    return [remark.warning for remark in child.all(Remarked)]


@pytest.mark.parametrize(("effort", "cap"), [("low", 16_384), ("high", 32_000), ("max", 64_000)])
def test_effort_gets_room_to_think_under_a_budget(effort, cap, tmp_path):
    with scripted("openai", tmp_path, in_order("ok")) as (bench, server):
        bench.run(limited=True, effort=effort)
        bench.run(limited=True, effort=effort, model="anthropic:claude-sonnet-5-5")
    assert [request.body["max_tokens"] for request in server.requests] == [cap, cap]


@both_wires
def test_a_response_cut_off_while_thinking_gets_more_room_once(wire, tmp_path):
    cut = Reply(stop="length")
    with scripted(wire, tmp_path, one_by_one(cut, "ok", cut, cut, cut)) as (bench, server):
        child = bench.start(limited=True)
        assert child.finish() == Answered("ok")
        assert child.all(RequestWanted)[-1].most.tokens > 64_000
        assert bench.run(limited=True).limit_reached
        assert bench.run(limited=True, max_tokens=99).limit_reached
    assert [request.body["max_tokens"] for request in server.requests] == [16_384, 64_000] * 2 + [99]
    assert server.requests[1].responses == 0


@both_wires
def test_reasoning_that_nothing_follows_is_not_sent_back(wire, tmp_path):
    thought = ThinkingPart("Hmm", signature="s", provider_name=wire)
    again = ModelRequest([UserPromptPart("Go on.")])
    history = (ModelResponse([thought]), again, ModelResponse([TextPart("So"), thought]), again)
    with scripted(wire, tmp_path, lambda _: "ok") as (bench, server):
        assert bench.run(history=tuple(map(entry_of, history))) == Answered("ok")
    assert server.requests[0].responses == 1
    assert "Hmm" not in json.dumps(server.requests[0].body)


@pytest.mark.parametrize(
    ("model", "status", "refusals"), [("local", 400, 1), ("local", 500, 1), ("mistral-large-latest", 400, 0)]
)
def test_roles_alternate_for_a_server_that_needs_it(model, status, refusals, tmp_path):
    def strict(request):
        pairs = set(itertools.pairwise(message["role"] for message in request.body["messages"]))
        if pairs & {("user", "user"), ("tool", "user")}:
            return Error(status, "Conversation roles must alternate user/assistant/user/assistant/...")
        return "ok" if request.tool_results else Call("echo")

    with scripted("openai", tmp_path, strict, tools=TOOLS) as (bench, server):
        first = bench.start(model=f"openai-chat:{model}", steers=("One.",))
        assert first.finish() == Answered("ok")
        second = bench.run(model=f"openai-chat:{model}", history=first.history[:-1], steers=("Two.",))
    assert second == Answered("ok")
    assert len(server.requests) == 3 + refusals
    assert server.requests[-1].user_texts == ["Do it.\n\nOne.", "Two."]


@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_streamed_calls_with_one_index_stay_apart(index, tmp_path):
    fragments = [
        {"id": "a", "function": {"name": "echo", "arguments": '{"n": 1}'}},
        {"id": "b", "function": {"name": "echo", "arguments": '{"n"'}},
        {"function": {"arguments": ": 2}"}},
    ]
    calls = chat_stream(*({"tool_calls": [index | fragment]} for fragment in fragments))
    with scripted("openai", tmp_path, in_order(calls, "ok"), tools=TOOLS) as (bench, server):
        assert bench.run() == Answered("ok")
    assert server.requests[1].tool_results == ['{"n": 1}', '{"n": 2}']


def test_a_lone_closing_tag_ends_reasoning_only_for_models_known_to_write_it(tmp_path):
    text = "Hmm.</think>\n\nEnd it with </think>."
    with scripted("openai", tmp_path, in_order(text), unopened_think=("openai-chat:listed",)) as (bench, _):
        assert bench.run() == Answered(text)
        for model in ("listed", "QwQ-32B"):
            assert bench.run(model=f"openai-chat:{model}") == Answered("End it with </think>.")


def test_a_model_that_cannot_call_tools_over_chat_is_refused(tmp_path):
    with scripted("openai", tmp_path, in_order("ok")) as (bench, _):
        with pytest.raises(Refusal, match=r"Use openai:gpt-5\.6") as refusal:
            bench.turn(model="openai-chat:gpt-5.6")
        assert refusal.value.code == "TOOLS_UNSUPPORTED"
        assert bench.run(model="openai-chat:gpt-5.6", tools=()) == Answered("ok")


def test_the_cap_has_the_name_that_the_server_reads(tmp_path):
    def script(request):
        if request.model == "alias" and "max_tokens" in request.body:
            return Error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return "ok"

    names = {"qwen3": "max_tokens", "gpt-oss:20b": "max_tokens"}
    names |= {"gpt-5": "max_completion_tokens", "alias": "max_completion_tokens"}
    with scripted("openai", tmp_path, script) as (bench, server):
        for model, name in names.items():
            assert bench.run(model=f"openai-chat:{model}", max_tokens=99) == Answered("ok")
            assert [key for key, value in server.requests[-1].body.items() if value == 99] == [name]


def test_a_silently_cut_context_draws_a_warning(tmp_path):
    with scripted("openai", tmp_path, in_order(Reply("ok", usage=Tokens(4096)))) as (bench, _):
        assert warnings(bench.start("word " * 3000)) == []
        [warning] = warnings(bench.start("word " * 20_000))
    assert "OLLAMA_CONTEXT_LENGTH" in warning


def test_temperature_and_seed_are_sent_or_draw_a_warning(tmp_path):
    lacks = {
        "openai-chat:scripted": [],
        "openai-chat:gpt-5": ["temperature"],
        "anthropic:claude-sonnet-5-5": ["temperature", "seed"],
    }
    with scripted("openai", tmp_path, in_order("ok")) as (bench, server):
        for model, lacking in lacks.items():
            said = warnings(bench.start(model=model, temperature=0.0, seed=0))
            assert [each.split("`")[1] for each in said if "does not take" in each] == lacking
            for option in ("temperature", "seed"):
                assert server.requests[-1].body.get(option) == (None if option in lacking else 0)


def test_a_response_that_fills_the_window_is_an_overflow(tmp_path):
    full = stopping(b"model_context_window_exceeded", "Half")
    script = one_by_one(Call("echo", {"times": 500}), Call("echo"), full, "ok", full)
    with scripted("anthropic", tmp_path, script, tools=TOOLS) as (bench, server):
        child = bench.start()
        assert child.finish() == Answered("ok")
        assert len([said for said in child.said if said.usage]) == 4
        before, after = (json.dumps(request.body) for request in server.requests[2:])
        assert len(after) < len(before)
        assert "Half" not in after
        end = bench.run()
    assert isinstance(end, Failed)
    assert "context window" in end.error


def test_a_paused_response_is_sent_back_to_go_on(tmp_path):
    script = in_order(stopping(b"pause_turn", "Let me look."), "ok")
    with scripted("anthropic", tmp_path, script) as (bench, server):
        assert bench.run() == Answered("ok")
    assert server.requests[1].body["messages"][-1]["role"] == "assistant"
