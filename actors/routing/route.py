"""Resolves a task's request to its child's `Setup`. Every option is honoured or refused."""

import math
import posixpath
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ...agents.project.agent_types import PartlySupportedType, find_agent_type
from ...agents.project.plugin_root import names_plugin_root
from ...agents.tools.names import WEB_TOOLS, translate
from ...protocol.errors import Refusal, suggest
from ...protocol.evidence import Check
from ...protocol.launch import Options
from ...protocol.settings import ALIASES, REHEARSAL, TIERS
from ...protocol.tasks import EFFORTS, AgentType, Setup
from ...protocol.turns import Access, Skill
from ...protocol.values import clip
from .call_payloads import TaskRequest
from .check_permission import may_run, program_variable
from .tool_choice import choose_tools, narrow_shell

NO_MODEL = (
    "No model is set. Pass --model anthropic:claude-sonnet-5-5 (or deepseek:…, ollama:…, openai-chat:NAME),"
    ' set CALLBOARD_MODEL, or put model = "…" in callboard.toml. --model rehearsal needs no key and spends'
    " nothing."
)


@dataclass(frozen=True)
class Roster:
    """The agents and tools that a run's tasks can name."""

    functions: Collection[str]
    types: Mapping[str, AgentType]
    acp: Collection[str] = ()
    tools: Collection[str] = ()
    """The tools that the host's program supplies."""
    servers: Collection[str] = ()
    """The names of its MCP servers."""
    free: Collection[str] = ()
    """Function and ACP agents that the user says cost nothing."""
    plugin_root: str | None = None
    """The folder of the plugin that the run's script lies in."""
    later_tools: bool = False
    """See `Launch.later_tools`."""
    skills: tuple[Skill, ...] = ()
    readable: tuple[str, ...] = ()
    """See `Access.readable`."""


def route(
    request: TaskRequest, options: Options, roster: Roster, access: Access, warn: Callable[[str], None]
) -> Setup:
    asked = request.agent_type or request.subagent_type
    if request.subagent_type not in (None, asked):
        raise Refusal("BAD_CALL", "agentType and subagentType name different agents. Give one of them.")
    agent, kind = _choose(asked, options, roster)
    for key in kind.ignored if isinstance(kind, PartlySupportedType) else ():
        warn(f"The agent type '{kind.name}' has `{key}` in its front matter, which has no effect here.")
    for warning in kind.not_preloaded:
        warn(warning)
    function = agent in roster.functions
    model = request.model or (kind.model if not request.model_hint else None) or request.model_hint
    effort = request.effort or kind.effort
    wide_request, wide_kind, patterns = (
        narrow_shell(request, kind) if roster.later_tools else (request, kind, ())
    )
    if (
        function
        and not (request.disallowed_tools or kind.denied_tools)
        and None in (request.tools, kind.tools)
    ):
        tools, denied = request.tools if request.tools is not None else kind.tools, ()
    else:
        tools, denied = choose_tools(
            wide_request, wide_kind, roster.tools, warn, roster.servers, roster.later_tools
        )
        patterns = patterns if "shell" in (tools or ()) else ()
    if not agent and (listed := (*(wide_request.tools or ()), *(wide_kind.tools or ()))):
        wanted = set(translate(name for name in listed if name != "*").known)
        if not options.web and wanted.intersection(WEB_TOOLS).difference(roster.tools):
            warn("Some tasks list WebFetch or WebSearch, and the web is off. --web turns it on.")
        if not (request.read_only or kind.read_only or access.attended):
            _warn_of_permissions(wanted.intersection(tools or ()), access, warn)
    if not agent and effort and effort not in EFFORTS:
        raise Refusal(
            "EFFORT_UNSUPPORTED", f"Unknown effort '{clip(effort, 40)}'. Use one of {', '.join(EFFORTS)}."
        )
    if request.images and agent and not function:
        raise Refusal(
            "OPTION_UNSUPPORTED",
            f"The ACP agent '{agent}' cannot be given images. Name the files in its prompt, for it to read.",
        )
    if options.rehearsal:
        model = REHEARSAL
    elif agent:
        refuse_unmetered(agent, options, roster, warn)
        model = ":".join(filter(None, (request.provider, model))) or None
    else:
        model = _model(model, request.provider, options, warn)
    _refuse_checks(request, options, access, warn)
    # The host's own tools can write at any level.
    if not agent and not roster.tools:
        _refuse_mutation(request, options, access, warn)
    if request.worktree and request.isolation == "shared-cwd":
        raise Refusal("BAD_CALL", "A task cannot have both `worktree` and isolation: 'shared-cwd'.")
    worktree = bool(request.worktree) or (
        request.isolation == "worktree" if request.isolation else kind.worktree
    )
    batch = options.batch if request.batch is None else request.batch
    return Setup(
        kind="rehearsal" if options.rehearsal else "function" if function else "acp" if agent else "model",
        agent=agent,
        agent_type=asked,
        instructions="\n\n".join(filter(None, (kind.instructions, (request.system or "").strip()))),
        model=model,
        effort=effort,
        max_tokens=request.max_tokens,
        output_schema=request.output_schema,
        read_only=bool(request.read_only) or kind.read_only,
        tools=tools,
        denied_tools=denied,
        worktree=worktree and not options.rehearsal,
        worktree_name=request.worktree,
        write_scopes=None if request.write_scopes is None else tuple(map(_scope, request.write_scopes)),
        verification=request.verification,
        # A placeholder takes no working time, and its preparation must not fail a rehearsal.
        timeout_ms=math.ceil(request.timeout_ms) if request.timeout_ms and not options.rehearsal else None,
        retries=request.retries,
        max_turns=request.max_turns or kind.max_turns,
        temperature=request.temperature,
        seed=request.seed,
        batch=batch and not (agent or options.rehearsal),
        shell_patterns=patterns,
        plugin_root=_plugin_root(request, kind, roster),
        preloaded=kind.preloaded,
    )


