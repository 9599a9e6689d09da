"""What runs have used, split by run, task and model."""

from collections.abc import Mapping

from ..protocol.base import Data
from ..protocol.tasks import NO_SPEND, Spend
from ..protocol.views.totals import spend_by_run
from .reader import Reader


class Share(Data, frozen=True):
    id: str
    name: str
    spend: Spend


class Spending(Data, frozen=True):
    """A usage report. A reused result counts only in the run that paid for it."""

    total: Spend
    by_model: dict[str, Spend]
    by_run: tuple[Share, ...] | None = None
    by_task: tuple[Share, ...] | None = None
    cache_read_share: float | None = None
    """The share of all input that was read from the prompt cache."""


def spending_of_root(reader: Reader) -> Spending:
    by_model: dict[str, Spend] = {}
    shares: list[Share] = []
    runs = reader.runs()
    names = {run.run_id: run.workflow for run in runs}
    for run_id, share in spend_by_run(runs).items():
        for model, spend in share.items():
            by_model[model] = by_model.get(model, NO_SPEND) + spend
        if share:
            shares.append(Share(run_id, names.get(run_id, ""), _total(share)))
    total = _total(by_model)
    return Spending(total, by_model, by_run=tuple(shares), cache_read_share=_read_share(total))


def spending_of_run(reader: Reader, run_id: str) -> Spending:
    state = reader.state(run_id)
    shares = [Share(t.id, t.name, t.spend) for t in state.tasks.values() if t.spend.requests]
    shares += (
        Share(run.run_id, f"the workflow of {run.work_id}", _total(run.by_model))
        for run in state.workflows.values()
        if run.by_model
    )
    return Spending(
        state.spend, state.spend_by_model, by_task=tuple(shares), cache_read_share=_read_share(state.spend)
    )


def _read_share(spend: Spend) -> float | None:
    return spend.usage.cache_read_share if spend.usage else None


def _total(by_model: Mapping[str, Spend]) -> Spend:
    return sum(by_model.values(), NO_SPEND)
