"""Reading the text files that a user hands over: scripts, args and settings."""

import io
from pathlib import Path

from ..protocol.errors import BadInput
from ..protocol.limits import MIB


def read_user_text(path: Path, limit: int, shown: str) -> str:
    """UTF-8, with or without a BOM, in any line ending. `shown` is how errors name the file."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("UNREADABLE_FILE", f"Cannot read {shown}: {error.strerror}.") from None
    if len(data) > limit:
        raise BadInput("FILE_TOO_LARGE", f"{shown} is larger than the limit of {limit // MIB} MiB.")
    try:
        return io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(
            "NOT_UTF8", f"{shown}:{line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None
