"""Applies a capsule's manifest to a launch, and checks its requirements before the run is created.

A capsule is a script together with its manifest.
"""

from collections.abc import Mapping

from msgspec import UNSET
from msgspec.structs import replace

from ..actors.routing.route import Roster
from ..actors.runs.io import check_args
from ..agents.project.skill_text import usable_skill
from ..agents.tools.names import WEB_TOOLS, translate
from ..protocol.capsule import NO_LIMIT, Requires
from ..protocol.errors import BadInput, Refusal
from ..protocol.launch import Launch
from ..protocol.scripts import Source
from ..protocol.settings import Settings
from ..sandbox.checker.pool import Checker
from ..sandbox.git import worktrees


def with_defaults(launch: Launch, given: Mapping[str, object]) -> Launch:
    """Apply the manifest's token budget, unless the caller's own options, `given`, set `max_tokens`."""
    manifest, options = launch.source.manifest, launch.options
    if manifest and manifest.token_budget and "max_tokens" not in given:
        budget = min(manifest.token_budget, options.max_tokens or manifest.token_budget)
        launch = replace(launch, options=replace(options, max_tokens=budget))
    return launch


def with_text_as_args(launch: Launch) -> Launch:
    """Wrap plain-text args as `request` or `question`, if the input schema has such a property."""
    manifest = launch.source.manifest
    if isinstance(launch.args, str) and manifest and manifest.input_schema:
        for name in ("request", "question"):
            if name in manifest.input_schema.get("properties", ()):
                return replace(launch, args={name: launch.args})
    return launch


async def preflight(launch: Launch, roster: Roster, settings: Settings, checker: Checker) -> None:
    source = launch.source
    if not (wrapper := source.capsule):
        return
    if launch.execution != "trusted-package" and launch.origin != "run-snapshot":
        most = max(settings.max_agents, launch.options.max_agents)
        refuse_above_ceilings(source, most, settings.capacity.slots)
    if (schema := wrapper.manifest.input_schema) is not UNSET:
        await check_args(checker, source.name, schema, launch.args)
    if wrapper.requires and (unmet := await _unmet(wrapper.requires, launch, roster)):
        raise BadInput("UNMET_REQUIREMENT", f"{source.name} requires {'; '.join(unmet)}.")


def refuse_above_ceilings(source: Source, max_agents: int, slots: int) -> None:
    if not (manifest := source.manifest):
        return
    for field, asked, ceiling, setting in (
        ("maxAgents", manifest.max_agents, max_agents, "the max_agents setting"),
        ("maxConcurrency", manifest.max_concurrency, slots, "the number of slots"),
    ):
        if ceiling < asked < NO_LIMIT:
            raise BadInput(
                "BAD_CAPSULE", f"{source.file}: manifest.{field}: {asked} is above {setting}, {ceiling}."
            )


async def _unmet(requires: Requires, launch: Launch, roster: Roster) -> list[str]:
    unmet: list[str] = []
    workspace, environment = launch.workspace, requires.environment or ()
    if "git-repo" in environment and not await worktrees.in_work_tree(workspace):
        unmet.append(f"a git repository, and {workspace} is in none")
    elif "worktree-capable" in environment:
        try:
            await worktrees.vet(workspace)
        except Refusal as refusal:
            unmet.append(f"worktrees ({refusal.message.removesuffix('.')})")
    unmet += [f"the tool '{n}', which this host lacks" for n in requires.tools or () if not _has(n, roster)]
    if not launch.options.web:
        standard = translate(n for n in requires.tools or () if n != "*" and n not in roster.tools).known
        unmet += [f"the tool '{name}' (pass --web)" for name in standard if name in WEB_TOOLS]
    unmet += [
        f"the MCP server '{name}' (add it to .mcp.json or callboard.toml)"
        for name in requires.mcp or ()
        if name not in roster.servers
    ]
    for name in requires.skills or ():
        try:
            usable_skill(roster.skills, name)
        except Refusal as refusal:
            unmet.append(f"the skill '{name}' ({refusal.message.removesuffix('.')})")
    return unmet


def _has(tool: str, roster: Roster) -> bool:
    of_a_server = any(tool.startswith(f"mcp__{server}__") for server in roster.servers)
    return tool in roster.tools or of_a_server or bool(translate([tool]).known)
