"""Starting a host's threads, processes and actors, and ending them in the right order."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..actors.io_loop import IoLoop
from ..actors.journal import Journal
from ..actors.semaphore import Semaphore
from ..actors.slots import Slots
from ..actors.stage import Stage, address_of
from ..actors.supervisor import PartLost, Shutdown, Supervisor
from ..actors.wiring import Wiring
from ..agents.function import FunctionAgent
from ..agents.model.agent import ModelAgent
from ..agents.rehearsal import RehearsalAgent
from ..agents.tools.toolbox import standard_tools
from ..protocol.ports import Agent
from ..protocol.settings import Settings
from ..protocol.tasks import AgentKind
from ..sandbox.checker import Checker
from ..sandbox.engine import QuickJsEngine
from ..storage.writer import Writer
from ..workflows.resolver import FileResolver


class Parts:
    """Holds the root from construction to `close`."""

    def __init__(self, root: Path, settings: Settings, functions: Mapping[str, Callable[..., Any]]) -> None:
        with ExitStack() as stack:
            writer = Writer(root, settings.max_store_mb)
            stack.callback(writer.close)
            self.io = io = IoLoop()
            stack.callback(io.close)
            self.checker = checker = Checker()
            stack.callback(self._close_on_loop, checker)

            tools = standard_tools(checker)
            self.functions = FunctionAgent(functions, tools, io.loop)
            self.agents: dict[AgentKind, Agent] = {
                "function": self.functions,
                "model": ModelAgent(tools, io.loop, max_turns=settings.max_turns),
                "rehearsal": RehearsalAgent(io.loop, checker),
            }
            for agent in self.agents.values():
                stack.callback(self._close_on_loop, agent)
            self.resolver = FileResolver(checker, root)

            stage = Stage()
            stack.callback(stage.close)
            semaphore = Semaphore.start(stage, Slots(settings.capacity.slots), self._part_lost)
            stack.callback(semaphore.stop)
            thread: Future[threading.Thread] = Future()
            journal = Journal.start(writer, self._part_lost, thread)
            stack.callback(thread.result().join)
            stack.callback(journal.stop, block=False)

            engine = QuickJsEngine(io.loop)
            wiring = Wiring(root, settings, stage, io, engine, self.resolver, checker, self.agents)
            self._supervisor = Supervisor.start(wiring, address_of(semaphore), address_of(journal))
            self.tell = address_of(self._supervisor)
            self._held = stack.pop_all()

    @property
    def alive(self) -> bool:
        return self._supervisor.is_alive()

    def _close_on_loop(self, part: Agent | Checker) -> None:
        self.io.submit(part.close()).result()

    def _part_lost(self, cause: str) -> None:
        self.tell(PartLost(cause))

    def close(self, reason: str) -> None:
        self.tell(Shutdown(reason))
        self._supervisor.actor_stopped.wait()
        self._held.close()
