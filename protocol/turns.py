"""The messages between a Child and its agent. All are serialisable, so the agent could be anywhere."""

from typing import Literal, TypeAlias

from msgspec import UNSET, Raw
from msgspec.structs import replace

from .abilities.lack import Lack
from .base import Data, Json, Message, Permission
from .settings import Commands, Secrets, WebSettings
from .tasks import Amount, Price, Setup, TaskImage, Usage


class WorktreeView(Data, frozen=True):
    """How a worktree stands in for the user's checkout. All paths are real ones."""

    path: str
    """The top of the worktree."""
    checkout: str
    """The top of the checkout. An agent may name the worktree's files by their paths there."""
    branch: str
    borrowed: tuple[str, ...] = ()
    """The checkout's dependency folders, from its top, that can be read as if they were in the worktree."""
    env: tuple[tuple[str, str], ...] = ()
    """Variables for every command there."""


class Skill(Data, frozen=True):
    """What is known of a skill before it is loaded. Paths are real ones, on the host."""

    name: str
    """`plugin:name` for a plugin's."""
    description: str
    """Empty if models are not told of it."""
    file: str
    folder: str | None = None
    """Where the files beside it are. A command, which is a skill in one file, has none."""
    alias: str | None = None
    """Its folder's name, if that differs from the name that it gives itself."""
    plugin_root: str | None = None
    refusal: str | None = None
    """Why no agent may load it, if so."""
    outside_scripts: bool = False
    """It has programs beside it, which are not among the workspace's files."""


class BaseCommit(Data, frozen=True):
    """The commit from which a review takes the project's instructions."""

    revision: str
    ignored: tuple[str, ...] = ()
    """The user's own untracked files and folders, from the checkout's top. They count as part of it."""


class InstructionFile(Data, frozen=True):
    name: str
    """Its path in the workspace, with links followed."""
    text: str
    folder: str = ""
    """It applies to the files beneath this folder."""
    paths: tuple[str, ...] = ()
    """If there are any, only to those that match one of these patterns, from `folder`."""


class FolderInstructions(Data, frozen=True):
    files: tuple[InstructionFile, ...] = ()
    warnings: tuple[str, ...] = ()


class Access(Data, frozen=True):
    """What a child's tools may touch."""

    workspace: str
    permissions: Permission
    allow: tuple[str, ...] = ()
    """Patterns of commands that may run below the `shell` level."""
    attended: bool = False
    """Whether somebody can approve a call that exceeds these permissions."""
    write_scopes: tuple[str, ...] | None = None
    """If set, the only paths under the workspace that may be changed."""
    outputs: str | None = None
    """The task's own folder for tool output that is too long to show. See `sandbox.outputs`."""
    commands: Commands = Commands()
    worktree: WorktreeView | None = None
    """Set if `workspace` is in a worktree."""
    secrets: Secrets | None = None
    """None turns off the protection of secret files."""
    deny: tuple[str, ...] = ()
    """The project's `permissions.deny` rules as written, such as `Read(./.env)` or `Bash(curl:*)`."""
    servers: tuple[str, ...] | None = None
    """If set, the only MCP servers that may be used."""
    base: BaseCommit | None = None
    """If set, the project's instructions come from there, and not from the workspace."""
    data_root: str = ""
    """The host's data root. Tools may not enter it, even if it lies inside the workspace."""
    skills: tuple[Skill, ...] = ()
    readable: tuple[str, ...] = ()
    """The real paths of folders that may be read although they are not the workspace's."""
    web: WebSettings = WebSettings()
    checks: tuple[tuple[str, ...], ...] = ()
    """The user's checks of a team. The host may run exactly these as a work's checks too."""
    binds_script: bool = False
    """Set if a model chose the script and its args, and no person saw them."""

    def for_script(self) -> "Access":
        """Secret files and deny rules bind agents, but not a script's own reads and declared checks."""
        return self if self.binds_script else replace(self, secrets=None, deny=())


class Checkpoint(Data, frozen=True):
    """How far the calls of a model's last response have come. Stored around a wait for approval."""

    results: Raw
    """The JSON of a pydantic-ai `ModelRequest` with the results of the calls that are over, in order."""
    waiting: bool
    """The next call waits for approval, so neither it nor any later one has begun."""
    resume: bool = False
    """Only a lost host or the run's end cut the wait short, so it goes on. Set when the run is resumed."""
    withdrawn: bool = False
    """Its question ended unanswered with an earlier run, so this run's permissions may grant the call."""


