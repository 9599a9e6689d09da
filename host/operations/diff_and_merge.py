"""`diff` and `merge`: show and apply the changes in a run's worktrees. They need no live host."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict
from msgspec.structs import replace as amend

from ...agents.project.instruction_files import instruction_paths
from ...protocol.base import Data
from ...protocol.errors import Refusal
from ...protocol.launch import Launch
from ...protocol.tasks import CHECKOUT, folder_of
from ...protocol.values import well_formed
from ...sandbox.git import worktrees
from ...sandbox.git.plumbing import Git
from ...sandbox.git.recording import CheckoutTrees, in_place_of_original, left_by_original, undo_command
from ...sandbox.git.worktree_changes import (
    FileChange,
    WorktreeChanges,
    changes_of,
    files_of,
    mark_merged,
    patch_of,
    remove_merged,
    some_names,
)
from ...sandbox.merge.check import MergeCheck, discard_stale_trials, run_checks, tree_to_check
from ...sandbox.merge.combine import Clash, Combination, Offer, combine, protected_in, without_protected
from ...sandbox.merge.config_files import ConfigFiles
from ...sandbox.merge.conflicts import ConflictForm
from ...sandbox.merge.write import MergeJournal, alone_in
from ...storage.reader import Reader
from ..project.inputs import load_settings
from ..project.run_files import claim_worktrees
from .worktree_uses import CHECKS_ONLY, REPLACED, TaskName, Unproven, WorktreeUse, worktree_uses

_TAKEN = ("completed", "completed_unverified", CHECKS_ONLY)
_CHECK_ROUNDS = 2


class WorktreeDiff(Data, frozen=True):
    """A summary of one worktree's changes."""

    tasks: tuple[TaskName, ...]
    status: str
    """The status of its last task, or `running` if any task is."""
    path: str
    branch: str
    base: str
    files: tuple[FileChange, ...]
    unproven: tuple[Unproven, ...]
    """The tasks that worked in it and did not complete, or did not pass their verification."""
    config_files: tuple[str, ...]
    """The changed files that configure agents or are executed automatically."""
    left_out: tuple[str, ...]
    """The changed files that are protected, which a merge does not take."""


class Merged(WorktreeDiff, frozen=True):
    kept: str | None
    """Why the worktree was not removed."""


class Conflict(Data, frozen=True):
    path: str
    tasks: tuple[TaskName, ...]
    with_checkout: bool
    """The other side is the user's own change or commit, and not another worktree."""
    form: ConflictForm | None = None
    beside: str | None = None
    """With `markers`: `form` is how the conflict was left, and `beside` the displaced version's path."""


