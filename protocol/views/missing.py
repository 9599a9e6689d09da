"""The abilities that a run's agents and checks needed and did not have."""

from ..base import Data
from ..run_state import RunState
from ..values import clip

_MOST = 20
_NAMED_TASKS = 3


class MissingAbility(Data, frozen=True):
    ability: str
    cause: str
    remedy: str
    task_ids: tuple[str, ...]
    """Empty if only the checks of a script or a team lacked it."""
    example: str
    """The first call or command that needed it."""
    message: str
    """All of this in words, as the run's warnings have it."""


def missing_abilities(state: RunState) -> tuple[MissingAbility, ...]:
    """Those that most tasks lacked come first."""
    found: list[MissingAbility] = []
    for lack, met in sorted(state.missing.items(), key=lambda each: -len(each[1]))[:_MOST]:
        ids, example = tuple(filter(None, met)), next(iter(met.values()))
        message = f"{lack} Needed by {_who(state, ids)}: {clip(example, 80)}"
        found.append(MissingAbility(lack.ability, lack.cause, lack.remedy, ids, example, message))
    return tuple(found)


def reuse_warning(state: RunState) -> str | None:
    """Point out reused results that were made without an ability, since granting it does not redo them."""
    ids = dict.fromkeys(id for met in state.missing.values() for id in met if id and state.tasks[id].hit)
    if not ids:
        return None
    return (
        f"Reused, though made without an ability that was needed: {_who(state, tuple(ids))}."
        " `resume --redo NAME` runs one again, and `rerun` all."
    )


def _who(state: RunState, ids: tuple[str, ...]) -> str:
    if not ids:
        return "a check"
    names = ", ".join(clip(state.tasks[id].name, 30) for id in ids[:_NAMED_TASKS])
    more = ", …" if len(ids) > _NAMED_TASKS else ""
    return f"{len(ids):,} {'task' if len(ids) == 1 else 'tasks'} ({names}{more})"
