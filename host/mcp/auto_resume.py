"""Taking up the runs that were started over MCP, and letting go of the root when no run needs it."""

import logging
import threading
from collections.abc import Callable

from ...protocol.control import TakeUp
from ...protocol.errors import CallboardError, HostGone
from ...protocol.fold import TERMINAL
from ...storage.reader import Reader
from ..join_or_host import JoinOrHost

log = logging.getLogger("callboard")
_LOOK_SECONDS = 0.5


class AutoResumer:
    """An empty file in the root marks each such run, so that any server on that root can take it up."""

    def __init__(self, reader: Reader, joiner: JoinOrHost, permitted: Callable[[str], bool]) -> None:
        self._reader = reader
        self._joiner = joiner
        self._permitted = permitted
        self._marks = reader.root / "mcp-runs"
        self._given_up: set[str] = set()
        self._stopped = threading.Event()

    def keep(self, run_id: str) -> None:
        self._given_up.discard(run_id)
        try:
            self._marks.mkdir(exist_ok=True)
            (self._marks / run_id).touch()
        except OSError as error:
            log.warning("%s will not resume by itself: %s", run_id, error)

    def will_take_up(self, run_id: str) -> bool:
        return run_id not in self._given_up and (self._marks / run_id).exists() and self._permitted(run_id)

    def start(self) -> None:
        threading.Thread(target=self._watch, name="callboard-mcp-keeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.is_set():
            for mark in self._marks.glob("run-*"):
                try:
                    if mark.name not in self._given_up and not self._tend(mark.name):
                        mark.unlink(missing_ok=True)
                except HostGone:
                    continue
                except (CallboardError, OSError) as error:
                    self._given_up.add(mark.name)
                    log.warning("Could not resume %s: %s", mark.name, error)
            self._joiner.let_go_if_idle()
            self._stopped.wait(_LOOK_SECONDS)

    def _tend(self, run_id: str) -> bool:
        """Give whether the run may yet need a host."""
        try:
            status = self._reader.brief(self._reader.find(run_id)).status
        except CallboardError as error:
            if error.code == "UNKNOWN_RUN":
                return False
            raise
        if status == "interrupted" and not self._stopped.is_set() and self._permitted(run_id):
            return self._joiner.request(TakeUp(run_id))
        return status not in TERMINAL
