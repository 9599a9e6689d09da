"""The messages that are sent to a model, trimmed to fit its context window. Stored ones never change."""

import dataclasses
from collections.abc import Callable, Iterable

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ...protocol.tasks import Usage
from .images import images_in, images_of, likely_tokens, share_of_request, without_images
from .instructions import prompt
from .transcript import filled_window

_FRAME_BYTES = 16
"""An allowance for the markup that a provider puts around each part."""
_LARGE_BYTES = 600
_USUAL_BYTES_PER_TOKEN = 4
_MOST_BYTES_PER_TOKEN = 8
"""About twice the usual number for prose and code."""
_LEAST_CUT_TOKENS = 1000
"""Below this, input was not truncated: Ollama keeps at least half of a window of 2,048 or more."""


class ContextWindow:
    def __init__(
        self, messages: Iterable[ModelMessage], fixed_bytes: int, keep: Callable[[str], str | None]
    ) -> None:
        """`fixed_bytes` covers the instructions and tools. `keep` stores a text and returns a reference."""
        self.messages: list[ModelMessage] = []
        self.size = fixed_bytes
        """In bytes of UTF-8. An image counts as the text that would take as many tokens."""
        self._keep = keep
        self._counted_tokens = self._counted_bytes = 0
        """The provider's last token count, and the size that it was for."""
        self._dropped = False
        self.pinned: list[ModelRequestPart] | None = None
        """If set, the only user messages after the prompt that survive trimming. Teams set it."""
        self.instructions: dict[str, tuple[str, ...]] = {}
        """The user messages that brought the project's instructions, each with the names of its files."""
        # One at a time, so that a conversation that is resumed loses the same images, and stays cached.
        for message in messages:
            self.add(message)

    def add(self, message: ModelMessage, usage: Usage | None = None) -> None:
        if not filled_window(message):
            self.messages.append(message)
            self.size += _size(message)
            if images_in([message]) and self._image_share() > 1:
                self._bound_images()
        if usage and usage.total_tokens > usage.output_tokens:
            self._counted_tokens, self._counted_bytes = usage.total_tokens, self.size

    def tokens(self, per_byte: float) -> int:
        """Estimate the tokens: the last count, plus the bytes since. `per_byte=1` gives an upper bound."""
        return self._counted_tokens + round((self.size - self._counted_bytes) * per_byte)

    def instruction_files(self) -> set[str]:
        """The files whose instructions are still here. Any that were dropped can be given again."""
        parts = (part for message in self.messages for part in message.parts) if self.instructions else ()
        return {name for part in parts for name in self._files_in(part)}

    def _files_in(self, part: ModelRequestPart | ModelResponsePart) -> tuple[str, ...]:
        if isinstance(part, UserPromptPart) and isinstance(part.content, str):
            return self.instructions.get(part.content, ())
        return ()

    def seems_cut(self, usage: Usage) -> bool:
        """Whether the token count suggests that the server truncated the input. Call it before `add`."""
        counted = usage.total_tokens - usage.output_tokens
        if counted < _LEAST_CUT_TOKENS or counted * _MOST_BYTES_PER_TOKEN >= self.size:
            return False
        # Many chat templates leave earlier reasoning out.
        parts = (part for message in self.messages for part in message.parts)
        reasoning = sum(_bytes(part) for part in parts if isinstance(part, ThinkingPart))
        images = sum(map(_image_bytes, images_in(self.messages)))
        return counted * _MOST_BYTES_PER_TOKEN < self.size - reasoning - images

    def leave_out_images(self, note: str, *, of_prompt_too: bool = False) -> bool:
        """Put `note` in place of the images from tools. Return whether there were any."""
        return self._replace_images(range(0 if of_prompt_too else 1, len(self.messages)), note, 0)

    def _image_share(self) -> float:
        return share_of_request(images_in(self.messages))

    def _bound_images(self) -> None:
        """Free half of the room for tools' images, since each change spoils the prompt cache."""
        newest, own = self._newest(), share_of_request(images_in(self.messages[:1]))
        self._replace_images(range(1, newest), prompt("image_trimmed"), (1 + own) / 2)
        self._replace_images(range(newest, len(self.messages)), prompt("image_trimmed"), 1)

    def _replace_images(self, places: range, note: str, target: float) -> bool:
        """Take images out of these messages, oldest first, down to a `target` share of a request's limit."""
        found = [
            (index, at)
            for index in places
            for at, part in enumerate(self.messages[index].parts)
            if images_of(part)
        ]
        for index, at in found:
            message = self.messages[index]
            if isinstance(message, ModelRequest) and self._image_share() > target:
                parts = list(message.parts)
                parts[at] = without_images(parts[at], note)
                self.messages[index] = dataclasses.replace(message, parts=parts)
                self.size += _size(self.messages[index]) - _size(message)
                self._counted_tokens = self._counted_bytes = 0
        return bool(found)

    def trim(self, target: int, most: int) -> bool:
        """Shrink to `target` bytes, touching the newest results only to get under `most`. This blocks."""
        before, newest = self.size, self._newest()
        old = sum(_size(message) for message in self.messages[1:newest])
        if self.size - old > most:
            self._shorten_newest(newest, self.size - old - target)
        for index in range(1, newest):
            if self.size > target:
                self._shorten(index, 0)
        # Drop old exchanges only if the conversation is too large, or if that can reach the target.
        old = sum(_size(message) for message in self.messages[1:newest])
        if self.size > most or self.size - old <= target:
            self._drop(newest, target)
        return self._shrank(before)

    def drop_all(self) -> bool:
        """Drop every exchange: the last resort, for when the newest one is itself too large."""
        before = self.size
        self._drop(len(self.messages), 0)
        return self._shrank(before)

    def _shrank(self, before: int) -> bool:
        if self.size != before:
            self._counted_tokens = self._counted_bytes = 0
        return self.size < before

    def _newest(self) -> int:
        """The index of the last response, where the last exchange begins."""
        places = (i for i, message in enumerate(self.messages) if isinstance(message, ModelResponse))
        return max(places, default=len(self.messages))

    def _shorten_newest(self, newest: int, excess: int) -> None:
        sizes = [_bytes(part) for message in self.messages[newest:] for part in message.parts if _large(part)]
        for index in range(newest, len(self.messages) if sizes else 0):
            self._shorten(index, max(1 - excess / sum(sizes), 0))

    def _shorten(self, index: int, share: float) -> None:
        """Truncate each large tool result in a message to `share` of its length."""
        message = self.messages[index]
        if isinstance(message, ModelRequest):
            parts = [
                self._shortened(part, share) if isinstance(part, ToolReturnPart) and _large(part) else part
                for part in message.parts
            ]
            self.messages[index] = dataclasses.replace(message, parts=parts)
            self.size += _size(self.messages[index]) - _size(message)

    def _shortened(self, part: ToolReturnPart, share: float) -> ToolReturnPart:
        if part.files and not _large(part := without_images(part, prompt("image_trimmed"))):
            return part
        text = part.model_response_str()
        # A result that is truncated again keeps its reference to the full text.
        reference: str | None = part.metadata or self._keep(text)
        note = prompt("trimmed_kept", reference=reference) if reference else prompt("trimmed_lost")
        start = text[: max(int(len(text) * share) - len(note) - 1, 0)]
        return dataclasses.replace(part, content=f"{start}\n{note}".lstrip(), metadata=reference)

    def _drop(self, end: int, target: int) -> None:
        """Drop exchanges before `end`, oldest first, down to `target` bytes. `_stays` says what is kept."""
        start = min(1 + self._dropped, end)
        kept, dropping, before = self.messages[:start], self.size > target, self.size
        for message in self.messages[start:end]:
            if isinstance(message, ModelResponse):
                dropping = self.size > target
            if not dropping:
                kept.append(message)
            elif isinstance(message, ModelResponse):
                self.size -= _size(message)
            else:
                said = [part for part in message.parts if self._stays(part)]
                kept += [ModelRequest(said)] if said else []
                self.size -= _size(message) - sum(map(_bytes, said))
        if self.size < before and not self._dropped:
            self._dropped = True
            kept.insert(1, ModelRequest([UserPromptPart(prompt("trimmed_steps"))]))
            self.size += _size(kept[1])
        self.messages = kept + self.messages[end:]

    def _stays(self, part: ModelRequestPart) -> bool:
        if self.pinned is None:
            return isinstance(part, UserPromptPart) and not self._files_in(part)
        return any(part is each for each in self.pinned)


def _large(part: ModelRequestPart | ModelResponsePart) -> bool:
    return isinstance(part, ToolReturnPart) and _bytes(part) > _LARGE_BYTES


def _size(message: ModelMessage) -> int:
    return sum(_bytes(part) for part in message.parts)


def _bytes(part: ModelRequestPart | ModelResponsePart) -> int:
    match part:
        case ToolCallPart():
            text = part.tool_name + part.tool_call_id + part.args_as_json_str()
        case ToolReturnPart():
            text = part.tool_call_id + part.model_response_str()
        case ThinkingPart():
            text = part.content + (part.signature or "")
        case UserPromptPart(content=list(items)):
            text = str([item for item in items if not isinstance(item, BinaryContent)])
        case TextPart() | UserPromptPart():
            text = str(part.content)
        case _:
            text = repr(part)
    return len(text.encode(errors="replace")) + sum(map(_image_bytes, images_of(part))) + _FRAME_BYTES


def _image_bytes(image: BinaryContent) -> int:
    return likely_tokens(image) * _USUAL_BYTES_PER_TOKEN
