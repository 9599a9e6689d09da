"""A task's configuration and result, and the token usage and cost that go with them."""

from typing import Literal, TypeAlias

from msgspec import UNSET, field

from .base import Data, Json
from .evidence import Verification, VerificationReport

TaskStatus: TypeAlias = Literal["completed", "completed_unverified", "failed", "stopped"]
AgentKind: TypeAlias = Literal["model", "function", "acp", "rehearsal"]
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


class Usage(Data, frozen=True):
    """Tokens that a provider reported. Input excludes what was read from or written to the cache."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    total_tokens: int
    web_searches: int = 0
    """The searches that the provider ran itself, and bills for."""

    @staticmethod
    def of(input: int, output: int, cache_read: int = 0, cache_write: int = 0, searches: int = 0) -> "Usage":
        total = input + output + cache_read + cache_write
        return Usage(input, output, cache_read, cache_write, total, searches)

    @property
    def cache_read_share(self) -> float | None:
        """The share of all input that was read from the prompt cache."""
        return self.cache_read_tokens / input if (input := self.total_tokens - self.output_tokens) else None


def add_usage(total: Usage | None, more: Usage | None) -> Usage | None:
    """Sum what is known. Two unknowns stay unknown."""
    if total is None or more is None:
        return total or more
    return Usage.of(
        total.input_tokens + more.input_tokens,
        total.output_tokens + more.output_tokens,
        total.cache_read_tokens + more.cache_read_tokens,
        total.cache_write_tokens + more.cache_write_tokens,
        total.web_searches + more.web_searches,
    )


class Price(Data, frozen=True):
    """An estimate from published rates, not a bill."""

    amount: float
    currency: str
    cache_savings: float | None = None
    """How much more it would be with no prompt cache. Negative for a write; None if none was used."""


class Spend(Data, frozen=True):
    """Total usage and cost of some model requests. Those with no usage or price are counted, not guessed."""

    requests: int
    usage: Usage | None
    estimate: dict[str, float]
    """By currency, of the requests that have a price."""
    unmeasured_requests: int
    unpriced_requests: int
    cache_savings: dict[str, float] = field(default_factory=dict[str, float])
    """By currency, what reads from the prompt cache saved, less what writes cost extra."""
    batched_requests: int = 0
    """Those of `requests` that went in batches, and are estimated at batch prices."""

    @staticmethod
    def of(usage: Usage | None, price: Price | None, batched: bool = False) -> "Spend":
        estimate = {price.currency: price.amount} if price else {}
        savings = {price.currency: price.cache_savings} if price and price.cache_savings is not None else {}
        return Spend(1, usage, estimate, int(not usage), int(not price), savings, int(batched))

    def __add__(self, more: "Spend") -> "Spend":
        return Spend(
            self.requests + more.requests,
            add_usage(self.usage, more.usage),
            _add_amounts(self.estimate, more.estimate),
            self.unmeasured_requests + more.unmeasured_requests,
            self.unpriced_requests + more.unpriced_requests,
            _add_amounts(self.cache_savings, more.cache_savings),
            self.batched_requests + more.batched_requests,
        )

    @property
    def tokens(self) -> int | None:
        return self.usage.total_tokens if self.usage else None


def _add_amounts(total: dict[str, float], more: dict[str, float]) -> dict[str, float]:
    return total | {unit: total.get(unit, 0) + amount for unit, amount in more.items()}


NO_SPEND = Spend(0, None, {}, 0, 0)


class Amount(Data, frozen=True):
    """Tokens and cost, as counted against a run's limits. The cost is in the `cost_currency`."""

    tokens: int = 0
    cost: float = 0

    def __add__(self, more: "Amount") -> "Amount":
        return Amount(self.tokens + more.tokens, self.cost + more.cost)


class Unreported(Data, frozen=True):
    """Model requests that gave no response, and may have been paid for."""

    requests: int = 0
    """At most this many: a run with no limit records which model tasks are at work, not each request."""
    assumed: Amount = Amount()
    """What counts against the limits for them, and for responses with no usage or price."""

    def __add__(self, more: "Unreported") -> "Unreported":
        return Unreported(self.requests + more.requests, self.assumed + more.assumed)

    def __bool__(self) -> bool:
        return bool(self.requests or self.assumed.tokens or self.assumed.cost)


class EarlierUse(Data, frozen=True):
    """What all the runs that a linked run resumes have used."""

    spend: Spend
    unreported: Unreported


class AgentType(Data, frozen=True):
    """A named way to set up a child: built in, or defined in `.claude/agents/`."""

    name: str
    instructions: str = ""
    tools: tuple[str, ...] | None = None
    denied_tools: tuple[str, ...] = ()
    model: str | None = None
    effort: str | None = None
    read_only: bool = False
    worktree: bool = False
    max_turns: int | None = None
    skills: tuple[str, ...] = ()
    """The skills to preload, as they were written."""
    plugin: str | None = None
    plugin_root: str | None = None
    """The name and folder of the plugin that defines it."""
    preloaded: str = ""
    """Their text, once a run has loaded them."""
    not_preloaded: tuple[str, ...] = ()
    """A warning for each that it could not load."""


