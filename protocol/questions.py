"""`Question`: a run's request for a person's answer or approval."""

from datetime import UTC, datetime
from typing import Literal, TypeAlias

from msgspec import UNSET

from .base import Data, Json
from .values import as_text, clip

QuestionKind: TypeAlias = Literal["ask", "tool", "run"]


class Question(Data, frozen=True):
    """A script's `ask`, or a request to approve a tool call or a whole run. Approvals take a boolean."""

    id: str
    run_id: str
    kind: QuestionKind
    text: str
    asked_at: int
    schema: Json = None
    """What the answer to an `ask` must fit. Without one, the answer is text."""
    task_id: str | None = None
    tool: str | None = None
    arguments: Json = None
    """The tool call's arguments; or, to approve a run, its workspace, model, limits and args."""
    source: str | None = None
    """The script of a run that waits for approval."""
    deadline: int | None = None
    """When an `ask` with a `timeoutMs` stops waiting, in epoch milliseconds."""
    default: Json = UNSET
    """Its answer from then on. Without one, the script's call fails."""

    def is_overdue(self, now: int) -> bool:
        return self.deadline is not None and now >= self.deadline

    @property
    def deadline_text(self) -> str | None:
        if self.deadline is None:
            return None
        default = None if self.default is UNSET else clip(" ".join(as_text(self.default).split()), 500)
        outcome = "times out" if default is None else f"takes the default: {default}"
        return f"With no answer by {moment(self.deadline)}, it {outcome}"


def moment(time: int) -> str:
    """Epoch milliseconds, for a reader in any time zone."""
    return f"{datetime.fromtimestamp(time // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
