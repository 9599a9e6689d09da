"""What only a run's decisions ask of their actor: commands for its script, and its requests for I/O."""

from typing import TypeAlias

from ...protocol.base import Data, Json
from ...protocol.evidence import Check, Evidence
from ...protocol.messages import Assignment
from ...protocol.scripts import Boot, Fault, RowsRequest
from ...protocol.tasks import Setup, WorktreePath
from ..core.effects import OwnEffect
from .batches.effects import BatchIoRequest


class StartScript(OwnEffect, frozen=True):
    boot: Boot


class AbortScript(OwnEffect, frozen=True):
    fault: Fault


class CloseScript(OwnEffect, frozen=True):
    pass


class ReloadChild(OwnEffect, frozen=True):
    """As `StartChild`, but with the task's stored conversation, from this entry on."""

    assignment: Assignment
    first_entry: int


class Vet(Data, frozen=True):
    """Find out whether a task's set-up can work. Gives a `Vetted`."""

    setup: Setup
    place: WorktreePath | None = None
    begun: bool = False
    """Its task has had a child before, and so has passed its precheck."""


class Vetted(Data, frozen=True):
    scopes: tuple[str, ...] = ()
    """The real paths of the set-up's write scopes."""
    warnings: tuple[str, ...] = ()


class RunCheck(Data, frozen=True):
    """Gives a `CheckDone`."""

    check: Check
    evidence_id: str
    place: WorktreePath | None


class CheckDone(Data, frozen=True):
    evidence: Evidence
    stdout: str
    stderr: str
    warnings: tuple[str, ...] = ()


class Sweep(Data, frozen=True):
    """Remove those of these shared worktrees that nobody changed."""

    places: tuple[WorktreePath, ...]


class RecordFiles(Data, frozen=True):
    """Store a worktree, or else the checkout, as a git tree. Gives `RecordedFiles`, if there are any."""

    place: WorktreePath | None


class LoadWorkflow(Data, frozen=True):
    target: str


class CheckArgs(Data, frozen=True):
    """Check the arguments of a nested capsule against its schema."""

    name: str
    schema: Json
    args: Json


class ReadFile(Data, frozen=True):
    path: str


class ReadImages(Data, frozen=True):
    """Read a task's `images`, and store a copy of each. Gives a tuple of `TaskImage`."""

    paths: tuple[str, ...]
    worktree: str | None
    """The task's shared worktree, whose files come before the checkout's."""
    keep: bool = True


class ValidateReused(Data, frozen=True):
    """Put an earlier run's answer to the `Validators` of a call. Gives their problems."""

    call: int
    value: Json


class WriteArtifact(Data, frozen=True):
    name: str
    value: Json


class PrepareQuestion(Data, frozen=True):
    """Check a question's schema, and its default against it. In a rehearsal it gives a placeholder answer."""

    schema: Json
    default: Json = None


ScriptIoRequest: TypeAlias = (
    LoadWorkflow | CheckArgs | ReadFile | RowsRequest | ReadImages | WriteArtifact | PrepareQuestion
)
"""The requests that serve a script's call and take little time."""
RunIoRequest: TypeAlias = (
    Vet | ValidateReused | RunCheck | Sweep | RecordFiles | BatchIoRequest | ScriptIoRequest
)
