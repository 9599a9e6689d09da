"""A team's ledger, which also admits the model requests of the team's runs."""

from ....protocol.messages import BudgetGranted, Forward
from ....protocol.tasks import Amount
from ....protocol.turns import RequestWanted
from ...core.ledger import Ledger
from ...core.outbox import Outbox


class LendingLedger(Ledger):
    """A run's requests queue with the team's own. Only the run records their reservations."""

    def __init__(self, out: Outbox, carried: Amount, currency: str) -> None:
        super().__init__(out, carried, currency)
        self._borrowed: dict[str, tuple[str, int]] = {}
        """The run and the serial of each such request, by its key in `waiting` or `_lent`."""
        self._lent: dict[str, Amount] = {}

    def asked(self, run_id: str, requests: dict[int, RequestWanted]) -> None:
        """`requests` are all that the run has waiting or under way."""
        for key, (run, serial) in list(self._borrowed.items()):
            if run == run_id and serial not in requests:
                del self._borrowed[key]
                self.waiting.pop(key, None)
                self._lent.pop(key, None)
        for serial, wanted in requests.items():
            if (key := f"{run_id}/{serial}") not in self._borrowed:
                self._borrowed[key], self.waiting[key] = (run_id, serial), wanted

    def committed(self) -> Amount:
        return sum(self._lent.values(), super().committed())

    def _any_under_way(self) -> bool:
        return bool(self._lent) or super()._any_under_way()

    def _admit(self, task_id: str, wanted: RequestWanted) -> None:
        if task_id in self._borrowed:
            run_id, serial = self._borrowed[task_id]
            self._lent[task_id] = wanted.most
            run = self._state.workflows[run_id]
            own = sum(each.tokens or 0 for each in run.by_model.values()) + run.unreported.assumed.tokens
            self._out.do(Forward(run_id, BudgetGranted(serial, self.used().tokens - own)))
        else:
            super()._admit(task_id, wanted)
