"""Filling a store quickly: one real run, then copies of it under new ids, through the store's own writer."""

import uuid
from pathlib import Path

import msgspec
from sampling import HERE
from workloads import result_of

from callboard import Runtime
from callboard.protocol.events import StoredEvent
from callboard.protocol.launch import Launch
from callboard.protocol.messages import Append
from callboard.protocol.settings import Settings
from callboard.protocol.views.snapshot import Snapshot
from callboard.storage.reader import Reader
from callboard.storage.writer import Writer

_A_COMMIT = 1000


def fill(workspace: Path, count: int) -> None:
    root = workspace / ".callboard"
    agents = {"work": lambda task: result_of(task.prompt)}
    with Runtime(root, workspace, agents=agents, default_agent="work") as runtime:
        id = runtime.start(HERE / "fanout.js", args={"tasks": 3}).wait().run_id
    reader = Reader(root)
    original = msgspec.json.encode((reader.brief(id), reader.launch(id), list(reader.records(id))))
    decoder = msgspec.json.Decoder(tuple[Snapshot, Launch, tuple[StoredEvent, ...]])

    def copy() -> Append:
        row, launch, records = decoder.decode(original.replace(id.encode(), f"run-{uuid.uuid4()}".encode()))
        # Only the Journal replies, and this goes past it.
        return Append(records=records, lines=(), row=row, reply_to=None, launch=launch)

    writer = Writer(root, Settings().max_store_mb)
    try:
        for stored in range(1, count, _A_COMMIT):
            writer.commit([copy() for _ in range(min(_A_COMMIT, count - stored))])
    finally:
        writer.close()
    if reader.count() != count:
        raise SystemExit(f"The store has {reader.count()} runs, not {count}.")
