"""A run's requests for I/O on batches. Each gives what its method of `BatchProvider` returns."""

from typing import TypeAlias

from ....protocol.base import Data
from ....protocol.batches.port import BatchRef
from ....protocol.turns import BatchRequest


class WarmCache(Data, frozen=True):
    request: BatchRequest
    prefix: str


class CreateBatch(Data, frozen=True):
    batch: BatchRef
    requests: dict[str, BatchRequest]


class FindBatch(Data, frozen=True):
    batch: BatchRef
    others: tuple[str, ...]


class PollBatch(Data, frozen=True):
    batch: BatchRef


class CancelBatch(Data, frozen=True):
    batch: BatchRef


class CollectBatch(Data, frozen=True):
    batch: BatchRef
    tasks: tuple[str, ...]


class ClearSpool(Data, frozen=True):
    """Remove the run's encoded requests. A resume encodes those that it needs again."""


BatchIoRequest: TypeAlias = (
    WarmCache | CreateBatch | FindBatch | PollBatch | CancelBatch | CollectBatch | ClearSpool
)
