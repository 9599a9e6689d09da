"""The states of a Child, in the order that it passes through them. Each waits for one thing.

A task skips the states that it has no use for. A repair leads from `Validating` back to `InTurn`, and so does
a follow-up after a failed verification. A failure or a stop leads on to `InspectingConfig`.
"""

from typing import TypeAlias

from ...protocol.base import Data
from ...protocol.messages import ChildEnded
from .verifier import VerificationFindings


class Unstarted(Data, frozen=True):
    pass


class OpeningWorktree(Data, frozen=True):
    pass


class TakingBaseline(Data, frozen=True):
    pass


class InTurn(Data, frozen=True):
    """The agent is at work."""

    repair: bool


class Validating(Data, frozen=True):
    repair: bool
    """The answer came from a repair."""


class Assessing(Data, frozen=True):
    pass


class AwaitingCheckApproval(Data, frozen=True):
    findings: VerificationFindings
    request: int


class RunningCheck(Data, frozen=True):
    findings: VerificationFindings


class ExcusingChanges(Data, frozen=True):
    outcome: VerificationFindings | ChildEnded
    """What the checks found, or the child's end if a stop or an error cut them short."""


class InspectingConfig(Data, frozen=True):
    end: ChildEnded


class SweepingWorktree(Data, frozen=True):
    end: ChildEnded


class EndReported(Data, frozen=True):
    """Its owner has been sent `ChildEnded`."""


ChildState: TypeAlias = (
    Unstarted
    | OpeningWorktree
    | TakingBaseline
    | InTurn
    | Validating
    | Assessing
    | AwaitingCheckApproval
    | RunningCheck
    | ExcusingChanges
    | InspectingConfig
    | SweepingWorktree
    | EndReported
)
