"""The `Agent` port for programs that speak ACP. Importing this module does not load the SDK."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from importlib import import_module

from ...protocol.errors import Refusal, suggest
from ...protocol.ports import Working
from ...protocol.settings import AcpCommand
from ...protocol.tasks import Setup
from ...protocol.turns import (
    Cancel,
    Cancelled,
    Failed,
    Instruction,
    Recorded,
    Report,
    Steer,
    Turn,
    TurnEnd,
    Verdict,
)
from ...protocol.values import well_formed
from ..model.channel import Channel
from .gate import Gate
from .launch import find_program, require_read_only


class AcpAgent:
    converses = True

    def __init__(self, commands: Mapping[str, AcpCommand], loop: asyncio.AbstractEventLoop) -> None:
        self._commands = commands
        self._loop = loop
        self._loaded = False
        self._turns: set[_Working] = set()

    async def vet(self, setup: Setup) -> None:
        name, command = setup.agent or "", self._command(setup)
        asked = {
            "model": setup.model,
            "effort": setup.effort,
            "maxTokens": setup.max_tokens,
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
        working = _Working(self._loop, Channel(report, turn.steers), Gate(turn.setup, turn.access, report))
        try:
            self._loop.call_soon_threadsafe(self._begin, turn, working)
        except RuntimeError:
            report(Failed("The runtime closed before the task began."))
        return working

    async def close(self) -> None:
        for abandoned in self._turns:
            abandoned.cancel()
        await asyncio.gather(*(turn.task for turn in self._turns), return_exceptions=True)

    def _command(self, setup: Setup) -> AcpCommand:
        name = setup.agent or ""
        if name not in self._commands:
            raise Refusal("AGENT_NOT_FOUND", f"There is no [acp.{name}].{suggest(name, self._commands)}")
        return self._commands[name]

    async def _load(self) -> None:
        if self._loaded:
            return
        try:
            # It takes a second, which the loop cannot spare.
            await asyncio.to_thread(import_module, "acp.connection")
        except ImportError:
            raise Refusal(
                "MISSING_PACKAGE", "ACP agents need a package: pip install 'callboard[acp]'"
            ) from None
        self._loaded = True

    def _begin(self, turn: Turn, working: "_Working") -> None:
        working.task = self._loop.create_task(self._converse(turn, working))
        self._turns.add(working)
        # Callbacks, because a task that is cancelled before its first step runs none of its own code.
        working.task.add_done_callback(lambda _: self._turns.discard(working))
        working.task.add_done_callback(working.end)

    async def _converse(self, turn: Turn, working: "_Working") -> TurnEnd:
        await self._load()
        from .conversation import Conversation

        return await Conversation(turn, self._command(turn.setup), working.channel, working.gate).run()


class _Working:
    """The loop runs callbacks in order, so the turn has begun by the time any instruction is obeyed."""

    task: asyncio.Task[TurnEnd]

    def __init__(self, loop: asyncio.AbstractEventLoop, channel: Channel, gate: Gate) -> None:
        self.channel = channel
        self.gate = gate
        self._loop = loop
        self._cancelled = False

    def tell(self, instruction: Instruction) -> None:
        # If the loop is closed, the turn is over.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._obey, instruction)

    def cancel(self) -> None:
        # Only once: a second cancellation would cut short the ending of the process.
        if not self._cancelled:
            self._cancelled = True
            self.task.cancel()

    def _obey(self, instruction: Instruction) -> None:
        match instruction:
            case Steer(content):
                self.channel.steers.append(content)
            case Recorded():
                self.channel.confirm()
            case Verdict():
                self.gate.settle(instruction)
            case Cancel():
                self.cancel()
            case _:
                pass

    def end(self, task: asyncio.Task[TurnEnd]) -> None:
        end: TurnEnd
        try:
            end = task.result()
        except Refusal as refusal:
            end = Failed(refusal.message)
        except BaseException as error:
            end = Failed(well_formed(f"The ACP client broke down: {error!r}"))
        self.channel.report(Cancelled() if self._cancelled else end)
