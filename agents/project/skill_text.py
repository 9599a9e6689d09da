"""What a model is told of skills: the list of them, and one skill's text."""

import os
import re
import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ...protocol.errors import Refusal, plain_problem, suggest
from ...protocol.provider_keys import hide_keys
from ...protocol.turns import Access, Skill
from ...protocol.values import clip, well_formed
from ...sandbox.files.dependency_folders import DEPENDENCY_FOLDERS
from ...sandbox.files.secret_files import closed_files
from ..model.instructions import prompt
from . import front_matter
from .plugin_root import with_plugin_root

_MAX_LISTING_CHARS = 20_000
_SHOWN_FILES = 50
_ARGUMENT = re.compile(r"\$ARGUMENTS\[(\d{1,4})\]|\$ARGUMENTS\b|(?<![\w$\\])\$(\d)(?![\w]|[.,]\d)")
_INLINE_COMMAND = re.compile(r"(?:^|\s)!`[^`\n]+`|^```!", re.MULTILINE)


def listing(skills: Sequence[Skill]) -> str:
    """The system prompt's section. If it is too long, descriptions are shortened, and then left out."""
    listed = [each for each in skills if each.description and not each.refusal]
    for most in (None, 500, 250, 120, 60):
        text = "\n".join(f"- {each.name}: {clip(each.description, most or 1 << 20)}" for each in listed)
        if len(text) <= _MAX_LISTING_CHARS:
            break
    else:
        text = clip(", ".join(each.name for each in listed), _MAX_LISTING_CHARS)
    return prompt("skills", skills=text or "(None is listed. Load one if your task names it.)")


def _find(skills: Sequence[Skill], written: str, plugin: str | None) -> Skill | None:
    """Look a name up, within `plugin` first. The prefix may be left out if just one skill has that name."""
    name = written.strip().removeprefix("/").casefold()
    for wanted in (*([f"{plugin.casefold()}:{name}"] if plugin else ()), name):
        found = [each for each in skills if each.name.casefold() == wanted]
        if found := found or [each for each in skills if each.alias and each.alias.casefold() == wanted]:
            return found[0]
    found = [each for each in skills if each.name.casefold().endswith(f":{name}")]
    return found[0] if len(found) == 1 else None


def usable_skill(skills: Sequence[Skill], name: str, plugin: str | None = None) -> Skill:
    if not (skill := _find(skills, name, plugin)):
        known = [each.name for each in skills if not each.refusal]
        choice = f"Known: {clip(', '.join(known), 2000)}." if known else "This run has none."
        raise Refusal(
            "UNKNOWN_SKILL", f"There is no skill '{clip(name, 80)}'.{suggest(name, known)} {choice}"
        )
    if skill.refusal:
        raise Refusal("PERMISSION_DENIED", f"The skill '{skill.name}' cannot be used: {skill.refusal}")
    return skill


def skill_text(skill: Skill, access: Access, arguments: str = "") -> str:
    """Its instructions as they are now, filled in, and the files beside it. This blocks."""
    try:
        if os.path.realpath(skill.file) != skill.file:
            raise ValueError("it has become a link since the run started.")
        body = front_matter.read(skill.file).body
    except (Refusal, ValueError) as error:
        message = f"The skill '{skill.name}' cannot be loaded: {plain_problem(error)}"
        raise Refusal("SKILL_UNREADABLE", message) from None
    body = body.replace("${CLAUDE_SKILL_DIR}", os.path.dirname(skill.file))
    if skill.plugin_root:
        body = with_plugin_root(body, skill.plugin_root)
    notes = [prompt("skill_commands")] if _INLINE_COMMAND.search(body) else []
    if skill.folder:
        closed = closed_files(access)
        names = (
            n for n in files_beside(Path(skill.file)) if not closed.why_unreadable(f"{skill.folder}/{n}")
        )
        if shown := list(islice(names, _SHOWN_FILES + 1)):
            files = ", ".join(shown[:_SHOWN_FILES]) + (", and more" if shown[_SHOWN_FILES:] else "")
            notes.append(prompt("skill_files", folder=skill.folder, files=files))
    # The notes come first, so that they survive if a long text is cut.
    text = "\n\n".join((*notes, _with_arguments(body, arguments.strip())))
    return hide_keys(well_formed(prompt("skill", name=skill.name, text=text)))


def files_beside(file: Path, most: int = 2000) -> Iterator[str]:
    """The other files in a skill's folder, as relative paths, the nearest first. This blocks."""
    pending = deque([""])
    while pending and most > 0:
        folder = pending.popleft()
        try:
            with os.scandir(file.parent / folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)[:most]
        except OSError:
            continue
        most -= len(entries)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in DEPENDENCY_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{folder}{entry.name}/")
            elif folder + entry.name != file.name:
                yield folder + entry.name


def _with_arguments(body: str, arguments: str) -> str:
    """Fill in `$ARGUMENTS`, or else add them at the end. `$ARGUMENTS[N]` and `$N` stand for one word."""
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()

    def fill(found: re.Match[str]) -> str:
        if (number := found[1] or found[2]) is None:
            return arguments
        return words[int(number)] if int(number) < len(words) else found[0]

    filled = _ARGUMENT.sub(fill, body)
    return filled if "$ARGUMENTS" in body or not arguments else f"{filled}\n\nArguments: {arguments}"
