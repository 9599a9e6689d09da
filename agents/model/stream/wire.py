"""Sends one streamed request, with the SDKs' retries and tracing off, and only an idle timeout."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from typing import Any

import httpx2
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS
from pydantic_ai.settings import ModelSettings

from ....protocol.provider_keys import without_keys
from ..caching.body import with_earlier_breakpoint
from ..options import ANTHROPIC_MAX_TOKENS, on_unknown_server, sdk_of, speaks_chat
from ..sdk_warnings import quietly
from ..shaping import alternating, breaks_alternation, split_reasoning, with_calls_apart, without_orphans
from ..transcript import tidy
from .exchange import Exchange, current_exchange
from .preparing import KeyScreen

_CONNECT_SECONDS = 10
_SAMPLING = ("temperature", "seed")
_MUST_ALTERNATE = re.compile(r"(mis|mix|minis|magis|codes|devs|pix)tral|gemma", re.I)
_ABOUT_ROLES = re.compile(r"\broles?\b|alternat|consecutive|successive|\buser\W+messages?\b", re.I)
_OPENS_THINK = re.compile(r"deepseek-r1|qwq|qwen3.*thinking", re.I)
"""Models whose chat templates write the opening `<think>` themselves."""


class Wire:
    def __init__(self, model: Model, idle_seconds: float, *, unopened_think: bool = False) -> None:
        self._model = model
        self._chat = speaks_chat(model)
        self._alternate = self._chat and bool(_MUST_ALTERNATE.search(model.model_name))
        self._unopened_think = unopened_think or bool(_OPENS_THINK.search(model.model_name))
        self._settings = ModelSettings()
        self._line = asyncio.Lock()
        self._screen = KeyScreen()
        if sdk_of(model) is None or model.provider is None:
            self._settings = ModelSettings(timeout=idle_seconds, max_retries=0)
            return
        if sdk_of(model) == "openai":
            # Some servers put the totals so far in every chunk, and the library would add them up.
            self._set_profile(openai_chat_streaming_repeats_usage_totals=True)
        if model.profile.get("openai_supports_prompt_cache_breakpoints"):
            # Otherwise the instructions behind the last breakpoint would be read after the conversation.
            self._set_profile(openai_responses_stable_instructions_as_input=False)
        if on_unknown_server(model):
            # Ollama and DeepSeek ignore the newer name for `max_tokens`, and so would cap nothing.
            self._set_profile(openai_chat_supports_max_completion_tokens=False)
        # The providers know how to build their clients, so these are adjusted rather than replaced.
        sdk: Any = model.provider.client
        sdk.max_retries = 0
        # The timeout is on each read from the socket, so pings and comments reset it.
        sdk.timeout = httpx2.Timeout(idle_seconds, connect=min(idle_seconds, _CONNECT_SECONDS), pool=None)
        if hasattr(sdk, "_set_open_telemetry"):
            sdk._set_open_telemetry(False)

    def _set_profile(self, **changes: bool) -> None:
        vars(self._model)["profile"] = {**self._model.profile, **changes}

    async def wait_in_line(self) -> None:
        """Stagger requests. Call it just before `request`, so that the loop turns between any two.

        The libraries take milliseconds to prepare each. Without this, all that are due are prepared before
        any is sent, their replies come together, and every slot idles through every other's preparation.
        """
        await self._line.acquire()
        asyncio.get_running_loop().call_soon(self._line.release)

    async def request(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        exchange: Exchange,
    ) -> ModelResponse:
        """Send a request. If the server rejects its role order or token parameter, adapt it and resend."""
        messages, parameters = self._screen.hide(without_orphans(messages)), without_keys(parameters)
        exchange.unsent = tuple(
            option
            for option in _SAMPLING
            if option in settings and (sdk_of(self._model) or option in self._model.unsupported_settings)
        )
        exchange.end_of_thinking = self._model.profile.get("thinking_tags", DEFAULT_THINKING_TAGS)[1]
        if sum(not part.dynamic for part in parameters.instruction_parts or ()) > 1:
            exchange.edit = with_earlier_breakpoint
        alternate, renamed = self._alternate, False
        while True:
            try:
                sent = alternating(messages) if alternate else messages
                response = await self._request(sent, settings, parameters, exchange)
                break
            except ModelHTTPError as error:
                # A chat template's complaint comes as a 500 from some servers.
                if not self._chat or exchange.accepted or error.status_code not in (400, 422, 500):
                    raise
                said = str(error.body)
                if not alternate and _ABOUT_ROLES.search(said) and breaks_alternation(messages):
                    alternate = True
                elif not renamed and "max_completion_tokens" in said and on_unknown_server(self._model):
                    # A gateway has one of OpenAI's models behind a name of its own.
                    self._set_profile(openai_chat_supports_max_completion_tokens=True)
                    renamed = True
                else:
                    raise
        self._alternate |= alternate
        return self.finish(response)

    def finish(self, response: ModelResponse) -> ModelResponse:
        """Set a response's reasoning apart if the server has not, and make it fit to store."""
        if self._unopened_think:
            split_reasoning(response)
        return tidy(response)

    async def _request(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        exchange: Exchange,
    ) -> ModelResponse:
        settings, token = self._settings | settings, current_exchange.set(exchange)
        try:
            with quietly():
                try:
                    return await self._stream(messages, settings, parameters, exchange)
                except Exception:
                    if exchange.whole is None:
                        raise
                # This sends nothing: our client hands the body to the library's parser for whole responses.
                # Without a limit, the library would stream from Anthropic even so.
                return await model_request(
                    self._model,
                    messages,
                    model_settings=ModelSettings(max_tokens=ANTHROPIC_MAX_TOKENS) | settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
        finally:
            current_exchange.reset(token)

    async def _stream(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        exchange: Exchange,
    ) -> ModelResponse:
        async with model_request_stream(
            self._model,
            messages,
            model_settings=settings,
            model_request_parameters=parameters,
            instrument=False,
        ) as stream:
            if exchange.on_begin and not exchange.accepted:
                exchange.on_begin()  # This model does not use our HTTP client.
            exchange.accepted = True
            if hasattr(events := getattr(stream, "_response", None), "_source_lock"):
                # The lock is for streams with several readers, and costs a turn of the loop for each event.
                vars(events)["_source_lock"] = contextlib.nullcontext()
            if chunks := getattr(stream, "validate_chunks", None):
                vars(stream)["validate_chunks"] = lambda: with_calls_apart(chunks())
            async for _ in stream:
                exchange.content = True
        response = stream.get()
        # The library treats a truncated chat stream as finished, so look for a real ending.
        said_why = "finish_reason" in (response.provider_details or {}) or response.finish_reason != "stop"
        if response.state == "incomplete" or (self._chat and not said_why and not exchange.done):
            raise ModelConnectionError(self._model.model_name, "The stream ended early", phase="read")
        return response
