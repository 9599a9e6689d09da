"""The agent that is one of the host's own Python functions, plain or async."""

import asyncio
import copy
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeAlias

from msgspec import UNSET, Raw, json

from ..protocol.base import Json
from ..protocol.errors import Refusal, suggest
from ..protocol.ports import Tool, Working
from ..protocol.tasks import Setup
from ..protocol.turns import (
    Answered,
    Cancel,
    Cancelled,
    Entry,
    Failed,
    Instruction,
    Proceed,
    Recorded,
    Report,
    Said,
    Steer,
    ToolApproval,
    ToolResult,
    Turn,
    TurnEnd,
)
from .outcomes import raised, returned
from .threads import FunctionThreads
from .tools.lent import Loan
from .tools.thread_bridge import ThreadBridge, turn_over
from .tools.toolbox import Toolbox

Function: TypeAlias = Callable[["Task"], object]

_STRAY_SECONDS = 2.0
"""How long `close()` gives the background tasks that finished functions left on their loop."""


class _Inbox(SimpleQueue[str]):
    """A queue that tells `on_read` of each message that is taken from it."""

    on_read: Callable[[str], None] | None = None

    def get(self, block: bool = True, timeout: float | None = None) -> str:
        message = super().get(block, timeout)
        if self.on_read:
            self.on_read(message)
        return message

    def get_nowait(self) -> str:
        return self.get(block=False)


