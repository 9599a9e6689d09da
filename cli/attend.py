"""Staying with a run to its end: its progress, the signals that interrupt it, and the exit status."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from types import FrameType

from ..host.handle import RunHandle
from ..protocol.errors import StorageError
from ..protocol.fold import RunState, apply, fold
from ..protocol.snapshot import Snapshot
from .progress import progress_line
from .summary import result_text, status_of, summary
from .text import say, say_json

_TICK_SECONDS = 0.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def attend(run: RunHandle, close_host: Callable[[], None], as_json: bool) -> int:
    """Give the exit status."""
    with _caught_signals() as caught, _Progress(run).shown() as refresh:
        try:
            while (final := _ended(run)) is None:
                if caught:
                    close_host()
                refresh()
        except StorageError as error:
            final = error
    if isinstance(final, StorageError):
        say(f"Error: {run.id} was interrupted. {final}", err=True)
        return 1
    if as_json:
        say_json(final.to_json())
    elif final.status == "completed":
        say(result_text(final))
    say(summary(final), err=True)
    if caught and final.outcome is None:
        return 128 + caught[0]
    return {"completed": 0, "partial": 3}.get(status_of(final), 1)


def _ended(run: RunHandle) -> Snapshot | None:
    with suppress(TimeoutError):
        return run.wait(_TICK_SECONDS)


@contextmanager
def _caught_signals() -> Generator[list[int]]:
    caught: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        if caught and number == signal.SIGINT:
            # As safe as a kill, which loses nothing that has finished.
            os._exit(128 + number)
        caught.append(number)

    # Under nohup a hang-up is ignored, and stays so.
    wanted = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = [signal.signal(number, note) for number in wanted]
    try:
        yield caught
    finally:
        for number, handler in zip(wanted, before, strict=True):
            signal.signal(number, handler)


class _Progress:
    """Follows the stored events on a thread of its own, so a slow terminal never holds up the run."""

    def __init__(self, run: RunHandle) -> None:
        self._run = run
        self._state: RunState | None = None
        self._folding = threading.Lock()

    @contextmanager
    def shown(self) -> Generator[Callable[[], None]]:
        """Gives the function that redraws the view."""
        if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            with self._following(lambda line: say(line, err=True), every_task=True):
                yield lambda: None
            return

        from rich.console import Console
        from rich.live import Live

        from .board import board

        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=False)

        def refresh() -> None:
            brief = self._run.snapshot(brief=True)
            with self._folding:
                view = self._state and board(self._state, brief, console.height)
            if view:
                live.update(view, refresh=True)

        with (
            Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live,
            self._following(console.print, every_task=False),
        ):
            yield refresh

    @contextmanager
    def _following(self, show: Callable[[str], None], every_task: bool) -> Generator[None]:
        def follow() -> None:
            # Progress is not worth a run: it goes on if nobody reads it any more.
            with suppress(OSError, StorageError):
                for record in self._run.records():
                    with self._folding:
                        if self._state:
                            apply(self._state, record)
                        else:
                            self._state = fold([record])
                    if line := progress_line(self._state, record, every_task):
                        show(line)

        thread = threading.Thread(target=follow, name="callboard-progress", daemon=True)
        thread.start()
        yield
        thread.join()
