"""A run's open batches as users see them, and the words for waiting on them."""

from collections.abc import Sequence

from ..base import Data
from ..run_state import TERMINAL, RunState, TaskState

_NAMED = 3


class AwaitedBatch(Data, frozen=True):
    """A batch whose results have not all been collected."""

    id: str | None
    """The provider's id. None while the batch is being created, or looked for after a kill."""
    model: str
    requests: int
    unanswered: int
    since: int
    """In epoch milliseconds."""


def awaited_batches(state: RunState) -> tuple[AwaitedBatch, ...]:
    """Oldest first."""
    return tuple(AwaitedBatch(b.id, b.model, b.size, len(b.requests), b.at) for b in state.batches.values())


def is_batched(state: RunState, task: TaskState) -> bool:
    """Whether the task waits for a batch: its request is in one, or waits to join one."""
    parked = task.id in state.batch_of or task.id in state.unbatched
    return parked and not (task.result or task.id in state.active or state.status in TERMINAL)


def task_batch_wait(state: RunState, task: TaskState) -> str | None:
    """The batch that the task waits for, as a phrase that follows "waits for"."""
    if not is_batched(state, task):
        return None
    token = state.batch_of.get(task.id)
    return batch_name(state.batches[token].id) if token else "the next batch"


def batch_name(id: str | None) -> str:
    return f"batch {id}" if id else "an unconfirmed batch"


def batch_phrases(batches: Sequence[AwaitedBatch]) -> list[str]:
    """Phrases that follow "waits for". Only the oldest few batches are named."""
    phrases = [f"{batch_name(each.id)} of {_requests(each.requests)}" for each in batches[:_NAMED]]
    if rest := batches[_NAMED:]:
        phrases.append(f"{_requests(sum(each.requests for each in rest))} in later batches")
    return phrases


def still_billed(batches: Sequence[AwaitedBatch], status: str) -> str:
    """A clause on the batches of a run with no actor, and what to do about them."""
    remedy = "`resume` collects it"
    if status not in TERMINAL and all(each.id for each in batches):
        remedy += ", and `stop` cancels it"
    return f"the provider still has {', '.join(batch_phrases(batches))}, and bills for it ({remedy})"


def batch_waits(state: RunState) -> list[str]:
    """As `batch_phrases`, and also the requests that are in no batch yet."""
    waiting = [f"the next batch, with {_requests(len(state.unbatched))}"] if state.unbatched else []
    return [*batch_phrases(awaited_batches(state)), *waiting]


def _requests(number: int) -> str:
    return f"{number:,} request{'' if number == 1 else 's'}"
