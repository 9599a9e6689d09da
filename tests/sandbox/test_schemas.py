"""Checking schemas, and validating values against them."""

import json
import socket

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.limits import MAX_VALUE_BYTES
from callboard.sandbox.schemas.validate import check, compiled, validate, validate_data

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def refusal(schema: object) -> str:
    with pytest.raises(Refusal) as refused:
        check(schema)
    assert refused.value.code == "BAD_SCHEMA"
    return refused.value.message


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("object", "$: must be an object"),
        (None, "$: must be an object"),
        ({"properties": {"a": {"type": "str"}}}, '$.properties.a.type: must be one of ["array"'),
        ({"properties": {"a": "string"}}, "$.properties.a: must be of type object or boolean"),
        ({"properties": {"a": {"required": True}}}, "$.properties.a.required: must be of type array"),
        ({"minimum": float("nan")}, "nan"),
        ({"items": {"pattern": "("}}, "$.items.pattern: "),
        ({"pattern": r"\p{Nope}"}, "$.pattern: "),
        ({"patternProperties": {"[": {}}}, "$.patternProperties: "),
        ({"patternProperties": {r"\p{L}": {}}, "unevaluatedProperties": False}, "Python's syntax"),
        ({"anyOf": [{"$ref": "#/$defs/gone"}]}, '$.anyOf[0]["$ref"]: "#/$defs/gone" leads nowhere'),
        ({"$defs": {"unused": {"$ref": "#gone"}}}, "leads nowhere"),
        ({"$ref": "#/allOf/x", "allOf": [{}]}, "leads nowhere"),
        ({"$ref": "#/required", "required": []}, "is not a schema"),
        ({"$ref": "#/parts/a", "parts": {"a": {"type": 1}}}, "is not a schema"),
        ({"$ref": "#/parts/a", "parts": {"a": {"pattern": "("}}}, "$.parts.a.pattern"),
        ({"$ref": "#"}, "refers to itself"),
        ({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"not": {"$ref": "#/$defs/a"}}}}, "itself"),
        ({"$id": "urn:a", "items": {"$id": "x://["}}, "not a URI"),
    ],
)
def test_a_bad_schema_is_refused_with_its_place(schema, words):
    assert words in refusal(schema)


def test_nothing_is_fetched(tmp_path):
    file = tmp_path / "schema.json"
    file.write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        for schema in ({"$ref": url}, {"$ref": file.as_uri()}, {"$id": url, "$ref": "other.json"}):
            assert "nothing is fetched" in refusal(schema)
        check({"$schema": url})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": ["string", "null"]}, None, 1),
        ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"$schema": DRAFT_7, "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", 1]),
        ({"properties": {"$ref": {"const": {"$ref": "gone", "pattern": "("}}}}, {}, {"$ref": 1}),
        ({"$ref": "#a", "$defs": {"a": {"$anchor": "a", "type": "null"}}}, None, 1),
        ({"$id": "urn:a", "$ref": "urn:b", "$defs": {"b": {"$id": "urn:b", "type": "null"}}}, None, 1),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": r"^\p{Lu}$"}, [["É"]], [["é"]]),
        ({"pattern": r"^(?<x>\p{L})\_\k<x>$"}, "é_é", "é_a"),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "é"),
        ({"pattern": r"^\d$"}, "1", "1\n"),
        ({"pattern": "^a$"}, "a", "a\0b"),
        ({"pattern": "(?i)^a$"}, "A", "b"),
        (
            {"patternProperties": {r"^\p{L}$": {"const": 1}}, "additionalProperties": False},
            {"é": 1},
            {"1": 1},
        ),
        ({"patternProperties": {r"^\p{L}$": {"const": 1}}}, {"1": 2}, {"é": 2}),
        ({"additionalProperties": {"type": "null"}}, {"a": None}, {"a": 1}),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"uniqueItems": True}, [1, True, [0], [False]], [{"a": 1}, {"a": 1.0}]),
        ({"type": "string", "format": "email"}, "formats are not enforced", 1),
    ],
)
def test_a_schema_is_honoured(schema, good, bad):
    assert validate_data(schema, good) == {"value": good}
    assert "does not fit" in validate_data(schema, bad)["reason"]


def test_a_reason_names_each_place_in_jsons_terms():
    row = {
        "properties": {"level": {"enum": ["low", None]}, "a b": {"maxLength": 1}},
        "required": ["id", "level"],
    }
    schema = {"properties": {"rows": {"items": row}, "ok": {"type": "string"}}, "additionalProperties": False}
    reason = validate_data(schema, {"rows": [{"level": "x", "a b": "long"}], "ok": True, "extra": 1})[
        "reason"
    ]
    assert reason.splitlines() == [
        "The answer does not fit the schema:",
        '- $.rows[0].level: must be one of ["low", null], but is "x"',
        '- $.rows[0]["a b"]: must have at most 1 characters, but has 4',
        '- $.rows[0]: lacks the required property "id"',
        "- $.ok: must be of type string, but is true",
        '- $.extra: is not an allowed property; use only ["rows", "ok"]',
    ]


def test_a_reason_follows_the_closest_alternative():
    cases = [{"type": "object", "properties": {"kind": {"const": kind}}, "required": [kind]} for kind in "ab"]
    schema = {"oneOf": [{"type": "null"}, *cases]}
    assert validate_data(schema, {"kind": "b", "a": 1})["reason"].endswith('lacks the required property "b"')
    assert validate_data(schema, 1)["reason"].endswith("must be of type null or object, but is 1")
    assert validate_data(schema, {"a": 1, "b": 1})["reason"].endswith("fits several")


def test_a_reason_is_bounded():
    reason = validate_data({"items": {"type": "null"}}, ["x" * 1000] * 1000)["reason"]
    assert len(reason) < 1500
    assert reason.endswith("and more")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[NaN]", "JSON cannot express"),
        ("Here: [-Infinity]", "JSON cannot express"),
        ("1e999", "JSON cannot express"),
        ("```json\n" + "[" * 201 + "]" * 201, "200 levels"),
        ("[" + "1" * 5000 + "]", "not valid JSON"),
        (" " * MAX_VALUE_BYTES + "1", "32 MiB"),
    ],
    ids=lambda each: each[:20],
)
def test_a_value_beyond_json_or_the_limits_is_invalid(text, words):
    assert words in validate(True, text)["reason"]


def test_a_lone_surrogate_is_replaced():
    assert validate(True, '["\\ud83d", "\ud83d"]') == {"value": ["\ufffd", "\ufffd"]}


def test_many_unique_objects_are_validated():
    rows = [{"id": n} for n in range(20_000)]
    assert validate({"uniqueItems": True}, json.dumps(rows)) == {"value": rows}


def test_a_schema_is_compiled_once_and_left_unchanged():
    schema = {"$schema": DRAFT_7, "type": "null"}
    assert compiled(schema) is compiled({"$schema": DRAFT_7, "type": "null"})
    assert "$schema" in schema
