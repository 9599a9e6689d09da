"""Sends one turn's requests, within the provider's rate limit and the run's budget, with retries.

`Requester._persist` decides what follows a failed request. `failures.py` classifies the error, and the gate
(`gate.py`) says when a request may be sent, and whether to retry, wait or pause the run.
"""

import asyncio
import dataclasses
import hashlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgspec
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ...protocol.ports import Tool
from ...protocol.settings import Settings
from ...protocol.tasks import Amount, Price, Usage
from ...protocol.turns import (
    BatchRequest,
    Deferred,
    Failed,
    LentTool,
    OutOfQuota,
    Remarked,
    RequestWanted,
    Turn,
    Unanswered,
)
from ...sandbox.files.long_outputs import keep_output
from ...sandbox.processes import open_files
from ..channel import Channel
from . import failures
from .batch.outcomes import error_of
from .batch.spool import spool
from .caching.plan import CachePlan
from .client import ModelClient
from .context import ContextWindow
from .gate import FailedAttempt, Gate, GatedRequest, RequestEnd, RetryAdvice, RetryDelay, Sender
from .images import images_in, surcharge_tokens, with_task_images
from .instructions import SystemPrompt, prompt
from .native_search import MOST_SEARCHES, failed_searches, input_with_searches, search_settings
from .options import can_enforce, cap_for_long_thinking, default_cap, largest_response, settings_for
from .rate_limit import PATIENCE_SECONDS, back_off
from .stream import Exchange
from .transcript import cut_off_thinking, searched, usage_of

_TRIM_AT = 0.9
_TRIM_TO = 0.5
"""Trim at 90% of the input window, down to 50%. The gap is wide as each trim spoils the prompt cache."""
_WARMING_TOKENS = 16
"""The most that a request which only warms the cache generates."""

_Cause: TypeAlias = Literal[
    "open files", "quota", "rate limit", "overflow", "images", "schema", "transient", "other"
]


@dataclass(frozen=True)
class Heard:
    response: ModelResponse
    usage: Usage | None
    price: Price | None
    duration_ms: int


@dataclass(frozen=True)
class _Miss:
    error: Exception
    cause: _Cause
    advice: RetryAdvice


