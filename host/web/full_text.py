"""The routes that give, a page at a time, the texts that other routes truncate."""

from itertools import chain

from msgspec import UNSET

from ...protocol.errors import BadInput
from ...protocol.values import clip
from ...storage.reader import find_task
from .context import WebContext
from .http import Excerpt, From, excerpt
from .run_cache import logged_event


def event_field(context: WebContext, run_id: str, seq: str, field: str, query: From) -> Excerpt:
    """One field of an event in a run's log or on a task's page."""
    with context.traces.of(run_id) as trace:
        for record in chain(trace.log, *trace.records.values()):
            if str(record.seq) == seq and field in (data := logged_event(record).data):
                return excerpt(data[field], query.offset)
    raise BadInput("UNKNOWN_REMARK", f"{run_id} has no event {clip(seq, 20)} with '{clip(field, 80)}'.")


def answer(context: WebContext, run_id: str, name: str, query: From) -> Excerpt:
    """A task's validated answer."""
    with context.traces.of(run_id) as trace:
        result = trace.state.tasks[find_task(trace.state, name)].result
    if result is None or result.structured is UNSET:
        raise BadInput("UNKNOWN_REMARK", f"The task '{clip(name, 80)}' has no validated answer.")
    return excerpt(result.structured, query.offset)


def run_error(context: WebContext, run_id: str, query: From) -> Excerpt:
    """Why a run failed or was stopped; empty if neither."""
    return excerpt(context.reader.brief(run_id).error or "", query.offset)


def task_error(context: WebContext, run_id: str, name: str, query: From) -> Excerpt:
    """Why a task failed."""
    with context.traces.of(run_id) as trace:
        result = trace.state.tasks[find_task(trace.state, name)].result
    if result is None or not result.error:
        raise BadInput("UNKNOWN_REMARK", f"The task '{clip(name, 80)}' has no error.")
    return excerpt(result.error, query.offset)
