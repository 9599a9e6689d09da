"""What a run leaves outside the store: whether that holds unmerged work, and its removal. This blocks."""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...protocol.errors import CallboardError, Refusal
from ...protocol.launch import Launch
from ...protocol.retention import Removal
from ...protocol.tasks import Worktree
from ...sandbox.git import worktrees
from ...sandbox.git.plumbing import Git
from ...sandbox.git.relinking import refuse_borrowed_repository, relink, stale_links
from ...sandbox.git.worktree_changes import changes_of, left_behind
from ...storage.reader import Reader
from .inputs import workspace_at

_FOLDERS = ("artifacts", "outputs", "worktrees")


def vet_worktrees(reader: Reader, launch: Launch) -> None:
    """Refuse what `claim_worktrees` would, and write nothing."""
    reader.refuse_uncertain_workspace(launch.run_id)
    if launch.moves:
        stale_links(str(workspace_at(launch.workspace)), _worktrees_of(reader.root, launch))
        if "worktree" in launch.source.text:
            refuse_borrowed_repository(launch.workspace)


def claim_worktrees(reader: Reader, launch: Launch) -> None:
    """Call it before git is used on a stored run's worktrees, which may have been moved or copied."""
    reader.refuse_uncertain_workspace(launch.run_id)
    workspace_at(launch.workspace)
    relink_worktrees(reader.root, launch)


def relink_worktrees(root: Path, launch: Launch) -> None:
    if launch.moves:
        relink(launch.workspace, _worktrees_of(root, launch))


def _worktrees_of(root: Path, launch: Launch) -> Path:
    return root / "worktrees" / launch.script_run_id


def survey(reader: Reader, line: list[str]) -> tuple[Removal, str | None]:
    """For linked runs, newest first: the removal of the oldest, and the work that it would lose, if any.

    They share their worktrees, which lie in the oldest's folder.
    """
    folder = reader.root / "worktrees" / line[-1]
    if not folder.is_dir():
        return Removal(line[-1]), None
    launch = reader.launch(line[0])
    workspace = launch.workspace
    branches: dict[str, str] = {}
    bases: dict[str, str] = {}
    outputs: set[str] = set()
    for state in map(reader.state, reversed(line)):
        places = (*(task.worktree for task in state.tasks.values()), *state.check_places.values())
        branches |= {each.path: each.branch for each in places if each}
        for result in (task.result for task in state.tasks.values() if task.result):
            if result.worktree:
                bases[result.worktree.path] = result.worktree.base
            if result.verification:
                outputs.update(result.verification.changed_paths)
    found: list[Worktree] = []
    losses: list[str] = []
    try:
        claim_worktrees(reader, launch)
        losses += (f"{each} may hold work" for each in folder.iterdir() if str(each) not in branches)
        for path, branch in branches.items():
            if worktree := asyncio.run(worktrees.find(workspace, path, branch, bases.get(path))):
                found.append(worktree)
                if loss := _loss(workspace, worktree, outputs):
                    losses.append(loss)
    except (CallboardError, OSError) as error:
        if os.path.lexists(folder):
            losses.append(f"its worktrees in {folder} could not be checked for unmerged work ({error})")
    return Removal(line[-1], workspace, tuple(found)), next(iter(losses), None)


def _loss(workspace: str, worktree: Worktree, outputs: set[str]) -> str | None:
    checkout = Git.around(workspace)
    changes = changes_of(checkout, worktree)
    if changes.before != changes.after:
        return f"its worktree {worktree.path} has unmerged changes, which `callboard merge` takes"
    if not os.path.lexists(worktree.path):
        return None
    paths = [os.path.relpath(Path(workspace).resolve() / path, checkout.top) for path in outputs]
    reason = left_behind(checkout, Git(Path(worktree.path)), changes, paths)
    return reason and f"its worktree {worktree.path} may hold work ({reason})"


def remove_files(root: Path, removal: Removal) -> None:
    """May be repeated, after a crash at any point. Raises `OSError`."""
    for name in _FOLDERS:
        folder = root / name / removal.run_id
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            shutil.rmtree(folder)
    # A copy of a root may have been made in the middle of a removal, which then names the original's.
    for worktree in (each for each in removal.worktrees if Path(each.path).is_relative_to(root)):
        # The repository may be gone, and what it says of a missing folder is no reason to keep a run.
        with suppress(Refusal, OSError):
            checkout = Git.around(removal.workspace)
            checkout.run("worktree", "remove", "--force", "--force", "--", worktree.path, accept=128)
            # Unlike `update-ref`, this spares a branch that a person has checked out.
            checkout.run("branch", "-D", "--", worktree.branch)
