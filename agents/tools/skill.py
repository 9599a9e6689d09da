"""The `skill` tool, which loads a skill's instructions."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from ...protocol.abilities.lack import Lack
from ...protocol.base import Json
from ...protocol.errors import CallboardError, suggest
from ...protocol.ports import Tool
from ...protocol.turns import Access
from ...protocol.values import clip, well_formed
from ..project.skill_text import skill_text, usable_skill
from .host_functions import HostTool
from .typed import TypedTool

# Prompts that were written for Claude Code spell the call with its argument names.
_ALIASES = {"skill": "name", "command": "name", "arguments": "args"}


class LoadSkill(Struct, frozen=True):
    """Load a skill: instructions for one kind of task, and the names of the files that come with them."""

    name: Annotated[str, Meta(min_length=1)]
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
        return await super().call(_renamed(arguments), access)


def _renamed(arguments: dict[str, Json]) -> dict[str, Json]:
    return {_ALIASES.get(key, key): value for key, value in arguments.items() if value is not None}


SKILL = _SkillTool("skill", "read", LoadSkill, lambda call, access: asyncio.to_thread(_load, call, access))


def gives_skills(tool: Tool) -> bool:
    """Whether it is this tool, or a worker's stand-in for it. A host's own tool may have the same name."""
    return tool.name == SKILL.name and not isinstance(tool, HostTool)


def missing_skill(error: CallboardError, arguments: Json, access: Access) -> Lack | None:
    """What a failed call shows the run to lack. A name close to a known one is only the model's slip."""
    if error.code != "UNKNOWN_SKILL" or not ({"name", *_ALIASES} & arguments.keys()):
        return None
    name = well_formed(clip(str(_renamed(arguments).get("name")).strip().partition(" ")[0], 80))
    if not name or suggest(name, [each.name for each in access.skills]):
        return None
    remedy = "Add it to .claude/skills/, or install the plugin that has it."
    return Lack("skill", f"The run had no skill '{name}'.", remedy)
