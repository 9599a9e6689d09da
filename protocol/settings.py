"""The settings of `callboard.toml` and of `Runtime`'s keywords."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias, cast

import msgspec
from msgspec import Meta, Struct, field

from .base import Permission
from .errors import BadInput, suggest

Tier: TypeAlias = Literal["fast", "balanced", "deep"]
TIERS: tuple[Tier, ...] = ("fast", "balanced", "deep")
ALIASES: dict[str, Tier] = {"haiku": "fast", "sonnet": "balanced", "opus": "deep", "fable": "deep"}
REHEARSAL = "rehearsal"

Count: TypeAlias = Annotated[int, Meta(ge=1, le=2**31)]
Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=86_400)]
Name: TypeAlias = Annotated[str, Meta(min_length=1)]


class Capacity(Struct, frozen=True):
    host_activation_limit: Count = 40
    recovery_reserve: Annotated[int, Meta(ge=0)] = 3
    interactive_reserve: Annotated[int, Meta(ge=0)] = 2

    @property
    def slots(self) -> int:
        """The resident allowance."""
        return self.host_activation_limit - self.recovery_reserve - self.interactive_reserve

    def __post_init__(self) -> None:
        if self.slots < 1:
            raise ValueError("host_activation_limit must be above the two reserves together")


class Settings(Struct, frozen=True):
    model: Name | None = None
    default_agent: Name | None = None
    permissions: Permission = "read"
    allow: tuple[Name, ...] = ()
    approval_mode: Literal["never", "generated-and-local", "always"] = "generated-and-local"
    attended: bool = False
    max_agents: Count = 1000
    max_turns: Count = 200
    tiers: dict[Tier, Name] = field(default_factory=dict[Tier, str])
    aliases: dict[str, Tier] = field(default_factory=dict[str, Tier])
    script_cpu_seconds: Seconds = 5
    script_memory_mb: Annotated[int, Meta(ge=8, le=16_384)] = 256
    grace_seconds: Seconds = 3
    handover_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 10
    resume: bool = False
    wait_for_root: Annotated[float, Meta(ge=0)] = 0
    metrics_port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    metrics_host: Name = "127.0.0.1"
    max_store_mb: Count = 262_144
    capacity: Capacity = Capacity()


_TABLES: dict[str, tuple[str, ...]] = {"capacity": Capacity.__struct_fields__, "tiers": TIERS}


def with_settings(settings: Settings, changes: Mapping[str, object], where: str) -> Settings:
    """Lay `changes` over `settings`, key by key within a table. None changes nothing."""
    merged: dict[str, Any] = msgspec.to_builtins(settings)
    for key, value in changes.items():
        _refuse_unknown(key, Settings.__struct_fields__, "", where)
        if isinstance(value, Mapping) and isinstance(merged[key], dict):
            table = cast("Mapping[str, object]", value)
            for inner in table if key in _TABLES else ():
                _refuse_unknown(inner, _TABLES[key], f"{key}.", where)
            merged[key].update(table)
        elif value is not None:
            merged[key] = value
    try:
        return msgspec.convert(merged, Settings)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        hint = " Use read, write or shell." if place == "permissions`" else ""
        raise BadInput("BAD_SETTING", f"{where}: bad value for `{place}: {problem}.{hint}") from None


def _refuse_unknown(key: str, known: tuple[str, ...], prefix: str, where: str) -> None:
    if key not in known:
        hint = suggest(key, known) or f" Known: {', '.join(known)}."
        raise BadInput("UNKNOWN_SETTING", f"{where}: unknown setting '{prefix}{key}'.{hint}")
