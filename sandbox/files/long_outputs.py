"""Tool output that is too long for a conversation is kept as a file, which `read` takes as `output:NAME`."""

import hashlib
import os
import re
from pathlib import Path

from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Access

_REFERENCE = re.compile(r"output:([0-9a-f]{16})")


def keep_output(access: Access, text: str) -> str | None:
    """Save the text, and return its `output:HASH` reference, or None if it cannot be saved. This blocks."""
    # A data root that was removed must not be made again.
    if access.outputs is None or not Path(access.outputs).parent.parent.parent.is_dir():
        return None
    data = hide_keys(text).replace("\0", "\ufffd").encode()
    path = Path(access.outputs, hashlib.sha256(data).hexdigest()[:16])
    try:
        if not path.exists() or path.stat().st_size != len(data):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError:
        return None
    return f"output:{path.name}"


def output_file(access: Access, path: str) -> str | None:
    """The file behind a reference, or None if `path` is not one."""
    found = _REFERENCE.fullmatch(path)
    return os.path.join(access.outputs, found[1]) if found and access.outputs else None
