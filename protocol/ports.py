"""Ports: the interfaces through which actors use scripts, agents and tools. `host` supplies implementations.

No plain method here may block, and any thread may call one. Coroutines run on the I/O loop. A `report`
callback never blocks or raises, and may be called from any thread.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeAlias

from .base import Json, Permission
from .catalog import Listing
from .launch import Launch
from .messages import OpenWorkflow, WorkflowOver
from .scripts import Boot, Delivery, Fault, Inspection, ScriptReport, Source
from .tasks import Setup
from .turns import Access, Instruction, Report, Turn


class Script(Protocol):
    """A running script: it takes replies and gives calls."""

    def deliver(self, deliveries: Sequence[Delivery]) -> None:
        """Deliver these replies in order. After each, the script runs until it can only wait."""
        ...

    def abort(self, fault: Fault) -> None:
        """Throw `fault` into every call that is still pending."""
        ...

    def close(self) -> None:
        """End the script now, whatever it is doing. `ScriptGone` follows, unless it came already."""
        ...


class Engine(Protocol):
    def start(self, boot: Boot, report: Callable[[ScriptReport], None]) -> Script: ...


Validators: TypeAlias = Callable[[str, int, Json], Awaitable[str]]
"""Takes a run's id, the number of its script's call, and an answer that fits that call's schema. Gives what
the validators of the call's own output model hold against the answer, or "". Raises if one of them breaks."""


class Resolver(Protocol):
    async def resolve(self, target: str, workspace: str, beside: str | None = None) -> Inspection:
        """Find and lint the script with this path or name, or raise `BadInput`.

        `beside` is the path of the calling script, if it has one.
        """
        ...


class WorkflowHost(Protocol):
    """Gives a team the catalog, and starts the runs that belong to it. `team` is the team's launch."""

    async def listing(self, team: Launch) -> Listing: ...

    async def source(self, team: Launch, name: str) -> Source:
        """Raises `BadInput` if the catalog has no such workflow."""
        ...

    async def vet(self, team: Launch, name: str, args: Json) -> None:
        """Raise `BadInput` if a run of this workflow would be refused. Starts nothing."""
        ...

    def open(self, team: Launch, order: OpenWorkflow, report: Callable[[WorkflowOver | None], None]) -> None:
        """`report` is called once: with None if the run has got an actor, and so will report by itself."""
        ...


class Working(Protocol):
    """A handle to an agent's turn in progress."""

    def tell(self, instruction: Instruction) -> None: ...


class Agent(Protocol):
    converses: bool
    """Whether a turn can continue from a `history`, which format repair also needs."""

    async def vet(self, setup: Setup) -> None:
        """Raise `Refusal` if this agent does not support `setup`. Sends nothing over the network."""
        ...

    def start(self, turn: Turn, report: Callable[[Report], None]) -> Working: ...

    async def close(self) -> None:
        """Release connections and threads. Only abandoned turns may still be running."""
        ...


class Tool(Protocol):
    """Anything that an agent may call."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> Json:
        """A JSON Schema for the arguments."""
        ...

    @property
    def needs(self) -> Permission: ...

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        """Return `ok`, a bounded `output` text for a model, and any other fields; or raise `Refusal`."""
        ...
