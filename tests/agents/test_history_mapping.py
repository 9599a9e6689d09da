"""A history is mapped to the provider's format once, and each request has the bytes that it would without."""

import asyncio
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
from pydantic_ai.tools import ToolDefinition

from callboard.agents.model.connect import connect
from callboard.agents.model.context import ContextWindow
from callboard.agents.model.stream import Exchange, preparing
from callboard.protocol.settings import Settings
from support.model_server import ModelServer

pytestmark = pytest.mark.filterwarnings("ignore:Failed to extract usage")

MODELS = [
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


async def sent(client, messages, settings, parameters):
    exchange = Exchange(withhold=True)
    with pytest.raises(ModelConnectionError):
        await client.wire.request(messages, settings | {"max_tokens": 99}, parameters, exchange)
    return exchange.withheld.headers.get("anthropic-beta"), exchange.withheld.content


@pytest.mark.parametrize("name", MODELS)
def test_any_conversation_is_sent_as_the_same_bytes(name, monkeypatch):
    quick, chat = connect(name, Settings()), name.startswith("openai-chat")
    monkeypatch.setattr(preparing, "_APPENDING_MAPPERS", {})
    monkeypatch.setattr(preparing, "_map_chat_messages_once", lambda _: None)
    plain = connect(name, Settings())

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
                assert await sent(quick, *request) == await sent(plain, *request), seed

    async def compare_all():
        for seed in range(6):
            await compare(seed)
        await asyncio.gather(quick.close(), plain.close())

    asyncio.run(compare_all())


@pytest.mark.parametrize("name", ["anthropic:claude-sonnet-5-5", "openai:gpt-5", "openai-chat:scripted"])
def test_a_call_and_its_result_are_mapped_once_and_not_kept_alive(name, monkeypatch):
    """This fails if a release of pydantic-ai changes the private methods that are wrapped."""
    client, mapped = connect(name, Settings()), []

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
            await sent(client, messages, {}, ModelRequestParameters(function_tools=TOOLS))
            assert set(mapped) == {f"call_{turn}"}
        await client.close()
        return [weakref.ref(message) for message in messages]

    references = asyncio.run(converse())
    gc.collect()
    assert not any(reference() for reference in references)
