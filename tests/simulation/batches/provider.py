"""A provider's batch API, which outlasts every host, and the rules about what it is asked to bill."""

from dataclasses import dataclass, field

import msgspec

from callboard.actors.runs.batches import effects as b
from callboard.protocol import turns as t
from callboard.protocol.batches.port import BatchFound, BatchTrouble, BatchUndecided
from callboard.protocol.tasks import Price, Usage

from ..scheduler import require


@dataclass
class Held:
    requests: dict
    results: dict = field(default_factory=dict)
    cancelled: bool = False


def _said(text, **more):
    entry = t.Entry(msgspec.Raw(text), collected=True, repair=more.pop("repair", False))
    return t.Said(entry, "test:model", Usage.of(3, 2), price=Price(0.25, "USD"), **more)


class Provider:
    def __init__(self, rng):
        self._rng = rng
        self.batches = {}
        """By token, which is also the id."""

    def serve(self, request, troubled):
        rng = self._rng
        trouble = troubled and rng.random() < 0.15
        match request:
            case b.WarmCache():
                return BatchTrouble("transient", "It broke.") if trouble else _said(b"")
            case b.CreateBatch(batch, requests):
                kind = rng.choice(["transient", "uncertain", "uncertain", "queue full"]) if trouble else None
                if not kind or (kind == "uncertain" and rng.random() < 0.5):
                    self._create(batch.token, requests)
                return BatchTrouble(kind, "It broke.") if kind else BatchFound(batch.token)
            case b.ClearSpool():
                return None
            case _ if trouble:
                return BatchTrouble("transient", "It broke.")
            case b.FindBatch(batch):
                found = BatchFound(batch.token) if batch.token in self.batches else "absent"
                return rng.choice([found, BatchUndecided()])
            case b.CancelBatch(batch):
                self.batches[batch.id].cancelled = True
            case b.PollBatch(batch):
                held = self.batches[batch.id]
                if not held.results and rng.random() < 0.5:
                    held.results = {id: self._run(held, each, troubled) for id, each in held.requests.items()}
                return bool(held.results)
            case b.CollectBatch(batch, tasks):
                return {id: self.batches[batch.id].results[id] for id in tasks}
        return None

    def _create(self, token, requests):
        require(token not in self.batches, "created-once", token)
        # A request's path stands for its conversation.
        paths = {request.path for request in requests.values()}
        for held in self.batches.values():
            for id, request in held.requests.items():
                free = isinstance(held.results.get(id), t.Unanswered)
                require(free or request.path not in paths, "requests-are-paid-once", request.path)
        self.batches[token] = Held(requests)

    def _run(self, held, request, troubled):
        rng = self._rng
        if rng.random() < (0.6 if held.cancelled else 0.15 * troubled):
            return t.Unanswered("canceled" if held.cancelled else rng.choice(["expired", "errored"]))
        # An odd response calls a tool.
        number = 2 * rng.randrange(10**6) + (not request.repair and rng.random() < 0.3)
        return _said(b"%d" % number, repair=request.repair, tools=("write",) * (number % 2))
