"""The names of MCP servers' tools, and the patterns that stand for them in lists of tools."""

import re
import zlib
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

MCP = "mcp__"
EVERY_SERVER = "mcp__*"
MAX_NAME_CHARS = 64
"""The strictest provider's limit on a tool's name."""


def server_prefix(server: str) -> str:
    return MCP + _valid(server)


def pattern(written: str) -> str:
    """Normalize a pattern: `mcp__server`, `mcp__server__*` or `mcp__server__tool`."""
    return "*".join(map(_valid, written.strip().removesuffix("__*").split("*")))


def patterns(names: Iterable[str]) -> list[str]:
    return [pattern(name) for name in names if name.startswith(MCP)]


def covers(wide: str, narrow: str) -> bool:
    """Whether the pattern `wide` matches everything that `narrow` does."""
    return fnmatchcase(narrow, wide) or ("__" not in wide[len(MCP) :] and fnmatchcase(narrow, f"{wide}__*"))


def reaches(wanted: str, server: str) -> bool:
    """Whether a pattern could match some tool of the server."""
    head, star, _ = wanted.partition("*")
    prefix = f"{server_prefix(server)}__"
    return prefix.startswith(head) or head.startswith(prefix) if star else f"{head}__".startswith(prefix)


class McpNamed:
    """An MCP tool's name, shortened for models if need be. Patterns match the full name too."""

    def __init__(self, server: str, tool: str, taken: Collection[str] = ()) -> None:
        self.origin = server, tool
        """The server's name, and the tool's name there."""
        self._prefix = server_prefix(server)
        self._uncut = self.name = f"{self._prefix}__{_valid(tool)}"
        if len(self.name) > MAX_NAME_CHARS or self.name in taken:
            self.name = f"{self.name[: MAX_NAME_CHARS - 9]}_{zlib.crc32(ascii((server, tool)).encode()):08x}"

    def among(self, names: Iterable[str]) -> bool:
        return any(
            each in (self._prefix, self.name) or fnmatchcase(self._uncut, each) for each in patterns(names)
        )


def _valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
