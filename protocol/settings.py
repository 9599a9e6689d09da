"""The settings of `callboard.toml` and of `Runtime`'s keywords."""

import re
import shlex
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, TypeAlias, cast
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field
from msgspec import inspect as types
from msgspec.structs import replace

from .base import Permission
from .errors import BadInput, problem_and_place, suggest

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
    global_leaf_limit: Count = 30
    per_member_leaves: Count = 6
    provider_request_limit: Count | None = None
    max_members: Count = 24
    host_slots: Count = 35
    """With a cluster, how many of the slots may go to workflows' tasks that stay with the host."""

    @property
    def slots(self) -> int:
        """The number of slots: the activation limit less the two reserves."""
        return self.host_activation_limit - self.recovery_reserve - self.interactive_reserve

    def __post_init__(self) -> None:
        if self.slots < 1:
            raise ValueError("host_activation_limit must be above the two reserves together")


Share: TypeAlias = Annotated[float, Meta(gt=0, le=1)]


class Scheduler(Struct, frozen=True):
    lease_ttl_ms: Count = 1_800_000
    max_idle_turns: Count = 200
    """The most turns that a team's lead and members may take, in total, with no new result or acceptance."""


class Identity(Struct, frozen=True):
    """Thresholds for deciding that a team's new deliverable duplicates an existing one."""

    overlap_threshold: Share = 0.5
    handoff_input_coverage: Share = 0.5
    relay_policy: Literal["reject", "warn"] = "reject"


class Execution(Struct, frozen=True):
    """Limits on a team's checks."""

    max_timeout_ms: Annotated[int, Meta(ge=1, le=86_400_000)] = 600_000
    max_output_bytes: Annotated[int, Meta(ge=1024, le=2**24)] = 262_144


class Materialize(Struct, frozen=True):
    max_bytes: Annotated[int, Meta(ge=1, le=2**53)] = 268_435_456


class Context(Struct, frozen=True):
    """Limits on the summary of team state that precedes each model request in a team."""

    max_chars: Annotated[int, Meta(ge=200, le=100_000)] = 1200
    max_items: Count = 5


Rate: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]


class PriceEntry(Struct, frozen=True):
    """Rates for a million tokens. An explicit 0 is a price; a missing cache rate is unknown."""

    provider: Name
    model: Name
    """Either may be `*`."""
    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    currency: Name = "USD"
    since: date | None = None
    until: date | None = None
    """The period is [since, until), in UTC."""
    web_search: Rate | None = None
    """The fee for a thousand of the provider's own searches."""


class ProviderLimits(Struct, frozen=True):
    max_concurrency: Count | None = None
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None


class Commands(Struct, frozen=True):
    """How the commands of agents and checks are confined."""

    sandbox: Literal["auto", "required", "off"] = "auto"
    """`auto` uses bubblewrap where it works."""
    network: bool = False
    writable: tuple[Name, ...] = ()
    """Folders outside the workspace that may be written."""
    pass_env: tuple[Name, ...] = ()
    """Variables to pass, besides the usual ones."""


Argv: TypeAlias = Annotated[tuple[str, ...], Meta(min_length=1)]
Environment: TypeAlias = dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], str]


class WorktreeSettings(Struct, frozen=True):
    """What a new worktree needs besides the files of its commit."""

    setup: tuple[Argv, ...] = ()
    copy: tuple[Name, ...] = ()
    """Ignored files to copy in, as gitignore patterns."""
    env: Environment = field(default_factory=dict[str, str])


class Secrets(Struct, frozen=True):
    """Changes to the default list of files that agents cannot read, as gitignore patterns."""

    deny: tuple[Name, ...] = ()
    allow: tuple[Name, ...] = ()


_DOMAIN = re.compile(r"(\*?\.)?[^\s/:*@,.][^\s/:*@,]*|\[?[\da-fA-F]*(:[\da-fA-F.]*){2,}\]?")


