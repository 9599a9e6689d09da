"""The `Agent` port for models. Importing this module loads no model library."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from ...protocol.ports import Tool, Working
from ...protocol.settings import Settings
from ...protocol.tasks import Setup
from ...protocol.turns import Remarked, Report, Turn, TurnEnd
from ..channel import Channel
from ..loop_turns import LoopTurns
from ..project.instruction_files import read_instructions
from ..project.task_instructions import InstructionSource, TaskInstructions
from ..tools.lent import Loan
from ..tools.toolbox import Toolbox
from .batch.service import ModelBatches
from .gate import Gate, HostGate
from .sdk_warnings import quietly

if TYPE_CHECKING:
    from .client import ModelClient


class ModelAgent:
    converses = True

    def __init__(
        self,
        tools: Sequence[Tool],
        loop: asyncio.AbstractEventLoop,
        settings: Settings,
        more_tools: Callable[[Turn, Callable[[Report], None]], Awaitable[Sequence[Tool]]] | None = None,
        gate: Gate | None = None,
        instructions: InstructionSource = read_instructions,
    ) -> None:
        """`more_tools` gives those that depend on the turn, such as an MCP server's.

        `gate` is given if other agents share it, and `instructions` if the project is on another machine.
        """
        self._more_tools = more_tools
        self._tools = tools
        self._instructions = instructions
        self._loop = loop
        self._settings = settings
        self._gate = gate or HostGate(settings)
        self._clients: dict[str, ModelClient] = {}
        self._turns = LoopTurns(loop)
        self.batches = ModelBatches(self._client)
        # Imports take seconds, and would block the loop. With one thread, each client is built only once.
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="callboard-model-loader")

    async def vet(self, setup: Setup) -> None:
        client = await self._client(setup.model or "")
        client.vet(setup)
        if setup.batch:
            await client.batches.vet()

    async def vet_price(self, model: str) -> None:
        """Refuse a model whose requests could not be counted against a cost limit."""
        (await self._client(model)).prices.vet()

    def start(self, turn: Turn, report: Callable[[Report], None]) -> Working:
        loan = Loan(turn, report)
        toolbox = Toolbox(() if turn.repair else self._tools, turn.setup, turn.access, report, loan)
        channel = Channel(report, turn.steers)
        return self._turns.start(
            partial(self._converse, turn, channel, toolbox, loan), channel, toolbox.settle
        )

    async def close(self) -> None:
        await self._turns.close()
        # A client that is being built has to be closed too, and its thread has to end.
        await asyncio.to_thread(self._loader.shutdown, cancel_futures=True)
        clients, self._clients = self._clients, {}
        await asyncio.gather(*(client.close() for client in clients.values()))

    async def _converse(self, turn: Turn, channel: Channel, toolbox: Toolbox, loan: Loan) -> TurnEnd:
        client = await self._client(turn.setup.model or "")
        from .conversation import Conversation
        from .deprecation import deprecation_notice

        if notice := deprecation_notice(client.name, client.model):
            channel.report(Remarked(notice))
        if self._more_tools and not turn.repair:
            toolbox.add(await self._more_tools(turn, channel.report))
        project = TaskInstructions(turn, self._instructions, channel.report)
        return await Conversation(
            turn, client, self._gate, toolbox, loan, channel, self._settings, project
        ).run()

    async def _client(self, name: str) -> "ModelClient":
        return self._clients.get(name) or await self._loop.run_in_executor(self._loader, self._load, name)

    def _load(self, name: str) -> "ModelClient":
        """Runs on the loader's thread."""
        if name not in self._clients:
            with quietly():
                import_module(".conversation", __package__)
                from .connect import connect

                self._clients[name] = connect(name, self._settings)
        return self._clients[name]
