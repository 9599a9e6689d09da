"""A scripted model on the loopback interface, speaking OpenAI chat completions and Anthropic messages.

with ModelServer(lambda request: f"You said {request.prompt}") as server:
    subprocess.run([..., "--model", "openai-chat:scripted"], env=os.environ | server.env)
    assert server.peak == 35
"""

import contextlib
import itertools
import json
import select
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

Wire = Literal["openai", "anthropic"]

KEY = "sk-dummy-key-for-tests"
MODELS: dict[Wire, str] = {"openai": "openai-chat:scripted", "anthropic": "anthropic:claude-sonnet-5-5"}
"""A model name that reaches this server over each wire format."""


@dataclass(frozen=True)
class Request:
    """What a client asked, the same on both wire formats."""

    wire: Wire
    model: str
    system: str
    user_texts: list[str]
    tool_results: list[str]
    """The text of every tool result in the conversation, oldest first."""
    tools: list[str]
    """The names of the tools on offer."""
    responses: int
    """How many responses of the model the conversation already holds."""
    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    disconnected: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set when the client hangs up before it has its reply, or the server closes."""
    client: str = ""
    """The address that it came from."""

    @property
    def prompt(self) -> str:
        return self.user_texts[0]

    @property
    def last_user(self) -> str:
        return self.user_texts[-1]


@dataclass(frozen=True)
class Tokens:
    """`input` excludes the cache figures. OpenAI's format has no `cache_write`."""

    input: int = 10
    output: int = 5
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    """Text is sent as it is, to stand for malformed JSON."""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    usage: Tokens | None = Tokens()
    stop: Literal["done", "length", "filter"] = "done"


@dataclass(frozen=True)
class Error:
    """An HTTP error in the provider's shape. By default it asks for a retry at once."""

    status: int
    message: str = "Scripted error"
    code: str | None = None
    """OpenAI's `error.code`, such as "insufficient_quota"."""
    type: str | None = None
    """`error.type`, if not the usual one for the status."""
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass(frozen=True)
class Verbatim:
    """A response that follows no format."""

    body: bytes
    status: int = 200
    content_type: str = "application/json"


@dataclass(frozen=True)
class Streamed:
    """A reply whose events pass through `edit`, which may hold them back, add to them or cut them short."""

    reply: Reply
    edit: Callable[[list[bytes]], Iterable[bytes]]


@dataclass(frozen=True)
class Whole:
    """A reply in one JSON body, even if a stream was asked for."""

    reply: Reply


Answer = Reply | Error | Verbatim | Streamed | Whole
Script = Callable[[Request], str | Call | Answer]


