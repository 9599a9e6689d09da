"""The "merge" next step. No event records a merge, so only the disk can say whether one is still due."""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from ..protocol.tasks import TaskResult
from ..protocol.views.next_step import MergeChanges
from ..protocol.views.snapshot import Snapshot


def with_merge_step(run: Snapshot, results: Iterable[TaskResult | None] = ()) -> Snapshot:
    """A brief snapshot has no results of its own, so give the run's."""
    if run.status != "completed" or run.next_step:
        return run
    results = (run.outcome and run.outcome.results) or results
    waiting = any(each and each.worktree and os.path.isdir(each.worktree.path) for each in results)
    return replace(run, next_step=MergeChanges()) if waiting else run
