"""`TeamView`: a team as users see it, and the functions that build it from the team's state."""

from collections import Counter, defaultdict
from typing import Literal

from ..base import Data
from ..operator_views import Why
from ..run_state import RunState
from ..tasks import NO_SPEND, Spend
from . import events as f
from .findings import FINDING_KINDS, ErrorGroup, Finding, as_rehearsed, errors_for_people, finding_with
from .gate import GateView, gate_view
from .plans import CheckRun, Deliverable, MissionBudget, Requirement
from .situation import Situation
from .state import Attempt, Change, Member, Mission, TeamState, Work
from .waits import WorkState, blocks, is_met, state_of

_LETTERS = 20


class AttemptView(Data, frozen=True):
    attempt_id: str
    state: str
    intent_id: str
    plan_revision: int
    lease_epoch: int
    task_id: str
    child_id: str
    started_at: int
    ended_at: int | None
    code: str | None
    detail: str | None
    receipt: f.WorkReported | None
    run_id: str | None = None
    """The run of the workflow that makes it. It then has no task or child: those ids are empty."""


class IntentView(Data, frozen=True):
    intent_id: str
    state: str


class NeedView(Data, frozen=True):
    work_id: str
    requires: Requirement
    version: int
    met: bool
    status: str
    """The `WorkView.status` of the work that is needed."""


class WorkView(Data, frozen=True):
    work_id: str
    title: str
    owner: str
    mission_id: str
    state: WorkState
    plan_revision: int
    wait: Why | None
    plan: Deliverable
    intent: IntentView | None
    attempts: tuple[AttemptView, ...]
    receipt: f.WorkReported | None
    runs: tuple[CheckRun, ...]
    verdicts: tuple[f.WorkJudged, ...]
    stale: tuple[str, ...]
    """The files that have changed since it was accepted."""
    late_results: tuple[f.LateResult, ...]
    spend: Spend
    log: tuple[Change, ...]
    status: str = ""
    """Its state in plain words. Started work is "in progress" only while somebody is at work on it."""
    needs: tuple[NeedView, ...] = ()
    blocks: tuple[str, ...] = ()
    """The works that cannot start without it, unless it is accepted already."""
    can_continue: bool = False
    """Whether it is held, and would go on if a person continued it."""
    check_changes: tuple[f.ChecksChanged, ...] = ()
    """How its checks were changed after it had begun."""

    @property
    def workflow_run_id(self) -> str | None:
        """The run that made its latest attempt, if a workflow did."""
        return self.attempts[-1].run_id if self.attempts else None


class PlanView(Data, frozen=True):
    plan_revision: int
    submitted_at: int
    work_ids: tuple[str, ...]


class MissionView(Data, frozen=True):
    mission_id: str
    member: str
    title: str
    goal: str
    state: Literal["assigned", "planned", "cancelled"]
    plan_revision: int
    boundaries: tuple[str, ...]
    inputs: tuple[str, ...]
    acceptance: tuple[str, ...]
    budget: MissionBudget
    attempts: int
    plans: tuple[PlanView, ...]
    log: tuple[Change, ...]
    status: str = ""
    """How far it has come, in plain words, such as "in progress" or "completed"."""


class MemberView(Data, frozen=True):
    name: str
    description: str
    phase: f.Phase
    paused: bool
    reason: str | None
    """Why it is failed or stopped."""
    write_scopes: tuple[str, ...] | None
    task_id: str | None
    """The task that holds its conversation."""
    in_turn: bool
    turns: int
    wait: Why | None
    unread: int
    inbox: tuple[f.MessagePosted, ...]
    """The most recent messages, oldest first."""
    last_text: str
    own_spend: Spend
    leaf_spend: Spend
    """That of its leaves and workflows."""
    spend: Spend
    log: tuple[Change, ...]
    status: str = ""
    """Its state in plain words, such as "in a turn", "waiting", or that of a team that is not running."""


class UsageView(Data, frozen=True):
    total: Spend
    cost: dict[str, float] | None
    """Estimates by currency. None if no request has a price: unknown, not free."""
    unknown: dict[str, int]
    """How many requests have no price, by reason."""
    by_model: dict[str, Spend]
    by_owner: dict[str, Spend]
    by_work: dict[str, Spend]


class TeamView(Data, frozen=True):
    goal: str
    summary: str | None
    counts: dict[str, int]
    """The number of works in each state."""
    members: tuple[MemberView, ...]
    """The lead first."""
    missions: tuple[MissionView, ...]
    works: tuple[WorkView, ...]
    findings: dict[str, tuple[Finding, ...]]
    errors: tuple[ErrorGroup, ...]
    activity: tuple[Change, ...]
    last_progress: Change | None
    usage: UsageView
    worktree: str | None = None
    """For an isolated team, the folder that its agents have worked in. A merge removes it."""
    gate: GateView | None = None
    """The user's checks, if there are any."""


