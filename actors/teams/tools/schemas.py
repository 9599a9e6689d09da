"""Converts tool argument structs to JSON Schema for models, and a call's JSON back to a struct."""

from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect as types

from ....protocol.base import Json
from ....protocol.errors import problem_and_place, suggest
from ....protocol.values import clip
from ..state.context import Refused, Result
from .arguments import Arguments, ArtifactSpec

A = TypeVar("A", bound=Arguments)

_IDENTITY = frozenset(
    {"actor", "author", "by", "caller", "from", "sender", "owner", "role", "team", "member", "approved"}
    | {"attempt_id", "lease_epoch", "child_id", "team_id", "member_id", "owner_id", "session_id", "actor_id"}
)
_NOISE = frozenset({"title", "pattern", "maxLength", "minLength", "minimum", "maximum", "maxItems"})
"""Keywords left out of schemas to save tokens. A refusal states any limit that is broken."""


def schema_of(arguments: type[Arguments]) -> Json:
    """A tool's JSON Schema, without references and null types, which some providers refuse."""
    (root,), parts = msgspec.json.schema_components([arguments], ref_template="{name}")

    def plain(schema: dict[str, Any]) -> dict[str, Any]:
        inner = parts[schema["$ref"]] if "$ref" in schema else schema.get("anyOf", [{}])[0]
        if inner.get("type") == "null":
            inner = schema["anyOf"][1]
        whole = (plain(inner) if inner else {}) | schema
        kept = {key: value for key, value in whole.items() if key not in {"$ref", "anyOf", *_NOISE}}
        if not kept.get("default") or isinstance(kept["default"], dict):
            kept.pop("default", None)
        if "enum" in kept:
            kept["type"] = "string"
        if "properties" in schema:
            kept["properties"] = {name: plain(each) for name, each in schema["properties"].items()}
        if "items" in schema:
            kept["items"] = plain(schema["items"])
        return kept

    return {key: value for key, value in plain(root).items() if key != "description"}


def parse(arguments: type[A], given: dict[str, Json]) -> tuple[A, Result]:
    """Parse a call's arguments leniently. Also returns result fields that report ignored arguments."""
    dropped: list[str] = []
    warnings: list[str] = []

    def tidy(value: Json, shape: types.Type, path: str) -> Json:
        shape = _bare(shape)
        if isinstance(value, str) and isinstance(shape, types.VarTupleType | types.StructType):
            value = unpacked(value)
        if isinstance(shape, types.VarTupleType):
            items = cast("list[Json]", value) if isinstance(value, list) else [value]
            return [tidy(item, shape.item_type, f"{path}[{at}]") for at, item in enumerate(items)]
        if isinstance(shape, types.LiteralType):
            return _chosen(value, shape, path.removeprefix("."), " ".join(warnings))
        if isinstance(shape, types.StrType) and type(value) is int:
            return str(value)
        if isinstance(shape, types.StructType) and shape.cls is ArtifactSpec and isinstance(value, str):
            return {"path": value}
        if not (isinstance(shape, types.StructType) and isinstance(value, dict)):
            return value
        known, kept = {each.encode_name: each for each in shape.fields}, dict[str, Json]()
        for key, inner in cast("dict[str, Json]", value).items():
            place = clip(f"{path}.{key}".removeprefix("."), 100)
            if key not in known:
                dropped.append(place)
                if key not in _IDENTITY and len(warnings) < 10:
                    warnings.append(f"The unknown argument {place} was ignored.{suggest(key, known)}")
            elif inner is not None and (inner != "" or known[key].required):
                kept[key] = inner if place in arguments.verbatim else tidy(inner, known[key].type, place)
        if missing := [each for name, each in known.items() if each.required and name not in kept]:
            raise violation(path or "arguments", _missing(missing), " ".join(warnings))
        return kept

    try:
        parsed = msgspec.convert(tidy(given, _shape_of(arguments), ""), arguments, strict=False)
    except msgspec.ValidationError as error:
        problem, place = problem_and_place(error)
        if "matching regex" in str(error):
            problem = "Expected text that is not blank, and for a name or an id, plain and on one line"
        raise violation(clip(place, 200) or "arguments", clip(problem, 500), " ".join(warnings)) from None
    return parsed, {key: value[:50] for key, value in (("dropped", dropped), ("warnings", warnings)) if value}


def _chosen(value: Json, shape: types.LiteralType, place: str, more: str) -> Json:
    """A choice may differ in its case, and have `_` for `-`."""
    plain = value.strip().lower().replace("_", "-") if isinstance(value, str) else None
    if plain not in shape.values:
        raise violation(place, f"{clip(repr(value), 100)} is not one of the choices: {_choices(shape)}", more)
    return plain


def _missing(fields: list[types.Field]) -> str:
    names = ", ".join(
        f"`{each.encode_name}`"
        + (f" (one of {_choices(shape)})" if isinstance(shape := _bare(each.type), types.LiteralType) else "")
        for each in fields
    )
    return f"The fields {names} are missing" if fields[1:] else f"The field {names} is missing"


def _choices(shape: types.LiteralType) -> str:
    return ", ".join(map(str, shape.values))


def violation(place: str, problem: str, more: str = "") -> Refused:
    hint = f"Nothing was changed. Correct that field and call again. {more}".strip()
    return Refused("SCHEMA_VIOLATION", f"{place}: {problem}.", hint, path=place)


@cache
def _shape_of(arguments: type[Arguments]) -> types.Type:
    return types.type_info(arguments)


def _bare(shape: types.Type) -> types.Type:
    while isinstance(shape, types.Metadata | types.UnionType):
        shape = shape.type if isinstance(shape, types.Metadata) else shape.types[0]
    return shape


def unpacked(text: str) -> Json:
    """Decode a list or an object that a model sent as JSON text. Other text is unchanged."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text
