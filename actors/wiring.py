"""`Wiring`: the dependencies that `host` injects into the actors."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pykka

from ..protocol.batches.port import BatchProvider
from ..protocol.evidence import Evidence
from ..protocol.messages import Address, Assignment
from ..protocol.ports import Agent, Engine, Resolver, Validators
from ..protocol.settings import Settings
from ..protocol.tasks import AgentKind
from ..sandbox.checker.pool import Checker
from ..sandbox.evidence.checks import run_check_with_output
from ..sandbox.working_copy.setup import WorkingCopies
from .io_loop import IoLoop
from .shared_thread import SharedThread

CheckRunner: TypeAlias = Callable[..., Awaitable[tuple[Evidence, str, str]]]


@dataclass(frozen=True, kw_only=True)
class ChildWiring:
    """What a Child needs, on the host or on a worker."""

    settings: Settings
    shared_thread: SharedThread
    io: IoLoop
    checker: Checker
    agents: Mapping[AgentKind, Agent]
    validators: Validators
    run_check: CheckRunner = run_check_with_output
    """Runs every check. Only `callboard.testing` and the quality benchmark give another."""
    working_copies: WorkingCopies = field(default_factory=WorkingCopies)


@dataclass(frozen=True, kw_only=True)
class Wiring(ChildWiring):
    root: Path
    engine: Engine
    resolver: Resolver
    vet_price: Callable[[str], Awaitable[None]]
    """Raises `Refusal` if a cost limit cannot be enforced for this model."""
    batches: BatchProvider
    start_remote: Callable[[Assignment, Address], pykka.ActorRef[Any]] | None = None
    """Starts the stand-in for a Child on the assignment's worker. Set if the host has a cluster."""
    check_turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(max(8, os.cpu_count() or 0))
    )
    """Limits concurrent script checks. They take no slot, and a thousand at once would all time out."""
