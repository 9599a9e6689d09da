"""Which texts of Python workflows a person has let run. Each grant is a file named by the text's SHA-256."""

import hashlib
import logging
import os
from pathlib import Path

from ..protocol.scripts import Source

log = logging.getLogger("callboard")


class Grants:
    def __init__(self, root: Path) -> None:
        self._folder = root / "grants"

    def _file(self, source: Source) -> Path:
        return self._folder / hashlib.sha256(source.text.encode()).hexdigest()

    def _seal(self, descriptor: int) -> bytes:
        """A grant names its own inode and folder, so one that came with a clone or an archive is void."""
        return b"%d %b\n" % (os.fstat(descriptor).st_ino, os.fsencode(self._folder.resolve()))

    def lacks(self, source: Source) -> bool:
        """Whether it is a Python file that nobody has let run."""
        if source.form != "python" or source.path is None:
            return False
        try:
            with open(self._file(source), "rb", opener=_unlinked) as file:
                seal = self._seal(file.fileno())
                return file.read(len(seal)) != seal
        except OSError:
            return True

    def remember(self, source: Source) -> None:
        """The second line only tells a person which file it was for."""
        if self.lacks(source):
            try:
                self._folder.mkdir(mode=0o700, exist_ok=True)
                with open(self._file(source), "wb", opener=_unlinked) as file:
                    file.write(self._seal(file.fileno()) + f"{source.path}\n".encode())
            except OSError as error:
                log.warning("The grant for %s is not kept, so it will be asked again: %s", source.file, error)


def _unlinked(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
