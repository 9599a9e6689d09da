"""Tells whether a host and a worker run the same code."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ...protocol.cluster.messages import Build

_PACKAGE = Path(__file__).parents[2]
_FOLDERS = ("protocol", "sandbox", "agents", "actors", "host/cluster")
"""The code that a worker runs."""


@cache
def own_build() -> Build:
    """This blocks the first time."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in _FOLDERS for path in (_PACKAGE / folder).rglob("*.py")):
        digest.update(path.read_bytes())
    return Build(version("callboard"), digest.hexdigest()[:12], platform.python_version())


def mismatch(theirs: Build) -> str | None:
    """How a worker differs from this host, and the remedy."""
    ours = own_build()
    if theirs.python != ours.python:
        return f"it has Python {theirs.python}, and this host has {ours.python}. Use the same on every node"
    remedy = "Install the same on every node"
    if theirs.callboard != ours.callboard:
        return f"it has Callboard {theirs.callboard}, and this host has {ours.callboard}. {remedy}"
    if theirs.source != ours.source:
        builds = f"{theirs.source}, and this host has {ours.source}"
        return f"it has another build of Callboard {ours.callboard}: {builds}. {remedy}"
    return None
