"""Refuses a resume whose new limit would stop the run again."""

from collections import Counter
from collections.abc import Mapping

from ...actors.core.ledger import used_by
from ...protocol.control import ResumeRun
from ...protocol.errors import BadInput
from ...protocol.events import Replied
from ...protocol.launch import Launch
from ...protocol.settings import Settings
from ...protocol.views.next_step import RaiseLimit
from ...storage.reader import Reader
from .resume import same_work

_LIMITS = {
    "maxAgents": ("agent", "max_agents"),
    "maxTokens": ("token", "max_tokens"),
    "maxCost": ("cost", "max_cost"),
}


def refuse_unraised(reader: Reader, run_id: str, given: Mapping[str, float | None]) -> None:
    """Refuse a new value, among the options `given`, for the limit that was reached, unless it is higher."""
    if reached := _reached(reader, run_id):
        name, option, old = reached
        if (new := given.get(option)) is not None and new <= old:
            raise _not_raised(name, old)


def refuse_too_low(
    reader: Reader, settings: Settings, request: ResumeRun, run_id: str, wanted: Launch
) -> None:
    """Refuse a lower value for the limit that was reached, if the same work cannot fit it.

    A lower one may be enough: reused tasks do not count as agents, and a request's cost is an estimate.
    """
    if not (reached := _reached(reader, run_id)):
        return
    name, option, old = reached
    last, new = reader.launch(run_id), getattr(wanted.options, option)
    if (
        new is None
        or new >= old
        or request.redo
        or request.only
        or request.script
        or not same_work(wanted, last)
    ):
        return
    if option == "max_agents":
        too_low = new < _refused_at_once(reader, run_id)
    else:
        used = last.carried + used_by(reader.state(run_id), settings.cost_currency)
        too_low = new <= (used.tokens if option == "max_tokens" else used.cost)
    if too_low:
        raise _not_raised(name, old)


def _refused_at_once(reader: Reader, run_id: str) -> int:
    """The most calls that the agent limit refused together. Later ones may be the script's own retries."""
    replies = (each.fact for each in reader.records(run_id, replay=True) if isinstance(each.fact, Replied))
    refused = Counter(each.call.after for each in replies if each.fault and each.fault.code == "MAX_AGENTS")
    return max(refused.values(), default=0)


def _reached(reader: Reader, run_id: str) -> tuple[str, str, float] | None:
    """The name, option and value of the limit that stopped a run."""
    if not isinstance(step := reader.brief(run_id).next_step, RaiseLimit):
        return None
    name, option = _LIMITS[step.limit]
    value = getattr(reader.launch(run_id).options, option)
    return None if value is None else (name, option, value)


def _not_raised(name: str, old: float) -> BadInput:
    return BadInput(
        "LIMIT_NOT_RAISED", f"The run has reached its {name} limit of {old:,}. Give a higher one."
    )