class Setup(Data, frozen=True):
    """A child's configuration: everything except its name and prompt. Many tasks share one."""

    kind: AgentKind
    agent: str | None = None
    """The name of the host's function, or of the ACP agent."""
    agent_type: str | None = None
    instructions: str = ""
    model: str | None = None
    """A pydantic-ai name for a model; for a function, whatever the script wrote."""
    effort: str | None = None
    max_tokens: int | None = None
    output_schema: Json = None
    read_only: bool = False
    tools: tuple[str, ...] | None = None
    """The only tools that the child may call; None leaves it all of them."""
    denied_tools: tuple[str, ...] = ()
    """Tools of the host or of MCP servers that it may not call, if `tools` is None."""
    worktree: bool = False
    worktree_name: str | None = None
    """Tasks with the same name share one worktree."""
    write_scopes: tuple[str, ...] | None = None
    """The only files and folders, relative to the workspace, that it may change."""
    verification: Verification | None = None
    timeout_ms: int | None = None
    """Counts working time only, not waits for a slot, a person or a resume."""
    retries: int = 0
    """How many times the task is retried, with a new child, after a failure."""
    max_turns: int | None = None
    temperature: float | None = None
    seed: int | None = None
    batch: bool = False
    """Whether its requests go through the provider's batch API. Only a model's do."""
    preloaded: str = ""
    """The text of its agent type's skills. Like the project's instructions, it is not in the cache key."""
    shell_patterns: tuple[tuple[str, ...], ...] = ()
    """The `Bash(pattern)` entries of the task's `tools`, and of its type's. A command must fit each list."""
    plugin_root: str | None = None
    """The folder for `${CLAUDE_PLUGIN_ROOT}`, if it uses that. Not in the cache key, as updates move it."""


class ShownImage(Data, frozen=True):
    """An image as a model is sent it."""

    about: str
    """The original's format and size, and how this differs, in words."""
    type: str
    width: int
    height: int
    data: bytes

    def caption(self, name: str) -> str:
        return f"[Image {name}: {self.about}]"


class TaskImage(Data, frozen=True):
    """One of a task's `images`."""

    path: str
    """From the workspace."""
    digest: str
    """The SHA-256 of the file when the script asked for the task. It names the stored copy."""
    shown: ShownImage | None = None
    """That copy. It is loaded only for a model's turn."""


class WorktreePath(Data, frozen=True):
    """Where a worktree is, or will be."""

    path: str
    branch: str
    name: str | None = None
    """Set if tasks share it."""
    start: str = "HEAD"
    """The revision that it is made from, if it does not exist."""


class Worktree(Data, frozen=True):
    path: str
    branch: str
    base: str
    """The commit that it was made from."""


CHECKOUT = "checkout"
"""Stands for the user's checkout among a run's folders. It also names a fork's copy of that."""


def folder_of(place: WorktreePath | Worktree | None) -> str:
    """A worktree's name among its run's, which is the same in a fork. None is the checkout."""
    return place.path.rpartition("/")[2] if place else CHECKOUT


class RecordedFiles(Data, frozen=True):
    """The checkout or a worktree at one moment, as ids of git objects."""

    base: str
    tip: str
    """The commit that it was made from, and the one that it is at."""
    tree: str
    start: str
    """The tree that its work is measured against. In the checkout nothing counts as work."""
    left_out: tuple[str, ...] = ()
    """The top-level files and folders whose untracked files were too large."""

    @property
    def has_work(self) -> bool:
        return (self.tree, self.tip) != (self.start, self.base)


class TaskResult(Data, frozen=True):
    task_id: str
    name: str
    status: TaskStatus
    final_text: str
    started_at: int
    ended_at: int
    duration_ms: int
    origin: Literal["executed", "replayed-from-cache"]
    artifacts: tuple[str, ...]
    child_id: str
    structured: Json = UNSET
    error: str | None = None
    stop_reason: str | None = None
    limit_reached: bool = False
    token_usage: int | None = None
    usage: Usage | None = None
    iterations: int | None = None
    provider: str | None = None
    model: str | None = None
    resolved_effort: str | None = None
    verification: VerificationReport | None = None
    verification_warnings: tuple[str, ...] | None = None
    worktree: Worktree | None = None
    """Set if the child changed its worktree, which is then kept."""
    repaired: bool = False
    """Whether `structured` came from a format repair."""
    resumable: bool = False
    """Whether a provider's error ended it, so that a linked run can continue its conversation."""

    @property
    def output(self) -> Json:
        """`structured`, or None. In a Python workflow, an instance of the task's `output_schema` model."""
        return None if self.structured is UNSET else self.structured

    @property
    def succeeded(self) -> bool:
        return self.status in ("completed", "completed_unverified")
