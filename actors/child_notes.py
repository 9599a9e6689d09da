"""What a Child tells itself, mostly when an errand on the I/O loop is done."""

from typing import TypeAlias

from ..protocol.base import Message
from ..protocol.tasks import Worktree
from ..sandbox.checker import Invalid, Valid
from .verifying import Ruling


class Begin(Message, frozen=True):
    pass


class Isolated(Message, frozen=True):
    worktree: Worktree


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


class GraceOver(Message, frozen=True):
    pass


Note: TypeAlias = Begin | Isolated | Prepared | Judged | Ruled | Swept | ErrandFailed | GraceOver
