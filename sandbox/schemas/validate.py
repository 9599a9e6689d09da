"""Check JSON Schemas, and validate answers against them. Runs in a checker process, and fetches nothing."""

import functools
import graphlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from ...protocol.base import Json
from ...protocol.errors import BadInput, Refusal
from ...protocol.values import parse_json, plain_json, refuse_oversize
from .errors import causes, describe, is_wrong_type, path_of, show
from .keywords import mended
from .regex import matcher
from .reply_json import candidates

MAX_ERRORS = 6
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

_ANSWER = "The answer"
_DRAFTS: dict[str, Any] = {
    "draft-03": jsonschema.Draft3Validator,
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "2019-09": jsonschema.Draft201909Validator,
    "2020-12": jsonschema.Draft202012Validator,
}
# Keywords whose subschemas apply to the same value, and so can loop; then all the others.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_BELOW = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "$defs", "definitions"),
)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


class Subschema(NamedTuple):
    """A subschema, with the resolver for the references in it."""

    schema: Json
    resolver: Any


class Compiled:
    """A schema that has passed every check."""

    def __init__(self, schema: Json) -> None:
        if not isinstance(schema, dict | bool):
            raise _bad(f"$: must be an object such as {{ type: 'object' }}, but is {show(schema)}")
        schema = cast("Json", schema)
        self.draft = _draft_of(schema)
        self._specification: Any = referencing.jsonschema.specification_with(
            self.draft.META_SCHEMA["$schema"]
        )
        # An empty registry has no way to retrieve anything.
        registry: Any = referencing.Registry[Any]()
        self.root = Subschema(
            schema, registry.resolver_with_root(self._specification.create_resource(schema))
        )
        _Audit(self).run()
        self.validator: Any = mended(self.draft)(schema, registry=registry)

    def below(self, part: Subschema, schema: Json) -> Subschema:
        if isinstance(schema, bool):
            return Subschema(schema, part.resolver)
        return Subschema(schema, part.resolver.in_subresource(self._specification.create_resource(schema)))

    def fits(self, value: Json, part: Subschema) -> bool:
        return next(self.validator.descend(value, part.schema, resolver=part.resolver), None) is None


def compiled(schema: Json) -> Compiled:
    return _compile(json.dumps(schema))


@functools.lru_cache(maxsize=128)
def _compile(text: str) -> Compiled:
    try:
        return Compiled(parse_json(text, "The schema"))
    except BadInput as error:
        raise Refusal("BAD_SCHEMA", error.message) from None
    except ValueError as error:
        raise Refusal("BAD_SCHEMA", f"The schema holds an $id that is not a URI: {error}.") from None
    except RecursionError:
        raise Refusal("BAD_SCHEMA", "The schema is nested too deeply.") from None


def check(schema: Json) -> None:
    compiled(schema)


def validate_data(schema: Json, data: Json) -> dict[str, Json]:
    """Give `{value}`, or `{reason}` with the `faults` that it lists, if any."""
    validator = compiled(schema).validator
    try:
        value = plain_json(data, _ANSWER)
        errors = _errors(validator, value)
    except BadInput as error:
        return {"reason": error.message}
    return {"reason": _reason(errors), "faults": _faults(errors)} if errors else {"value": value}


def validate(schema: Json, text: str) -> dict[str, Json]:
    """Give `{value}` for the likeliest JSON in `text` that fits, or else `{reason}`."""
    validator = compiled(schema).validator
    try:
        refuse_oversize(len(text), _ANSWER)
        return validate_data(schema, parse_json(text, _ANSWER))
    except BadInput as error:
        if error.code != "BAD_JSON":
            return {"reason": error.message}
    reasons: list[tuple[bool, str]] = []
    for candidate in candidates(text):
        try:
            value = parse_json(candidate, _ANSWER)
            errors = _errors(validator, value)
        except BadInput as error:
            reasons.append((False, error.message))
            continue
        if not errors:
            return {"value": value}
        reasons.append((is_wrong_type(errors[0]), _reason(errors)))
    # A value of quite another type is less likely to be what the model meant as its answer.
    nothing = (True, "The answer holds no complete JSON value. Reply with one value that fits the schema.")
    return {"reason": min(reasons, key=lambda each: each[0], default=nothing)[1]}


def _errors(validator: Any, value: Json) -> list[Any]:
    try:
        return list(itertools.islice(validator.iter_errors(value), 10 * MAX_ERRORS))
    except RecursionError:
        raise BadInput("VALUE_TOO_DEEP", f"{_ANSWER} is nested too deeply to be validated.") from None


def _reason(errors: list[Any]) -> str:
    return f"{_ANSWER} does not fit the schema:\n{_faults(errors)}"


def _faults(errors: list[Any]) -> str:
    lines = list(dict.fromkeys(describe(cause) for error in errors for cause in causes(error)))
    more = ["- and more"] if len(lines) > MAX_ERRORS else []
    return "\n".join([*(f"- {line}" for line in lines[:MAX_ERRORS]), *more])


def _bad(problem: str) -> Refusal:
    return Refusal("BAD_SCHEMA", f"The schema is not valid at {problem}.")


def _declared_draft(schema: Json) -> Any:
    uri = "" if isinstance(schema, bool) else str(schema.get("$schema"))
    return next((draft for name, draft in _DRAFTS.items() if name in uri), None)


