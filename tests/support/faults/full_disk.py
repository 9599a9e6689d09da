"""Opens a new root with each amount of room. Run it in a mount namespace of its own, on an empty folder."""

import json
import subprocess
import sys
from pathlib import Path

from callboard.protocol.errors import StorageError
from callboard.storage.reader import Reader
from callboard.storage.writer import Writer

disk = Path(sys.argv[1])


def outcome_of(action):
    try:
        action()
    except StorageError as error:
        return error.code
    return "opened"


def first_start(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", disk], check=True)
    (disk / "other").write_bytes(b"x")
    outcome = outcome_of(lambda: Writer(disk / "root", 100).close())
    assert outcome_of(Reader(disk / "root").runs) in ("opened", "STORE_UNAVAILABLE")
    subprocess.run(["mount", "-o", "remount,size=10m,nr_inodes=100", disk], check=True)
    Writer(disk / "root", 100).close()
    return outcome


by_size = [first_start(f"size={kib}k") for kib in range(4, 164, 4)]
by_inodes = [first_start(f"nr_inodes={count}") for count in range(2, 12)]
print(json.dumps([by_size, by_inodes]))
