"""The arguments of the team's tools. A struct gives the schema, and its docstring what a model reads."""

from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct, field

from ....protocol.base import Json
from ....protocol.teams.plans import Outcome, Requirement
from ..state.notifications import PAGE_CHARS

Id: TypeAlias = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\s\x00-\x1f][^\x00-\x1f]*$")]
Line: TypeAlias = Annotated[str, Meta(pattern=r"\S", max_length=4096)]
Text: TypeAlias = Annotated[str, Meta(pattern=r"\S", max_length=200_000)]
Note: TypeAlias = Annotated[str, Meta(max_length=200_000)]
Lines: TypeAlias = Annotated[tuple[Line, ...], Meta(max_length=200)]
Ids: TypeAlias = Annotated[tuple[Id, ...], Meta(min_length=1, max_length=1000)]
Count: TypeAlias = Annotated[int, Meta(ge=1, le=2**31)]
Number: TypeAlias = Annotated[int, Meta(ge=0, le=2**31)]
Argv: TypeAlias = Annotated[
    tuple[Annotated[str, Meta(max_length=32_000)], ...],
    Meta(max_length=200, description="The words after the command. No shell reads them."),
]


class Arguments(Struct, frozen=True):
    verbatim: ClassVar[tuple[str, ...]] = ()
    """Fields that are never repaired: permission is asked for them as they were sent."""


class DefineArgs(Arguments, frozen=True):
    """Restate the team's goal, which new members are shown. Gives the goal and the roster."""

    goal: Text | None = None


class MemberCreateArgs(Arguments, frozen=True):
    """Add a member: a lasting owner of one area. It does nothing until you assign it a mission."""

    name: Annotated[str, Meta(min_length=1, max_length=64, pattern=r"^\w[\w .-]*$")]
    description: Annotated[Text, Meta(description="Its responsibility.")]
    write_scopes: Annotated[
        Lines | None, Meta(description="The only files and folders that it and its leaves may change.")
    ] = None


class BudgetSpec(Struct, frozen=True):
    max_concurrent_leaves: Count | None = None
    max_attempts: Count | None = None


class MissionAssignArgs(Arguments, frozen=True):
    """Give a member a mission, and wake it. It plans the work; a mission alone starts nothing."""

    member: Id
    title: Line
    goal: Annotated[Text, Meta(description="All that the member needs: it has not seen your conversation.")]
    boundaries: Annotated[Lines, Meta(description="What it must leave alone.")] = ()
    inputs: Lines = ()
    acceptance: Annotated[Lines, Meta(description="What must be true at the end.")] = ()
    budget: BudgetSpec = BudgetSpec()
    mission_id: Annotated[Id | None, Meta(description="Assigning the same id again changes nothing.")] = None


class MissionCancelArgs(Arguments, frozen=True):
    """Give up a mission and all its unfinished work. The team's outcome is then `partial`."""

    mission_id: Id
    reason: Line


class MemberStopArgs(Arguments, frozen=True):
    """Stop a member and its leaves. Only a person can resume it; cancel its missions to reassign them."""

    name: Id
    reason: Line = "No reason was given."


class MemberPauseArgs(Arguments, frozen=True):
    """Hold a member's next turns and its leaves' starts."""

    name: Id


class MemberResumeArgs(Arguments, frozen=True):
    """Lift a member's pause, or bring back one that is stopped or has failed."""

    name: Id


class FinishArgs(Arguments, frozen=True):
    """End the team. Refused while any work is unfinished or stale, or a mission has no plan."""

    summary: Annotated[Text, Meta(description="The result, for the user. Claim only what checks showed.")]


class DependencySpec(Struct, frozen=True):
    work_id: Id
    version: Annotated[Count | None, Meta(description="Required: the least artifact version, usually 1.")] = (
        None
    )
    requires: Annotated[
        Requirement, Meta(description="Wait until it is produced (published-interface), or accepted.")
    ] = "verified-result"


class CheckSpec(Struct, frozen=True):
    check_id: Id
    command: Annotated[Line, Meta(description="The program alone, such as `pytest`.")]
    acceptance_indexes: Annotated[
        tuple[Number, ...], Meta(max_length=200, description="The criteria that it proves, counted from 0.")
    ]
    argv: Argv = ()


class DeliverableSpec(Struct, frozen=True):
    title: Line
    deliverable: Annotated[Text, Meta(description="What is to exist, in full: a leaf sees nothing else.")]
    outputs: Annotated[
        Lines, Meta(min_length=1, description="The files or folders that it makes or changes.")
    ]
    acceptance: Annotated[Lines, Meta(min_length=1, description="Criteria. Each needs a check.")]
    work_id: Annotated[Id | None, Meta(description="A new id, or that of a work to revise.")] = None
    checks: Annotated[tuple[CheckSpec, ...], Meta(max_length=20)] = ()
    execution: Annotated[
        Literal["delegate", "self", "workflow"],
        Meta(description="By a leaf, by you, or by a saved workflow."),
    ] = "delegate"
    inputs: Annotated[Lines, Meta(description="Files to read. Another work's need a dependency.")] = ()
    write_scopes: Annotated[Lines, Meta(description="What it may change besides its outputs.")] = ()
    dependencies: Annotated[tuple[DependencySpec, ...], Meta(max_length=200)] = ()
    part_of: Annotated[Line | None, Meta(description="Names a whole whose parts run side by side.")] = None
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31, description="The highest starts first.")] = 0
    max_attempts: Count = 6
    brief: Annotated[Note | None, Meta(description="Further context for the leaf.")] = None
    workflow: Id | None = None
    # Some providers refuse an argument with no type, or an object with no properties. A value works too.
    args: Annotated[Json, Meta(description="As JSON text.", extra_json_schema={"type": "string"})] = None


