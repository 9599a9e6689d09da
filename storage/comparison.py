"""Compares two stored runs, with only a small record of each task in memory."""

import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import msgspec

from ..protocol.errors import StorageError
from ..protocol.events import AgentStarted, Replied
from ..protocol.limits import MIB
from ..protocol.run_state import TERMINAL
from ..protocol.tasks import NO_SPEND
from ..protocol.values import clip
from ..protocol.views.comparison import ChangedTask, ComparedRun, Comparison, ComparisonSummary, answer_text
from ..protocol.views.pairing import pair
from ..protocol.views.results import ResultRow
from .reader import Reader
from .results import ResultReader

_ROW = msgspec.json.Decoder(ResultRow)


class TaskDigest(msgspec.Struct, gc=False):
    """What pairing needs of a task, and where its row is in the temporary file."""

    name: str
    order: int
    failed: bool
    answer: int
    """A hash, as are the next two."""
    origin: int
    """Of the execution that gave the result, which a task that reuses it shares."""
    prompt: int | None
    offset: int
    size: int


class PairedRuns:
    """Two runs' ended tasks, paired. Their rows wait in a temporary file. Any thread may read them."""

    def __init__(self, reader: Reader, a: str, b: str) -> None:
        ids = reader.find(a), reader.find(b)
        with _file_errors():
            self._file = tempfile.TemporaryFile(buffering=MIB)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            (run_a, tasks_a), (run_b, tasks_b) = (self._read(reader, id) for id in ids)
            self._file.flush()
        self.changed: list[tuple[TaskDigest, TaskDigest]] = []
        self.only_a: list[TaskDigest] = []
        self.only_b: list[TaskDigest] = []
        shared = {task.origin for task in tasks_a}.intersection(task.origin for task in tasks_b)

        def identity(task: TaskDigest) -> int:
            # A pipeline asks for tasks in another order each time, so like names pair by prompt first.
            return task.origin if task.prompt is None or task.origin in shared else task.prompt

        guessed: set[str] = set()
        for old, new in pair(tasks_a, tasks_b, name=lambda task: task.name, identity=identity):
            if old and new:
                if old.answer != new.answer:
                    self.changed.append((old, new))
                    if identity(old) != identity(new):
                        guessed.add(new.name)
            elif old:
                self.only_a.append(old)
            elif new:
                self.only_b.append(new)
        names = Counter(task.name for task in tasks_b if task.name in guessed)
        self.summary = ComparisonSummary(
            run_a,
            run_b,
            same=len(tasks_a) - len(self.changed) - len(self.only_a),
            fixed=sum(old.failed > new.failed for old, new in self.changed),
            broken=sum(old.failed < new.failed for old, new in self.changed),
            warnings=[*self._warnings(run_a, run_b, names)],
        )

    def row(self, task: TaskDigest) -> ResultRow:
        return _ROW.decode(os.pread(self._file.fileno(), task.size, task.offset))

    def changes(self) -> Iterator[ChangedTask]:
        return (ChangedTask.of(self.row(old), self.row(new)) for old, new in self.changed)

    def whole(self) -> Comparison:
        return Comparison(
            **msgspec.structs.asdict(self.summary),
            changed=[*self.changes()],
            only_a=[*map(self.row, self.only_a)],
            only_b=[*map(self.row, self.only_b)],
        )

    def _read(self, reader: Reader, run_id: str) -> tuple[ComparedRun, list[TaskDigest]]:
        # Read first, so that a run which ends meanwhile is not taken for whole.
        run, take = reader.brief(run_id), ResultReader(reader).take
        tasks: list[TaskDigest] = []
        prompts: dict[str, int] = {}
        offset, reused, tokens, cost = self._file.tell(), 0, None, dict[str, float]()
        for record in reader.records(run_id):
            if type(fact := record.fact) is AgentStarted:
                prompts.setdefault(fact.task_id, hash(fact.prompt))
            if type(fact) is Replied or not (row := take(record)):
                continue
            size = self._file.write(msgspec.json.encode(row))
            failed, origin = row.status in ("failed", "stopped"), hash((row.task_id, row.started_at))
            answer, prompt = hash((row.status, answer_text(row))), prompts.pop(row.task_id, None)
            tasks.append(TaskDigest(row.name, row.order, failed, answer, origin, prompt, offset, size))
            offset += size
            if row.reused:
                reused += 1
                if row.usage:
                    tokens = (tokens or 0) + row.usage.total_tokens
                if row.cost is not None and row.currency:
                    cost[row.currency] = cost.get(row.currency, 0) + row.cost
        tasks.sort(key=lambda task: task.order)
        totals = ComparedRun(
            run_id=run_id,
            name=run.display_name,
            status=run.status,
            model=run.model,
            duration_ms=run.cost.wall_clock_duration_ms,
            tasks=len(tasks),
            failed=sum(task.failed for task in tasks),
            reused=reused,
            spend=None if run.cost.nothing_spent else sum((run.cost.by_model or {}).values(), NO_SPEND),
            reused_tokens=tokens,
            reused_cost=cost,
        )
        return totals, tasks

    def _warnings(self, a: ComparedRun, b: ComparedRun, guessed: Counter[str]) -> Iterator[str]:
        for side, run in (("A", a), ("B", b)):
            if run.status not in TERMINAL:
                yield f"{side} is {run.status}. Only the tasks that have ended are compared."
        for name, tasks in guessed.most_common(1):
            if tasks > 1:
                yield (
                    f"{tasks:,} tasks are named '{clip(name, 80)}', and some were paired only by their order."
                    " Give each a label of its own."
                )
        if self.only_a and self.only_b:
            yield (
                "Each run has tasks that the other has not. A task with no label is named by its prompt's"
                " first line, so it has no partner once that line changes."
            )


@contextmanager
def _file_errors() -> Generator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write a temporary file: {error.strerror}. TMPDIR says where it goes."
        raise StorageError("STORE_UNAVAILABLE", message) from None
