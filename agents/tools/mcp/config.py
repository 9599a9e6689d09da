"""Reads the MCP servers that the settings and the workspace's `.mcp.json` declare."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ....protocol.base import Json, Permission
from ....protocol.errors import BadInput, plain_problem
from ....protocol.settings import McpServer
from ....protocol.values import parse_json
from .names import server_prefix

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


class Declared(NamedTuple):
    server: McpServer
    obstacle: str | None = None
    """Why it cannot start. The file may be meant for another program, so this must not stop the host."""


class _Entry(msgspec.Struct):
    type: Literal["stdio", "http", "streamable-http", "sse", "ws"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = msgspec.field(default_factory=dict[str, str])
    url: str = ""
    headers: dict[str, str] = msgspec.field(default_factory=dict[str, str])
    needs: Permission | None = None


class _McpFile(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, Json] = msgspec.field(default_factory=dict[str, Json])


def declared_servers(configured: Mapping[str, McpServer], workspace: str | None) -> dict[str, Declared]:
    """A server of the settings replaces one of the same name in the file."""
    servers = _from_file(Path(workspace, ".mcp.json")) if workspace else {}
    for name, server in configured.items():
        if bool(server.command) == bool(server.url):
            raise BadInput("BAD_SETTING", f"The setting mcp.{name} needs either `command` or `url`.")
        servers[name] = Declared(server)
    seen: dict[str, str] = {}
    for name in servers:
        if (first := seen.setdefault(server_prefix(name), name)) != name:
            message = f"The MCP servers '{first}' and '{name}' would give their tools the same names."
            raise BadInput("BAD_MCP_CONFIG", f"{message} Rename one.")
    return servers


def written_servers(folder: Path) -> dict[str, McpServer]:
    """The servers in the folder's `.mcp.json`, with `${VARIABLES}` not expanded."""
    return {name: each.server for name, each in _from_file(folder / ".mcp.json", filled=False).items()}


def _from_file(path: Path, filled: bool = True) -> dict[str, Declared]:
    try:
        text = path.read_text("utf-8-sig")
        entries = msgspec.convert(parse_json(text.rstrip() or "{}", str(path)), _McpFile).mcp_servers
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except BadInput as error:
        raise BadInput("BAD_MCP_CONFIG", error.message) from None
    except (OSError, UnicodeError, msgspec.ValidationError) as error:
        raise BadInput("BAD_MCP_CONFIG", f"{path} cannot be read: {plain_problem(error)}.") from None
    found = {
        name: _from_entry(entry, f"{path}: mcpServers.{name}", filled) for name, entry in entries.items()
    }
    return {name: each for name, each in found.items() if not _is_callboard(each.server)}


def _is_callboard(server: McpServer) -> bool:
    """Whether this is Callboard's own MCP server. It is skipped, so that a child cannot start runs."""
    words = [Path(word).name for word in (server.command or "", *server.args)]
    return "callboard" in words and "mcp" in words[words.index("callboard") :]


def _from_entry(data: Json, place: str, filled: bool) -> Declared:
    try:
        entry = msgspec.convert(data, _Entry)
    except msgspec.ValidationError as error:
        raise BadInput("BAD_MCP_CONFIG", f"{place}: {plain_problem(error)}.") from None
    if entry.type is None and bool(entry.command) == bool(entry.url):
        raise BadInput("BAD_MCP_CONFIG", f"{place} needs either `command` or `url`.")
    local = entry.type == "stdio" if entry.type else bool(entry.command)
    if not (entry.command if local else entry.url):
        raise BadInput("BAD_MCP_CONFIG", f"{place} needs `{'command' if local else 'url'}`.")
    unset: dict[str, None] = {}

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            unset[name] = None
        return os.environ.get(name) or default or ""

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, text) if filled else text

    server = McpServer(
        command=expand(entry.command) if local else None,
        args=tuple(map(expand, entry.args)),
        env={key: expand(value) for key, value in entry.env.items()},
        url=None if local else expand(entry.url),
        headers={key: expand(value) for key, value in entry.headers.items()},
        needs=entry.needs,
    )
    if entry.type in ("sse", "ws"):
        return Declared(server, f"its type is {entry.type}, and Callboard speaks only stdio and http")
    return Declared(server, f"set {' and '.join(unset)}, which .mcp.json uses" if unset else None)
