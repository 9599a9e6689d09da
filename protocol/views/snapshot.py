"""The snapshot, which is a run as users see it, and the functions that build one from a run's state."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Literal, Protocol

import msgspec

from ..abilities.lack import Lack
from ..base import PERMISSIONS, Data, Json, Permission
from ..catalog import Execution
from ..events import ConfigChange, PauseCause, RunLimit
from ..launch import Origin
from ..older_events import limit_named_in
from ..questions import Question, moment
from ..run_state import TERMINAL, RunState, RunStatus, TaskState, in_flight, open_questions, open_workflows
from ..tasks import Spend, TaskResult, Unreported, Usage
from ..teams.state import TeamState
from ..teams.view import TeamView, team_view
from ..values import clip
from . import next_step as steps
from .batches import AwaitedBatch, awaited_batches, batch_phrases, batch_waits
from .missing import MissingAbility, missing_abilities
from .phases import ItemDetail, ItemStatus, item_detail, item_status, phase_views
from .run_warnings import warnings_of
from .sites import TaskSite, site_of

_BRIEF_LACKS = 3
_BRIEF_CHARS = 300


class Artifact(Data, frozen=True):
    name: str
    path: str


class Item(Data, frozen=True):
    id: str
    title: str
    kind: Literal["phase", "agent", "artifact"]
    status: ItemStatus
    phase: str | None = None
    duration_ms: int | None = None
    token_usage: int | None = None
    error: str | None = None
    """Why it failed or was stopped."""
    replayed: bool = False
    possibly_stale: bool = False
    repaired: bool = False
    """Its data came from a format repair."""
    detail: ItemDetail | None = None
    site: TaskSite | None = None
    kept: bool = False
    """It was reused by name, although its prompt, options or model have changed."""


class Counts(Data, frozen=True):
    """Counts of tasks, or of a team's works. In an ended run, `pending` tasks never started."""

    total: int
    pending: int
    running: int
    completed: int
    failed: int
    cancelled: int
    unverified: int = 0
    """Those of `completed` that did not pass their verification."""
    batched: int = 0
    """Those of `pending` that wait for a batch, and not for a slot."""


class Process(Data, frozen=True):
    counts: Counts
    progress: float
    """The share of the tasks known so far that have ended."""
    items: tuple[Item, ...] | None = None


class Cost(Data, frozen=True):
    wall_clock_duration_ms: int
    agents_started: int
    agents_completed: int
    cache_hits: int
    peak_concurrency: int
    model_requests: int
    token_usage: int | None
    """What providers reported; None if none did."""
    unmeasured_requests: int = 0
    by_model: dict[str, Spend] | None = None
    with_earlier_runs: Spend | None = None
    """For a linked run, the total with the runs that it resumes. The fields above are its own share."""
    unreported: Unreported | None = None
    """In this run and those that it resumes."""
    in_flight: Unreported | None = None
    """What the loss of its host would add to `unreported`."""
    nothing_spent: bool | None = None
    """True if this run itself is known to have spent nothing so far."""


class TeamShare(Data, frozen=True):
    """What a team has spent and asks, apart from the runs that belong to it."""

    by_model: dict[str, Spend]
    open_questions: int


class TaskError(Data, frozen=True):
    task_id: str
    name: str
    status: str
    message: str


class Outcome(Data, frozen=True):
    status: Literal["completed", "partial", "failed", "interrupted"]
    summary: str
    usage: Usage | None
    results: tuple[TaskResult, ...] | None = None
    artifacts: tuple[Artifact, ...] | None = None
    coverage: tuple[str, ...] | None = None
    unresolved: tuple[str, ...] | None = None
    errors: tuple[TaskError, ...] | None = None


