"""Stores each long text once for a chain of linked runs, however many events and messages hold it.

Such a piece of JSON has a value of its own, under the hash of its bytes. Where it stood, there is its key
between two NUL bytes, which JSON never has.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence

import lmdb
import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import replace

from ..protocol.events import AgentCompleted, CacheHit, StoredEvent, TaskStopped
from ..protocol.provider_keys import hide_keys_in_json
from ..protocol.turns import Entry
from . import codec
from .environment import Tables

LONG_BYTES = 8192
"""A shorter text stays in place: a value of its own would waste much of its last page."""
_ENDS = AgentCompleted, CacheHit, TaskStopped
_MARK = b"\0"
_JSON_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')

Keep = Callable[[bytes], bytes]
"""Stores a piece of JSON, and gives the reference to it."""


def keep(txn: lmdb.Transaction, db: Tables, first_run_id: str, piece: bytes) -> bytes:
    """A `Keep` for the chain that begins with this run. The text is erased with that run's conversations."""
    piece = hide_keys_in_json(piece)
    key = codec.text_key(first_run_id, hashlib.sha256(piece).hexdigest())
    if not txn.put(key, codec.checksummed(piece), overwrite=False, db=db.lines):
        db.pages.touched(len(piece))
    return _MARK + key + _MARK


def batches_of(records: Sequence[StoredEvent], keep: Keep) -> Iterator[Sequence[StoredEvent]]:
    """The events to store as one value each. A long result ends a batch, so that a reader need hold one."""
    start = 0
    for at, record in enumerate(records):
        fact = record.fact
        if isinstance(fact, _ENDS) and (result := fact.result):
            if result.structured is UNSET and len(result.final_text) < LONG_BYTES // 4:
                continue
            text, data = _stored(result.final_text, keep), _stored(result.structured, keep)
            if isinstance(text, Raw) or isinstance(data, Raw):
                fact = replace(fact, result=replace(result, final_text=text, structured=data))
                yield [*records[start:at], replace(record, fact=fact)]
                start = at + 1
    if start < len(records):
        yield records[start:]


def _stored(value: object, keep: Keep) -> object:
    if value is UNSET or len(piece := msgspec.json.encode(value)) < LONG_BYTES:
        return value
    return Raw(keep(piece))


def shortened(entry: Entry, keep: Keep) -> Entry:
    """The message, with references in place of its long strings."""
    if checkpoint := entry.checkpoint:
        return replace(entry, checkpoint=replace(checkpoint, results=_referring(checkpoint.results, keep)))
    return replace(entry, message=_referring(entry.message, keep))


def _referring(message: Raw, keep: Keep) -> Raw:
    if len(message) < LONG_BYTES:
        return message
    return Raw(_JSON_STRING.sub(lambda m: keep(m[0]) if len(m[0]) >= LONG_BYTES else m[0], bytes(message)))


def whole(packed: bytes, txn: lmdb.Transaction, db: Tables, long_texts: bool = True) -> bytes:
    """A value's JSON, with its long texts put back. Without `long_texts`, each is an empty string."""
    parts = bytes(codec.verified(packed)).split(_MARK)
    for at in range(1, len(parts), 2):
        if not long_texts:
            parts[at] = b'""'
        elif (found := txn.get(parts[at], db=db.lines)) is None:
            raise msgspec.DecodeError("a long text is missing")
        else:
            parts[at] = bytes(codec.verified(found))
    text = b"".join(parts)
    db.pages.touched(len(text))
    return text
