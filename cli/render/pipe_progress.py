"""A run's progress in a pipe: a line a task while the run is small, and then a tally now and then."""

import time
from collections.abc import Callable

from ...protocol import events
from ...protocol.events import StoredEvent
from ...protocol.fold import RunState
from ...protocol.views.snapshot import Counts
from .progress import progress_line
from .text import duration

_ROUTINE_LINES = 100
_FAILURE_LINES = 50
_TALLY_SECONDS = 10
_FAILURES = (events.AgentCompleted, events.TaskRetried, events.VerificationFailed)


class PipeProgress:
    def __init__(self, counts: Callable[[], Counts], clock: Callable[[], float] = time.time) -> None:
        self._counts = counts
        self._clock = clock
        self._routine = 0
        self._failures = 0
        self._tally_due = 0.0
        self._left_out = False

    def line(self, state: RunState, record: StoredEvent) -> str | None:
        """The line of an event, unless there have been too many of its kind."""
        if not (line := progress_line(state, record, True)):
            return None
        if isinstance(record.fact, events.QuestionAsked | events.QuestionAnswered):
            return line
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

    def tally(self, state: RunState) -> str | None:
        """A line that stands for those left out since the last tally, if it is time for one."""
        now = self._clock()
        if not self._left_out or now < self._tally_due:
            return None
        note = "" if self._tally_due else f" (from here on, a tally at most every {_TALLY_SECONDS} s)"
        self._left_out, self._tally_due = False, now + _TALLY_SECONDS
        counts = self._counts()
        others = {"running": counts.running, "failed": counts.failed, "cancelled": counts.cancelled}
        rest = "".join(f", {number:,} {state}" for state, number in others.items() if number)
        done = f"{counts.completed:,} of {counts.total:,} {'works accepted' if state.team else 'tasks done'}"
        return f"[{duration(now * 1000 - state.started_at):>6}] {done}{rest}{note}"
