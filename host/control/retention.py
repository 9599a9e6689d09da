"""Naming, deleting and pruning runs. Nothing else removes one.

A chain of linked runs is deleted whole or not at all: a later run reuses the earlier ones' results, and
resuming a leftover earlier run would pay again for what the later ones did. A chain also stays as
long as a fork of any of its runs does, which reads its results. The runs of a team go with it.
"""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from typing import NamedTuple

from ...protocol.control import Prune
from ...protocol.errors import CallboardError, Refusal, StorageError
from ...protocol.retention import Erase, Hide, Kept, Pruned, Removal, SetName
from ...protocol.run_state import TERMINAL
from ...protocol.views.batches import still_billed
from ...protocol.views.snapshot import Snapshot
from ...storage.reader import Reader, unless_deleted
from ..api.host_api import name_request, prune_request
from ..live.runs import LiveRuns
from ..project.run_files import remove_files, survey

log = logging.getLogger("callboard")
_CHAINS_AT_ONCE = 50
_SETTLE_SECONDS = 5


class _Chain(NamedTuple):
    newest: Snapshot
    removals: tuple[Removal, ...]
    """Newest first."""
    unmerged: str | None
    workflows: tuple[Removal, ...]
    """The runs that belong to it, if it is a team's."""


class Retention:
    """Thread-safe. Holding the lock `once` keeps runs from being resumed or amended."""

    def __init__(self, reader: Reader, runs: LiveRuns, once: threading.Lock) -> None:
        self._reader = reader
        self._runs = runs
        self._once = once
        self._removing = threading.Lock()

    def name(self, run_id: str, name: str) -> None:
        request = name_request(self._reader.find(run_id), name)
        self._runs.tidy(SetName(request.run_id, request.name))

    def delete(self, run_id: str, force: bool) -> tuple[str, ...]:
        """Delete a run and its ancestors. Returns their ids, newest first."""
        with self._removing:
            run = self._settled(self._reader.find(run_id))
            if run.team_id:
                message = (
                    f"{run.run_id} cannot be deleted: it belongs to the team {run.team_id}, and goes with it."
                )
                raise Refusal("RUN_IS_NEEDED", message)
            if kept := self._in_use(run.run_id):
                raise _refusal(kept)
            chain = self._chain(run)
            if kept := _forked(chain, self._reader.forks()):
                raise _refusal(kept)
            if not force:
                _refuse_losses(chain)
            deleted, kept = self._remove([chain])
            if kept:
                raise _refusal(kept[0])
            return tuple(deleted)

    def prune(self, request: Prune) -> Pruned:
        request = prune_request(request.keep, request.older_than, request.dry_run)
        with self._removing:
            runs = self._reader.runs()
            chains, kept = self._choose(runs, request)
            deleted: list[str] = []
            for start in () if request.dry_run else range(0, len(chains), _CHAINS_AT_ONCE):
                went, stayed = self._remove(chains[start : start + _CHAINS_AT_ONCE])
                deleted += went
                kept += stayed
        chosen = {each.run_id for chain in chains for each in (*chain.removals, *chain.workflows)}
        gone = set(deleted)
        candidates = tuple(run.run_id for run in runs if run.run_id in chosen)
        return Pruned(candidates, tuple(id for id in candidates if id in gone), tuple(kept))

    def _choose(self, runs: list[Snapshot], request: Prune) -> tuple[list[_Chain], list[Kept]]:
        successors = {run.resumed_from_run_id: run.run_id for run in runs}
        before = float("inf") if request.older_than is None else (time.time() - request.older_than) * 1000
        chains: list[_Chain] = []
        kept: list[Kept] = []
        going: set[str] = set()
        ended = 0
        for run in (run for run in runs if not run.team_id):
            id = run.run_id
            among_newest = ended < request.keep
            ended += run.status in TERMINAL or id in successors
            if among_newest or id in going or run.started_at + run.cost.wall_clock_duration_ms > before:
                continue
            if id in successors:
                kept.append(_needed(id, successors[id]))
            elif run.batches and not self._runs.is_live(id):
                kept.append(_open_batch(run))
            elif run.status not in TERMINAL:
                kept.append(_live(id) if self._runs.is_live(id) else _resumable(run))
            elif (chain := self._chain(self._settled(id))).unmerged:
                kept.append(Kept(id, "UNMERGED_WORK", chain.unmerged))
            else:
                chains.append(chain)
                going.update(each.run_id for each in chain.removals)
        # A fork began after its original did, so in this order it goes first.
        ages = {run.run_id: index for index, run in enumerate(runs)}
        chains.sort(key=lambda chain: ages[chain.removals[-1].run_id])
        forks, free = self._reader.forks(), list[_Chain]()
        for chain in chains:
            if reason := _forked(chain, forks):
                kept += (Kept(each.run_id, reason.code, reason.reason) for each in chain.removals)
            else:
                free.append(chain)
                forks.pop(chain.removals[-1].run_id, None)
        return free, kept

    def _settled(self, run_id: str) -> Snapshot:
        """The brief snapshot. If the run has ended or paused itself, first wait for its actor to exit."""
        run = self._reader.brief(run_id)
        if (run.status in TERMINAL or run.paused_for) and (watch := self._runs.watches.get(run_id)):
            wait([watch.over], _SETTLE_SECONDS)
            return self._reader.brief(run_id)
        return run

    def _in_use(self, run_id: str) -> Kept | None:
        if self._runs.is_live(run_id):
            return _live(run_id)
        successor = self._reader.successor(run_id)
        return _needed(run_id, successor) if successor else None

    def _chain(self, newest: Snapshot) -> _Chain:
        earlier = self._reader.launch(newest.run_id).ancestors if newest.resumed_from_run_id else ()
        ids = [newest.run_id, *reversed(earlier)]
        oldest, unmerged = survey(self._reader, ids)
        workflows: list[Removal] = []
        for team_id in ids if newest.goal is not None else ():
            for run_id in self._reader.state(team_id, long_texts=False).workflows:
                with unless_deleted():
                    workflows.append(Removal(self._reader.brief(run_id).run_id))
        return _Chain(newest, (*map(Removal, ids[:-1]), oldest), unmerged, tuple(workflows))

    def _remove(self, chains: Sequence[_Chain]) -> tuple[list[str], list[Kept]]:
        removals: list[Removal] = []
        kept: list[Kept] = []
        # They were chosen without the lock, since git is slow, so one may have been resumed or forked since.
        with self._once:
            forks = self._reader.forks()
            for chain in chains:
                id = chain.newest.run_id
                if reason := self._in_use(id) or _forked(chain, forks):
                    kept.append(reason)
                elif self._reader.brief(id).event_count != chain.newest.event_count:
                    kept.append(Kept(id, "RUN_IS_LIVE", "it has just changed"))
                else:
                    removals += (*chain.removals, *chain.workflows)
                    forks.pop(chain.removals[-1].run_id, None)
            self._runs.tidy(Hide(tuple(removals)))
        for each in removals:
            self._runs.watches.pop(each.run_id, None)
        self._clear(removals)
        return [each.run_id for each in removals], kept

    def _clear(self, removals: Sequence[Removal]) -> None:
        cleared: list[str] = []
        failure: StorageError | None = None
        for each in removals:
            try:
                remove_files(self._reader.root, each)
                cleared.append(each.run_id)
            except OSError as error:
                failure = StorageError(
                    "REMOVAL_UNFINISHED",
                    f"{each.run_id} is deleted, but not all of its files in {self._reader.root} could be"
                    f" removed ({error}). The next host to start tries again.",
                )
        self._runs.tidy(Erase(tuple(cleared)))
        if failure:
            raise failure

    def finish_removals(self) -> None:
        """Finish deletions that an earlier host began. Those runs are hidden, so failures are only logged."""
        try:
            if removals := self._reader.removals():
                self._clear(removals)
        except CallboardError as error:
            log.warning("%s", error)


