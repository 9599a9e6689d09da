"""What becomes of a work that a plan lists again: it keeps its progress, unless it is to be made anew."""

from collections.abc import Iterator, Mapping
from typing import cast

from ....protocol.base import Json
from ....protocol.teams.events import ChecksChanged
from ....protocol.teams.plans import Deliverable
from ....protocol.teams.state import TeamState, Work
from .duplicates import within
from .queries import snake
from .schemas import unpacked

_PROOF = ("checks", "acceptance", "outputs")
"""The fields that say what evidence a work needs."""
_NOT_THE_TASK = frozenset({"checks", "acceptance", "title", "priority", "max_attempts", "part_of"})
_PATHS = frozenset({"outputs", "write_scopes", "claims"})


def with_amendments_whole(team: TeamState, given: dict[str, Json]) -> dict[str, Json]:
    """An entry that names a work and has no `deliverable` amends it: the other fields stay as they are."""

    def whole(entry: Json) -> Json:
        fields = cast("dict[str, Json]", entry) if isinstance(entry, dict) else {}
        if fields.get("deliverable") or not (work := team.works.get(str(fields.get("work_id")))):
            return cast("Json", entry)
        known = cast("dict[str, Json]", snake(work.spec))
        del known["claims"]
        return known | {name: value for name, value in fields.items() if value not in (None, "")}

    entries = unpacked(text) if isinstance(text := given.get("deliverables"), str) else text
    listed = cast("list[Json]", entries) if isinstance(entries, list) else [entries]
    return given | {"deliverables": [*map(whole, listed)]} if entries else given


def changed_fields(old: Deliverable, new: Deliverable) -> list[str]:
    return [name for name in Deliverable.__struct_fields__ if getattr(old, name) != getattr(new, name)]


def check_changes(
    team: TeamState, listed: Mapping[str, Deliverable], revision: int
) -> Iterator[ChecksChanged]:
    """Works that start afresh count too: their files stay, so a weaker check could accept those."""
    for id, new in listed.items():
        work = team.works.get(id)
        if not (work and (work.attempts or work.runs or work.receipt or work.verdicts)):
            continue
        old, still = work.spec, {*new.acceptance, *new.outputs}
        if changed := tuple(name for name in changed_fields(old, new) if name in _PROOF):
            dropped = tuple(each for each in (*old.acceptance, *old.outputs) if each not in still)
            yield ChecksChanged(id, revision, changed, old.checks, new.checks, dropped)


def kept_works(team: TeamState, mission_id: str, listed: Mapping[str, Deliverable]) -> tuple[str, ...]:
    """The listed works that keep their attempt, receipt and authorisation."""
    known = [team.works[id] for id in listed if id in team.works]
    only_repeats = len(known) == len(listed) and all(work.spec == listed[work.id] for work in known)
    return tuple(work.id for work in known if _is_kept(work, listed[work.id], mission_id, only_repeats))


def _is_kept(work: Work, spec: Deliverable, mission_id: str, only_repeats: bool) -> bool:
    changed = set(changed_fields(work.spec, spec))
    if work.attempt:
        return changed <= _NOT_THE_TASK and work.mission_id == mission_id and not only_repeats
    if not (work.task_id or work.stage in ("awaiting_verification", "accepted", "rejected")):
        return False
    if not changed:
        # To list a work unchanged asks for it anew, unless it only comes along with a change to another.
        # But a leaf's result is not given up before it is judged.
        unjudged = work.stage == "awaiting_verification" and spec.execution == "delegate"
        return unjudged or not (only_repeats or work.stage == "rejected")
    if all(any(within(path, old) for old in work.spec.claims) for path in spec.claims):
        changed -= _PATHS
    return changed <= _NOT_THE_TASK