class Snapshot(Data, frozen=True):
    """A run's state at one moment. A brief one omits all that grows with the run: results and lists."""

    run_id: str
    workflow: str
    display_name: str
    status: RunStatus
    source: Origin
    execution: Execution
    permissions: Permission
    started_at: int
    total_spawned: int
    active_agents: int
    event_count: int
    process: Process
    cost: Cost
    """So far, if the run has not ended."""
    model: str | None = None
    rehearsal: bool = False
    ended_at: int | None = None
    phase: str | None = None
    wait_reason: str | None = None
    paused_for: PauseCause | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    result: Json = None
    result_summary: str | None = None
    error: str | None = None
    source_run_id: str | None = None
    saved_workflow_name: str | None = None
    """Set in a full snapshot, if the script came from the project's or the personal catalog."""
    resumed_from_run_id: str | None = None
    open_questions: int = 0
    questions: tuple[Question, ...] | None = None
    outcome: Outcome | None = None
    artifacts: tuple[Artifact, ...] | None = None
    warnings: tuple[str, ...] | None = None
    goal: str | None = None
    """Set for a team, and only for a team. It may be cut short."""
    team: TeamView | None = None
    config_changes: tuple[ConfigChange, ...] | None = None
    """Changed files that configure agents or run by themselves, if there are any."""
    next_step: steps.NextStep | None = None
    """None if the run needs nothing of anybody. Only a full snapshot says to merge."""
    batches: tuple[AwaitedBatch, ...] | None = None
    """Its open batches, oldest first. If a linked run has resumed it, they are that run's to collect."""
    batch: bool = False
    """Whether its tasks' requests go in batches, unless a task says otherwise."""
    missing: tuple[MissingAbility, ...] | None = None
    """What its agents and checks needed and did not have, if anything. `warnings` begins with these."""
    forked_from_run_id: str | None = None
    forked_before: str | None = None
    """The name of the task that a fork was rewound to."""
    team_id: str | None = None
    work_id: str | None = None
    """Set if the run belongs to a team: that team, and the work that it does."""
    without_workflows: TeamShare | None = None
    """Set for a team that has started runs. Its `cost` and `open_questions` include theirs."""
    lacks: tuple[Lack, ...] | None = None
    """The first few of the abilities in `missing`, which a brief snapshot has too."""

    def to_json(self) -> dict[str, Json]:
        """The camelCase form that `--json` prints."""
        data: dict[str, Json] = msgspec.to_builtins(self)
        if self.status == "completed" and self.process.items is not None:
            data.setdefault("result", None)
        return data


class Queued(Protocol):
    """A task that waits for a slot. Only the live run knows of these."""

    id: str
    name: str
    phase: str | None


def brief_snapshot(state: RunState, queued: int = 0, waits: Sequence[str] = ()) -> Snapshot:
    """Build a brief snapshot, in constant time. `queued` is a live run's count of unstarted tasks."""
    start, team, over = state.start, state.team, state.status in TERMINAL
    counts = _work_counts(team, _at_work(state)) if team else _task_counts(state, queued)
    done = counts.total - counts.pending - counts.running
    summary = state.result_summary and clip(state.result_summary, _BRIEF_CHARS)
    earlier, unreported = start.earlier, Unreported(state.cut_off, state.assumed)
    flying, unseen = in_flight(state), state.unmetered or state.batches
    outcome = None
    if over:
        partial = "partial" if counts.failed or counts.cancelled or _fell_short(team) else "completed"
        unfinished = "failed" if state.status == "failed" else "interrupted"
        status = partial if state.status == "completed" else unfinished
        outcome = Outcome(status, summary or state.error or "", state.spend.usage)
    run = Snapshot(
        run_id=start.run_id,
        workflow=start.workflow,
        display_name=state.name or start.workflow,
        status=state.status,
        source=start.source,
        execution=start.execution,
        permissions=state.permissions,
        started_at=state.started_at,
        total_spawned=state.children,
        active_agents=len(state.active),
        event_count=state.event_count,
        process=Process(counts, done / counts.total if counts.total else float(over)),
        cost=Cost(
            wall_clock_duration_ms=state.updated_at - state.started_at,
            agents_started=state.children,
            agents_completed=state.ended.total(),
            cache_hits=state.hits,
            peak_concurrency=state.peak,
            model_requests=state.spend.requests,
            token_usage=state.spend.tokens,
            unmeasured_requests=state.spend.unmeasured_requests,
            by_model=dict(state.spend_by_model) or None,
            with_earlier_runs=earlier and earlier.spend + state.spend,
            unreported=(earlier.unreported + unreported if earlier else unreported) or None,
            in_flight=flying or None,
            nothing_spent=not (state.spend.requests or unreported or flying or unseen) or None,
        ),
        model=start.model,
        rehearsal=start.rehearsal,
        ended_at=state.updated_at if over else None,
        phase=state.phase,
        wait_reason=None if over else _wait_reason(state, queued, waits),
        paused_for=state.pause.cause if state.pause and not over else None,
        max_tokens=state.max_tokens,
        max_cost=state.max_cost,
        result_summary=summary,
        error=state.error or (state.ending.reason if state.ending else None),
        source_run_id=start.source_run_id,
        resumed_from_run_id=start.resumed_from_run_id,
        forked_from_run_id=start.forked_from_run_id,
        forked_before=start.forked_before,
        open_questions=len(open_questions(state)),
        outcome=outcome,
        goal=team and clip(team.goal, _BRIEF_CHARS),
        batches=awaited_batches(state) or None,
        batch=state.batch,
        without_workflows=TeamShare(dict(state.own_spend), len(state.questions)) if state.workflows else None,
        team_id=start.owner and start.owner.team_id,
        work_id=start.owner and start.owner.work_id,
        lacks=tuple(islice(state.missing, _BRIEF_LACKS)) or None,
    )
    needs: Collection[Permission] = {each.needs for each in state.refusals if not each.rule} if over else ()
    step = _next_step(run, state.pause and state.pause.limit, needs)
    if run.status == "failed" and state.limit_reached:
        step = steps.RaiseLimit(state.limit_reached)
    return msgspec.structs.replace(run, next_step=step) if step else run


