"""The host's own copy of a worktree that a worker works in.

It is only a branch until the task changes something. From then on it is an ordinary worktree, a step behind
at most, so that `diff`, `merge` and a resume on any machine need to know nothing of workers.
"""

import os
from pathlib import Path

from ....protocol.cluster.travel import CANNOT_TRAVEL, SentWorktree, WorktreeState
from ....protocol.errors import Refusal
from ....protocol.tasks import Worktree, WorktreePath
from ....sandbox.git import worktrees
from ....sandbox.git.exported_commit import ExportedCommit
from ....sandbox.git.plumbing import Git
from ....sandbox.git.worktree_state import capture, restore, state_at
from ....sandbox.working_copy.provisioning import fill_submodules
from .bundles import BundleStore
from .projects import ProjectExporter
from .waiting import in_thread


class HomeWorktree:
    _worktree: Worktree
    _commit: ExportedCommit

    def __init__(self, place: WorktreePath, exporter: ProjectExporter) -> None:
        self._place, self._exporter, self._checkout = place, exporter, exporter.checkout
        self._top = str(exporter.checkout.top)
        self._lock = worktrees.locked(Path(place.path))
        self._state: WorktreeState | None = None
        """What its files hold, once it has any."""

    async def open(self, bundles: BundleStore) -> SentWorktree:
        path, branch = self._place.path, self._place.branch
        async with self._lock:
            found = await worktrees.find(self._top, path, branch)
            project, self._commit = await self._exporter.export(found.base if found else self._place.start)
            self._worktree = Worktree(path, branch, base := self._commit.original)
            if not found:
                # The branch pins the base, so that the task sees the same files wherever it goes on.
                await in_thread(self._checkout.run, "branch", "--create-reflog", "--no-track", branch, base)
                return SentWorktree(project, base, None)
            state = await in_thread(self._earlier_work)
            return SentWorktree(project, base, (state, bundles.offer(self._checkout, state.objects)))

    def _earlier_work(self) -> WorktreeState:
        folder = Path(self._worktree.path)
        if not (os.path.isfile(folder / ".git") and worktrees.is_whole(folder)):
            return self._commit.outward(self._branch_state())
        captured = capture(self._checkout, self._worktree)
        if not captured.whole:
            raise Refusal(CANNOT_TRAVEL, "Its worktree on the host has changes that git cannot carry.")
        self._state = captured.state
        return self._commit.outward(captured.state)

    def _branch_state(self) -> WorktreeState:
        return state_at(self._checkout, self._checkout.find(f"refs/heads/{self._worktree.branch}"))

    async def save(self, state: WorktreeState, pack: Path) -> None:
        """Take a worker's state. Only this worktree and its branch can change, whatever the pack holds."""
        async with self._lock:
            state = await in_thread(self._unpack, state, pack)
            if self._state is None:
                await worktrees.create(self._top, self._place.path, self._place.branch)
                # With no record of a set-up, it gets one if the task goes on here.
                worktrees.mark_whole(Path(self._place.path))
                self._state = await in_thread(self._branch_state)
            await in_thread(self._restore, self._state, state)
            self._state = state

    def _unpack(self, state: WorktreeState, pack: Path) -> WorktreeState:
        with pack.open("rb") as file:
            # `--strict` refuses malformed objects, and any that name one which is missing.
            self._checkout.run("unpack-objects", "-q", "--strict", data=file)
        pack.unlink()
        asked = "".join(f"{id}\n" for id in state.objects).encode()
        kinds = self._checkout.run("cat-file", "--batch-check=%(objecttype)", data=asked).split()
        if kinds[0] != b"commit" or set(kinds[1:]) != {b"tree"}:
            raise Refusal("BAD_WORK", "A worker sent changes that are incomplete.")
        return self._commit.inward(state)

    def _restore(self, old: WorktreeState, new: WorktreeState) -> None:
        if self._commit.submodules and new.others != old.others:
            # A submodule that holds one changed file could not be filled later.
            tuple(fill_submodules(self._checkout, Git(Path(self._place.path))))
        restore(self._worktree, old, new)

    async def close(self, keep: bool) -> Worktree | None:
        """Give the worktree, unless it has no changes and is removed."""
        if keep or not await worktrees.remove_if_unchanged(self._top, self._worktree):
            return self._worktree
        return None
