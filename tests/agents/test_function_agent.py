import asyncio
import dataclasses
import datetime
import functools
import json
import queue
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager

import msgspec
import pydantic
import pytest

from callboard.agents.function import FunctionAgent
from callboard.agents.tools.files import READ, WRITE
from callboard.agents.tools.shell import SHELL
from callboard.protocol.errors import Refusal
from callboard.protocol.limits import MAX_VALUE_BYTES
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import (
    Access,
    Answered,
    Cancel,
    Cancelled,
    Failed,
    MayHaveWritten,
    Steer,
    ToolDenied,
    Turn,
)
from support.workspaces import fifo, put, running


@contextmanager
def loop_on_a_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()


class Rig:
    """Gives each function an agent of its own, and collects the reports of all."""

    def __init__(self, loop, workspace):
        self.loop, self.workspace = loop, workspace
        self.reports = queue.SimpleQueue()
        self.agents = {}

    def agent(self, function):
        if function not in self.agents:
            self.agents[function] = FunctionAgent({"f": function}, [READ, WRITE, SHELL], self.loop)
        return self.agents[function]

    def start(self, function, permissions="shell", steers=(), **setup):
        access = Access(str(self.workspace), permissions)
        turn = Turn("run", "task", "name", "prompt", Setup("function", "f", **setup), access, steers=steers)
        return self.agent(function).start(turn, self.reports.put)

    def run(self, function, **options):
        self.start(function, **options)
        return self.reports.get()

    def close(self):
        for agent in self.agents.values():
            asyncio.run_coroutine_threadsafe(agent.close(), self.loop).result()


@pytest.fixture
def rig(tmp_path):
    with loop_on_a_thread() as loop:
        rig = Rig(loop, tmp_path)
        yield rig
        rig.close()
    assert rig.reports.empty(), "a turn ended twice"


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("callboard-function")}


def test_a_task_has_what_the_script_asked_for(rig):
    seen = []
    schema = {"required": ["a"]}
    options = {"model": "fast", "effort": "low", "max_tokens": 9, "agent_type": "t", "instructions": "Be."}
    assert rig.run(seen.append, tools=("read",), read_only=True, output_schema=schema, **options) == Answered(
        ""
    )
    (task,) = seen
    assert (task.run_id, task.id, task.name, task.prompt) == ("run", "task", "name", "prompt")
    assert {name: getattr(task, name) for name in options} == options
    assert (task.tools, task.read_only, task.workspace) == (["read"], True, rig.workspace)
    assert not task.cancelled.is_set()
    task.output_schema["required"].append("b")
    assert (task.output_schema, schema) == ({"required": ["a", "b"]}, {"required": ["a"]})
    assert task.call_tool("read", path="a")["code"] == "CANCELLED"


def test_vet_refuses_an_unknown_function(rig):
    with pytest.raises(Refusal) as refusal:
        asyncio.run(rig.agent(print).vet(Setup("function", "g")))
    assert refusal.value.code == "UNKNOWN_AGENT"


@dataclasses.dataclass
class Plain:
    day: datetime.date


class Packed(msgspec.Struct):
    n: int


class Checked(pydantic.BaseModel):
    n: int


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (False, False),
        ({"a": ("\ud800", None)}, {"a": ["\ufffd", None]}),
        (
            [Plain(datetime.date(2020, 1, 2)), Packed(n=1), Checked(n=2)],
            [{"day": "2020-01-02"}, {"n": 1}, {"n": 2}],
        ),
    ],
)
def test_data_is_answered_with_its_json(rig, value, data):
    end = rig.run(lambda task: value)
    assert end.data == json.loads(end.text) == data


def test_text_is_answered_well_formed(rig):
    assert rig.run(lambda task: "é\ud800") == Answered("é\ufffd")


def circular():
    value = [Packed(1)]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (object, "holds a object"),
        (lambda: {"a": b"bytes"}, "holds a bytes"),
        (lambda: float("nan"), "holds nan"),
        (lambda: "é" * (MAX_VALUE_BYTES // 2 + 1), "larger than the limit"),
        (circular, "holds itself"),
    ],
)
def test_a_result_that_json_cannot_hold_fails(rig, make, reason):
    assert reason in rig.run(lambda task: make()).error