def _draft_of(schema: Json) -> Any:
    """The draft that the schema names, or else the newest. Refuses a schema that breaks its draft's rules."""
    declared = _declared_draft(schema)
    # 2019-09 is the last draft to allow a list in `items`, which many still write for a tuple.
    drafts = [declared] if declared else [_DRAFTS["2020-12"], _DRAFTS["2019-09"]]
    problem = None
    for draft in drafts:
        if (problem := _breach(draft, schema)) is None:
            return draft
    raise _bad(f"{problem}")


def _breach(draft: Any, schema: Json) -> str | None:
    error = next(draft(draft.META_SCHEMA).iter_errors(schema), None)
    return None if error is None else describe(causes(error)[0])


class _Audit:
    """Finds what a metaschema cannot: references that lead nowhere or round in a loop, and bad patterns."""

    def __init__(self, schema: Compiled) -> None:
        self._schema = schema
        self._places = dict(_places(schema.root.schema))
        self._same_value: dict[int, list[int]] = {}
        self._key_patterns: list[tuple[str, Json]] = []
        self._has_unevaluated = False

    def run(self) -> None:
        referring = self._walk(self._schema.root)
        while referring:
            part, keyword = referring.pop()
            target = self._follow(part, keyword)
            self._same_value[id(part.schema)].append(id(target.schema))
            referring += self._walk(target)
        try:
            graphlib.TopologicalSorter(self._same_value).prepare()
        except graphlib.CycleError as error:
            place = path_of(self._places[error.args[1][0]])
            raise _bad(f"{place}: it refers to itself without going into a property or an item") from None
        for pattern, schema in self._key_patterns if self._has_unevaluated else ():
            try:
                re.compile(pattern)
            except re.error as error:
                problem = f"beside unevaluatedProperties, {show(pattern)} must be in Python's syntax: {error}"
                raise self._refusal(schema, "patternProperties", problem) from None

    def _walk(self, start: Subschema) -> list[tuple[Subschema, str]]:
        """Check every subschema not seen yet, and give the references in them."""
        referring: list[tuple[Subschema, str]] = []
        stack = [start]
        while stack:
            part = stack.pop()
            schema = part.schema
            if isinstance(schema, bool) or id(schema) in self._same_value:
                continue
            # On meeting `$schema`, jsonschema would go back to its own, unmended validator.
            if _declared_draft(schema) in (None, self._schema.draft):
                schema.pop("$schema", None)
            self._check_patterns(schema)
            self._same_value[id(schema)] = [id(each) for each in _subschemas(schema, _IN_PLACE)]
            referring += [(part, keyword) for keyword in REFERENCES if keyword in schema]
            stack += [self._schema.below(part, each) for each in _subschemas(schema, _IN_PLACE + _BELOW)]
        return referring

    def _check_patterns(self, schema: Json) -> None:
        keys = [("patternProperties", pattern) for pattern in schema.get("patternProperties", ())]
        self._key_patterns += [(pattern, schema) for _, pattern in keys]
        self._has_unevaluated |= "unevaluatedProperties" in schema
        for keyword, pattern in [("pattern", schema.get("pattern", "")), *keys]:
            try:
                matcher(pattern)
            except ValueError as error:
                problem = f"{show(pattern)} is not a regular expression: {error}"
                raise self._refusal(schema, keyword, problem) from None

    def _follow(self, part: Subschema, keyword: str) -> Subschema:
        reference = part.schema[keyword]
        try:
            found = part.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
            local = str(reference).startswith("#")
            problem = "leads nowhere" if local else "is outside the schema, and nothing is fetched"
            remedy = 'Define it under $defs and refer to it as "#/$defs/NAME"'
            raise self._refusal(part.schema, keyword, f"{show(reference, 200)} {problem}. {remedy}") from None
        # The metaschema has not seen a target that lies under an unknown keyword.
        if id(found.contents) not in self._same_value and (
            breach := _breach(self._schema.draft, found.contents)
        ):
            raise self._refusal(part.schema, keyword, f"{show(reference)} is not a schema ({breach})")
        return Subschema(found.contents, found.resolver)

    def _refusal(self, schema: Json, keyword: str, problem: str) -> Refusal:
        return _bad(f"{path_of([*self._places[id(schema)], keyword])}: {problem}")


def _subschemas(schema: Json, keywords: tuple[str, ...]) -> Iterator[Json]:
    for keyword in keywords:
        held: object = schema.get(keyword)
        if isinstance(held, dict):
            held = list(schema[keyword].values()) if keyword in _BY_NAME else [schema[keyword]]
        if isinstance(held, list):
            yield from (cast("Json", each) for each in cast("list[object]", held) if isinstance(each, dict))


def _places(document: Json) -> Iterator[tuple[int, tuple[str | int, ...]]]:
    """The path of every object in a document, by its `id`."""
    stack: list[tuple[Json, tuple[str | int, ...]]] = [(document, ())]
    while stack:
        value, path = stack.pop()
        if isinstance(value, dict):
            members = cast("dict[str, Json]", value)
            yield id(members), path
            stack += [(each, (*path, key)) for key, each in members.items()]
        elif isinstance(value, list):
            stack += [(each, (*path, index)) for index, each in enumerate(cast("list[Json]", value))]
