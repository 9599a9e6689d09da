"""Finds the Markdown files in a folder of agent definitions or commands. This blocks."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path


def markdown_files(top: Path, seen: set[str], warnings: list[str], what: str) -> Iterator[Path]:
    """Walk `top` breadth first. Symlinked folders are followed, once each, as people share them that way."""
    pending = deque([top] if os.path.isdir(top) else [])
    while pending:
        folder = pending.popleft()
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            warnings.append(f"The {what} in {folder} are skipped: {error.strerror}.")
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):
                pending.append(entry)
            elif entry.suffix.lower() == ".md" and entry.stem.upper() != "README":
                yield entry
