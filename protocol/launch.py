"""All that a run was started with. It is stored with the run, for rerun and resume."""

from typing import Literal, TypeAlias

from msgspec import UNSET

from .base import Data, Json, Permission
from .scripts import Source
from .settings import REHEARSAL, Tier

Origin: TypeAlias = Literal["file", "inline", "project", "run-snapshot"]


class Options(Data, frozen=True):
    """The settings that belong to a run rather than to its host."""

    permissions: Permission
    allow: tuple[str, ...]
    max_agents: int
    model: str | None
    default_agent: str | None
    tiers: dict[Tier, str]
    aliases: dict[str, Tier]

    @property
    def rehearsal(self) -> bool:
        return self.model == REHEARSAL


class Launch(Data, frozen=True):
    run_id: str
    source: Source
    origin: Origin
    workspace: str
    options: Options
    args: Json = UNSET
    catalog_name: str | None = None
    """The name that it was started by, if not by path or source."""
    source_run_id: str | None = None
    """The run that this one is a rerun of."""
