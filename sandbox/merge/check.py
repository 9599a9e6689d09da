"""Runs a user's commands on the result of a merge, before any of the user's files change."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.evidence import Check
from ...protocol.settings import Settings
from ...protocol.tasks import Worktree
from ..evidence.checks import run_check_with_output
from ..git.plumbing import Git
from ..git.trees import snapshot, with_paths_from
from ..git.worktree_changes import discard
from ..working_copy.setup import trial_worktree
from .combine import Combination

_TIMEOUT_MS = 24 * 60 * 60 * 1000


class MergeCheck(Data, frozen=True):
    command: str
    passed: bool
    status: str
    """As in a check's evidence."""
    exit_code: int | None
    stdout: str
    stderr: str
    doubt: str | None
    """Why it may have tested the checkout's code, and not the result."""


def tree_to_check(checkout: Git, combination: Combination) -> str:
    """The git tree to check: the merge's result plus the user's untracked files. This blocks."""
    paths = checkout.differing(combination.start, combination.result)
    return with_paths_from(checkout, snapshot(checkout, (), untracked=True), combination.result, paths)


def discard_stale_trials(checkout: Git, root: Path) -> None:
    """Remove the trial worktrees that killed merges left. This blocks, and must run inside `alone_in`."""
    for folder in root.glob("worktrees/trial-*/trial-*"):
        with suppress(Refusal, OSError):
            # In a copy of the project, the trial worktree still belongs to the original, so leave it.
            if Git(folder).own_folder().is_relative_to(checkout.common_folder()):
                discard(checkout, Worktree(str(folder), f"callboard/{folder.name}", ""))


async def run_checks(
    commands: Sequence[str],
    tree: str,
    workspace: str,
    root: str,
    settings: Settings,
    tell: Callable[[str], None],
) -> tuple[MergeCheck, ...]:
    """Run the commands in order in one temporary worktree, and stop at the first that does not pass."""
    done: list[MergeCheck] = []
    async with trial_worktree(workspace, root, tree, settings) as access:
        for command in commands:
            tell(f"Checking the merged result: {command}")
            check = Check(("sh", "-c", command), timeout_ms=_TIMEOUT_MS)
            seen, stdout, stderr = await run_check_with_output(check, access.for_script(), "merge-check")
            passed = seen.status == "completed" and not seen.doubt
            done.append(MergeCheck(command, passed, seen.status, seen.exit_code, stdout, stderr, seen.doubt))
            if not passed:
                break
    return tuple(done)
