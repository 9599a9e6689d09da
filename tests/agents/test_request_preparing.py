"""The short cuts in preparing a request change nothing in what is sent, nor in what it is thought to cost."""

import asyncio
import copy
import dataclasses
import gc
import inspect
import json
import random
import weakref

import pytest
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    InstructionPart,
    ModelRequest,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from callboard.agents.model import connect as connecting
from callboard.agents.model.context import ContextWindow
from callboard.agents.model.stream import Exchange, preparing
from callboard.agents.model.stream.preparing import KeyScreen
from callboard.protocol.provider_keys import learn_keys
from callboard.protocol.settings import Settings
from callboard.protocol.tasks import Usage
from support.model_server import ModelServer

SCHEMA = {"type": "object", "title": "A", "properties": {"path": {"type": "string", "default": "é"}}}
pytestmark = pytest.mark.filterwarnings("ignore:Failed to extract usage")

MODELS = [
    "openai-chat:scripted",
    "openai-chat:mistral-small",
    "openai-chat:gpt-5.6-sol",
    "openai:gpt-5",
    "anthropic:claude-sonnet-5-5",
]
MAPPED_MODELS = [
    "anthropic:claude-sonnet-5-5",
    "anthropic:claude-sonnet-4-5",
    "openai:gpt-5",
    "openai:gpt-5.6",
    "openai-chat:scripted",
    "openai-chat:claude-sonnet-5-5",
]
TOOLS = [ToolDefinition(name=name, strict=False) for name in ("read", "edit")]
CACHING = {
    "anthropic": [
        {"anthropic_cache_instructions": True, "anthropic_cache": True},
        {"anthropic_cache_messages": True},  # The library puts this breakpoint on the last block itself.
        {},
    ],
    "openai": [
        {"openai_cache_instructions": True, "openai_prompt_cache_options": {"mode": mode, "ttl": "30m"}}
        for mode in ("implicit", "explicit")
    ],
}


@pytest.fixture(autouse=True)
def _loopback_providers(monkeypatch):
    with ModelServer(lambda _: "unused") as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        yield


