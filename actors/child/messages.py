"""What a Child tells itself, mostly when an errand on the I/O loop is done."""

from typing import TypeAlias

from ...protocol.base import Message
from ...sandbox.checker.pool import Invalid, Valid
from ...sandbox.working_copy.setup import WorkingCopy
from .verifier import Ruling


class Begin(Message, frozen=True):
    pass


class Isolated(Message, frozen=True):
    copy: WorkingCopy | None
    """None if a stop cut its set-up short."""


class Judged(Message, frozen=True):
    verdict: Valid | Invalid


class Prepared(Message, frozen=True):
    pass


class Ruled(Message, frozen=True):
    ruling: Ruling | None


class Swept(Message, frozen=True):
    removed: bool


class ErrandFailed(Message, frozen=True):
    error: str
    fatal: bool = False


class GraceOver(Message, frozen=True):
    pass


Note: TypeAlias = Begin | Isolated | Prepared | Judged | Ruled | Swept | ErrandFailed | GraceOver
