"""The port through which a worker gives each child its files, and returns what the child changed."""

from collections.abc import Sequence
from typing import Protocol

from ....protocol.cluster.messages import FromOwner, ToOwner
from ....protocol.messages import Assignment, ChildEnded


class Visit(Protocol):
    """One child's stay on a worker."""

    assignment: Assignment
    """With this node's paths."""

    def incoming(self, message: FromOwner) -> FromOwner: ...

    async def outgoing(self, message: ToOwner) -> Sequence[ToOwner]:
        """What to send in place of a message. Later ones wait meanwhile, and an error fails the task."""
        ...

    async def cut_short(self, end: ChildEnded) -> ChildEnded:
        """What to send as the task's end after such an error."""
        ...

    async def close(self) -> None: ...


class Workspaces(Protocol):
    async def open(self, child: int, assignment: Assignment) -> Visit:
        """Called before the Child starts, and cancelled if it is stopped. An error fails the task."""
        ...


class SharedDisk:
    """For a worker that sees the host's files, so that nothing needs to travel."""

    async def open(self, child: int, assignment: Assignment) -> Visit:
        return _InPlace(assignment)


class _InPlace:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment

    def incoming(self, message: FromOwner) -> FromOwner:
        return message

    async def outgoing(self, message: ToOwner) -> Sequence[ToOwner]:
        return (message,)

    async def cut_short(self, end: ChildEnded) -> ChildEnded:
        return end

    async def close(self) -> None:
        pass
