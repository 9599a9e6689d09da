"""Copies of the images that tasks were given, so that a task sees them as they were when it was asked for.

A chain of linked runs has one copy of each, under its first run and the hash of the original file.
"""

import os
from pathlib import Path

import msgspec

from ..protocol.tasks import ShownImage
from .artifacts import write_durably


def has_image(root: Path, first_run_id: str, digest: str) -> bool:
    return _path(root, first_run_id, digest).exists()


def keep_image(root: Path, first_run_id: str, digest: str, image: ShownImage) -> None:
    path = _path(root, first_run_id, digest)
    # No `parents=True`: a data root that has been removed must not be created again.
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, exist_ok=True)
    write_durably(path, msgspec.msgpack.encode(image))


def load_image(root: Path, first_run_id: str, digest: str) -> ShownImage | None:
    """None if the copy is lost. A damaged one is removed, so that a linked run makes it again."""
    path = _path(root, first_run_id, digest)
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=ShownImage)
    except msgspec.DecodeError:
        os.unlink(path)
    except OSError:
        pass
    return None


def _path(root: Path, first_run_id: str, digest: str) -> Path:
    return root / "images" / first_run_id / digest
