"""Resumes the interrupted runs that were started over MCP, and frees the root when no run needs it."""

import logging
from collections.abc import Callable

from ...protocol.errors import CallboardError, HostGone
from ...protocol.run_state import TERMINAL
from ...storage.reader import Reader
from ..join_or_host import JoinOrHost

log = logging.getLogger("callboard")


class AutoResumer:
    """An empty file in the root marks each such run, so that any server on that root can resume it."""

    def __init__(self, reader: Reader, host: JoinOrHost, permitted: Callable[[str], bool]) -> None:
        self._reader = reader
        self._host = host
        self._permitted = permitted
        self._marks = reader.root / "mcp-runs"
        self._given_up: set[str] = set()

    def mark(self, run_id: str) -> None:
        self._given_up.discard(run_id)
        try:
            self._marks.mkdir(exist_ok=True)
            (self._marks / run_id).touch()
        except OSError as error:
            log.warning("%s will not resume by itself: %s", run_id, error)

    def will_resume(self, run_id: str) -> bool:
        return run_id not in self._given_up and (self._marks / run_id).exists() and self._permitted(run_id)

    def check(self) -> None:
        """One pass over the marked runs, for `JoinOrHost.watch`."""
        for mark in self._marks.glob("run-*"):
            try:
                if mark.name not in self._given_up and not self._resume_if_interrupted(mark.name):
                    mark.unlink(missing_ok=True)
            except HostGone:
                continue
            except (CallboardError, OSError) as error:
                self._given_up.add(mark.name)
                log.warning("Could not resume %s: %s", mark.name, error)
        self._host.let_go_if_idle()

    def _resume_if_interrupted(self, run_id: str) -> bool:
        """Returns whether the run may still need a host."""
        try:
            status = self._reader.brief(self._reader.find(run_id)).status
        except CallboardError as error:
            if error.code == "UNKNOWN_RUN":
                return False
            raise
        if status == "interrupted" and self._permitted(run_id):
            return self._host.take_over(run_id)
        return status not in TERMINAL
