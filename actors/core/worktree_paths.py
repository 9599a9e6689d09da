"""Where a run's worktrees go."""

import re

from ...protocol.launch import Launch
from ...protocol.tasks import CHECKOUT, WorktreePath
from .call_keys import fingerprint


def place_of(root: str, launch: Launch, task_id: str = "", shared: str | None = None) -> WorktreePath:
    """A worktree's path and branch. Linked runs share them, so a later run finds an earlier one's changes."""
    # A name may be any text, such as a path. The hash separates names that sanitise to the same text.
    folder = (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', shared)[-40:].strip('-') or 'shared'}-{fingerprint(shared)[:6]}"
        if shared
        else task_id
    )
    return place_in(root, launch, folder, shared)


def place_in(root: str, launch: Launch, folder: str, shared: str | None = None) -> WorktreePath:
    first_run = launch.owner.first_team_id if launch.owner else launch.first_run_id
    branches = f"callboard/{first_run.removeprefix('run-')[:8]}"
    start = launch.fork.head if launch.fork else "HEAD"
    own = launch.fork and launch.fork.files.get(CHECKOUT)
    if own and folder != CHECKOUT and start in ("HEAD", own.base):
        # The fork's commits there stand for those in the checkout.
        start = f"refs/heads/{branches}/{CHECKOUT}"
    return WorktreePath(f"{root}/worktrees/{first_run}/{folder}", f"{branches}/{folder}", shared, start)


def own_checkout(root: str, launch: Launch) -> WorktreePath | None:
    """The worktree that a fork, or an isolated team with its runs, has in place of the user's checkout."""
    return place_in(root, launch, CHECKOUT, CHECKOUT) if launch.has_own_checkout else None
