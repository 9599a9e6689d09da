"""The routes about the whole root: `/health`, `/state` and its details."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, get_args

import msgspec
from msgspec.structs import astuple, replace

from ...protocol.base import Data, Json
from ...protocol.errors import BadInput, StorageError
from ...protocol.operator_views import CapacityView, ScopeHolder
from ...protocol.questions import Question, QuestionKind
from ...protocol.run_state import TERMINAL, RunStatus
from ...protocol.tasks import Spend, Usage
from ...protocol.teams.events import FailureClass
from ...protocol.teams.findings import FINDING_KINDS, ErrorGroup, Finding
from ...protocol.teams.view import TeamView
from ...protocol.values import clip
from ...protocol.views.snapshot import Snapshot
from ...protocol.views.totals import open_question_count, spend_by_run
from ...sandbox.commands.confinement import describe_confinement
from ...storage.reader import unless_deleted
from .context import RunIndex, WebContext, now_ms
from .http import Page, Paged, page_of
from .teams import MemberRow, WorkRow, member_row, work_row

_RUNS = 20
_TEAMS = 3
_TEAMS_IN_DETAIL = 20
_ROWS = 20
_PREVIEWS = 5
_CHARS = 200
_LIST_BYTES = 36_000
_SHARES = {"runs": 4, "questions": 2}
"""Each list's weight in dividing `_LIST_BYTES`. The default is 1."""
_KINDS: dict[str, Sequence[str]] = {
    "findings": FINDING_KINDS,
    "errors": get_args(FailureClass),
    "usage": ("model", "owner", "work"),
    "runs": get_args(RunStatus),
}


class Health(Data, frozen=True):
    ok: bool
    durability: Literal["fsync"]
    read_only_reason: str | None
    missing_capabilities: list[str]


class UsageRow(Data, frozen=True):
    """Unknown usage and cost are null. Costs are estimates, by currency."""

    requests: int
    usage: Usage | None
    cost: dict[str, float] | None
    unmeasured_requests: int
    unpriced_requests: int
    run_id: str | None = None
    name: str | None = None
    cache_savings: dict[str, float] | None = None


class QuestionRow(Data, frozen=True):
    id: str
    run_id: str
    workflow: str
    kind: QuestionKind
    text: str
    asked_at: int


class TeamFinding(Finding, frozen=True, kw_only=True):
    team: str


class TeamError(ErrorGroup, frozen=True, kw_only=True):
    team: str


class Findings(Data, frozen=True):
    counts: dict[str, int]
    previews: list[TeamFinding]


class State(Data, frozen=True):
    """The response of `/state`. Lists are truncated, so that its size does not grow with the store."""

    revision: int
    page_revision: str
    now: int
    workspace: str
    capacity: CapacityView | None
    scope_holders: Sequence[ScopeHolder]
    runs: list[Snapshot]
    run_counts: dict[str, int]
    to_resume: int
    """How many runs wait for a person to resume them."""
    open_questions: int
    questions: list[QuestionRow]
    usage: UsageRow
    teams: list[Snapshot]
    members: list[MemberRow]
    works: list[WorkRow]
    findings: Findings
    errors: list[TeamError]


class DetailQuery(Paged, frozen=True, kw_only=True):
    section: Literal["findings", "errors", "usage", "runs"]
    kind: str | None = None
    team: str | None = None
    owner: str | None = None


def health(context: WebContext) -> Health:
    """This route needs no token, so it reveals no path and no run."""
    reason = None if context.capacity() else "No host holds the data root."
    try:
        context.reader.revision()
    except StorageError as error:
        reason = f"The store cannot be read ({error.code})."
    settings = context.settings
    lacks = {
        "model": not (settings.model or settings.default_agent),
        "confinement": not describe_confinement(settings.commands)[0],
    }
    return Health(reason is None, "fsync", reason, [name for name, lacking in lacks.items() if lacking])


