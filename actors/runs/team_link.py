"""A run's side of belonging to a team: it draws on the team's limits, and reports how it stands."""

import itertools
from dataclasses import dataclass

from ...protocol import messages as m
from ...protocol.events import RunLimit
from ...protocol.launch import Launch
from ...protocol.run_state import use_of_run
from ...protocol.tasks import Amount
from ...protocol.turns import RequestWanted
from ..core.ledger import Ledger
from ..core.lifecycle import Lifecycle
from ..core.outbox import Outbox
from ..core.slots import SlotClient
from .admission import OpenTask


@dataclass(slots=True)
class _Loan:
    serial: int
    wanted: RequestWanted
    granted: bool = False
    sent: bool = False


class BorrowingLedger(Ledger):
    """Lets a request go only once the team has granted it. The run's one limit is its manifest's."""

    def __init__(self, out: Outbox, launch: Launch, currency: str) -> None:
        super().__init__(out, launch.carried, currency)
        self._own_limit = launch.source.manifest and launch.source.manifest.token_budget
        self._serials = itertools.count(1)
        self._loans: dict[str, _Loan] = {}

    def requests(self) -> dict[int, RequestWanted]:
        """By serial, the requests for which the team must find room, or keep it."""
        self._loans = loans = {id: loan for id, loan in self._loans.items() if self._is_open(id, loan)}
        for id, wanted in self.waiting.items() if self.limited else ():
            if id not in loans:
                loans[id] = _Loan(next(self._serials), wanted)
        return {loan.serial: loan.wanted for loan in loans.values()}

    def _is_open(self, task_id: str, loan: _Loan) -> bool:
        if task_id in self.waiting:
            return not loan.sent and loan.wanted is self.waiting[task_id]
        return loan.sent and task_id in self._state.reserved

    def granted(self, serial: int, elsewhere: int = 0) -> None:
        if not self._own_limit:
            # So that the script's `budget` shows what the team has left.
            self._carried = Amount(elsewhere)
        for loan in self._loans.values():
            loan.granted |= loan.serial == serial

    def _next(self) -> str | None:
        if not self.limited:
            return super()._next()
        loans = self._loans.items()
        return next(
            (id for id, loan in loans if loan.granted and not loan.sent and self._is_open(id, loan)), None
        )

    def _admit(self, task_id: str, wanted: RequestWanted) -> None:
        if self.limited:
            self._loans[task_id].sent = True
        super()._admit(task_id, wanted)

    def passed(self, total: Amount) -> tuple[RunLimit, str] | None:
        if self._own_limit and total.tokens > self._own_limit:
            return (
                "maxTokens",
                f"Its next request does not fit its manifest's tokenBudget, {self._own_limit:,}.",
            )
        return None


class TeamLink:
    def __init__(self, out: Outbox, ledger: BorrowingLedger, slots: SlotClient, lifecycle: Lifecycle) -> None:
        self._out = out
        self._ledger = ledger
        self._slots = slots
        self._lifecycle = lifecycle
        self._told = self._heard = 0
        self._reported: m.WorkflowReported | None = None
        self._agents = self._granted = use_of_run(out.state).agents
        """How many tasks have been let go, in the whole run, and how many the team allows."""
        self._let_go: set[str] = set()
        self._held_back = False

    def admits(self, task: OpenTask) -> bool:
        """A new task asks for a slot only once the team has counted it."""
        if task.id in self._out.state.tasks or task.id in self._let_go:
            return True
        self._held_back = self._agents >= self._granted
        if not self._held_back:
            self._agents += 1
            self._let_go.add(task.id)
        return not self._held_back

    def take(self, message: m.BudgetGranted | m.AgentsGranted | m.HoldWorkflow) -> None:
        if isinstance(message, m.BudgetGranted):
            self._ledger.granted(message.serial, message.elsewhere)
        elif isinstance(message, m.AgentsGranted):
            self._granted = message.total
        else:
            self._told = message.serial
            self._lifecycle.control((m.Pause if message.held else m.Resume)(lambda _: None))

    def report(self) -> None:
        """A request leaves the report that adds its use, so the team never counts it twice or not at all."""
        state = self._out.state
        assert state.start.owner
        if not self._slots.withdrawals:
            self._heard = self._told
        questions = tuple(state.questions.values())
        # Admission asks about a task again at each decision, for as long as it waits.
        held_back, self._held_back = self._held_back, False
        wanted = self._agents + 1 if held_back else 0
        idle = held_back and not (state.active or self._slots.asked or self._slots.held)
        requests = self._ledger.requests()
        report = m.WorkflowReported(use_of_run(state), questions, requests, self._heard, wanted, idle)
        if report != self._reported:
            self._reported = report
            self._out.do(m.Forward(state.start.owner.team_id, report))