def _warn_of_permissions(wanted: set[str], access: Access, warn: Callable[[str], None]) -> None:
    """A model is not shown the tools that it may not use, so no refused call would tell."""
    if "shell" in wanted and access.permissions != "shell" and not access.allow:
        warn("Some tasks list Bash, and the run allows no commands. --permissions shell or --allow would.")
    if wanted & {"write", "edit"} and access.permissions == "read":
        warn("Some tasks list Write or Edit, and the run allows no edits. --permissions write would.")


def _plugin_root(request: TaskRequest, kind: AgentType, roster: Roster) -> str | None:
    if kind.plugin_root and names_plugin_root(kind.instructions, *(kind.tools or ())):
        return kind.plugin_root
    root = roster.plugin_root or kind.plugin_root
    texts = (request.prompt, request.system or "", *(request.tools or ()))
    return root if root and names_plugin_root(*texts) else None


def refuse_unmetered(agent: str, options: Options, roster: Roster, warn: Callable[[str], None]) -> None:
    """Refuse or warn of a function or ACP agent under a spend limit, since neither reports usage."""
    if agent in roster.free:
        return
    remedy = "If it spends nothing, list it in the `free_agents` setting."
    if options.max_cost is not None or (options.max_tokens is not None and agent not in roster.functions):
        raise Refusal(
            "UNMETERED_AGENT",
            f"The agent '{agent}' reports no usage, so the run's limit could not be kept. {remedy}",
        )
    if options.max_tokens is not None:
        warn(f"The function '{agent}' reports no usage, so max_tokens does not cover it. {remedy}")


def allow_pattern(check: Check) -> str | None:
    """The `--allow` pattern that would let it run, if one can."""
    return None if program_variable(check) else f"{check.argv[0]} *"


def not_permitted(check: Check) -> str:
    needs = f"The check `{clip(check.command_line, 200)}` needs --permissions shell"
    if name := program_variable(check):
        return f"{needs}, because {name} can make it run another program."
    return f"{needs}, or --allow {shlex.quote(clip(check.argv[0], 200) + ' *')}."


def _refuse_checks(request: TaskRequest, options: Options, access: Access, warn: Callable[..., None]) -> None:
    for check in request.verification.checks if request.verification and not access.attended else ():
        if not may_run(check, access):
            if not options.rehearsal:
                raise Refusal("PERMISSION_DENIED", not_permitted(check))
            warn(f"In a real run: {not_permitted(check)}", allow_pattern(check))