class WebSettings(Struct, frozen=True):
    """What `web_fetch` and `web_search` may reach. `web = true` is short for `enabled`."""

    enabled: bool = False
    allow_domains: tuple[str, ...] = ()
    """Each with its subdomains. If it is empty, all are allowed."""
    deny_domains: tuple[str, ...] = ()
    allow_local: bool = False
    """Whether private and loopback addresses may be fetched."""
    search_url: str | None = None
    """A SearXNG server, for models with no search of their own."""
    native_search: bool = True
    """Whether a provider's own search is used where there is one."""

    def __post_init__(self) -> None:
        for entry in (*self.allow_domains, *self.deny_domains):
            if not _DOMAIN.fullmatch(entry):
                raise ValueError(
                    f"{entry!r} is not a domain such as example.com, with no scheme, port or path"
                )
        if self.search_url and not re.match(r"https?://[^/]", self.search_url):
            raise ValueError("search_url must begin with http:// or https://")


class AcpCommand(Struct, frozen=True):
    command: Argv
    env: dict[str, str] = field(default_factory=dict[str, str])
    pass_env: tuple[Name, ...] = ()


class McpServer(Struct, frozen=True):
    """Either `command`, for stdio, or `url`."""

    command: Name | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict[str, str])
    url: Name | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str])
    needs: Permission | None = None
    """The permission that its tools need. By default: read for those marked read-only, else write."""


class WorkbenchAccess(Struct, frozen=True):
    allowed_hosts: tuple[Name, ...] = ()
    """The names that it may be reached by, besides loopback's."""
    open_metrics: bool = False


class Settings(Struct, frozen=True):
    model: Name | None = None
    default_agent: Name | None = None
    permissions: Permission = "read"
    allow: tuple[Name, ...] = ()
    approval_mode: Literal["never", "generated-and-local", "always"] = "generated-and-local"
    attended: bool = False
    max_agents: Count = 1000
    max_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_cost: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    cost_currency: Name = "USD"
    free_agents: tuple[Name, ...] = ()
    prices: tuple[PriceEntry, ...] = ()
    max_response_tokens: Count = 16_384
    max_turns: Count = 200
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 3
    stream_idle_seconds: Seconds = 300
    context_windows: dict[str, Count] = field(default_factory=dict[str, int])
    providers: dict[str, ProviderLimits] = field(default_factory=dict[str, ProviderLimits])
    commands: Commands = Commands()
    acp: dict[str, AcpCommand] = field(default_factory=dict[str, AcpCommand])
    mcp_json: bool = True
    mcp: dict[str, McpServer] = field(default_factory=dict[str, McpServer])
    tiers: dict[Tier, Name] = field(default_factory=dict[Tier, str])
    aliases: dict[str, Tier] = field(default_factory=dict[str, Tier])
    script_cpu_seconds: Seconds = 5
    script_memory_mb: Annotated[int, Meta(ge=8, le=16_384)] = 256
    max_script_workers: Count = 48
    grace_seconds: Seconds = 3
    handover_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 10
    resume: bool = False
    wait_for_root: Annotated[float, Meta(ge=0)] = 0
    metrics_port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    metrics_host: Name = "127.0.0.1"
    workbench: WorkbenchAccess = WorkbenchAccess()
    max_store_mb: Count = 262_144
    capacity: Capacity = Capacity()
    max_members: Count | None = None
    """For a team, in place of `capacity.max_members`."""
    scheduler: Scheduler = Scheduler()
    identity: Identity = Identity()
    execution: Execution = Execution()
    materialize: Materialize = Materialize()
    context: Context = Context()
    unopened_think: tuple[Name, ...] = ()
    """Models whose chat template opens `<think>` itself, so that a response has only the closing tag."""
    worktree: WorktreeSettings = field(default_factory=WorktreeSettings)
    secrets: Secrets = Secrets()
    untrusted: bool = False
    slots: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    """Shorthand for the number of slots. Read `capacity.slots`, where `with_settings` moves it."""
    batch: bool = False
    """Whether a workflow's model requests go through the provider's batch API."""
    cache_warming_seconds: Annotated[float, Meta(ge=0, le=600)] = 10
    """How long a request may wait for another to write their shared text to the prompt cache."""
    ray: Name | None = None
    """The address of a Ray cluster to run children on, or `auto` or `local`. False overrides it with None."""
    text_only_models: tuple[Name, ...] = ()
    """Models that cannot see images, for servers that drop them without an error."""
    web: WebSettings = WebSettings()
    notify: tuple[str, ...] = ()
    """Webhooks to post to when a run ends, pauses itself or asks. Each URL is a secret."""
    checks: Annotated[tuple[Argv, ...], Meta(max_length=20)] = ()
    """The commands that must pass before a team may finish."""
    isolated: bool = False
    """Whether a team works in a worktree of its own."""


