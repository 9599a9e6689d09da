"""The skills that a run starts with. Everything here blocks."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...agents.project.plugins import Plugin
from ...agents.project.skill_text import files_beside, skill_text, usable_skill
from ...agents.project.skills import load_skills
from ...protocol.errors import Refusal
from ...protocol.launch import Launch
from ...protocol.limits import MAX_FILE_BYTES
from ...protocol.tasks import AgentType
from ...protocol.turns import Access, Skill
from ...sandbox.files.paths import read_any, replace_file
from ...sandbox.files.secret_files import closed_files

_COPIES = "base-skills"
"""Where the data root keeps the skills of reviews' bases. A run makes its copies again when it resumes."""


class RunSkills(NamedTuple):
    skills: tuple[Skill, ...]
    readable: tuple[str, ...]
    """For `Access.readable`."""
    types: dict[str, AgentType]
    """The agent types, with the text of the skills that they preload."""
    warnings: list[str]


def skills_of(
    launch: Launch, access: Access, plugins: Sequence[Plugin], types: Mapping[str, AgentType]
) -> RunSkills:
    """`access.workspace` is the run's `settings_folder`."""
    skills, warnings = load_skills(access, plugins, untrusted=launch.options.untrusted)
    if launch.base:
        skills = _copied(skills, launch, access, warnings)
    folders = (each.folder for each in skills if each.folder and not each.refusal)
    readable = tuple(dict.fromkeys((*folders, *(each.root for each in plugins))))
    text_of = cache(partial(skill_text, access=access))

    def preloaded(kind: AgentType) -> AgentType:
        texts, problems = list[str](), list[str]()
        for name in kind.skills:
            try:
                texts.append(text_of(usable_skill(skills, name, kind.plugin)))
            except Refusal as refusal:
                problems.append(f"The agent type '{kind.name}' works without a skill. {refusal.message}")
        return replace(kind, preloaded="\n\n".join(dict.fromkeys(texts)), not_preloaded=tuple(problems))

    filled = {name: preloaded(kind) if kind.skills else kind for name, kind in types.items()}
    return RunSkills(skills, readable, filled, warnings)


def clear_copies(root: Path) -> None:
    shutil.rmtree(root / _COPIES, ignore_errors=True)


def _copied(
    skills: Sequence[Skill], launch: Launch, access: Access, warnings: list[str]
) -> tuple[Skill, ...]:
    """Copy the base's skills out of its temporary folder. Their paths in the workspace hold the change."""
    folder, workspace = Path(os.path.realpath(access.workspace)), Path(os.path.realpath(launch.workspace))
    # The temporary folder stands for the whole repository, and links may lead anywhere in there.
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    name = hashlib.sha256(os.fsencode(f"{launch.base} {workspace}")).hexdigest()[:16]
    copies, closed = Path(os.path.realpath(access.data_root), _COPIES, name), closed_files(access)
    kept: list[Skill] = []
    for skill in skills:
        file = Path(skill.file)
        if file.is_relative_to(top):
            copy = copies / file.relative_to(top)
            try:
                for each in (file.name, *(files_beside(file) if skill.folder else ())):
                    real = Path(os.path.realpath(file.parent / each))
                    reason = closed.why_unreadable(str(real)) or closed.why_unreadable(
                        f"{file.parent}/{each}"
                    )
                    fits = real.is_file() and real.stat().st_size <= MAX_FILE_BYTES
                    if real.is_relative_to(top) and fits and not reason:
                        replace_file(str(copy.parent / each), each, read_any(str(real), each))
                        shutil.copymode(real, copy.parent / each)
            except (Refusal, OSError) as error:
                warnings.append(f"The base's skill '{skill.name}' is skipped: {error}")
                continue
            skill = replace(skill, file=str(copy), folder=skill.folder and str(copy.parent))
        kept.append(skill)
    return tuple(kept)
