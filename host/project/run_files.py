"""A run's files outside the store: checking them for unmerged work, and removing them. All calls block."""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...actors.core.worktree_paths import own_checkout, place_in
from ...protocol.errors import CallboardError, Refusal
from ...protocol.launch import Launch
from ...protocol.retention import Removal
from ...protocol.tasks import CHECKOUT, Worktree
from ...sandbox.git import recording, worktrees
from ...sandbox.git.plumbing import Git
from ...sandbox.git.relinking import refuse_borrowed_repository, relink, stale_links
from ...sandbox.git.worktree_changes import changes_of, left_behind
from ...storage.reader import Reader
from .inputs import workspace_at

_FOLDERS = ("artifacts", "batches", "images", "outputs", "worktrees")


def vet_worktrees(reader: Reader, launch: Launch) -> None:
    """A dry run of `claim_worktrees`: raises the same errors, and writes nothing."""
    reader.refuse_uncertain_workspace(launch.run_id)
    if launch.moves:
        stale_links(str(workspace_at(launch.workspace)), _worktrees_of(reader.root, launch))
        if launch.has_own_checkout or "worktree" in launch.source.text:
            refuse_borrowed_repository(launch.workspace)


def claim_worktrees(reader: Reader, launch: Launch) -> None:
    """Relink a stored run's worktrees, in case they were moved or copied. Call it before running git."""
    reader.refuse_uncertain_workspace(launch.run_id)
    workspace_at(launch.workspace)
    relink_worktrees(reader.root, launch)


def relink_worktrees(root: Path, launch: Launch) -> None:
    if launch.moves:
        relink(launch.workspace, _worktrees_of(root, launch))


def _worktrees_of(root: Path, launch: Launch) -> Path:
    return root / "worktrees" / launch.first_run_id


def survey(reader: Reader, chain: list[str]) -> tuple[Removal, str | None]:
    """For linked runs, newest first: the oldest's `Removal`, and any unmerged work that it would lose.

    Linked runs share their worktrees, which are in the oldest run's folder.
    """
    folder = reader.root / "worktrees" / chain[-1]
    launch = reader.launch(chain[0])
    workspace = launch.workspace
    if not folder.is_dir():
        return Removal(chain[-1], workspace if _is_ours(reader, launch) else ""), None
    branches: dict[str, str] = {}
    bases: dict[str, str] = {}
    outputs: set[str] = set()
    for state in map(reader.state, reversed(chain)):
        places = (*(task.worktree for task in state.tasks.values()), *state.check_places.values())
        branches |= {each.path: each.branch for each in places if each}
        for result in (task.result for task in state.tasks.values() if task.result):
            if result.worktree:
                bases[result.worktree.path] = result.worktree.base
            if result.verification:
                outputs.update(result.verification.changed_paths)
    if place := own_checkout(str(reader.root), launch):
        branches[place.path] = place.branch
    unused: set[str] = set()
    for name in launch.fork.files if launch.fork else ():
        place = place_in(str(reader.root), launch, name)
        if name != CHECKOUT and place.path not in branches and place.path not in bases:
            unused.add(place.path)  # It holds only the original's work.
        branches[place.path] = place.branch
    found: list[Worktree] = []
    losses: list[str] = []
    try:
        claim_worktrees(reader, launch)
        losses += (f"{each} may hold work" for each in folder.iterdir() if str(each) not in branches)
        for path, branch in branches.items():
            if worktree := asyncio.run(worktrees.find(workspace, path, branch, bases.get(path))):
                found.append(worktree)
                if path not in unused and (loss := _loss(workspace, worktree, outputs)):
                    losses.append(loss)
    except (CallboardError, OSError) as error:
        if os.path.lexists(folder):
            losses.append(f"its worktrees in {folder} could not be checked for unmerged work ({error})")
    ours = found or _is_ours(reader, launch)
    return Removal(chain[-1], workspace if ours else "", tuple(found)), next(iter(losses), None)


def _is_ours(reader: Reader, launch: Launch) -> bool:
    """False for a copied root whose original still uses the workspace's repository."""
    try:
        vet_worktrees(reader, launch)
        if launch.moves:
            refuse_borrowed_repository(launch.workspace)
    except (CallboardError, OSError):
        return False
    return True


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
    """Delete a run's folders, worktrees and git refs. Safe to repeat after a crash. Raises `OSError`."""
    for name in _FOLDERS:
        folder = root / name / removal.run_id
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            shutil.rmtree(folder)
    # If the root was copied during a removal, the paths are the original's: leave those alone.
    for worktree in (each for each in removal.worktrees if Path(each.path).is_relative_to(root)):
        # Ignore git errors: the repository may be gone, and that is no reason to keep the run.
        with suppress(Refusal, OSError):
            checkout = Git.around(removal.workspace)
            checkout.run("worktree", "remove", "--force", "--force", "--", worktree.path, accept=128)
            # Unlike `update-ref`, this spares a branch that a person has checked out.
            checkout.run("branch", "-D", "--", worktree.branch)
    if removal.workspace:
        with suppress(Refusal):
            recording.forget(removal.workspace, removal.run_id)
