"""Fit messages to what providers accept, and mend what some servers send back."""

import dataclasses
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from .images import items_of

_ACKNOWLEDGEMENT = "OK"


def without_orphans(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """Leave out reasoning that no text or call follows, which providers refuse."""
    kept: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse) and message.parts:
            parts = list(message.parts)
            while parts and isinstance(parts[-1], ThinkingPart):
                parts.pop()
            if not parts:
                continue
            if len(parts) < len(message.parts):
                message = dataclasses.replace(message, parts=parts)
        kept.append(message)
    return kept


def breaks_alternation(messages: Iterable[ModelMessage]) -> bool:
    """Whether a user message follows another, or a tool result."""
    parts = (part for message in map(_images_apart, messages) for part in message.parts)
    return any(
        isinstance(first, UserPromptPart | ToolReturnPart) and isinstance(second, UserPromptPart)
        for first, second in itertools.pairwise(parts)
    )


def alternating(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """Join user messages that are in a row, and put a response between a tool result and a user message."""
    shaped: list[ModelMessage] = []
    parts: list[ModelRequestPart] = []
    for message in map(_images_apart, messages):
        if isinstance(message, ModelResponse):
            if message.parts:
                shaped += [ModelRequest(parts), message] if parts else [message]
                parts = []
            continue
        for part in message.parts:
            match parts[-1:], part:
                case [UserPromptPart(content=str(first))], UserPromptPart(content=str(second)):
                    parts[-1] = UserPromptPart(f"{first}\n\n{second}")
                case [UserPromptPart() as before], UserPromptPart():
                    parts[-1] = UserPromptPart([*items_of(before), *items_of(part)])
                case [ToolReturnPart()], UserPromptPart():
                    shaped += [ModelRequest(parts), ModelResponse([TextPart(_ACKNOWLEDGEMENT)])]
                    parts = [part]
                case _:
                    parts.append(part)
    return [*shaped, ModelRequest(parts)] if parts else shaped


def _images_apart(message: ModelMessage) -> ModelMessage:
    """Move tools' images to a user message after the results, where Chat Completions has them."""
    if isinstance(message, ModelResponse):
        return message
    parts, moved = list(message.parts), list[UserContent]()
    for at, part in enumerate(parts):
        if isinstance(part, ToolReturnPart) and part.files:
            text, content = part.model_response_str_and_user_content(wrap_if_error=False)
            parts[at] = dataclasses.replace(part, content=text)
            moved += content
    return ModelRequest([*parts, UserPromptPart(moved)]) if moved else message


async def with_calls_apart(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Give each tool call in a chat stream its own index. Some servers give all the same one, or none."""
    by_id: dict[tuple[int | None, str | None], int] = {}
    latest: dict[int | None, int] = {}
    async for chunk in chunks:
        for choice in chunk.choices or ():
            for call in (choice.delta and choice.delta.tool_calls) or ():
                key = (call.index, call.id)
                # Some servers give every fragment a new id, so only one with a name begins a call.
                if call.index not in latest or (call.id and call.function and call.function.name):
                    by_id.setdefault(key, len(by_id))
                if call.id and key in by_id:
                    latest[call.index] = by_id[key]
                call.index = latest.setdefault(call.index, len(by_id) - 1)
        yield chunk


def split_reasoning(response: ModelResponse) -> None:
    """Take the text before the first `</think>` as reasoning, unless the server has set it apart itself."""
    match response.parts:
        case [TextPart(content=text), *rest] if "</think>" in text and not response.thinking:
            reasoning, _, answer = text.partition("</think>")
            response.parts = [ThinkingPart(reasoning), TextPart(answer.lstrip()), *rest]
        case _:
            pass
