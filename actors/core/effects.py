"""What the decisions of a run or a team ask their actor to do, once their events are durable."""

from typing import TypeAlias

from ...protocol.base import Data, Message
from ...protocol.messages import (
    AcquireSlot,
    Answer,
    Assignment,
    Explain,
    Forward,
    OpenWorkflow,
    ReleaseSlot,
    StopChild,
    Withdraw,
)
from ...protocol.questions import Question
from ...protocol.scripts import Delivery
from ...protocol.turns import Proceed, Recorded, Steer, ToolApproval, ToolResult
from ...protocol.views.snapshot import Snapshot


class StartChild(Message, frozen=True):
    assignment: Assignment


class TellChild(Message, frozen=True):
    task_id: str
    message: Steer | Recorded | ToolApproval | ToolResult | Proceed | StopChild


class StartIo(Message, frozen=True):
    """Carry out a request on the I/O loop. Answered by `IoDone`."""

    call: int
    request: Data


class CancelIo(Message, frozen=True):
    call: int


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


class OwnEffect(Message, frozen=True):
    """The base of the effects that only a Run, or only a Team, carries out."""


Effect: TypeAlias = (
    AcquireSlot
    | ReleaseSlot
    | Withdraw
    | Explain
    | StartChild
    | TellChild
    | StartIo
    | CancelIo
    | StartTimer
    | Announce
    | Forward
    | OpenWorkflow
    | Respond
    | Delivery
    | Finish
    | OwnEffect
)
