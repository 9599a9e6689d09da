"""The "merge" next step. No event records a merge, so only the disk can say whether one is still due."""

import os

from msgspec.structs import replace

from ..protocol.run_state import RunState
from ..protocol.teams.view import worktree_of
from ..protocol.views.next_step import MergeChanges
from ..protocol.views.snapshot import Snapshot


def with_merge_step(run: Snapshot, state: RunState | None = None) -> Snapshot:
    """A brief snapshot has no results of its own, so give the run's state."""
    if run.status != "completed" or run.next_step or run.team_id:
        return run
    if state:
        results, teams = [task.result for task in state.tasks.values()], worktree_of(state)
    else:
        results, teams = (run.outcome and run.outcome.results) or (), run.team and run.team.worktree
    paths = (teams, *(each.worktree.path for each in results if each and each.worktree))
    waiting = any(path and os.path.isdir(path) for path in paths)
    return replace(run, next_step=MergeChanges()) if waiting else run
