"""The server-sent event streams. A client can resume each after a dropped connection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from ...protocol.errors import BadInput, CallboardError
from ...protocol.run_state import TERMINAL
from ...storage.lock import live_host
from .context import WebContext
from .http import Query, as_json, query_of

_LOOK_SECONDS = 0.25
_BEAT_LOOKS = 20
_BATCH = 500
_SEND_SECONDS = 30


class After(Query, frozen=True):
    after: Annotated[int, Meta(ge=-1, le=2**53)] = -1


class Once(Query, frozen=True):
    once: bool = False


def changes(context: WebContext, request: Request) -> Response:
    """Stream the store's revision: at once, on each change, and every five seconds. `once` is for polling."""
    if query_of(request, Once).once:
        hosted = bool(live_host(context.reader.root))
        return as_json(
            {"revision": context.reader.revision(), "pageRevision": context.page_revision, "hosted": hosted}
        )

    async def revisions() -> AsyncIterator[dict[str, object]]:
        told, looks = None, 0
        with suppress(CallboardError):
            while True:
                # A host's death changes its runs' status without any write, so watch the host too.
                now = context.reader.revision(), live_host(context.reader.root)
                looks += 1
                if now != told or looks >= _BEAT_LOOKS:
                    data = {"revision": now[0], "pageRevision": context.page_revision}
                    told, looks = now, 0
                    yield {"id": str(now[0]), "retry": 1000, "data": msgspec.json.encode(data).decode()}
                await asyncio.sleep(_LOOK_SECONDS)

    return EventSourceResponse(revisions(), send_timeout=_SEND_SECONDS)


def events(context: WebContext, run_id: str, request: Request) -> EventSourceResponse:
    """A run's events after `Last-Event-ID` or `after`, and then each new one, until it has ended."""
    after = query_of(request, After).after
    if last := request.headers.get("last-event-id"):
        if not (last.isascii() and last.isdecimal() and len(last) < 16):
            raise BadInput("BAD_PARAMETER", "Bad header `Last-Event-ID`: it must be an event's seq.")
        after = int(last)
    if after >= (count := context.reader.brief(run_id).event_count):
        raise BadInput("BAD_PARAMETER", f"Bad parameter `after`: the run's last event is {count - 1}.")

    def batch(start: int) -> tuple[list[dict[str, object]], bool]:
        brief = context.reader.brief(run_id)
        over = brief.status in TERMINAL
        records = (
            islice(context.reader.records_from(run_id, start), _BATCH) if start < brief.event_count else ()
        )
        return [{"id": str(r.seq), "data": msgspec.json.encode(r.event()).decode()} for r in records], over

    async def stream() -> AsyncIterator[dict[str, object]]:
        start = after + 1
        with suppress(CallboardError):
            while True:
                found, over = await run_in_threadpool(batch, start)
                start += len(found)
                for each in found:
                    yield each
                if over and not found:
                    yield {"event": "end", "data": "{}"}
                    return
                if not found:
                    await asyncio.sleep(_LOOK_SECONDS)

    return EventSourceResponse(stream(), send_timeout=_SEND_SECONDS)