class PlanSubmitArgs(Arguments, frozen=True):
    """Create or revise a mission's works. Those left out stay as they are. The revision is 0 at first."""

    mission_id: Id
    expected_plan_revision: Annotated[Number, Meta(description="The mission's revision now: 0 at first.")]
    deliverables: Annotated[tuple[DeliverableSpec, ...], Meta(min_length=1, max_length=60)]


class DispatchAuthorizeArgs(Arguments, frozen=True):
    """Let works start. Each does so by itself, once its dependencies are met."""

    plan_revision: Annotated[Number, Meta(description="As team_plan_submit gave it.")]
    work_ids: Ids


class PlanCancelArgs(Arguments, frozen=True):
    """Withdraw your authorisation and cancel works that have not started. A running attempt finishes, and is
    not retried."""

    work_ids: Ids
    reason: Line


class WorkContinueArgs(Arguments, frozen=True):
    """Answer a work's leaf, or after a rejection tell it what to repair."""

    work_id: Id
    message: Text


class SubagentStartArgs(Arguments, frozen=True):
    """Learn why an authorised work has not started, or get its running attempt. It starts without this."""

    work_id: Id
    plan_revision: Number | None = None
    brief: Annotated[Note | None, Meta(description="Replaces the brief, if the work has not started.")] = None


class ExecCheckArgs(Arguments, frozen=True):
    """Run one of a work's declared checks and record it as evidence. Gives a run_id for team_work_verify."""

    verbatim = ("command", "argv")

    work_id: Id | None = None
    check_id: Annotated[Id | None, Meta(description="As planned. With it, no command is needed.")] = None
    command: Line | None = None
    argv: Argv = ()
    cwd: Line | None = None
    artifacts: Annotated[Lines | None, Meta(description="Files to hash; by default, the outputs.")] = None
    scope: Literal["offline", "batch", "live"] = "offline"
    timeout_ms: Count | None = None
    force_reason: Annotated[Line | None, Meta(description="Why a failed check may pass unchanged.")] = None


class WorkVerifyArgs(Arguments, frozen=True):
    """Accept produced work on passing runs that cover every criterion, or reject it with a note."""

    work_id: Id
    outcome: Literal["accepted", "rejected"]
    run_ids: Annotated[tuple[Id, ...], Meta(max_length=200)] = ()
    note: Note | None = None


class MaterializeArgs(Arguments, frozen=True):
    """Copy, hash or verify a file without reading it. A copy must land in the work's outputs or scopes."""

    work_id: Id
    op: Literal["copy", "hash", "verify"]
    source: Line = field(name="from")
    to: Line | None = None
    overwrite: bool = False
    expect_sha256: Line | None = None


class InterruptArgs(Arguments, frozen=True):
    """Stop something. turn: a work's leaf waits to be continued (with no work_id, your own turn ends).
    attempt: the work starts afresh. work: it is cancelled. Lead only: members stops every member's and leaf's
    turn; team ends the team."""

    scope: Literal["turn", "attempt", "work", "members", "team"]
    work_id: Id | None = None
    member: Annotated[Id | None, Meta(description="Lead only: the member whose turn stops.")] = None


class ArtifactSpec(Struct, frozen=True):
    path: Line
    version: Count = 1


class WorkReportArgs(Arguments, frozen=True):
    """Hand in work. `produced` needs its artifacts, and is a claim that the owner then verifies."""

    outcome: Outcome
    artifacts: Annotated[tuple[ArtifactSpec, ...], Meta(max_length=1000)] = ()
    summary: Note = ""
    unresolved: Annotated[Lines, Meta(description="What is missing or doubtful.")] = ()
    code: Annotated[Id | None, Meta(description="For `failed`: the cause, such as MISSING_INPUT.")] = None
    work_id: Annotated[Id | None, Meta(description="Only for a member's own `self` work.")] = None


class AskOwnerArgs(Arguments, frozen=True):
    """Ask your owner a question, which ends your turn until it answers; or send it a report and go on."""

    question: Text | None = None
    report: Text | None = None
    needs_input: Annotated[bool | None, Meta(description="By default, true for a question.")] = None
    work_id: Id | None = None


class MemberInboxArgs(Arguments, frozen=True):
    """Read messages that came during this turn. Never poll: end your turn, and the next wakes you."""

    limit: Annotated[int, Meta(ge=1, le=50)] = 20


class SendMessageArgs(Arguments, frozen=True):
    """Send a message to a member, or to `lead`, and wake it."""

    target: Id
    text: Text


class ContextQueryArgs(Arguments, frozen=True):
    """Page through your works, newest first; or with work_id, read one, with its summary in pages."""

    work_id: Id | None = None
    cursor: Number = 0
    limit: Annotated[int, Meta(ge=1, le=50)] = 10
    budget_chars: Annotated[int, Meta(ge=200, le=50_000)] = PAGE_CHARS


class WorkflowsArgs(Arguments, frozen=True):
    """List the saved workflows that a work can be handed to. With a name, show that one's args."""

    name: Id | None = None


class UsageArgs(Arguments, frozen=True):
    """The team's tokens and estimated cost. What is unknown is null, never 0."""

    op: Literal["summary", "records", "pricing"] = "summary"


class FindingsArgs(Arguments, frozen=True):
    """What is verified, invalidated, rejected, unfinished or in progress. Accepted files are hashed again."""


class ErrorFingerprintsArgs(Arguments, frozen=True):
    """The failures so far, each with what to change before trying again."""


class SnapshotArgs(Arguments, frozen=True):
    """The team's members, missions and works, with what each waits for."""


class BriefingArgs(Arguments, frozen=True):
    """The compact state that precedes a model's step."""
