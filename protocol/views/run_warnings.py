"""The warnings in a run's summary."""

from collections import Counter

from ..run_state import RunState
from ..teams.plans import CHECK_TOOL
from ..values import clip
from .missing import missing_abilities, reuse_warning


def warnings_of(state: RunState) -> tuple[str, ...]:
    lines = [each.message for each in missing_abilities(state)]
    if reused := reuse_warning(state):
        lines.append(reused)
    # A refusal that failed the run is its error already.
    lines += [line for line, error in state.warnings.items() if not (error and error in (state.error or ""))]
    if stale := [task.name for task in state.tasks.values() if task.hit and task.hit.possibly_stale]:
        more = f" and {len(stale) - 5} more" if len(stale) > 5 else ""
        lines.append(
            f"Possibly stale, as files may have changed before their reuse: {', '.join(stale[:5])}{more}."
            " `resume --redo NAME` runs one again."
        )
    for result in (task.result for task in state.tasks.values()):
        if result and result.verification_warnings:
            lines.append(
                f"{result.name} ({result.task_id}) is unverified: {' '.join(result.verification_warnings)}"
            )
    if assumed := state.assumed.tokens:
        lines.append(
            f"Against its limits the run also counts {assumed:,} tokens, for requests that reported no usage."
        )
    for drop, count in state.dropped.items():
        lines.append(f"{count} {'item' if count == 1 else 'items'} became null after a throw: {drop.error}")
    for (tool, needs, rule), count in _refusals(state).items():
        example = next(e.detail for e in state.refusals if (e.tool, e.needs, e.rule) == (tool, needs, rule))
        narrow = ", or --allow PATTERN," if needs == "shell" else ""
        what = "A check" if tool == CHECK_TOOL else f"The {tool} tool"
        remedy = f": {rule}" if rule else f". --permissions {needs}{narrow} would allow it."
        times = "once" if count == 1 else f"{count} times"
        lines.append(f"{what} was refused {times} ({clip(example, 80)}){remedy}")
    return tuple(lines)


def _refusals(state: RunState) -> Counter[tuple[str, str, str | None]]:
    return Counter(
        (each.tool, each.needs, each.rule) for each, times in state.refusals.items() for _ in times
    )
