"""The privileges (grants) in a project's own settings files: describing them, and stripping them."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...protocol.settings import AcpCommand, McpServer, Settings
from ...protocol.views.notices import shown_url

_USUAL = Settings()
_POWERS = (
    *("permissions", "allow", "approval_mode", "resume", "secrets.allow"),
    *("commands.sandbox", "commands.network", "commands.writable", "commands.pass_env"),
    *("worktree.setup", "worktree.copy", "worktree.env", "acp", "mcp", "ray"),
    *("web.enabled", "web.allow_local", "web.search_url", "notify", "checks"),
    *("metrics_port", "metrics_host", "workbench.allowed_hosts", "workbench.open_metrics"),
)
# These only choose among the user's own providers, or say what they cost.
_CHOICES = ("model", "tiers", "aliases", "default_agent", "prices", "free_agents", "max_agents")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)")
_SECRET_WORD = r"[\w-]*(?:key|token|secret|passw|auth|credential)[\w-]*"
_SECRET_FLAG = re.compile(f"--?{_SECRET_WORD}", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    rf"(^{_SECRET_WORD}(?:=|: )|[?&][\w.-]+=|://(?=[^/\s]*@))(?:(?<=://)[^/\s]*(?=@)|[^&]+)", re.IGNORECASE
)


class Grant(NamedTuple):
    text: str
    needs_consent: bool = True


def without_grants(settings: Settings) -> Settings:
    """Strip all grants, keeping only settings that restrict a run or tune the host."""
    for name in _granted(settings):
        table, _, key = name.rpartition(".")
        value = _value(_USUAL, name)
        change = {table: replace(getattr(settings, table), **{key: value})} if table else {key: value}
        settings = replace(settings, **change)
    return replace(settings, untrusted=True, mcp_json=False)


def grants_of(settings: Settings) -> Iterator[Grant]:
    """Describe what `settings` grant. The values of variables and headers are never shown."""
    for name in _granted(settings):
        if name == "mcp":
            yield from server_grants(settings.mcp)
        elif name == "acp":
            yield from (_agent_grant(*each) for each in settings.acp.items())
        elif name == "worktree.setup":
            yield from (Grant(f"worktree.setup runs: {_command(argv)}") for argv in settings.worktree.setup)
        elif name == "checks":
            yield from (Grant(f"checks runs, for a team: {_command(argv)}") for argv in settings.checks)
        elif name == "web.search_url":
            yield Grant(f"web.search_url is sent the searches: {_masked(settings.web.search_url or '')}")
        elif name == "notify":
            yield from (
                Grant(f"notify posts results and questions to {shown_url(u)}") for u in settings.notify
            )
        elif name == "worktree.env":
            yield Grant(f"worktree.env sets {', '.join(settings.worktree.env)}")
        else:
            value = json.dumps(msgspec.to_builtins(_value(settings, name)), ensure_ascii=False)
            yield Grant(f"{name} = {value}", name in _POWERS)


def server_grants(servers: Mapping[str, McpServer]) -> Iterator[Grant]:
    """Describe what MCP servers are granted. Pass them as written, with no variable expanded."""
    for name, server in servers.items():
        if server.command:
            parts = [f"starts: {_command((server.command, *server.args))}", *_listed("sets", server.env)]
        else:
            parts = [f"connects to {_masked(server.url or '')}", *_listed("with the headers", server.headers)]
        parts += _listed("is sent the variables", _VARIABLE.findall(repr(server)))
        parts += _listed("its tools need only", [server.needs] if server.needs == "read" else [])
        yield Grant(f"MCP server '{name}' {'; '.join(parts)}")


def _agent_grant(name: str, agent: AcpCommand) -> Grant:
    more = (*_listed("sets", agent.env), *_listed("is sent the variables", agent.pass_env))
    return Grant("; ".join((f"ACP agent '{name}' starts: {_command(agent.command)}", *more)))


def _granted(settings: Settings) -> list[str]:
    narrower = {
        "approval_mode": settings.approval_mode == "always",
        "commands.sandbox": settings.commands.sandbox == "required",
        "max_agents": settings.max_agents < _USUAL.max_agents,
    }
    changed = (name for name in (*_POWERS, *_CHOICES) if _value(settings, name) != _value(_USUAL, name))
    return [name for name in changed if not narrower.get(name)]


def _value(settings: Settings, name: str) -> object:
    return reduce(getattr, name.split("."), settings)


def _listed(words: str, names: Iterable[str]) -> list[str]:
    return [f"{words} {text}"] if (text := ", ".join(dict.fromkeys(names))) else []


def _command(argv: tuple[str, ...]) -> str:
    pairs = zip(("", *argv), argv, strict=False)
    return shlex.join(
        _hidden(word) if _SECRET_FLAG.fullmatch(flag) else _masked(word) for flag, word in pairs
    )


def _masked(word: str) -> str:
    return _SECRET_VALUE.sub(lambda found: found[1] + _hidden(found[0][len(found[1]) :]), word)


def _hidden(value: str) -> str:
    """Mask only what looks like a credential, so that a command cannot hide behind a secret-like flag."""
    return "***" if re.fullmatch(r"(?:Bearer |Basic )?[\w.~+/=:%-]+", value) else value