class AskedCall(Data, frozen=True):
    """A tool call that was put up for approval, and has not begun."""

    tool: str
    arguments: Json


class Entry(Data, frozen=True):
    """One message of a conversation. The task's prompt is not one: the `agent-started` event holds that."""

    message: Raw
    """The JSON of one pydantic-ai `ModelMessage`."""
    steers: int = 0
    """How many `send` messages this entry carries."""
    repair: bool = False
    """Part of a format repair, which is a short conversation of its own."""
    checkpoint: Checkpoint | None = None
    """If set, `message` is empty, and no model is sent it."""
    asked: tuple[AskedCall, ...] = ()
    """For a wait that was stored with no checkpoint, what its questions tell. Set on a resume, not stored."""
    collected: bool = False
    """A response from a batch. While it is the conversation's last entry, none of its calls has begun."""
    instructions: tuple[str, ...] = ()
    """The names of the project's instruction files that its first user message gives."""


class LentTool(Data, frozen=True):
    """A tool that the child's owner carries out. A call is a `ToolCalled`, answered by a `ToolResult`."""

    name: str
    description: str
    parameters: Json
    offered: bool = True
    """If not, no model is told of it, but a call is passed on: the owner says why it refuses."""
    runs_command: bool = False
    """Its `command` and `argv` are run, so a call needs the `shell` level, a pattern or an approval."""
    shows_usage: bool = False
    """Each request changes its result, so a new result is no sign of progress."""
    on_demand: bool = False
    """A model's requests only name it. It is described by `find_tools`, and called through `use_tool`."""
    rare: tuple[str, ...] = ()
    """Arguments, at any depth, that only `find_tools` describes, if some lent tool is `on_demand`."""
    command_from: str | None = None
    """The tool that is given each call first, and answers with its `arguments` in full, command included."""


class BatchRequest(Data, frozen=True):
    """A model request that is encoded for a batch. Its body is in a file, so that it takes no memory."""

    model: str
    group: str
    """Only requests with the same model and group can share a batch."""
    path: str
    share: float
    """How much it takes of the largest batch, by count or by bytes, from 0 to 1."""
    most: Amount
    """What it can use at worst, at batch prices."""
    input: Amount
    """The part of `most` that is not its response."""
    prefixes: tuple[str, ...] = ()
    """Digests of the text that it may share with others through the prompt cache, shortest first."""
    warming: Amount = Amount()
    """What warming one of them can use at worst."""
    repair: bool = False
    enforces_schema: bool = False


class Unanswered(Data, frozen=True):
    """Why a request in a batch got no response."""

    outcome: Literal["errored", "expired", "canceled", "unreadable", "rejected"]
    """An "unreadable" one is billed. With "rejected", the provider refused the whole batch."""
    detail: str = ""
    """The provider's result for the request; or, if it is "rejected", the error."""
    times: int = 1
    """How many batches in a row have left the task without a response."""
    enforced_schema: bool = True
    """Whether the request may have asked the provider to enforce a schema. A resume does not know."""
    billed: "Said | None" = None
    """For an "unreadable" one: its usage and price, as far as they can be read."""


Role: TypeAlias = Literal["lead", "member", "leaf"]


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
    limited: bool = False
    """The run has a limit on tokens or cost, so every response must have a cap."""
    role: Role | None = None
    """Set in a team, where one conversation has many turns, each begun by a `Steer` message."""
    lent: tuple[LentTool, ...] = ()
    briefing: str | None = None
    """A lent tool to call before each model step. Its `output`, if any, joins the conversation."""
    shared_prefixes: tuple[int, ...] = ()
    """Offsets in `prompt` up to which other tasks send the same text. 0 stands for the system prompt."""
    unanswered: Unanswered | None = None
    """Set if the request that the conversation has come to was in a batch, and got no response."""
    images: tuple[TaskImage, ...] = ()


# To the agent.


class Steer(Message, frozen=True):
    content: str


class Recorded(Message, frozen=True):
    """The oldest unconfirmed `Said` of this turn is durable."""


