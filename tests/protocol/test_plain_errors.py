"""Refusals of bad input are in plain words."""

from typing import Annotated, Literal

import msgspec
import pytest
from msgspec import Meta

from callboard.protocol.errors import plain_problem


@pytest.mark.parametrize(
    ("kind", "given", "words"),
    [
        (Annotated[float, Meta(gt=0)], {"a": 0}, "`a`: Expected a number above 0"),
        (Annotated[float, Meta(le=0.5)], {"a": 1}, "`a`: Expected a number of at most 0.5"),
        (Annotated[int, Meta(ge=1)], {"a": 0}, "`a`: Expected a whole number of at least 1"),
        (int | None, {"a": "9"}, "`a`: Expected a whole number, got text"),
        (str | list[str], {"a": True}, "`a`: Expected text or a list, got true or false"),
        (list[str], {"a": [1.5]}, "`a[0]`: Expected text, got a number"),
        (Annotated[str, Meta(max_length=2)], {"a": "abc"}, "`a`: Expected text of at most 2 characters"),
        (Annotated[list[int], Meta(min_length=1)], {"a": []}, "`a`: Expected a list that is not empty"),
        (Literal["x"], {"a": "int"}, "`a`: 'int' is not one of the choices"),
        (int, {}, "The field `a` is missing"),
        (int, {"a": 1, "str": 2}, "It has an unknown field `str`"),
    ],
)
def test_a_wrong_value_is_described_without_type_names(kind, given, words):
    with pytest.raises(msgspec.ValidationError) as caught:
        msgspec.convert(given, msgspec.defstruct("Form", [("a", kind)], forbid_unknown_fields=True))
    assert plain_problem(caught.value) == words
