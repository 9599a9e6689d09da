"""Formats validation errors briefly, in JSON's terms, for a model or a script's author to act on."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ...protocol.base import Json
from ...protocol.values import clip

_DEMANDS = {
    "const": "must be {}",
    "enum": "must be one of {}",
    "exclusiveMaximum": "must be less than {}",
    "exclusiveMinimum": "must be more than {}",
    "maximum": "must be at most {}",
    "minimum": "must be at least {}",
    "multipleOf": "must be a multiple of {}",
    "not": "must not fit the schema {}",
    "pattern": "must match the pattern {}",
}
_SIZES = {"Items": "items", "Length": "characters", "Properties": "properties"}


def path_of(steps: Iterable[str | int]) -> str:
    """Format a JSON path, such as `$.findings[2].severity`."""
    parts = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{show(step)}]" for step in steps
    )
    return clip("$" + "".join(parts), 200)


def show(value: Json, limit: int = 80) -> str:
    return clip(json.dumps(value, ensure_ascii=False), limit)


def causes(error: Any) -> list[Any]:
    """The errors to report: this one or, if no alternative of a union fits, those of the closest."""
    branches: defaultdict[object, list[Any]] = defaultdict(list)
    for each in error.context:
        branches[each.relative_schema_path[0] if each.relative_schema_path else None].append(each)
    near = [branch for branch in branches.values() if not any(map(is_wrong_type, branch))]
    if not near:
        return [error]
    # A branch whose constant differs is another case of a tagged union, however few its errors.
    closest = min(near, key=lambda branch: (any(map(_is_wrong_tag, branch)), len(branch)))
    return [cause for each in closest for cause in causes(each)]


def is_wrong_type(error: Any) -> bool:
    return error.validator == "type" and not error.relative_path


def _is_wrong_tag(error: Any) -> bool:
    return error.validator == "const" or (error.validator == "enum" and len(error.validator_value) == 1)


def describe(error: Any) -> str:
    return f"{path_of(error.absolute_path)}: {_complaint(error)}"


def _complaint(error: Any) -> str:
    keyword: str = error.validator or ""
    rule, value = error.validator_value, error.instance
    if keyword == "type":
        return f"must be of type {_types([error])}, but is {show(value)}"
    if keyword in ("anyOf", "oneOf"):
        if not error.context:
            return f"must fit exactly one alternative of {show(rule, 300)}, but fits several"
        wanted = _types(filter(is_wrong_type, error.context))
        return f"must be of type {wanted}, but is {show(value)}"
    if keyword == "required" and isinstance(rule, list):
        missing = [show(name) for name in error.validator_value if name not in value]
        noun = "property" if len(missing) == 1 else "properties"
        return f"lacks the required {noun} {clip(', '.join(missing), 300)}"
    if keyword == "additionalProperties":
        allowed = list(error.schema.get("properties", ()))
        return "is not an allowed property" + (f"; use only {show(allowed, 300)}" if allowed else "")
    if keyword in _DEMANDS:
        if error.schema.get(f"exclusive{keyword.title()}") is True:
            keyword = f"exclusive{keyword.title()}"
        return f"{_DEMANDS[keyword].format(show(rule, 300))}, but is {show(value)}"
    if keyword[3:] in _SIZES and keyword[:3] in ("min", "max"):
        bound = "least" if keyword.startswith("min") else "most"
        return f"must have at {bound} {rule} {_SIZES[keyword[3:]]}, but has {len(value)}"
    if not keyword:
        return f"the schema allows no value where {show(value)} is"
    return clip(error.message.replace(repr(value), show(value), 1), 300)


def _types(errors: Iterable[Any]) -> str:
    rules: list[Any] = [error.validator_value for error in errors]
    names = (name for rule in rules for name in ([rule] if isinstance(rule, str) else rule))
    return clip(" or ".join(dict.fromkeys(map(str, names))), 200)
