"""What goes into a provider's batch API, and what comes out."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Encoded:
    """A request in the provider's format."""

    group: str
    """What the requests of one batch must share, besides their model."""
    body: bytes
    size: int
    """The most that it adds to the size of a batch."""
    unsent: tuple[str, ...]
    """The sampling options that were asked for, but that this model does not take."""
    prefixes: tuple[str, ...]
    """Digests of its text up to each breakpoint that can be warmed, shortest first."""


@dataclass(frozen=True)
class BatchIntent:
    """What is recorded before a batch is created, so that it can be found if its id never arrives."""

    token: str
    """Random, and new for each attempt. Every custom id of the batch starts with it and a hyphen."""
    count: int
    at_ms: int


@dataclass(frozen=True)
class Found:
    id: str


@dataclass(frozen=True)
class BatchProgress:
    ended: bool
    done: int
    total: int
    queue_full: bool = False
    """The provider took the batch, and then failed it unbilled because too much was queued."""


@dataclass(frozen=True)
class BatchItem:
    """The result of one request. Only one that succeeded is billed."""

    custom_id: str
    outcome: Literal["succeeded", "errored", "expired", "canceled"]
    body: bytes = b""