@pytest.mark.parametrize("kind", [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_any_exception_fails_the_task_with_its_place(rig, kind):
    def plain(task):
        raise kind("no \ud800")

    async def awaited(task):
        plain(task)

    line = plain.__code__.co_firstlineno + 1
    for function in (plain, awaited):
        assert rig.run(function) == Failed(f"{kind.__name__}: no \ufffd (test_function_agent.py:{line})")


def test_the_place_is_in_the_hosts_code_not_a_library(rig):
    assert "(test_function_agent.py:" in rig.run(lambda task: json.loads("{")).error


def test_an_exit_in_a_functions_subtask_spares_the_loop(rig):
    async def leave():
        sys.exit(2)

    async def function(task):
        await asyncio.gather(leave())

    assert [rig.run(function).error[:13] for _ in range(2)] == ["SystemExit: 2"] * 2


async def name_loop(task, *_):
    return id(asyncio.get_running_loop())


class AsyncCallable:
    async def __call__(self, task):
        return await name_loop(task)


@pytest.mark.parametrize(
    "function", [name_loop, functools.partial(name_loop, 1), AsyncCallable(), lambda task: name_loop(task)]
)
def test_async_functions_run_on_the_hosts_loop_or_their_own(rig, function):
    assert rig.run(function).data != id(rig.loop)
    with loop_on_a_thread() as host:
        rig.agent(function).threads.host_loop = host
        assert rig.run(function).data == id(host)
    assert "could not be started" in rig.run(function).error


def test_threads_grow_without_a_cap_are_reused_and_end_on_close(rig):
    before = our_threads()
    barrier = threading.Barrier(100)

    def meet(task):
        return barrier.wait()

    for _ in range(2):
        for _ in range(100):
            rig.start(meet)
        assert {rig.reports.get().data for _ in range(100)} == set(range(100))
    assert len(our_threads() - before) == 100

    async def offload(task):
        task.stray = asyncio.create_task(asyncio.Event().wait())
        return await asyncio.to_thread(str, 1)

    assert rig.run(offload) == Answered("1")
    rig.close()
    assert our_threads() <= before


def test_the_inbox_has_earlier_and_later_messages(rig):
    working = rig.start(lambda task: [task.inbox.get(), task.inbox.get()], steers=("first",))
    working.tell(Steer("second"))
    read = [json.loads(bytes(rig.reports.get().entry.message))["parts"][0]["content"] for _ in range(2)]
    assert read == rig.reports.get().data == ["first", "second"]


def test_tools_work_under_the_runs_permissions(rig):
    put(rig.workspace, {"a": "text"})

    async def function(task):
        read = await task.acall_tool("read", path=task.workspace / "a")
        return [read["text"], task.call_tool("write", path="a", content="")["code"]]

    assert rig.run(function, permissions="read") == ToolDenied("write", "write", "a")
    assert rig.reports.get().data == ["text", "PERMISSION_DENIED"]


def test_what_is_returned_after_cancel_is_dropped(rig):
    started = threading.Event()

    def plain(task):
        started.set()
        task.cancelled.wait()
        return "late"

    async def awaited(task):
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    for function in (plain, awaited):
        started.clear()
        working = rig.start(function)
        started.wait()
        working.tell(Cancel())
        working.tell(Cancel())
        assert rig.reports.get() == Cancelled()


def test_a_cancel_at_the_very_start_ends_each_turn_once(rig):
    async def wait(task):
        await asyncio.Event().wait()

    for function in (wait, lambda task: wait(task), lambda task: task.cancelled.wait()):
        for _ in range(100):
            rig.start(function).tell(Cancel())
        assert [rig.reports.get() for _ in range(100)] == [Cancelled()] * 100


COMMAND = "echo $$ > started; exec sleep 600"


@pytest.mark.parametrize("method", ["call_tool", "acall_tool"])
def test_cancel_ends_a_command_before_the_turn(rig, method):
    started = fifo(rig.workspace / "started")
    working = rig.start(lambda task: getattr(task, method)("shell", command=COMMAND))
    pid = int(started.read_text())
    working.tell(Cancel())
    assert [rig.reports.get(), rig.reports.get()] == [MayHaveWritten(), Cancelled()]
    assert not running(pid)


def test_a_command_left_running_ends_with_its_function(rig):
    started = fifo(rig.workspace / "started")

    async def function(task):
        task.stray = asyncio.create_task(task.acall_tool("shell", command=COMMAND))
        return int(await asyncio.to_thread(started.read_text))

    assert rig.run(function) == MayHaveWritten()
    assert not running(rig.reports.get().data)


def test_abandoned_functions_block_neither_close_nor_exit(tmp_path):
    program = """
        import asyncio, threading
        from callboard.agents.function import FunctionAgent
        from callboard.protocol.tasks import Setup
        from callboard.protocol.turns import Access, Turn

        started = threading.Barrier(4)

        def stuck(task):
            started.wait()
            threading.Event().wait()

        async def offloaded(task):
            await asyncio.gather(asyncio.to_thread(stuck, task), blocking(task))

        async def blocking(task):
            stuck(task)

        async def main():
            agent = FunctionAgent({"a": stuck, "b": offloaded}, [], asyncio.get_running_loop())
            for name in "ab":
                agent.start(Turn("r", "t", "n", "p", Setup("function", name), Access(".", "read")), print)
            started.wait()
            await agent.close()
            print("closed")

        asyncio.run(main())
    """
    argv = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "closed\n", "")
