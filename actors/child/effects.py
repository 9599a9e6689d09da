"""What a Child's decisions ask its actor to do."""

from typing import TypeAlias

from ...protocol.base import Json, Message
from ...protocol.evidence import Check, Verification
from ...protocol.messages import ChildEnded, ChildReported, ChildSteered
from ...protocol.tasks import Worktree, WorktreePath
from ...protocol.turns import Access, Instruction, ToolRan, Turn


class StartTurn(Message, frozen=True):
    turn: Turn


class TellAgent(Message, frozen=True):
    instruction: Instruction


class StartGrace(Message, frozen=True):
    """Answered by `GraceOver`, after the `grace_seconds` setting."""


class CancelChildIo(Message, frozen=True):
    """End the `OpenWorktree` or `StartCheck` in progress. Its usual answer may already be on its way."""


# I/O. A Child has one request open at a time, and any may be answered by `IoFailed`.


class OpenWorktree(Message, frozen=True):
    """Make or find the worktree, and run its set-up. Answered by `WorktreeReady`."""

    place: WorktreePath


class TakeBaseline(Message, frozen=True):
    """Note the workspace's files, to tell later which have changed. Answered by `BaselineTaken`."""

    access: Access
    watched: tuple[str, ...]


class ValidateAnswer(Message, frozen=True):
    """Answered by `SchemaChecked`."""

    schema: Json
    text: str
    data: Json


class Assess(Message, frozen=True):
    """Apply every rule of the verification but its checks. Answered by `Assessed`."""

    rules: Verification
    access: Access
    text: str
    tools_ran: tuple[ToolRan, ...]


class StartCheck(Message, frozen=True):
    """Answered by `CheckFinished` or `CheckRefused`."""

    check: Check
    access: Access


class ExcuseChanges(Message, frozen=True):
    """Keep what checks wrote since `Assess` from counting as work. Answered by `ChangesExcused`."""

    access: Access


class InspectConfigFiles(Message, frozen=True):
    """End the task's commands, which could still write, and then look. Answered by `ConfigFilesSeen`."""

    worktree: Worktree | None


class SweepWorktree(Message, frozen=True):
    """Remove the worktree if it is unchanged. Answered by `WorktreeSwept`."""

    worktree: Worktree


ChildIoRequest: TypeAlias = (
    OpenWorktree
    | TakeBaseline
    | ValidateAnswer
    | Assess
    | StartCheck
    | ExcuseChanges
    | InspectConfigFiles
    | SweepWorktree
)
ToOwner: TypeAlias = ChildReported | ChildSteered | ChildEnded
ChildEffect: TypeAlias = ToOwner | StartTurn | TellAgent | StartGrace | CancelChildIo | ChildIoRequest
