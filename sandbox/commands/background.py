"""Commands that go on after the call that started them, and end with their task. Used on the I/O loop."""

import asyncio
import codecs
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from ...protocol.errors import CallboardError, Refusal
from ...protocol.limits import MIB
from ...protocol.turns import Access, Remarked, Turn
from ..processes.run import MAX_SECONDS, Finished
from ..processes.shield import see_through
from .confinement import run_confined
from .task_sandbox import TaskSandbox

MAX_RUNNING = 16
MAX_UNREAD_BYTES = MIB
# Python holds back what it prints to a pipe, such as a server's first line.
_PROMPT_OUTPUT = {"PYTHONUNBUFFERED": "1"}

_by_task: "WeakValueDictionary[str, TaskCommands]" = WeakValueDictionary()
"""By `Access.outputs`, which is all that a tool's call tells of its task."""


class BackgroundCommand:
    def __init__(self, line: str, argv: Sequence[str], access: Access, sandbox: TaskSandbox) -> None:
        # Not a count, so that an id from before a resume never names another command.
        self.id = f"bg-{secrets.token_hex(3)}"
        self.line = line
        self.end: Finished | CallboardError | None = None
        """None while it runs, and if it was stopped."""
        self.end_told = False
        """Whether its agent knows that it is over."""
        self._began = time.monotonic()
        self._unread = bytearray()
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._run(argv, access, sandbox))
        self._task.add_done_callback(lambda _: self._changed.set())

    @property
    def running(self) -> bool:
        return not self._task.done()

    @property
    def seconds(self) -> float:
        """The time since it began."""
        return time.monotonic() - self._began

    async def wait(self, seconds: float, until: str | None = None) -> bool:
        """Wait until it has ended, or its unread output holds `until`. Return False after `seconds`."""
        wanted, searched = (until or "").encode(errors="replace"), 0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.running:
                    start = max(searched - self._dropped - len(wanted), 0)
                    if wanted and self._unread.find(wanted, start) >= 0:
                        break
                    searched = self._dropped + len(self._unread)
                    self._changed.clear()
                    await self._changed.wait()
                return True
        return False

    def read(self) -> tuple[str, int]:
        """Take what both streams have given since the last read, and the count of bytes lost before that."""
        text, dropped = self._decoder.decode(self._unread, not self.running), self._dropped
        self._unread, self._dropped = bytearray(), 0
        return text, dropped

    async def stop(self) -> None:
        if not self._task.cancelling():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self, argv: Sequence[str], access: Access, sandbox: TaskSandbox) -> None:
        try:
            self.end = await run_confined(
                argv,
                access.workspace,
                access,
                seconds=MAX_SECONDS,
                on_output=self._take,
                env=_PROMPT_OUTPUT,
                shared=sandbox,
            )
        except CallboardError as error:
            self.end = error

    def _take(self, _fd: int, chunk: bytes) -> None:
        self._unread += chunk
        if (excess := len(self._unread) - MAX_UNREAD_BYTES) > 0:
            del self._unread[:excess]
            self._dropped += excess
        self._changed.set()


class TaskCommands:
    """A task's sandbox and background commands. Its Child makes and closes it, and `commands_of` finds it."""

    def __init__(self, turn: Turn, report: Callable[[Remarked], None]) -> None:
        self.sandbox = TaskSandbox()
        self.started: dict[str, BackgroundCommand] = {}
        """By id, those that are over too."""
        self.batched = bool(turn.setup.batch)
        """Whether the task may wait for a batch, which ends its Child. A command that goes on clears this."""
        self.in_team = turn.role is not None
        """If so, the Child, and so the commands, end with the turn."""
        self.report = report
        if turn.access.outputs:
            _by_task[turn.access.outputs] = self

    @property
    def running(self) -> list[BackgroundCommand]:
        return [command for command in self.started.values() if command.running]

    def start(self, line: str, argv: Sequence[str], access: Access) -> BackgroundCommand:
        if len(running := self.running) >= MAX_RUNNING:
            raise Refusal(
                "TOO_MANY_COMMANDS",
                f"A task can have {MAX_RUNNING} background commands at once."
                f" Stop one of {', '.join(each.id for each in running)} first.",
            )
        command = BackgroundCommand(line, argv, access, self.sandbox)
        self.started[command.id] = command
        return command

    async def close(self) -> None:
        """Return once every process of the task is gone."""
        await see_through(self._close())

    async def _close(self) -> None:
        while running := self.running:
            await asyncio.gather(*(command.stop() for command in running))
        await asyncio.to_thread(self.sandbox.close)


def commands_of(access: Access) -> TaskCommands | None:
    return _by_task.get(access.outputs or "")
