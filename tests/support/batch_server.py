"""A `ModelServer` that also has Anthropic's and OpenAI's batch APIs, and OpenAI's Responses API.

with BatchServer(lambda request: "Done.", hold=True) as server:
    ...
    server.wait_until(lambda: server.batches)
    server.release()

The script answers batched requests too, when their batch ends. An `Error` makes an errored result, and
`Unrun` an expired or cancelled one. `fail` makes the next call to a route go wrong.
"""

import contextlib
import email
import itertools
import json
import re
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import parse_qsl

from . import model_server
from .model_server import Error, ModelServer, Reply, Request, Verbatim

BATCH_MODELS = {
    "anthropic": "anthropic:claude-sonnet-5-5",
    "responses": "openai:gpt-5",
    "chat": "openai-chat:gpt-5",
}
Route = Literal["upload", "create", "list", "status", "results", "cancel", "delete"]


@dataclass(frozen=True)
class Unrun:
    """A script's answer for a batched request that the provider never ran."""

    why: Literal["expired", "canceled"] = "expired"


@dataclass(frozen=True)
class Lost:
    """The call takes effect and `then` runs, but the client gets `error`, or else a closed connection."""

    error: Error | None = None
    then: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Cut:
    """The connection closes halfway through the body."""


@dataclass
class ServedBatch:
    id: str
    route: str
    """The path that its requests would have been sent to directly."""
    requests: dict[str, Request]
    """By custom id, as the results are."""
    created: float
    metadata: dict[str, str] | None = None
    input_file: str | None = None
    results: dict[str, Any] = field(default_factory=dict)
    state: str = "in_progress"
    """One of OpenAI's names."""
    problems: list[dict[str, Any]] = field(default_factory=list)
    listed: bool = True
    cancelled: bool = False
    """Whether a client asked for that."""

    @property
    def ended(self) -> bool:
        return self.state not in ("in_progress", "cancelling")