def _refuse_mutation(
    request: TaskRequest, options: Options, access: Access, warn: Callable[[str], None]
) -> None:
    """Refuse a task that must change a file but may not: it would cost money and fail."""
    rules = request.verification
    may_write = access.permissions != "read" or access.attended or access.allow
    if rules and rules.requires_mutation and rules.enforcement == "hard" and not may_write:
        message = "A task with verification.requiresMutation needs --permissions write."
        if not options.rehearsal:
            raise Refusal("PERMISSION_DENIED", message)
        warn(f"In a real run: {message}")


def _scope(scope: str) -> str:
    """Normalise a write scope. `src/**` means `src`, and any other glob is refused."""
    path = scope.removesuffix("/**/*").removesuffix("/**").removesuffix("/*")
    if "*" in path or "?" in path:
        raise Refusal(
            "BAD_CALL", f"writeScopes: '{clip(scope, 80)}' must be a file or a folder, not a pattern."
        )
    return posixpath.normpath(path)


def provider_of(setup: Setup) -> str:
    return (setup.model or "").partition(":")[0] if setup.kind == "model" else setup.kind


_PLAIN = AgentType("general-purpose")


def _choose(asked: str | None, options: Options, roster: Roster) -> tuple[str | None, AgentType]:
    """Return the host function or ACP agent that does the task, if any, and the agent type to apply."""
    default = options.default_agent
    name = asked or default
    if name is None:
        return None, _PLAIN
    own = [*roster.functions, *roster.acp]
    if name in own:
        return name, _PLAIN
    if kind := find_agent_type(roster.types, name):
        return default if default in own else None, kind
    if asked == "spawn":
        # DeepSeek Harness's scripts may name its default transport here.
        return _choose(None, options, roster)
    raise Refusal("UNKNOWN_AGENT", unknown_type_error(name, roster))


def is_known_type(name: str, roster: Roster) -> bool:
    return name in (*roster.functions, *roster.acp, "spawn") or bool(find_agent_type(roster.types, name))


def unknown_type_error(name: str, roster: Roster, *, brief: bool = False) -> str:
    known = [*roster.functions, *roster.acp, *roster.types]
    scoped = [each for each in known if each.endswith(f":{name}")]
    hint = f" Did you mean '{scoped[0]}'?" if scoped else suggest(name, known)
    message = f"Unknown agent type '{clip(name, 80)}'.{hint}"
    if brief:
        return message
    plugin, colon, _ = name.partition(":")
    siblings = [each for each in known if colon and each.startswith(f"{plugin}:")]
    remedy = "A Markdown file in .claude/agents/ defines a new one."
    if colon and not siblings:
        remedy = (
            f"No plugin '{clip(plugin, 80)}' with agents is enabled here: install it with Claude Code, or"
            " run the script from inside the plugin's folder."
        )
    return f"{message} Known: {clip(', '.join(siblings or known), 1500)}. {remedy}"


def _model(asked: str | None, provider: str | None, options: Options, warn: Callable[[str], None]) -> str:
    model = None if asked == "inherit" else asked
    if model:
        # Ignore a suffix as in `opus[1m]`: the context size is that of the tier's model.
        alias = model.partition("[")[0]
        tier = alias if alias in TIERS else options.aliases.get(alias) or ALIASES.get(alias)
        if tier is None and provider:
            return model if model.startswith(f"{provider}:") else f"{provider}:{model}"
        if tier is not None:
            model = options.tiers.get(tier)
            if model is None and options.model:
                warn(
                    f"The {tier} tier has no model of its own, so it uses {options.model}."
                    f" Set tiers.{tier} in callboard.toml to change that."
                )
    model = model or options.model
    if model is None:
        raise Refusal("NO_MODEL", NO_MODEL)
    if model == REHEARSAL:
        raise Refusal("UNKNOWN_MODEL", "Only a whole run can be a rehearsal: pass --model rehearsal.")
    if provider:
        return f"{provider}:{model.split(':', 1)[-1]}"
    if ":" not in model and options.model and ":" in options.model:
        return f"{options.model.partition(':')[0]}:{model}"
    return model
