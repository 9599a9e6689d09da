"""Computes the merge of worktrees' changes into the checkout as git trees, writing no file. This blocks."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from ..files.protected import PROTECTED_NAMES, protected_name
from ..git.plumbing import Git
from ..git.trees import snapshot, with_paths_from
from ..git.worktree_changes import WorktreeChanges
from .conflicts import LeftConflict, leave_conflicts, merge_trees


@dataclass(frozen=True, slots=True)
class Offer:
    """One worktree's changes to merge, and the task that made them."""

    changes: WorktreeChanges
    task_id: str
    task_name: str


@dataclass(frozen=True, slots=True)
class Clash:
    path: str
    between: tuple[Offer, ...]
    """The offers that conflict. If there is only one, it conflicts with the checkout."""
    left: LeftConflict | None = None
    """How the conflict was left in the result, or None if it blocks the merge."""


@dataclass(frozen=True, slots=True)
class Combination:
    start: str
    result: str
    """`start` and `result` are the checkout's trees before and after the merge."""
    clashes: tuple[Clash, ...]

    @property
    def blocked(self) -> bool:
        return any(clash.left is None for clash in self.clashes)


def protected_in(checkout: Git, workspace: str, root: Path) -> Callable[[str], bool]:
    """A predicate for the paths that a merge never writes, as they could widen a later run's access."""
    top = checkout.top
    holders = {PurePath(name).parent.name for name in PROTECTED_NAMES} - {""}
    named = (Path(folder, name) for folder in (top, workspace) for name in PROTECTED_NAMES)
    real = {Path(os.path.realpath(place)) for place in (*named, root)}
    places = [each for each in real if top in each.parents]

    def protected(path: str) -> bool:
        # A link in the place of `.claude` would bring settings with it.
        if protected_name(path) or PurePath(path).name.casefold() in holders:
            return True
        file = top / path
        return not file.is_relative_to(root / "workflows") and any(map(file.is_relative_to, places))

    return protected


def without_protected(
    checkout: Git, changes: WorktreeChanges, protected: Callable[[str], bool]
) -> tuple[WorktreeChanges, list[str]]:
    """Remove protected paths from `changes`, and list them, except those the checkout already matches."""
    paths = set(filter(protected, checkout.differing(changes.before, changes.after)))
    if paths:
        paths.intersection_update(checkout.differing(snapshot(checkout, paths), changes.after))
    return replace(changes, after=with_paths_from(checkout, changes.after, changes.before, paths)), sorted(
        paths
    )


def combine(
    checkout: Git,
    offers: Sequence[Offer],
    protected: Callable[[str], bool],
    *,
    markers: bool,
    built_on: Mapping[str, frozenset[str]],
) -> Combination | None:
    """Merge the offers in order, or return None if they hold no change. No file or real index is written.

    `built_on` maps an offer's tree to the files that already contain its changes.
    """
    touched = {each: set(checkout.differing(each.changes.before, each.changes.after)) for each in offers}
    if not any(touched.values()):
        return None
    start = result = snapshot(checkout, set[str]().union(*touched.values()))
    clashes: list[Clash] = []
    taken: list[Offer] = []
    for offer in offers:
        before, after = offer.changes.before, offer.changes.after
        after = with_paths_from(checkout, after, before, built_on.get(after, ()))
        merge = merge_trees(checkout, before, result, after)
        found: list[tuple[str, LeftConflict | None]] = []
        if merge.clean:
            result = merge.tree
        elif markers and merge.stages:
            label = re.sub(r"\s+", " ", f"{offer.task_id} ({offer.task_name[:60]})")
            result, left = leave_conflicts(checkout, merge, label, offer.task_id)
            found = [(each.path, each) for each in left]
        else:
            # Some conflicts have no path of their own.
            found = [(path, None) for path in merge.conflicted or sorted(touched[offer])]
        for path, form in found:
            others = (each for each in taken if any(_overlap(path, name) for name in touched[each]))
            clashes.append(Clash(path, (*others, offer), form))
        if all(form for _, form in found):
            taken.append(offer)
    # Git follows renames, which could carry a change into a protected file.
    for path in filter(protected, checkout.differing(start, result)):
        clashes += (Clash(path, (offer,)) for offer in taken)
    return Combination(start, result, tuple(clashes))


def _overlap(one: str, other: str) -> bool:
    return PurePath(one).is_relative_to(other) or PurePath(other).is_relative_to(one)
