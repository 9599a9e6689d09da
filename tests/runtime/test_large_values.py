"""Values that are large, or too large. `make stress` measures what they cost."""

import pytest

from callboard import BadInput, connect
from callboard.host.api import client
from callboard.protocol.values import plain_json


def test_a_request_too_long_for_the_socket_is_refused_and_the_host_is_not_called_lost(runtime):
    with pytest.raises(BadInput) as caught:
        connect(runtime.root).start(source=" " * client.MAX_REQUEST_BYTES)
    assert caught.value.code == "VALUE_TOO_LARGE"


def test_a_result_that_is_written_in_pieces_arrives_whole(runtime):
    source = """export const meta = {name: 'long'}
    const items = Array.from({length: 2000}, (_, i) => `é${i}`), long = 'x'.repeat(5000)
    const named = Object.fromEntries(items.map(k => [k, k]))
    return [items, named, {a: undefined, long, b: undefined, c: [long]}]"""
    items, long = [f"é{number}" for number in range(2000)], "x" * 5000
    expected = [items, {key: key for key in items}, {"long": long, "c": [long]}]
    assert runtime.start(source=source).wait().result == expected


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda: [10**5000], "VALUE_NOT_JSON"),
        (lambda: [0] * 100 + [float("nan")], "VALUE_NOT_JSON"),
        (lambda: [object()] * 17_000_000, "VALUE_TOO_LARGE"),
    ],
)
def test_what_json_cannot_carry_is_refused(make, code):
    with pytest.raises(BadInput) as caught:
        plain_json(make(), "It")
    assert caught.value.code == code
