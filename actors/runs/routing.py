"""From what a task asks for to what its child gets. Every option is honoured or refused."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ...agents.definitions import find_agent_type
from ...agents.tools.names import TOOL_NAMES, translate, translate_denied
from ...protocol.errors import Refusal, suggest
from ...protocol.launch import Options
from ...protocol.settings import ALIASES, REHEARSAL, TIERS
from ...protocol.tasks import EFFORTS, AgentType, Setup
from ...protocol.values import clip
from .requests import TaskRequest

NO_MODEL = (
    "No model is set. Pass --model anthropic:claude-sonnet-4-5 (or deepseek:…, ollama:…, openai-chat:NAME),"
    ' set CALLBOARD_MODEL, or put model = "…" in callboard.toml. --model rehearsal needs no key and spends'
    " nothing."
)


@dataclass(frozen=True)
class Roster:
    """The agents that a run's tasks can name."""

    functions: Collection[str]
    types: Mapping[str, AgentType]


def route(request: TaskRequest, options: Options, roster: Roster, warn: Callable[[str], None]) -> Setup:
    asked = request.agent_type or request.subagent_type
    if request.subagent_type not in (None, asked):
        raise Refusal("BAD_CALL", "agentType and subagentType name different agents. Give one of them.")
    function, kind = _choose(asked, options, roster)
    model = request.model or (kind.model if not request.model_hint else None) or request.model_hint
    if function:
        tools = request.tools if request.tools is not None else kind.tools
        if request.disallowed_tools or kind.denied_tools or None not in (request.tools, kind.tools):
            tools = _tools(request, kind, warn)
        model = ":".join(filter(None, (request.provider, model))) or None
    else:
        tools = _tools(request, kind, warn)
        if (effort := request.effort or kind.effort) and effort not in EFFORTS:
            message = f"Unknown effort '{clip(effort, 40)}'. Use one of {', '.join(EFFORTS)}."
            raise Refusal("EFFORT_UNSUPPORTED", message)
        model = REHEARSAL if options.rehearsal else _model(model, request.provider, options, warn)
    worktree = request.isolation == "worktree" if request.isolation else kind.worktree
    return Setup(
        kind="rehearsal" if options.rehearsal else "function" if function else "model",
        agent=function,
        agent_type=asked,
        instructions=kind.instructions,
        model=REHEARSAL if options.rehearsal else model,
        effort=request.effort or kind.effort,
        max_tokens=request.max_tokens,
        output_schema=request.output_schema,
        read_only=request.read_only or kind.read_only,
        tools=tools,
        worktree=worktree and not options.rehearsal,
    )


def provider_of(setup: Setup) -> str:
    return (setup.model or "").partition(":")[0] if setup.kind == "model" else setup.kind


_PLAIN = AgentType("general-purpose")


def _choose(asked: str | None, options: Options, roster: Roster) -> tuple[str | None, AgentType]:
    """Give the host function that does the task, if any, and the agent type that shapes it."""
    default = options.default_agent
    name = asked or default
    if name is None:
        return None, _PLAIN
    if name in roster.functions:
        return name, _PLAIN
    if kind := find_agent_type(dict(roster.types), name):
        return default if default in roster.functions else None, kind
    known = [*roster.functions, *roster.types]
    raise Refusal(
        "UNKNOWN_AGENT",
        f"Unknown agent type '{clip(name, 80)}'.{suggest(name, known)} Known: {', '.join(known)}."
        " A Markdown file in .claude/agents/ defines a new one.",
    )


def _model(asked: str | None, provider: str | None, options: Options, warn: Callable[[str], None]) -> str:
    model = None if asked == "inherit" else asked
    if model:
        # `opus[1m]` is an alias with a wish for a long context, which is the tier's model's business.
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


def _tools(request: TaskRequest, kind: AgentType, warn: Callable[[str], None]) -> tuple[str, ...] | None:
    if request.tools is None and kind.tools is None and not (request.disallowed_tools or kind.denied_tools):
        return None
    for name in translate([*(request.tools or ()), *request.disallowed_tools]).unknown:
        raise Refusal(
            "UNKNOWN_TOOL",
            f"Unknown tool '{clip(name, 80)}'.{suggest(name, TOOL_NAMES)} Known: {', '.join(TOOL_NAMES)}.",
        )
    tools = set(TOOL_NAMES)
    for wanted in (request.tools, kind.tools):
        if wanted is not None:
            found = translate(wanted)
            tools &= set(found.known)
            for name in (*found.unavailable, *found.unknown):
                warn(f"Callboard has no tool '{clip(name, 80)}', so the agents that list it work without it.")
    tools -= set(translate_denied([*request.disallowed_tools, *kind.denied_tools]))
    return tuple(name for name in TOOL_NAMES if name in tools)
