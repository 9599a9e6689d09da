"""Images in a model's messages: adding them, finding them, estimating their tokens and taking them out.

A tool's result with images is a list: its text, and then the images. A prompt's images follow its text, so
that the text which tasks share is cached as usual.
"""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponsePart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from ...protocol.limits import MIB
from ...protocol.tasks import ShownImage, TaskImage

Part = TypeVar("Part", bound=ModelRequestPart)

_MOST_IMAGES = 48
_MOST_BYTES = 18 * MIB
"""For the images of one request. Anthropic takes 100 images and 32 MB, and base64 adds a third."""
_PATCH_PIXELS = 28
_LEAST_TOKENS = 300
"""Some models bill a whole tile, however small the image."""
_MOST_TOKENS_OF_4O_MINI = 2833 + 8 * 5667
"""It bills an image at GPT-4o's price, by counting 33 times the tokens."""


def tool_content(text: str, images: Sequence[ShownImage]) -> str | list[str | BinaryContent]:
    return [text, *map(_binary, images)] if images else text


def with_task_images(opening: ModelRequest, images: Iterable[TaskImage]) -> ModelRequest:
    added: list[UserContent] = []
    for image in images:
        assert image.shown
        added += [image.shown.caption(image.path), _binary(image.shown)]
    if not added:
        return opening
    return ModelRequest([UserPromptPart([*items_of(opening.parts[0]), *added])])


def _binary(image: ShownImage) -> BinaryContent:
    # The identifier is stored with the message, so the size is known later without decoding.
    identifier = f"{hashlib.sha256(image.data).hexdigest()[:12]}-{image.width}x{image.height}"
    return BinaryContent(image.data, media_type=image.type, identifier=identifier)


def items_of(part: ModelRequestPart | ModelResponsePart) -> Sequence[UserContent]:
    """The content of a prompt or a tool's result, as a list."""
    content: object = part.content if isinstance(part, UserPromptPart | ToolReturnPart) else []
    return cast("list[UserContent]", content) if isinstance(content, list) else [str(content)]


def images_of(part: ModelRequestPart | ModelResponsePart) -> list[BinaryContent]:
    return [item for item in items_of(part) if isinstance(item, BinaryContent)]


def images_in(messages: Iterable[ModelMessage]) -> list[BinaryContent]:
    return [image for message in messages for part in message.parts for image in images_of(part)]


def without_images(part: Part, note: str) -> Part:
    """The same part, with `note` in place of its images."""
    assert isinstance(part, UserPromptPart | ToolReturnPart)
    items = [*(item for item in items_of(part) if not isinstance(item, BinaryContent)), note]
    texts = [item for item in items if isinstance(item, str)]
    # Some servers take nothing but a string for a model that cannot see.
    return dataclasses.replace(part, content="\n".join(texts) if len(texts) == len(items) else items)


def share_of_request(images: Sequence[BinaryContent]) -> float:
    """How much these take of what one request may hold, by count or by bytes."""
    return max(len(images) / _MOST_IMAGES, sum(len(image.data) for image in images) / _MOST_BYTES)


def likely_tokens(image: BinaryContent) -> int:
    """By Anthropic's rule, which is near most others."""
    width, height = map(int, image.identifier.partition("-")[2].split("x"))
    return max(math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS), _LEAST_TOKENS)


def surcharge_tokens(model: str, messages: Iterable[ModelMessage]) -> int:
    """The most that a model may bill for these messages' images, beyond their room in its window."""
    return _MOST_TOKENS_OF_4O_MINI * len(images_in(messages)) if "gpt-4o-mini" in model else 0
