"""A script's source, and the messages between a Run and its running script."""

from typing import Annotated, Literal, TypeAlias

from msgspec import UNSET, Meta, Raw

from .base import Data, Json, Message
from .capsule import Manifest, Wrapper
from .errors import BadInput
from .script_events import ErrorOrigin, EventData, ScriptEvent
from .tasks import TaskResult


class LintFinding(Data, frozen=True):
    """What lint found. Only an error blocks a run. Lines and columns count characters from 1."""

    severity: Literal["error", "warning"]
    code: str
    message: str
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message} [{self.code}]"


class Source(Data, frozen=True):
    """A script that passed lint."""

    name: str
    """`meta.name`, or else the file's stem."""
    file: str
    """How messages name it."""
    text: str
    form: Literal["dialect", "wf", "python", "goal"]
    """With `export const meta`; with `async function run(wf, args)`; trusted Python; or a team's goal."""
    path: str | None = None
    """Absolute, if it came from a file."""
    blanks: tuple[tuple[int, int], ...] = ()
    """Spans of `text` (start, end; in code points) to overwrite with spaces, such as `export`."""
    description: str | None = None
    phases: tuple[str, ...] = ()
    """The titles in `meta.phases`."""
    capsule: Wrapper | None = None
    """What its capsule says of it, if it came in one."""

    @property
    def manifest(self) -> Manifest | None:
        return self.capsule.manifest if self.capsule else None


WOULD_FAIL = "This call will fail if it is reached: "
"""Starts a warning that is shown at once, so that the user can stop the run before paying for it."""


class Mention(Data, frozen=True):
    """A string literal by which a script names something."""

    text: str
    line: int
    column: int
    optional: bool = False
    """Whether the script might finish without it: its use may be skipped, or its error is caught."""


class Inspection(Data, frozen=True):
    source: Source | None
    """None if a finding is an error."""
    findings: tuple[LintFinding, ...]
    starts_agents: bool
    """Whether it names `agent`, `runAgent`, `spawnAgent` or `synthesize` as code."""
    agent_types: tuple[Mention, ...] = ()
    workflows: tuple[Mention, ...] = ()
    """The names and paths that it gives to `workflow()`."""
    tools: tuple[Mention, ...] = ()
    """Where its strings first name each tool that an agent may not have."""

    def runnable(self) -> Source:
        if self.source is None:
            raise BadInput("BAD_SCRIPT", "\n".join(str(f) for f in self.findings if f.severity == "error"))
        return self.source


class Budget(Data, frozen=True):
    """The values of the script's `budget` global, in tokens. They change only with a reply."""

    total: int | None = None
    spent: int = 0
    reserved: int = 0


class Boot(Data, frozen=True):
    source: Source
    run_id: str
    budget: Budget
    cpu_seconds: float
    """The CPU limit for each stretch of the script between two replies."""
    memory_mb: int
    args: Json = UNSET
    stream: str = ""
    """The id of the run that records its replies. `run_id` is the id that the script sees."""
    successors: dict[str, TaskResult] | None = None
    """A hint for a linked run: by task id, the reusable result that is likely to be asked for next."""


class Call(EventData, frozen=True, tag="call"):
    """A request that gets exactly one `Delivery`.

    | op | payload | value |
    |---|---|---|
    | agent | `{prompt, options}` | a `TaskResult` of any status |
    | runAgent | the task | the same |
    | spawnAgent | the task | `{taskId, name}` |
    | wait | `{taskId, timeoutMs?}` | a `TaskResult` |
    | snapshot | `{taskId}` | the task's snapshot |
    | send | `{taskId, content}` | null |
    | stop | `{taskId, reason}` | null |
    | load | `{name}` or `{scriptPath}` | the `Source` of a nested workflow |
    | checkArgs | `{name, schema, args?}` | null, if they fit a nested capsule's `inputSchema` |
    | artifact | `{name, value}` | `{name, path}` |
    | readFile | `{path}` | its text |
    | readRows | a `RowsRequest` | the list of rows |
    | ask | `{question, schema?}` | the answer |
    | check | the argument as given | the evidence |

    The Run checks every payload, so a script's side need not.
    """

    id: int
    """From 1, in call order, over the script and those nested in it."""
    op: str
    payload: Raw
    after: int
    """How many deliveries the script had taken when it made this call."""
    phase: str | None = None
    ignored: tuple[str, ...] = ()
    """Options that the call does not know, and that its payload leaves out."""


class RowsRequest(Data, frozen=True, forbid_unknown_fields=True):
    """The path and options of `readRows`. `header` and `end` are line numbers."""

    path: Annotated[str, Meta(pattern=r"\S")]
    delimiter: Annotated[str, Meta(pattern=r'\A[^"\r\n]\Z')] | None = None
    header: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    columns: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    end: Annotated[int, Meta(ge=1)] | None = None
    encoding: str | None = None
    big_integers: bool = False
    """Whether the script can hold a whole number of any size, as Python can."""


class Fault(Data, frozen=True):
    """An error to throw in the script. `parallel` and `pipeline` swallow it unless it is fatal."""

    code: str
    message: str
    fatal: bool = False


class Delivery(Data, frozen=True):
    call: int
    budget: Budget
    value: Json = None
    fault: Fault | None = None


class Returned(Message, frozen=True):
    value: Json = None


class Threw(Message, frozen=True):
    error: str
    """With the script's file, line and column."""
    origin: ErrorOrigin | None = None


class Step(Message, frozen=True):
    """What the script did until it could only wait, after `Boot`, some deliveries, or an `abort`."""

    delivered: int
    """How many deliveries it has taken in all."""
    outputs: tuple[Call | ScriptEvent, ...] = ()
    ended: Returned | Threw | None = None
    """Set once, when the entry point settles. The script still takes deliveries afterwards."""
    aborted: bool = False
    """This is the step that answers `abort`."""


class ScriptGone(Message, frozen=True):
    """The script's process has ended and been reaped. Always the last report."""

    reason: str | None = None
    """Why, for a person, unless it was `close` that ended it."""
    diverged: bool = False
    """It was given a recorded reply to a call that it did not make this time."""


ScriptReport: TypeAlias = Step | ScriptGone
