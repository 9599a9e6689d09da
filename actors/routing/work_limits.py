"""Limits on the tasks of a team's workflow: they work in the team's files, within their work's scopes."""

import posixpath

from msgspec.structs import replace

from ...protocol.errors import Refusal
from ...protocol.launch import RunOwner
from ...protocol.tasks import Setup
from ...protocol.values import clip


def no_worktree() -> Refusal:
    return Refusal(
        "OPTION_UNSUPPORTED", "A team's workflow works in the team's files, so it can use no worktree."
    )


def within_work(setup: Setup, owner: RunOwner, workspace: str) -> Setup:
    """Narrow a task's own write scopes to what its work may change."""
    if setup.worktree:
        raise no_worktree()
    if setup.batch:
        raise Refusal("BATCH_UNSUPPORTED", "A team's workflow cannot use batches. Leave out `batch`.")
    if not setup.write_scopes:
        return setup
    asked = [posixpath.relpath(posixpath.join(workspace, each), workspace) for each in setup.write_scopes]
    shared = [own for own in asked if any(_holds(scope, own) for scope in owner.write_scopes)]
    shared += [scope for scope in owner.write_scopes if any(_holds(own, scope) for own in asked)]
    if not shared:
        raise Refusal(
            "DELEGATION_SCOPE",
            f"A task would change {clip(', '.join(asked), 200)}, and the work '{owner.work_id}' may change"
            f" only {clip(', '.join(owner.write_scopes), 500)}.",
        )
    return replace(setup, write_scopes=tuple(dict.fromkeys(shared)))


def _holds(folder: str, path: str) -> bool:
    return folder == "." or f"{path}/".startswith(f"{folder}/")
