"""Rewrites the worktree and artifact paths in stored events, for a data root that has moved."""

import re
from pathlib import Path

from msgspec.structs import replace

from ..protocol import events
from ..protocol.events import StoredEvent
from ..protocol.tasks import TaskResult

_IN_ROOT = r"/(?:worktrees|artifacts)/run-[^/\"]+/[^/\"]+"
_PATH = re.compile(rf"(.*)({_IN_ROOT})", re.DOTALL)


def may_hold_paths(packed: bytes) -> bool:
    return b"/worktrees/run-" in packed or b"/artifacts/run-" in packed


def root_named_by(record: StoredEvent) -> Path | None:
    match record.fact:
        case events.AgentStarted(worktree=place) | events.EvidenceRecorded(place=place) if place:
            found = _PATH.fullmatch(place.path)
        case events.ArtifactWritten(path=path):
            found = _PATH.fullmatch(path)
        case _:
            return None
    return Path(found[1]) if found else None


def in_root(record: StoredEvent, root: Path, *, results: bool) -> StoredEvent:
    """The event with its paths moved under `root`. Paths in task results move only if `results` is set."""
    match fact := record.fact:
        case events.AgentStarted(worktree=place) if place:
            fact = replace(fact, worktree=replace(place, path=_under(root, place.path)))
        case events.EvidenceRecorded(place=place) if place:
            fact = replace(fact, place=replace(place, path=_under(root, place.path)))
        case events.ArtifactWritten():
            fact = replace(fact, path=_under(root, fact.path))
        case events.AgentCompleted() | events.TaskStopped() | events.CacheHit() if results and fact.result:
            fact = replace(fact, result=result_in_root(fact.result, root))
        case _:
            return record
    return replace(record, fact=fact)


def result_in_root(result: TaskResult, root: Path) -> TaskResult:
    if not result.worktree:
        return result
    return replace(result, worktree=replace(result.worktree, path=_under(root, result.worktree.path)))


def _under(root: Path, path: str) -> str:
    return f"{root}{found[2]}" if (found := _PATH.fullmatch(path)) else path