class MergeReport(Data, frozen=True):
    run_id: str
    merged: tuple[Merged, ...] = ()
    skipped: tuple[WorktreeDiff, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    """If any has no `form`, nothing was merged."""
    checks: tuple[MergeCheck, ...] = ()
    """If the last did not pass, nothing was merged."""
    checks_outdated: bool = False
    """The checkout kept changing while they ran, so nothing was merged."""
    interrupted_merge: Literal["finished", "undone"] | None = None
    """How an earlier, interrupted merge was dealt with before this one."""
    edited_since: tuple[str, ...] = ()
    """Files that the undo skipped, because they had been edited since."""

    @property
    def ok(self) -> bool:
        return not (self.conflicts or self.checks_outdated) and all(each.passed for each in self.checks)


def diff(reader: Reader, run_id: str, task: str | None, *, binary: bool) -> list[tuple[WorktreeDiff, bytes]]:
    """Each worktree that has changes, with its patch."""
    launch = reader.launch(run_id)
    uses = worktree_uses(reader, launch, task)
    if not uses:
        return []
    claim_worktrees(reader, launch)
    checkout = Git.around(launch.workspace)
    config = ConfigFiles.of(checkout.top, instruction_paths(launch.workspace))
    protected = protected_in(checkout, launch.workspace, reader.root)
    return [
        (
            _describe(checkout, use, changes, config, without_protected(checkout, changes, protected)[1]),
            patch_of(checkout, changes, binary=binary),
        )
        for changes, use in _changes(checkout, launch, uses).items()
        if changes.before != changes.after and (task is not None or use.status != REPLACED)
    ]


def merge(
    reader: Reader,
    run_id: str,
    task: str | None,
    *,
    checks: Sequence[str] = (),
    markers: bool = False,
    tell: Callable[[str], None] = lambda _: None,
) -> MergeReport:
    """Merge a run's worktrees, or one `task`'s whatever its status. `tell` gets progress messages."""
    launch = reader.launch(run_id)
    uses = worktree_uses(reader, launch, task)
    if not uses:
        return MergeReport(run_id)
    if task is not None and uses[0].status == "running":
        raise Refusal(
            "TASK_RUNNING", f"A task is still at work in the worktree of '{task}'. Wait for it, or stop it."
        )
    claim_worktrees(reader, launch)
    checkout = Git.around(launch.workspace)
    with alone_in(checkout, lambda: tell("Waiting for another merge into this checkout.")):
        discard_stale_trials(checkout, reader.root)
        merging = _Merge(checkout, launch, reader.root, markers)
        merging.gather(uses, any_status=task is not None)
        combination = merging.combine()
        if checks and combination:
            combination = merging.check(combination, checks, tell)
        return merging.conclude(combination, tell)


class _Merge:
    """The steps of one merge, and its report so far. It begins by undoing one that was interrupted."""

    def __init__(self, checkout: Git, launch: Launch, root: Path, markers: bool) -> None:
        self._checkout, self._launch, self._root, self._markers = checkout, launch, root, markers
        self._journal = MergeJournal(checkout)
        self._undone = self._journal.undo()
        self._protected = protected_in(checkout, launch.workspace, root)
        self._offers: dict[Offer, tuple[WorktreeUse, WorktreeDiff]] = {}
        self._report = MergeReport(launch.run_id)
        if self._undone:
            edited = tuple(map(well_formed, self._undone.edited))
            self._report = amend(self._report, interrupted_merge="undone", edited_since=edited)

    def gather(self, uses: list[WorktreeUse], *, any_status: bool) -> None:
        checkout = self._checkout
        config = ConfigFiles.of(checkout.top, instruction_paths(self._launch.workspace))
        found, branches = _changes(checkout, self._launch, uses), {use.branch for use in uses}
        if branches.intersection(self._journal.written()) and not self._undone:
            self._report = amend(self._report, interrupted_merge="finished")
        self._journal.forget(branches - {use.branch for use in found.values()})
        for changes, use in found.items():
            taken, left_out = without_protected(checkout, changes, self._protected)
            if any_status or use.status in _TAKEN:
                offer = Offer(taken, use.tasks[-1].id, use.tasks[-1].name)
                self._offers[offer] = use, _describe(checkout, use, taken, config, left_out)
            else:
                skipped = _describe(checkout, use, changes, config, left_out)
                self._report = amend(self._report, skipped=(*self._report.skipped, skipped))

    def combine(self) -> Combination | None:
        built_on = self._undone.built_on if self._undone else {}
        return combine(
            self._checkout, list(self._offers), self._protected, markers=self._markers, built_on=built_on
        )

    def check(
        self, combination: Combination, commands: Sequence[str], tell: Callable[[str], None]
    ) -> Combination:
        """Run the checks and return the up-to-date combination. If files change meanwhile, check again."""
        workspace, tested = self._launch.workspace, None
        settings = load_settings(Path(workspace), {})
        for rounds in range(_CHECK_ROUNDS + 1):
            if combination.blocked or (tree := tree_to_check(self._checkout, combination)) == tested:
                break
            if rounds == _CHECK_ROUNDS:
                self._report = amend(self._report, checks_outdated=True)
                break
            if tested:
                tell("Your files changed meanwhile, so the checks run again.")
            done = asyncio.run(run_checks(commands, tree, workspace, str(self._root), settings, tell))
            self._report, tested = amend(self._report, checks=done), tree
            if not self._report.ok:
                break
            combination = self.combine() or combination
        return combination

    def conclude(self, combination: Combination | None, tell: Callable[[str], None]) -> MergeReport:
        clashes = combination.clashes if combination else ()
        if not self._report.ok or (combination and combination.blocked):
            return amend(
                self._report, conflicts=tuple(self._conflict(replace(c, left=None)) for c in clashes)
            )
        trees = {each.changes.worktree.branch: each.changes.after for each in self._offers}
        if combination:
            self._journal.write(combination.start, combination.result, trees)
        merged: list[Merged] = []
        for offer, (use, shown) in self._offers.items():
            if shown.left_out:
                use.wanted = "it has changes to protected files"
            elif any(clash.between[-1] == offer for clash in clashes):
                use.wanted = use.wanted or "it had conflicts, and the next merge removes it"
            span = _span_of(self._checkout, self._launch, offer.changes)
            if span and (left := left_by_original(self._checkout, offer.changes, span)):
                tell(f"These keep the original run's edits, as the fork left them alone: {some_names(left)}")
                tell(f"To undo those edits too: {undo_command(self._checkout, offer.changes, span, left)}")
            kept = _clear(self._checkout, self._launch, use, offer.changes)
            merged.append(Merged(**asdict(shown), kept=kept))
        self._journal.forget(trees)
        return amend(self._report, merged=tuple(merged), conflicts=tuple(map(self._conflict, clashes)))

    def _conflict(self, clash: Clash) -> Conflict:
        left = clash.left
        return Conflict(
            well_formed(clash.path),
            tuple(name for each in clash.between for name in self._offers[each][0].tasks),
            with_checkout=len(clash.between) == 1,
            form=left.form if left else None,
            beside=well_formed(left.beside) if left and left.beside else None,
        )


def _clear(checkout: Git, launch: Launch, use: WorktreeUse, changes: WorktreeChanges) -> str | None:
    try:
        mark_merged(changes)
        workspace = Path(launch.workspace).resolve()
        outputs = [os.path.relpath(workspace / path, checkout.top) for path in use.outputs]
        return use.wanted or remove_merged(checkout, changes, outputs)
    except (Refusal, OSError) as error:
        return f"it could not be removed ({error})"


def _changes(checkout: Git, launch: Launch, uses: list[WorktreeUse]) -> dict[WorktreeChanges, WorktreeUse]:
    """Each worktree's changes. Omits worktrees that are gone, because they were merged or unchanged."""
    found: dict[WorktreeChanges, WorktreeUse] = {}
    written = MergeJournal(checkout).written()
    for use in uses:
        if worktree := asyncio.run(worktrees.find(str(checkout.top), use.path, use.branch, use.base)):
            changes = changes_of(checkout, worktree)
            if tree := written.get(use.branch):
                # An interrupted merge already wrote `tree`, and may have begun to remove the worktree.
                changes = replace(changes, before=tree if os.path.lexists(use.path) else changes.after)
            elif span := _span_of(checkout, launch, changes):
                changes = in_place_of_original(checkout, changes, span)
            found[changes] = use
    return found


def _span_of(checkout: Git, launch: Launch, changes: WorktreeChanges) -> CheckoutTrees | None:
    """Set for the copy of the checkout in a fork that went back on the original's edits there."""
    fork = launch.fork
    if not (
        fork and fork.checkout_span and launch.has_own_checkout and folder_of(changes.worktree) == CHECKOUT
    ):
        return None
    first, last = fork.checkout_span
    return CheckoutTrees(first, fork.files[CHECKOUT].start, last).without(checkout, fork.outside_edits)


def _describe(
    checkout: Git, use: WorktreeUse, changes: WorktreeChanges, config: ConfigFiles, left_out: Sequence[str]
) -> WorktreeDiff:
    files, protected = files_of(checkout, changes), tuple(map(well_formed, left_out))
    paths = (path for file in files for path in (file.old_path, file.path) if path and path not in protected)
    return WorktreeDiff(
        tuple(use.tasks),
        use.status,
        use.path,
        use.branch,
        changes.worktree.base,
        files,
        tuple(use.unproven),
        config_files=tuple(path for path in paths if path in config),
        left_out=protected,
    )
