"""Converts between pydantic-ai's messages and the journal's conversation entries."""

import dataclasses
from collections.abc import Iterable
from typing import Any, cast

import msgspec
from msgspec import Raw
from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolReturnPart, TextPart, ThinkingPart

from ...protocol.tasks import Usage
from ...protocol.turns import Entry
from ...protocol.values import well_formed

_MESSAGE = TypeAdapter[ModelMessage](
    ModelMessage, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


def entry_of(message: ModelMessage, *, steers: int = 0, repair: bool = False) -> Entry:
    return Entry(Raw(_MESSAGE.dump_json(message, warnings=False)), steers, repair)


def messages_of(history: Iterable[Entry]) -> list[ModelMessage]:
    return [_MESSAGE.validate_json(bytes(entry.message)) for entry in history]


def usage_of(response: ModelResponse) -> Usage | None:
    """The response's usage, or None if it is all zeros, which means that the provider did not count."""
    usage = response.usage
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    searches: int = getattr(usage, "web_searches", 0)
    known = Usage.of(
        max(usage.input_tokens - read - written, 0), usage.output_tokens, read, written, searches
    )
    return known if known.total_tokens else None


def searched(response: ModelResponse) -> bool:
    """Whether the provider ran a search for it. Its input then counts the conversation more than once."""
    return bool(getattr(response.usage, "web_searches", 0)) or any(map(_is_native, response.parts))


def answer_in(response: ModelResponse) -> str:
    """The response's text, without what the model said on the way to its last search."""
    start = max((at + 1 for at, part in enumerate(response.parts) if _is_native(part)), default=0)
    return (start and ModelResponse(response.parts[start:]).text) or response.text or ""


def _is_native(part: object) -> bool:
    return isinstance(part, NativeToolReturnPart)


def filled_window(message: ModelMessage) -> bool:
    """Whether this is a response that the end of the context window cut off."""
    details = message.provider_details if isinstance(message, ModelResponse) else None
    return (details or {}).get("finish_reason") in ("model_context_window_exceeded", "model_length")


def cut_off_thinking(message: ModelMessage) -> bool:
    """Whether this is a response that reached its cap before any text or call. Some hide their reasoning."""
    cut_off = isinstance(message, ModelResponse) and message.finish_reason == "length"
    return cut_off and all(isinstance(part, ThinkingPart) for part in message.parts)


def tidy(response: ModelResponse) -> ModelResponse:
    """Take out what could not be stored or sent back: lone surrogates, and text that is all blank."""
    if not (response.text or "").strip():
        response.parts = [part for part in response.parts if not isinstance(part, TextPart)]
    try:
        msgspec.json.encode(response, enc_hook=repr)
    except (TypeError, ValueError):
        return _mend(response)
    return response


def _mend(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [_mend(item) for item in cast("list[Any]", value)]
    if isinstance(value, dict):
        return {_mend(key): _mend(item) for key, item in cast("dict[Any, Any]", value).items()}
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        vars(value).update(_mend(vars(value)))
    return value
