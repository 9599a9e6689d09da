"""The budget ledger: enforces a run's token and cost limits. Every model request reserves here first."""

import math
import sys
from collections.abc import Sequence

from ...protocol.events import RequestReleased, RequestReserved, RunLimit
from ...protocol.run_state import RunState, in_flight
from ...protocol.scripts import Budget
from ...protocol.tasks import NO_SPEND, Amount, EarlierUse, Unreported
from ...protocol.turns import MaybePaid, Proceed, RequestWanted
from .effects import TellChild
from .outbox import Outbox


def used_by(state: RunState, currency: str) -> Amount:
    """A run's usage: what providers reported, plus what is assumed for requests that reported none."""
    return Amount(state.spend.tokens or 0, state.spend.estimate.get(currency, 0)) + state.assumed


def use_of(runs: Sequence[RunState]) -> EarlierUse:
    """The sum of what runs used. None of them is live, so whatever they had in flight was cut off."""
    unreported = (Unreported(run.cut_off, run.assumed) + in_flight(run) for run in runs)
    return EarlierUse(sum((run.spend for run in runs), NO_SPEND), sum(unreported, Unreported()))


class Ledger:
    """Admits concurrent requests only while their combined worst case fits the budget.

    Near the limit they go one at a time, each only if its likely usage fits. So a limit is exceeded by at
    most one request, and little of it is left unused.
    """

    def __init__(self, out: Outbox, carried: Amount, currency: str) -> None:
        self._out = out
        self._state = out.state
        self._carried = carried
        self._currency = currency
        self.waiting: dict[str, RequestWanted] = {}
        """By task, in the order of asking."""

    @property
    def limited(self) -> bool:
        return self._state.max_tokens is not None or self._state.max_cost is not None

    def budget(self) -> Budget:
        state, spent = self._state, self._state.spend.tokens or 0
        if state.max_tokens is None:
            return Budget(spent=spent)
        return Budget(state.max_tokens, spent, self.committed().tokens - spent)

    def advance(self) -> tuple[RunLimit, str] | None:
        """Let through the requests that fit. If the next one never will, return the limit and the reason."""
        while task_id := self._next():
            wanted = self.waiting[task_id]
            if self.limited:
                alone = not self._any_under_way()
                if passed := self.passed(self.committed() + (wanted.likely if alone else wanted.most)):
                    return passed if alone else None
            del self.waiting[task_id]
            self._admit(task_id, wanted)
        return None

    def _next(self) -> str | None:
        return next(iter(self.waiting), None)

    def _any_under_way(self) -> bool:
        return bool(self._state.reserved or self._state.batches)

    def _admit(self, task_id: str, wanted: RequestWanted) -> None:
        if self.limited:
            self._out.record(RequestReserved(task_id, wanted.most, wanted.likely))
        self._out.do(TellChild(task_id, Proceed()))

    def dropped(self, task_id: str, maybe_paid: MaybePaid) -> None:
        """A request gave no response. One that may have been paid for is noted even with no limit."""
        if maybe_paid and not self.limited:
            self._out.record(RequestReleased(task_id))
        self.release(task_id, maybe_paid)

    def release(self, task_id: str, maybe_paid: MaybePaid) -> None:
        self.waiting.pop(task_id, None)
        if reserved := self._state.reserved.get(task_id):
            paid = reserved.most if maybe_paid == "in full" else reserved.likely
            self._out.record(RequestReleased(task_id, paid if maybe_paid else Amount()))

    def used(self) -> Amount:
        return used_by(self._state, self._currency) + self._carried

    def committed(self) -> Amount:
        """What is used, plus the worst case of the requests and batches that are under way."""
        batched = sum((each.reserved for each in self._state.batches.values()), self.used())
        return sum((each.most for each in self._state.reserved.values()), batched)

    def room(self) -> Amount:
        tokens, cost, committed = self._state.max_tokens, self._state.max_cost, self.committed()
        return Amount(
            sys.maxsize if tokens is None else tokens - committed.tokens,
            math.inf if cost is None else cost - committed.cost,
        )

    def passed(self, total: Amount) -> tuple[RunLimit, str] | None:
        most_tokens, most_cost = self._state.max_tokens, self._state.max_cost
        if most_tokens is not None and total.tokens > most_tokens:
            return "maxTokens", (
                f"the token budget: {self.used().tokens:,} of {most_tokens:,} are used, and the next request"
                " does not fit. Resume with a higher --max-tokens"
            )
        if most_cost is not None and total.cost > most_cost:
            return "maxCost", (
                f"the cost budget: {self.used().cost:.4f} of {most_cost:g} {self._currency} is used, and the"
                " next request does not fit. Resume with a higher --max-cost"
            )
        return None
