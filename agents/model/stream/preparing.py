"""Spares the libraries work that they would repeat for each request. What is sent stays the same."""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from importlib import import_module
from typing import Any, Generic, TypeVar, cast

import msgspec
from pydantic_ai.messages import ModelMessage, TextPart, ThinkingPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from ....protocol.provider_keys import keys_known, without_keys
from ..options import sdk_of, speaks_chat

T = TypeVar("T")

_MOST_TOOL_SETS = 64
_PLAIN_JSON = ("messages", "input", "tools", "tool_choice", "stream_options", "response_format")
_PLAIN_SDKS = ("AsyncOpenAI", "AsyncAnthropic")
"""Those for Azure, Bedrock and Vertex read the body before they encode it."""
_APPENDING_MAPPERS = {
    "AnthropicModel": (
        "anthropic_messages",
        "message standing_prompt_count map_context",
        "message map_context",
    ),
    "OpenAIResponsesModel": ("openai_messages", "message context", "message_index message context"),
}
"""By class: the list that it maps a history into, and the parameters of its request and response mappers."""
_SELF_CONTAINED = {TextPart, ThinkingPart, ToolCallPart, ToolReturnPart}
"""Parts whose form depends on no other message. A user's prompt can put a breakpoint on the one before."""


class _ByMessage(dict[int, T], Generic[T]):
    """Values by the `id` of a message, kept while it lives. A message never changes once it has been sent."""

    def keep(self, message: ModelMessage, value: T) -> None:
        weakref.finalize(message, self.pop, id(message), None).atexit = False
        self[id(message)] = value


class KeyScreen:
    """Hides provider keys in messages. One that has none is not searched again until there is a new key."""

    def __init__(self) -> None:
        self._clean_of = _ByMessage[int]()

    def hide(self, messages: Iterable[ModelMessage]) -> list[ModelMessage]:
        keys, clean_of = keys_known(), self._clean_of
        return [each if clean_of.get(id(each)) == keys else self._search(each, keys) for each in messages]

    def _search(self, message: ModelMessage, keys: int) -> ModelMessage:
        hidden = without_keys(message)
        if hidden is message:
            self._clean_of.keep(message, keys)
        return hidden


def prepare_less(model: Model) -> None:
    """A release of a library that lacks one of these private names is only slower."""
    _customize_tools_once(model)
    if not (sdk_of(model) and model.provider):
        return
    sdk: Any = model.provider.client
    if sdk_of(model) == "anthropic":
        resource = sdk.beta.messages
    else:
        resource = sdk.chat.completions if speaks_chat(model) else sdk.responses
        resource.create = functools.partial(_create_unwalked, resource.create, import_module("openai").omit)
    if type(sdk).__name__ in _PLAIN_SDKS:
        resource._post = functools.partial(_post_encoded, sdk.post)
        if getattr(sdk, "_idempotency_header", "") is None:
            # No header carries the key, and making a random one hands the GIL to another thread.
            sdk._idempotency_key = lambda: ""
        if hasattr(sdk, "_prepare_url"):
            sdk._prepare_url = functools.lru_cache(8)(sdk._prepare_url)
    if speaks_chat(model) and hasattr(model, "_map_user_message") and hasattr(model, "_map_model_response"):
        _map_chat_messages_once(model)
    elif mappers := _APPENDING_MAPPERS.get(type(model).__name__):
        _map_appended_messages_once(model, *mappers)


def _post_encoded(post: Callable[..., Any], path: str, *, body: Any, options: Any, **rest: Any) -> Any:
    """Give the SDK the body as bytes. It would walk the whole history in Python before encoding it."""
    fields = body | (options.get("extra_json") or {})
    given = {name: each for name, each in fields.items() if type(each).__name__ not in ("Omit", "NotGiven")}
    try:
        content = msgspec.json.encode(given)
    except (TypeError, ValueError):
        return post(path, body=body, options=options, **rest)  # It holds some object of the SDK's own.
    return post(path, content=content, options=options | {"extra_json": None}, **rest)


