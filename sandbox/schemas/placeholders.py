"""Generates placeholder data that fits a JSON Schema, for rehearsals. Runs in a checker process.

It is a generate-and-test search. Each location in the data has a lazy stream of candidates, the most natural
first, and the validator accepts or rejects each, so keywords that are not modelled here are still obeyed.

Schema fakers give random or minimal data. A rehearsal needs the same data every time, with arrays and
optional properties filled in and strings labelled, so that a script's loops and branches do run.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

from ...protocol.base import Json
from ...protocol.errors import BadInput, Refusal
from ...protocol.values import plain_json
from .errors import path_of
from .keywords import identity, is_additional
from .placeholder_scalars import numbers, size_range, strings, values_of
from .regex import examples, matcher
from .validate import REFERENCES, Compiled, Subschema, compiled

_MAX_MISSES = 120
"""Candidates in a row that may fail before their series is given up."""
_VARIANTS = 64
_MAX_FILLED = 3000
"""After this many locations, only what the schema requires is filled in."""
_MAX_FILLED_RECURSIVE = 200
"""The same below the top levels of a recursive schema, whose types can nest in countless orders."""
_MAX_TRIES = 40_000

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_HINTS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties", "minProperties"),
    "array": ("items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}

_Series: TypeAlias = Iterator[Iterable[Json]]
"""Sequences of candidates, one for each way of making a value. A sequence may be endless."""


class _Location(NamedTuple):
    """A location in the data, such as `$.findings[0].file`."""

    path: tuple[str | int, ...] = ()
    above: tuple[Hashable, ...] = ()
    """The schemas of the enclosing locations. A repeat among them means recursion."""
    lean: bool = False
    """Whether to fill in only what the schema requires."""

    def at(self, step: str | int) -> "_Location":
        return self._replace(path=(*self.path, step))


class _GaveUp(Exception):
    pass


def placeholder(schema: Json) -> Json:
    search = _Search(compiled(schema))
    try:
        for value in search.values([search.schema.root], _Location()):
            return plain_json(value, "The data")
        problem = f"nothing that was tried fits at {path_of(search.stuck_at or ())}"
    except (_GaveUp, BadInput, RecursionError, OverflowError):
        problem = "it asks for too much data, or is too intricate"
    remedy = "Check that some value can meet it, or give an `examples` list there."
    raise Refusal("NO_PLACEHOLDER", f"A rehearsal cannot make up data for this schema: {problem}. {remedy}")


class _Search:
    def __init__(self, schema: Compiled) -> None:
        self.schema = schema
        self.stuck_at: tuple[str | int, ...] | None = None
        self._places = 0
        self._tries = 0
        self._recursive = False

    def values(self, parts: list[Subschema], location: _Location) -> Iterator[Json]:
        """Distinct values that fit all of `parts`."""
        self._places += 1
        visits = location.above.count(_key(parts)) if parts else 0
        if visits > 1:
            return
        self._recursive |= visits > 0
        rich = _MAX_FILLED_RECURSIVE if self._recursive and len(location.path) > 2 else _MAX_FILLED
        lean = location.lean or visits > 0 or self._places > rich
        location = _Location(location.path, (*location.above, _key(parts)), lean)
        seen: set[Hashable] = set()
        for series in self._series(parts, location):
            misses = 0
            for value in series:
                self._spend(1)
                key = identity(value)
                if key not in seen and all(self.schema.fits(value, part) for part in parts):
                    seen.add(key)
                    misses = 0
                    self.stuck_at = None
                    yield value
                elif (misses := misses + 1) > _MAX_MISSES:
                    break
        if not seen and self.stuck_at is None:
            self.stuck_at = location.path

    def _spend(self, tries: int) -> None:
        self._tries += tries
        if self._tries > _MAX_TRIES:
            raise _GaveUp

    def _series(self, parts: list[Subschema], location: _Location) -> _Series:
        nullable = False
        for flat in self._flatten(parts, []):
            self._spend(1)
            schemas = [part.schema for part in flat]
            listed = [[value] for value in values_of(schemas, "const")] or values_of(schemas, "enum")
            types = _types(schemas)
            nullable |= "null" in types
            if listed:
                yield (value for value in listed[0] if value is not None)
                continue
            for kind in types:
                yield from self._of_type(kind, flat, location)
            yield from values_of(schemas, "examples")
            yield values_of(schemas, "default")
        if nullable:
            yield [None]

    def _of_type(self, kind: str, flat: list[Subschema], location: _Location) -> _Series:
        schemas = [part.schema for part in flat]
        if kind == "string":
            yield from strings(
                schemas, next((step for step in location.path[::-1] if isinstance(step, str)), "")
            )
        elif kind in ("number", "integer"):
            yield from numbers(schemas, whole=kind == "integer")
        elif kind == "boolean":
            yield [True, False]
        elif kind == "object":
            yield from self._objects(flat, location)
        elif kind == "array":
            yield from self._arrays(flat, location)

    def _flatten(self, pending: list[Subschema], flat: list[Subschema]) -> Iterator[list[Subschema]]:
        """Follow references and `allOf`, giving one list of schemas for each choice among alternatives."""
        if not pending:
            yield flat
            return
        part, *rest = pending
        schema = part.schema
        if isinstance(schema, bool) or any(schema is each.schema for each in flat):
            if schema is not False:
                yield from self._flatten(rest, flat)
            return
        targets = [part.resolver.lookup(schema[keyword]) for keyword in REFERENCES if keyword in schema]
        certain = [Subschema(target.contents, target.resolver) for target in targets]
        certain += [self.schema.below(part, each) for each in schema.get("allOf", ())]
        choices = [
            [[each] for each in schema[keyword]] for keyword in ("anyOf", "oneOf") if keyword in schema
        ]
        if "if" in schema:
            choices.append([[schema["if"], schema.get("then", True)], [schema.get("else", True)]])
        for keyword in ("dependentSchemas", "dependencies"):
            rules = schema.get(keyword, {}).values()
            choices += [[[rule], []] for rule in rules if not isinstance(rule, list | str)]
        for choice in itertools.product(*choices):
            chosen = [self.schema.below(part, each) for branch in choice for each in branch]
            yield from self._flatten([*certain, *chosen, *rest], [*flat, part])

    def _objects(self, flat: list[Subschema], location: _Location) -> _Series:
        schemas = [part.schema for part in flat]
        least, most = size_range(schemas, "Properties")
        required = [name for names in values_of(schemas, "required") for name in _name_list(names)]
        declared = [name for names in values_of(schemas, "properties") for name in names]
        for rules in values_of(schemas, "dependentRequired") + values_of(schemas, "dependencies"):
            for name, needs in rules.items():
                (required if name in required else declared).extend(_name_list(needs))
        members: dict[str, _CachedStream] = {}

        def include(name: str) -> bool:
            parts = self._property(flat, name)
            if name not in required and parts and _key(parts) in location.above:
                self._recursive = True
            else:
                stream = _CachedStream(self.values(parts, location.at(name)))
                if stream.has(0):
                    members[name] = stream
            return name in members

        for name in dict.fromkeys(declared + required):
            if (name in required or not location.lean or least) and not include(name) and name in required:
                return
        # A map declares no properties, but should not be empty either.
        is_map = any(values_of(schemas, "patternProperties") + values_of(schemas, "additionalProperties"))
        wanted = max(least, int(is_map and not location.lean and not declared))
        self._spend(wanted)
        for name in itertools.islice(self._names(flat), wanted + _VARIANTS):
            if len(members) >= wanted:
                break
            if name not in members:
                include(name)

        optional = [name for name in members if name not in required]
        subsets = itertools.chain(
            [optional[: max(most - len(members) + len(optional), 0)]],
            (optional[:index] + optional[index + 1 :] for index in range(min(len(optional), 8))),
            ([name] for name in optional[:8]),
            [[]],
        )
        for subset in dict.fromkeys(map(frozenset, subsets)):
            names = [name for name in members if name in required or name in subset]
            rows = _combinations([members[name] for name in names])
            yield (dict(zip(names, row, strict=True)) for row in rows)

    def _property(self, flat: list[Subschema], name: str) -> list[Subschema]:
        parts: list[Subschema] = []
        for part in flat:
            schema = part.schema
            rules = [rule for key, rule in schema.get("patternProperties", {}).items() if matcher(key)(name)]
            if name in schema.get("properties", ()):
                rules.append(schema["properties"][name])
            if "additionalProperties" in schema and is_additional(name, schema):
                rules.append(schema["additionalProperties"])
            parts += [self.schema.below(part, rule) for rule in rules]
        return parts

    def _names(self, flat: list[Subschema]) -> Iterator[str]:
        """Names for properties that the schema does not declare."""
        rules = [
            self.schema.below(part, rule)
            for part in flat
            for rule in values_of([part.schema], "propertyNames")
        ]
        if rules:
            yield from self.values([*rules, Subschema({"type": "string"}, rules[0].resolver)], _Location())
        for patterns in values_of([part.schema for part in flat], "patternProperties"):
            for pattern in patterns:
                yield from itertools.islice(examples(pattern, 1), _VARIANTS // 4)
        yield from (f"rehearsal{n}" for n in itertools.count(1))

    def _arrays(self, flat: list[Subschema], location: _Location) -> _Series:
        schemas = [part.schema for part in flat]
        least, most = size_range(schemas, "Items")
        prefix = max((len(_layout(schema)[0]) for schema in schemas), default=0)
        contained = [
            self.schema.below(part, part.schema["contains"])
            for part in flat
            if "contains" in part.schema
            for _ in range(min(int(part.schema.get("minContains", 1)), _MAX_TRIES))
        ]
        if least > most:
            return
        self._spend(least)
        ideal = min(max(least, len(contained), 0 if location.lean else max(prefix, 1)), most)
        longer = range(ideal + 1, min(max(ideal, prefix) + max(len(contained), 2), most) + 1)
        for length in (ideal, *range(ideal - 1, max(least - 1, ideal - 8), -1), *longer):
            # What `contains` asks for goes last, clear of a prefix.
            extras = [list[Subschema]()] * (length - len(contained)) + [[part] for part in contained[:length]]
            places = [self._item(flat, index) + extra for index, extra in enumerate(extras)]
            yield self._rows(places, location, unique=any(values_of(schemas, "uniqueItems")))

    def _item(self, flat: list[Subschema], index: int) -> list[Subschema]:
        parts: list[Subschema] = []
        for part in flat:
            prefix, rest = _layout(part.schema)
            rule = prefix[index] if index < len(prefix) else rest
            if rule is not True:
                parts.append(self.schema.below(part, rule))
        return parts

    def _rows(self, places: list[list[Subschema]], location: _Location, unique: bool) -> Iterator[list[Json]]:
        streams: dict[Hashable, _CachedStream] = {}
        for index, parts in enumerate(places):
            if _key(parts) not in streams:
                streams[_key(parts)] = _CachedStream(self.values(parts, location.at(index)))
        columns = [streams[_key(parts)] for parts in places]
        if not all(stream.has(0) for stream in columns):
            return
        if unique:
            yield _distinct(columns)
        yield from _combinations(columns)


class _CachedStream:
    """A stream of values that can be read more than once."""

    def __init__(self, stream: Iterator[Json]) -> None:
        self._stream = stream
        self.values: list[Json] = []

    def has(self, index: int) -> bool:
        self.values += itertools.islice(self._stream, max(index + 1 - len(self.values), 0))
        return index < len(self.values)


def _combinations(streams: Sequence[_CachedStream]) -> Iterator[list[Json]]:
    """One value from each stream: the first of each, then rows in which all move on together, then any."""
    yield [stream.values[0] for stream in streams]
    for index in range(1, _VARIANTS):
        if not [stream for stream in streams if stream.has(index)]:
            break
        yield [stream.values[index % len(stream.values)] for stream in streams]
    yield from map(list, itertools.product(*(stream.values[:_VARIANTS] for stream in streams)))


def _distinct(streams: Sequence[_CachedStream]) -> list[Json]:
    """A value from each stream, all different if that can be. The row is short if it cannot."""
    row: dict[Hashable, Json] = {}
    cursors = dict.fromkeys(streams, 0)
    for stream in streams:
        while stream.has(cursors[stream]):
            value = stream.values[cursors[stream]]
            cursors[stream] += 1
            if identity(value) not in row:
                row[identity(value)] = value
                break
    return list(row.values())


def _key(parts: list[Subschema]) -> Hashable:
    return tuple(id(part.schema) for part in parts)


def _name_list(rule: Json) -> list[str]:
    """Older drafts allow a flag or a schema in some places that take a list of names."""
    return cast("list[str]", rule) if isinstance(rule, list) else []


def _layout(schema: Json) -> tuple[Sequence[Json], Json]:
    """The schemas of an array's first items, and that of the rest."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems", True)
    return schema.get("prefixItems", ()), schema.get("items", True)


def _types(schemas: list[Json]) -> list[str]:
    """The types that all the schemas allow, the likeliest first."""
    lists: list[list[str]] = [
        [rule] if isinstance(rule, str) else rule for rule in values_of(schemas, "type")
    ]
    hinted = [kind for kind, keywords in _HINTS.items() if any(values_of(schemas, each) for each in keywords)]
    order = [kind for kinds in lists for kind in kinds if kind in _TYPES] or [*hinted, *_TYPES]
    return [
        kind
        for kind in dict.fromkeys(order)
        if all(kind in kinds or (kind == "integer" and "number" in kinds) for kinds in lists)
    ]
