"""The events that a script emits itself, such as logs and phases. They get no reply."""

from typing import TypeAlias

from msgspec import UNSET

from .base import Data, Json


class EventData(Data, frozen=True, tag_field="type"):
    """The base of every event. Its tag is the event's `type`, and its fields are the event's `data`."""


class ErrorOrigin(Data, frozen=True):
    """The class of an error that JavaScript threw, and where it was constructed, if that is known."""

    kind: str
    """Its `name`, such as "TypeError"."""
    file: str = ""
    line: int = 0
    column: int = 0
    code: str | None = None
    """Set if Callboard raised it, as for a refused call."""


class Logged(EventData, frozen=True, tag="workflow-log"):
    message: str
    data: Json = UNSET


class PhaseStarted(EventData, frozen=True, tag="phase-started"):
    name: str


class PhaseCompleted(EventData, frozen=True, tag="phase-completed"):
    name: str
    failed: bool = False
    """Whether an error ended it."""


class NestedStarted(EventData, frozen=True, tag="nested-started"):
    name: str


class NestedCompleted(EventData, frozen=True, tag="nested-completed"):
    name: str


class SynthesisStarted(EventData, frozen=True, tag="synthesis-started"):
    rubric: str


class SynthesisCompleted(EventData, frozen=True, tag="synthesis-completed"):
    task_id: str


class ItemDropped(EventData, frozen=True, tag="item-dropped"):
    """A thunk of `parallel` or a stage of `pipeline` threw, so its item became null."""

    error: str
    """With the script's file, line and column."""
    origin: ErrorOrigin | None = None


class Unhandled(EventData, frozen=True, tag="unhandled-rejection"):
    """A promise was rejected, and nothing awaited or caught it while the script could still run."""

    error: str
    """With the script's file, line and column."""


ScriptEvent: TypeAlias = (
    Logged
    | PhaseStarted
    | PhaseCompleted
    | NestedStarted
    | NestedCompleted
    | SynthesisStarted
    | SynthesisCompleted
    | ItemDropped
    | Unhandled
)
