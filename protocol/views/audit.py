"""Audits a run's events against the invariants that can be checked from events alone.

The audit shares no code with the fold, which assumes that the events are valid.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec.structs import replace

from .. import events
from ..base import Data
from ..events import RunEventData, StoredEvent
from ..teams import events as f
from ..teams.plans import CheckRun, Deliverable
from .snapshot import Snapshot

Invariant: TypeAlias = Literal[
    "whole-stream",
    "one-edge-each",
    "every-child-ends",
    "one-child-at-a-time",
    "durable-before-reply",
    "pause-holds",
    "ending-holds",
    "one-repair",
    "one-answer",
    "authorised-attempts",
    "accepted-on-evidence",
    "row-is-fold",
    "sound-store",
]
_Found: TypeAlias = Iterator[tuple[Invariant, str]]


class Breach(Data, frozen=True):
    invariant: Invariant
    message: str
    run_id: str | None = None
    """None only if the whole store is concerned."""
    seq: int | None = None

    def __str__(self) -> str:
        place = [self.run_id, None if self.seq is None else f"event {self.seq}"]
        return f"{', '.join(filter(None, (self.invariant, *place)))}: {self.message}"


def audit(run_id: str, records: Iterable[StoredEvent]) -> list[Breach]:
    auditor = _Auditor()
    breaches = [
        Breach(invariant, message, run_id, record.seq)
        for record in records
        for invariant, message in auditor.take(record)
    ]
    return breaches if auditor.begun else [Breach("whole-stream", "The run has no events.", run_id, 0)]


def row_differences(row: Snapshot, folded: Snapshot) -> list[str]:
    """The fields in which a stored row differs from the brief snapshot of its stream."""
    one, other = _recorded_part(row), _recorded_part(folded)
    return [name for name in Snapshot.__struct_fields__ if getattr(one, name) != getattr(other, name)]


def _recorded_part(brief: Snapshot) -> Snapshot:
    """A queued task may leave no event, and a given name leaves none, so whatever shows them is left out.

    So is what the rows of older runs lack: the next step, unverified tasks and what was not reported.
    """
    counts = brief.process.counts
    counts = replace(counts, total=counts.total - counts.pending, pending=0, unverified=0)
    process = replace(brief.process, counts=counts, progress=0)
    brief = replace(brief, cost=replace(brief.cost, unreported=None, in_flight=None, nothing_spent=None))
    return replace(brief, process=process, wait_reason=None, next_step=None, display_name=brief.workflow)


class _TeamAuditor:
    def __init__(self) -> None:
        self._plans: dict[str, tuple[int, Deliverable]] = {}
        self._intents: dict[str, str] = {}
        """By work, the intent in force."""
        self._open: dict[str, str] = {}
        self._runs: dict[str, CheckRun] = {}

    def take(self, fact: RunEventData) -> _Found:
        match fact:
            case f.PlanSubmitted():
                for spec in fact.deliverables:
                    self._plans[spec.work_id] = fact.plan_revision, spec
                    if spec.work_id not in fact.kept:
                        self._intents.pop(spec.work_id, None)
            case f.WorkAuthorized():
                self._intents[fact.work_id] = fact.intent_id
            case f.IntentWithdrawn() | f.WorkCancelled():
                self._intents.pop(fact.work_id, None)
            case f.AttemptReserved(work_id=work, attempt_id=attempt):
                revision = self._plans[work][0] if work in self._plans else None
                if (self._intents.get(work), revision) != (fact.intent_id, fact.plan_revision):
                    yield "authorised-attempts", f"{attempt} of '{work}' has no intent at its plan revision."
                if work in self._open:
                    yield "authorised-attempts", f"'{work}' gets {attempt} while {self._open[work]} is open."
                self._open[work] = attempt
            case f.AttemptClosed(work_id=work, attempt_id=attempt):
                if self._open.pop(work, None) != attempt:
                    yield "authorised-attempts", f"{attempt} of '{work}' is closed, but is not open."
            case f.CheckRan(run=run):
                self._runs[run.evidence.id] = run
            case f.WorkJudged(outcome="accepted"):
                for gap in self._gaps(fact):
                    yield "accepted-on-evidence", f"'{fact.work_id}' is accepted, but {gap}."
            case _:
                pass

    def _gaps(self, verdict: f.WorkJudged) -> Iterator[str]:
        if verdict.work_id not in self._plans:
            yield "is in no plan"
            return
        revision, spec = self._plans[verdict.work_id]
        covered, hashed = set[int](), set[str]()
        for id in verdict.run_ids:
            run = self._runs.get(id)
            if run is None or (run.work_id, run.plan_revision) != (spec.work_id, revision):
                yield f"{id} is no recorded run of it at revision {revision}"
            elif run.evidence.status != "completed" or run.evidence.exit_code:
                yield f"{id} did not pass"
            else:
                covered.update(run.acceptance_indexes)
                hashed.update(each.path for each in run.evidence.artifacts if each.after)
        if missed := [str(index) for index in range(len(spec.acceptance)) if index not in covered]:
            yield f"no passing run covers criterion {', '.join(missed)}"
        if missed := [path for path in spec.outputs if path not in hashed]:
            yield f"no passing run hashed {', '.join(missed)}"


class _Auditor:
    def __init__(self) -> None:
        self.begun = False
        self._next_seq = 0
        self._paused = self._ending = self._over = False
        self._children: set[str] = set()
        self._open: dict[str, str] = {}
        """By child, the task of each start edge that has no end edge."""
        self._child_of: dict[str, str] = {}
        """By task, its latest child."""
        self._results: set[str] = set()
        self._repaired: set[str] = set()
        self._replied: set[int] = set()
        self._questions: set[str] = set()
        self._team = _TeamAuditor()

    def take(self, record: StoredEvent) -> _Found:
        if record.seq != self._next_seq:
            yield "whole-stream", f"Event {self._next_seq} should be here."
        if self.begun == isinstance(record.fact, events.RunStarted):
            yield "whole-stream", "A stream has one workflow-started, as its first event."
        if self._over:
            yield "whole-stream", "An event follows the run's end."
        self.begun, self._next_seq = True, record.seq + 1
        yield from self._fact(record.fact)
        yield from self._team.take(record.fact)

    def _fact(self, fact: RunEventData) -> _Found:
        match fact:
            case events.AgentStarted():
                yield from self._start_edge(fact)
            case events.AgentCompleted():
                yield from self._needs_open(fact.task_id, fact.child_id, "ends")
                self._open.pop(fact.child_id, None)
                if fact.result:
                    self._results.add(fact.task_id)
            case events.AgentContinued():
                yield from self._needs_open(fact.task_id, fact.child_id, "goes on")
                yield from self._gate(f"{fact.child_id} goes on")
            case events.ModelResponded():
                # A batch may answer a task that was stopped meanwhile.
                if not (fact.batch or fact.warming):
                    yield from self._needs_open(fact.task_id, fact.child_id, "gets a response")
                if fact.repair:
                    if fact.task_id in self._repaired:
                        yield "one-repair", f"{fact.task_id} has a second repair."
                    self._repaired.add(fact.task_id)
            case events.TaskRetried():
                self._repaired.discard(fact.task_id)
            case events.CacheHit() | events.TaskStopped():
                yield from self._needs_idle(fact.task_id, "a result")
                self._results.add(fact.task_id)
                if isinstance(fact, events.CacheHit):
                    yield from self._needs_unanswered(fact.task_id, fact.call)
            case events.Replied():
                yield from self._reply(fact)
            case events.QuestionAsked():
                self._questions.add(fact.question_id)
            case events.QuestionAnswered() | events.QuestionWithdrawn():
                if fact.question_id not in self._questions:
                    yield "one-answer", f"{fact.question_id} is answered or withdrawn, but is not open."
                self._questions.discard(fact.question_id)
            case events.RunPaused() | events.RunResumed():
                self._paused = isinstance(fact, events.RunPaused)
            case events.RunEnding():
                self._ending = True
                self._questions.clear()
            case events.RunCompleted() | events.RunFailed() | events.RunStopped():
                self._over = True
                for child_id, task_id in self._open.items():
                    yield "every-child-ends", f"The run ends, but {child_id} of {task_id} has no end edge."
            case _:
                pass

    def _start_edge(self, fact: events.AgentStarted) -> _Found:
        if fact.child_id in self._children:
            yield "one-edge-each", f"{fact.child_id} starts a second time."
        yield from self._needs_idle(fact.task_id, f"the child {fact.child_id}")
        yield from self._gate(f"{fact.child_id} starts")
        # An interrupted task's handle was given at its first start edge.
        if fact.call and fact.task_id not in self._child_of:
            yield from self._needs_unanswered(fact.task_id, fact.call)
        self._children.add(fact.child_id)
        self._open[fact.child_id], self._child_of[fact.task_id] = fact.task_id, fact.child_id

    def _reply(self, fact: events.Replied) -> _Found:
        if fact.call.id in self._replied:
            yield "durable-before-reply", f"Call {fact.call.id} has a second reply."
        if fact.result_of and fact.result_of not in self._results:
            yield "durable-before-reply", f"A reply gives the result of {fact.result_of}, which has none."
        self._replied.add(fact.call.id)

    def _gate(self, what: str) -> _Found:
        if self._paused:
            yield "pause-holds", f"{what} while the run is paused."
        if self._ending:
            yield "ending-holds", f"{what} while the run is ending."

    def _needs_open(self, task_id: str, child_id: str, does: str) -> _Found:
        if self._open.get(child_id) != task_id:
            yield "one-edge-each", f"{child_id} of {task_id} {does}, but has no open start edge."

    def _needs_idle(self, task_id: str, what: str) -> _Found:
        if (child_id := self._child_of.get(task_id)) in self._open:
            yield "one-child-at-a-time", f"{task_id} gets {what} while {child_id} has not ended."
        if task_id in self._results:
            yield "one-child-at-a-time", f"{task_id} gets {what} after its result."

    def _needs_unanswered(self, task_id: str, call: events.CallMark) -> _Found:
        if call.id in self._replied:
            yield "durable-before-reply", f"Call {call.id} had its reply before {task_id} began."
