"""The JSON files that scripts write with `artifact`."""

import hashlib
import os
import re
from pathlib import Path

import msgspec

from ..protocol.base import Json
from ..protocol.provider_keys import without_keys


def write_artifact(root: Path, run_id: str, name: str, value: Json) -> Path:
    """Write the file whole, or not at all, and return its path once it is on the disk."""
    name, value = without_keys((name, value))
    folder = root / "artifacts" / run_id
    # No `parents=True`: a data root that has been removed must not be created again.
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:64] or "artifact"
    path = folder / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
    write_durably(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    return path


def write_durably(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".tmp")
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
