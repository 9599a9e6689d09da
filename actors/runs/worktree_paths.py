"""Where a run's worktrees go."""

import re

from ...protocol.launch import Launch
from ...protocol.tasks import WorktreePath
from ..core.call_keys import fingerprint


def place_of(root: str, launch: Launch, task_id: str = "", shared: str | None = None) -> WorktreePath:
    """A worktree's path and branch. Linked runs share them, so a later run finds an earlier one's changes."""
    first_run = launch.script_run_id
    # A name may be any text, such as a path. The hash separates names that sanitise to the same text.
    folder = (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', shared)[-40:].strip('-') or 'shared'}-{fingerprint(shared)[:6]}"
        if shared
        else task_id
    )
    return WorktreePath(
        f"{root}/worktrees/{first_run}/{folder}",
        f"callboard/{first_run.removeprefix('run-')[:8]}/{folder}",
        shared,
    )