def state(context: WebContext) -> State:
    index, capacity = context.run_index(), context.capacity()
    runs = sorted(index.runs, key=lambda run: _urgency(run, index))
    teams = dict(_teams(context, index, runs, _TEAMS))
    findings = [found for id, team in teams.items() for found in _findings(id, team)]
    works = [(id, work) for id, team in teams.items() for work in team.works]
    works.sort(key=lambda pair: pair[1].state in ("accepted", "cancelled"))
    errors = [error for id, team in teams.items() for error in _errors(id, team)]
    whole = State(
        revision=index.revision,
        page_revision=context.page_revision,
        now=now_ms(),
        workspace=str(context.workspace),
        capacity=capacity and _compact_capacity(capacity),
        scope_holders=[
            replace(each, paths=each.paths[:_PREVIEWS])
            for each in (capacity.scope_holders if capacity else ())
        ][:_ROWS],
        runs=[_compact(run) for run in runs[:_RUNS]],
        run_counts=index.counts,
        to_resume=sum(
            bool(run.paused_for or run.status == "interrupted")
            for run in runs
            if run.run_id not in index.superseded and not run.team_id
        ),
        open_questions=open_question_count(runs),
        questions=_questions(context, runs),
        usage=usage_row(index.spend),
        teams=[_compact(run) for run in runs if run.run_id in teams],
        members=[member_row(id, member) for id, team in teams.items() for member in team.members][:_ROWS],
        works=[work_row(id, work) for id, work in works[:_ROWS]],
        findings=Findings(
            dict.fromkeys(FINDING_KINDS, 0) | Counter(each.kind for each in findings),
            [
                replace(each, title=_short(each.title), text=_short(each.text))
                for each in findings[:_PREVIEWS]
            ],
        ),
        errors=[replace(each, detail=_short(each.detail)) for each in errors[:_PREVIEWS]],
    )
    return _fitted(whole)


def _fitted(whole: State) -> State:
    """Trim the lists to `_LIST_BYTES`, by repeatedly dropping a row from the one most over its share."""
    names = ("runs", "questions", "teams", "members", "works", "errors", "scope_holders")
    lists = {name: list(getattr(whole, name)) for name in names}
    lists["previews"] = list(whole.findings.previews)
    lists["queue"] = list(whole.capacity.queue if whole.capacity else ())
    sizes = {name: [len(msgspec.json.encode(row)) for row in rows] for name, rows in lists.items()}
    while sum(map(sum, sizes.values())) > _LIST_BYTES:
        name = max(sizes, key=lambda name: sum(sizes[name]) / _SHARES.get(name, 1))
        del lists[name][-1], sizes[name][-1]
    findings = replace(whole.findings, previews=lists.pop("previews"))
    queue = tuple(lists.pop("queue"))
    capacity = whole.capacity and replace(whole.capacity, queue=queue)
    return replace(whole, findings=findings, capacity=capacity, **lists)


