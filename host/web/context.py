"""What every route of one workbench shares."""

import hashlib
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ...protocol.errors import HostGone
from ...protocol.operator_views import CapacityView
from ...protocol.settings import Settings
from ...protocol.tasks import NO_SPEND, Spend
from ...protocol.views.snapshot import Snapshot
from ...protocol.views.totals import spend_by_run
from ...storage.lock import live_host
from ...storage.reader import Reader
from ..api.host_api import HostApi
from .comparison_cache import Comparisons
from .run_cache import Traces

STATIC = Path(__file__).with_name("static")
_CHEAP_SECONDS = 0.02
_REST = 20
"""A slow run list is cached for this many times its build time, so that pages cannot slow the runs."""


@dataclass(frozen=True)
class RunIndex:
    """Every run in the root, newest first."""

    revision: int
    runs: list[Snapshot]
    superseded: set[str]
    counts: Counter[str]
    spend: Spend


class WebContext:
    def __init__(self, host: HostApi, workspace: Path, settings: Settings) -> None:
        self.host = host
        self.workspace = workspace
        self.settings = settings
        self.reader = Reader(host.root)
        self.traces = Traces(self.reader)
        self.comparisons = Comparisons(self.reader)
        self.assets = {path.name: path.read_bytes() for path in sorted(STATIC.iterdir())}
        self.page_revision = hashlib.sha256(b"".join(self.assets.values())).hexdigest()[:12]
        self._lock = threading.Lock()
        self._index: RunIndex | None = None
        self._kept_until = 0.0

    def capacity(self) -> CapacityView | None:
        """The host's slots, or None if no host answers."""
        try:
            # A closed `Runtime` still answers, with the slots that it had.
            return self.host.capacity() if live_host(self.reader.root) else None
        except HostGone:
            return None

    def run_index(self) -> RunIndex:
        with self._lock:
            if self._index is None or time.monotonic() >= self._kept_until:
                began = time.thread_time()
                self._index = self._build_index()
                took = time.thread_time() - began
                self._kept_until = time.monotonic() + (_REST * took if took > _CHEAP_SECONDS else 0)
            return self._index

    def changed(self) -> None:
        """Invalidate the cached run list, so that a user sees the effect of an action at once."""
        with self._lock:
            self._kept_until = 0.0

    def _build_index(self) -> RunIndex:
        revision, runs = self.reader.revision(), self.reader.runs()
        spends = (spend for share in spend_by_run(runs).values() for spend in share.values())
        superseded = {run.resumed_from_run_id for run in runs if run.resumed_from_run_id}
        return RunIndex(
            revision, runs, superseded, Counter(run.status for run in runs), sum(spends, NO_SPEND)
        )


def now_ms() -> int:
    return int(time.time() * 1000)
