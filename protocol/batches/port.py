"""The port through which a run uses providers' batch APIs. Its coroutines run on the I/O loop."""

from collections.abc import Collection, Mapping
from typing import Literal, Protocol, TypeAlias

from ..base import Data
from ..turns import BatchRequest, Said, Unanswered


class BatchRef(Data, frozen=True):
    """What identifies a batch, both before and after the provider has given it an id."""

    token: str
    model: str
    at: int
    size: int
    id: str | None = None
    repairs: tuple[str, ...] = ()
    """The tasks whose requests are format repairs."""


class BatchTrouble(Data, frozen=True):
    """A call that failed. If it was `create`, nothing was created, unless `kind` is "uncertain"."""

    kind: Literal["transient", "uncertain", "queue full", "too large", "quota", "gone", "rejected"]
    error: str
    fatal: bool = False
    """No other call could succeed either, as with a wrong key."""
    retry_after: float | None = None


class BatchFound(Data, frozen=True):
    id: str


class BatchUndecided(Data, frozen=True):
    """It is too early to tell whether a batch was created."""

    candidates: tuple[str, ...] = ()
    """The ids of open batches that may be it. They may also be somebody else's, so none is cancelled."""


BatchResults: TypeAlias = dict[str, Said | Unanswered]
"""By task."""


class BatchProvider(Protocol):
    async def warm(self, request: BatchRequest, prefix: str) -> Said | BatchTrouble:
        """Write one of a request's prefixes to the cache. Only the `Said`'s usage and price count."""
        ...

    async def create(
        self, batch: BatchRef, requests: Mapping[str, BatchRequest]
    ) -> BatchFound | BatchTrouble:
        """`requests` are by task."""
        ...

    async def find(
        self, batch: BatchRef, others: Collection[str]
    ) -> BatchFound | BatchUndecided | Literal["absent"] | BatchTrouble:
        """Look for a batch that may have been created. `others` are ids that are known not to be its."""
        ...

    async def has_ended(self, batch: BatchRef) -> bool | BatchTrouble: ...

    async def cancel(self, batch: BatchRef) -> BatchTrouble | None:
        """The batch ends a while later. Requests that were under way may still finish, and are billed."""
        ...

    async def results(self, batch: BatchRef, tasks: Collection[str]) -> BatchResults | BatchTrouble:
        """The outcome of each of these tasks' requests, in a batch that has ended."""
        ...

    async def clear_spool(self, root: str, run_id: str) -> None:
        """Remove the files of a run's `BatchRequest`s."""
        ...