def _next_step(
    run: Snapshot, limit: RunLimit | None = None, needs: Collection[Permission] = ()
) -> steps.NextStep | None:
    """`limit` is the one that paused the run, and `needs` the permissions that its refused tools lacked."""
    if run.team_id:
        # Only its team resumes it.
        return steps.AnswerQuestions() if run.open_questions else None
    match run.paused_for:
        case "budget":
            return steps.RaiseLimit(limit or limit_named_in(run.wait_reason or ""))
        case "quota" | "outage":
            return steps.AwaitProvider()
        case "stalled":
            return steps.InstructTeam()
        case "cluster" | "only":
            return steps.ResumeWork()
        case None:
            pass
    if run.outcome is None:
        if run.open_questions:
            return steps.AnswerQuestions()
        return None if run.status == "running" else steps.ResumeWork()
    # A team that completed cannot be resumed, even if it gave some work up.
    done = run.outcome.status == "completed" or (run.status == "completed" and run.goal is not None)
    if done or run.status == "denied":
        return None
    highest = PERMISSIONS[max(map(PERMISSIONS.index, {run.permissions, *needs}))]
    lacked = highest != run.permissions and run.status != "stopped"
    return steps.GrantPermissions(highest) if lacked else steps.ResumeWork()


def _task_counts(state: RunState, queued: int) -> Counts:
    done, active = state.ended.total(), len(state.active)
    total = len(state.tasks) + max(queued, state.queued.total())
    failed, stopped = state.ended["failed"], state.ended["stopped"]
    unverified = state.ended["completed_unverified"]
    pending = total - done - active
    # A batch may also have requests of tasks that were stopped, or that a linked run has not asked for.
    begun = len(state.tasks) - done - active
    batched = 0 if state.status in TERMINAL else min(begun, len(state.batch_of) + len(state.unbatched))
    return Counts(total, pending, active, done - failed - stopped, failed, stopped, unverified, batched)


def _at_work(team: RunState) -> bool:
    return bool(team.active or (team.status == "running" and open_workflows(team)))


def _work_counts(team: TeamState, at_work: bool) -> Counts:
    total, cancelled = len(team.works), team.stages["cancelled"]
    running = team.stages["executing"] if at_work else 0
    accepted = total - team.unsettled - cancelled
    return Counts(total, team.unsettled - running, running, accepted, 0, cancelled, team.in_doubt)


def _fell_short(team: TeamState | None) -> bool:
    """Whether it gave a mission up, or its pass of the user's checks proves nothing."""
    if team is None:
        return False
    return team.gate.in_doubt or any(mission.cancelled is not None for mission in team.missions.values())


