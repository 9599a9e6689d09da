"""`Question`: a run's request for a person's answer or approval."""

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
    """The tool call's arguments; or, to approve a run, its workspace, model, limits and args."""
    source: str | None = None
    """The script of a run that waits for approval."""