def _map_chat_messages_once(model: Any) -> None:
    """Remember what the library makes of each message. Its later passes edit that, so they get a copy."""
    map_request, mapped = model._map_user_message, _ByMessage[Any]()

    async def map_new_request(message: ModelMessage) -> AsyncIterator[Any]:
        if id(message) not in mapped:
            mapped.keep(message, [item async for item in map_request(message)])
        for item in mapped[id(message)]:
            yield _copied(item)

    model._map_user_message = map_new_request
    model._map_model_response = _once_for_each(model._map_model_response)
    if hasattr(model, "_map_carried_thinking"):
        # This maps a response with reasoning a second time.
        model._map_carried_thinking = _once_for_each(model._map_carried_thinking)


def _once_for_each(map_message: Callable[[ModelMessage], Any]) -> Callable[[ModelMessage], Any]:
    mapped = _ByMessage[Any]()

    def map_new(message: ModelMessage) -> Any:
        if id(message) not in mapped:
            mapped.keep(message, map_message(message))
        return _copied(mapped[id(message)])

    return map_new


def _map_appended_messages_once(model: Any, output: str, of_request: str, of_response: str) -> None:
    """Remember what each message adds to the `output` list of the context, the mappers' last argument.

    The rest of that context is about features that we never ask for: deferred tools, computer use, citations
    of documents, state on the server, and system prompts among the messages.
    """
    map_request = getattr(model, "_map_model_request", None)
    map_response = getattr(model, "_map_model_response", None)
    if not (map_request and map_response):
        return
    if (_parameters(map_request), _parameters(map_response)) != (of_request, of_response):
        return
    if not model.profile.get("openai_responses_supports_interleaved_function_calls", True):
        return  # The order of a response's parts then depends on the later messages.
    mapped = _ByMessage[list[Any]]()

    def remember(message: ModelMessage, items: list[Any]) -> None:
        if items and all(type(part) in _SELF_CONTAINED for part in message.parts):
            mapped.keep(message, _copied(items))

    async def map_new_request(*arguments: Any) -> None:
        message, items = arguments[0], getattr(arguments[-1], output, list[Any]())
        if known := mapped.get(id(message)):
            items += map(_copied, known)
        else:
            start = len(items)
            await map_request(*arguments)
            remember(message, items[start:])

    def map_new_response(*arguments: Any) -> None:
        message, items = arguments[-2], getattr(arguments[-1], output, list[Any]())
        if known := mapped.get(id(message)):
            items += map(_copied, known)
        else:
            start = len(items)
            map_response(*arguments)
            remember(message, items[start:])

    model._map_model_request, model._map_model_response = map_new_request, map_new_response


def _parameters(function: Callable[..., Any]) -> str:
    return " ".join(inspect.signature(function).parameters)


def _copied(value: Any) -> Any:
    if type(value) is dict:
        items = cast("dict[str, Any]", value).items()
        return {name: each if type(each) is str else _copied(each) for name, each in items}
    return [_copied(each) for each in cast("list[Any]", value)] if type(value) is list else value


def _create_unwalked(create: Callable[..., Any], omit: object, /, **arguments: Any) -> Any:
    """Pass the nested fields as `extra_body`, the one part of a request that OpenAI's SDK takes as it is.

    It walks the rest beside its type hints, looking for dates and models, and these fields are plain JSON.
    """
    nested = {name: arguments[name] for name in _PLAIN_JSON if arguments.get(name)}
    extra: dict[str, Any] = nested | (arguments.get("extra_body") or {})
    return create(**arguments | dict.fromkeys(nested, omit) | {"extra_body": extra})


def _customize_tools_once(model: Model) -> None:
    """Rewrite the schemas of a set of tools for the provider once, for all the tasks that have that set."""
    customize = model.customize_request_parameters
    known: dict[bytes, list[ToolDefinition]] = {}

    def customize_new(parameters: ModelRequestParameters) -> ModelRequestParameters:
        tools = parameters.function_tools
        key = msgspec.json.encode(
            [(t.name, t.description, t.parameters_json_schema, t.strict) for t in tools]
        )
        if key not in known:
            if len(known) == _MOST_TOOL_SETS:
                del known[next(iter(known))]
            known[key] = customize(ModelRequestParameters(function_tools=tools)).function_tools
        customized = customize(dataclasses.replace(parameters, function_tools=[]))
        return dataclasses.replace(customized, function_tools=list(known[key]))

    vars(model)["customize_request_parameters"] = customize_new
