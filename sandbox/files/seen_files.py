"""Remembers which version of each file a task has read. Everything here blocks.

The hashes lie in the task's own folder in the data root, so they outlast a turn and a restart.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...protocol.turns import Access


class SeenFile:
    """The version of one file that a task last read. A `content` of None means that the file is missing."""

    def __init__(self, access: Access, name: str) -> None:
        key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
        self._record = Path(access.outputs, "seen", key) if access.outputs else None
        self._version: str | None = None
        if self._record:
            with suppress(OSError):
                self._version = self._record.read_text()

    @property
    def was_read(self) -> bool:
        return self._version is not None

    def is_current(self, content: bytes | None) -> bool:
        return self._version == _version(content)

    def remember(self, content: bytes | None) -> None:
        if self._record and (version := _version(content)) != self._version:
            try:
                self._record.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._record.parent.mkdir(exist_ok=True)
                self._record.write_text(version)
            except OSError:
                # A full disk must not fail a read, nor leave a hash that no read can bring up to date.
                with suppress(OSError):
                    self._record.unlink()


def forget_reads(access: Access) -> None:
    if access.outputs:
        shutil.rmtree(Path(access.outputs, "seen"), ignore_errors=True)


def _version(content: bytes | None) -> str:
    return "missing" if content is None else hashlib.sha256(content).hexdigest()
