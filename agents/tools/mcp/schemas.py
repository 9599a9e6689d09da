"""Adapts an MCP tool's input schema to what model providers accept."""

import re
from dataclasses import dataclass
from typing import cast
from urllib.parse import unquote

from ....protocol.base import Json
from ....protocol.values import as_text, clip

_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_CHOICES = ("anyOf", "oneOf")
_REFUSED_AT_TOP = ("$ref", "allOf", *_CHOICES, "not", "enum", "const", "if", "then", "else", "$schema")
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LISTS = ("allOf", *_CHOICES, "prefixItems")
_SINGLES = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_MAX_BRANCHES = 1000


class UnusableSchemaError(Exception):
    pass


@dataclass(frozen=True)
class AdaptedSchema:
    parameters: Json
    note: str
    """For the tool's description: the rule that the schema no longer states."""
    original_keys: dict[str, str]
    """Maps each renamed key, as a model sees it, to the server's key."""

    def restore(self, value: Json) -> Json:
        """Rename the keys of a call's arguments back to those that the server knows."""
        if isinstance(value, list):
            return [self.restore(item) for item in cast("list[Json]", value)]
        if isinstance(value, dict) and self.original_keys:
            items = cast("dict[str, Json]", value).items()
            return {self.original_keys.get(key, key): self.restore(item) for key, item in items}
        return cast("Json", value)


def adapt(schema: dict[str, Json]) -> AdaptedSchema:
    """The result may accept more than `schema` does: the server still checks each call."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    try:
        adapter = _Adapter(schema)
        top = adapter.flatten(adapter.root)
        top = {key: value for key, value in top.items() if key not in _REFUSED_AT_TOP} | {"type": "object"}
        for reference in adapter.references:
            _resolve(top, reference)
        Draft202012Validator.check_schema(top, format_checker=FormatChecker(()))
    except SchemaError as error:
        raise UnusableSchemaError(f"{clip(error.message, 200)}, at {clip(error.json_path, 100)}") from None
    except (TypeError, AttributeError, RecursionError):
        raise UnusableSchemaError("it is malformed, or refers to itself without end") from None
    return AdaptedSchema(top, " ".join(adapter.notes), {new: old for old, new in adapter.aliases.items()})


class _Adapter:
    def __init__(self, schema: dict[str, Json]) -> None:
        self.aliases: dict[str, str] = {}
        self.references: set[str] = set()
        self.notes: list[str] = []
        self._text = as_text(schema)
        self._branches = 0
        self.root: dict[str, Json] = self._mend(schema)

    def flatten(self, schema: Json) -> dict[str, Json]:
        """Merge all branches into one object schema. A key is required only if all choices require it."""
        self._branches += 1
        if self._branches > _MAX_BRANCHES:
            raise UnusableSchemaError("it has too many alternatives")
        own = cast("dict[str, Json]", schema if isinstance(schema, dict) else {})
        referred = [_resolve(self.root, own["$ref"])] if "$ref" in own else []
        parts = [own, *map(self.flatten, [*referred, *own.get("allOf", ())])]
        required: list[str] = [name for part in parts for name in part.get("required", ())]
        for keyword in _CHOICES:
            if choices := [self.flatten(each) for each in own.get(keyword, ())]:
                needs: list[list[str]] = [each.get("required", []) for each in choices]
                required += [name for name in needs[0] if all(name in each for each in needs)]
                if all(needs) and any(each != needs[0] for each in needs):
                    sets = "; or ".join(dict.fromkeys(" and ".join(each) for each in needs))
                    self.notes.append(f"Give {sets}.")
                parts += choices
        forms: dict[str, list[Json]] = {}
        for part in parts:
            for name, form in part.get("properties", {}).items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
        properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
        return (
            own | {"properties": properties} | ({"required": [*dict.fromkeys(required)]} if required else {})
        )

    def _mend(self, given: Json) -> Json:
        """At every depth: rename keys, give arrays their `items`, and update the forms of older drafts."""
        if not isinstance(given, dict):
            return given
        schema = dict(cast("dict[str, Json]", given))
        if isinstance(schema.get("items"), list):
            schema["prefixItems"] = schema.pop("items")
        for bound in ("Minimum", "Maximum"):
            key = f"exclusive{bound}"
            if isinstance(schema.get(key), bool) and schema.pop(key) and bound.lower() in schema:
                schema[key] = schema.pop(bound.lower())
        kind: Json = schema.get("type")
        if kind == "array" or (isinstance(kind, list) and "array" in kind):
            schema.setdefault("items", {})
        for key, value in list(schema.items()):
            if key in _MAPS:
                rename = self._alias if key == "properties" else str
                schema[key] = {rename(name): self._mend(each) for name, each in value.items()}
            elif key in _LISTS:
                schema[key] = [self._mend(each) for each in value]
            elif key in _SINGLES:
                schema[key] = self._mend(value)
            elif key == "required" and isinstance(value, list):
                schema[key] = [self._alias(name) for name in cast("list[str]", value)]
            elif key == "required":
                del schema[key]
            elif key == "$ref":
                self.references.add(value)
        return schema

    def _alias(self, key: str) -> str:
        if _KEY.fullmatch(key):
            return key
        if key not in self.aliases:
            stem = alias = re.sub(r"[^A-Za-z0-9_.-]", "_", key)[:58] or "_"
            number = 1
            while f'"{alias}"' in self._text or alias in self.aliases.values():
                number += 1
                alias = f"{stem}_{number}"
            self.aliases[key] = alias
        return self.aliases[key]


def _resolve(root: Json, reference: str) -> Json:
    start, *steps = unquote(reference).split("/")
    found: Json = root
    try:
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            found = cast("Json", found[int(name)] if isinstance(found, list) else found[name])
    except (LookupError, ValueError):
        start = None
    if start != "#":
        raise UnusableSchemaError(f"its reference {clip(reference, 100)} cannot be followed")
    return cast("Json", found)
