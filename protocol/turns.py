"""The messages between a Child and its agent. All are serialisable, so the agent could be anywhere."""

from typing import TypeAlias

from msgspec import UNSET, Raw

from .base import Data, Json, Message, Permission
from .tasks import Price, Setup, Usage


class Access(Data, frozen=True):
    """What a child's tools may touch."""

    workspace: str
    permissions: Permission
    allow: tuple[str, ...] = ()
    """Patterns of commands that may run below the `shell` level."""
    hidden: tuple[str, ...] = ()
    """Folders that file tools may not enter even if they lie inside the workspace: the data root."""
    attended: bool = False
    """Somebody can approve a call that goes beyond the rest."""


class Entry(Data, frozen=True):
    """One message of a conversation. The task's prompt is not one: its start edge holds that."""

    message: Raw
    """The JSON of one pydantic-ai `ModelMessage`."""
    steers: int = 0
    """How many `send` messages this entry carries."""
    repair: bool = False
    """Part of a format repair, which is a short conversation of its own."""


class Turn(Message, frozen=True):
    """Work until there is an answer. Exactly one `TurnEnd` follows, after any other reports."""

    run_id: str
    task_id: str
    name: str
    prompt: str
    setup: Setup
    access: Access
    history: tuple[Entry, ...] = ()
    """The conversation after the prompt, to go on from. For a repair, the repair's own."""
    steers: tuple[str, ...] = ()
    """`send` messages that `history` does not carry yet."""
    repair: bool = False
    """`prompt` asks to reformat an earlier answer: one request, with no tools."""


# To the agent.


class Steer(Message, frozen=True):
    content: str


class Recorded(Message, frozen=True):
    """The oldest unconfirmed `Said` of this turn is durable."""


class Cancel(Message, frozen=True):
    """End the turn as soon as its request is closed and its commands are gone."""


class Verdict(Message, frozen=True):
    """Answers a `ToolWanted`."""

    request: int
    approved: bool


Instruction: TypeAlias = Steer | Recorded | Verdict | Cancel


# From the agent.


class Said(Message, frozen=True):
    """A message joined the conversation. The agent goes on only once it is `Recorded`."""

    entry: Entry
    model: str | None = None
    """Set if the entry is a model's response, and so stands for one request."""
    usage: Usage | None = None
    text: str | None = None
    """A response's text, if it has any."""
    tools: tuple[str, ...] = ()
    """The names of the tools that a response calls."""
    price: Price | None = None
    duration_ms: int | None = None
    """How long the request took."""


class ToolWanted(Message, frozen=True):
    """A tool call goes beyond the run's permissions, and waits for a `Verdict`."""

    request: int
    tool: str
    arguments: dict[str, Json]
    detail: str
    """The path or command."""


class MayHaveWritten(Message, frozen=True):
    """A tool that can change files is about to run, for the first time in this turn."""


class ToolDenied(Message, frozen=True):
    """A tool call went beyond the run's permissions."""

    tool: str
    needs: Permission
    detail: str
    """The path or command."""


class Answered(Message, frozen=True):
    text: str
    data: Json = UNSET
    """Set if the agent gave data rather than text; `text` is then its JSON."""


class Failed(Message, frozen=True):
    error: str
    text: str = ""
    fatal: bool = False
    """No other task could succeed either (a wrong key, an unknown model), so the run must end."""
    limit_reached: bool = False


class Cancelled(Message, frozen=True):
    """The turn ended because of `Cancel`."""


TurnEnd: TypeAlias = Answered | Failed | Cancelled
Progress: TypeAlias = Said | ToolWanted | ToolDenied | MayHaveWritten
Report: TypeAlias = Progress | TurnEnd
