"""The newest result of each task in a chain of linked runs, by name. `resume --only` keeps these."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...protocol import events
from ...protocol.base import Json
from ...protocol.events import StoredEvent
from ...protocol.tasks import TaskResult


@dataclass(slots=True)
class Hit:
    """A cached task result or person's answer. Ranks order its start and end among all recorded events."""

    run_id: str
    start_rank: int
    rank: int
    result: TaskResult | None = None
    answer: Json = None
    messages: set[str] = field(default_factory=set[str])
    """The messages that were sent to its child."""
    missed: tuple[events.AbilityMissed, ...] = ()
    timed_out: bool = False
    """The answer is a question's default."""
    asks: str = ""
    """The hash of the request that it really answers."""


class AskedTask(NamedTuple):
    """A task as one run asked for it. If it never ended there, its hit has no result."""

    call: int
    name: str
    asks: str
    hit: Hit


class LatestTasks:
    def __init__(self) -> None:
        self.by_name: dict[str, list[AskedTask]] = {}
        self.checks: dict[int, list[Json]] = {}
        """What the script's checks gave, by the digest of their call."""
        self.reached_end = False
        """Whether the script has had all its tasks, in the last run or in the one that it corrects."""
        self._checks: dict[int, list[Json]] = {}
        self._rehearsal = self.completed = self._corrects = False

    def begin_run(self, rehearsal: bool) -> None:
        """A real run keeps nothing of a rehearsal."""
        if rehearsal != self._rehearsal:
            self.by_name, self.checks, self.reached_end = {}, {}, False
        self._rehearsal, self._checks = rehearsal, {}
        self.completed = self._corrects = False

    def see(self, record: StoredEvent) -> None:
        match fact := record.fact:
            case events.RunStarted():
                self.begin_run(fact.rehearsal)
            case events.TasksPaired():
                self._corrects = True
            case events.RunCompleted():
                self.completed = True
            case events.Replied(value={"evidenceId": str()}):
                self._checks.setdefault(fact.call.digest, []).append(fact.value)
            case _:
                pass

    def add_run(self, tasks: Iterable[AskedTask]) -> None:
        """Take the tasks of the run whose events were just seen. An unfinished run leaves older ones."""
        self.checks |= self._checks
        self.reached_end = self.completed or (self._corrects and self.reached_end)
        new: dict[str, list[AskedTask]] = {}
        for task in sorted(tasks, key=lambda task: task.call):
            new.setdefault(task.name, []).append(task)
        if self.completed:
            self.by_name = new
            return
        for name, asked in new.items():
            older = self.by_name.get(name)
            self.by_name[name] = _updated(older, asked) if older else asked


def _updated(older: list[AskedTask], asked: list[AskedTask]) -> list[AskedTask]:
    """The tasks of one name that have ended anew, and then the older ones that these do not replace."""
    ended = [task for task in asked if task.hit.result]
    hits = {id(task.hit) for task in ended}
    rest = [task for task in older if id(task.hit) not in hits]
    executed = len(ended) - (len(older) - len(rest))
    return ended + rest[executed:]
