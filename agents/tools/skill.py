"""The `skill` tool, which loads a skill's instructions."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.turns import Access
from ..project.skill_text import skill_text, usable_skill
from .host_functions import HostTool
from .typed import TypedTool

# Prompts that were written for Claude Code spell the call with its argument names.
_ALIASES = {"skill": "name", "command": "name", "arguments": "args"}


class LoadSkill(Struct, frozen=True):
    """Load a skill: instructions for one kind of task, and the names of the files that come with them."""

    name: str
    args: Annotated[str, Meta(description="Arguments, if the skill takes any.")] = ""


def _load(call: LoadSkill, access: Access) -> dict[str, Json]:
    name, args = call.name.strip(), call.args
    if not any(each.name == name for each in access.skills):
        # As in `/review src/`.
        name, _, rest = name.partition(" ")
        args = f"{rest} {args}"
    skill = usable_skill(access.skills, name)
    return {"ok": True, "output": skill_text(skill, access, args), "folder": skill.folder}


class _SkillTool(TypedTool[LoadSkill]):
    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        given = {_ALIASES.get(key, key): value for key, value in arguments.items() if value is not None}
        return await super().call(given, access)


SKILL = _SkillTool("skill", "read", LoadSkill, lambda call, access: asyncio.to_thread(_load, call, access))


def gives_skills(tool: Tool) -> bool:
    """Whether it is this tool, or a worker's stand-in for it. A host's own tool may have the same name."""
    return tool.name == SKILL.name and not isinstance(tool, HostTool)
