"""Finding the JSON in a model's reply."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.sandbox.schemas.reply_json import candidates
from callboard.sandbox.schemas.validate import validate

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
WRAPPINGS = [
    "@",
    "\ufeff @\r\n",
    "```json\n@\n```",
    "```\r\n@\r\n```",
    "```json @```",
    "```json\n@",
    "@\n```",
    "Here it is:\n\n````JSON\n@\n````\nSee [1], {name} and `a[0]`.",
    "Sure :-[ here it is:\n@\nDone.",
    '<think>Perhaps {"n": 9}, or {"n": "</think>\n@',
    'Perhaps {"n": 9}, or {"n": "\n</think>\n@',
    '```json\n{"n": 9}\n```\nOr rather:\n```json\n@\n```\nNot {"n": 8}.',
]


@pytest.mark.parametrize(
    "text",
    [
        *WRAPPINGS,
        "The answer is @.",
        "In the range [0, 5) it's @",
        'Result for "a": @, "as asked".',
        "I use <think> tags: @",
        '```json\n@\n```\nfor the schema\n```json\n{"type": "object"}\n```',
        '```json\n{"n": 9, "cut": [\n```\nAgain:\n```json\n@\n```',
        '```json\n{"n": 9, "cut": "of\n```\nAgain:\n```json\n@\n```',
        '```json\n@\n```\n{"n": 9}',
        '```js\nif (a) { go({"n": 9}) }\n```\n@',
        '@\n<think>Or {"n": 9}',
        "[the docs](a.md) say:\n- [ ] check\n- [x] done\n@",
    ],
)
def test_the_answer_is_found(text):
    assert validate(SCHEMA, text.replace("@", '{"n": 1}')) == {"value": {"n": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I could not do it.",
        '{"items": [{"n": 1}], "n": "one"}',
        '[{"n": 1}]',
        '{"items": [\n{"n": 1}\n, {"n":',
        '```json\n{"items": [\n{"n": 1}\n```',
        '{"a": {"n": 1},}',
        "{'a': '}', 'b': {\"n\": 1}}",
        '{items: [{"n": 1}]}',
        '[oops, {"n": 1}]',
        '[...,\n{"n": 1}',
        '{"a": 1}, "b": {"n": 1}, "c": 2}',
        '{"n": 1}, {"n": 2}',
        '{"text": "as in\n```json\n{"n": 1}\n```\nabove"}',
        '<think>{"n": 1}</think>No.',
        '<think>\n{"n": 1}',
    ],
)
def test_a_fragment_or_a_thought_is_not_the_answer(text):
    assert "reason" in validate(SCHEMA, text)


def test_a_citation_does_not_stand_in_for_a_broken_list():
    schema = {"type": "array"}
    assert "not valid JSON" in validate(schema, "As [1] says, not []:\n[1, 2,")["reason"]
    assert "no complete JSON" in validate(schema, "- [ ] read items[0]")["reason"]
    assert validate(schema, "Nothing found: []") == {"value": []}


def test_the_reason_is_about_the_likeliest_answer():
    assert "$.n: must be of type integer" in validate(SCHEMA, 'It is {"n": "x"}, of\n3\n')["reason"]


@pytest.mark.parametrize(
    "piece",
    [
        "{",
        "[",
        "{a ",
        '{"',
        '"',
        "\\",
        "`",
        "```\n",
        '```a\n["\\"\n```\n',
        "a<think>",
        "[1] ",
        " ",
        "[ ",
        "[0)",
    ],
)
def test_hostile_text_is_scanned_once(piece):
    # Any quadratic step would take this far past the test's time limit.
    assert len(candidates("x\n" + piece * (200_000 // len(piece)))) <= 96


TEXTS = st.lists(st.sampled_from([*'{}[]"\\\n é', "```", "```json", "<think>", "</think>"])).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(VALUES, st.sampled_from(WRAPPINGS), st.sampled_from([None, 2]))
def test_any_value_survives_any_wrapping(value, wrapping, indent):
    text = wrapping.replace("@", json.dumps(value, indent=indent, ensure_ascii=False))
    assert validate(True, text) == {"value": value}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES, st.sampled_from(["", "```json\n", "Here: "]), st.sampled_from([None, 2]))
def test_no_part_of_a_truncated_value_is_accepted(value, opening, indent):
    text = json.dumps({"a": [value, {"n": 1}]}, indent=indent)
    assert all("reason" in validate(True, opening + text[:end]) for end in range(len(text)))
