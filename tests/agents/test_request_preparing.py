"""The short cuts in preparing a request change nothing in what is sent, nor in what it is thought to cost."""

import asyncio
import copy
import dataclasses
import json

import pytest
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.messages import (
    CachePoint,
    InstructionPart,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from callboard.agents.model import connect as connecting
from callboard.agents.model.context import ContextWindow
from callboard.agents.model.stream import Exchange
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
