"""A cache of the comparisons being viewed, since a page asks again after every change in the store."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

from ...storage.comparison import PairedRuns
from ...storage.reader import Reader

_MOST = 4
_CHEAP_SECONDS = 0.05
_REST = 20
"""A slow comparison is kept for this many times its build time, so that it cannot slow running runs."""


@dataclass(frozen=True)
class _KeptComparison:
    paired: PairedRuns
    versions: list[tuple[object, ...]]
    fresh_until: float


class Comparisons:
    """Thread-safe."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, str], _KeptComparison] = OrderedDict()

    def of(self, a: str, b: str) -> PairedRuns:
        with self._lock:
            runs = self._reader.brief(a), self._reader.brief(b)
            versions: list[tuple[object, ...]] = [(r.event_count, r.status, r.display_name) for r in runs]
            running = any(run.status == "running" for run in runs)
            kept = self._kept.pop((a, b), None)
            if not kept or not (
                kept.versions == versions or (running and time.monotonic() < kept.fresh_until)
            ):
                began = time.thread_time()
                paired = PairedRuns(self._reader, a, b)
                took = time.thread_time() - began
                kept = _KeptComparison(
                    paired, versions, time.monotonic() + _REST * took * (took > _CHEAP_SECONDS)
                )
            self._kept[a, b] = kept
            if len(self._kept) > _MOST:
                self._kept.popitem(last=False)
            return kept.paired
