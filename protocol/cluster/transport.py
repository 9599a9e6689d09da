"""The port that starts workers and carries packets to and from them. It is used only on the I/O loop.

Packets may be lost, late, doubled or out of order: `link.py` mends that.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from ..base import Message


class Joined(Message, frozen=True):
    """A worker is starting. Its id is never used again."""

    worker: str
    node: str
    address: str = ""
    shares_disk: bool = False
    """It runs on the host's machine, and sees the host's files at the same paths."""


class Received(Message, frozen=True):
    worker: str
    packet: bytes


class Left(Message, frozen=True):
    worker: str
    reason: str
    exited: bool = False
    """Its process is known to be dead. If not, it may be at work until its lease ends."""


class NodeUnfit(Message, frozen=True):
    """No worker can start on the node, and none is tried there again."""

    node: str
    address: str
    code: str
    reason: str


class NodeLeft(Message, frozen=True):
    """It never comes back under this id. Each of its workers is reported as `Left` too."""

    node: str


class Gone(Message, frozen=True):
    """The whole cluster is lost, so every worker has left. A later `Joined` says that it is back."""

    reason: str


TransportEvent: TypeAlias = Joined | Received | Left | NodeUnfit | NodeLeft | Gone


class Transport(Protocol):
    async def start(self, report: Callable[[TransportEvent], None]) -> None:
        """Return once the first workers are reported as `Joined`, or raise `BadInput`."""
        ...

    def send(self, worker: str, packet: bytes) -> None:
        """Never blocks or raises. A packet for an unknown worker is dropped."""
        ...

    def drop(self, worker: str, replace: bool) -> None:
        """The host has given the worker up. Start another on its node, or else no more there."""
        ...

    async def close(self) -> None:
        """Stop the workers, and return when they are gone. Also called if `start` failed or was cancelled."""
        ...