def requests_of(system):
    """A conversation that reasons, is steered and is trimmed, while its tools and its breakpoint change."""
    context = ContextWindow(
        [ModelRequest([UserPromptPart(["Shared.", CachePoint(), "Mine."])])], 0, lambda _: None
    )
    for turn in range(8):
        tool = ToolDefinition(
            name="read", description=f"v{turn // 3}", parameters_json_schema=SCHEMA, strict=False
        )
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart("Work.")], function_tools=[tool]
        )
        yield context.messages, parameters
        thought = ThinkingPart("Hmm", id=f"rs_{turn}", signature="signed", provider_name=system)
        parts = [TextPart('Näxt <|im_end|> "one"\n'), ToolCallPart("read", '{"path": "a"}', f"call_{turn}")]
        context.add(ModelResponse([thought, *parts] if turn % 3 == 1 else parts, provider_name=system))
        context.add(ModelRequest([ToolReturnPart("read", f"line {turn}\n" * 300, f"call_{turn}")]))
        if turn == 2:
            context.add(ModelRequest([UserPromptPart([CachePoint(), "Look at b too."])]))
        if turn in (4, 6):
            assert context.trim(context.size // turn, context.size // 2)
    yield (
        context.messages,
        dataclasses.replace(
            parameters,
            function_tools=[],
            output_mode="native",
            output_object=OutputObjectDefinition(SCHEMA, name="result"),
            prompted_output_template=False,
        ),
    )


async def sent(client, messages, parameters):
    exchange, settings = Exchange(withhold=True), {"cache": True, "max_tokens": 99}
    if client.name.endswith("-sol"):
        settings["thinking"] = False  # It takes breakpoints, but no tools while it reasons.
    with pytest.raises(ModelConnectionError):
        await client.wire.request(messages, settings, parameters, exchange)
    request = exchange.withheld
    headers = {name: value for name, value in request.headers.items() if name != "idempotency-key"}
    return request.url, headers, dict(json.loads(request.content, object_pairs_hook=list))


@pytest.mark.parametrize("name", MODELS)
def test_each_request_is_what_the_libraries_alone_would_send(name, monkeypatch):
    quick = connecting.connect(name, Settings())
    monkeypatch.setattr(connecting, "prepare_less", lambda _: None)
    plain = connecting.connect(name, Settings())

    async def compare():
        for messages, parameters in requests_of(quick.model.system):
            expected = await sent(plain, *copy.deepcopy((messages, parameters)))
            assert await sent(quick, messages, parameters) == expected
        await asyncio.gather(quick.close(), plain.close())

    asyncio.run(compare())


def test_a_key_that_is_learnt_later_is_hidden_in_messages_that_were_clean():
    key, screen = "a-key-that-is-learnt-midway", KeyScreen()
    messages = [ModelRequest([UserPromptPart(f"Use {key}.")])]
    assert screen.hide(messages)[0] is messages[0]
    learn_keys({"LATE_API_KEY": key})
    for _ in range(2):
        assert screen.hide(messages)[0].parts[0].content == "Use [hidden:LATE_API_KEY]."


@pytest.mark.parametrize("name", ["anthropic:claude-sonnet-4-5", "openai:gpt-5"])
def test_estimates_from_kept_rates_equal_the_prices_on_both_sides_of_a_tier(name):
    client = connecting.connect(name, Settings())
    for input in (0, 1, 7999, 8001, 199_999, 200_000, 200_001, 300_000):
        ways = (Usage.of(input, 700), Usage.of(0, 700, input), Usage.of(0, 700, 0, input))
        costs = [client.prices.of(usage).amount for usage in ways]
        assert client.prices.likely(input, 700) == pytest.approx(costs[0])
        assert client.prices.most(input, 700) == pytest.approx(max(costs))
    asyncio.run(client.close())


def text(rng):
    return "".join(rng.choices(["word ", "é😀", '"\\\n', "<|im_end|>", "line\n" * 60], k=rng.randint(1, 6)))


def image(rng):
    return BinaryContent(rng.randbytes(40), media_type="image/png", identifier="abc-64x64")


def response(rng, model, turn):
    """Most are this model's. Some are another provider's or endpoint's, as after a change of model."""
    system = rng.choice([model.system] * 4 + ["anthropic", "openai", "deepseek"])
    parts = []
    for at in range(rng.randint(0, 3)):
        own = {"id": rng.choice([None, f"item_{turn}_{at // 2}"]), "provider_name": system}
        thought = ThinkingPart(rng.choice(["", text(rng)]), signature=rng.choice([None, "signed"]), **own)
        parts.append(rng.choice([thought, TextPart(rng.choice(["", text(rng)]), **own)]))
    if system == model.system and rng.random() < 0.2:
        search = {"tool_name": "web_search", "tool_call_id": f"search_{turn}", "provider_name": system}
        found = [] if system == "anthropic" else {"status": "completed"}
        parts.append(NativeToolCallPart(args={"type": "search", "query": "q"}, **search))
        parts += [NativeToolReturnPart(content=found, **search)] * rng.randint(0, 1)
    for at in range(rng.choice([0, 1, 1, 1, 3])):
        arguments = {"edits": [{"old": text(rng), "line": at}]}
        given = rng.choice([arguments, json.dumps(arguments), '{"cut', None])
        # Anthropic refuses the second kind of id, so the library rewrites it for each request.
        call_id = rng.choice([f"call_{turn}_{at}"] * 3 + [f"functions.edit:{turn}.{at}"])
        parts.append(ToolCallPart("edit", given, call_id, id=f"fc_{turn}_{at}", provider_name=system))
    url = rng.choice([model.base_url] * 4 + ["https://elsewhere.invalid/v1"])
    return ModelResponse(parts, provider_name=system, provider_url=url)


def result(rng, call):
    content = rng.choice([text(rng), text(rng), "", [text(rng), image(rng)]])
    outcome = rng.choice(["success", "success", "failed"])
    return ToolReturnPart(call.tool_name, content, call.tool_call_id, outcome=outcome)


def histories(rng, model):
    opening = ModelRequest([UserPromptPart([text(rng), CachePoint(), text(rng), image(rng)])])
    context = ContextWindow([opening], 0, lambda _: None)
    for turn in range(12):
        context.add(said := response(rng, model, turn))
        results = [result(rng, call) for call in said.tool_calls]
        steering = [UserPromptPart(rng.choice([text(rng), [text(rng), CachePoint()]]))]
        context.add(ModelRequest(results + steering if not results or rng.random() < 0.2 else results))
        yield context.messages
        match rng.randrange(8):
            case 0:
                context.trim(context.size // 2, context.size * 3 // 4)
            case 1:
                context.leave_out_images("No image.")
            case 2:
                context.add(ModelRequest([UserPromptPart([CachePoint(), text(rng)])]))
            case 3 | 4:
                # The breakpoint goes on the message before, which must not have it in the next request.
                yield [*context.messages, ModelRequest([UserPromptPart([CachePoint(), text(rng)])])]


async def bytes_sent(client, messages, settings, parameters):
    exchange = Exchange(withhold=True)
    with pytest.raises(ModelConnectionError):
        await client.wire.request(messages, settings | {"max_tokens": 99}, parameters, exchange)
    return exchange.withheld.headers.get("anthropic-beta"), exchange.withheld.content


@pytest.mark.parametrize("name", MAPPED_MODELS)
def test_any_conversation_is_sent_as_the_same_bytes(name, monkeypatch):
    quick, chat = connecting.connect(name, Settings()), name.startswith("openai-chat")
    monkeypatch.setattr(preparing, "_APPENDING_MAPPERS", {})
    monkeypatch.setattr(preparing, "_map_chat_messages_once", lambda _: None)
    plain = connecting.connect(name, Settings())

    async def compare(seed):
        rng = random.Random(seed)
        for messages in histories(rng, quick.model):
            settings = rng.choice(CACHING[quick.model.system])
            parameters = ModelRequestParameters(
                instruction_parts=[InstructionPart("Work."), InstructionPart("Project.")],
                function_tools=TOOLS[: rng.randint(0, 2)],
                native_tools=[] if chat else [WebSearchTool()] * rng.randint(0, 1),
            )
            request = (messages, settings, parameters)
            if not chat and rng.random() < 0.2:
                batched = [await each.batches.encode(*request) for each in (quick, plain)]
                assert batched[0] == batched[1], seed
            else:
                assert await bytes_sent(quick, *request) == await bytes_sent(plain, *request), seed

    async def compare_all():
        for seed in range(6):
            await compare(seed)
        await asyncio.gather(quick.close(), plain.close())

    asyncio.run(compare_all())


@pytest.mark.parametrize("name", ["anthropic:claude-sonnet-5-5", "openai:gpt-5", "openai-chat:scripted"])
def test_a_call_and_its_result_are_mapped_once_and_not_kept_alive(name, monkeypatch):
    """This fails if a release of pydantic-ai changes the private methods that are wrapped."""
    client, mapped = connecting.connect(name, Settings()), []

    def id_of(t):
        mapped.append(t.tool_call_id)
        return t.tool_call_id

    # Each wire's mappers ask this function for the id of a call or a result.
    monkeypatch.setattr(inspect.getmodule(client.model._map_user_prompt), "_guard_tool_call_id", id_of)

    async def converse():
        messages = [ModelRequest([UserPromptPart("Go.")])]
        for turn in range(5):
            messages.append(ModelResponse([ThinkingPart("Hmm"), ToolCallPart("read", "{}", f"call_{turn}")]))
            messages.append(ModelRequest([ToolReturnPart("read", "Text.", f"call_{turn}")]))
            mapped.clear()
            await bytes_sent(client, messages, {}, ModelRequestParameters(function_tools=TOOLS))
            assert set(mapped) == {f"call_{turn}"}
        await client.close()
        return [weakref.ref(message) for message in messages]

    references = asyncio.run(converse())
    gc.collect()
    assert not any(reference() for reference in references)
