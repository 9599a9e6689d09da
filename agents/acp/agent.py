"""The `Agent` port for programs that speak ACP. Importing this module does not load the SDK."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module

from ...protocol.errors import Refusal, suggest
from ...protocol.ports import Working
from ...protocol.provider_keys import learn_agent_keys
from ...protocol.settings import AcpCommand
from ...protocol.tasks import Setup
from ...protocol.turns import Failed, Report, Turn, TurnEnd
from ..channel import Channel
from ..loop_turns import LoopTurns
from .launch import find_program, require_read_only
from .permissions import AcpPermissions


class AcpAgent:
    converses = True

    def __init__(self, commands: Mapping[str, AcpCommand], loop: asyncio.AbstractEventLoop) -> None:
        for command in commands.values():
            learn_agent_keys({name: os.environ.get(name, "") for name in command.pass_env} | command.env)
        self._commands = commands
        self._loaded = False
        self._turns = LoopTurns(loop)

    async def vet(self, setup: Setup) -> None:
        name, command = setup.agent or "", self._command(setup)
        asked = {
            "model": setup.model,
            "effort": setup.effort,
            "maxTokens": setup.max_tokens,
            "maxTurns": setup.max_turns,
            "temperature": setup.temperature,
            "seed": setup.seed,
            "tools": setup.denied_tools or (None if setup.tools == ("*",) else setup.tools),
            "writeScopes": setup.write_scopes,
        }
        if options := [option for option, value in asked.items() if value is not None]:
            raise Refusal(
                "OPTION_UNSUPPORTED",
                f"The ACP agent '{name}' cannot honour {' or '.join(options)}: it has its own model and "
                "tools. Leave that out, or give the task to a model.",
            )
        await self._load()
        await asyncio.to_thread(find_program, name, command)
        if setup.read_only:
            await asyncio.to_thread(require_read_only, name)

    def start(self, turn: Turn, report: Callable[[Report], None]) -> Working:
        channel, gate = Channel(report, turn.steers), AcpPermissions(turn, report)
        return self._turns.start(partial(self._converse, turn, channel, gate), channel, gate.settle)

    async def close(self) -> None:
        await self._turns.close()

    def _command(self, setup: Setup) -> AcpCommand:
        name = setup.agent or ""
        if name not in self._commands:
            raise Refusal("AGENT_NOT_FOUND", f"There is no [acp.{name}].{suggest(name, self._commands)}")
        return self._commands[name]

    async def _load(self) -> None:
        if self._loaded:
            return
        try:
            # The import takes a second, which would block the loop.
            await asyncio.to_thread(import_module, "acp.connection")
        except ImportError:
            raise Refusal(
                "MISSING_PACKAGE", "ACP agents need a package: pip install 'callboard[acp]'"
            ) from None
        self._loaded = True

    async def _converse(self, turn: Turn, channel: Channel, gate: AcpPermissions) -> TurnEnd:
        await self._load()
        from .conversation import AcpConversation

        command = self._command(turn.setup)
        if not turn.lent:
            return await AcpConversation(turn, command, channel, gate, []).run()
        try:
            await asyncio.to_thread(import_module, ".team_tools", __package__)
        except ImportError as error:
            return Failed(
                f"The ACP agent '{turn.setup.agent}' gets this task's tools over MCP, but the MCP SDK is "
                f"missing or too old ({error}). Run pip install 'callboard[mcp]'",
                fatal=True,
            )
        from .team_tools import Lender

        async with Lender(gate.loan, gate.toolbox).serving() as server:
            return await AcpConversation(turn, command, channel, gate, [server]).run()
