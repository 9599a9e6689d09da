"""The way from a task's call to its slot: vetting, the pause gate, and the Semaphore."""

from collections import deque
from dataclasses import dataclass, field

from ...protocol.events import CallMark
from ...protocol.messages import AcquireSlot, Answer, ReleaseSlot, Vetted, Withdraw
from ...protocol.scripts import Fault
from ...protocol.tasks import Setup, WorktreePath
from ...protocol.turns import Entry
from ..core.call_keys import fingerprint
from ..core.effects import Respond, Vet
from ..core.outbox import Outbox
from ..core.replay import Trail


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
    wants_handle: bool = False
    """Its call is a `spawnAgent` that has not been answered."""
    waits: list[int] = field(default_factory=list[int])
    """The calls that its result answers."""
    stops: list[int] = field(default_factory=list[int])
    entries: tuple[Entry, ...] = ()
    steers: list[str] = field(default_factory=list[str])
    """Its conversation, and the messages that are not in it yet, from before an interruption."""
    place: WorktreePath | None = None
    trail: Trail | None = None
    last_text: str | None = None
    lines: int = 0
    polls: int = 0
    sent: list[str] = field(default_factory=list[str])
    """Every `send` message that it took, for a retry's child."""
    retried: int = 0
    worked_ms: int = 0
    """Before an interruption."""
    timed_out: bool = False
    began_in: str | None = None
    """The earlier run that began its conversation, and has its long tool outputs."""


class Admission:
    """Tasks leave in call order. None asks for a slot before its set-up is known to work."""

    def __init__(self, out: Outbox, at_once: int | None = None) -> None:
        """`at_once` is the most slots that the run may hold or ask for."""
        self._out = out
        self._owner = out.state.run_id
        self.queued: dict[str, OpenTask] = {}
        self._interrupted: set[str] = set()
        """The queued tasks that have had a child before."""
        self._returning: dict[str, OpenTask] = {}
        """Running children that gave their slots up, and want them back."""
        self._unasked: deque[OpenTask] = deque()
        self._setups: dict[str, Setup] = {}
        self._verdicts: dict[str, Vetted] = {}
        self._vetting: set[str] = set()
        self._withdrawals: deque[Answer | None] = deque()
        self._closed = False
        self._at_once = at_once
        self._asked: set[str] = set()
        self._held: set[str] = set()

    @property
    def fresh(self) -> int:
        """How many queued tasks the run's events do not show yet."""
        return len(self.queued) - len(self._interrupted)

    def share(self, setup: Setup) -> tuple[str, Setup]:
        """Give the set-up's key, and the one copy of it that all its tasks share."""
        key = fingerprint(setup)
        return key, self._setups.setdefault(key, setup)

    def add(self, task: OpenTask) -> None:
        setup = task.setup
        if setup.verification and setup.verification.required_read_paths:
            # Whether those files exist can change from one task to the next.
            task.setup_key += f"/{task.id}"
        key = task.setup_key
        needs_vetting = (
            setup.worktree or setup.write_scopes or setup.verification or setup.output_schema is not None
        )
        if key not in self._vetting:
            self._vetting.add(key)
            if needs_vetting or setup.kind in ("model", "acp"):
                self._out.do(Vet(key, setup, task.place, begun=task.id in self._out.state.tasks))
            else:
                self._verdicts[key] = Vetted(key, None)
        self.queued[task.id] = task
        self._unasked.append(task)
        if task.id in self._out.state.tasks:
            self._interrupted.add(task.id)

    def readmit(self, task: OpenTask) -> None:
        if task.id not in self._returning:
            self._returning[task.id] = task
            self._unasked.appendleft(task)

    def drop(self, task_id: str) -> OpenTask | None:
        self._interrupted.discard(task_id)
        return self.queued.pop(task_id, None) or self._returning.pop(task_id, None)

    def clear(self) -> None:
        self.queued.clear()
        self._interrupted.clear()

    def vetted(self, verdict: Vetted) -> None:
        self._verdicts[verdict.setup_key] = verdict
        for warning in verdict.warnings:
            self._out.warn(warning)

    @property
    def _open(self) -> bool:
        return self._out.state.status == "running" and not self._withdrawals and not self._closed

    @property
    def _may_ask(self) -> bool:
        return self._open and not self._full

    @property
    def _full(self) -> bool:
        return self._at_once is not None and len(self._asked) + len(self._held) >= self._at_once

    @property
    def vetting(self) -> bool:
        return bool(self._unasked) and self._may_ask

    def wait_reasons(self) -> list[str]:
        held_back = self._unasked and self._open and self._full
        return [f"at the manifest's maxConcurrency of {self._at_once}"] if held_back else []

    def advance(self) -> list[tuple[OpenTask, Fault]]:
        """Ask for the slots that can be asked for. Give the tasks whose set-up was refused."""
        refused: list[tuple[OpenTask, Fault]] = []
        while self._unasked and self._may_ask and self._unasked[0].setup_key in self._verdicts:
            task = self._unasked.popleft()
            verdict = self._verdicts[task.setup_key]
            if fault := verdict.fault:
                if self.drop(task.id):
                    refused.append((task, fault))
            elif task.id in self.queued or task.id in self._returning:
                self._asked.add(task.id)
                self._out.do(AcquireSlot(self._owner, task.id, task.id in self._returning, verdict.scopes))
        return refused

    def granted(self, ticket: str) -> OpenTask | None:
        """Give the task that may go on, or hand back a grant that came too late."""
        self._asked.discard(ticket)
        if self._open and (task := self.drop(ticket)):
            self._held.add(ticket)
            return task
        self.release(ticket, keep_scopes=ticket in self._returning)
        return None

    def release(self, ticket: str, keep_scopes: bool = False) -> None:
        self._asked.discard(ticket)
        self._held.discard(ticket)
        self._out.do(ReleaseSlot(self._owner, ticket, keep_scopes))

    def withdraw(self, answer: Answer | None = None) -> None:
        """Take back every request. `answer` gets True once the Semaphore has confirmed it."""
        self._withdrawals.append(answer)
        self._asked.clear()
        self._unasked = deque([*self._returning.values(), *self.queued.values()])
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