class Cancel(Message, frozen=True):
    """End the turn as soon as its request is closed and its commands are gone.

    A function may still call lent tools, until a second `Cancel` says that nobody is left to answer.
    """


class ToolApproval(Message, frozen=True):
    """Answers a `ToolWanted`."""

    request: int
    approved: bool


class Proceed(Message, frozen=True):
    """Answers a `RequestWanted`. It may never come: the turn is then cancelled."""


class ToolResult(Message, frozen=True):
    """Answers a `ToolCalled`. `result` has `ok`, and `code`, `message` and `hint` if it is not."""

    request: int
    result: dict[str, Json]
    ends_turn: bool = False
    """A model makes no further request in this turn."""


Instruction: TypeAlias = Steer | Recorded | ToolApproval | ToolResult | Proceed | Cancel


# From the agent.

Unpriced: TypeAlias = Literal[
    "NO_USAGE", "PROVIDER_MODEL_UNPRICED", "CACHE_PRICE_UNKNOWN", "SEARCH_PRICE_UNKNOWN"
]


class Said(Message, frozen=True):
    """A message was added to the conversation. The agent continues only once it is `Recorded`."""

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
    unpriced: Unpriced | None = None
    """Why a response has no `price`."""


class ToolWanted(Message, frozen=True):
    """A tool call goes beyond the run's permissions, and waits for a `ToolApproval`."""

    request: int
    tool: str
    arguments: dict[str, Json]
    detail: str
    """The path or command."""
    rule: str | None = None
    """Why a deny rule forbids it, if one does."""


class ToolCalled(Message, frozen=True):
    """A call of a lent tool."""

    request: int
    tool: str
    arguments: dict[str, Json]


class Busy(Message, frozen=True):
    """A child in a team has used a tool of its own. Reported at most once a second."""


class MayHaveWritten(Message, frozen=True):
    """A tool that can change files is about to run, for the first time in this turn."""


class ToolDenied(Message, frozen=True):
    """A tool call went beyond the run's permissions."""

    tool: str
    needs: Permission
    detail: str
    """The path or command."""
    rule: str | None = None
    """Why a deny rule forbids it, if one does."""


class Lacked(Message, frozen=True):
    """A call needed a tool, the network or a credential that the task does not have."""

    lack: Lack
    detail: str
    """The call or command."""


class ToolRan(Message, frozen=True):
    """A tool call succeeded. Reported only for a task with a verification, which needs to know."""

    tool: str
    mutates: bool
    path: str | None = None


class RequestWanted(Message, frozen=True):
    """Asks to reserve budget before each model request. A `Said` or `RequestDropped` releases it."""

    most: Amount
    """What it can use at worst."""
    likely: Amount


MaybePaid: TypeAlias = bool | Literal["in full"]
"""Whether a dropped request may be billed.

False: the provider never began it. True: we cancelled it. "in full": it broke, and may have been finished.
"""


class RequestDropped(Message, frozen=True):
    """An attempt gave no response."""

    maybe_paid: MaybePaid


class OutOfQuota(Message, frozen=True):
    """The provider takes no more requests, so the run pauses. The agent's next request is held."""

    reason: str
    cause: Literal["quota", "outage"] = "quota"


class Waiting(Message, frozen=True):
    """The agent waits for its provider's limit or back-off; or, with None, no longer does."""

    reason: str | None
    warming: bool = False
    """It waits for a warm prompt cache, which is routine."""


class Remarked(Message, frozen=True):
    """A warning for the run's summary, which shows it once."""

    warning: str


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
    resumable: bool = False
    """Whether a provider's error ended it, so that a linked run can continue its conversation."""


class Cancelled(Message, frozen=True):
    """The turn ended because of `Cancel`."""


class Deferred(Message, frozen=True):
    """The next request goes in a batch. A new turn goes on from its response."""

    request: BatchRequest


TurnEnd: TypeAlias = Answered | Failed | Cancelled | Deferred
Progress: TypeAlias = (
    Said
    | ToolWanted
    | ToolCalled
    | Busy
    | ToolDenied
    | Lacked
    | ToolRan
    | MayHaveWritten
    | RequestWanted
    | RequestDropped
    | OutOfQuota
    | Waiting
    | Remarked
)
Report: TypeAlias = Progress | TurnEnd