def _short(text: str, size: int = _CHARS) -> str:
    """Clip text to about `size` bytes of JSON, in which one character may take six."""
    text = clip(text, size)
    while (taken := len(msgspec.json.encode(text))) > size + 4:
        text = clip(text, min(len(text) - 1, len(text) * size // taken))
    return text


def _compact_capacity(capacity: CapacityView) -> CapacityView:
    cluster = capacity.cluster
    return replace(
        capacity,
        holders=tuple(replace(each, name=each.name and _short(each.name, 100)) for each in capacity.holders),
        queue=tuple(
            replace(each, workflow=each.workflow and _short(each.workflow), reason=_short(each.reason))
            for each in capacity.queue[:_ROWS]
        ),
        scope_holders=(),
        cluster=cluster
        and replace(cluster, nodes=tuple(replace(node, workers=()) for node in cluster.nodes)),
    )


def detail(context: WebContext, query: DetailQuery) -> Page[Json]:
    if query.kind is not None and query.kind not in (kinds := _KINDS[query.section]):
        raise BadInput("BAD_PARAMETER", f"Bad parameter `kind`: use one of {', '.join(kinds)}.")
    index = context.run_index()
    runs = index.runs if query.team is None else [_team_named(context, query.team)]
    if query.section == "runs":
        if query.owner:
            raise BadInput("BAD_PARAMETER", "Bad parameter `owner`: runs have no owners.")
        page = page_of([run for run in runs if query.kind in (None, run.status)], query)
        return replace(page, items=[_compact(run) for run in page.items])
    if query.section == "usage" and (query.kind or ("owner" if query.owner else "model")) == "model":
        if query.owner:
            raise BadInput("BAD_PARAMETER", "Bad parameter `owner`: usage by model has no owners.")
        owned = [run for run in index.runs if run.team_id == runs[0].run_id] if query.team else []
        spends = [
            (id, *pair) for id, share in spend_by_run((*runs, *owned)).items() for pair in share.items()
        ]
        return page_of([usage_row(spend, run_id, model) for run_id, model, spend in spends], query)
    items: list[tuple[str, Json]] = []
    for id, team in _teams(context, None if query.team else index, runs, _TEAMS_IN_DETAIL):
        if query.section != "usage":
            found = _findings(id, team) if query.section == "findings" else _errors(id, team)
            items += [(each.owner, each) for each in found if query.kind in (None, each.kind)]
        elif query.kind == "work":
            items += [(work.owner, usage_row(work.spend, id, work.work_id)) for work in team.works]
        else:
            items += [(name, usage_row(spend, id, name)) for name, spend in team.usage.by_owner.items()]
    return page_of([item for owner, item in items if query.owner in (None, owner)], query)


def question(context: WebContext, id: str) -> Question:
    """A question, untruncated, since an approver must see all that is approved."""
    for run in context.run_index().runs:
        if run.open_questions:
            with unless_deleted(), context.traces.of(run.run_id) as trace:
                if found := trace.state.questions.get(id):
                    return found
    return context.reader.question(id)


def usage_row(spend: Spend, run_id: str | None = None, name: str | None = None) -> UsageRow:
    unknown = spend.unmeasured_requests, spend.unpriced_requests
    return UsageRow(
        spend.requests,
        spend.usage,
        spend.estimate or None,
        *unknown,
        run_id,
        name,
        spend.cache_savings or None,
    )


def _urgency(run: Snapshot, index: RunIndex) -> int:
    return 2 if run.status in TERMINAL or run.run_id in index.superseded else int(run.status == "interrupted")


def _compact(run: Snapshot) -> Snapshot:
    def short(text: str | None) -> str | None:
        return text and _short(text)

    return replace(
        run,
        workflow=_short(run.workflow),
        display_name=_short(run.display_name),
        goal=short(run.goal),
        phase=short(run.phase),
        error=short(run.error),
        wait_reason=short(run.wait_reason),
        result_summary=None,
        outcome=run.outcome and replace(run.outcome, summary=""),
    )


def _team_named(context: WebContext, name: str) -> Snapshot:
    with suppress(BadInput):
        if (run := context.reader.brief(context.reader.find(name))).goal is not None:
            return run
    raise BadInput("BAD_PARAMETER", f"Bad parameter `team`: there is no team '{clip(name, 80)}'.")


def _teams(
    context: WebContext, index: RunIndex | None, runs: list[Snapshot], most: int
) -> Iterator[tuple[str, TeamView]]:
    """Up to `most` teams' views. With `index`, a team that a linked run has superseded is skipped."""
    ids = [
        run.run_id for run in runs if run.goal is not None and not (index and run.run_id in index.superseded)
    ]
    for id in ids[:most]:
        team = None
        with unless_deleted(), context.traces.of(id) as trace:
            team = trace.team
        if team:
            yield id, team


def _findings(id: str, team: TeamView) -> list[TeamFinding]:
    found = (each for kind in FINDING_KINDS for each in team.findings[kind])
    return [TeamFinding(*astuple(each), team=id) for each in found]


def _errors(id: str, team: TeamView) -> list[TeamError]:
    return [TeamError(*astuple(each), team=id) for each in team.errors]


def _questions(context: WebContext, runs: list[Snapshot]) -> list[QuestionRow]:
    rows: list[QuestionRow] = []
    for run in [run for run in reversed(runs) if run.open_questions][:_ROWS]:
        with unless_deleted(), context.traces.of(run.run_id) as trace:
            name = _short(run.display_name, 80)
            rows += [
                QuestionRow(each.id, run.run_id, name, each.kind, _short(each.text), each.asked_at)
                for each in trace.state.questions.values()
            ]
    return sorted(rows, key=lambda row: row.asked_at)[:_ROWS]
