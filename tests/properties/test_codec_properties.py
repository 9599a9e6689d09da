"""Capsules, control messages and stored records: round trips, and clear refusals of damage."""

import json
import socket
from functools import cache
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect as types
from seeded import JSON, TEXT, seeded

from callboard.host.api.client import Client
from callboard.host.api.socket_format import Response, short_address, socket_path
from callboard.host.control.server import ControlServer
from callboard.protocol import control, errors
from callboard.protocol.capsule import read_capsule
from callboard.protocol.errors import BadInput
from callboard.protocol.values import parse_json
from callboard.storage import codec
from callboard.workflows.saving import capsule_bytes
from support.capsules import capsule


@cache
def instances(kind):
    return values_of(types.type_info(kind))


def values_of(kind):
    """A strategy from the declared type, so that a new message or field is covered at once."""
    match kind:
        case types.Metadata():
            return values_of(kind.type)
        case types.StructType():
            fields = {each.name: values_of(each.type) for each in kind.fields}
            required = {each.name: fields.pop(each.name) for each in kind.fields if each.required}
            return st.fixed_dictionaries(required, optional=fields).map(lambda given: kind.cls(**given))
        case types.UnionType():
            return st.one_of([values_of(each) for each in kind.types])
        case types.LiteralType():
            return st.sampled_from(kind.values)
        case types.VarTupleType():
            return st.lists(values_of(kind.item_type), max_size=2).map(tuple)
        case types.ListType():
            return st.lists(values_of(kind.item_type), max_size=2)
        case types.TupleType():
            return st.tuples(*map(values_of, kind.item_types))
        case types.DictType():
            return st.dictionaries(values_of(kind.key_type), values_of(kind.value_type), max_size=2)
    return {
        types.AnyType: JSON,
        types.StrType: TEXT,
        types.IntType: st.integers(0, 2**53),
        types.FloatType: st.floats(0, 1e18),
        types.BoolType: st.booleans(),
        types.NoneType: st.none(),
    }[type(kind)]


def damaged(data, value):
    """`value` with one of its parts replaced or dropped, or with a field added."""
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 7)) == 7:
        return data.draw(JSON)
    value = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    match data.draw(st.integers(0, 7)):
        case 7:
            del value[key]
        case 6 if isinstance(value, dict):
            value[data.draw(TEXT)] = data.draw(JSON)
        case _:
            value[key] = damaged(data, value[key])
    return value


WORDS = TEXT.map("w{}".format)
SCHEMAS = st.recursive(
    st.sampled_from(["string", "number", "integer", "boolean", "json"]).map(lambda kind: {"type": kind}),
    lambda inner: (
        inner.map(lambda items: {"type": "array", "items": items})
        | st.dictionaries(TEXT, inner, max_size=2).map(
            lambda named: {"type": "object", "properties": named, "required": list(named)}
        )
    ),
    max_leaves=3,
)
CAPSULES = st.builds(
    lambda source, manifest, more: capsule(source=source, **manifest) | more,
    WORDS,
    st.fixed_dictionaries(
        {"description": WORDS, "inputSchema": SCHEMAS, "readOnly": st.booleans()},
        optional={"tokenBudget": st.integers(1, 2**53 - 1), "mayUseWorktree": st.booleans()},
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "inputs": st.fixed_dictionaries({"description": WORDS, "examples": st.lists(JSON, max_size=2)}),
            "requires": st.fixed_dictionaries({}, optional={"tools": st.lists(WORDS, max_size=2)}),
        },
    ),
)


def saved_again(fields):
    return json.loads(capsule_bytes(read_capsule(parse_json(json.dumps(fields), "x.json"), "x.json")))


@seeded(25)
@given(CAPSULES)
def test_a_capsule_is_saved_as_it_was_read(fields):
    assert saved_again(fields) == fields


@seeded(40)
@given(CAPSULES, st.data())
def test_a_damaged_capsule_is_refused_by_name_or_kept_whole(fields, data):
    fields = damaged(data, fields)
    try:
        outcome = saved_again(fields)
    except BadInput as error:
        outcome = error.code, error.message[:8]
    assert outcome in (fields, ("BAD_CAPSULE", "x.json: "))


class Host:
    """A real control socket, whose requests are kept and answered with `answer`."""

    answer = None

    def __init__(self, root):
        self.root, self.heard = root, []

    def __call__(self, request):
        self.heard.append(request)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("wire"))
    server = ControlServer(host.root, host)
    yield host
    server.close()


@pytest.mark.parametrize("kind", get_args(control.Request), ids=lambda kind: kind.__name__)
@seeded(4)
@given(data=st.data())
def test_a_request_and_its_result_cross_the_socket_unchanged(wire, kind, data):
    request, wire.answer = data.draw(instances(kind)), data.draw(instances(control.RESULTS[kind]))
    assert Client(wire.root).request(request) == wire.answer
    assert wire.heard.pop() == request


@seeded(15)
@given(st.sampled_from([errors.BadInput, errors.Refusal, errors.StorageError, errors.HostGone]), TEXT)
def test_an_error_crosses_the_socket_with_its_class_and_code(wire, kind, message):
    wire.answer = kind("SOME_CODE", message)
    with pytest.raises(kind) as caught:
        Client(wire.root).request(control.GetActors())
    assert (type(caught.value), caught.value.code, caught.value.message) == (kind, "SOME_CODE", message)


@seeded(40)
@given(instances(control.Request), st.data())
def test_a_damaged_request_is_served_or_refused_but_always_answered(wire, request_, data):
    line = json.dumps(damaged(data, msgspec.json.decode(msgspec.json.encode(request_)))).encode()
    at = data.draw(st.integers(0, len(line)))
    line = line[:at] + data.draw(st.sampled_from([b"", b"\xff", b"\\ud800", b"[" * 5000])) + line[at:]
    wire.answer, wire.heard = "served", []
    with socket.socket(socket.AF_UNIX) as client, short_address(socket_path(wire.root)) as address:
        client.connect(address)
        client.sendall(line + b"\n")
        with client.makefile("rb") as lines:
            response = msgspec.json.decode(lines.readline(), type=Response)
    assert (response.failure and response.failure.code) == (None if wire.heard else "BAD_REQUEST")


@seeded(20)
@given(instances(codec.Row), st.integers(0), st.integers(1, 255))
def test_a_record_is_read_back_whole_and_any_changed_byte_or_cut_is_noticed(row, at, flip):
    packed = codec.pack(row)
    assert codec.unpack(memoryview(packed), codec.Row) == row
    at %= len(packed)
    for broken in (packed[:at], packed[:at] + bytes([packed[at] ^ flip]) + packed[at + 1 :]):
        with pytest.raises(msgspec.DecodeError):
            codec.unpack(broken, codec.Row)


@seeded(20)
@given(st.lists(st.integers(0, 10**8 - 1), max_size=6))
def test_keys_sort_as_their_numbers_do(numbers):
    for key in (lambda n: codec.events_key("run-1", n), lambda n: codec.line_key("run-1", "task-1", n)):
        assert sorted(numbers, key=key) == sorted(numbers)
