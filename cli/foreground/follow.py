"""Prints a run's progress from its stored events, on its own thread, so that no run waits for a terminal."""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from ...protocol.errors import StorageError
from ...protocol.events import QuestionAsked, StoredEvent, WorkflowAsked
from ...protocol.fold import apply, fold
from ...protocol.questions import Question
from ...protocol.run_state import RunState, open_questions, open_workflows
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, unless_deleted
from ..render.pipe_progress import PipeProgress
from ..render.progress import progress_line
from ..render.text import say

if TYPE_CHECKING:
    from rich.live import Live

_LOOK_AGAIN_SECONDS = 0.05


class EventPrinter:
    """Prints a run's events as they come. Those before `since` (epoch ms) update the state silently.

    If `quiet`, it prints only questions, since the run waits for their answers.
    """

    def __init__(self, reader: Reader, run_id: str, since: int, quiet: bool = False) -> None:
        self._reader = reader
        self._run_id = run_id
        self._since = since
        self._state: RunState | None = None
        self._folding = threading.Lock()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="callboard-progress", daemon=True)
        self._quiet = quiet
        terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._live = _live_view() if terminal and not quiet else None
        self._pipe = PipeProgress(lambda: reader.brief(run_id).process.counts)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        self.clear()

    def questions(self) -> list[Question]:
        with self._folding:
            return list(open_questions(self._state)) if self._state else []

    def show(self, line: str) -> None:
        if self._live:
            with suppress(OSError):
                self._live.console.print(line)
        else:
            say(line, err=True)

    def redraw(self) -> None:
        if self._live and self._state:
            from ..render.live_run import board
            from ..render.live_team import tree

            brief = self._reader.brief(self._run_id)
            with self._folding:
                team, (width, height) = self._state.team, self._live.console.size
                if team:
                    view = tree(self._state, brief, height, self._open_workflows(self._state))
                else:
                    view = board(self._state, brief, width, height)
            with suppress(OSError):
                self._live.start()
                self._live.update(view, refresh=True)

    def _open_workflows(self, team: RunState) -> list[Snapshot]:
        runs: list[Snapshot] = []
        for run_id in open_workflows(team):
            with unless_deleted():
                runs.append(self._reader.brief(run_id))
        return runs

    def clear(self) -> None:
        """Take the live view off the screen until the next `redraw`."""
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _follow(self) -> None:
        start, last = 0, False
        with suppress(StorageError):
            while not last:
                last = self._over.wait(_LOOK_AGAIN_SECONDS if start else 0)
                for record in self._reader.records(self._run_id, start, long_texts=False):
                    start = record.seq + 1
                    with self._folding:
                        if self._state:
                            apply(self._state, record)
                        else:
                            self._state = fold([record])
                    if record.time >= self._since and (line := self._line(self._state, record)):
                        self.show(line)
                if self._state and (tally := self._pipe.tally(self._state)):
                    self.show(tally)

    def _line(self, state: RunState, record: StoredEvent) -> str | None:
        if self._quiet and not isinstance(record.fact, QuestionAsked | WorkflowAsked):
            return None
        return progress_line(state, record, False) if self._live else self._pipe.line(state, record)


def _live_view() -> "Live":
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    return Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
