"""`Wiring`: the dependencies that `host` injects into the actors."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..protocol.batches.port import BatchProvider
from ..protocol.ports import Agent, Engine, Resolver
from ..protocol.settings import Settings
from ..protocol.tasks import AgentKind
from ..sandbox.checker.pool import Checker
from ..sandbox.working_copy.setup import WorkingCopies
from .io_loop import IoLoop
from .shared_thread import SharedThread


@dataclass(frozen=True)
class Wiring:
    root: Path
    settings: Settings
    shared_thread: SharedThread
    io: IoLoop
    engine: Engine
    resolver: Resolver
    checker: Checker
    agents: Mapping[AgentKind, Agent]
    vet_price: Callable[[str], Awaitable[None]]
    """Raises `Refusal` if a cost limit cannot be enforced for this model."""
    batches: BatchProvider
    working_copies: WorkingCopies = field(default_factory=WorkingCopies)
    check_turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(max(8, os.cpu_count() or 0))
    )
    """Limits concurrent script checks. They take no slot, and a thousand at once would all time out."""