class ModelServer:
    """Runs `script` on a thread per request, so it may block. Leaving re-raises what it raised."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.in_flight = 0
        self.peak = 0
        self.connections: set[socket.socket] = set()
        self._changed = threading.Condition()
        self._failures: list[Exception] = []
        self._http = _Http(self)
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point both providers here."""
        return {
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def wait_until(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """Wait for a condition on `requests`, `in_flight`, `peak` or `connections`."""
        with self._changed:
            if not self._changed.wait_for(condition, timeout):
                raise TimeoutError(f"{len(self.requests)} requests so far, {self.in_flight} in flight")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()
        if self._failures:
            raise self._failures[0]

    @contextlib.contextmanager
    def holding(self, connection: socket.socket) -> Iterator[None]:
        self.connections.add(connection)
        try:
            yield
        finally:
            with self._changed:
                self.connections.discard(connection)
                self._changed.notify_all()

    def answer(self, request: Request) -> Answer:
        with self._changed:
            self.requests.append(request)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            self._changed.notify_all()
        try:
            reply = self.script(request)
        except Exception as failure:
            self._failures.append(failure)
            reply = Error(400, f"The test's script raised {failure!r}")
        finally:
            # Before the reply is sent, or the client's next request could be counted beside this one.
            with self._changed:
                self.in_flight -= 1
                self._changed.notify_all()
        if isinstance(reply, str):
            return Reply(reply)
        return Reply(calls=[reply]) if isinstance(reply, Call) else reply


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, owner: ModelServer) -> None:
        self.owner = owner
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_bind(self) -> None:
        # The inherited method looks up the host's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def server_close(self) -> None:
        for connection in self.owner.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: _Http
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with self.server.owner.holding(self.connection), contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep quiet."""

    def do_POST(self) -> None:
        length = int(self.headers["content-length"])
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError("The client hung up")
        wire = _PATHS.get(self.path.partition("?")[0])
        if wire is None:
            self._send(404, "text/plain", b"404 page not found")
            return
        request = _read(wire, json.loads(content), {k.lower(): v for k, v in self.headers.items()})
        request = replace(request, client=self.client_address[0])
        with _watching(self.connection, request.disconnected):
            reply = self.server.owner.answer(request)
        match reply:
            case Verbatim():
                self._send(reply.status, reply.content_type, reply.body)
            case Error():
                self._send(reply.status, "application/json", _json(_error(wire, reply)), reply.headers)
            case Streamed():
                with _watching(self.connection, request.disconnected):
                    self._stream(reply.edit(_events(request, reply.reply)))
            case Whole():
                self._send(200, "application/json", _json(_whole(request, reply.reply)))
            case Reply() if request.body.get("stream"):
                self._send(200, "text/event-stream", b"".join(_events(request, reply)))
            case Reply():
                self._send(200, "application/json", _json(_whole(request, reply)))

    def _stream(self, events: Iterable[bytes]) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status: int, kind: str, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {
            "content-type": kind,
            "content-length": str(len(body)),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


_PATHS: dict[str, Wire] = {"/v1/chat/completions": "openai", "/v1/messages": "anthropic"}
_ids = itertools.count(1)


@contextlib.contextmanager
def _watching(connection: socket.socket, disconnected: threading.Event) -> Iterator[None]:
    """A client that awaits its reply sends nothing, so a readable socket means that it hung up."""
    wake, woken = socket.socketpair()

    def watch() -> None:
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        poll.register(woken, select.POLLIN)
        if connection.fileno() in dict(poll.poll()):
            disconnected.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        wake.close()
        watcher.join()
        woken.close()


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _texts(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or [] if block["type"] == "text"]


def _read(wire: Wire, body: dict[str, Any], headers: dict[str, str]) -> Request:
    system, users, results, responses = _texts(body.get("system")), [], [], 0
    for message in body["messages"]:
        content = message.get("content")
        match message["role"]:
            case "system" | "developer":
                system += _texts(content)
            case "assistant":
                responses += 1
            case "tool":
                results.append("".join(_texts(content)))
            case _:
                users += _texts(content)
                blocks = content if isinstance(content, list) else []
                results += ["".join(_texts(b["content"])) for b in blocks if b["type"] == "tool_result"]
    tools = [tool.get("function", tool)["name"] for tool in body.get("tools", [])]
    return Request(wire, body["model"], "\n\n".join(system), users, results, tools, responses, body, headers)


_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


def _error(wire: Wire, error: Error) -> dict[str, Any]:
    if wire == "anthropic":
        kind = error.type or _ANTHROPIC_ERRORS.get(error.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}, "request_id": "req_1"}
    kind = error.type or ("server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def _arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _whole(request: Request, reply: Reply) -> dict[str, Any]:
    return (_completion if request.wire == "openai" else _message)(request.model, reply)


def _events(request: Request, reply: Reply) -> list[bytes]:
    return list((_completion_events if request.wire == "openai" else _message_events)(_whole(request, reply)))


def _completion(model: str, reply: Reply) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{next(_ids)}",
                "type": "function",
                "function": {"name": call.name, "arguments": _arguments(call)},
            }
            for call in reply.calls
        ]
    stops = {"done": "tool_calls" if reply.calls else "stop", "length": "length", "filter": "content_filter"}
    whole: dict[str, Any] = {
        "id": f"chatcmpl-{next(_ids)}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": stops[reply.stop]}],
    }
    if usage := reply.usage:
        prompt = usage.input + usage.cache_read
        whole["usage"] = {
            "prompt_tokens": prompt,
            "completion_tokens": usage.output,
            "total_tokens": prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
        }
    return whole


def _completion_events(whole: dict[str, Any]) -> Iterator[bytes]:
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    [choice] = whole["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": message["content"]}]
    deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(message.get("tool_calls", []))]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if "usage" in whole:
        chunks.append({"choices": [], "usage": whole["usage"]})
    for chunk in chunks:
        yield b"data: " + _json(head | chunk) + b"\n\n"
    yield b"data: [DONE]\n\n"


def _message(model: str, reply: Reply) -> dict[str, Any]:
    content: list[dict[str, Any]] = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]
    stops = {"done": "tool_use" if reply.calls else "end_turn", "length": "max_tokens", "filter": "refusal"}
    # The format requires the figures, so a server that does not count sends zeros.
    usage = reply.usage or Tokens(0, 0)
    return {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stops[reply.stop],
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        },
    }


def _message_events(whole: dict[str, Any]) -> Iterator[bytes]:
    def event(kind: str, **fields: Any) -> bytes:
        return f"event: {kind}\ndata: ".encode() + _json({"type": kind, **fields}) + b"\n\n"

    usage = whole["usage"]
    empty = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield event("message_start", message=whole | empty)
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            arguments = _arguments(Call(block["name"], block["input"]))
            start, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": arguments}
        yield event("content_block_start", index=index, content_block=start)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": usage["output_tokens"]})
    yield event("message_stop")
