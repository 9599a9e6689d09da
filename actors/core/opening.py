"""The first events of a run or a team, whether it is new or resumes after an interruption."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...protocol import events
from ...protocol.events import StoredEvent
from ...protocol.fold import fold
from ...protocol.launch import Launch
from ...protocol.settings import Settings
from ...protocol.tasks import Setup
from ...protocol.teams.events import TeamEventData
from ...protocol.turns import Access, BaseCommit, Role
from ..routing.route import Roster
from .endings import close_children
from .memo import Memo
from .outbox import Outbox
from .replay import Replay


@dataclass(frozen=True)
class Opening:
    """Everything that the decisions of a run or a team start from."""

    launch: Launch
    roster: Roster
    warnings: tuple[str, ...] = ()
    memo: Memo = field(default_factory=Memo)
    replay: Replay | None = None
    """Set to go on with an interrupted run under its own id."""
    lift_pause: bool = True
    approved: bool = False
    """Whoever starts it approves it, if it needs that."""
    roles: Mapping[Role, Setup] = field(default_factory=dict[Role, Setup])
    """For a team, the set-up of the agents in each role."""
    inherited: tuple[TeamEventData, ...] = ()
    """The events of an ended team that this one takes over."""
    settings: Settings | None = None
    """In place of the host's, as a review or an untrusted run takes less from the project's files."""
    base: BaseCommit | None = None
    """Set for a review."""
    stop: str | None = None
    """If set, the run only stops, for this reason. It needs an actor to cancel and collect its batches."""
    records_files: bool = False
    """Whether the workspace is in git, where the run can record the files that it changes."""
    replies: Mapping[int, Sequence[events.Replied]] = field(
        default_factory=dict[int, Sequence[events.Replied]]
    )
    """For a rewound fork: by their calls' checksums, the replies that its original had got by then."""
    workflows: tuple[events.WorkflowUsed, ...] = ()
    """For a team that goes on, what its open runs have used. Their streams may be ahead of its own."""


def access_of(opening: Opening, settings: Settings, root: str) -> Access:
    launch, settings = opening.launch, opening.settings or settings
    options, attended = launch.options, launch.approvals_by is not None
    # An approved call would change the user's files.
    attended &= not launch.fork or launch.has_own_checkout
    return Access(
        launch.workspace,
        options.permissions,
        options.allow,
        attended=attended,
        data_root=root,
        web=replace(settings.web, enabled=options.web),
        commands=settings.commands,
        secrets=settings.secrets,
        deny=launch.deny,
        servers=launch.servers if opening.settings else None,
        base=opening.base,
        skills=opening.roster.skills,
        readable=opening.roster.readable,
        checks=options.checks,
        write_scopes=launch.owner and launch.owner.write_scopes,
        binds_script=launch.owner is not None,
    )


def open_stream(opening: Opening, now: int) -> Outbox:
    launch = opening.launch
    source, options = launch.source, launch.options
    if opening.replay:
        out = Outbox(opening.replay.state)
        out.now = now
        if not launch.cast:
            close_children(out, "Its host died, and a function cannot go on where it was.", keep_models=True)
        out.record(
            events.RunRecovered(
                launch.run_id, options.permissions, options.max_tokens, options.max_cost, options.batch
            )
        )
        if opening.lift_pause and out.state.status == "paused":
            out.record(events.RunResumed(launch.run_id))
    else:
        fork = None if launch.ancestors else launch.fork
        started = events.RunStarted(
            run_id=launch.run_id,
            workflow=source.name,
            source=launch.origin,
            permissions=options.permissions,
            model=options.model,
            rehearsal=options.rehearsal,
            phases=source.phases,
            redo=launch.redo,
            max_tokens=options.max_tokens,
            max_cost=options.max_cost,
            execution=launch.execution,
            source_run_id=launch.source_run_id,
            resumed_from_run_id=launch.ancestors[-1] if launch.ancestors else None,
            earlier=launch.earlier,
            owner=launch.owner,
            batch=options.batch,
            forked_from_run_id=fork and fork.run_id,
            forked_before=fork and fork.before,
        )
        first = StoredEvent(0, now, started)
        out = Outbox(fold([first]))
        out.records.append(first)
        for folder, files in fork.files.items() if fork else ():
            out.record(events.FilesRecorded(folder, files))
        if opening.memo.paired:
            out.record(opening.memo.paired)
        for batch in opening.memo.batches.values():
            out.record(batch.plan())
            if batch.id:
                out.record(events.BatchCreated(batch.token, batch.id))
    for warning in opening.warnings:
        out.warn(warning)
    return out
