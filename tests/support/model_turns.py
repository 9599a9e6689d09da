"""Play the Child's part for a `ModelAgent`, whose loop runs on a thread of its own."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pytest

from callboard.agents.model.agent import ModelAgent
from callboard.agents.tools.toolbox import standard_tools
from callboard.protocol.base import Permission
from callboard.protocol.ports import Tool
from callboard.protocol.settings import Settings
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import (
    Access,
    Entry,
    OutOfQuota,
    Proceed,
    Recorded,
    Report,
    RequestDropped,
    RequestWanted,
    Said,
    Turn,
    TurnEnd,
    Waiting,
)
from callboard.sandbox.checker.pool import Checker

from .model_server import MODELS, ModelServer, Request, Script, Wire

T = TypeVar("T")
PATIENCE = 100


@dataclass
class FakeTool:
    name: str
    run: Callable[[dict[str, Any]], Awaitable[str]]
    needs: Permission = "read"
    description: str = "A tool for tests."
    parameters: Any = field(default_factory=lambda: {"type": "object"})

    async def call(self, arguments: dict[str, Any], access: Access) -> dict[str, Any]:
        return {"ok": True, "output": await self.run(arguments)}


class Child:
    """Collects the reports of one turn. Unless `manual`, it allows every request while there is quota."""

    def __init__(self, agent: ModelAgent, turn: Turn, manual: bool = False) -> None:
        self.reports: list[Report] = []
        self.everything: list[Report] = []
        """Also the reports about requests, which reach the mailbox only if `manual`."""
        self.mailbox = queue.SimpleQueue[Report]()
        self._manual = manual
        self._started = threading.Event()
        self.tell = agent.start(turn, self._take).tell
        self._started.set()

    def _take(self, report: Report) -> None:
        self.everything.append(report)
        self._manual |= isinstance(report, OutOfQuota)
        if self._manual or not isinstance(report, RequestWanted | RequestDropped | Waiting):
            self.mailbox.put(report)
        elif isinstance(report, RequestWanted):
            self._started.wait()
            self.tell(Proceed())

    def all(self, kind: type[T]) -> list[T]:
        return [report for report in self.everything if isinstance(report, kind)]

    @property
    def said(self) -> list[Said]:
        return [report for report in self.reports if isinstance(report, Said)]

    @property
    def history(self) -> tuple[Entry, ...]:
        return tuple(said.entry for said in self.said)

    def receive(self) -> Report:
        self.reports.append(self.mailbox.get(timeout=PATIENCE))
        return self.reports[-1]

    def finish(self) -> TurnEnd:
        """Record whatever is said until the turn ends."""
        while not (self.reports and isinstance(self.reports[-1], TurnEnd)):
            if isinstance(self.receive(), Said):
                self.tell(Recorded())
        return self.reports[-1]


@dataclass
class Bench:
    agent: ModelAgent
    loop: asyncio.AbstractEventLoop
    workspace: Path
    model: str

    def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(PATIENCE)

    def settle(self) -> None:
        """Let the loop run whatever is not waiting for something outside it."""
        for _ in range(20):
            self.on_loop(asyncio.sleep(0))

    def turn(self, prompt: str = "Do it.", **options: Any) -> Turn:
        """A vetted turn. Each option goes to whichever of `Setup`, `Access` and `Turn` has that field."""

        def of(struct: Any) -> dict[str, Any]:
            return {name: options.pop(name) for name in struct.__struct_fields__ if name in options}

        scopes = {"write_scopes": options.get("write_scopes")}
        setup = Setup("model", **{"model": self.model} | of(Setup))
        access = Access(**{"workspace": str(self.workspace), "permissions": "read"} | scopes | of(Access))
        self.on_loop(self.agent.vet(setup))
        return Turn("run-1", "task-1", "task", prompt, setup, access, **options)

    def start(self, prompt: str = "Do it.", **options: Any) -> Child:
        return Child(self.agent, self.turn(prompt, **options))

    def run(self, prompt: str = "Do it.", **options: Any) -> TurnEnd:
        return self.start(prompt, **options).finish()


@contextlib.contextmanager
def bench_for(
    model: str, workspace: Path, tools: Sequence[Tool] | None = None, **settings: Any
) -> Iterator[Bench]:
    loop, checker = asyncio.new_event_loop(), Checker()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    agent = ModelAgent(
        standard_tools(checker) if tools is None else tools, loop, Settings(**{"max_turns": 20} | settings)
    )
    bench = Bench(agent, loop, workspace, model)
    try:
        yield bench
    finally:
        for closing in (agent.close, checker.close, loop.shutdown_asyncgens, loop.shutdown_default_executor):
            bench.on_loop(closing())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def scripted(
    wire: Wire, workspace: Path, script: Script, **options: Any
) -> Iterator[tuple[Bench, ModelServer]]:
    """An agent whose model is `script`."""
    with ModelServer(script) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        with bench_for(MODELS[wire], workspace, **options) as bench:
            yield bench, server


def in_order(*replies: Any) -> Script:
    """A script that gives the reply whose position is the number of responses so far."""

    def script(request: Request) -> Any:
        return replies[request.responses]

    return script


both_wires = pytest.mark.parametrize("wire", ["openai", "anthropic"])
