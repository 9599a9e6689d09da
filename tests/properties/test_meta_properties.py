"""`meta` as we read it from literals, against QuickJS's own evaluation."""

import json

import pytest
import quickjs
from hypothesis import given
from hypothesis import strategies as st
from seeded import seeded

from callboard.protocol.values import well_formed
from callboard.sandbox.lint.javascript import inspect

PIECES = [
    *"a é😀$}/\t\u2028",
    *(f"\\{escaped}" for escaped in ["n", "r", "t", "b", "f", "v", "0", "q", "\\", "'", '"', "`", "😀"]),
    *(f"\\{line_end}" for line_end in ["\n", "\r\n", "\r", "\u2028", "\u2029"]),
    *[r"\x41", r"\u00e9", r"\u{1F600}", r"\u{0000041}", r"\ud83d", r"\ude00", r"\${"],
]


def quoted(quote, *more):
    return st.lists(st.sampled_from([*PIECES, *more]), max_size=4).map(lambda s: quote + "".join(s) + quote)


STRINGS = st.recursive(
    quoted("'", '"') | quoted('"', "'") | quoted("`", "\n", "\r\n", "\r"),
    lambda inner: inner.map("({})".format) | st.tuples(inner, inner).map(" /* and */ + ".join),
    max_leaves=3,
)
ABSENT = st.sampled_from(["null", "undefined", "void 0", "(null)"])


def field(name, values):
    escaped = f"\\u{ord(name[0]):04x}{name[1:]}"
    keys = st.sampled_from([name, f"'{name}'", f'"{escaped}"', escaped, f"['{name}']"])
    return st.tuples(keys, values).map(": ".join)


def listed(items, brackets):
    return st.lists(items, max_size=4).map(lambda s: brackets[0] + ", // next\n".join(s) + brackets[1])


PHASES = listed(STRINGS | field("title", STRINGS).map("{{ {} }}".format), "[]")
OBJECTS = listed(
    field("name", STRINGS | ABSENT)
    | field("description", STRINGS | ABSENT)
    | field("phases", PHASES | ABSENT)
    | field("other", STRINGS),
    "{}",
)


def agree(literal):
    meta = json.loads(quickjs.Context().eval(f"'use strict'; JSON.stringify({literal})"))
    source = inspect(f"export const meta = {literal}\nreturn 1", "file.js").source
    titles = [each if isinstance(each, str) else each["title"] for each in meta.get("phases") or ()]
    assert source.name == (well_formed(meta.get("name") or "").strip() or "file")
    assert source.description == (meta.get("description") and well_formed(meta["description"]))
    assert list(source.phases) == [well_formed(each) for each in titles]


@seeded(50)
@given(OBJECTS, st.sampled_from(["{}", "({})", "Object.freeze({})"]))
def test_meta_is_read_as_quickjs_evaluates_it(literal, wrapping):
    agree(wrapping.format(literal))


@pytest.mark.parametrize(
    "literal",
    [
        "{name: 'a\\\u2028b\\\u2029c\\\rd', description: `a\rb`}",
        "{name: 'a', description: 'old', description: null}",
        r"{\u006eame: 'a', ['description']: 'b'}",
    ],
)
def test_rare_spellings_are_read_as_quickjs_evaluates_them(literal):
    agree(literal)


@seeded(40)
@given(st.lists(st.sampled_from([*"{}[](),:'`+\\\n", "name", "phases", "...", "'a'", "Object.freeze", "${"])))
def test_any_text_for_meta_gives_a_source_or_an_error(tokens):
    inspection = inspect(f"export const meta = {''.join(tokens)}", "file.js")
    assert inspection.source or any(each.severity == "error" for each in inspection.findings)
