"""Agent types: those built in, and the Markdown definitions in `.claude/agents/`."""

import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import msgspec

from ...protocol.errors import Refusal, plain_problem
from ...protocol.tasks import AgentType
from ...protocol.values import clip, well_formed
from ...sandbox.files.paths import as_lines, read_bytes
from .agent_types import PartlySupportedType

_BUILT_IN = {
    "general-purpose": AgentType("general-purpose"),
    "Explore": AgentType("Explore", read_only=True),
}
_MAX_FRONT_MATTER_CHARS = 64_000
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.MULTILINE)
_COUNT = re.compile(r"[1-9][0-9]{0,14}")
_TOOL = re.compile(r"[^\s,(]+(?:[ \t]*\([^)]*\)?)?")


class _FrontMatter(msgspec.Struct, frozen=True, rename="camel"):
    name: str | None = None
    tools: str | list[str] | None = None
    disallowed_tools: str | list[str] | None = None
    model: str | None = None
    effort: str | int | None = None
    isolation: str | None = None
    max_turns: object = None
    permission_mode: object = None


# Claude Code's other keys that change what an agent does, unlike `description` or `color`.
_UNSUPPORTED = ("skills", "mcpServers", "hooks", "memory", "background", "initialPrompt", "omitClaudeMd")
# Keys to warn of: task options, and misspellings that would leave an agent less restricted than meant.
_MISPLACED = (
    *("temperature", "seed", "timeoutMs", "retries", "maxTokens", "readOnly", "allowedTools"),
    *("allowed-tools", "disallowed-tools", "max-turns", "max_turns", "permission-mode", "permission_mode"),
)
_LENIENT = ("maxTurns", "permissionMode", *_UNSUPPORTED, *_MISPLACED)
"""A bad value for one of these draws a warning, and the definition still loads."""


def load_agent_types(workspace: str, *, controls: bool = True) -> tuple[dict[str, AgentType], list[str]]:
    """Give the types by name, and warnings. The first of a name wins. This blocks.

    A definition in a sub-folder is also there as `folder:name`. For `controls`, see `Launch.task_controls`.
    """
    types = dict(_BUILT_IN)
    warnings: list[str] = []
    seen: set[str] = set()
    for home in (workspace, os.path.expanduser("~")):
        top = Path(home, ".claude", "agents")
        for file in _markdown_files(top, seen, warnings):
            try:
                found = _parse(file, controls)
            except (Refusal, ValueError) as error:
                warnings.append(f"The agent definition {file} is skipped: {clip(plain_problem(error), 300)}")
                continue
            folders = file.relative_to(top).parts[:-1]
            if found.name in _BUILT_IN and not folders:
                warnings.append(f"The agent definition {file} is skipped: '{found.name}' is built in.")
            for name in (found.name, *(f"{folder}:{found.name}" for folder in folders)):
                types.setdefault(well_formed(name), found)
    return types, [well_formed(warning) for warning in warnings]


def _markdown_files(top: Path, seen: set[str], warnings: list[str]) -> Iterator[Path]:
    """Walk `top` breadth first. Symlinked folders are followed, once each, as people share them that way."""
    pending = deque([top] if os.path.isdir(top) else [])
    while pending:
        folder = pending.popleft()
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            warnings.append(f"The agent definitions in {folder} are skipped: {error.strerror}.")
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):
                pending.append(entry)
            elif entry.suffix.lower() == ".md" and entry.stem.upper() != "README":
                yield entry


def _parse(file: Path, controls: bool) -> AgentType:
    parts = _FENCE.split(as_lines(read_bytes(os.path.realpath(file), file.name)), maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise ValueError("it does not start with front matter between two lines of ---.")
    if len(parts[1]) > _MAX_FRONT_MATTER_CHARS:
        raise ValueError(f"its front matter is longer than {_MAX_FRONT_MATTER_CHARS:,} characters.")
    written = _fields(parts[1])
    fields = msgspec.convert(written, _FrontMatter)
    if fields.isolation not in (None, "worktree", "none", "shared-cwd"):
        raise ValueError(f"isolation '{fields.isolation}' is not supported; 'worktree' is.")
    ignored = [
        key
        for key in (*_UNSUPPORTED, *_MISPLACED)
        if written.get(key) not in (None, "", [], {}) and written[key] is not False
    ]
    turns = str(fields.max_turns)
    max_turns = int(turns) if controls and _COUNT.fullmatch(turns) else None
    if fields.max_turns is not None and max_turns is None:
        ignored.append(well_formed(f"maxTurns: {clip(turns, 40)}"))
    plans = controls and fields.permission_mode == "plan"
    if not plans and fields.permission_mode not in (None, "", "default"):
        ignored.append(well_formed(f"permissionMode: {clip(str(fields.permission_mode), 40)}"))
    found = AgentType(
        name=well_formed((fields.name or "").strip() or file.stem),
        instructions=parts[2].strip(),
        tools=None if fields.tools is None else _names(fields.tools),
        denied_tools=_names(fields.disallowed_tools or ""),
        model=_choice(fields.model),
        effort=_choice(fields.effort),
        worktree=fields.isolation == "worktree",
        read_only=plans,
        max_turns=max_turns,
    )
    return PartlySupportedType(**msgspec.structs.asdict(found), ignored=tuple(ignored)) if ignored else found


def _fields(front: str) -> dict[str, object]:
    """Parse front matter. If it is not valid YAML, as real ones often are not, parse our keys one by one."""
    try:
        whole = _yaml(front)
    except ValueError:
        whole = None
    if isinstance(whole, dict):
        return {str(key): value for key, value in cast("dict[object, object]", whole).items()}
    _, *pieces = _KEY.split(front)
    if front.strip() and not pieces:
        raise ValueError("its front matter has no `key: value` lines.")
    fields: dict[str, object] = {}
    for key, text in zip(pieces[::2], pieces[1::2], strict=True):
        if key in (*_FrontMatter.__struct_encode_fields__, *_LENIENT) and key not in fields:
            try:
                # To YAML, a bare * starts an alias.
                value = "*" if text.strip() == "*" else _yaml(text)
            except ValueError as error:
                if key not in _LENIENT:
                    raise ValueError(f"`{key}` is not valid YAML: {error}.") from None
                value = text.strip()
            fields[key] = value
    return fields


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text)
    except Exception as error:  # Odd input makes PyYAML raise nearly anything.
        raise ValueError(getattr(error, "problem", None) or type(error).__name__) from None


def _names(written: str | list[str]) -> tuple[str, ...]:
    text = written if isinstance(written, str) else ",".join(written)
    return tuple(_TOOL.findall(well_formed(text)))


def _choice(written: str | int | None) -> str | None:
    return None if written in (None, "", "inherit") else well_formed(str(written))
