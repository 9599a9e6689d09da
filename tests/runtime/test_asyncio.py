"""Using a host from asyncio: the async forms, their cancellation, and `async for`."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import callboard
from callboard import BadInput, Client, HostGone, Library, RunHandle, Runtime, aauthor, aconnect, areview_args
from callboard.host.launch.launcher import Launcher
from support.agents import PATIENCE, echo
from support.runs import dialect, make_repository

ONE = dialect("return agent('p')")
MANY = dialect("return parallel(Array.from({length: 150}, (_, n) => () => agent(`t${n}`)))")
STREAMS = {"events", "records", "results"}


def in_a_loop(main):
    return asyncio.run(asyncio.wait_for(main, PATIENCE))


@pytest.fixture(params=["runtime", "client"])
def api(request, runtime):
    return runtime if request.param == "runtime" else callboard.connect(runtime.root)


@pytest.mark.parametrize("kind", [Runtime, Client, RunHandle])
def test_every_public_method_has_an_async_form_with_the_same_parameters(kind):
    methods = {name: each for name, each in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}
    plain = {name for name, each in methods.items() if not inspect.iscoroutinefunction(each)}
    # A handle is itself the async form of `wait`, and a stream takes `async for`.
    for name in plain - STREAMS - {"wait"}:
        form = methods.get(f"a{name}")
        assert inspect.iscoroutinefunction(form), f"{kind.__name__}.{name} has no async form"
        assert inspect.signature(form).parameters.keys() == inspect.signature(methods[name]).parameters.keys()


def test_a_run_is_started_followed_and_steered(api, gate):
    async def main():
        script = dialect("return [await ask('Who?'), await agent('p', {agentType: 'gate'})]")
        run, seen = await api.astart(source=script), []
        async for event in run.events():
            seen.append(event)
            if event.type == "question-asked":
                [question] = await api.aquestions()
                await api.aanswer(question.id, "Ada")
            elif event.type == "agent-started":
                assert [await run.apause(), (await run.asnapshot()).status] == [True, "paused"]
                assert await run.aresume()
                gate.open()
        assert (await run).result == ["Ada", "p"]
        assert seen == list(run.events())
        with pytest.raises(BadInput):
            await api.astart("missing.js")

        waiting = await api.astart(source=dialect("return ask('Ever?')"))
        assert await waiting.astop("Enough.")
        assert [each.status for each in await api.aruns()] == ["stopped", "completed"]

    in_a_loop(main())


def test_a_stream_loses_nothing_to_timeouts(api):
    async def main():
        run = await api.astart(source=MANY)
        stream, seen = run.events(), []
        while True:
            hasty = asyncio.ensure_future(anext(stream, None))
            await asyncio.sleep(0)
            if hasty.cancel():
                await asyncio.wait([hasty])
                hasty = anext(stream, None)
            if (event := await hasty) is None:
                return seen, run
            seen.append(event)

    seen, run = in_a_loop(main())
    assert seen == list(run.events())
    assert seen[-1].type == "workflow-completed"


def test_waiting_without_await_raises_on_the_loop(api, gate):
    async def main():
        run = await api.astart(source=ONE, default_agent="gate")
        for wait in (run.wait, lambda: list(run.events())):
            with pytest.raises(RuntimeError, match="async for"):
                wait()
        gate.open()
        assert (await asyncio.to_thread(run.wait)).result == "p"

    in_a_loop(main())


def test_plain_events_raises_under_async_with_and_works_under_plain_with(tmp_path, gate):
    async def main():
        async with Runtime(workspace=tmp_path, agents={"gate": gate}, default_agent="gate") as runtime:
            run = runtime.start(source=ONE)
            with pytest.raises(RuntimeError, match="async for"):
                list(run.events())
            assert runtime.start(source=dialect("return ask('Ever?')")).stop()
            gate.open()
            await run
        # As in a notebook, where every cell runs in a loop.
        with Runtime(workspace=tmp_path, agents={"echo": echo}, default_agent="echo") as runtime:
            assert list(runtime.start(source=ONE).events())[-1].type == "workflow-completed"

    in_a_loop(main())


def test_wait_works_under_async_with_if_no_agent_needs_the_loop(tmp_path):
    async def main():
        async with Runtime(workspace=tmp_path, agents={"echo": echo}, default_agent="echo") as runtime:
            waiting = runtime.start(source=dialect("return ask('Ever?')"))
            with pytest.raises(TimeoutError):
                waiting.wait(0.01)
            return runtime.start(source=ONE).wait(PATIENCE).result

    assert in_a_loop(main()) == "p"


@pytest.mark.parametrize(("key", "status"), [(None, "stopped"), ("order-1", "interrupted")])
def test_a_cancelled_start_leaves_no_run_that_nobody_can_find(runtime, monkeypatch, key, status):
    entered, go, start = threading.Event(), threading.Event(), Launcher.start

    def slow(*arguments):
        entered.set()
        go.wait(PATIENCE)
        return start(*arguments)

    async def main():
        starting = asyncio.create_task(runtime.astart(source=dialect("return ask('Ever?')"), key=key))
        await asyncio.to_thread(entered.wait)
        starting.cancel()
        await asyncio.wait([starting])
        go.set()
        await runtime.aclose()

    monkeypatch.setattr(Launcher, "start", slow)
    in_a_loop(main())
    assert [run.status for run in runtime.runs()] == [status]


def test_calls_go_through_while_agents_fill_the_loops_executor(tmp_path):
    entered, go = asyncio.Event(), threading.Event()

    async def agent(task):
        entered.set()
        return await asyncio.to_thread(go.wait, PATIENCE)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with Runtime(workspace=tmp_path, agents={"agent": agent}, default_agent="agent") as runtime:
            run = await runtime.astart(source=ONE)
            await entered.wait()
            snapshots = await asyncio.gather(*(run.asnapshot() for _ in range(50)))
            go.set()
            return {each.status for each in snapshots}, (await run).result

    assert in_a_loop(main()) == ({"running"}, "true")


def test_aopen_resumes_on_the_callers_loop_and_aconnect_waits_for_it(tmp_path, host, gate):
    with host({"agent": lambda task: task.cancelled.wait()}, default_agent="agent") as first:
        run_id = first.start(source=ONE).id

    async def main():
        async def agent(task):
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        with pytest.raises(HostGone):
            await aconnect(first.root)
        connecting = asyncio.create_task(aconnect(first.root, wait=PATIENCE))
        async with await Runtime.aopen(workspace=tmp_path, agents={"agent": agent}, resume=True):
            return (await (await (await connecting).aget(run_id))).result

    assert in_a_loop(main()) == "true"


def test_cancelled_authoring_stops_its_run(host, serve, tmp_path):
    asked, let_go = threading.Event(), threading.Event()
    serve(lambda request: asked.set() or (let_go.wait(PATIENCE) and "Too late."))
    runtime = host(default_agent=None, model="openai-chat:test")

    async def main():
        authoring = asyncio.create_task(aauthor(runtime, "Sum up each file.", workspace=tmp_path))
        await asyncio.to_thread(asked.wait, PATIENCE)
        authoring.cancel()
        await asyncio.wait([authoring])
        await runtime.aclose()

    in_a_loop(main())
    let_go.set()
    assert [run.status for run in runtime.runs()] == ["stopped"]


def test_the_library_and_a_reviews_args(tmp_path):
    make_repository(tmp_path, {"one.js": ONE})

    async def main():
        assert await areview_args(tmp_path) is None
        library = Library(tmp_path / ".callboard", tmp_path)
        await library.asave(str(tmp_path / "one.js"), "one")
        return (await library.aload("one")).manifest.name

    assert in_a_loop(main()) == "one"
