"""Computes the tools that a child may call, from the allow and deny lists of its task and agent type."""

import re
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from ...agents.tools.mcp.names import EVERY_SERVER, MCP, covers, pattern, patterns, reaches
from ...agents.tools.names import LATER_TOOLS, TOOL_NAMES, lacking, translate, translate_denied
from ...protocol.errors import Refusal, suggest
from ...protocol.tasks import AgentType
from ...protocol.values import clip
from .call_payloads import TaskRequest

_SHELL_PATTERNS = re.compile(r"(?:bash|shell)\s*\((?!\s*\*\s*\))(.*)\)", re.IGNORECASE | re.DOTALL)
# People write several in one pair of brackets, as in `Bash(git diff:*, git log:*)`.
_BETWEEN_PATTERNS = re.compile(r",\s+|(?<=\*),")


def narrow_shell(
    request: TaskRequest, kind: AgentType
) -> tuple[TaskRequest, AgentType, tuple[tuple[str, ...], ...]]:
    """Give both with `shell` in place of each `Bash(pattern)`, and the patterns as `Setup.shell_patterns`."""
    commands: list[tuple[str, ...]] = []

    def widened(names: tuple[str, ...]) -> tuple[str, ...]:
        found = {name: match[1] for name in names if (match := _SHELL_PATTERNS.fullmatch(name.strip()))}
        if found and "shell" not in translate(name for name in names if name not in found).known:
            written = (each.strip() for text in found.values() for each in _BETWEEN_PATTERNS.split(text))
            commands.append(tuple(dict.fromkeys(written)))
        return tuple("shell" if name in found else name for name in names)

    if request.tools:
        request = replace(request, tools=widened(request.tools))
    if kind.tools:
        kind = replace(kind, tools=widened(kind.tools))
    return request, kind, tuple(commands)


def choose_tools(
    request: TaskRequest,
    kind: AgentType,
    host_tools: Collection[str],
    warn: Callable[[str], None],
    servers: Collection[str] | None = None,
    later: bool = False,
) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Give `Setup.tools` and `Setup.denied_tools`.

    `servers` names the MCP servers. Without it, MCP names are passed on for `McpServers` to judge, and a
    list that has to be spelled out holds only the MCP tools that were asked for by name. `later` is the
    run's `Launch.later_tools`.
    """
    lists = [each for each in (request.tools, kind.tools) if each is not None]
    forbidden = [*request.disallowed_tools, *kind.denied_tools]
    if not lists and not forbidden:
        return None, ()
    added = [name for name in LATER_TOOLS if later and name not in host_tools]
    own = (*TOOL_NAMES, *added, *sorted(host_tools))
    for name in translate([*(request.tools or ()), *request.disallowed_tools]).unknown:
        if name not in host_tools:
            message = f"Unknown tool '{clip(name, 80)}'.{suggest(name, own)} Known: {', '.join(own)}."
            raise Refusal("UNKNOWN_TOOL", message)

    tools, served = set(own), [EVERY_SERVER]
    for wanted in lists:
        granted, granted_served = _granted(wanted, host_tools, servers, warn)
        tools &= granted
        served = _common(served, granted_served)

    # Denying part of a tool, as in `Bash(rm *)`, denies the whole tool.
    bare = [name.partition("(")[0].strip() for name in forbidden]
    standard = own if later else TOOL_NAMES
    denied_standard = set(translate_denied(name for name in bare if name not in host_tools)) & set(standard)
    denied_hosted = [name for name in sorted(host_tools) if name in bare or "*" in bare]
    denied_served = [each for each in dict.fromkeys(patterns(bare)) if _may_exist(each, servers)]
    if not lists and not denied_standard and (denied_hosted or denied_served):
        return None, (*denied_hosted, *denied_served)

    tools -= {*denied_standard, *denied_hosted}
    served = [
        each
        for each in served
        if (servers or each != EVERY_SERVER or any(EVERY_SERVER in wanted for wanted in lists))
        and "*" not in bare
        and not any(covers(denied, each) for denied in denied_served)
    ]
    return (*(name for name in own if name in tools), *served), tuple(denied_served if served else ())


def _granted(
    wanted: Sequence[str],
    host_tools: Collection[str],
    servers: Collection[str] | None,
    warn: Callable[[str], None],
) -> tuple[set[str], list[str]]:
    """Give the standard and host tools that one list grants, and its patterns for MCP tools."""
    found = translate(name for name in wanted if name not in host_tools)
    served = [EVERY_SERVER] if "*" in wanted else []
    for name in (*found.unavailable, *found.unknown):
        if name.startswith(MCP) and "(" not in name and _may_exist(pattern(name), servers):
            served.append(pattern(name))
        else:
            warn(lacking(name))
    return {*found.known, *(name for name in host_tools if name in wanted or "*" in wanted)}, served


def _may_exist(wanted: str, servers: Collection[str] | None) -> bool:
    return servers is None or any(reaches(wanted, server) for server in servers)


def _common(these: list[str], those: list[str]) -> list[str]:
    both = [each for each in these if any(covers(wide, each) for wide in those)]
    both += [each for each in those if any(covers(wide, each) for wide in these)]
    return list(dict.fromkeys(both))
