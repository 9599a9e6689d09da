"""The files that agents may not write, because a change to one could widen what a later run may do."""

from pathlib import PurePath

DEFAULT_ROOT = ".callboard"
"""This folder holds trust grants, so agents cannot write it even if the data root is elsewhere."""
PROTECTED_NAMES = (
    *(".git", "callboard.toml", ".mcp.json", ".worktreeinclude"),
    *(".claude/settings.json", ".claude/settings.local.json"),
)


def protected_name(path: str) -> str | None:
    """The protected name that a relative path is or lies below, at any depth and in any case."""
    folded = f"/{PurePath(path).as_posix().casefold()}/"
    return next((name for name in PROTECTED_NAMES if f"/{name}/" in folded), None)
