"""Overrides for jsonschema's keyword validators that differ from JavaScript or take quadratic time."""

import functools
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import Any, cast

from jsonschema import ValidationError, validators

from ...protocol.base import Json
from .regex import matcher


@functools.cache
def mended(draft: Any) -> Any:
    keywords = {
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "uniqueItems": _unique_items,
    }
    return cast("Any", validators).extend(draft, keywords)


def exact(number: float) -> Fraction:
    """The number as it was written, so that 0.07 is a multiple of 0.01."""
    return Fraction(repr(number))


def identity(value: Json) -> Hashable:
    """A hashable key with JSON Schema's equality: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(each)) for key, each in cast("dict[str, Json]", value).items())
    if isinstance(value, list):
        return tuple(map(identity, cast("list[Json]", value)))
    return (bool, value) if isinstance(value, bool) else value


def is_additional(key: str, schema: Json) -> bool:
    patterns = schema.get("patternProperties", ())
    return key not in schema.get("properties", ()) and not any(matcher(each)(key) for each in patterns)


def _pattern(validator: Any, pattern: str, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if validator.is_type(value, "string") and not matcher(pattern)(value):
        yield ValidationError("does not match the pattern")


def _pattern_properties(validator: Any, rules: Json, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if validator.is_type(value, "object"):
        for pattern, rule in rules.items():
            for key in filter(matcher(pattern), value):
                yield from validator.descend(value[key], rule, path=key, schema_path=pattern)


def _additional_properties(
    validator: Any, rule: Json, value: Json, schema: Json
) -> Iterator[ValidationError]:
    if validator.is_type(value, "object"):
        for key in value:
            if not is_additional(key, schema):
                continue
            if rule is False:
                yield ValidationError("is not allowed", path=[key])
            else:
                yield from validator.descend(value[key], rule, path=key)


def _multiple_of(validator: Any, factor: float, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if validator.is_type(value, "number") and exact(value) % exact(factor):
        yield ValidationError("is not a multiple")


def _unique_items(validator: Any, wanted: bool, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if wanted and validator.is_type(value, "array"):
        seen: dict[Hashable, int] = {}
        for index, item in enumerate(value):
            if (first := seen.setdefault(identity(item), index)) != index:
                yield ValidationError(f"repeats item {first}, but items must be unique", path=[index])
