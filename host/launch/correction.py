"""`resume --only`: selects tasks by pattern, and decides which earlier results the other tasks keep."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from ...actors.core.opening import Opening
from ...actors.core.pairing_memo import PairedCall, PairingMemo
from ...protocol.errors import BadInput, suggest
from ...protocol.events import TasksPaired
from ...protocol.settings import Settings
from ...protocol.tasks import TaskResult
from ...protocol.values import clip
from ...workflows.python.functions import Function, is_function
from ..scripts.loader import ScriptLoader
from .player import Player

_NAMES_SHOWN = 5


def selected_by(pattern: str, names: Collection[str], ids: Collection[str] = ()) -> list[str]:
    """The pattern itself if it is a task's name or id, or else the names that match it as a glob."""
    if pattern in names or pattern in ids:
        return [pattern]
    return [name for name in names if fnmatchcase(name, pattern)]


def unknown_task(flag: str, run: str, pattern: str, names: Iterable[str]) -> BadInput:
    return BadInput(
        "UNKNOWN_TASK", f"{flag}: {run} has no task '{clip(pattern, 200)}'.{suggest(pattern, names)}"
    )


@dataclasses.dataclass(frozen=True)
class Correction:
    opening: Opening
    """With the pairs in its memo, and warnings about them."""
    anew: Sequence[str]
    """The name of each selected task that the script is known to ask for."""
    kept: Sequence[TaskResult]
    """The results that the other tasks get, unless they use a changed answer."""
    waiting: Sequence[str]
    """The name of each task that is left for a later resume."""


def plan_correction(
    loader: ScriptLoader, opening: Opening, settings: Settings, function: Function | None = None
) -> Correction:
    """Play a new run's script with the earlier answers, to pair its tasks. It starts and stores nothing."""
    launch = opening.launch
    python = launch.source.form == "python"
    if python and not is_function(launch.source) and launch.needs_approval and not opening.approved:
        raise BadInput(
            "NOT_GRANTED",
            f"--only first executes {launch.source.file} to pair its tasks. It is Python with the host's"
            " full authority, and needs approval. Read it, then pass --yes (approved=True).",
        )
    memo = PairingMemo(opening.memo, launch.options.rehearsal, launch.options.max_agents)
    chosen = set(launch.redo)
    unmatched = [pattern for pattern in launch.only if not selected_by(pattern, chosen)]
    # Python may have effects of its own after its last task, so it goes no further than it must.
    stops_early = python and memo.reached_end and not unmatched
    player = Player(loader, dataclasses.replace(opening, memo=memo), settings, function)
    played = player.play(until=lambda: stops_early and not memo.partners)
    names = dict.fromkeys(call.name for call in memo.calls)
    for pattern in launch.only:
        if not (found := selected_by(pattern, names, chosen)) and pattern in unmatched:
            raise unknown_task("--only", "the run", pattern, [*names, *memo.occurrences])
        chosen.update(found)

    def is_chosen(call: PairedCall) -> bool:
        return call.name in chosen or bool(call.result and call.result.task_id in chosen)

    others = [call for call in memo.calls if not is_chosen(call)]
    unpaired = [call for call in others if call.result is None]
    _refuse_losing_batch_answers(opening, unpaired)
    waiting = [] if memo.reached_end else unpaired
    opening.memo.pair(
        TasksPaired(
            {call.key: call.result.task_id for call in others if call.result},
            tuple(call.key for call in memo.calls if is_chosen(call)),
            tuple(call.key for call in waiting),
        )
    )
    warnings = [*_unpaired(memo, unpaired), *_paired_by_order(memo, others)]
    if memo.reached_end and not player.returned and (left := [task.name for task in memo.partners]):
        why = f"fails ({clip(played.error, 200)})" if played.error else "needs something new"
        warnings.append(
            f"Given only the earlier answers, the script {why}. So --only cannot tell whether these use a"
            f" changed answer: {_listed(left)}. Each is kept if its name is unique."
        )
    return Correction(
        dataclasses.replace(opening, warnings=(*opening.warnings, *warnings)),
        [call.name for call in memo.calls if is_chosen(call)],
        [call.result for call in others if call.result],
        [call.name for call in waiting],
    )


def _refuse_losing_batch_answers(opening: Opening, unpaired: list[PairedCall]) -> None:
    """A batch's answer is no result yet, so only the very same request can take it over."""
    memo, earlier = opening.memo, opening.launch.ancestors
    if not earlier:
        return
    # What a completed run left unused, its script did not want.
    paid = memo.batch_answers(None if memo.latest and memo.latest.completed else earlier[-1])
    asked = {call.key for call in unpaired}
    if lost := [name for key, name in paid.items() if key not in asked]:
        raise BadInput(
            "BATCH_NOT_COLLECTED",
            f"--only would lose the answers that a batch has, or is making, for {_listed(lost)}, and they"
            f" would be paid for again. First finish them with `callboard resume {earlier[-1]} --stored`."
            " Or select them too, to give those answers up.",
        )


def _unpaired(memo: PairingMemo, calls: list[PairedCall]) -> Iterable[str]:
    unlabelled = [call.name for call in calls if not call.labelled]
    lost_partners = any(task.hit.result for task in memo.partners)
    if unlabelled and (memo.reached_end or lost_partners):
        fate = "run too" if memo.reached_end else "wait"
        yield (
            f"--only cannot pair these unlabelled tasks with earlier results, so they {fate}:"
            f" {_listed(unlabelled)}. A task with no label is named by its prompt's first line."
            " Give each a `label`."
        )
    if memo.reached_end and (new := [call.name for call in calls if call.labelled]):
        yield f"These tasks have no earlier result to keep, so they run too: {_listed(new)}."


def _paired_by_order(memo: PairingMemo, calls: list[PairedCall]) -> Iterable[str]:
    """Warn of shared names, if the script did not choose them or asks for another number of them now."""
    now, before = Counter(call.name for call in memo.calls), memo.occurrences
    doubtful = [
        call.name
        for call in calls
        if call.changed
        and max(now[call.name], before[call.name]) > 1
        and (not call.labelled or (memo.reached_end and now[call.name] != before[call.name]))
    ]
    if doubtful:
        yield (
            f"Tasks that share a name were paired by their order alone, so one may keep another's result:"
            f" {_listed(doubtful)}. Give each a `label` of its own."
        )


def _listed(names: Sequence[str]) -> str:
    counts = [f"'{clip(name, 60)}'{f' ({n:,} times)' * (n > 1)}" for name, n in Counter(names).items()]
    more = f" and {len(counts) - _NAMES_SHOWN:,} more" if len(counts) > _NAMES_SHOWN else ""
    return ", ".join(counts[:_NAMES_SHOWN]) + more
