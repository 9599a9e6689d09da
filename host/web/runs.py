"""The routes about one run: its phases, script, result, log and artifacts."""

from pathlib import Path

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ...protocol.base import Data, Json
from ...protocol.errors import BadInput
from ...protocol.events import Event
from ...protocol.run_state import open_questions
from ...protocol.values import as_text, clip
from ...protocol.views.missing import missing_abilities
from ...protocol.views.phases import ItemDetail, ItemStatus, phase_views
from ...protocol.views.run_warnings import warnings_of
from ...protocol.views.snapshot import Snapshot
from ...storage.unmerged import with_merge_step
from .context import WebContext, now_ms
from .http import Excerpt, From, Page, Paged, excerpt, page_of
from .overview import UsageRow, usage_row
from .run_cache import logged_event

DOCUMENTS = ("script", "args", "result")
_MOST = 100
_CHARS = 4000


class Phase(Data, frozen=True):
    name: str
    status: ItemStatus
    counts: dict[str, int]
    """Its tasks, counted by status."""
    detail: ItemDetail | None = None


class RunDetail(Data, frozen=True):
    run: Snapshot
    now: int
    updated_at: int
    successor: str | None
    """The linked run that resumed it."""
    usage: UsageRow
    phases: list[Phase]
    warnings: list[str]
    questions: list[str]
    active: dict[str, str]
    """The names of the tasks that can take a message, by id."""
    artifacts: list[str]
    log_lines: int
    currency: str
    """That of its cost limit."""
    error_size: int
    """The length of its whole error, of which `run.error` may hold only the start."""


class Document(Excerpt, frozen=True):
    name: str
    present: bool


def run(context: WebContext, run_id: str) -> RunDetail:
    brief = context.reader.brief(run_id)
    with context.traces.of(run_id) as trace:
        state = trace.state
        phases = phase_views(state).items()
        brief = with_merge_step(brief, state)
        return RunDetail(
            run=replace(
                brief,
                error=brief.error and clip(brief.error, _CHARS),
                missing=missing_abilities(state) or None,
            ),
            now=now_ms(),
            updated_at=state.updated_at,
            successor=context.reader.successor(run_id),
            usage=usage_row(state.spend),
            phases=[Phase(name, it.status, it.counts, it.detail) for name, it in phases][:_MOST],
            warnings=[clip(line, _CHARS) for line in warnings_of(state)[:_MOST]],
            questions=[each.id for each in open_questions(state)[:_MOST]],
            active={id: task.name for id, task in state.tasks.items() if id in state.active},
            artifacts=list(state.artifacts)[: 10 * _MOST],
            log_lines=len(trace.log),
            currency=context.settings.cost_currency,
            error_size=len(brief.error or ""),
        )


def document(which: str, context: WebContext, run_id: str, query: From) -> Document:
    name, value = which, UNSET
    if which == "result":
        with context.traces.of(run_id) as trace:
            value = trace.state.result if trace.state.status == "completed" else UNSET
    else:
        launch = context.reader.launch(run_id)
        name, value = (launch.source.file, launch.source.text) if which == "script" else (name, launch.args)
    return _document(name, value, query)


def artifact(context: WebContext, run_id: str, name: str, query: From) -> Document:
    with context.traces.of(run_id) as trace:
        path = trace.state.artifacts.get(name)
    if path is None:
        raise BadInput("UNKNOWN_ARTIFACT", f"{run_id} has no artifact '{clip(name, 80)}'.")
    try:
        # Not the stored path, since the root may have been moved.
        value = msgspec.json.decode(
            (context.reader.root / "artifacts" / run_id / Path(path).name).read_bytes()
        )
    except (OSError, ValueError) as error:
        raise BadInput("UNKNOWN_ARTIFACT", f"Cannot read the artifact '{clip(name, 80)}': {error}.") from None
    return _document(name, value, query)


def log(context: WebContext, run_id: str, query: Paged) -> Page[Event]:
    """Newest first."""
    with context.traces.of(run_id) as trace:
        page = page_of(trace.log[::-1], query)
    return Page([bounded(logged_event(record)) for record in page.items], page.page, page.pages, page.total)


def bounded(event: Event) -> Event:
    """The event with long fields truncated, and their full sizes in `cut`."""
    texts = {name: as_text(value) for name, value in event.data.items() if name != "evidence"}
    cut = {name: len(text) for name, text in texts.items() if len(text) > _CHARS}
    short = {name: clip(texts[name], _CHARS) for name in cut}
    return replace(event, data={**event.data, **short, "cut": cut}) if cut else event


def _document(name: str, value: Json, query: From) -> Document:
    part = excerpt("" if value is UNSET else value, query.offset)
    return Document(part.text, part.size, part.next, name, value is not UNSET)