def _live(run_id: str) -> Kept:
    return Kept(run_id, "RUN_IS_LIVE", "it is still going")


def _resumable(run: Snapshot) -> Kept:
    return Kept(run.run_id, "RUN_IS_RESUMABLE", f"it is {run.status}, and can be resumed")


def _open_batch(run: Snapshot) -> Kept:
    return Kept(run.run_id, "OPEN_BATCH", still_billed(run.batches or (), run.status))


def _needed(run_id: str, successor: str) -> Kept:
    return Kept(run_id, "RUN_IS_NEEDED", f"{successor} resumed it, and needs its results")


def _forked(chain: _Chain, forks: Mapping[str, str]) -> Kept | None:
    ids = {each.run_id for each in chain.removals}
    fork = next((fork for fork, original in forks.items() if original in ids), None)
    reason = f"{fork} was forked from it, and needs its results"
    return Kept(chain.newest.run_id, "RUN_HAS_FORKS", reason) if fork else None


def _refusal(kept: Kept) -> Refusal:
    remedies = {"RUN_IS_LIVE": "Stop it first.", "RUN_HAS_FORKS": "Delete the fork first."}
    remedy = remedies.get(kept.code, "Deleting the newest of them removes them all.")
    return Refusal(kept.code, f"{kept.run_id} cannot be deleted: {kept.reason}. {remedy}")


def _refuse_losses(chain: _Chain) -> None:
    """Refuse a deletion that would lose something. List every loss, since `--force` allows them all."""
    run, losses = chain.newest, dict[str, str]()
    if run.batches:
        losses["OPEN_BATCH"] = _open_batch(run).reason
    if chain.unmerged:
        losses["UNMERGED_WORK"] = chain.unmerged
    if run.status not in TERMINAL:
        losses["RUN_IS_RESUMABLE"] = _resumable(run).reason
    if earlier := [each.run_id for each in chain.removals[1:]]:
        more = f" and {len(earlier) - 3} more" if len(earlier) > 3 else ""
        losses["RUN_HAS_ANCESTORS"] = (
            f"it resumed {', '.join(earlier[:3])}{more}, which would go with it, so that no resume pays again"
        )
    for code in losses:
        raise Refusal(
            code, f"{run.run_id} was not deleted: {'; '.join(losses.values())}. --force deletes it."
        )
