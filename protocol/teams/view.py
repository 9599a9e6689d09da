"""`TeamView`: a team as users see it, and the functions that build it from the team's state."""

from collections import Counter, defaultdict
from typing import Literal

from ..base import Data
from ..fold import RunState
from ..operator_views import Why
from ..tasks import NO_SPEND, Spend
from . import events as f
from .findings import FINDING_KINDS, ErrorGroup, Finding, errors_of, finding_of
from .plans import CheckRun, Deliverable, MissionBudget
from .state import Attempt, Change, Member, Mission, TeamState, Work
from .waits import QUEUED, WorkState, member_wait, state_of, wait_of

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


class IntentView(Data, frozen=True):
    intent_id: str
    state: str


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
    spend: Spend
    log: tuple[Change, ...]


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


def usage_view(state: RunState, team: TeamState) -> UsageView:
    by_owner = dict.fromkeys(team.members, NO_SPEND)
    by_work: defaultdict[str, Spend] = defaultdict(lambda: NO_SPEND)
    for task in state.tasks.values():
        if task.spend.requests:
            member, work_id = team.parts[task.id]
            by_owner[member] += task.spend
            if work_id:
                by_work[work_id] += task.spend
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
    """Build the view. If the team has ended (`over`), no waits are shown."""
    usage = usage_view(state, team)
    leaves = Counter(work.mission_id for work in team.works.values() if work.attempt)

    def wait(work: Work) -> Why | None:
        why, most = wait_of(team, work), team.missions[work.mission_id].order.budget.max_concurrent_leaves
        if why is QUEUED and state.status == "paused":
            return Why("WORK_PAUSED_BY_USER", "the team to be resumed")
        if state.status != "running" and (why is QUEUED or (work.attempt and not why and not state.active)):
            return Why("TEAM_INTERRUPTED", "the team to be resumed")
        if why is QUEUED and most and leaves[work.mission_id] >= most and not work.attempt:
            return Why("MISSION_BUDGET_FULL", f"one of its mission's {most} leaves")
        return why

    works = tuple(
        _work(team, work, usage.by_work.get(work.id, NO_SPEND), None if over else wait(work))
        for work in team.works.values()
    )
    findings = [finding_of(team, work) for work in team.works.values()]
    return TeamView(
        goal=team.goal,
        summary=team.summary,
        counts=dict(Counter(work.state for work in works)),
        members=tuple(_member(state, team, member, usage, over) for member in team.members.values()),
        missions=tuple(map(_mission, team.missions.values())),
        works=works,
        findings={kind: tuple(each for each in findings if each.kind == kind) for kind in FINDING_KINDS},
        errors=tuple(errors_of(team)),
        activity=tuple(team.log),
        last_progress=team.progress,
        usage=usage,
    )


def _member(state: RunState, team: TeamState, member: Member, usage: UsageView, over: bool) -> MemberView:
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
        wait=None if over else member_wait(team, member),
        unread=team.unread(member.name),
        inbox=tuple(inbox.letters[-_LETTERS:]) if inbox else (),
        last_text=member.last_text,
        own_spend=task.spend if task else NO_SPEND,
        leaf_spend=sum(leaves, NO_SPEND),
        spend=usage.by_owner[member.name],
        log=tuple(member.log),
    )


def _mission(mission: Mission) -> MissionView:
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
    )


def _work(team: TeamState, work: Work, spend: Spend, wait: Why | None) -> WorkView:
    return WorkView(
        work_id=work.id,
        title=work.spec.title,
        owner=work.owner,
        mission_id=work.mission_id,
        state=state_of(team, work),
        plan_revision=work.revision,
        wait=wait,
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
    )
