"""Checks on values that come from outside, before they are stored or handed to a script."""

import json
import math
from collections.abc import Callable
from typing import Any, cast

import msgspec

from .base import Json
from .errors import BadInput
from .limits import MAX_DEPTH, MAX_VALUE_BYTES, MIB
from .provider_keys import hide_keys

_UNCHANGED = frozenset[type]((int, bool, type(None)))
_FEW = 16
"""A longer list of only `_UNCHANGED` types is copied in one step."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, limit: int) -> str:
    if len(text) > limit:
        text = hide_keys(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_with_note(text: str, limit: int) -> str:
    """Clip a text of which no whole copy is kept, and say so."""
    short = clip(text, limit)
    return short if len(text) <= limit else f"{short} [cut from {len(text):,} characters]"


def as_text(value: Json) -> str:
    """Return a string unchanged, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def refuse_oversize(size: int, what: str) -> None:
    if size > MAX_VALUE_BYTES:
        raise BadInput("VALUE_TOO_LARGE", f"{what} is larger than the limit of {MAX_VALUE_BYTES // MIB} MiB.")


def plain_json(value: object, what: str, convert: Callable[[object], object] | None = None) -> Json:
    """Copy a Python value as JSON data, refusing what JSON would lose or a limit forbids.

    `convert` gets each part of another type, and gives data in its place, or else the part itself.
    """
    size = 0

    def copy(item: object, depth: int) -> Json:
        nonlocal size
        # Size is counted during the copy, so that a small value with shared parts cannot expand for ever.
        if isinstance(item, str):
            size += len(item)
            refuse_oversize(size, what)
            return well_formed(str.__str__(item))
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, int):
            return int(item)
        if isinstance(item, float):
            if math.isfinite(item):
                return float(item)
            raise BadInput("VALUE_NOT_JSON", f"{what} holds {item}, which JSON cannot express.")
        if depth >= MAX_DEPTH:
            raise _too_deep(what)
        if isinstance(item, list | tuple):
            items = cast("list[object]", item)
            size += 2 * len(items)
            refuse_oversize(size, what)
            if len(items) > _FEW and _UNCHANGED.issuperset(map(type, items)):
                return list(items)
            return [copy(each, depth + 1) for each in items]
        if isinstance(item, dict):
            pairs = cast("dict[object, object]", item).items()
            size += 4 * len(pairs)
            refuse_oversize(size, what)
            return {as_text(copy(key, depth + 1)): copy(each, depth + 1) for key, each in pairs}
        if convert and (converted := convert(item)) is not item:
            return copy(converted, depth)
        raise BadInput("VALUE_NOT_JSON", f"{what} holds a {type(item).__name__}, which is not JSON data.")

    copied = copy(value, 0)
    try:
        encoded = msgspec.json.encode(copied)
    except ValueError:
        raise BadInput(
            "VALUE_NOT_JSON", f"{what} holds an integer with too many digits. Give it as text."
        ) from None
    refuse_oversize(len(encoded), what)
    return copied


def parse_json(text: str, what: str) -> Json:
    """Parse JSON text within the limits. An error gives the line and column."""
    refuse_oversize(len(text), what)
    try:
        value: Any = json.loads(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise BadInput("BAD_JSON", f"{what} is not valid JSON: {error}.") from None
    return plain_json(value, what)


def _too_deep(what: str) -> BadInput:
    return BadInput("VALUE_TOO_DEEP", f"{what} is nested deeper than the limit of {MAX_DEPTH} levels.")
