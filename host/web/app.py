"""The workbench as an ASGI application: which route does what."""

import re
import secrets
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...protocol.control import GetMetrics
from ...protocol.errors import BadInput, CallboardError
from ..api.host_api import HostApi, PathLike
from ..operations.catalog import Library
from ..project.inputs import load_settings, workspace_at
from ..runtime import Runtime
from . import comparison, controls, full_text, overview, results, runs, streams, tasks, teams
from .auth import Authenticator
from .context import WebContext
from .http import Body, From, Paged, Query, as_json, body_of, failure, query_of, refusal

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
TOKEN = re.compile(r"[A-Za-z0-9_-]{16,}")


class Workbench:
    """The workbench's ASGI app. Serve it, or mount it under any path. Its page is at `/?token=TOKEN`.

    `host` is a `Runtime`, or what `connect` returns. The other arguments override the `workbench` settings.
    Without a `Runtime`, those are read from the workspace, unless it is `untrusted`.
    """

    def __init__(
        self,
        host: HostApi,
        *,
        token: str | None = None,
        workspace: PathLike | None = None,
        allowed_hosts: Iterable[str] = (),
        open_metrics: bool | None = None,
        untrusted: bool | None = None,
    ) -> None:
        self.token = secrets.token_urlsafe(24) if token is None else token
        if not TOKEN.fullmatch(self.token):
            raise BadInput("BAD_TOKEN", "The workbench's token must be 16 or more letters, digits, - and _.")
        own = host if isinstance(host, Runtime) else None
        folder = workspace_at(workspace or (own.workspace if own else "."))
        settings = own.settings if own else load_settings(folder, {"untrusted": untrusted})
        self.routes = _routes(WebContext(host, folder, settings))
        app = Starlette(routes=self.routes, exception_handlers=_HANDLERS)
        is_open = settings.workbench.open_metrics if open_metrics is None else open_metrics
        hosts = (*settings.workbench.allowed_hosts, *allowed_hosts)
        self._app = Authenticator(
            app, self.token, hosts, ("/health", "/metrics") if is_open else ("/health",)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


def _routes(context: WebContext) -> list[Route]:
    def named(request: Request) -> list[Any]:
        return [
            context.reader.find(value) if key == "run" else value
            for key, value in request.path_params.items()
        ]

    def get(path: str, read: Callable[..., object], query: type[Query] | None = None) -> Route:
        def endpoint(request: Request) -> Response:
            given = query_of(request, query or Query)
            found = read(context, *named(request), *([given] if query else []))
            return found if isinstance(found, Response) else as_json(found)

        return Route(path, endpoint)

    def post(path: str, act: Callable[..., object], body: type[Body] = Body) -> Route:
        def carry_out(request: Request, given: Body) -> object:
            try:
                return act(context, *named(request), given)
            finally:
                context.changed()

        async def endpoint(request: Request) -> Response:
            return as_json(await run_in_threadpool(carry_out, request, await body_of(request, body)))

        return Route(path, endpoint, methods=["POST"])

    def stream(path: str, follow: Callable[..., Response]) -> Route:
        def endpoint(request: Request) -> Response:
            return follow(context, *named(request), request)

        return Route(path, endpoint)

    return [
        get("/", partial(_asset, name="index.html")),
        get("/assets/{name}", _asset),
        get("/health", _health),
        get("/metrics", _metrics),
        get("/state", overview.state),
        get("/state/detail", overview.detail, overview.DetailQuery),
        get("/catalog", _catalog),
        get("/questions/{id}", overview.question),
        get("/runs/{run}", runs.run),
        *(get(f"/runs/{{run}}/{which}", partial(runs.document, which), From) for which in runs.DOCUMENTS),
        get("/runs/{run}/error", full_text.run_error, From),
        get("/runs/{run}/log", runs.log, Paged),
        get("/runs/{run}/log/{seq}/{field}", full_text.event_field, From),
        get("/runs/{run}/artifacts/{name:path}", runs.artifact, From),
        get("/runs/{run}/results", results.table, results.ResultsQuery),
        get("/runs/{run}/results/download", results.download, results.DownloadQuery),
        get("/runs/{run}/compare/{other}", comparison.comparison, comparison.ComparisonQuery),
        get("/runs/{run}/tasks", tasks.timeline, tasks.TasksQuery),
        get("/runs/{run}/tasks/{task}", tasks.task, tasks.TaskQuery),
        get("/runs/{run}/tasks/{task}/remarks/{number}", tasks.remark, From),
        get("/runs/{run}/tasks/{task}/answer", full_text.answer, From),
        get("/runs/{run}/tasks/{task}/error", full_text.task_error, From),
        get("/runs/{run}/tasks/{task}/diff", tasks.diff, From),
        get("/teams/{run}", teams.team, teams.TeamQuery),
        get("/teams/{run}/members/{name:path}", teams.member, teams.TeamQuery),
        get("/teams/{run}/works/{id:path}", teams.work),
        stream("/events", streams.changes),
        stream("/runs/{run}/events", streams.events),
        post("/runs", controls.start_run, controls.StartRunBody),
        post("/runs/{run}/pause", controls.pause),
        post("/runs/{run}/resume", controls.resume, controls.ResumeBody),
        post("/runs/{run}/fork", controls.fork, controls.ForkBody),
        post("/runs/{run}/stop", controls.stop),
        post("/runs/{run}/tasks/{task}/send", controls.send, controls.Say),
        post("/teams", controls.start_team, controls.StartTeamBody),
        post("/teams/{run}/instruct", controls.instruct, controls.Instruct),
        post("/teams/{run}/continue", controls.continue_work, controls.Continue),
        post("/teams/{run}/interrupt", controls.interrupt, controls.InterruptBody),
        post("/teams/{run}/member", controls.steer_member, controls.OfMember),
        post("/questions/{id}/answer", controls.answer, controls.Answer),
    ]


def _asset(context: WebContext, name: str) -> Response:
    if name not in context.assets:
        raise HTTPException(404)
    content = context.assets[name]
    if name == "index.html":
        content = content.replace(b"{{revision}}", context.page_revision.encode())
    return Response(content, media_type=_TYPES[Path(name).suffix])


def _health(context: WebContext) -> Response:
    found = overview.health(context)
    return as_json(found, 200 if found.ok else 503)


def _metrics(context: WebContext) -> Response:
    return Response(context.host.request(GetMetrics()), media_type="text/plain; version=0.0.4")


def _catalog(context: WebContext) -> dict[str, object]:
    settings = context.settings
    found = Library(context.host.root, context.workspace, settings=settings).list()
    defaults = {
        "model": settings.default_agent or settings.model,
        "permissions": settings.permissions,
        "allow": settings.allow,
        "maxCost": settings.max_cost,
        "maxTokens": settings.max_tokens,
        "batch": settings.batch,
        "checks": [argv[2] if argv[:-1] == ("sh", "-c") else shlex.join(argv) for argv in settings.checks],
        "isolated": settings.isolated,
        "currency": settings.cost_currency,
    }
    return {"entries": found.entries, "truncated": found.truncated, "defaults": defaults}


def _ours(_: Request, error: Exception) -> Response:
    assert isinstance(error, CallboardError)
    return failure(error)


def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    answer = refusal(error.status_code, "NO_SUCH_ROUTE", f"There is no such {request.method} route.")
    answer.headers.update(error.headers or {})
    return answer


_HANDLERS: dict[Any, Callable[[Request, Exception], Response]] = {
    CallboardError: _ours,
    HTTPException: _no_route,
}
