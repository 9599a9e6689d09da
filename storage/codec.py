"""Encodes and decodes the store's keys and values. docs/storage.md gives the format."""

import hashlib
import zlib
from typing import TypeVar

import msgspec

from ..protocol.base import Data
from ..protocol.launch import Launch
from ..protocol.provider_keys import hide_keys_in_json
from ..protocol.views.notices import Notice
from ..protocol.views.snapshot import Snapshot

T = TypeVar("T")
NOTICES = b"notice/"


class Row(Data, frozen=True):
    """A run's summary record, updated with each commit, so that listing runs needs no events."""

    snapshot: Snapshot
    host: str
    """The host that last wrote the run. The run is live only while that host holds the root."""
    order: int
    """The run's sequence number in this root, by start time."""
    name: str | None = None
    """The display name that a person gave the run."""


class StoredLocation(Data, frozen=True):
    """Where the data root and the workspace were at launch, for detecting a later move or copy."""

    root: str
    root_id: tuple[int, int] | None
    workspace_id: tuple[int, int] | None
    """Each is a device and an inode, which a folder keeps when it is renamed."""


class Sited(Data, frozen=True):
    """Decodes only the `site` field of a stored launch."""

    site: StoredLocation | None = None


def pack_launch(launch: Launch, site: StoredLocation) -> bytes:
    # API keys are not redacted here: a new launch already is, and an old one must replay unchanged.
    return checksummed(msgspec.json.encode(msgspec.to_builtins(launch) | {"site": site}))


def pack_notice(notice: Notice) -> bytes:
    # It is redacted already, all but its URL, which must stay whole even if it holds a key.
    return checksummed(msgspec.json.encode(notice))


def pack(value: object) -> bytes:
    return checksummed(hide_keys_in_json(msgspec.json.encode(value)))


def checksummed(text: bytes) -> bytes:
    """Prefix the JSON with its CRC-32, since LMDB itself does not notice a changed byte."""
    return zlib.crc32(text).to_bytes(4) + text


def verified(packed: bytes | memoryview) -> memoryview:
    """A value's JSON, if it matches its checksum."""
    text = memoryview(packed)[4:]
    if zlib.crc32(text).to_bytes(4) != packed[:4]:
        raise msgspec.DecodeError("a record does not match its checksum")
    return text


def unpack(packed: bytes | memoryview, kind: type[T]) -> T:
    return msgspec.json.decode(verified(packed), type=kind)


def start_key(key: str) -> bytes:
    return b"key/" + hashlib.sha256(key.encode()).hexdigest().encode()


def notice_key(notice: Notice) -> bytes:
    webhook = hashlib.sha256(notice.url.encode()).hexdigest()
    return NOTICES + f"{notice.time:015}/{notice.run.run_id}/{notice.seq:012}/{webhook}".encode()


def order_key(row: Row) -> bytes:
    return f"{row.order:012}/{row.snapshot.run_id}".encode()


def name_prefix(name: str) -> bytes:
    return b"name/" + hashlib.sha256(name.encode(errors="replace")).hexdigest().encode() + b"/"


def successor_key(run_id: str) -> bytes:
    return f"next/{run_id}".encode()


def events_key(run_id: str, first_seq: int) -> bytes:
    return f"{run_id}/{first_seq:012}".encode()


def text_key(run_id: str, digest: str) -> bytes:
    return f"{run_id}/#/{digest}".encode()


def lines_prefix(run_id: str, task_id: str) -> bytes:
    return f"{run_id}/{task_id}/".encode()


def line_key(run_id: str, task_id: str, index: int) -> bytes:
    return lines_prefix(run_id, task_id) + b"%08d" % index
