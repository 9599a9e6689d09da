"""The routes about one team: its tree and works, a member, and a work with its evidence."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ...protocol.base import Data
from ...protocol.control import GetSnapshot
from ...protocol.errors import BadInput, HostGone, suggest
from ...protocol.operator_views import Why
from ...protocol.tasks import Spend
from ...protocol.teams.events import ChecksChanged, Phase
from ...protocol.teams.gate import GateView
from ...protocol.teams.plans import Dependency, Scope
from ...protocol.teams.view import MemberView, MissionView, TeamView, WorkView
from ...protocol.teams.waits import QUEUED, WorkState
from ...protocol.values import clip
from .context import WebContext
from .http import Number, Page, Query, pages

_CHARS = 200
_LOG = 50


class MemberRow(Data, frozen=True):
    team: str
    name: str
    description: str
    phase: Phase
    paused: bool
    in_turn: bool
    wait: Why | None
    task_id: str | None
    spend: Spend
    status: str


class WorkRow(Data, frozen=True):
    team: str
    work_id: str
    title: str
    owner: str
    state: WorkState
    stale: bool
    wait: Why | None
    plan_revision: int
    dependencies: Sequence[Dependency]
    attempts: int
    task_id: str | None
    """The task of its latest attempt."""
    scope: Scope | None
    """The scope of the evidence that it was accepted on."""
    status: str
    workflow_run_id: str | None = None
    """The run of its latest attempt, if a workflow made that."""


class TeamQuery(Query, frozen=True):
    page: Number = 1
    page_size: Annotated[int, Meta(ge=1, le=200)] = 200
    """Works per page."""


class TeamDetail(Data, frozen=True):
    goal: str
    summary: str | None
    counts: dict[str, int]
    members: list[MemberRow]
    missions: list[MissionView]
    works: Page[WorkRow]
    findings: dict[str, int]
    errors: int
    gate: GateView | None = None
    worktree: str | None = None
    check_changes: tuple[ChecksChanged, ...] = ()


class MemberDetail(Data, frozen=True):
    member: MemberView
    missions: list[MissionView]
    works: Page[WorkRow]


def team(context: WebContext, run_id: str, query: TeamQuery) -> TeamDetail:
    view = _view(context, run_id)
    return TeamDetail(
        view.goal,
        view.summary,
        view.counts,
        [member_row(run_id, member) for member in view.members],
        [replace(mission, log=()) for mission in view.missions],
        _works(run_id, view.works, query),
        {kind: len(found) for kind, found in view.findings.items()},
        len(view.errors),
        gate=view.gate,
        worktree=view.worktree,
        check_changes=tuple(each for work in view.works for each in work.check_changes),
    )


def member(context: WebContext, run_id: str, name: str, query: TeamQuery) -> MemberDetail:
    view = _view(context, run_id)
    members = {member.name: member for member in view.members}
    if name not in members:
        raise BadInput(
            "UNKNOWN_MEMBER", f"The team has no member '{clip(name, 80)}'.{suggest(name, members)}"
        )
    return MemberDetail(
        replace(members[name], log=members[name].log[-_LOG:]),
        [replace(mission, log=()) for mission in view.missions if mission.member == name],
        _works(run_id, [work for work in view.works if work.owner == name], query),
    )


def work(context: WebContext, run_id: str, id: str) -> WorkView:
    works = {work.work_id: work for work in _view(context, run_id).works}
    if id not in works:
        raise BadInput("UNKNOWN_WORK", f"The team has no work '{clip(id, 80)}'.{suggest(id, works)}")
    return replace(works[id], runs=works[id].runs[-_LOG:])


def member_row(run_id: str, member: MemberView) -> MemberRow:
    return MemberRow(
        run_id,
        member.name,
        clip(member.description, _CHARS),
        member.phase,
        member.paused,
        member.in_turn,
        _short(member.wait),
        member.task_id,
        member.spend,
        member.status,
    )


def work_row(run_id: str, work: WorkView) -> WorkRow:
    return WorkRow(
        run_id,
        work.work_id,
        clip(work.title, _CHARS),
        work.owner,
        work.state,
        bool(work.stale),
        _short(work.wait),
        work.plan_revision,
        work.plan.dependencies,
        len(work.attempts),
        (work.attempts[-1].task_id or None) if work.attempts else None,
        work.verdicts[-1].scope if work.state == "accepted" else None,
        work.status,
        work.workflow_run_id,
    )


def _short(why: Why | None) -> Why | None:
    return why and Why(why.code, clip(why.reason, _CHARS), question_id=why.question_id)


def _works(run_id: str, works: Sequence[WorkView], query: TeamQuery) -> Page[WorkRow]:
    """A page of works, the unfinished ones first."""
    ordered = sorted(works, key=lambda work: work.state in ("accepted", "cancelled") and not work.stale)
    rows = ordered[(query.page - 1) * query.page_size :][: query.page_size]
    return Page(
        [work_row(run_id, each) for each in rows], query.page, pages(len(works), query.page_size), len(works)
    )


def _view(context: WebContext, run_id: str) -> TeamView:
    with context.traces.of(run_id) as trace:
        view = trace.team
    if view is None:
        raise BadInput("NOT_A_TEAM", f"{run_id} is a workflow's run, not a team.")
    if any(work.wait is QUEUED for work in view.works):
        # Only the host knows which limit holds a work back.
        with suppress(HostGone):
            if live := context.host.request(GetSnapshot(run_id, brief=False)):
                return live.team
    return view
