"""Warns of prompts and agent types that ask for a tool which the run does not have.

A model seldom calls a tool that it was not offered: it answers without it. So the calls alone would not tell.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

from ...agents.tools.mcp.names import MCP, reaches
from ...protocol.abilities.lack import Lack
from ...protocol.abilities.tools import WEB_NAMES, WEB_OFF, no_server, no_tool, tools_named
from ...protocol.launch import Launch
from ...protocol.tasks import Setup
from .route import Roster


def why_missing(name: str, web: bool, roster: Roster) -> Lack | None:
    """Why a run has no tool for a name that `tools_named` gave, if it has none."""
    if name in roster.tools:
        return None
    if name in WEB_NAMES:
        return None if web else WEB_OFF
    if name.startswith(MCP):
        return None if any(reaches(name, server) for server in roster.servers) else no_server(name)
    return no_tool(name)


class NamedTools:
    def __init__(self, launch: Launch, roster: Roster, warn: Callable[[str], None]) -> None:
        self._options = launch.options
        self._roster = roster
        self._warn = warn
        args = launch.args if isinstance(launch.args, str) else ""
        self._in_script = {name for name, _ in self._missing(_names(f"{launch.source.text}\n{args}"))}

    def check(self, prompt: str, setup: Setup) -> None:
        if setup.agent:
            return  # A function or an ACP agent has tools of its own.
        whose = f"The agent type '{setup.agent_type}'" if setup.agent_type else "A task's system prompt"
        for name, lack in self._missing(_instructions_names(setup.instructions)):
            self._warn(f"{whose} asks for {name}. {lack}")
        # In a real run, a name that the script does not have came with a file or an answer.
        if self._in_script or self._options.rehearsal:
            for name, lack in self._missing(_names(prompt)):
                if name in self._in_script or self._options.rehearsal:
                    self._warn(f"A prompt asks for {name}. {lack}")

    def _missing(self, names: Iterable[str]) -> list[tuple[str, Lack]]:
        lacks = ((name, why_missing(name, self._options.web, self._roster)) for name in names)
        return [(name, lack) for name, lack in lacks if lack]


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name, _ in tools_named(text)))[:20]


_instructions_names = lru_cache(64)(_names)
