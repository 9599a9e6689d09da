"""`OpenBatch`: what a run's events say of a batch that still has unanswered requests."""

from dataclasses import dataclass

from ..events import BatchPlanned
from ..tasks import Amount


@dataclass(slots=True)
class OpenBatch:
    token: str
    model: str
    at: int
    """When it was planned, in epoch milliseconds."""
    size: int
    """How many requests it began with."""
    requests: dict[str, Amount]
    """By task, what is reserved for each unanswered request."""
    repairs: frozenset[str]
    reserved: Amount
    """The sum of `requests`."""
    id: str | None = None
    """The provider's id. None until the batch is known to exist."""

    @staticmethod
    def of(plan: BatchPlanned) -> "OpenBatch":
        requests, size = dict(plan.requests), plan.size or len(plan.requests)
        reserved = sum(requests.values(), Amount())
        return OpenBatch(plan.token, plan.model, plan.at, size, requests, frozenset(plan.repairs), reserved)

    def plan(self) -> BatchPlanned:
        """The event with which a linked run takes over the unanswered requests."""
        repairs = tuple(id for id in self.requests if id in self.repairs)
        return BatchPlanned(self.token, self.model, self.at, dict(self.requests), repairs, self.size)

    def settle(self, task_id: str) -> Amount:
        """Take a request out, and return what was reserved for it."""
        most = self.requests.pop(task_id)
        self.reserved = Amount(self.reserved.tokens - most.tokens, self.reserved.cost - most.cost)
        return most
