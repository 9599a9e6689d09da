"""The routes about a run's tasks: the timeline, and one task's conversation, evidence and diff."""

from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Literal, TypeAlias

from msgspec import UNSET, Meta
from msgspec.structs import replace

from ...protocol import events as e
from ...protocol.base import Data
from ...protocol.control import GetQueue
from ...protocol.errors import BadInput, HostGone
from ...protocol.events import Event
from ...protocol.evidence import VerificationReport
from ...protocol.operator_views import Queue
from ...protocol.run_state import TERMINAL, RunState, TaskState
from ...protocol.values import clip
from ...protocol.views.batches import is_batched, task_batch_wait
from ...protocol.views.phases import ItemDetail, item_detail, item_status
from ...protocol.views.sites import site_of
from ...storage.reader import find_task
from ...storage.transcript import Remark, conversation_of
from ..operations import diff_and_merge
from .context import WebContext, now_ms
from .http import Excerpt, From, Number, Offset, Page, Query, excerpt, pages
from .overview import UsageRow, usage_row
from .run_cache import Doing, Trace
from .runs import bounded

Shown: TypeAlias = Literal["waiting", "running", "completed", "replayed", "failed", "stopped"]
_SHOWN: dict[str, Shown] = {"running": "running", "failed": "failed", "cancelled": "stopped"}
_MOST_SPANS = 100
_REMARKS = 60
_REMARK_CHARS = 10_000
_EVENTS = 200


class Span(Data, frozen=True):
    kind: Doing
    start: int
    end: int | None


class TaskRow(Data, frozen=True):
    task_id: str
    name: str
    phase: str | None
    status: Shown
    spans: list[Span]
    started: bool
    ended_at: int | None = None
    usage: UsageRow | None = None
    note: str | None = None
    """What it waits for, or why it failed."""
    detail: ItemDetail | None = None
    kept: bool = False
    """It was reused although its prompt, options or model have changed."""


class TasksQuery(Query, frozen=True):
    page: Number = 1
    page_size: Annotated[int, Meta(ge=1, le=200)] = 50
    status: Shown | Literal["unverified", "clean"] | None = None
    """The `clean` tasks are those that are completed and not unverified."""
    phase: str | None = None
    q: str = ""


class Timeline(Page[TaskRow], frozen=True):
    until: int
    """The time at which to end spans that are still open."""


class TaskQuery(Query, frozen=True):
    start: Offset | None = None
    """The index of the first remark to return. By default, the last page is returned."""


class ClippedRemark(Remark, frozen=True, kw_only=True):
    size: int
    """The length of the whole text, before it was clipped."""


class TaskPage(Data, frozen=True):
    run_id: str
    workflow: str
    rehearsal: bool
    task: TaskRow
    until: int
    provider: str
    model: str | None
    takes_messages: bool
    replayed_from: str | None
    member: str | None
    work_id: str | None
    has_worktree: bool
    structured: Excerpt | None
    verification: VerificationReport | None
    conversation: list[ClippedRemark]
    start: int
    total: int
    events: list[Event]
    """Its latest model requests, evidence, refusals and messages."""
    error_size: int = 0
    """The length of its whole error, of which `task.note` may hold only the start."""
    runs_on: str | None = None
    """With a cluster, its node and worker, or why it stays with the host."""


class Diff(Data, frozen=True):
    worktree: diff_and_merge.WorktreeDiff | None
    patch: Excerpt


def timeline(context: WebContext, run_id: str, query: TasksQuery) -> Timeline:
    """A page of tasks: those started, in order, and then those that are queued."""
    start, size, wanted = (query.page - 1) * query.page_size, query.page_size, query.q.strip().casefold()
    with context.traces.of(run_id) as trace:
        state = trace.state
        tasks = list(state.tasks.values())
        if query.status or query.phase is not None or wanted:
            tasks = [
                task
                for task in tasks
                if _has_status(state, task, query.status)
                and query.phase in (None, task.phase)
                and (wanted in task.name.casefold() or wanted == task.id)
            ]
        rows, queue = [_row(trace, task) for task in tasks[start : start + size]], Queue(0, ())
        if query.status in (None, "waiting") and not trace.hostless and state.status not in TERMINAL:
            with suppress(HostGone):
                skip = max(0, start - len(tasks))
                queue = context.host.request(GetQueue(run_id, skip, size - len(rows), query.phase, wanted))
        for each in queue.tasks:
            spans = [Span("queued", trace.asked_at(each.call), None)]
            rows.append(
                TaskRow(each.id, clip(each.name, 200), each.phase, "waiting", spans, False, note=each.wait)
            )
        total = len(tasks) + queue.total
        return Timeline(rows, query.page, pages(total, size), total, _until(trace))


