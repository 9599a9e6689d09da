"""The `lint` command's findings: a script's own, and the tools that it asks for and this project lacks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...actors.routing.named_tools import why_missing
from ...actors.routing.route import Roster
from ...agents.project.agent_types import find_agent_type
from ...agents.project.definitions import load_agent_types
from ...agents.project.plugins import RunPlugins, installed_plugins, plugin_around
from ...agents.tools.mcp.config import declared_servers
from ...protocol.abilities.tools import LACKING, tools_named
from ...protocol.errors import BadInput
from ...protocol.scripts import Inspection, LintFinding, Mention
from ...protocol.settings import Settings
from ...protocol.tasks import AgentType
from ..project.inputs import load_settings
from ..scripts.loader import ScriptLoader


def lint_findings(loader: ScriptLoader, target: str, workspace: Path) -> list[LintFinding]:
    inspection = loader.inspect(target, workspace)
    findings = [*inspection.findings, *_missing_tools(inspection, workspace)]
    return sorted(findings, key=lambda each: (each.line, each.column))


def _missing_tools(inspection: Inspection, workspace: Path) -> Iterator[LintFinding]:
    if not (source := inspection.source):
        return
    settings, servers = Settings(), ()
    with suppress(BadInput):  # A fault in the settings is not the script's.
        settings = load_settings(workspace, {})
        servers = tuple(declared_servers(settings.mcp, str(workspace) if settings.mcp_json else None))
    ignored: list[str] = []
    own = plugin_around(source.path, source.text, ignored.append)
    installed = installed_plugins(workspace, workspace, ignored.append)
    plugins = RunPlugins(own, (*filter(None, [own]), *installed))
    types, _ = load_agent_types(str(workspace), plugins=plugins)
    asked: dict[tuple[str, str], Mention] = {("The script", each.text): each for each in inspection.tools}
    for mention in inspection.agent_types:
        if kind := find_agent_type(types, mention.text):
            for name in _asked_for(kind):
                asked.setdefault((f"The agent type '{mention.text}'", name), mention)
    roster = Roster((), types, servers=servers)
    for (who, name), place in asked.items():
        if lack := why_missing(name, settings.web.enabled, roster):
            message = f"{who} asks for {name}. {lack}"
            yield LintFinding("warning", "MISSING_TOOL", message, source.file, place.line, place.column)


def _asked_for(kind: AgentType) -> Iterator[str]:
    listed = (name.partition("(")[0].strip() for name in kind.tools or ())
    yield from (name for name in listed if name in LACKING or any(tools_named(name)))
    yield from (name for name, _ in tools_named(kind.instructions))
