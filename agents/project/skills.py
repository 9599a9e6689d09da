"""Finds skills: the project's, the user's and plugins'. Everything here blocks."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...protocol.errors import Refusal, plain_problem
from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Access, Skill
from ...protocol.values import clip, well_formed
from ...sandbox.files.deny_rules import why_skill_denied
from ...sandbox.files.secret_files import closed_files
from . import front_matter
from .markdown_files import markdown_files
from .plugins import Plugin
from .skill_text import files_beside

_MAX_DESCRIPTION_CHARS = 1024
_MAX_FOLDERS = 2000
"""How far to look below one folder of skills, which may be a link to anywhere."""
_NAME = re.compile(r"[\w.-]{1,64}")
_SCRIPT = re.compile(r"^(?:scripts|bin)/|\.(?:py|sh|[cm]?js|rb)$")


class _Source(NamedTuple):
    skills: Sequence[str]
    commands: Sequence[str]
    top: Path | None
    """The folder that its links must stay in. The user's own may lead anywhere."""
    plugin: Plugin | None = None


def load_skills(
    access: Access, plugins: Sequence[Plugin] = (), *, untrusted: bool = False
) -> tuple[tuple[Skill, ...], list[str]]:
    """Give the skills, and warnings. The first of a name wins."""
    workspace, home = Path(os.path.realpath(access.workspace)), Path(os.path.expanduser("~"))
    sources = [
        _Source([f"{top}/.claude/skills", f"{top}/.agents/skills"], [f"{top}/.claude/commands"], within)
        for top, within in ((workspace, workspace), (home, None))
    ]
    sources += (_Source(each.skills, each.commands, Path(each.root), each) for each in plugins)
    skills: dict[str, Skill] = {}
    bodies: dict[str, str] = {}
    warnings: list[str] = []
    for source in sources:
        for file, default_name, is_command in _files(source, warnings):
            try:
                real = _admitted(file, source, access, follows_links=not (untrusted or is_command))
                skill, body = _parse(real, default_name, is_command, source.plugin, access)
            except (Refusal, ValueError) as error:
                warnings.append(f"The skill {file} is skipped: {clip(plain_problem(error), 300)}")
                continue
            first = skills.setdefault(skill.name.casefold(), skill)
            if bodies.setdefault(first.name, body) != body and not is_command:
                warnings.append(f"The skill {file} is skipped: {first.file} is named '{first.name}' too.")
    return tuple(skills.values()), [well_formed(warning) for warning in warnings]


def _files(source: _Source, warnings: list[str]) -> Iterator[tuple[Path, str, bool]]:
    """Each file, the name that its place gives it, and whether it is a command."""
    for top in map(Path, source.skills):
        yield from ((file, file.parent.name, False) for file in _skill_files(top, warnings))
    for top in map(Path, source.commands):
        if os.path.isfile(top):
            yield top, top.stem, True
        for file in markdown_files(top, set(), warnings, "commands"):
            yield file, ":".join((*file.relative_to(top).parts[:-1], file.stem)), True


def _skill_files(top: Path, warnings: list[str]) -> Iterator[Path]:
    """Walk `top` breadth first, through links and folders that group skills, but not into a skill."""
    if os.path.isfile(top) and top.name.lower() == "skill.md":
        yield top
    pending, seen = deque([top] if os.path.isdir(top) else []), set[str]()
    while pending:
        folder = pending.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            warnings.append(f"Skills are looked for only in the first {_MAX_FOLDERS:,} folders of {top}.")
            return
        try:
            entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        except OSError as error:
            warnings.append(f"The skills in {folder} are skipped: {error.strerror}.")
            continue
        own = [each for each in entries if each.name.lower() == "skill.md"]
        yield from own[:1]
        if folder == top or not own:
            pending += (each for each in entries if os.path.isdir(each) and each.name != "node_modules")


def _admitted(file: Path, source: _Source, access: Access, follows_links: bool) -> Path:
    """The file's real path. A project must not show models the user's other files by linking to them."""
    real = Path(os.path.realpath(file))
    if str(real) != well_formed(str(real)):
        raise ValueError("its path is not valid UTF-8.")
    closed = closed_files(access)
    if reason := closed.why_unreadable(str(real)) or closed.why_unreadable(str(file)):
        raise ValueError(reason)
    if top := source.top:
        if not real.is_relative_to(top) and not (follows_links and real.name.lower() == "skill.md"):
            raise ValueError(f"it is a link that leads out of {top}.")
        root = os.path.realpath(access.data_root)
        if access.data_root and real.is_relative_to(root) and not top.is_relative_to(root):
            raise ValueError("it is a link into Callboard's data root.")
    return real


def _parse(
    file: Path, default_name: str, is_command: bool, plugin: Plugin | None, access: Access
) -> tuple[Skill, str]:
    document = front_matter.read(file)
    if not document.has_front_matter and document.body.startswith("---"):
        raise ValueError("its front matter does not end with a line of ---.")
    fields = {key.lower().replace("_", "-"): value for key, value in document.fields.items()}
    own_name, description, when = (
        front_matter.one_line(fields.get(key)) for key in ("name", "description", "when-to-use")
    )
    if not (description or document.body):
        raise ValueError("it is empty.")
    if not (description or is_command):
        description = front_matter.one_line(document.body.partition("\n\n")[0].lstrip("# "))
    prefix, default_name = f"{plugin.name}:" if plugin else "", front_matter.one_line(default_name)
    own_name = own_name.removeprefix(prefix)
    name = own_name if _NAME.fullmatch(own_name) and not is_command else default_name
    outside = not (is_command or file.is_relative_to(os.path.realpath(access.workspace)))
    manual = front_matter.flag(fields.get("disable-model-invocation"))
    denied = why_skill_denied(access.deny, {prefix + name, prefix + default_name})
    skill = Skill(
        name=prefix + name,
        description=clip(hide_keys(f"{description} {when}".strip()), _MAX_DESCRIPTION_CHARS),
        file=str(file),
        folder=None if is_command else str(file.parent),
        alias=None if name == default_name else prefix + default_name,
        plugin_root=plugin.root if plugin else None,
        refusal="it has disable-model-invocation, so only a person may start it." if manual else denied,
        outside_scripts=outside and any(map(_SCRIPT.search, files_beside(file))),
    )
    return skill, document.body