def task(context: WebContext, run_id: str, name: str, query: TaskQuery) -> TaskPage:
    with context.traces.of(run_id) as trace:
        state = trace.state
        task = state.tasks[find_task(state, name)]
        records, result = trace.records.get(task.id, []), task.result
        said = _conversation(context, trace, task)
        start = max(0, len(said) - _REMARKS) if query.start is None else query.start
        member, work_id = state.team.parts[task.id] if state.team else (None, None)
        others = [each for each in records if not isinstance(each.fact, e.AgentStarted)]
        return TaskPage(
            run_id=run_id,
            workflow=context.reader.brief(run_id).display_name,
            task=replace(_row(trace, task), note=_note(state, task)),
            rehearsal=state.start.rehearsal,
            until=_until(trace),
            provider=task.provider,
            model=task.model,
            takes_messages=task.id in state.active or (is_batched(state, task) and not trace.hostless),
            replayed_from=task.hit and task.hit.from_run_id,
            member=member,
            work_id=work_id,
            has_worktree=bool(task.worktree or (result and result.worktree)),
            structured=excerpt(result.structured) if result and result.structured is not UNSET else None,
            verification=result and result.verification,
            conversation=[
                ClippedRemark(
                    each.role,
                    clip(each.text, _REMARK_CHARS),
                    each.tool,
                    each.repair,
                    each.delivery,
                    size=len(each.text),
                )
                for each in said[start : start + _REMARKS]
            ],
            start=start,
            total=len(said),
            events=[bounded(each.event()) for each in others[-_EVENTS:]],
            error_size=len(result.error or "") if result else 0,
            runs_on=site.text if (site := site_of(task)) else None,
        )


def remark(context: WebContext, run_id: str, name: str, number: str, query: From) -> Excerpt:
    """The full text of one remark, which the task's page may have truncated."""
    with context.traces.of(run_id) as trace:
        said = _conversation(context, trace, trace.state.tasks[find_task(trace.state, name)])
    if number not in map(str, range(len(said))):
        raise BadInput("UNKNOWN_REMARK", f"The conversation has {len(said)} remarks, counted from 0.")
    return excerpt(said[int(number)].text, query.offset)


def _conversation(context: WebContext, trace: Trace, task: TaskState) -> list[Remark]:
    facts = (each.fact for each in trace.records.get(task.id, ()))
    return conversation_of(context.reader, trace.state, task, facts)


def diff(context: WebContext, run_id: str, name: str, query: From) -> Diff:
    for worktree, patch in diff_and_merge.diff(context.reader, run_id, name, binary=False):
        return Diff(worktree, excerpt(patch.decode(errors="replace"), query.offset))
    return Diff(None, excerpt(""))


def _until(trace: Trace) -> int:
    return now_ms() if trace.state.status in ("running", "paused") else trace.state.updated_at


def _shown(state: RunState, task: TaskState) -> Shown:
    done = "replayed" if task.hit else "completed"
    return _SHOWN.get(item_status(state, task), done if task.result else "waiting")


def _has_status(state: RunState, task: TaskState, wanted: str | None) -> bool:
    shown, detail = _shown(state, task), item_detail(state, task)
    return (shown == "completed" and not detail) if wanted == "clean" else wanted in (None, shown, detail)


def _row(trace: Trace, task: TaskState) -> TaskRow:
    marks = trace.marks[task.id][-_MOST_SPANS:]
    spans = [
        Span(kind, start, end)
        for (start, kind), (end, _) in pairwise([*marks, (None, None)])
        if kind and start
    ]
    note = _note(trace.state, task)
    return TaskRow(
        task.id,
        clip(task.name, 200),
        task.phase,
        _shown(trace.state, task),
        spans,
        started=True,
        ended_at=marks[-1][0] if task.result else None,
        usage=usage_row(task.spend),
        note=note and clip(note, 300),
        detail=item_detail(trace.state, task),
        kept=bool(task.hit and task.hit.kept),
    )


def _note(state: RunState, task: TaskState) -> str | None:
    if result := task.result:
        doubts = " ".join(result.verification_warnings or ())
        unverified = doubts and f"Unverified: {doubts}"
        note = result.error or unverified or (None if result.succeeded else result.stop_reason)
        return clip(note, _REMARK_CHARS) if note else None
    if task.id in state.active or state.status in TERMINAL:
        return None
    if asked := [id for id, question in state.questions.items() if question.task_id == task.id]:
        return f"a person's answer to {asked[0]}"
    if batch := task_batch_wait(state, task):
        return batch
    if state.status != "running":
        return "the run to be resumed"
    if task.displaced:
        return f"another place to run, since {task.displaced.rstrip('.')}"
    return "its next turn" if state.team else "a slot"
