"""The messages that a Child takes. Those defined here answer its own effects."""

from typing import TypeAlias

from msgspec import UNSET

from ...protocol.base import Json, Message
from ...protocol.evidence import Evidence, VerificationReport
from ...protocol.messages import BaselineTaken, ConfigFilesSeen, StopChild
from ...protocol.tasks import Worktree
from ...protocol.turns import Access, Proceed, Recorded, Report, Steer, ToolApproval, ToolResult


class Begin(Message, frozen=True):
    """Always the first message."""


class WorktreeReady(Message, frozen=True):
    worktree: Worktree
    access: Access
    warnings: tuple[str, ...] = ()


class SchemaChecked(Message, frozen=True):
    value: Json = UNSET
    problems: str | None = None
    """Set if the answer does not fit."""


class Assessed(Message, frozen=True):
    report: VerificationReport
    readable: bool = True
    """False if the workspace could not be compared with its baseline. No follow-up can mend that."""


class CheckFinished(Message, frozen=True):
    evidence: Evidence
    own_program: bool = False
    """The program is a script in the workspace, so the agent could mend one that does not start."""


class CheckRefused(Message, frozen=True):
    reason: str


class ChangesExcused(Message, frozen=True):
    baseline: Json = None
    """The new baseline, if the checks changed any file."""


class WorktreeSwept(Message, frozen=True):
    removed: bool


class IoCancelled(Message, frozen=True):
    """`CancelChildIo` ended a worktree's set-up or a check. Its processes are gone."""


class IoFailed(Message, frozen=True):
    error: str
    fatal: bool = False


class GraceOver(Message, frozen=True):
    """The agent has had its time to obey a `Cancel`."""


IoResult: TypeAlias = (
    WorktreeReady
    | BaselineTaken
    | SchemaChecked
    | Assessed
    | CheckFinished
    | CheckRefused
    | ChangesExcused
    | ConfigFilesSeen
    | WorktreeSwept
    | IoCancelled
    | IoFailed
)
FromOwner: TypeAlias = Steer | Recorded | ToolApproval | ToolResult | Proceed | StopChild
ChildMessage: TypeAlias = Begin | Report | FromOwner | IoResult | GraceOver
