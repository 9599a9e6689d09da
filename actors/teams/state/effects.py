"""What only a team's decisions ask of their actor, and the timers that they set."""

from collections.abc import Callable, Generator
from typing import Any, Literal, TypeAlias

from ....protocol.base import Data, Json, Message
from ....protocol.evidence import Check
from ....protocol.teams.gate import CommandLines
from ...core.effects import OwnEffect
from .context import Result


class Hash(Data, frozen=True):
    """Gives each path's SHA-256, or None if there is no such file."""

    paths: tuple[str, ...]


class Resolve(Data, frozen=True):
    """Gives each path with its links resolved, relative to the workspace."""

    paths: tuple[str, ...]


class Inspect(Data, frozen=True):
    """Gives what is `Inspected` of a plan's outputs, of which a model is to write some, and its commands."""

    outputs: tuple[str, ...]
    written: frozenset[str]
    commands: tuple[tuple[str, ...], ...]


class Inspected(Data, frozen=True):
    closed: dict[str, str]
    """By output, why it is out of reach."""
    denied: dict[tuple[str, ...], str]
    """By command, the deny rule that forbids it."""
    missing: tuple[str, ...]
    """The programs that are not there."""


class Execute(Data, frozen=True):
    """Gives the `Evidence`, and the stdout and stderr that its caller is shown."""

    check: Check
    users: bool = False
    """It is one of the user's checks, which secret files and deny rules do not bind."""


class HashTests(Data, frozen=True):
    """Gives a hash for each test file, by path."""

    checks: CommandLines


class CompareTests(Data, frozen=True):
    """Gives a `ChangedTest` for each that differs from what `HashTests` gave."""

    checks: CommandLines
    before: dict[str, str]


class StampFiles(Data, frozen=True):
    """Gives a string that differs once any file has been written, added or removed."""


class Handle(Data, frozen=True):
    """Gives a `Materialized`."""

    op: Literal["copy", "hash", "verify"]
    source: str
    target: str | None
    scopes: tuple[str, ...]
    overwrite: bool
    expect_sha256: str | None


class OpenTeamWorktree(Data, frozen=True):
    """Sets an isolated team's worktree up, unless that is done. Gives a `TeamWorktree`."""


class TeamWorktree(Data, frozen=True):
    workspace: str
    warnings: tuple[str, ...] = ()


class SweepTeamWorktree(Data, frozen=True):
    """Removes the team's worktree, if nobody has changed it."""


class ListWorkflows(Data, frozen=True):
    """Gives the catalog's `Listing`."""


class ReadWorkflow(Data, frozen=True):
    """Gives the `Source` of a workflow in the catalog."""

    name: str


class VetWorkflow(Data, frozen=True):
    """Is refused if a run of this workflow would be."""

    name: str
    args: Json


class AskWhy(Data, frozen=True):
    """Gives the Semaphore's reason for a ticket's wait, or None."""

    ticket: str


class Until(Data, frozen=True):
    """Gives nothing, once `holds` is true."""

    holds: Callable[[], bool]


FileRequest: TypeAlias = Hash | Resolve | Inspect | Execute | Handle | HashTests | CompareTests | StampFiles
CatalogRequest: TypeAlias = ListWorkflows | ReadWorkflow | VetWorkflow
TeamIoRequest: TypeAlias = FileRequest | OpenTeamWorktree | SweepTeamWorktree
PendingCall: TypeAlias = Generator[TeamIoRequest | CatalogRequest | AskWhy | Until, Any, Result]
"""A tool call that needs I/O, as a generator. Other decisions are made while it waits at a `yield`, so what
it checked before one may no longer hold after it."""


class StartMember(OwnEffect, frozen=True):
    name: str


class Forget(OwnEffect, frozen=True):
    """The task has ended, so its conversation is no longer needed."""

    task_id: str


class ResumeWait(OwnEffect, frozen=True):
    """The task's worker was lost. If its conversation ends in a wait for approval, that wait goes on."""

    task_id: str


class LeasesDue(Message, frozen=True):
    pass


class TimeToLeave(Message, frozen=True):
    """A child whose turn is over has had its time to end by itself."""

    task_id: str
    serial: int
