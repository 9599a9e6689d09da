"""Builds a model's system prompt."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from ...protocol.turns import InstructionFile, Turn
from ...protocol.values import well_formed
from ...sandbox.commands.mounts import shown_path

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


def instructions_for(
    turn: Turn, files: Iterable[InstructionFile], *, has_tools: bool, skills: str = ""
) -> SystemPrompt:
    """The system prompt for a turn, with the project's instruction `files` and its list of `skills`."""
    access, setup = turn.access, turn.setup
    schema = ""
    if setup.output_schema is not None:
        schema = _joined(prompt("schema", schema=json.dumps(setup.output_schema, ensure_ascii=False)))
    if turn.repair:
        return SystemPrompt(schema=schema, own=prompt("repair", no_answer=NO_ANSWER))
    project = _joined(*(prompt("project", name=file.name, text=file.text) for file in files))
    common = _joined("" if turn.role else prompt("role"), prompt("material"), project, skills)
    workspace = prompt("workspace", path=str(shown_path(Path(access.workspace), access.worktree)))
    role = _joined(*_permissions(turn, has_tools), setup.instructions.strip(), setup.preloaded, workspace)
    scopes = ""
    if has_tools and not setup.read_only and access.write_scopes is not None and access.permissions != "read":
        scopes = prompt(
            "write_scopes", paths=", ".join(f"`{path}`" for path in access.write_scopes) or "none"
        )
    if turn.role:
        # Each of a team's roles has its own tools, which come first, so roles share nothing.
        common, role = _joined(common, role), ""
    return SystemPrompt(common, role, schema, _joined(scopes))


def scoped_instructions(files: Iterable[InstructionFile]) -> str:
    """The message that brings the project's instructions for files that a model has just read."""
    sections = [prompt("project_scoped")]
    for file in files:
        limits = [f"beneath `{file.folder}/`"] if file.folder else []
        limits += [f"that match {' or '.join(f'`{each}`' for each in file.paths)}"] if file.paths else []
        name = f"{file.name}, for files {' '.join(limits)}"
        sections.append(prompt("project", name=name, text=file.text))
    return _joined(*sections)


def _permissions(turn: Turn, has_tools: bool) -> Iterator[str]:
    access = turn.access
    if not has_tools:
        yield "" if any(tool.offered for tool in turn.lent) else prompt("no_tools")
    elif turn.setup.read_only:
        yield prompt("may_read")
    else:
        if turn.role != "lead":  # Its own prompt tells it to change no files.
            yield prompt(f"may_{access.permissions}")
        if access.allow and access.permissions != "shell":
            yield prompt("may_run", patterns=", ".join(f"`{pattern}`" for pattern in access.allow))
        if access.permissions == "shell" or access.allow or access.attended:
            for patterns in turn.setup.shell_patterns:
                yield prompt("narrowed_shell", patterns=", ".join(f"`{pattern}`" for pattern in patterns))


def _joined(*sections: str) -> str:
    return well_formed("\n\n".join(filter(None, sections)))


@functools.cache
def _template(name: str) -> Template:
    return Template((Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip())
