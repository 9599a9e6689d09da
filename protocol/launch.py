"""`Launch`: the request that started a run. It is stored with the run, for rerun and resume."""

import uuid
from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import UNSET, field
from msgspec.structs import asdict, replace

from .base import Data, Json, Permission
from .catalog import Execution, Shelf
from .errors import BadInput, suggest
from .evidence import CheckOutcome
from .scripts import Source
from .settings import REHEARSAL, Settings, Tier, WebSettings, with_settings
from .tasks import CHECKOUT, Amount, EarlierUse, RecordedFiles

Origin: TypeAlias = Literal[Shelf, "file", "inline", "run-snapshot", "team"]


class Options(Data, frozen=True):
    """The settings that belong to a run rather than to its host."""

    permissions: Permission
    allow: tuple[str, ...]
    max_agents: int
    model: str | None
    default_agent: str | None
    tiers: dict[Tier, str]
    aliases: dict[str, Tier]
    max_tokens: int | None = None
    max_cost: float | None = None
    max_members: int | None = None
    untrusted: bool = False
    batch: bool = False
    web: bool = False
    """The setting `web.enabled`. The rest of that table belongs to the host."""
    notify: tuple[str, ...] = ()
    checks: tuple[tuple[str, ...], ...] = ()
    isolated: bool = False

    @property
    def rehearsal(self) -> bool:
        return self.model == REHEARSAL


TEAM_OPTIONS = ("checks", "isolated")
"""The options that a workflow refuses, and does not take from the settings."""


def options_of(settings: Settings) -> Options:
    same = {name: getattr(settings, name) for name in Options.__struct_fields__ if name != "web"}
    return Options(**same, web=settings.web.enabled)


def with_options(options: Options, changes: Mapping[str, object]) -> Options:
    known = Options.__struct_fields__
    for key in changes.keys() - set(known):
        hint = suggest(key, known) or f" It takes {', '.join(known)}."
        raise BadInput("UNKNOWN_SETTING", f"A run has no option '{key}'.{hint}")
    if changes.get("untrusted") and not options.untrusted:
        # These may have come from the project's own settings file, which is now untrusted.
        options = replace(options, permissions="read", allow=(), web=False, notify=(), checks=())
    before = replace(Settings(**asdict(options)), web=WebSettings(options.web))
    after = with_settings(before, changes, "The run's options")
    if after.web != WebSettings(after.web.enabled):
        raise BadInput(
            "BAD_SETTING", "A run's `web` is true or false. Give the rest to Runtime, or under [web]."
        )
    return options_of(after)


def new_run_id() -> str:
    return f"run-{uuid.uuid4()}"


class Cast(Data, frozen=True):
    """The agent for each role of a team: an agent's name, an agent type, a tier or a model."""

    lead: str | None = None
    member: str | None = None
    leaf: str | None = None


class Fork(Data, frozen=True):
    """What a fork takes from its original."""

    run_id: str
    script_run_id: str
    """The id that the original's script saw."""
    streams: tuple[tuple[str, int], ...]
    """The runs whose results it reuses, oldest first, each with how many of its events count."""
    before: str | None = None
    """The name of the task that it was rewound to."""
    files: dict[str, RecordedFiles] = field(default_factory=dict[str, RecordedFiles])
    """By folder, what its worktrees start with."""
    head: str = "HEAD"
    """The commit for its other worktrees."""
    replies: tuple[str, int] | None = None
    """Like an item of `streams`, for the checks and file reads that it reuses."""
    checkout_span: tuple[str, str] | None = None
    """The first and last tree of the user's checkout in the original, if it was rewound between them."""
    editors: dict[str, str] = field(default_factory=dict[str, str])
    """By name, the id of the last task whose edits are in the shared files that it starts with."""
    outside_edits: tuple[tuple[str, str], ...] = ()
    """The trees before and after each change in `checkout_span` that the original's steps did not make."""


class RunOwner(Data, frozen=True):
    """The team that a run belongs to, and the attempt that it makes for that team."""

    team_id: str
    work_id: str
    attempt_id: str
    write_scopes: tuple[str, ...]
    """The only paths that its tasks may change, relative to the workspace. The team holds their locks."""
    first_team_id: str = ""
    """The first of the team's linked runs, which names an isolated team's worktree."""


class Launch(Data, frozen=True):
    run_id: str
    source: Source
    origin: Origin
    workspace: str
    options: Options
    args: Json = UNSET
    catalog_name: str | None = None
    """The catalog name that started the run. None if it was started by path or source."""
    source_run_id: str | None = None
    """The run that this one is a rerun of."""
    key: str | None = None
    """Idempotency key: starting with the same key again returns this run."""
    functions: tuple[str, ...] = ()
    """The host's function agents that the script names, which a resuming host must have too."""
    tools: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    """The names of the host's own tools and of its MCP servers, which a dry run needs."""
    generated: bool = False
    """Whether a model wrote or started the run."""
    needs_approval: bool = False
    approvals_by: Literal["approver", "person"] | None = None
    """Who approves the run, and tool calls beyond its permissions. If None, both are refused."""
    ancestors: tuple[str, ...] = ()
    """The runs that this one resumes, oldest first."""
    redo: tuple[str, ...] = ()
    """The names or ids of tasks whose earlier results it does not reuse."""
    carried: Amount = Amount()
    """The tokens and cost that its ancestors used, which count against its limits too."""
    cast: Cast | None = None
    """Set for a team, whose `source.text` is its goal."""
    deny: tuple[str, ...] = ()
    """The `permissions.deny` rules, read again each time the run starts or resumes."""
    base: str | None = None
    """For a review: the commit whose settings, agent definitions and instructions it follows."""
    moves: tuple[tuple[str, str], ...] = ()
    """Pairs of old and new path, if its workspace or data root has been moved."""
    check_outcome: CheckOutcome = "silent"
    """How its checks end, if it is a rehearsal."""
    task_controls: bool = False
    """Feature flag: `agent()` takes `timeoutMs`, `retries`, `maxTurns`, `system`, `temperature`, `seed`,
    `batch` and `images`, and an agent file takes `maxTurns` and `permissionMode`. Runs stored before these
    existed resume without them."""
    earlier: EarlierUse | None = None
    """What its ancestors used, as it is shown."""
    plugin: str | None = None
    """The name of the plugin that its script lies in."""
    later_tools: bool = False
    """Feature flag: a task's list of tools may hold the standard ones that came after the first six. Such
    lists are part of cache keys, so runs stored before then resume without them, and without plugins and
    `Bash(pattern)`."""
    only: tuple[str, ...] = ()
    """The patterns of `--only`. The earlier tasks that they select are in `redo`."""
    fork: Fork | None = None
    """Set for a fork, and for the runs that resume it."""
    owner: RunOwner | None = None
    """Set if a team started it, for one of its works."""

    @property
    def first_run_id(self) -> str:
        """The first of its linked runs, which names the folders that they share."""
        return self.ancestors[0] if self.ancestors else self.run_id

    @property
    def script_run_id(self) -> str:
        """The id that the script sees. Scripts put it in prompts, so linked runs and forks keep it."""
        return self.fork.script_run_id if self.fork else self.first_run_id

    @property
    def has_own_checkout(self) -> bool:
        """Whether it has a worktree in place of the user's checkout, as some forks and teams do."""
        if self.options.isolated:
            return not self.options.rehearsal
        return self.fork is not None and CHECKOUT in self.fork.files

    @property
    def execution(self) -> Execution:
        if self.source.form == "python":
            return "trusted-local"
        return "trusted-package" if self.origin in ("built-in", "pattern") else "capability-generated"
