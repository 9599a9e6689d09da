"""`doctor --model`: a few small requests, sent as a task's are, that show which features of a model work."""

import dataclasses
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Literal

import msgspec
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.provider_keys import hide_keys
from ...protocol.tasks import Amount, Setup, Usage, add_usage
from ...protocol.values import clip
from ...sandbox.schemas.reply_json import candidates
from . import failures
from .client import ModelClient
from .instructions import prompt
from .options import can_enforce, settings_for
from .stream import Exchange
from .transcript import usage_of

MOST_REQUESTS = 8
_RESPONSE_TOKENS = 1024
"""Enough for a reasoning model to think about so small a question."""
_SHORT_RESPONSE_TOKENS = 16
_PROMPT_TOKENS = 1000
"""An upper bound on a probe's input, with the tools and what a provider adds for them."""
_CACHED_TOKENS = 1200
_CACHED_TOKENS_OF_LARGE_CACHES = 4400
"""OpenAI caches a prompt from 1,024 tokens, and some Claude and Gemini models only from 4,096."""
_FILLER = "The sky is blue and the grass is green. "
_FILLER_TOKENS = 10

_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
_WEATHER, _TIME = (
    ToolDefinition(
        name=f"get_{what}",
        description=f"Get the {what} in a city.",
        parameters_json_schema=_CITY,
        strict=False,
    )
    for what in ("weather", "time")
)
_TOOL_REMEDY = (
    "Use a model that is trained for tools, with a chat template that has them (llama.cpp: --jinja; "
    "vLLM: --enable-auto-tool-choice). Or give its tasks `tools: []`."
)

Feature = Literal["text", "tool call", "parallel calls", "structured output", "caching", "usage", "prices"]
_ESSENTIAL: tuple[Feature, ...] = ("text", "tool call", "structured output")
_AFTER_TEXT: tuple[Feature, ...] = ("tool call", "parallel calls", "structured output", "caching", "usage")


class ProbeResult(Data, frozen=True):
    feature: Feature
    status: Literal["ok", "warning", "failed", "skipped"]
    """Only a feature that ordinary tasks need can have `failed`."""
    detail: str
    remedy: str | None = None


class _City(msgspec.Struct, forbid_unknown_fields=True):
    city: str


class _Unmet(Exception):
    def __init__(self, detail: str, remedy: str) -> None:
        self.detail, self.remedy = detail, remedy


