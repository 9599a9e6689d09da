"""Validates a plan: no work duplicates another (judged by its outputs), and its dependencies are sound."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from ....protocol.settings import Identity
from ....protocol.teams.plans import Deliverable
from ....protocol.teams.state import TeamState
from ..state.context import Refused
from .schemas import violation


def normalised(paths: Iterable[str], roots: tuple[str, ...], place: str) -> tuple[str, ...]:
    """Make paths relative to the workspace, refusing any outside it. `src/**` means `src`."""
    found: dict[str, None] = {}
    for given in paths:
        path = relative(given.removesuffix("/**/*").removesuffix("/**").removesuffix("/*"), roots)
        if "*" in path or "\0" in path:
            raise violation(place, f"{given[:100]!r} must be a file or a folder, not a pattern")
        if path.partition("/")[0] in ("..", ""):
            raise Refused(
                "PATH_OUTSIDE_ROOTS", f"{place}: '{given}' is outside {roots[-1]}.", "Use a path inside it."
            )
        found[path] = None
    return tuple(found)


def relative(path: str, roots: tuple[str, ...]) -> str:
    path = posixpath.normpath(path.strip())
    root = next((each for each in roots if within(path, each)), None) if path.startswith("/") else None
    return posixpath.relpath(path, root) if root else path


def within(path: str, folder: str) -> bool:
    return path == folder or folder == "." or path.startswith(f"{folder}/")


def overlapping(these: Iterable[str], those: tuple[str, ...]) -> int:
    return sum(any(within(one, other) or within(other, one) for other in those) for one in these)


class Outputs:
    """An index of works by output path, for finding overlaps quickly in a large team."""

    def __init__(self) -> None:
        self._at: defaultdict[str, set[str]] = defaultdict(set)
        self._below: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, spec: Deliverable) -> None:
        """Index a work. A revised work's old outputs stay indexed, so `near` may give extra candidates."""
        for path in spec.outputs:
            self._at[path].add(spec.work_id)
            for folder in _folders_above(path):
                self._below[folder].add(spec.work_id)

    def near(self, paths: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for path in paths:
            found.update(self._below.get(path, ()))
            found.update(*(self._at.get(each, ()) for each in (path, *_folders_above(path))))
        return found


def _folders_above(path: str) -> Iterator[str]:
    return map(str, PurePosixPath(path).parents)


def check_identity(
    team: TeamState, known: Outputs, owner: str, listed: Mapping[str, Deliverable], rules: Identity
) -> list[str]:
    """Refuse a plan that duplicates a work, or uses its outputs with no dependency. Returns warnings."""
    planned, warnings = Outputs(), list[str]()
    for spec in listed.values():
        planned.add(spec)
        if (work := team.works.get(spec.work_id)) and work.owner != owner:
            message = f"The id '{work.id}' belongs to {work.owner}."
            raise Refused(
                "IDENTITY_OWNER_MISMATCH", message, "Give your work an id of its own.", work_id=work.id
            )
    order = {id: at for at, id in enumerate(listed)}
    for spec in listed.values():
        # The whole workspace as an input says nothing of where a work comes from.
        inputs = tuple(path for path in spec.inputs if path != ".")
        paths, old = (*spec.outputs, *inputs), team.works.get(spec.work_id)
        for id in sorted((known.near(paths) | planned.near(paths)) - {spec.work_id}):
            work = team.works.get(id)
            other = listed.get(id) or team.works[id].spec
            own, stage = (
                work is None or work.owner == owner,
                work.stage if work and id not in listed else None,
            )
            shared = overlapping(spec.outputs, other.outputs) / len({*spec.outputs, *other.outputs})
            # Of two new works that are the same, the later is the one to blame.
            if shared >= rules.overlap_threshold and (work or order[id] < order[spec.work_id]):
                if own and not old:
                    raise _reuse(spec, id, "has the same outputs as")
                # Cancelled work has given its outputs up, and another member may have taken them.
                kept = old and old.stage != "cancelled" and old.spec.outputs == spec.outputs
                if work and not own and stage != "cancelled" and not kept:
                    raise Refused(
                        "IDENTITY_SCOPE_OWNER_CONFLICT",
                        f"'{spec.work_id}' has the outputs of '{id}', which belongs to {work.owner}.",
                        f"Depend on '{id}' and make other files, or settle it with {work.owner}.",
                        work_id=id,
                    )
            covered = overlapping(other.outputs, inputs) / len(other.outputs) >= rules.handoff_input_coverage
            if covered and stage != "cancelled" and all(need.work_id != id for need in spec.dependencies):
                refusal = _relay(spec, id, takes_over=own and not old and stage not in (None, "accepted"))
                if rules.relay_policy == "reject":
                    raise refusal
                warnings.append(f"{refusal.code}: {refusal.message}")
    return warnings


def _reuse(spec: Deliverable, id: str, how: str, other_way: str = "") -> Refused:
    return Refused(
        "IDENTITY_REUSE_REQUIRED",
        f"'{spec.work_id}' {how} your work '{id}'.",
        f"To change or retry that work, list it with work_id '{id}'.{other_way}",
        work_id=id,
    )


def _relay(spec: Deliverable, id: str, takes_over: bool) -> Refused:
    link = f"add the dependency {{work_id: '{id}', version: 1}}"
    if takes_over:
        return _reuse(spec, id, "takes up the unfinished outputs of", f" To build on it, {link}.")
    return Refused(
        "IDENTITY_DERIVATION_UNLINKED",
        f"'{spec.work_id}' reads the outputs of '{id}', but does not depend on it.",
        f"Either {link}, or take those files out of its inputs.",
        work_id=id,
    )


def check_dependencies(team: TeamState, listed: Mapping[str, Deliverable]) -> None:
    def spec_of(id: str) -> Deliverable:
        return listed.get(id) or team.works[id].spec

    for spec in listed.values():
        for id in (need.work_id for need in spec.dependencies):
            if id not in listed and id not in team.works:
                raise Refused(
                    "DEPENDENCY_UNRESOLVED",
                    f"'{spec.work_id}' depends on '{id}', which nobody has planned.",
                    "Check the id with team_snapshot. If another member is yet to plan it, ask with"
                    " team_message, and plan this work once it has.",
                )
            if spec.part_of and spec.part_of == spec_of(id).part_of and id != spec.work_id:
                raise Refused(
                    "SAME_DELIVERABLE_DEPENDENCY",
                    f"'{spec.work_id}' depends on '{id}', and both are part of '{spec.part_of}'.",
                    "Parts of one whole run side by side. Make them one deliverable, or drop the dependency.",
                )
    # Existing works depend only on older ones, so a cycle can pass through them only if one is revised.
    revises = any(id in team.works for id in listed)
    clear: set[str] = set()
    for start in listed:
        trail = {start: iter(listed[start].dependencies)}
        while trail:
            id = next(reversed(trail))
            if (need := next(trail[id], None)) is None:
                clear.add(trail.popitem()[0])
            elif need.work_id in trail:
                circle = " → ".join([*trail, need.work_id][list(trail).index(need.work_id) :][:20])
                raise Refused(
                    "DEPENDENCY_CYCLE", f"These wait for each other: {circle}.", "Drop one of them."
                )
            elif need.work_id not in clear and (revises or need.work_id in listed):
                trail[need.work_id] = iter(spec_of(need.work_id).dependencies)
