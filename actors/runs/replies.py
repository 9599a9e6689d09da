"""A script's pending calls, and the one way that they are answered: journal first, then deliver."""

from ...protocol.base import Json
from ...protocol.events import CallMark, Replied
from ...protocol.scripts import Budget, Delivery, Fault
from ...protocol.tasks import TaskResult
from .outbox import Outbox


class Replies:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self.pending: dict[int, CallMark] = {}
        self.closed = False
        """The script will take no more, because the run is ending."""

    def value(self, call: int, value: Json = None) -> None:
        self._give(call, value=value)

    def result(self, call: int, result: TaskResult) -> None:
        self._give(call, result=result)

    def fault(self, call: int, fault: Fault) -> None:
        self._give(call, fault=fault)

    def budget(self) -> Budget:
        usage = self._out.state.usage
        return Budget(spent=usage.total_tokens if usage else 0)

    def _give(
        self, call: int, value: Json = None, result: TaskResult | None = None, fault: Fault | None = None
    ) -> None:
        mark = self.pending.pop(call)
        if not self.closed:
            budget = self.budget()
            self._out.record(Replied(mark, budget, result.task_id if result else None, value, fault))
            self._out.do(Delivery(call, budget, result or value, fault))
