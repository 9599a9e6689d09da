"""The way from a task's call to its slot: vetting, the pause gate, and the Semaphore."""

import hashlib
from collections import deque
from dataclasses import dataclass, field

import msgspec

from ...protocol.events import CallMark
from ...protocol.messages import AcquireSlot, Answer, ReleaseSlot, Withdraw
from ...protocol.scripts import Fault
from ...protocol.tasks import Setup
from .effects import Respond, Vet
from .outbox import Outbox


@dataclass(slots=True)
class OpenTask:
    """A task with no result yet."""

    id: str
    name: str
    phase: str | None
    prompt: str
    worktree_note_at: int | None
    setup: Setup
    setup_key: str
    cache_key: str
    call: CallMark
    wants_handle: bool
    """Its call is a `spawnAgent` that has not been answered."""
    waits: list[int] = field(default_factory=list[int])
    """The calls that its result answers."""
    stops: list[int] = field(default_factory=list[int])
    last_text: str | None = None
    lines: int = 0
    polls: int = 0


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:32]


class Admission:
    """Tasks leave in call order. None asks for a slot before its set-up is known to work."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._owner = out.state.run_id
        self.queued: dict[str, OpenTask] = {}
        self._unasked: deque[OpenTask] = deque()
        self._setups: dict[str, Setup] = {}
        self._verdicts: dict[str, Fault | None] = {}
        self._withdrawals: deque[Answer | None] = deque()
        self._closed = False

    def share(self, setup: Setup) -> tuple[str, Setup]:
        """Give the set-up's key, and the one copy of it that all its tasks share."""
        key = fingerprint(setup)
        if key not in self._setups:
            self._setups[key] = setup
            if setup.kind != "model" and setup.output_schema is None and not setup.worktree:
                self._verdicts[key] = None
            else:
                self._out.do(Vet(key, setup))
        return key, self._setups[key]

    def add(self, task: OpenTask) -> None:
        self.queued[task.id] = task
        self._unasked.append(task)

    def vetted(self, setup_key: str, fault: Fault | None) -> None:
        self._verdicts[setup_key] = fault

    @property
    def _open(self) -> bool:
        return self._out.state.status == "running" and not self._withdrawals and not self._closed

    def advance(self) -> list[tuple[OpenTask, Fault]]:
        """Ask for the slots that can be asked for. Give the tasks whose set-up was refused."""
        refused: list[tuple[OpenTask, Fault]] = []
        while self._unasked and self._open and self._unasked[0].setup_key in self._verdicts:
            task = self._unasked.popleft()
            if task.id not in self.queued:
                continue
            if fault := self._verdicts[task.setup_key]:
                refused.append((self.queued.pop(task.id), fault))
            else:
                self._out.do(AcquireSlot(self._owner, task.id))
        return refused

    def granted(self, ticket: str) -> OpenTask | None:
        """Give the task to publish, or hand back a grant that came too late."""
        if self._open and ticket in self.queued:
            return self.queued.pop(ticket)
        self.release(ticket)
        return None

    def release(self, ticket: str) -> None:
        self._out.do(ReleaseSlot(self._owner, ticket))

    def withdraw(self, answer: Answer | None = None) -> None:
        """Take back every request. `answer` gets True once the Semaphore has confirmed it."""
        self._withdrawals.append(answer)
        self._unasked = deque(self.queued.values())
        self._out.do(Withdraw(self._owner))

    def withdrawn(self) -> None:
        if answer := self._withdrawals.popleft():
            self._out.do(Respond(answer, True))

    @property
    def withdrawing(self) -> bool:
        return bool(self._withdrawals)

    def close(self) -> None:
        """Start nothing more."""
        if not self._closed:
            self._closed = True
            self.withdraw()
