"""A run's progress in a pipe: a line a task while the run is small, and then a tally now and then."""

import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from ...protocol import events, script_events
from ...protocol.events import StoredEvent
from ...protocol.run_state import RunState
from ...protocol.views.snapshot import Counts
from .progress import progress_line
from .text import duration

_ROUTINE_LINES = 100
_FAILURE_LINES = 50
_NOTE_LINES = 200
_TALLY_SECONDS = 10
_NOTES: dict[type, str] = {
    script_events.Logged: "log",
    script_events.PhaseStarted: "phase",
    script_events.NestedStarted: "workflow",
}
_FAILURES = (events.AgentCompleted, events.TaskRetried, events.VerificationFailed)


class PipeProgress:
    def __init__(self, counts: Callable[[], Counts], clock: Callable[[], float] = time.time) -> None:
        self._counts = counts
        self._clock = clock
        self._routine = 0
        self._failures = 0
        self._notes: Counter[str] = Counter()
        self._note_due: dict[str, float] = {}
        self._tally_due = 0.0
        self._left_out = False
        self._asked: set[str] = set()

    def line(self, state: RunState, record: StoredEvent) -> str | None:
        """The line of an event, unless there have been too many of its kind."""
        if isinstance(fact := record.fact, events.WorkflowAsked):
            # It lists all that are open, and some have had their lines.
            new = tuple(each for each in fact.questions if each.id not in self._asked)
            self._asked.update(each.id for each in new)
            return progress_line(state, replace(record, fact=replace(fact, questions=new)), True)
        if not (line := progress_line(state, record, True)):
            return None
        if isinstance(record.fact, events.QuestionAsked | events.QuestionAnswered | events.QuestionWithdrawn):
            return line
        if kind := _NOTES.get(type(record.fact)):
            return self._note(kind, line)
        if not progress_line(state, record, False):
            self._routine += 1
            shown = self._routine <= _ROUTINE_LINES
        elif isinstance(record.fact, _FAILURES):
            self._failures += 1
            shown = self._failures <= _FAILURE_LINES
        else:
            return line
        self._left_out |= not shown
        return line if shown else None

    def _note(self, kind: str, line: str) -> str | None:
        """A script's own line. A script that writes very many of a kind has them sampled."""
        self._notes[kind] += 1
        now = self._clock()
        if self._notes[kind] < _NOTE_LINES:
            return line
        if now < self._note_due.get(kind, now):
            return None
        self._note_due[kind] = now + _TALLY_SECONDS
        if self._notes[kind] > _NOTE_LINES:
            return line
        rate = f"a {kind} line at most every {_TALLY_SECONDS} s"
        return f"{line}\n(from here on, {rate}; `callboard events` has them all)"

    def tally(self, state: RunState) -> str | None:
        """A line that stands for those left out since the last tally, if it is time for one."""
        now = self._clock()
        if not self._left_out or now < self._tally_due:
            return None
        note = "" if self._tally_due else f" (from here on, a tally at most every {_TALLY_SECONDS} s)"
        self._left_out, self._tally_due = False, now + _TALLY_SECONDS
        counts = self._counts()
        others = {"running": counts.running, "in batches": counts.batched}
        others |= {"failed": counts.failed, "cancelled": counts.cancelled}
        rest = "".join(f", {number:,} {state}" for state, number in others.items() if number)
        done = f"{counts.completed:,} of {counts.total:,} {'works accepted' if state.team else 'tasks done'}"
        return f"[{duration(now * 1000 - state.started_at):>6}] {done}{rest}{note}"
