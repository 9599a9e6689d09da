"""Where a run's worktrees go."""

import re

from ...protocol.launch import Launch
from ...protocol.tasks import WorktreePath
from ..core.call_keys import fingerprint


def place_of(root: str, launch: Launch, task_id: str = "", shared: str | None = None) -> WorktreePath:
    """A linked run has the same places as its ancestors, so a later stage finds an earlier one's changes."""
    line = launch.script_run_id
    # A name may be any text, such as a path; the hash keeps apart those that read alike.
    leaf = (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', shared)[-40:].strip('-') or 'shared'}-{fingerprint(shared)[:6]}"
        if shared
        else task_id
    )
    return WorktreePath(
        f"{root}/worktrees/{line}/{leaf}", f"callboard/{line.removeprefix('run-')[:8]}/{leaf}", shared
    )