class Requester:
    def __init__(
        self,
        turn: Turn,
        client: ModelClient,
        gate: Gate,
        channel: Channel,
        settings: Settings,
        messages: Sequence[ModelMessage],
        instructions: SystemPrompt,
        tools: Sequence[Tool | LentTool],
        search: WebSearchTool | None = None,
    ) -> None:
        """`search` is the provider's own, if that stands in for the `web_search` among `tools`."""
        self._turn = turn
        self._client = client
        self._gate = gate
        self._channel = channel
        self._settings = settings
        offered = msgspec.json.encode([(tool.name, tool.description, tool.parameters) for tool in tools])
        self._cache = CachePlan(client.cache_rules, turn, instructions, offered, converses=bool(tools))
        self._plain = ModelRequestParameters(
            instruction_parts=self._cache.instructions(),
            function_tools=[
                _definition(tool) for tool in tools if not (search and tool.name == "web_search")
            ],
            native_tools=[search] if search else [],
        )
        self._searches = MOST_SEARCHES if search else 0
        schema = turn.setup.output_schema
        # With tools on offer, many servers would enforce the schema and so prevent every call.
        enforceable = not tools and can_enforce(client.model, schema)
        encoded = msgspec.json.encode(schema) if enforceable else b""
        self._schema_digest = hashlib.sha256(encoded).digest() if enforceable else None
        can_read = any(tool.name == "read" for tool in tools)
        self.context = ContextWindow(
            [with_task_images(self._cache.opening(), () if turn.repair else turn.images), *messages[1:]],
            len(instructions.text().encode()) + len(offered) + len(encoded),
            lambda text: keep_output(turn.access, text) if can_read else None,
        )
        self._remarked = False
        self._least_cap = settings.max_response_tokens
        lag = client.cache_rules.lag if client.cache_rules else 0
        self._sender = Sender(turn.run_id, turn.task_id, client.name, self._cache.prefixes, lag)
        self._end: RequestEnd = "unsent"
        """How the request would end if it were given up now."""

    @property
    def cap(self) -> int | None:
        """The limit on a response that the task or the run's budget calls for."""
        setup, client = self._turn.setup, self._client
        if setup.max_tokens is not None or not self._turn.limited:
            return setup.max_tokens
        return default_cap(client.model, setup, self._least_cap, client.window)

    def raise_cap_after(self, last: ModelMessage) -> bool:
        """Raise the cap, once, if the model spent all of it on reasoning. Return whether it was raised."""
        if not cut_off_thinking(last) or (cap := self.cap) is None:
            return False
        self._least_cap = cap_for_long_thinking(self._settings.max_response_tokens)
        return self.cap != cap

    async def next(self) -> Heard | Failed:
        """Get the next response, which joins the context, or say why there is none."""
        request, self._end = self._gate.request(self._sender, self._channel), "unsent"
        try:
            return await self._persist(request)
        finally:
            request.close(self._end)

    async def defer(self) -> Deferred | Failed:
        """Encode the next request for a batch, or say why the one that a batch left unanswered stays so."""
        turn, client = self._turn, self._client
        await self._fit()
        if turn.unanswered and (failed := await self._after_batch(turn.unanswered)):
            return failed
        api, digest = client.batches, self._schema_digest
        enforce = digest is not None and digest not in client.rejected_schemas
        try:
            parameters = self._enforcing() if enforce else self._plain
            encoded = await api.encode(self.context.messages, self._options(), parameters)
        except Exception as error:
            if not (digest and enforce and failures.may_be_the_schema(error)):
                return self._explain(error)
            client.rejected_schemas.add(digest)
            enforce = False
            encoded = await api.encode(self.context.messages, self._options(), self._plain)
        for warning in client.warnings(Exchange(unsent=encoded.unsent), self.context, None):
            self._channel.report(Remarked(warning))
        path = await asyncio.to_thread(spool, turn.access.data_root, turn.run_id, turn.task_id, encoded.body)
        most_in, most_out = self._most_tokens()
        request = BatchRequest(
            turn.setup.model or "",
            encoded.group,
            path,
            share=max(encoded.size / api.max_bytes, 1 / api.max_requests),
            most=self._worst_case(most_in, most_out, batch=True),
            input=Amount(most_in, client.prices.most(most_in, 0, batch=True)),
            prefixes=encoded.prefixes,
            warming=Amount(
                most_in + _WARMING_TOKENS, client.prices.most(most_in, _WARMING_TOKENS, warming=True)
            ),
            repair=turn.repair,
            enforces_schema=enforce,
        )
        return Deferred(request)

    async def _after_batch(self, unanswered: Unanswered) -> Failed | None:
        """Prepare to send an unanswered request again, as `_persist` would. Return the failure if not."""
        if unanswered.outcome == "rejected":
            return Failed(unanswered.detail, resumable=True)
        error, digest = error_of(unanswered, self._client), self._schema_digest
        retries = self._settings.max_retries
        if failures.out_of_quota(error):
            self._channel.report(self._pause("quota", error))
            await self._channel.ask(self._wanted())
        elif failures.overflowed(error):
            if unanswered.times <= retries + 1 and await self._make_room(error):
                return None
        elif failures.may_be_the_images(error):
            if unanswered.times <= retries + 1 and self._do_without_images(error):
                return None
        elif failures.transient(error) or failures.rate_limited(error):
            if unanswered.times <= retries:
                return None
        elif digest and unanswered.enforced_schema and failures.may_be_the_schema(error):
            # The instructions hold the schema too.
            self._client.rejected_schemas.add(digest)
            return None
        if unanswered.outcome in ("expired", "canceled"):
            fate = "expired" if unanswered.outcome == "expired" else "was cancelled"
            again = f", {unanswered.times} times in a row" if unanswered.times > 1 else ""
            remedy = "Resume the run to try again, or give the task `batch: false`"
            cause = f"its batch {fate} before the request ran{again}"
            return Failed(f"{self._client.name}: {cause}. {remedy}.", resumable=True)
        return self._explain(error)

    def learn_from_batch(self) -> None:
        """Calibrate on the last message, a batch's response, as `_send` does on a direct one."""
        client, messages = self._client, self.context.messages
        if isinstance(response := messages[-1], ModelResponse):
            for failure in failed_searches(response):
                self._channel.report(failure)
            if len(messages) == 2:
                client.follow_ups.learn(self._cache.kind, bool(response.tool_calls))
            # In a fuller window, less than the whole conversation may have been sent.
            if (usage := usage_of(response)) and not searched(response) and self._fullness() <= _TRIM_AT:
                client.gauge.learn(self.context.size, usage)

    async def _persist(self, request: GatedRequest) -> Heard | Failed:
        client, digest, retries, most = self._client, self._schema_digest, 0, self._settings.max_retries
        enforce = digest is not None and digest not in client.rejected_schemas
        first: RetryDelay | OutOfQuota | None = None
        while True:
            await self._fit()
            cap = self.cap
            await request.admit(self._wanted, first, client.wire.wait_in_line)
            outcome, first = await self._send(request, enforce), None
            if isinstance(outcome, Heard):
                if digest and not enforce:
                    client.rejected_schemas.add(digest)
                return outcome
            error, advice = outcome.error, outcome.advice
            match outcome.cause, advice.action:
                case "open files", action:
                    retries += action != "wait"
                    if retries > most:
                        return self._explain(error)
                    remark = f"Requests waited: too many open files. {open_files.remedy()}."
                    self._channel.report(Remarked(remark))
                    first = RetryDelay("room under the limit on open files", back_off(1, 1))
                case ("quota", _) | ("rate limit", "pause"):
                    first = self._pause("quota", error)
                case "overflow", _:
                    if not await self._make_room(error) and self.cap == cap:
                        return self._explain(error)
                case "images", _:
                    if not self._do_without_images(error):
                        return self._explain(error)
                case "schema", _:
                    enforce = False  # The instructions hold the schema too.
                case _, "wait":
                    pass
                case "transient", "pause":
                    first = self._pause("outage", error)
                case "transient", "give up":
                    return msgspec.structs.replace(self._explain(error), fatal=True)
                case "transient", _ if retries < most:
                    retries += 1
                    asked = failures.retry_after(error)
                    seconds = back_off(0.2, retries) if asked is None else min(asked, PATIENCE_SECONDS)
                    first = RetryDelay(f"retry {retries} of {most} at {client.name}", seconds)
                case "transient", _:
                    failed = self._explain(error)
                    return msgspec.structs.replace(failed, fatal=failed.fatal or not advice.ever_answered)
                case _:
                    return self._explain(error)

    def _cause(self, error: Exception, enforce: bool) -> _Cause:
        if open_files.ran_out(error):
            return "open files"
        if failures.out_of_quota(error):
            return "quota"
        if failures.rate_limited(error):
            return "rate limit"
        if failures.overflowed(error):
            return "overflow"
        if failures.may_be_the_images(error) and images_in(self.context.messages):
            return "images"
        if enforce and failures.may_be_the_schema(error):
            return "schema"
        return "transient" if failures.transient(error) and self._settings.max_retries else "other"

    def _do_without_images(self, error: Exception) -> bool:
        """Prepare to send a request again that was refused for its images. Return whether that may help."""
        if failures.cannot_see(error):
            self._client.sees = False
            self._hide_images_if_unseen()
            return True
        # The task's own images stay: an answer without them would be paid for, and of no use.
        if left_out := self.context.leave_out_images(prompt("image_refused")):
            remark = f"A model went on without the images from its tools. {self._explain(error).error}"
            self._channel.report(Remarked(remark))
        return left_out

    def _hide_images_if_unseen(self) -> None:
        client = self._client
        if not client.sees and self.context.leave_out_images(prompt("image_unseen"), of_prompt_too=True):
            remark = f"{client.name} cannot see images, so it was told so and worked without them."
            self._channel.report(Remarked(f"{remark} Give such tasks a model that can see."))

    async def _send(self, request: GatedRequest, enforce: bool) -> Heard | _Miss:
        """Send an admitted request once."""
        client, context, began = self._client, self.context, time.monotonic()
        exchange, self._end = Exchange(on_begin=request.begun), "cancelled"
        try:
            parameters = self._enforcing() if enforce else self._plain
            response = await client.wire.request(context.messages, self._options(), parameters, exchange)
        except Exception as error:
            cause, self._end = self._cause(error, enforce), "unsent"
            return _Miss(error, cause, await request.failed(_failed_attempt(error, cause, exchange)))
        self._end = "answered"
        duration_ms, usage = round(1000 * (time.monotonic() - began)), usage_of(response)
        measured = None if searched(response) else usage
        if measured:
            client.gauge.learn(context.size, measured)
        for warning in client.warnings(exchange, context, usage):
            self._channel.report(Remarked(warning))
        for failure in failed_searches(response):
            self._channel.report(failure)
        if len(context.messages) == 1:
            client.follow_ups.learn(self._cache.kind, bool(response.tool_calls))
        context.add(response, measured)
        price = client.prices.of(usage, response.usage.cost) if usage else None
        return Heard(response, usage, price, duration_ms)

    def _options(self) -> ModelSettings:
        client, has_tools = self._client, bool(self._plain.function_tools or self._searches)
        goes_on = len(self.context.messages) > 1 or client.follow_ups.likely(self._cache.kind)
        own = settings_for(client.model, self._turn.setup, has_tools=has_tools, cap=self.cap)
        if self._searches:
            own |= search_settings(client.model)
        return own | self._cache.settings(goes_on=goes_on)

    def _enforcing(self) -> ModelRequestParameters:
        return dataclasses.replace(
            self._plain,
            output_mode="native",
            output_object=OutputObjectDefinition(self._turn.setup.output_schema, name="result"),
            prompted_output_template=False,
        )

    def _most_tokens(self) -> tuple[int, int]:
        """The next request's input and output, at worst."""
        most_in = max(self.context.tokens(1), self._client.gauge.densest_input(self.context.size))
        most_in += surcharge_tokens(self._client.name, self.context.messages)
        return most_in, self.cap or largest_response(self._client.model) or self._settings.max_response_tokens

    def _worst_case(self, input: int, output: int, batch: bool = False) -> Amount:
        prices, input = self._client.prices, input_with_searches(input) if self._searches else input
        return Amount(input + output, prices.most(input, output, batch=batch) + prices.fees(self._searches))

    def _wanted(self) -> RequestWanted:
        client, gauge, size = self._client, self._client.gauge, self.context.size
        most_in, most_out = self._most_tokens()
        likely_in, likely_out = min(gauge.likely_input(size), most_in), min(gauge.likely_output(), most_out)
        return RequestWanted(
            self._worst_case(most_in, most_out),
            Amount(likely_in + likely_out, client.prices.likely(likely_in, likely_out)),
        )

    def _pause(self, cause: Literal["quota", "outage"], error: Exception) -> OutOfQuota:
        """The report that asks the run to pause."""
        awaited = "the provider's quota" if cause == "quota" else "the end of an outage"
        return OutOfQuota(f"{awaited}: {self._explain(error).error}", cause)

    def _explain(self, error: Exception) -> Failed:
        failed = failures.explain(error, self._client.name, self._client.endpoint, self._turn.setup.effort)
        if self._searches and re.search("web.?search", str(error), re.IGNORECASE):
            remedy = "To do without the provider's own search, set `native_search = false` under [web]."
            return msgspec.structs.replace(failed, error=f"{failed.error} {remedy}")
        return failed

    def _fullness(self) -> float:
        """The share of the room for input that the context takes; 0 if the window is unknown."""
        if not (window := self._client.window):
            return 0
        answer = (
            min(self.cap, window // 2) if self.cap else min(self._settings.max_response_tokens, window // 4)
        )
        return self.context.tokens(self._client.gauge.tokens_per_byte) / (window - answer)

    async def _fit(self) -> None:
        """Trim the context if it is nearly full. It is sent even if it still seems too large."""
        self._hide_images_if_unseen()
        if (fullness := self._fullness()) > _TRIM_AT:
            await self._trim(fullness)

    async def make_room(self) -> Failed | None:
        """Trim after the window cut a response off. Return the failure if nothing more can be removed."""
        error = ModelContextWindowExceededError(
            self._client.name, "The response reached the end of the window"
        )
        return None if await self._make_room(error) else self._explain(error)

    async def _make_room(self, error: Exception) -> bool:
        """Trim after a context overflow. Return False if nothing more can be removed."""
        if stated := failures.stated_window(error):
            self._client.narrow_window(stated)
        too_many = self.context.tokens(self._client.gauge.tokens_per_byte)
        if await self._trim(max(self._fullness(), 1.1)):
            if not stated:
                self._client.narrow_window(too_many)
            return True
        return self._remark(self.context.drop_all())

    async def _trim(self, fullness: float) -> bool:
        room = self.context.size / fullness
        shrank = await asyncio.to_thread(self.context.trim, int(room * _TRIM_TO), int(room * _TRIM_AT))
        return self._remark(shrank)

    def _remark(self, shrank: bool) -> bool:
        if shrank and not self._remarked:
            self._remarked = True
            name = self._client.name
            self._channel.report(Remarked(f"A conversation was trimmed to fit the context window of {name}."))
        return shrank


def _failed_attempt(error: Exception, cause: _Cause, exchange: Exchange) -> FailedAttempt:
    begun = exchange.content or failures.billable(error, exchange.accepted)
    responded = exchange.accepted or failures.has_status(error)
    retry_after = failures.retry_after(error)
    return FailedAttempt(
        maybe_paid="in full" if begun else False,
        server=("failing" if failures.transient(error) else "up") if responded else "silent",
        cause=cause if cause in ("rate limit", "open files", "transient") else None,
        scope=failures.scope(error),
        # JSON has no infinity, and all delays beyond our patience are alike.
        retry_after=retry_after and min(retry_after, 2 * PATIENCE_SECONDS),
    )


def _definition(tool: Tool | LentTool) -> ToolDefinition:
    # Not strict, or the schema would be rewritten. The toolbox checks the arguments.
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
    )
