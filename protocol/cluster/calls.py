"""Remote procedure calls between a host and a worker, in either direction."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

A = TypeVar("A")
R = TypeVar("R")


@dataclass(frozen=True)
class Method(Generic[A, R]):
    """A procedure's name, and the types of its argument and its reply. Both travel as JSON."""

    name: str
    argument: type[A]
    reply: type[R]


class Peer(Protocol):
    """The other end of a link. Calls reach it once each, in order. It is used only on the I/O loop."""

    async def call(self, method: Method[A, R], argument: A) -> R:
        """The handler's `CallboardError` is raised here as a `Refusal`. Cancelling cancels the handler."""
        ...

    def notify(self, method: Method[A, None], argument: A) -> None:
        """Call, and want no reply."""
        ...

    def serve(self, method: Method[A, R], handler: Callable[[A], R | Awaitable[R]]) -> None:
        """The handler is called as each call arrives. An awaitable that it returns runs as a task."""
        ...
