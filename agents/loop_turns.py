"""Runs an agent's turns as asyncio tasks on the I/O loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from ..protocol.errors import Refusal
from ..protocol.ports import Working
from ..protocol.turns import (
    Cancel,
    Cancelled,
    Failed,
    Instruction,
    Proceed,
    Recorded,
    Steer,
    ToolApproval,
    ToolResult,
    TurnEnd,
)
from ..protocol.values import well_formed
from .channel import Channel


class LoopTurns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._going: set[_Turn] = set()

    def start(
        self,
        work: Callable[[], Awaitable[TurnEnd]],
        channel: Channel,
        settle: Callable[[ToolApproval | ToolResult], None],
    ) -> Working:
        """Start a turn, from any thread. The channel gets exactly one `TurnEnd`, whatever `work` does."""
        turn = _Turn(self._loop, channel, settle)
        try:
            self._loop.call_soon_threadsafe(self._begin, turn, work)
        except RuntimeError:
            channel.report(Failed("The runtime closed before the task began."))
        return turn

    def _begin(self, turn: "_Turn", work: Callable[[], Awaitable[TurnEnd]]) -> None:
        turn.task = asyncio.ensure_future(work())
        self._going.add(turn)
        # Callbacks, because a task that is cancelled before its first step runs none of its own code.
        turn.task.add_done_callback(lambda _: self._going.discard(turn))
        turn.task.add_done_callback(turn.end)

    async def close(self) -> None:
        """End the turns that were abandoned."""
        for turn in self._going:
            turn.cancel()
        await asyncio.gather(*(turn.task for turn in self._going), return_exceptions=True)


class _Turn:
    """Handle on a running turn. Loop callbacks run in order, so `task` is set before any instruction."""

    task: asyncio.Future[TurnEnd]

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        channel: Channel,
        settle: Callable[[ToolApproval | ToolResult], None],
    ) -> None:
        self._loop = loop
        self._channel = channel
        self._settle = settle
        self._cancelled = False

    def tell(self, instruction: Instruction) -> None:
        # If the loop is closed, the turn is over.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._obey, instruction)

    def cancel(self) -> None:
        # Only once: a second cancellation would cut short the ending of processes.
        if not self._cancelled:
            self._cancelled = True
            self.task.cancel()

    def _obey(self, instruction: Instruction) -> None:
        match instruction:
            case Steer(content):
                self._channel.steers.append(content)
            case Recorded():
                self._channel.confirm()
            case Proceed():
                self._channel.proceed()
            case ToolApproval() | ToolResult():
                self._settle(instruction)
            case Cancel():
                self.cancel()

    def end(self, task: asyncio.Future[TurnEnd]) -> None:
        end: TurnEnd
        try:
            end = task.result()
        except Refusal as refusal:
            end = Failed(refusal.message)
        except BaseException as error:
            end = Failed(well_formed(f"The agent broke down: {error!r}"))
        self._channel.report(Cancelled() if self._cancelled else end)
