"""What a run's decisions ask its actor to do, once their events are durable."""

from typing import TypeAlias

from ...protocol.base import Json, Message
from ...protocol.evidence import Check
from ...protocol.messages import AcquireSlot, Answer, Assignment, Explain, ReleaseSlot, StopChild, Withdraw
from ...protocol.questions import Question
from ...protocol.scripts import Boot, Delivery, Fault
from ...protocol.tasks import Setup, WorktreePath
from ...protocol.turns import Proceed, Recorded, Steer, ToolApproval, ToolResult
from ...protocol.views.snapshot import Snapshot


class StartScript(Message, frozen=True):
    boot: Boot


class AbortScript(Message, frozen=True):
    fault: Fault


class CloseScript(Message, frozen=True):
    pass


class StartChild(Message, frozen=True):
    assignment: Assignment


class TellChild(Message, frozen=True):
    task_id: str
    message: Steer | Recorded | ToolApproval | ToolResult | Proceed | StopChild


class Vet(Message, frozen=True):
    """Find out whether a set-up can be honoured. Answered by `Vetted`."""

    setup_key: str
    setup: Setup
    place: WorktreePath | None = None
    begun: bool = False
    """Its task has had a child before, and so has passed its precheck."""


class RunCheck(Message, frozen=True):
    """Answered by `CheckDone`."""

    call: int
    check: Check
    evidence_id: str
    place: WorktreePath | None


class Sweep(Message, frozen=True):
    """Answered by `Swept`."""

    places: tuple[WorktreePath, ...]


class LoadWorkflow(Message, frozen=True):
    call: int
    target: str


class CheckArgs(Message, frozen=True):
    """Of a nested capsule."""

    call: int
    name: str
    schema: Json
    args: Json


class ReadFile(Message, frozen=True):
    call: int
    path: str


class WriteArtifact(Message, frozen=True):
    call: int
    name: str
    value: Json


class PrepareQuestion(Message, frozen=True):
    """Check its schema. In a rehearsal, the value is a placeholder answer."""

    call: int
    schema: Json


IoRequest: TypeAlias = LoadWorkflow | CheckArgs | ReadFile | WriteArtifact | PrepareQuestion
"""Answered by `ErrandDone`."""


class StartTimer(Message, frozen=True):
    seconds: float
    message: Message


class Announce(Message, frozen=True):
    """Put a question to the host's approver."""

    question: Question


class Respond(Message, frozen=True):
    answer: Answer
    value: object


class Finish(Message, frozen=True):
    """The last effect: no child or script is left."""

    snapshot: Snapshot


class TeamEffect(Message, frozen=True):
    """The base of those that only a Team carries out."""


SharedEffect: TypeAlias = (
    AcquireSlot | ReleaseSlot | Withdraw | Explain | StartTimer | Announce | Respond | Finish
)
Effect: TypeAlias = (
    SharedEffect
    | StartScript
    | Delivery
    | AbortScript
    | CloseScript
    | StartChild
    | TellChild
    | Vet
    | RunCheck
    | Sweep
    | IoRequest
    | TeamEffect
)
