"""A run's queue of tasks: each has its set-up checked (vetted), and then asks for a slot."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ...protocol.events import CallMark, TasksQueued
from ...protocol.messages import Answer, IoDone, QueueWaited, SlotGranted
from ...protocol.scripts import Fault
from ...protocol.tasks import Setup, TaskImage, WorktreePath
from ...protocol.turns import Entry, Unanswered
from ..core.call_keys import fingerprint
from ..core.effects import StartTimer
from ..core.io_waits import IoWaits
from ..core.lifecycle import Lifecycle
from ..core.outbox import Outbox
from ..core.placement import Placement
from ..core.replay import Trail
from ..core.slots import SlotClient
from .effects import Vet, Vetted
from .shared_prefixes import SharedPrefixes

_UNRECORDED_SECONDS = 0.2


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
    has_validators: bool = False
    wants_handle: bool = False
    """Its call is a `spawnAgent` that has not been answered."""
    waits: list[int] = field(default_factory=list[int])
    """The calls that its result answers."""
    stops: list[int] = field(default_factory=list[int])
    entries: tuple[Entry, ...] = ()
    steers: list[str] = field(default_factory=list[str])
    """Its conversation from before an interruption, and the messages that are not in it yet."""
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
    stored: bool = False
    """It has waited for a batch or lost a worker, so its conversation is in the store, not in `entries`."""
    unanswered: Unanswered | None = None
    enforced_schema: bool = True
    """Whether its last batched request may have asked the provider to enforce a schema."""
    stop_reason: str | None = None
    """Set once its child has been told to stop for good."""
    images: tuple[TaskImage, ...] = ()


class Admission:
    """Admission control: tasks request slots in call order, each once its setup has been validated."""

    def __init__(
        self,
        out: Outbox,
        lifecycle: Lifecycle,
        slots: SlotClient,
        io: IoWaits,
        placement: Placement,
        at_once: int | None,
        admits: Callable[[OpenTask], bool],
    ) -> None:
        """`at_once` is the most slots that the run may hold or ask for. `admits` may hold a task back."""
        self._admits = admits
        self._out = out
        self._lifecycle = lifecycle
        self._slots = slots
        self._io = io
        self._placement = placement
        self.queued: dict[str, OpenTask] = {}
        self.prefixes = SharedPrefixes()
        self._interrupted: set[str] = set()
        """The queued tasks that have had a child before."""
        self._fresh_by_phase: Counter[str] = Counter()
        """The other queued tasks."""
        self._returning: dict[str, OpenTask] = {}
        """Running children that gave their slots up, and want them back."""
        self._displaced: set[str] = set()
        """The queued tasks that have lost their workers."""
        self._unasked: deque[OpenTask] = deque()
        self._setups: dict[str, Setup] = {}
        self._vetted: dict[str, Vetted | Fault | None] = {}
        """By set-up key. None while the check is under way."""
        self._at_once = at_once
        self._timing = False

    @property
    def fresh(self) -> int:
        """How many queued tasks have never started."""
        return len(self.queued) - len(self._interrupted)

    def record_queue(self) -> None:
        """Record how many tasks wait, so that the run's total is known without its host.

        A task that is asked for alone causes no commit, since its start usually follows at once. It is
        recorded if it has to wait.
        """
        recorded, waiting = self._out.state.queued, self._fresh_by_phase
        # Counter's own comparison is a loop in Python, and this runs at every message.
        if waiting.items() == recorded.items():
            return
        one_more = self.fresh - recorded.total() == 1
        can_ride_along = self.fresh > 1 and self._out.has_writes
        if can_ride_along or not (one_more and self._lifecycle.may_start):
            self._out.record(TasksQueued(dict(waiting)))
        elif not (self._timing or self.vetting):
            self._timing = True
            self._out.do(StartTimer(_UNRECORDED_SECONDS, QueueWaited(next(reversed(self.queued)))))

    def waited(self, task_id: str) -> None:
        """The timer of `record_queue` has run out."""
        self._timing = False
        if task_id in self.queued and self._fresh_by_phase.total() > self._out.state.queued.total():
            self._out.record(TasksQueued(dict(self._fresh_by_phase)))

    def share(self, setup: Setup) -> tuple[str, Setup]:
        """Intern a setup: return its key, and the one copy that all its tasks share."""
        key = fingerprint(setup)
        return key, self._setups.setdefault(key, setup)

    def add(self, task: OpenTask, displaced: bool = False) -> None:
        """A task that has lost its worker goes ahead of those that have yet to start."""
        setup = task.setup
        if setup.verification and setup.verification.required_read_paths:
            # Whether those files exist can change from one task to the next.
            task.setup_key += f"/{task.id}"
        key = task.setup_key
        needs_vetting = (
            setup.worktree or setup.write_scopes or setup.verification or setup.output_schema is not None
        )
        if key not in self._vetted:
            if needs_vetting or setup.kind in ("model", "acp"):
                self._vetted[key] = None
                request = Vet(setup, task.place, begun=task.id in self._out.state.tasks)
                self._io.start(request, partial(self._was_vetted, key))
            else:
                self._vetted[key] = Vetted()
        self.queued[task.id] = task
        self.prefixes.add(task.id, setup, task.prompt)
        if displaced:
            self._displaced.add(task.id)
            self._unasked.appendleft(task)
        else:
            self._unasked.append(task)
        if task.id in self._out.state.tasks:
            self._interrupted.add(task.id)
        else:
            self._fresh_by_phase[task.phase or ""] += 1

    def readmit(self, task: OpenTask) -> None:
        if task.id not in self._returning:
            self._returning[task.id] = task
            self._unasked.appendleft(task)

    def drop(self, task_id: str) -> OpenTask | None:
        if (task := self.queued.get(task_id)) and task_id not in self._interrupted:
            phase = task.phase or ""
            self._fresh_by_phase[phase] -= 1
            if not self._fresh_by_phase[phase]:
                del self._fresh_by_phase[phase]
        self._interrupted.discard(task_id)
        self._displaced.discard(task_id)
        self.prefixes.leave(task_id)
        return self.queued.pop(task_id, None) or self._returning.pop(task_id, None)

    def clear(self) -> None:
        if self.fresh:
            self.record_queue()
        self._fresh_by_phase.clear()
        self.queued.clear()
        self._interrupted.clear()

    def _was_vetted(self, key: str, done: IoDone) -> None:
        self._vetted[key] = done.fault or done.value
        for warning in () if done.fault else done.value.warnings:
            self._out.warn(warning)

    @property
    def _open(self) -> bool:
        return self._lifecycle.may_start and not self._slots.withdrawals

    @property
    def _may_ask(self) -> bool:
        return self._open and not self._full

    @property
    def _full(self) -> bool:
        return self._at_once is not None and len(self._slots.asked) + len(self._slots.held) >= self._at_once

    @property
    def vetting(self) -> bool:
        return bool(self._unasked) and self._may_ask

    def wait_reasons(self) -> list[str]:
        held_back = self._unasked and self._open and self._full
        return [f"at the manifest's maxConcurrency of {self._at_once}"] if held_back else []

    def advance(self) -> list[tuple[OpenTask, Fault]]:
        """Ask for the slots that can be asked for. Give the tasks whose set-up was refused."""
        refused: list[tuple[OpenTask, Fault]] = []
        while self._unasked and self._may_ask and (vetted := self._vetted[self._unasked[0].setup_key]):
            task = self._unasked[0]
            if task.id in self.queued and not self._admits(task):
                break
            self._unasked.popleft()
            if isinstance(vetted, Fault):
                if self.drop(task.id):
                    refused.append((task, vetted))
            elif task.id in self._returning:
                needs = self._placement.needs_to_go_on(task.id)
                self._slots.ask(task.id, scopes=vetted.scopes, first=True, needs=needs)
            elif task.id in self.queued:
                needs = self._placement.needs(task.id, task.setup)
                self._slots.ask(task.id, scopes=vetted.scopes, first=task.id in self._displaced, needs=needs)
        return refused

    def granted(self, grant: SlotGranted) -> OpenTask | None:
        """Return the task that may go on. The slot of one that was stopped meanwhile is given back."""
        if not self._slots.granted(grant):
            return None
        if not (task := self.drop(grant.ticket)):
            self._slots.give_up(grant.ticket)
        return task

    def withdraw(self, answer: Answer | None = None) -> None:
        """Take back every request for a slot. The tasks ask again when the run may go on."""
        self._unasked = deque([*self._returning.values(), *self.queued.values()])
        self._slots.withdraw(answer)
