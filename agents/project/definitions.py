"""Agent types: those built in, and the Markdown definitions in `.claude/agents/` and in plugins."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...protocol.errors import Refusal, plain_problem
from ...protocol.tasks import AgentType
from ...protocol.values import clip, well_formed
from . import front_matter
from .agent_types import PartlySupportedType
from .markdown_files import markdown_files
from .plugins import NO_PLUGINS, RunPlugins

_BUILT_IN = {
    "general-purpose": AgentType("general-purpose"),
    "Explore": AgentType("Explore", read_only=True),
}
_PLAN = Path(__file__).parents[1] / "prompts" / "plan.md"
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
_UNSUPPORTED = ("mcpServers", "hooks", "memory", "background", "initialPrompt", "omitClaudeMd")
# Keys to warn of: task options, and misspellings that would leave an agent less restricted than meant.
_MISPLACED = (
    *("temperature", "seed", "timeoutMs", "retries", "maxTokens", "readOnly", "allowedTools"),
    *("allowed-tools", "disallowed-tools", "max-turns", "max_turns", "permission-mode", "permission_mode"),
    *("allowed_tools", "disallowed_tools"),
)
_STRICT = ("name", "tools", "disallowedTools", "model", "effort", "isolation")
"""A bad value for one of these keeps the definition from loading."""


def load_agent_types(
    workspace: str, *, controls: bool = True, plugins: RunPlugins = NO_PLUGINS, script: str = ""
) -> tuple[dict[str, AgentType], list[str]]:
    """Give the types by name, and warnings. The first of a name wins. This blocks.

    A definition in a sub-folder is also there as `folder:name`. For `controls`, see `Launch.task_controls`.
    There are warnings only of the plugins that the text `script` lies in or names.
    """
    types = dict(_BUILT_IN)
    warnings: list[str] = []
    seen: set[str] = set()
    for home in (workspace, os.path.expanduser("~")):
        for file, folders, found in _definitions(Path(home, ".claude", "agents"), controls, seen, warnings):
            if found.name in _BUILT_IN and not folders:
                warnings.append(f"The agent definition {file} is skipped: '{found.name}' is built in.")
            for name in (found.name, *(f"{folder}:{found.name}" for folder in folders)):
                types.setdefault(well_formed(name), found)
    # Projects define a `Plan` of their own, which has to keep its meaning.
    types.setdefault("Plan", AgentType("Plan", _PLAN.read_text("utf-8").strip(), read_only=True))
    for plugin in plugins.every:
        own, seen = plugin == plugins.own, set[str]()
        told = warnings if own or f"{plugin.name}:" in script else []
        for place in plugin.agents:
            for _, folders, found in _definitions(Path(place), controls, seen, told):
                found = msgspec.structs.replace(found, plugin=plugin.name, plugin_root=plugin.root)
                names = [":".join((plugin.name, *folders, found.name)), f"{plugin.name}:{found.name}"]
                for name in (*names, found.name) if own else names:
                    types.setdefault(well_formed(name), found)
    return types, [well_formed(warning) for warning in warnings]


def _definitions(
    place: Path, controls: bool, seen: set[str], warnings: list[str]
) -> Iterator[tuple[Path, tuple[str, ...], AgentType]]:
    """Each file at or below `place`, with the sub-folders that lead to it, and its type."""
    for file in (
        [place] if os.path.isfile(place) else markdown_files(place, seen, warnings, "agent definitions")
    ):
        try:
            yield file, file.relative_to(place).parts[:-1], _parse(file, controls)
        except (Refusal, ValueError) as error:
            warnings.append(f"The agent definition {file} is skipped: {clip(plain_problem(error), 300)}")


def _parse(file: Path, controls: bool) -> AgentType:
    written, body, has_front_matter = front_matter.read(file, _STRICT)
    if not has_front_matter:
        raise ValueError("it does not start with front matter between two lines of ---.")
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
        instructions=body,
        tools=None if fields.tools is None else _names(fields.tools),
        denied_tools=_names(fields.disallowed_tools or ""),
        model=_choice(fields.model),
        effort=_choice(fields.effort),
        worktree=fields.isolation == "worktree",
        read_only=plans,
        max_turns=max_turns,
        skills=tuple(word for each in front_matter.names(written.get("skills")) for word in each.split()),
    )
    return PartlySupportedType(**msgspec.structs.asdict(found), ignored=tuple(ignored)) if ignored else found


def _names(written: str | list[str]) -> tuple[str, ...]:
    text = written if isinstance(written, str) else ",".join(written)
    return tuple(_TOOL.findall(well_formed(text)))


def _choice(written: str | int | None) -> str | None:
    return None if written in (None, "", "inherit") else well_formed(str(written))
