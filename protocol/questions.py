"""What a run asks of a person."""

from typing import Literal, TypeAlias

from .base import Data, Json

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
    """A tool call's; or a run's workspace, model, limits and args."""
    source: str | None = None
    """The script of a run that waits for approval."""
