"""The agent of a rehearsal: it answers at once with placeholder data, and spends and touches nothing."""

import asyncio
from collections.abc import Callable

import msgspec

from ..protocol.base import Json
from ..protocol.errors import CallboardError
from ..protocol.ports import Agent, Working
from ..protocol.tasks import Setup
from ..protocol.turns import Answered, Cancel, Cancelled, Failed, Instruction, Report, Turn, TurnEnd
from ..sandbox.checker.pool import Checker

_CACHED_SCHEMAS = 256


class RehearsalAgent:
    converses = False

    def __init__(
        self, loop: asyncio.AbstractEventLoop, checker: Checker, player: Agent | None = None
    ) -> None:
        """`player` is the agent that rehearses a team's roles."""
        self._player = player
        self._loop = loop
        self._checker = checker
        # Both are touched only on the loop.
        self._answers: dict[bytes, asyncio.Task[Answered | Failed]] = {}
        self._making: set[asyncio.Task[Answered | Failed]] = set()

    async def vet(self, setup: Setup) -> None:
        """Any set-up can be rehearsed."""

    def start(self, turn: Turn, report: Callable[[Report], None]) -> Working:
        if turn.role and self._player:
            return self._player.start(turn, report)
        rehearsal = _Rehearsal(self._loop, report)
        self._loop.call_soon_threadsafe(self._begin, turn, rehearsal)
        return rehearsal

    async def close(self) -> None:
        for task in self._making:
            task.cancel()
        await asyncio.gather(*self._making, return_exceptions=True)
        self._answers.clear()
        if self._player:
            await self._player.close()

    def _begin(self, turn: Turn, rehearsal: "_Rehearsal") -> None:
        schema = turn.setup.output_schema
        if schema is None:
            rehearsal.end(Answered(f"[rehearsal] Placeholder answer for {turn.name}."))
            return
        key = msgspec.json.encode(schema)
        # Turns with one schema share one task, so a turn that is cancelled leaves it running.
        task = self._answers.pop(key, None)
        if task is None:
            task = self._loop.create_task(self._make(schema))
            self._making.add(task)
            task.add_done_callback(self._making.discard)
        self._answers[key] = task
        if len(self._answers) > _CACHED_SCHEMAS:
            del self._answers[next(iter(self._answers))]
        task.add_done_callback(rehearsal.answer)

    async def _make(self, schema: Json) -> Answered | Failed:
        try:
            data = await self._checker.placeholder(schema)
        except CallboardError as error:
            # A crash says nothing about the schema, so the next turn tries again.
            if error.code == "CHECK_CRASHED":
                self._answers.pop(msgspec.json.encode(schema), None)
            return Failed(error.message)
        return Answered(msgspec.json.encode(data).decode(), data)


class _Rehearsal:
    def __init__(self, loop: asyncio.AbstractEventLoop, report: Callable[[Report], None]) -> None:
        self._loop = loop
        self._report = report
        self._ended = False

    def tell(self, instruction: Instruction) -> None:
        if isinstance(instruction, Cancel) and not self._ended:
            self._loop.call_soon_threadsafe(self.end, Cancelled())

    def answer(self, task: asyncio.Task[Answered | Failed]) -> None:
        if task.cancelled():
            self.end(Failed("The rehearsal was closed."))
        elif error := task.exception():
            self.end(Failed(f"The rehearsal failed: {error!r}"))
        else:
            self.end(task.result())

    def end(self, end: TurnEnd) -> None:
        """Runs on the loop, so that only the first of an answer and a cancellation is reported."""
        if not self._ended:
            self._ended = True
            self._report(end)