class Task:
    """The argument of an agent function. It is up to the function to honour the options given here."""

    def __init__(
        self,
        turn: Turn,
        call: Callable[[str, dict[str, Json]], Future[dict[str, Json]]],
        stop_event: Callable[[], threading.Event] = threading.Event,
    ) -> None:
        setup = turn.setup
        self.id = turn.task_id
        self.run_id = turn.run_id
        self.name = turn.name
        self.prompt = turn.prompt
        self.role = turn.role
        """In a team, `lead`, `member` or `leaf`; else None."""
        self.agent_type = setup.agent_type
        self.instructions = "\n\n".join(filter(None, (setup.instructions, setup.preloaded)))
        self.read_only = setup.read_only
        self.model = setup.model
        self.effort = setup.effort
        self.max_tokens = setup.max_tokens
        self.max_turns = setup.max_turns
        self.temperature = setup.temperature
        self.seed = setup.seed
        self.images = [image.path for image in turn.images]
        """The paths of its images, from the workspace."""
        self.tools = None if setup.tools is None else list(setup.tools)
        """The only tools that it may call; None leaves it all of them."""
        self.inbox: SimpleQueue[str] = _Inbox()
        """The messages that `send` gave this task, oldest first."""
        self._turn = turn
        self._call = call
        self._stop_event = stop_event
        self._schema: Json = UNSET

    @cached_property
    def cancelled(self) -> threading.Event:
        """Set when the task is stopped or times out. Return soon; what is returned is dropped."""
        return self._stop_event()

    @property
    def output_schema(self) -> Json:
        """The JSON Schema that the result must fit, or None. It is this task's own copy."""
        if self._schema is UNSET:
            self._schema = copy.deepcopy(self._turn.setup.output_schema)
        return self._schema

    @property
    def workspace(self) -> Path:
        """The folder to work in, which is in a worktree if the task is isolated."""
        return Path(self._turn.access.workspace)

    def call_tool(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        """Call a tool and wait. The result has `ok` and `output`, and `code` and `message` if not ok."""
        return self._call(tool, _without_paths(arguments)).result()

    async def acall_tool(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        """`call_tool` for an async function, whose loop it does not block."""
        return await asyncio.wrap_future(self._call(tool, _without_paths(arguments)))

    def __repr__(self) -> str:
        return f"Task(id={self.id!r}, name={self.name!r})"


class FunctionAgent:
    converses = False

    def __init__(
        self,
        functions: Mapping[str, Function],
        tools: Sequence[Tool],
        loop: asyncio.AbstractEventLoop,
        threads: FunctionThreads | None = None,
    ) -> None:
        self.threads = threads or FunctionThreads()
        self.tools = tools
        self.io_loop = loop
        self.awaiting: set[_FunctionTurn] = set()
        """The calls that are on a loop. This also keeps their tasks from being collected."""
        self._functions = {name: (function, is_async(function)) for name, function in functions.items()}

    async def vet(self, setup: Setup) -> None:
        self._find(setup)

    def start(self, turn: Turn, report: Callable[[Report], None]) -> Working:
        call = _FunctionTurn(self, turn, report)
        task = call.new_task()
        try:
            function, declared_async = self._find(turn.setup)
            if declared_async:
                call.move_to_loop(partial(function, task))
            else:
                self.threads.pool.submit(partial(call.run_plain, function, task))
        except (Refusal, RuntimeError) as error:
            call.end(Failed(f"The function could not be started: {error}"))
        return call

    async def close(self) -> None:
        await self.threads.close(0 if self.awaiting else _STRAY_SECONDS)

    def _find(self, setup: Setup) -> tuple[Function, bool]:
        name = setup.agent or ""
        if name not in self._functions:
            hint = suggest(name, self._functions)
            raise Refusal("UNKNOWN_AGENT", f"The host has no function agent '{name}'.{hint}")
        return self._functions[name]


class _FunctionTurn:
    """One turn of a function. `end` is reached exactly once, by whichever thread the function ends on."""

    def __init__(self, agent: FunctionAgent, turn: Turn, report: Callable[[Report], None]) -> None:
        self._agent = agent
        self._turn = turn
        self._report = report
        self._lock = threading.Lock()
        self._over = False
        """It has ended or was abandoned, so not even a lent tool answers."""
        self._cancelled = False
        self._told_to_stop: threading.Event | None = None
        self._bridge: ThreadBridge | None = None
        self._toolbox: Toolbox | None = None
        self._running: asyncio.Task[TurnEnd] | None = None
        self._unread: list[str] = []

    def new_task(self) -> Task:
        """The function's argument. The turn keeps no reference to it, which would make a cycle."""
        task = Task(self._turn, self._call_tool, self._stop_event)
        self._inbox = task.inbox
        for message in self._turn.steers:
            self._put(message)
        return task

    def _stop_event(self) -> threading.Event:
        """Made on first use, since most functions never look at it."""
        with self._lock:
            self._told_to_stop = self._told_to_stop or threading.Event()
            if self._cancelled:
                self._told_to_stop.set()
            return self._told_to_stop

    def _put(self, message: str) -> None:
        inbox = self._inbox
        # A team keeps its own account of what is read.
        if isinstance(inbox, _Inbox) and not self._turn.role:
            inbox.on_read = self._read
            with self._lock:
                self._unread.append(message)
        inbox.put(message)

    def _read(self, message: str) -> None:
        """Store that a message was read. It counts as no steer, so a function that restarts gets it again."""
        with self._lock:
            if not self._over and message in self._unread:
                self._unread.remove(message)
                parts = [{"part_kind": "user-prompt", "content": message}]
                self._report(Said(Entry(Raw(json.encode({"parts": parts})))))

    def tell(self, instruction: Instruction) -> None:
        match instruction:
            case Steer(content):
                self._put(content)
            case Cancel():
                self._cancel()
            case ToolApproval() | ToolResult():
                if self._toolbox:
                    with suppress(RuntimeError):  # The runtime has closed.
                        self._agent.io_loop.call_soon_threadsafe(self._toolbox.settle, instruction)
            case Recorded() | Proceed():
                pass

    def run_plain(self, function: Function, task: Task) -> Callable[[], None]:
        if self._cancelled:
            return partial(self.end, Cancelled())
        try:
            value = function(task)
        except BaseException as error:
            return partial(self.end, raised(error))
        if inspect.isawaitable(value):
            return partial(self.move_to_loop, lambda: value, value)
        return partial(self.end, self._returned(value))

    def move_to_loop(self, begin: Callable[[], object], begun: Awaitable[object] | None = None) -> None:
        """Await `begin()` on the loop. If its awaitable exists already, pass it as `begun` for cleanup."""

        def end(outcome: TurnEnd) -> None:
            self._agent.awaiting.discard(self)
            if inspect.iscoroutine(begun) and inspect.getcoroutinestate(begun) == inspect.CORO_CREATED:
                begun.close()
            self.end(outcome)

        def done(task: asyncio.Task[TurnEnd]) -> None:
            end(raised(asyncio.CancelledError()) if task.cancelled() else task.result())

        def spawn() -> None:
            # Not under the lock: an eager task factory runs the function at once.
            running = asyncio.create_task(self._run_async(begin))
            running.add_done_callback(done)
            with self._lock:
                self._running = running
                if self._cancelled:
                    running.cancel()

        self._agent.awaiting.add(self)
        try:
            self._agent.threads.call_on_loop(spawn)
        except (RuntimeError, OSError) as error:
            end(Failed(f"The function could not be started: {error}"))

    def end(self, outcome: TurnEnd) -> None:
        with self._lock:
            self._over, self._running = True, None
        if self._bridge:
            self._bridge.shut(partial(self._announce, outcome))
        else:
            self._announce(outcome)

    def _announce(self, outcome: TurnEnd) -> None:
        self._report(Cancelled() if self._cancelled else outcome)

    async def _run_async(self, begin: Callable[[], object]) -> TurnEnd:
        if self._cancelled:
            return Cancelled()
        try:
            value = begin()
            while inspect.isawaitable(value):
                value = await value
        except BaseException as error:
            return raised(error)
        return self._returned(value)

    def _returned(self, value: object) -> TurnEnd:
        end = returned(value)
        # In a team, results are reported through tools, so no value can fail the turn.
        return Answered("") if self._turn.role and isinstance(end, Failed) else end

    def _cancel(self) -> None:
        with self._lock:
            again, self._cancelled = self._cancelled, True
            self._over |= again
            if self._told_to_stop:
                self._told_to_stop.set()
            running, bridge = self._running, self._bridge
        if running and not again:
            with suppress(RuntimeError):  # The host has closed its loop.
                running.get_loop().call_soon_threadsafe(running.cancel)
        if bridge and again:
            bridge.shut()
        elif bridge:
            bridge.narrow()

    def _call_tool(self, name: str, arguments: dict[str, Json]) -> Future[dict[str, Json]]:
        with self._lock:
            turn = self._turn
            if not self._over and (not self._cancelled or any(tool.name == name for tool in turn.lent)):
                if self._bridge is None:
                    loan = Loan(turn, self._report)
                    self._toolbox = Toolbox(self._agent.tools, turn.setup, turn.access, self._report, loan)
                    self._bridge = ThreadBridge(self._toolbox, self._agent.io_loop)
                    if self._cancelled:
                        self._bridge.narrow()
                return self._bridge.call(name, arguments)
        refusal: Future[dict[str, Json]] = Future()
        refusal.set_result(turn_over())
        return refusal


def is_async(function: object) -> bool:
    """Whether it is declared async. This only saves a thread: a plain one may return an awaitable too."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _without_paths(arguments: dict[str, Any]) -> dict[str, Json]:
    return {key: os.fspath(value) if isinstance(value, Path) else value for key, value in arguments.items()}
