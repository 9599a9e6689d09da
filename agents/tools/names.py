"""Maps the tool names in scripts and agent definitions, which are mostly Claude Code's, onto ours."""

from collections.abc import Iterable
from typing import NamedTuple

from ...protocol.abilities.tools import LACKING
from ...protocol.values import clip

TOOL_NAMES = ("read", "list", "search", "write", "edit", "shell")
WEB_TOOLS = ("web_fetch", "web_search")
LATER_TOOLS = (*WEB_TOOLS, "skill")
"""The other standard tools. A host's own tool may have one of these names, and then takes its place."""

_BACKGROUND = {
    **dict.fromkeys(("shelloutput", "bashoutput", "taskoutput"), "shell_output"),
    **dict.fromkeys(("shellstop", "killbash", "killshell", "taskstop"), "shell_stop"),
}
_OURS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in TOOL_NAMES},
    **{name.replace("_", ""): (name,) for name in LATER_TOOLS},
    "*": (*TOOL_NAMES, *LATER_TOOLS),
    "glob": ("list",),
    "ls": ("list",),
    "grep": ("search",),
    "multiedit": ("edit",),
    "bash": ("shell",),
    "slashcommand": ("skill",),
    # The tools for background commands come with `shell`, so naming them changes nothing.
    **dict.fromkeys(_BACKGROUND, ()),
}
_LACKING = frozenset({*map(str.lower, LACKING), "readimage"})


class Translation(NamedTuple):
    known: tuple[str, ...]
    """The tools that we have, under our own names."""
    unavailable: tuple[str, ...]
    """Real tools elsewhere that we lack, and grants for part of a tool, as written."""
    unknown: tuple[str, ...]


def translate(names: Iterable[str]) -> Translation:
    """Classify and translate allowed tool names. `Bash(git diff:*)` is never widened to the whole shell."""
    known: list[str] = []
    unavailable: list[str] = []
    unknown: list[str] = []
    for name in dict.fromkeys(names):
        key, scoped = _parse(name)
        if key in _OURS and not scoped:
            known += _OURS[key]
        elif key in _OURS or key in _LACKING or name.startswith("mcp__"):
            unavailable.append(name)
        else:
            unknown.append(name)
    return Translation(tuple(dict.fromkeys(known)), tuple(unavailable), tuple(unknown))


def translate_denied(names: Iterable[str]) -> tuple[str, ...]:
    """Translate denied tool names. `Bash(rm:*)` denies the whole shell, rather than be ignored."""
    return tuple(dict.fromkeys(ours for name in names for ours in _OURS.get(_parse(name)[0], ())))


def later_name(name: str) -> str:
    """Our name for a later tool that is called as prompts name it, such as `WebFetch`; else `name`."""
    key = name.lower().replace("_", "")
    return next((ours for ours in LATER_TOOLS if _OURS.get(key) == (ours,)), name)


def our_name(name: str) -> str | None:
    """The standard tool that a call of `name`, such as `Bash`, means."""
    key = _parse(name)[0]
    return _BACKGROUND.get(key) or (_OURS[key][0] if len(_OURS.get(key, ())) == 1 else None)


def lacking(name: str) -> str:
    return f"Callboard has no tool '{clip(name, 80)}', so the agents that list it work without it."


def _parse(name: str) -> tuple[str, bool]:
    tool, bracket, scope = name.partition("(")
    return tool.strip().lower().replace("_", ""), bool(bracket) and scope.strip() != "*)"