class Probes:
    def __init__(self, client: ModelClient) -> None:
        self._client = client
        self._setup = Setup("model", model=client.name)
        large = any(family in client.name.lower() for family in ("claude", "gemini"))
        self._cached_tokens = _CACHED_TOKENS_OF_LARGE_CACHES if large else _CACHED_TOKENS
        self._usages: list[Usage | None] = []
        self._overrun: str | None = None
        self.requests = 0
        self.cost: dict[str, float] = {}
        """The total cost by currency, of the responses that have a price."""

    def most(self) -> Amount:
        """An upper bound on what all the probes use. The cost is 0 if the model has no price."""
        input = MOST_REQUESTS * _PROMPT_TOKENS + 2 * self._cached_tokens + _RESPONSE_TOKENS
        output = (MOST_REQUESTS - 2) * _RESPONSE_TOKENS + 2 * _SHORT_RESPONSE_TOKENS
        return Amount(input + output, self._client.prices.most(input, output))

    @property
    def usage(self) -> Usage | None:
        return functools.reduce(add_usage, self._usages, None)

    async def run(self) -> AsyncIterator[ProbeResult]:
        yield await _judge("text", self._text)
        probes = (self._tool_call, self._parallel_calls, self._structured, self._caching, self._usage)
        for feature, probe in zip(_AFTER_TEXT, probes, strict=True):
            if self._usages:
                yield await _judge(feature, probe)
            else:
                yield ProbeResult(feature, "skipped", "The first request failed.")
        yield await _judge("prices", self._prices)

    async def _text(self) -> str:
        response = await self._ask([_user("Say hello, in one word.")])
        if not response.text:
            raise _Unmet(_what_it_said(response), "Check the server's chat template, or use another model.")
        return _what_it_said(response)

    async def _tool_call(self) -> str:
        question, tools = _user('Call the function get_weather with the city "Paris".'), [_WEATHER]
        response = await self._ask([question], tools)
        _check_calls(response, tools)
        results = [
            ToolReturnPart(call.tool_name, "Sunny, 21 C", call.tool_call_id) for call in response.tool_calls
        ]
        answer = await self._ask([question, response, ModelRequest(results)], tools)
        if not answer.text:
            raise _Unmet(f"It gave no answer after the tool's result. {_what_it_said(answer)}", _TOOL_REMEDY)
        return "It called a tool, and answered after the result."

    async def _parallel_calls(self) -> str:
        question = _user('Call both functions at once: get_weather and get_time, with the city "Paris".')
        response = await self._ask([question], [_WEATHER, _TIME])
        _check_calls(response, [_WEATHER, _TIME])
        if len(response.tool_calls) < 2:
            remedy = (
                "Tasks will make one call a request, which costs more. Use another model if that matters."
            )
            raise _Unmet("It made one call where two were asked for.", remedy)
        return f"It made {len(response.tool_calls)} calls in one response."

    async def _structured(self) -> str:
        question = [_user("Which city is the capital of France?")]
        instructions = prompt("schema", schema=msgspec.json.encode(_CITY).decode())
        enforced = can_enforce(self._client.model, _CITY)
        try:
            response = await self._ask(question, instructions=instructions, enforce=enforced)
        except _Unmet as unmet:
            cause = unmet.__cause__
            if not (enforced and isinstance(cause, Exception) and failures.may_be_the_schema(cause)):
                raise
            enforced = False
            response = await self._ask(question, instructions=instructions)
        if not any(_names_a_city(each) for each in candidates(response.text or "")):
            remedy = "Use a server that enforces a JSON schema, or a stronger model."
            raise _Unmet(f"The answer does not fit the schema. {_what_it_said(response)}", remedy)
        how = "the server accepted" if enforced else "only the instructions held"
        return f"The answer fits a schema that {how}."

    async def _caching(self) -> str:
        """Probe prompt caching. The answer exceeds its token cap, which also tests that caps are obeyed."""
        filler = _FILLER * (self._cached_tokens // _FILLER_TOKENS)
        question = [_user("Count from 1 to 20, with commas.")]
        for _ in range(2):
            await self._ask(question, instructions=filler, cap=_SHORT_RESPONSE_TOKENS)
        if (usage := self._usages[-1]) and usage.cache_read_tokens:
            return f"{usage.cache_read_tokens:,} tokens of a repeated prompt were read from the cache."
        raise _Unmet(
            "No cached tokens were reported for a repeated prompt.",
            "Expect to pay for the whole conversation at each request, or turn on the server's prompt cache. "
            "A provider's cache can also miss now and then.",
        )

    async def _usage(self) -> str:
        if missing := self._usages.count(None):
            raise _Unmet(
                f"{missing} of {len(self._usages)} responses had no token counts.",
                "Have the server report usage in streams (`stream_options.include_usage`). "
                "Until then spend is unknown, so bound a run by its number of agents.",
            )
        if self._overrun:
            raise _Unmet(
                self._overrun,
                "A spend limit can be passed by a long response. Limit responses on the server, "
                "or name the model by its own provider, such as ollama:NAME.",
            )
        return "Every response had token counts, within its limit."

    async def _prices(self) -> str:
        try:
            self._client.prices.vet()
        except Refusal as refusal:
            raise _Unmet("--max-cost would be refused.", refusal.message) from None
        return "Its rates are known, so --max-cost can hold."

    async def _ask(
        self,
        messages: Sequence[ModelMessage],
        tools: Sequence[ToolDefinition] = (),
        *,
        instructions: str = "Answer briefly.",
        enforce: bool = False,
        cap: int = _RESPONSE_TOKENS,
    ) -> ModelResponse:
        client = self._client
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart(instructions)], function_tools=list(tools)
        )
        if enforce:
            parameters = dataclasses.replace(
                parameters,
                output_mode="native",
                output_object=OutputObjectDefinition(_CITY, name="result"),
                prompted_output_template=False,
            )
        try:
            client.vet(msgspec.structs.replace(self._setup, tools=None if tools else ()))
            settings = settings_for(client.model, self._setup, has_tools=bool(tools), cap=cap)
            settings["cache"] = {"messages": False}
        except Refusal as refusal:
            raise _Unmet("Callboard refuses such a request.", refusal.message) from None
        self.requests += 1
        try:
            response = await client.wire.request(messages, settings, parameters, Exchange())
        except Exception as error:
            failed = failures.explain(error, client.name, client.endpoint, None)
            raise _Unmet("The request failed.", failed.error) from error
        self._usages.append(usage := usage_of(response))
        if usage and usage.output_tokens > cap:
            self._overrun = f"A response with a limit of {cap} tokens had {usage.output_tokens:,}."
        if usage and (price := client.prices.of(usage, response.usage.cost)):
            self.cost[price.currency] = self.cost.get(price.currency, 0) + price.amount
        return response


async def _judge(feature: Feature, probe: Callable[[], Awaitable[str]]) -> ProbeResult:
    try:
        return ProbeResult(feature, "ok", await probe())
    except _Unmet as unmet:
        return ProbeResult(
            feature, "failed" if feature in _ESSENTIAL else "warning", unmet.detail, unmet.remedy
        )


def _user(text: str) -> ModelRequest:
    return ModelRequest([UserPromptPart(text)])


def _what_it_said(response: ModelResponse) -> str:
    if response.text:
        return f"It said {clip(hide_keys(response.text), 80)!r}."
    return "It reached the token limit first." if response.finish_reason == "length" else "It gave no text."


def _check_calls(response: ModelResponse, tools: Sequence[ToolDefinition]) -> None:
    if not response.tool_calls:
        raise _Unmet(f"It called no tool. {_what_it_said(response)}", _TOOL_REMEDY)
    for call in response.tool_calls:
        arguments = call.args_as_json_str()
        shown = clip(hide_keys(f"{call.tool_name} {arguments}"), 120)
        if call.tool_name not in [tool.name for tool in tools]:
            raise _Unmet(f"It called a tool that was not offered: {shown}", _TOOL_REMEDY)
        if not _names_a_city(arguments):
            raise _Unmet(f"Its arguments do not fit the tool: {shown}", _TOOL_REMEDY)


def _names_a_city(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=_City)
    except msgspec.DecodeError:
        return False
    return True
