import asyncio
import json
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from callboard.actors.routing.call_payloads import TaskRequest
from callboard.actors.routing.tool_choice import choose_tools
from callboard.agents.tools.host_functions import read_only
from callboard.agents.tools.names import TOOL_NAMES
from callboard.protocol.errors import BadInput, Refusal
from callboard.protocol.tasks import AgentType
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import dialect, result_of


@dataclass
class Point:
    x: int
    y: int


@read_only
def shift(point: "Point", /, by: int = 1, note=None) -> Point:
    """Move a point."""
    return Point(point.x + by, point.y + by)


async def save(text: str):
    return f"saved {text}"


def explode():
    raise KeyError("gone")


def ask(options=None):
    return dialect(f"return agent('go', {json.dumps(options or {})})")


@pytest.fixture
def call(host):
    """Gives what a function agent gets from calling a tool."""

    def run(function, name, /, **arguments):
        runtime = host(
            {"caller": lambda task: json.dumps(task.call_tool(name, **arguments))}, tools=[function]
        )
        with runtime:
            return json.loads(result_of(runtime, ask({"agentType": "caller"})))

    return run


def test_a_model_calls_host_functions_at_the_read_level(host, serve):
    calls = [
        Call("shift", {"point": {"x": 1, "y": 2}, "by": "2"}),
        Call("save", {"text": "a"}),
        Call("explode"),
    ]
    server = serve(lambda request: [*calls, "done"][request.responses])
    runtime = host(default_agent=None, model=MODELS["openai"], tools=[shift, save, explode])
    assert result_of(runtime, ask()) == "done"
    moved, saved, failed = server.requests[-1].tool_results
    assert (json.loads(moved), saved) == ({"x": 3, "y": 4}, "saved a")
    assert "KeyError: 'gone'" in failed
    offered = {tool["function"]["name"]: tool["function"] for tool in server.requests[0].body["tools"]}
    assert offered["shift"]["description"] == "Move a point."
    assert offered["shift"]["parameters"]["properties"]["by"] == {"type": "integer"}
    assert offered["shift"]["parameters"]["required"] == ["point"]


def test_a_task_is_offered_only_the_host_tools_that_it_may_call(host, serve):
    server = serve(lambda request: "done")
    runtime = host(default_agent=None, model=MODELS["openai"], tools=[shift, save], permissions="shell")
    for options, expected in [
        ({"readOnly": True}, {"read", "list", "search", "shift"}),
        ({"tools": ["Read", "save"]}, {"read", "save"}),
        ({"disallowedTools": ["save"]}, {*TOOL_NAMES, "shell_output", "shell_stop", "shift"}),
        ({"disallowedTools": ["Bash", "shift"]}, {*TOOL_NAMES, "save"} - {"shell"}),
    ]:
        result_of(runtime, ask(options))
        assert set(server.requests[-1].tools) == expected, options


@pytest.mark.parametrize("arguments", [{}, {"point": 3}, {"point": {"x": 1, "y": 1}, "bye": 1}])
def test_bad_arguments_are_refused(call, arguments):
    assert call(shift, "shift", **arguments)["code"] == "BAD_ARGUMENTS"


def test_data_comes_back_as_data_and_null_means_the_default(call):
    assert call(shift, "shift", point={"x": 0, "y": 0}, by=None)["data"] == {"x": 1, "y": 1}


def test_methods_and_partials_are_tools(call):
    class Files:
        def suffix(self, path: Path, anything: object = None):
            return path.suffix

    def greet(name: str, *, lock: threading.Lock, **more):
        return f"hello {name}"

    assert call(read_only(Files().suffix), "suffix", path="a/b.txt", anything=[1])["output"] == ".txt"
    bound = partial(greet, lock=threading.Lock())
    assert call(bound, "greet", name="Ada", extra=1)["output"] == "hello Ada"
    assert call(bound, "greet", name="Ada", lock=1)["code"] == "BAD_ARGUMENTS"


def test_functions_run_off_the_io_loop(call):
    def plain():
        return threading.current_thread().name

    async def awaited():
        return plain()

    def wrapped():
        return awaited()

    assert call(plain, "plain")["output"] == "callboard-function"
    assert call(awaited, "awaited")["output"] == "callboard-function-loop"
    assert call(wrapped, "wrapped")["output"] == "callboard-function-loop"


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_whatever_a_function_raises_fails_only_its_call(call, error):
    async def leave():
        raise error

    assert call(leave, "leave")["code"] == "TOOL_FAILED"


def test_stopping_the_run_cancels_an_async_tool(host):
    began, cancelled = threading.Event(), threading.Event()

    async def linger():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    runtime = host({"caller": lambda task: task.call_tool("linger")}, tools=[linger])
    run = runtime.start(source=ask({"agentType": "caller"}))
    assert began.wait(PATIENCE)
    run.stop()
    assert cancelled.wait(PATIENCE)


def read():
    return "mine"


def opaque(thread: threading.Thread):
    return thread.name


@pytest.mark.parametrize(
    ("tools", "code"),
    [
        ([save, save], "DUPLICATE_TOOL"),
        ([read], "DUPLICATE_TOOL"),
        ([lambda: 1], "BAD_TOOL"),
        (["save"], "BAD_TOOL"),
        ([opaque], "BAD_TOOL"),
    ],
)
def test_bad_tools_are_refused_at_once(host, tools, code):
    with pytest.raises(BadInput) as caught:
        host(tools=tools)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("asked", "defined", "expected"),
    [
        ({}, {}, (None, ())),
        ({"tools": ("mcp__a__*", "Read")}, {}, (("read", "mcp__a"), ())),
        ({"tools": ("mcp__a",)}, {"tools": ("mcp__a__x", "save")}, (("mcp__a__x",), ())),
        ({"tools": ("mcp__a",)}, {"denied_tools": ("mcp__a__x",)}, (("mcp__a",), ("mcp__a__x",))),
        ({"tools": ("mcp__a__x",), "disallowed_tools": ("mcp__a",)}, {}, ((), ())),
        ({"disallowed_tools": ("mcp__a__x", "save")}, {}, (None, ("save", "mcp__a__x"))),
        ({"disallowed_tools": ("Bash",)}, {}, ((*TOOL_NAMES[:-1], "save", "mcp__*"), ())),
        ({"tools": ("*",)}, {}, ((*TOOL_NAMES, "save", "mcp__*"), ())),
        ({"disallowed_tools": ("*",)}, {}, ((), ())),
    ],
)
def test_lists_of_tools_combine(asked, defined, expected):
    request, kind = TaskRequest("t", "go", **asked), AgentType("k", **defined)
    assert choose_tools(request, kind, ["save"], pytest.fail, ["a"]) == expected


def test_a_misspelt_host_tool_is_refused_with_a_hint():
    with pytest.raises(Refusal, match="Did you mean 'save'") as caught:
        choose_tools(TaskRequest("t", "go", tools=("svae",)), AgentType("k"), ["save"], pytest.fail)
    assert caught.value.code == "UNKNOWN_TOOL"
