"""Tells a model which of its background commands ended with an earlier Child, as in a resume."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestPart, ToolCallPart, UserPromptPart

from ...protocol.errors import CallboardError
from ...protocol.turns import Turn
from ...protocol.values import clip, well_formed
from ...sandbox.commands.background import commands_of
from ..tools.shell import SHELL
from .instructions import prompt

_KEY = "background"
"""In a stored request's metadata, which no model is sent: the command lines that were running, by id."""
_LINE_CHARS = 200


class LostCommands:
    def __init__(self, turn: Turn, messages: Sequence[ModelMessage]) -> None:
        self._commands = commands = None if turn.repair else commands_of(turn.access)
        last = next(each for each in reversed(messages) if isinstance(each, ModelRequest))
        were_running: dict[str, str] = (last.metadata or {}).get(_KEY, {})
        known = commands.started if commands else {}
        self._untold = [f"{id} ({line})" for id, line in were_running.items() if id not in known]

    def add(self, calls: Sequence[ToolCallPart]) -> None:
        """These calls may have run before an interruption, and no stored request tells of them."""
        for call in (each for each in calls if each.tool_name == SHELL.name):
            with suppress(CallboardError, ValueError, AssertionError):
                if (given := SHELL.parse(call.args_as_dict())).background:
                    self._untold.append(clip(given.command, _LINE_CHARS))

    def request(self, parts: Sequence[ModelRequestPart]) -> ModelRequest:
        """Make the next request of `parts`, with the notice if one is due."""
        if self._untold:
            notice = prompt("commands_lost", commands="\n".join(f"- {each}" for each in self._untold))
            parts, self._untold = [*parts, UserPromptPart(well_formed(notice))], []
        running = self._commands.running if self._commands else ()
        lines = {each.id: well_formed(clip(each.line, _LINE_CHARS)) for each in running}
        return ModelRequest(parts, metadata={_KEY: lines} if lines else None)
