"""An outside agent's tool call, pieced together from its updates."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from ...protocol.base import Json, Permission
from ...protocol.turns import LentTool
from ...protocol.values import as_text, clip

_NEEDS: dict[str, Permission] = {
    **dict.fromkeys(("read", "search", "think"), "read"),
    **dict.fromkeys(("edit", "delete", "move"), "write"),
}
_PATH_KEYS = ("path", "file_path", "filePath", "filepath")
LENDER = "callboard"
"""The name of the MCP server through which the agent calls a team's tools."""
_LENT_NAME = re.compile(
    rf"(?:Tool: )?(?:mcp[_.]+)?{LENDER}(?:__|[_./:])([\w-]+)|([\w-]+) \({LENDER} MCP Server\)"
)


def table(value: Json) -> dict[str, Json]:
    """`value` if it is a JSON object, else {}. Agents differ, so a mistyped field counts as missing."""
    return cast("dict[str, Json]", value) if isinstance(value, dict) else {}


def tables(value: Json) -> list[dict[str, Json]]:
    return [table(item) for item in cast("list[Json]", value)] if isinstance(value, list) else []


def string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def text_of(block: Json) -> str:
    """The text of a content block. A link or a binary resource gives its URI."""
    content = table(block)
    content = table(content.get("resource")) or content
    return string(content.get("text", content.get("uri")))


def _quoted(value: Json) -> str:
    return shlex.join(map(as_text, cast("list[Json]", value))) if isinstance(value, list) else ""


@dataclass
class ToolCall:
    fields: dict[str, Json] = field(default_factory=dict[str, Json])
    shown: bool = False
    ended: bool = False
    rejected: bool = False

    def update(self, fields: dict[str, Json]) -> None:
        self.fields |= {key: value for key, value in fields.items() if value is not None}

    def forget_output(self) -> None:
        self.update({"content": [], "rawOutput": ""})

    @property
    def kind(self) -> str:
        return string(self.fields.get("kind")) or "other"

    @property
    def needs(self) -> Permission:
        return _NEEDS.get(self.kind, "shell")

    @property
    def title(self) -> str:
        return string(self.fields.get("title"))

    @property
    def name(self) -> str:
        named = string(self.fields.get("name")) or (self.title if self.kind == "other" else "")
        return clip(named or self.kind, 100)

    @property
    def arguments(self) -> dict[str, Json]:
        given = self.fields.get("rawInput")
        return table(given) or ({"input": given} if given else {})

    @property
    def command(self) -> str:
        """The call's command as a shell line, whether it was given as text, as a list, or with `args`."""
        given = self.arguments.get("command")
        program = string(given) or _quoted(given)
        return program and f"{program} {_quoted(self.arguments.get('args'))}".rstrip()

    @property
    def runs_command(self) -> bool:
        """Whether this is a shell call. Some agents give it no kind, and other tools may have a `command`."""
        return self.kind == "execute" or (self.kind == "other" and self.name.lower() in ("bash", "shell"))

    def is_among(self, lent: Iterable[LentTool]) -> bool:
        """Whether this calls one of the `lent` tools. Agents differ in how they prefix the server's name."""
        found = _LENT_NAME.fullmatch(self.name) if self.kind == "other" else None
        name = found and (found[1] or found[2])
        # A shell call with no kind may have a title that the model chose to look like a lent tool's.
        return any(tool.name == name and (tool.runs_command or not self.command) for tool in lent)

    @property
    def paths(self) -> list[str]:
        places = tables(self.fields.get("locations")) + tables(self.fields.get("content"))
        named = [place.get("path") for place in places] + [self.arguments.get(key) for key in _PATH_KEYS]
        return list(dict.fromkeys(filter(None, map(string, named))))

    @property
    def detail(self) -> str:
        return clip(self.command or ", ".join(self.paths) or self.title, 500)

    @property
    def output(self) -> str:
        texts = (text_of(each.get("content")) for each in tables(self.fields.get("content")))
        return "\n".join(filter(None, texts)) or as_text(self.fields.get("rawOutput", ""))
