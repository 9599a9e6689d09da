"""Builds a model's system prompt."""

import functools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Turn
from ...protocol.values import well_formed
from ...sandbox.commands.mounts import shown_path

PROJECT_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_PROJECT_CHARS = 40_000
NO_ANSWER = "NO_ANSWER"
"""What a format repair replies if there is nothing to put into the format."""


def prompt(name: str, /, **values: str) -> str:
    """Fill in agents/prompts/NAME.md."""
    return _template(name).substitute(values)


class SystemPrompt(NamedTuple):
    """A system prompt's sections. Those that most tasks share come first, for prompt caching."""

    common: str = ""
    role: str = ""
    """What an agent of this type may do, and how it should work."""
    schema: str = ""
    own: str = ""

    def text(self, start: int = 0, end: int | None = None) -> str:
        return _joined(*self[start:end])


def instructions_for(turn: Turn, *, has_tools: bool) -> SystemPrompt:
    """The system prompt for a turn. It reads files, so call it off the loop."""
    access, setup = turn.access, turn.setup
    schema = ""
    if setup.output_schema is not None:
        schema = _joined(prompt("schema", schema=json.dumps(setup.output_schema, ensure_ascii=False)))
    if turn.repair:
        return SystemPrompt(schema=schema, own=prompt("repair", no_answer=NO_ANSWER))
    project = access.instructions
    if project is None:
        project = _recent_instructions(
            access.workspace, access.data_root, (turn.run_id, int(time.monotonic()))
        )
    common = _joined("" if turn.role else prompt("role"), prompt("material"), project)
    workspace = prompt("workspace", path=str(shown_path(Path(access.workspace), access.worktree)))
    role = _joined(*_permissions(turn, has_tools), setup.instructions.strip(), workspace)
    scopes = ""
    if has_tools and not setup.read_only and access.write_scopes is not None and access.permissions != "read":
        scopes = prompt(
            "write_scopes", paths=", ".join(f"`{path}`" for path in access.write_scopes) or "none"
        )
    if turn.role:
        # Each of a team's roles has its own tools, which come first, so roles share nothing.
        common, role = _joined(common, role), ""
    return SystemPrompt(common, role, schema, _joined(scopes))


def _permissions(turn: Turn, has_tools: bool) -> Iterator[str]:
    access = turn.access
    if not has_tools:
        yield "" if any(tool.offered for tool in turn.lent) else prompt("no_tools")
    elif turn.setup.read_only:
        yield prompt("may_read")
    else:
        yield prompt(f"may_{access.permissions}")
        if access.allow and access.permissions != "shell":
            yield prompt("may_run", patterns=", ".join(f"`{pattern}`" for pattern in access.allow))


def _joined(*sections: str) -> str:
    return well_formed("\n\n".join(filter(None, sections)))


@functools.lru_cache(64)
def _recent_instructions(folder: str, data_root: str, _when: object) -> str:
    """`project_instructions`, cached for a second per run: file reads are slow while a busy loop holds the
    GIL.
    """
    return project_instructions(folder, data_root)


def project_instructions(folder: str, data_root: str = "", *, linked: bool = False) -> str:
    """Read AGENTS.md or CLAUDE.md. With `linked`, it may be a symlink to such a file outside the folder."""
    workspace = Path(os.path.realpath(folder))
    # Files in the data root are hidden, unless the workspace is itself a worktree in there.
    root = os.path.realpath(data_root)
    hides = data_root and not workspace.is_relative_to(root)
    for name in PROJECT_FILES:
        path = Path(os.path.realpath(workspace / name))
        inside = path.is_relative_to(workspace) or (linked and path.name in PROJECT_FILES)
        if not inside or (hides and path.is_relative_to(root)):
            continue
        if text := _read_start(path):
            return prompt("project", name=name, text=text)
    return ""


def _read_start(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            # Redact before truncating, which could cut an API key in two.
            whole = hide_keys(file.read(2 * MAX_PROJECT_CHARS))
            text, more = whole[:MAX_PROJECT_CHARS], whole[MAX_PROJECT_CHARS:]
    except OSError:
        return ""
    return text.strip() + ("\n[The rest of the file is left out.]" if more else "")


@functools.cache
def _template(name: str) -> Template:
    return Template((Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip())
