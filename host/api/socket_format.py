"""The control socket's address and wire format: one JSON request line and one response per connection."""

import os
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ...protocol import errors
from ...protocol.base import Data
from ...protocol.errors import CallboardError
from ...protocol.limits import MAX_SCRIPT_BYTES, MAX_VALUE_BYTES

MAX_REQUEST_BYTES = MAX_VALUE_BYTES + 6 * MAX_SCRIPT_BYTES + 65_536
# A Unix socket's address holds 104 bytes on macOS and 108 on Linux.
_LONGEST_ADDRESS = 100


class ErrorResponse(Data, frozen=True):
    kind: str
    """The name of a class in `protocol.errors`."""
    code: str
    message: str

    def error(self) -> CallboardError:
        kind = getattr(errors, self.kind, None)
        known = isinstance(kind, type) and issubclass(kind, CallboardError)
        return (kind if known and kind else CallboardError)(self.code, self.message)


class Response(Data, frozen=True):
    value: msgspec.Raw = msgspec.Raw(b"null")
    failure: ErrorResponse | None = None


def socket_path(root: Path) -> Path:
    return root / "control" / "socket"


@contextmanager
def short_address(path: Path) -> Generator[str]:
    """Yield a socket address for `path`, through a temporary symlink if the path is too long."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    usual = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(dir=usual if len(usual) < 60 else "/tmp") as folder:
        os.symlink(path.parent, f"{folder}/to")
        yield f"{folder}/to/{path.name}"
