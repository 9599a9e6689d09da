"""What a Child tells itself, mostly when an errand on the I/O loop is done."""

from typing import TypeAlias

from ...protocol.base import Message
from ...sandbox.checker.pool import Invalid, Valid
from ...sandbox.working_copy.setup import WorkingCopy
from .verifier import VerificationOutcome


class Begin(Message, frozen=True):
    pass


class WorktreeReady(Message, frozen=True):
    copy: WorkingCopy | None
    """None if a stop cut its set-up short."""


class SchemaChecked(Message, frozen=True):
    verdict: Valid | Invalid


class Prepared(Message, frozen=True):
    pass


class Verified(Message, frozen=True):
    ruling: VerificationOutcome | None


class WorktreeSwept(Message, frozen=True):
    removed: bool


class IoFailed(Message, frozen=True):
    error: str
    fatal: bool = False


class GraceOver(Message, frozen=True):
    pass


ChildEvent: TypeAlias = (
    Begin | WorktreeReady | Prepared | SchemaChecked | Verified | WorktreeSwept | IoFailed | GraceOver
)
