"""Rehearsal data. jsonschema's own validator is the judge wherever it can be."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.protocol.errors import Refusal
from callboard.sandbox.schemas.placeholders import placeholder
from callboard.sandbox.schemas.validate import validate_data

STRING = {"type": "string"}
FLAG = {"type": "boolean"}


def record(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def unique(items: object, count: int) -> dict[str, object]:
    return {"type": "array", "items": items, "minItems": count, "uniqueItems": True}


def test_data_is_full_and_says_what_it_is():
    finding = {"properties": {"file": STRING, "line": {"type": ["null", "integer"]}, "real": FLAG}}
    schema = {
        "properties": {
            "findings": {"type": "array", "items": finding},
            "level": {"enum": [None, "low", "high"]},
            "note": {"anyOf": [{"type": "null"}, STRING]},
            "none": {"type": "array", "maxItems": 0},
            "counts": {"type": "object", "additionalProperties": {"type": "number"}},
            "never": False,
        }
    }
    assert placeholder(schema) == {
        "findings": [{"file": "[rehearsal] file", "line": 1, "real": True}],
        "level": "low",
        "note": "[rehearsal] note",
        "none": [],
        "counts": {"rehearsal1": 1},
    }


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"type": "null"},
        {"const": None},
        {"type": "integer", "enum": ["a", 2]},
        {"type": "integer", "exclusiveMinimum": 5, "exclusiveMaximum": 7},
        {"type": "integer", "maximum": -3, "multipleOf": 7},
        {"type": "integer", "minimum": 2, "multipleOf": 1.5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-9},
        {"type": "number", "minimum": 0.123456789, "maximum": 0.123456789},
        {"type": "number", "minimum": 0.065, "maximum": 0.5, "multipleOf": 0.01},
        {"type": "number", "exclusiveMinimum": 1e6, "not": {"type": "integer"}},
        {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True},
        {"type": "string", "maxLength": 0},
        {"type": "string", "minLength": 2, "maxLength": 3},
        {"type": "string", "minLength": 500},
        {"type": "string", "pattern": "^[a-z-]+$", "minLength": 30, "maxLength": 30},
        {"type": "string", "pattern": "^src/", "minLength": 40},
        {"type": "string", "pattern": "^(a|bb|ccc)$", "minLength": 3},
        {"allOf": [{"pattern": "^a"}, {"pattern": "z$"}]},
        unique(STRING, 100),
        unique({"enum": [1, 2, 3]}, 3),
        unique({"type": "string", "pattern": "^[A-Z]\\d$"}, 20),
        unique({"type": "number", "minimum": 0, "maximum": 1}, 8),
        unique(record(a=FLAG, b=FLAG), 4),
        unique(record(id={"type": "integer"}, tags=unique(STRING, 2)), 70),
        {"type": "array", "items": FLAG, "minItems": 500},
        {"prefixItems": [STRING, FLAG], "items": False},
        {"prefixItems": [STRING], "contains": {"const": 7}, "minContains": 2},
        {"type": "array", "items": False},
        {"type": "object", "required": ["undeclared"], "minProperties": 3},
        {"properties": {"a": FLAG, "b": FLAG, "c": FLAG}, "required": ["c"], "maxProperties": 2},
        {"patternProperties": {"^x-\\d$": FLAG}, "additionalProperties": False, "minProperties": 2},
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 2},
        {**record(a=FLAG), "dependentRequired": {"a": ["b"]}},
        {
            "allOf": [record(a={"minimum": 5}), record(a={"multipleOf": 4}, b=FLAG)],
            "unevaluatedProperties": False,
        },
        {"oneOf": [{"type": "integer"}, {"type": "number"}]},
        {
            "type": "object",
            "properties": {"a": FLAG, "b": FLAG},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        {**record(a=FLAG), "if": record(a={"const": True}), "then": record(why=STRING)},
        {"type": "string", "pattern": "^(?=xyz1)....$", "examples": ["xyz1"]},
        record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        {"anyOf": [record(left={"$ref": "#"}, right={"$ref": "#"}), {"type": "number"}]},
    ],
    ids=str,
)
def test_data_fits(schema):
    jsonschema.validate(placeholder(schema), schema)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^[0-9a-f]{40}$",
        r"^CVE-\d{4}-\d{4,}$",
        r"^[^\s:]+\.(?:ts|js):\d+(-\d+)?$",
        r"^(?<word>\p{Lu}\p{Ll}+) \k<word>$",
        r"^\p{Script=Greek}[一-龥]\u{1F600}$",
        r"^(?=.*[A-Z])(?=.*\d)(?!a).{8,}$",
        r"\S",
    ],
)
def test_a_string_matches_its_pattern(pattern):
    schema = {"type": "string", "pattern": pattern}
    assert "value" in validate_data(schema, placeholder(schema))


@pytest.mark.parametrize("form", ["date", "email", "ipv4", "ipv6", "uuid"])
def test_a_string_has_its_format(form):
    values = placeholder(unique({"type": "string", "format": form}, 2))
    assert [jsonschema.FormatChecker().conforms(value, form) for value in values] == [True, True]


def test_recursion_ends_one_level_down():
    node = record(ok=FLAG, children={"type": "array", "items": {"$ref": "#/$defs/node"}})
    schema = {"$ref": "#/$defs/node", "$defs": {"node": node}}
    assert placeholder(schema) == {"ok": True, "children": [{"ok": True, "children": []}]}


def test_types_that_all_refer_to_each_other_give_bounded_data():
    names = [f"t{n}" for n in range(9)]
    types = {name: {"properties": {other: {"$ref": f"#/$defs/{other}"} for other in names}} for name in names}
    assert list(placeholder({"$ref": "#/$defs/t0", "$defs": types})) == names


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (False, "fits at $."),
        (record(a=record(b={"type": "integer", "minimum": 2, "maximum": 1})), "fits at $.a.b."),
        ({"type": "string", "pattern": "^a$", "minLength": 2}, "fits at $."),
        (unique(FLAG, 3), "fits at $."),
        (record(again={"$ref": "#"}), "fits at $.again"),
        ({"type": "array", "minItems": 10**9}, "cannot make up data"),
        ({"type": "array", "minItems": 10**6}, "too much data"),
    ],
)
def test_a_schema_that_nothing_fits_is_refused(schema, words):
    with pytest.raises(Refusal) as refused:
        placeholder(schema)
    assert refused.value.code == "NO_PLACEHOLDER"
    assert words in refused.value.message


SIZES = st.integers(0, 30)
SCHEMAS = st.recursive(
    st.sampled_from([FLAG, STRING, {}, {"type": ["string", "null"]}, {"enum": ["a", 1]}])
    | st.builds(lambda a, b: {"type": "string", "minLength": a, "maxLength": a + b}, SIZES, SIZES)
    | st.builds(
        lambda low, step: {
            "type": "integer",
            "exclusiveMinimum": low,
            "maximum": low + step,
            "multipleOf": step,
        },
        st.integers(-99, 99),
        st.integers(1, 9),
    ),
    lambda inner: (
        st.builds(lambda items, n: {"type": "array", "items": items, "minItems": n}, inner, st.integers(0, 3))
        | st.dictionaries(st.sampled_from("abc"), inner).map(lambda properties: record(**properties))
        | st.lists(inner, min_size=1, max_size=3).map(lambda branches: {"anyOf": branches})
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(SCHEMAS)
def test_data_fits_any_satisfiable_schema_and_is_repeatable(schema):
    value = placeholder(schema)
    jsonschema.Draft202012Validator(schema).validate(value)
    assert placeholder(schema) == value