_SHAPE = types.type_info(Settings)


def with_settings(settings: Settings, changes: Mapping[str, object], where: str) -> Settings:
    """Return `settings` with `changes` applied. Tables merge key by key, and None changes nothing."""
    merged: dict[str, Any] = msgspec.to_builtins(settings)
    _refuse_unknown(changes, _SHAPE, "", where)
    for key, value in changes.items():
        if key == "web" and isinstance(value, bool):
            merged[key]["enabled"] = value
        elif key == "notify" and isinstance(value, str):
            merged[key] = [value]
        elif key == "checks" and isinstance(value, str | list | tuple):
            commands = [value] if isinstance(value, str) else cast("list[object]", value)
            merged[key] = [_argv_of(each, where) for each in commands]
        elif isinstance(value, Mapping) and isinstance(merged[key], dict):
            merged[key].update(value)
        elif value is not None:
            merged[key] = value
    if merged.get("ray") is False:
        merged["ray"] = None
    try:
        changed = msgspec.convert(merged, Settings)
    except msgspec.ValidationError as error:
        problem, place = problem_and_place(error)
        hint = " Use read, write or shell." if place == "permissions" else ""
        raise BadInput("BAD_SETTING", f"{where}: bad value for `{place}`: {problem}.{hint}") from None
    changed = replace(changed, notify=tuple(dict.fromkeys(url.strip() for url in changed.notify)))
    if not all(map(_is_web_url, changed.notify)):
        problem = "each must be a URL that begins with http:// or https://, with a host and no spaces"
        raise BadInput("BAD_SETTING", f"{where}: bad value for `notify`: {problem}.")
    if changed.slots is None:
        return changed
    # Store the size only in `capacity`, so that a later override can use either setting.
    capacity = changed.capacity
    limit = changed.slots + capacity.recovery_reserve + capacity.interactive_reserve
    return replace(changed, slots=None, capacity=replace(capacity, host_activation_limit=limit))


_NEEDS_A_SHELL = re.compile(r"[][|&;<>(){}$`*?~#!\n]|^(\w+=|(cd|exit|exec|command|source|\.)(\s|$))")


def _argv_of(command: object, where: str) -> object:
    """A check's words. A command line with more than words and quotes is left to `sh`."""
    problem = f"{where}: bad value for `checks`"
    if isinstance(command, str):
        line = command.strip()
        try:
            command = ["sh", "-c", line] if _NEEDS_A_SHELL.search(line) else shlex.split(line)
        except ValueError as error:
            raise BadInput("BAD_SETTING", f"{problem}: {line!r}: {error}.") from None
    if isinstance(command, list | tuple):
        words = [*map(str, cast("list[object]", command))]
        if not words or not words[0].strip() or words[0].startswith("-") or "\0" in "".join(words):
            example = '"pytest -q" or ["pytest", "-q"]'
            raise BadInput("BAD_SETTING", f"{problem}: each must be a whole command, such as {example}.")
    return cast("object", command)


def _is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return whole and url.isprintable() and " " not in url


def _refuse_unknown(value: object, shape: types.Type, prefix: str, where: str) -> None:
    if isinstance(shape, types.VarTupleType) and isinstance(value, list | tuple):
        for item in cast("list[object]", value):
            _refuse_unknown(item, shape.item_type, prefix, where)
    if not isinstance(value, Mapping):
        return
    for key, inner in cast("Mapping[str, object]", value).items():
        if isinstance(shape, types.StructType):
            known = {each.name: each.type for each in shape.fields}
        elif isinstance(shape, types.DictType):
            keys = shape.key_type.values if isinstance(shape.key_type, types.LiteralType) else (key,)
            known = dict.fromkeys(map(str, keys), shape.value_type)
        else:
            return
        if key not in known:
            hint = suggest(str(key), known) or f" Known: {', '.join(known)}."
            raise BadInput("UNKNOWN_SETTING", f"{where}: unknown setting '{prefix}{key}'.{hint}")
        _refuse_unknown(inner, known[key], f"{prefix}{key}.", where)
