"""The routes about a run's results: a page of the table, and the download of all its rows."""

from itertools import chain
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from ...protocol.tasks import TaskStatus
from ...protocol.values import as_text, clip
from ...protocol.views.results import ResultRow, matches
from ...storage.export import FieldColumns, csv_chunks, jsonl_chunks
from ...storage.results import EarlierCosts
from .context import WebContext
from .http import Number, Page, Query, pages

_CELL_CHARS = 300
_MOST_FIELDS = 20


class ResultFilter(Query, frozen=True):
    status: TaskStatus | None = None
    phase: str | None = None
    q: str = ""


class ResultsQuery(ResultFilter, frozen=True):
    page: Number = 1
    page_size: Annotated[int, Meta(ge=1, le=200)] = 50


class DownloadQuery(ResultFilter, frozen=True):
    format: Literal["csv", "jsonl"] = "csv"


class ResultsTable(Page[ResultRow], frozen=True):
    """Its rows' texts are clipped, and each `structured` is a list of texts: one for each of `columns`."""

    columns: list[str]


def table(context: WebContext, run_id: str, query: ResultsQuery) -> ResultsTable:
    rows, costs = _rows(context, run_id, query)
    start = (query.page - 1) * query.page_size
    shown = rows[start : start + query.page_size]
    columns = FieldColumns(_MOST_FIELDS)
    for row in shown:
        columns.add(row.structured)
    names = columns.names()
    items = [
        replace(
            costs.added_to(row),
            name=clip(row.name, _CELL_CHARS),
            text=clip(row.text, _CELL_CHARS),
            error=row.error and clip(row.error, _CELL_CHARS),
            structured=None
            if row.structured is None
            else [
                "" if value is None else clip(as_text(value), _CELL_CHARS)
                for value in columns.values(row.structured, names)
            ],
        )
        for row in shown
    ]
    heads = [clip(name, _CELL_CHARS) for name in names.values()]
    return ResultsTable(items, query.page, pages(len(rows), query.page_size), len(rows), heads)


def download(context: WebContext, run_id: str, query: DownloadQuery) -> Response:
    found, costs = _rows(context, run_id, query)
    rows = map(costs.added_to, found)
    if query.format == "csv":
        # Without the mark, Excel reads UTF-8 in the system's own encoding.
        chunks, kind = chain("\ufeff", csv_chunks(rows)), "text/csv"
    else:
        chunks, kind = jsonl_chunks(rows), "application/jsonl"
    disposition = f'attachment; filename="{run_id[:12]}-results.{query.format}"'
    return StreamingResponse(chunks, media_type=kind, headers={"content-disposition": disposition})


def _rows(context: WebContext, run_id: str, query: ResultFilter) -> tuple[list[ResultRow], EarlierCosts]:
    """The rows that match, as their tasks were asked for."""
    with context.traces.of(run_id) as trace:
        rows, costs = trace.rows.copy(), trace.costs
    found = (row for row in rows if matches(row, query.status, query.phase, query.q))
    return sorted(found, key=lambda row: row.order), costs
