"""What the actors are given to work with. `host` fills it in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..protocol.ports import Agent, Engine, Resolver
from ..protocol.settings import Settings
from ..protocol.tasks import AgentKind
from ..sandbox.checker import Checker
from .io_loop import IoLoop
from .stage import Stage


@dataclass(frozen=True)
class Wiring:
    root: Path
    settings: Settings
    stage: Stage
    io: IoLoop
    engine: Engine
    resolver: Resolver
    checker: Checker
    agents: Mapping[AgentKind, Agent]
