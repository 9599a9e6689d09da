"""`PairingMemo`: the memo with which `resume --only` first plays its script, giving it only old answers.

Any request that differs in this play does so because of the new script, model or args. So the run itself
can keep a result for exactly these requests, and a task that uses a changed answer misses the cache.
"""

from collections import Counter
from typing import NamedTuple

from ...protocol.base import Json
from ...protocol.run_state import RunState
from ...protocol.tasks import TaskResult
from ...protocol.views.pairing import Partners
from ..routing.call_payloads import TaskRequest, default_name
from .latest_tasks import Hit, LatestTasks
from .memo import Memo, split_key

_LAST_RANK = 1 << 62


class PairedCall(NamedTuple):
    key: str
    name: str
    labelled: bool
    result: TaskResult | None
    """Its partner's result, if it has a partner that ended."""
    changed: bool
    """Whether that result answers another request."""


class PairingMemo(Memo):
    def __init__(self, memo: Memo, rehearsal: bool, most_new: int) -> None:
        """`most_new` bounds the tasks with no partner that fail at once, so that the script goes on."""
        super().__init__()
        latest = memo.latest or LatestTasks()
        latest.begin_run(rehearsal)
        tasks = [task for named in latest.by_name.values() for task in named]
        self.partners = Partners(tasks, lambda task: task.name, lambda task: task.asks)
        self.occurrences = Counter(task.name for task in tasks)
        self.reached_end = latest.reached_end
        self.calls: list[PairedCall] = []
        self._hits, self._checks = memo._hits, latest.checks
        self._checked = Counter[int]()
        self._ranks = sorted({*memo._ranks, *(task.hit.rank for task in tasks if task.hit.result)})
        self.last_task = memo.last_task
        self._stand_ins, self._most_new = 0, most_new if self.reached_end else 0

    def recall(self, cache_key: str, request: TaskRequest, state: RunState) -> Hit | None:
        name, asks = request.name, split_key(cache_key)[0]
        partner = self.partners.take_identical(name, asks) or self.partners.take_next(name)
        hit = partner.hit if partner and partner.hit.result else super().recall(cache_key, request, state)
        if hit and hit.result and hit.result.task_id in state.tasks:
            hit = None
        labelled = name != default_name(request.prompt)
        result, changed = hit and hit.result, bool(hit and hit.asks != asks)
        self.calls.append(PairedCall(cache_key, name, labelled, result, changed))
        hit = hit or self._stand_in(name)
        if hit and hit.result:
            self._tasks[hit.result.task_id] = hit
        return hit

    def holds(self, cache_key: str) -> bool:
        return True

    def recorded_check(self, digest: int) -> Json:
        results = self._checks.get(digest)
        self._checked[digest] += 1
        return results[min(self._checked[digest], len(results)) - 1] if results else None

    def _stand_in(self, name: str) -> Hit | None:
        if self._stand_ins >= self._most_new:
            return None
        self._stand_ins += 1
        id, rank = f"task-{self.last_task + self._stand_ins}", _LAST_RANK + self._stand_ins
        result = TaskResult(id, name, "failed", "", 0, 0, 0, "executed", (), "", error="It has never run.")
        return Hit("", rank, rank, result)