def full_snapshot(state: RunState, queued: Collection[Queued] = (), waits: Sequence[str] = ()) -> Snapshot:
    fresh = [task for task in queued if task.id not in state.tasks]
    brief = brief_snapshot(state, len(fresh), waits)
    artifacts = tuple(Artifact(name, path) for name, path in state.artifacts.items())
    agents = [_agent_item(state, task) for task in state.tasks.values()]
    agents += [Item(task.id, task.name, "agent", "pending", task.phase) for task in fresh]
    phases = phase_views(state, Counter(task.phase or "" for task in fresh))
    items = (
        *(Item(f"phase-{name}", name, "phase", it.status, detail=it.detail) for name, it in phases.items()),
        *agents,
        *(Item(f"artifact-{each.name}", each.name, "artifact", "completed") for each in artifacts),
    )
    outcome = brief.outcome
    if outcome:
        results = tuple(filter(None, map(shown_result, state.tasks.values())))
        lost = [result for result in results if not result.succeeded]
        outcome = msgspec.structs.replace(
            outcome,
            summary=state.result_summary or outcome.summary,
            results=results,
            artifacts=artifacts,
            coverage=tuple(result.name for result in results if result.succeeded),
            unresolved=tuple(result.name for result in lost),
            errors=tuple(
                TaskError(r.task_id, r.name, r.status, r.error or r.stop_reason or "") for r in lost
            ),
        )
        if team := state.team:
            outcome = msgspec.structs.replace(
                outcome,
                coverage=tuple(work.id for work in team.works.values() if work.verified),
                unresolved=tuple(work.id for work in team.works.values() if not work.verified),
            )
    return msgspec.structs.replace(
        brief,
        process=msgspec.structs.replace(brief.process, items=items),
        saved_workflow_name=brief.workflow if brief.source in ("project", "personal") else None,
        result=state.result,
        result_summary=state.result_summary,
        outcome=outcome,
        artifacts=artifacts,
        questions=open_questions(state),
        warnings=warnings_of(state),
        missing=missing_abilities(state) or None,
        config_changes=tuple(state.config_changes) or None,
        team=state.team and team_view(state, state.team, over=state.status in TERMINAL),
    )


def named(run: Snapshot, name: str | None) -> Snapshot:
    return msgspec.structs.replace(run, display_name=name) if name else run


def without_host(brief: Snapshot) -> Snapshot:
    """Correct a stored brief snapshot whose host is gone, as `fold.lose_host` corrects a state."""
    if brief.status not in TERMINAL:
        counts, batches = brief.process.counts, brief.batches or ()
        pending = counts.pending + counts.running
        batched = min(pending, sum(each.unanswered for each in batches))
        counts = msgspec.structs.replace(counts, pending=pending, running=0, batched=batched)
        paused, cost = brief.status == "paused", brief.cost
        if cost.in_flight:
            unreported = (cost.unreported or Unreported()) + cost.in_flight
            cost = msgspec.structs.replace(cost, unreported=unreported, in_flight=None)
        brief = msgspec.structs.replace(
            brief,
            status="paused" if paused else "interrupted",
            active_agents=0,
            cost=cost,
            wait_reason=brief.wait_reason if paused else "; ".join(batch_phrases(batches)) or None,
            process=msgspec.structs.replace(brief.process, counts=counts),
        )
    return msgspec.structs.replace(brief, next_step=brief.next_step or _next_step(brief))


def shown_result(task: TaskState) -> TaskResult | None:
    """A task's result as users see it, marked if it was reused. The script gets the unmarked original."""
    return msgspec.structs.replace(task.hit.result, origin="replayed-from-cache") if task.hit else task.result


def _agent_item(state: RunState, task: TaskState) -> Item:
    result = task.result
    return Item(
        task.id,
        task.name,
        "agent",
        item_status(state, task),
        task.phase,
        duration_ms=result.duration_ms if result else None,
        token_usage=task.spend.tokens,
        error=result and (result.error or result.stop_reason),
        replayed=bool(task.hit),
        possibly_stale=bool(task.hit and task.hit.possibly_stale),
        repaired=bool(result and result.repaired),
        detail=item_detail(state, task),
        site=site_of(task),
        kept=bool(task.hit and task.hit.kept),
    )


def _wait_reason(state: RunState, queued: int, waits: Sequence[str]) -> str | None:
    if state.ending and state.batches:
        batches = ", ".join(batch_phrases(awaited_batches(state)))
        return f"ending as {state.ending.status} once the provider has cancelled {batches}"
    if state.ending and state.active:
        return f"ending as {state.ending.status} once its {len(state.active)} running children have ended"
    if state.ending and _at_work(state):
        return f"ending as {state.ending.status} once its workflows have ended"
    if state.status == "paused":
        by = "its team" if state.start.owner else "a person"
        return (state.pause and state.pause.wait_reason) or f"paused by {by}"
    reasons = [*batch_waits(state), *waits, *([f"{queued} queued for a slot"] if queued else [])]
    if asked := list(open_questions(state)):
        more = f" and {len(asked) - 1} more" if len(asked) > 1 else ""
        until = f" (until {moment(deadline)})" if (deadline := asked[0].deadline) else ""
        reasons.insert(0, f"a person's answer to {asked[0].id}{until}{more}")
    return "; ".join(reasons) or None
