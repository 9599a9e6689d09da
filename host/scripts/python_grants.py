"""Stored approvals (grants) of Python workflows and settings. Each is a file named by the text's SHA-256."""

import hashlib
import logging
import os
from pathlib import Path

from ...protocol.scripts import Source

log = logging.getLogger("callboard")


class Grants:
    def __init__(self, root: Path, name: str = "grants") -> None:
        self._folder = root / name

    def _file(self, text: str) -> Path:
        return self._folder / hashlib.sha256(text.encode()).hexdigest()

    def _seal(self, descriptor: int) -> bytes:
        """A grant's header: its inode and folder, so that a grant from a clone or an archive is invalid."""
        return b"%d %b\n" % (os.fstat(descriptor).st_ino, os.fsencode(self._folder.resolve()))

    def has(self, text: str) -> bool:
        try:
            with open(self._file(text), "rb", opener=_unlinked) as file:
                seal = self._seal(file.fileno())
                return file.read(len(seal)) == seal
        except OSError:
            return False

    def add(self, text: str, path: str) -> None:
        """Store a grant for `text`. `path` is only a note for people."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._file(text), "wb", opener=_unlinked) as file:
                file.write(self._seal(file.fileno()) + os.fsencode(f"{path}\n"))
        except OSError as error:
            log.warning("The grant for %s is not kept, so it will be asked again: %s", path, error)

    def lacks(self, source: Source) -> bool:
        """Whether it is a Python file that has not been approved."""
        return source.form == "python" and source.path is not None and not self.has(source.text)

    def remember(self, source: Source) -> None:
        if self.lacks(source):
            self.add(source.text, str(source.path))


def _unlinked(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