def usage_view(state: RunState, team: TeamState) -> UsageView:
    by_owner = dict.fromkeys(team.members, NO_SPEND)
    by_work: defaultdict[str, Spend] = defaultdict(lambda: NO_SPEND)
    for task in state.tasks.values():
        if task.spend.requests:
            member, work_id = team.parts[task.id]
            by_owner[member] += task.spend
            if work_id:
                by_work[work_id] += task.spend
    for run in state.workflows.values():
        for spend in run.by_model.values():
            by_owner[team.works[run.work_id].owner] += spend
            by_work[run.work_id] += spend
    spend = state.spend
    return UsageView(
        spend,
        spend.estimate or None,
        dict(state.unpriced),
        dict(state.spend_by_model),
        by_owner,
        dict(by_work),
    )


def team_view(state: RunState, team: TeamState, over: bool) -> TeamView:
    """Build the view. `over` says that the team has ended."""
    usage, now = usage_view(state, team), Situation(state, team)
    works = tuple(
        _work(team, work, usage.by_work.get(work.id, NO_SPEND), now) for work in team.works.values()
    )
    halted = over or state.status != "running"
    findings = [
        finding_with(
            team, team.works[each.work_id], each.wait, halted=halted and each.status != "in progress"
        )
        for each in works
    ]
    if state.start.rehearsal:
        findings = [*map(as_rehearsed, findings)]
    return TeamView(
        goal=team.goal,
        summary=team.summary,
        counts=dict(Counter(work.state for work in works)),
        members=tuple(_member(state, team, member, usage, now) for member in team.members.values()),
        missions=tuple(_mission(mission, now) for mission in team.missions.values()),
        works=works,
        findings={kind: tuple(each for each in findings if each.kind == kind) for kind in FINDING_KINDS},
        errors=tuple(errors_for_people(state, team)),
        activity=tuple(team.log),
        last_progress=team.progress,
        usage=usage,
        worktree=worktree_of(state),
        gate=gate_view(team.gate, state.start.rehearsal, completed=state.status == "completed"),
    )


def worktree_of(state: RunState) -> str | None:
    places = (task.worktree for task in state.tasks.values()) if state.team else ()
    return next((place.path for place in places if place), None)


def _member(state: RunState, team: TeamState, member: Member, usage: UsageView, now: Situation) -> MemberView:
    task, inbox = state.tasks.get(member.task_id or ""), team.inboxes.get(member.name)
    leaves = (usage.by_work[id] for id in member.works if id in usage.by_work)
    return MemberView(
        name=member.name,
        description=member.description,
        phase=member.phase,
        paused=member.paused,
        reason=member.reason,
        write_scopes=member.write_scopes,
        task_id=member.task_id,
        in_turn=member.in_turn and member.task_id in state.active,
        turns=member.turns,
        wait=now.member_wait(member),
        unread=team.unread(member.name),
        inbox=tuple(inbox.letters[-_LETTERS:]) if inbox else (),
        last_text=member.last_text,
        own_spend=task.spend if task else NO_SPEND,
        leaf_spend=sum(leaves, NO_SPEND),
        spend=usage.by_owner[member.name],
        log=tuple(member.log),
        status=now.member_status(member),
    )


def _mission(mission: Mission, now: Situation) -> MissionView:
    order = mission.order
    return MissionView(
        mission_id=mission.id,
        member=order.member,
        title=order.title,
        goal=order.goal,
        state="assigned" if mission.unplanned else "planned" if mission.cancelled is None else "cancelled",
        plan_revision=mission.plan_revision,
        boundaries=order.boundaries,
        inputs=order.inputs,
        acceptance=order.acceptance,
        budget=order.budget,
        attempts=mission.attempts,
        plans=tuple(PlanView(number, *plan) for number, plan in enumerate(mission.plans, 1)),
        log=tuple(mission.log),
        status=now.mission_status(mission),
    )


def _work(team: TeamState, work: Work, spend: Spend, now: Situation) -> WorkView:
    return WorkView(
        work_id=work.id,
        title=work.spec.title,
        owner=work.owner,
        mission_id=work.mission_id,
        state=state_of(team, work),
        plan_revision=work.revision,
        wait=now.work_wait(work),
        plan=work.spec,
        intent=work.intent and IntentView(work.intent.id, work.intent.state),
        attempts=tuple(map(_attempt, work.attempts)),
        receipt=work.receipt,
        runs=tuple(team.runs[id] for id in work.runs),
        verdicts=tuple(work.verdicts),
        stale=work.stale,
        late_results=tuple(work.late),
        spend=spend,
        log=tuple(work.log),
        status=now.work_status(work),
        needs=tuple(
            NeedView(
                d.work_id, d.requires, d.version, is_met(team, d), now.work_status(team.works[d.work_id])
            )
            for d in work.spec.dependencies
        ),
        blocks=blocks(team, work),
        can_continue=now.can_continue(work),
        check_changes=tuple(work.check_changes),
    )


def _attempt(attempt: Attempt) -> AttemptView:
    reserved = attempt.reservation
    return AttemptView(
        attempt_id=attempt.id,
        state=attempt.state,
        intent_id=reserved.intent_id,
        plan_revision=reserved.plan_revision,
        lease_epoch=attempt.epoch,
        task_id=reserved.task_id,
        child_id=reserved.child_id,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        code=attempt.code,
        detail=attempt.detail,
        receipt=attempt.receipt,
        run_id=attempt.run_id,
    )
