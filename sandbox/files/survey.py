"""Chooses the files of a workspace's snapshot. It runs in a checker process, since it looks at each one."""

import hashlib
import os

import msgspec

from ...protocol.base import Data, Json
from ...protocol.limits import MAX_FILE_BYTES, MIB
from ...protocol.values import well_formed
from .listing import files_under
from .paths import Bounds
from .search import Scope, is_open

MAX_FILES = 100_000
MAX_BYTES = 512 * MIB


class Survey(Data, frozen=True):
    stamp: str
    """It changes whenever one of the files does."""
    names: tuple[str, ...] | None
    """None if they are too many or too large, or if the caller knew the stamp."""
    whole: bool = False
    """Whether `names` has all that `list` shows."""
    loose_links: bool = False
    """Whether one of them is a symlink that leads through something that is not, such as an ignored file."""


def survey(scope: Json, known: str) -> Json:
    """Give the `Survey` of the files that an agent can list and read. `known` is an earlier one's stamp."""
    where = msgspec.convert(scope, Scope)
    bounds = Bounds(where.access)
    names: list[str] = []
    targets: set[str] = set()
    stamps, size, whole = hashlib.sha256(), 0, True
    for path, real in sorted(files_under(bounds.top, bounds, where.environment).items()):
        if not is_open(path, real, bounds):
            continue
        try:
            status = os.lstat(path)
            if real != path:
                targets |= {real, os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))}
        except OSError:
            continue
        name = bounds.relative(path)
        stamps.update(os.fsencode(f"{name}\0{status.st_size} {status.st_ctime_ns}\0"))
        if status.st_size > MAX_FILE_BYTES or name != well_formed(name) or not os.access(path, os.R_OK):
            whole = False
        else:
            names.append(name)
            size += status.st_size
    stamp = stamps.hexdigest()
    wanted = stamp != known and len(names) <= MAX_FILES and size <= MAX_BYTES
    loose = bool(targets.difference(os.path.join(bounds.top, name) for name in names))
    return msgspec.to_builtins(Survey(stamp, tuple(names) if wanted else None, whole, loose))