class BatchServer(ModelServer):
    def __init__(self, script, *args, hold=False, **options):
        """A batch ends as soon as it is created, or with `hold`, when it is released."""
        super().__init__(script, *args, **options)
        self.hold = hold
        self.slow_cancel = False
        """Whether a cancelled batch stays open until it is released."""
        self.clock_lead = 0.0
        self.batches: list[ServedBatch] = []
        self.direct: list[Request] = []
        """The part of `requests` that came in no batch."""
        self.billed: list[Request] = []
        """The batched requests that succeeded."""
        self.files: dict[str, bytes] = {}
        self.calls: list[Route] = []
        self._faults = defaultdict(deque)
        self._late = deque()
        self._ids = itertools.count(1)
        self._running = threading.RLock()
        self._batching = threading.local()
        self._http.RequestHandlerClass = type("Handler", (_BatchRoutes, self._http.RequestHandlerClass), {})

    def fail(self, route: Route, *faults: Error | Verbatim | Lost | Cut) -> None:
        """Spoil the next calls to a route, one for each fault."""
        self._faults[route].extend(faults)

    def fail_validation(self, code="token_limit_exceeded", message="Enqueued token limit reached", line=None):
        """Accept OpenAI's next batch, and then fail it. By default its queue is full."""
        self._late.append({"code": code, "message": message, "line": line})

    def release(self, *batches: ServedBatch, run: int | None = None) -> None:
        """End these batches, or all open ones. All but the first `run` requests expire or are cancelled."""
        with self._running:
            for batch in [batch for batch in batches or self.batches if not batch.ended]:
                unrun = Unrun("canceled" if batch.cancelled else "expired")
                for at, (custom_id, request) in enumerate(batch.requests.items()):
                    batch.results[custom_id] = self._run(request) if run is None or at < run else unrun
                expired = Unrun() in batch.results.values()
                batch.state = "cancelled" if batch.cancelled else "expired" if expired else "completed"
                self._write_results(batch)
        self._notify()

    def answer(self, request):
        if not getattr(self._batching, "on", False):
            self.direct.append(request)
        return super().answer(request)

    def _run(self, request):
        if request.body.get("stream") or "stream_options" in request.body:
            return Error(400, "A request in a batch cannot be streamed.")
        self._batching.on = True
        try:
            reply = self.answer(request)
        finally:
            self._batching.on = False
        if not isinstance(reply, Error | Unrun):
            self.billed.append(request)
        return reply

    def _notify(self):
        with self._changed:
            self._changed.notify_all()

    def _write_results(self, batch):
        line = _anthropic_line if batch.route == "/v1/messages" else _openai_line
        for custom_id, reply in reversed(batch.results.items()):
            failed = batch.input_file and isinstance(reply, Error | Unrun)
            name = f"file-{batch.id}-{'errors' if failed else 'output'}"
            shown = {"custom_id": custom_id} | line(batch.requests[custom_id], reply)
            self.files.setdefault(name, bytearray()).extend(
                json.dumps(shown, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
            )

    def _serve(self, route, wire, name, query, headers, content):
        """The answer to a call: JSON, a file's bytes or an `Error`."""
        batches = [batch for batch in self.batches if (batch.input_file is None) == (wire == "anthropic")]
        batch = next((batch for batch in batches if batch.id == name), None)
        match route:
            case "upload":
                form = email.message_from_bytes(
                    f"content-type: {headers['content-type']}\n\n".encode() + content
                )
                [file] = [part for part in form.get_payload() if part.get_filename()]
                self.files[name := f"file-{next(self._ids)}"] = file.get_payload(decode=True)
                return {"id": name, "object": "file", "purpose": "batch"}
            case "delete":
                return {"id": name, "deleted": self.files.pop(name, None) is not None}
            case "create":
                return self._create(wire, json.loads(content), headers)
            case "list":
                listed = [batch for batch in reversed(batches) if batch.listed]
                after = query.get("after_id" if wire == "anthropic" else "after")
                rest = listed[[batch.id for batch in listed].index(after) + 1 :] if after else listed
                page = rest[: int(query.get("limit", 20))]
                return {"data": [self._show(batch) for batch in page], "has_more": len(page) < len(rest)}
            case "results" if (file := f"file-{name}-output" if batch else name) in self.files:
                return bytes(self.files[file])
            case "status" if batch:
                return self._show(batch)
            case "cancel" if batch and batch.ended:
                return Error(409, "The batch has ended.")
            case "cancel" if batch:
                batch.cancelled, batch.state = True, "cancelling"
                shown = self._show(batch)
                if not self.slow_cancel:
                    self.release(batch, run=0)
                return shown
        return Error(404, f"There is no {name}.")

    def _create(self, wire, body, headers):
        if wire == "anthropic":
            route, lines = "/v1/messages", [(line["custom_id"], line["params"]) for line in body["requests"]]
        else:
            route, file = body["endpoint"], self.files[body["input_file_id"]]
            lines = [
                (x["custom_id"], x["body"]) for x in map(json.loads, file.splitlines()) if x["url"] == route
            ]
        requests = {id: _read(route, each, headers) for id, each in lines if re.fullmatch(r"[\w-]{1,64}", id)}
        if not 0 < len(requests) == len(lines):
            return Error(400, "A batch needs requests, with valid and distinct custom ids.")
        if wire == "openai" and len({request.model for request in requests.values()}) > 1:
            return Error(400, "A batch takes one model.")
        name, now = f"batch_{next(self._ids)}", time.time() + self.clock_lead
        batch = ServedBatch(name, route, requests, now, body.get("metadata"), body.get("input_file_id"))
        shown = self._show(batch)
        if wire == "openai" and self._late:
            batch.state, batch.problems = "failed", [self._late.popleft()]
        self.batches.append(batch)
        if not self.hold:
            self.release(batch)
        return shown

    def _show(self, batch):
        kinds = [_outcome(reply) for reply in batch.results.values()] if batch.ended else []
        if batch.input_file is None:
            counts = {kind: kinds.count(kind) for kind in ("succeeded", "errored", "canceled", "expired")}
            status = "ended" if batch.ended else "canceling" if batch.cancelled else "in_progress"
            return {
                "id": batch.id,
                "processing_status": status,
                "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
                "request_counts": counts | {"processing": len(batch.requests) - len(kinds)},
            }
        done = kinds.count("succeeded")
        return {
            "id": batch.id,
            "status": batch.state,
            "created_at": int(batch.created),
            "metadata": batch.metadata,
            "input_file_id": batch.input_file,
            "output_file_id": f"file-{batch.id}-output" if done else None,
            "error_file_id": f"file-{batch.id}-errors" if done < len(kinds) else None,
            "errors": {"data": batch.problems} if batch.problems else None,
            "request_counts": {"total": len(batch.requests), "completed": done, "failed": len(kinds) - done},
        }


_ROUTES = {
    r"POST /v1/files()": "upload",
    r"DELETE /v1/files/([\w-]+)": "delete",
    r"GET /v1/files/([\w-]+)/content": "results",
    r"GET /v1/messages/batches/(\w+)/results": "results",
    r"POST /v1(?:/messages)?/batches()": "create",
    r"GET /v1(?:/messages)?/batches()": "list",
    r"GET /v1(?:/messages)?/batches/(\w+)": "status",
    r"POST /v1(?:/messages)?/batches/(\w+)/cancel": "cancel",
}


class _BatchRoutes:
    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.owner.clock_lead)

    def do_POST(self):
        owner, (path, _, query) = self.server.owner, self.path.partition("?")
        matches = ((route, re.fullmatch(form, f"{self.command} {path}")) for form, route in _ROUTES.items())
        route, name = next(((route, found[1]) for route, found in matches if found), (None, None))
        if route is None and path != "/v1/responses":
            return super().do_POST() if self.command == "POST" else self._reply("openai", Error(404))
        length = int(self.headers.get("content-length", 0))
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError("The client hung up")
        headers = {name.lower(): value for name, value in self.headers.items()}
        wire = "anthropic" if path.startswith("/v1/messages") else "openai"
        if route is None:
            reply = owner.answer(request := _read(path, json.loads(content), headers))
            return self._reply(wire, _whole(request, reply) if isinstance(reply, Reply) else reply)
        fault = owner._faults[route].popleft() if owner._faults[route] else None
        served = fault
        if not isinstance(fault, Error | Verbatim):
            served = owner._serve(route, wire, name, dict(parse_qsl(query)), headers, content)
        owner.calls.append(route)
        owner._notify()
        if isinstance(fault, Lost):
            fault.then()
            return self._reply(wire, fault.error) if fault.error else self._hang_up()
        if isinstance(fault, Cut):
            body = served if isinstance(served, bytes) else json.dumps(served).encode()
            self._send(200, "application/json", body[: len(body) // 2], {"content-length": str(len(body))})
            return self._hang_up()
        return self._reply(wire, served)

    do_GET = do_DELETE = do_POST

    def _reply(self, wire, reply):
        match reply:
            case Verbatim():
                self._send(reply.status, reply.content_type, reply.body)
            case Error():
                body = json.dumps(model_server._error(wire, reply)).encode()
                self._send(reply.status, "application/json", body, reply.headers)
            case bytes():
                self._send(200, "application/octet-stream", reply)
            case _:
                self._send(200, "application/json", json.dumps(reply).encode())

    def _hang_up(self):
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


def _outcome(reply):
    return reply.why if isinstance(reply, Unrun) else "errored" if isinstance(reply, Error) else "succeeded"


def _anthropic_line(request, reply):
    result = {"type": _outcome(reply)}
    if isinstance(reply, Error):
        result["error"] = model_server._error("anthropic", reply)
    elif not isinstance(reply, Unrun):
        result["message"] = _whole(request, reply)
    return {"result": result}


def _openai_line(request, reply):
    if isinstance(reply, Unrun):
        code = "batch_expired" if reply.why == "expired" else "batch_cancelled"
        return {"response": None, "error": {"code": code, "message": "The request was not run."}}
    failed = isinstance(reply, Error)
    body = model_server._error("openai", reply) if failed else _whole(request, reply)
    return {"response": {"status_code": reply.status if failed else 200, "body": body}, "error": None}


def _texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def _read(route, body, headers):
    if route != "/v1/responses":
        return model_server._read("anthropic" if route == "/v1/messages" else "openai", body, headers)

    def texts(*roles):
        contents = [item["content"] for item in body["input"] if item.get("role") in roles]
        return [text for content in contents for text in _texts(content)]

    system = "\n\n".join(filter(None, [body.get("instructions"), *texts("system", "developer")]))
    outputs = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
    results = ["".join(_texts(output)) for output in outputs]
    said = (item.get("role") == "assistant" or item.get("type") == "function_call" for item in body["input"])
    responses = sum(by_model for by_model, _ in itertools.groupby(said))
    tools = [tool.get("name", tool["type"]) for tool in body.get("tools", [])]
    return Request("openai", body["model"], system, texts("user"), results, tools, responses, body, headers)


_ids = itertools.count(1)


def _whole(request, reply):
    if isinstance(reply, Verbatim):
        return json.loads(reply.body)
    if "input" not in request.body:
        return model_server._whole(request, reply)
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": [text]}
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{next(_ids)}",
            "call_id": f"call_{next(_ids)}",
            "name": call.name,
        }
        | {"arguments": model_server._arguments(call)}
        for call in reply.calls
    ]
    reason = {"done": None, "length": "max_output_tokens", "filter": "content_filter"}[reply.stop]
    whole = {
        "id": f"resp_{next(_ids)}",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": request.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [message, *calls] if reply.text else calls,
    }
    if usage := reply.usage:
        whole["usage"] = {
            "input_tokens": usage.input + usage.cache_read,
            "input_tokens_details": {"cached_tokens": usage.cache_read},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input + usage.cache_read + usage.output,
        }
    return whole
