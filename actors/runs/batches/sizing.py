"""What goes into the next batch: the requests that the provider and the run's limits have room for."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping

from ....protocol.events import RunLimit
from ....protocol.tasks import Amount
from ....protocol.turns import BatchRequest
from ...core.ledger import Ledger

_LEAST_TO_WARM = 4
"""Warming costs about as much as two batched requests that miss the cache, and not every request will hit."""
_MOST_TO_WARM = 50
_SLIVER = 0.1
"""Each batch may take a day, so a queue is not sent in parts smaller than this."""
_LEAST_USEFUL_CAP = 16


def next_batch(queue: Mapping[str, BatchRequest], most: float, largest: float) -> dict[str, BatchRequest]:
    """The oldest request, and as many as can share a batch with it.

    It has up to `most` requests, whose shares add up to no more than `largest`.
    """
    first, share = next(iter(queue.values())), 0.0
    batch: dict[str, BatchRequest] = {}
    for id, request in queue.items():
        if (request.model, request.group) == (first.model, first.group):
            share += request.share
            if batch and (share > largest or len(batch) >= most):
                break
            batch[id] = request
    return batch


def within_limits(batch: Mapping[str, BatchRequest], ledger: Ledger) -> dict[str, BatchRequest]:
    """The first requests whose worst cases fit together; or none, if they are only a sliver."""
    fitting: dict[str, BatchRequest] = {}
    total = ledger.committed()
    for id, request in batch.items():
        if ledger.passed(total := total + request.most):
            break
        fitting[id] = request
    return fitting if len(fitting) >= _SLIVER * len(batch) else {}


def to_warm(batch: Mapping[str, BatchRequest], warm: Container[str]) -> tuple[str, str] | None:
    """The cold prefix that is most worth warming, if any is, and a task whose request has it.

    Each request counts for the longest of its prefixes that enough others share.
    """
    shared = Counter(prefix for request in batch.values() for prefix in request.prefixes)
    # Warming also reads the text before a prefix, so a batch of many small groups warms only what all share.
    least = max(_LEAST_TO_WARM, len(batch) / _MOST_TO_WARM)
    readers: defaultdict[str, list[str]] = defaultdict(list)
    for id, request in batch.items():
        longest = next((each for each in reversed(request.prefixes) if shared[each] >= least), None)
        if longest and longest not in warm:
            readers[longest].append(id)
    prefix = max(readers, key=lambda each: len(readers[each]), default=None)
    return (prefix, readers[prefix][0]) if prefix and len(readers[prefix]) >= _LEAST_TO_WARM else None


def shortfall(queue: Collection[BatchRequest], ledger: Ledger) -> tuple[RunLimit, str]:
    """The limit that holds the queue back, and a reason that names the values with which all of it fits."""
    used, room = ledger.committed(), ledger.room()
    most = sum((each.most for each in queue), Amount())
    input = sum((each.input for each in queue), Amount())
    warming = (each.warming for each in queue if each.prefixes)
    needed = used + most + max(warming, key=lambda each: each.tokens, default=Amount())
    flags: dict[RunLimit, str] = {}
    if most.cost > room.cost:
        flags["maxCost"] = f"--max-cost {_round_up(needed.cost)}"
    if most.tokens > room.tokens or not flags:
        flags["maxTokens"] = f"--max-tokens {needed.tokens}"
    limit = next(iter(flags))

    caps = [(room.tokens - input.tokens) / len(queue)]
    if per_token := sum(map(_output_rate, queue)):
        caps.append((room.cost - input.cost) / per_token)
    smaller = ""
    if (cap := min(caps)) >= _LEAST_USEFUL_CAP:
        smaller = f", or cap each response with `maxTokens: {math.floor(cap)}` or `max_response_tokens`"
    return limit, (
        f"the {'cost' if limit == 'maxCost' else 'token'} budget: a batch reserves each request's worst case,"
        f" and too few of the {len(queue):,} that wait would fit. Resume with {' '.join(flags.values())}"
        f"{smaller}"
    )


def _output_rate(request: BatchRequest) -> float:
    return (request.most.cost - request.input.cost) / max(request.most.tokens - request.input.tokens, 1)


def _round_up(cost: float) -> str:
    return f"{(math.floor(cost * 100) + 1) / 100:.2f}"
