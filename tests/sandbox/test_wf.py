"""The `wf` object of a script that defines `run(wf, args)`."""

import pytest

from callboard.protocol.script_events import (
    Logged,
    PhaseCompleted,
    PhaseStarted,
    SynthesisCompleted,
    SynthesisStarted,
)
from callboard.protocol.scripts import Fault, Source
from support.script_driver import Driver, dialect, loading, payload, run, task_result, wf


def test_run_may_take_only_wf_and_find_the_rest_as_globals() -> None:
    text = "const id = () => wf.runId\nasync function run(wf) { return [id(), args, wf.args, typeof agent] }"
    assert run(Source("a", "a.js", text, "wf")).value == ["run-1", {}, {}, "undefined"]


def test_a_script_without_run_is_told_so() -> None:
    assert "[NO_ENTRY_POINT]" in run(Source("a", "a.js", "const run = 1", "wf")).error


def test_wf_is_frozen_all_the_way_down_but_args_is_not() -> None:
    body = "args.list.sort(); return [[wf, wf.args.list, wf.budget, wf.log].every(Object.isFrozen), args]"
    assert run(wf(body), {"list": [2, 1]}).value == [True, {"list": [1, 2]}]


def test_each_member_makes_its_call() -> None:
    body = """
        await wf.spawnAgent({name: 'n', prompt: 'p', model: undefined})
        await wf.wait('t'); await wf.wait('t', {timeoutMs: 5})
        await wf.snapshot('t'); await wf.output('t')
        await wf.send('t', 'hi'); await wf.stop('t', 'why')
        await wf.readFile('f'); await wf.ask('q'); await wf.check({argv: ['x']})
        wf.log('plain'); wf.log({message: 'm', data: null})
        return wf.artifact('a', [1])"""
    done = run(wf(body), answer=lambda call: call.op)
    assert [(call.op, payload(call)) for call in done.calls] == [
        ("spawnAgent", {"name": "n", "prompt": "p"}),
        ("wait", {"taskId": "t"}),
        ("wait", {"taskId": "t", "timeoutMs": 5}),
        ("snapshot", {"taskId": "t"}),
        ("snapshot", {"taskId": "t"}),
        ("send", {"taskId": "t", "content": "hi"}),
        ("stop", {"taskId": "t", "reason": "why"}),
        ("readFile", {"path": "f"}),
        ("ask", {"question": "q"}),
        ("check", {"argv": ["x"]}),
        ("artifact", {"name": "a", "value": [1]}),
    ]
    assert done.notes == [Logged("plain"), Logged("m", None)]
    assert done.value == "artifact"


def test_run_agent_gives_null_where_spawn_agent_throws() -> None:
    body = """
        const results = []
        for (const prompt of ['a', 'failed', 'stopped', 'refused']) results.push(await wf.runAgent({prompt}))
        return [results[0].finalText, results.slice(1),
                await wf.spawnAgent({prompt: 'refused'}).catch(e => e.code),
                await wf.runAgent({prompt: 'fatal'}).catch(e => e.code)]"""
    assert run(wf(body)).value == ["a", [None, None, None], "REFUSED", "FATAL"]


def test_parallel_keeps_to_its_concurrency() -> None:
    body = """
        const thunks = ['a', 'b', 'c'].map(prompt => async () => (await wf.runAgent({prompt})).finalText)
        return wf.parallel(thunks, {concurrency: 2})"""
    with Driver(wf(body)) as driver:
        assert len(driver.calls) == 2
        driver.send(driver.calls[1])
        driver.step()
        assert len(driver.calls) == 3
        assert driver.finish().value == ["a", "b", "c"]


@pytest.mark.parametrize(
    "call", ["wf.parallel([Promise.resolve()])", "wf.phase('A')", "wf.synthesize({})", "wf.wait('t', 5)"]
)
def test_misuse_is_fatal(call: str) -> None:
    assert "[BAD_CALL]" in run(wf(f"await wf.parallel([() => {call}])")).error


def test_synthesize_gives_text_even_from_a_failed_child() -> None:
    body = "return wf.synthesize({inputs: [{finding: 'leak'}], rubric: 'Be brief'})"
    done = run(wf(body), answer=lambda _: task_result("half", "failed"))
    task = payload(done.calls[0])
    prompt = task.pop("prompt")
    assert task == {"name": "synthesis", "readOnly": True, "modelHint": "deep"}
    assert "Be brief" in prompt
    assert '"finding": "leak"' in prompt
    assert done.notes == [SynthesisStarted("Be brief"), SynthesisCompleted("task-1")]
    assert done.value == {"text": "half"}


def test_synthesize_throws_if_no_child_starts() -> None:
    body = "return wf.synthesize({inputs: [], rubric: 'r'}).catch(e => e.code)"
    assert run(wf(body), answer=lambda _: Fault("NO_LAUNCH", "No.")).value == "NO_LAUNCH"


def test_phases_nest_give_their_value_and_complete_on_a_throw() -> None:
    done = run(
        wf("wf.log(await wf.phase('A', () => 'v')); await wf.phase('B', () => wf.phase('C', () => x))")
    )
    assert done.notes == [
        *(PhaseStarted("A"), PhaseCompleted("A"), Logged("v")),
        *(PhaseStarted("B"), PhaseStarted("C"), PhaseCompleted("C", True), PhaseCompleted("B", True)),
    ]
    assert "ReferenceError" in done.error


# `go(p)` starts a task that should be in phase p; "-" is none.
PHASED = {
    "side by side": "await Promise.all([wf.phase('A', () => twice('A')), wf.phase('B', () => twice('B')), "
    "twice('-')])",
    "fan-out in a phase": "await wf.phase('A', () => wf.pipeline([1, 2], () => go('A'), () => twice('A')))",
    "phases in a pipeline": "await wf.pipeline([1, 2], () => wf.phase('A', () => twice('A')), () => go('-'), "
    "() => wf.phase('B', () => twice('B')))",
    "limited concurrency": "await wf.phase('A', () => wf.parallel([() => wf.phase('B', () => twice('B')), "
    "() => wf.phase('C', () => go('C')), () => twice('A'), () => go('A')], {concurrency: 2}))",
    "await null first": "await wf.parallel([...['A', 'B'].map(p => () => wf.phase(p, async () => { "
    "await null; await 1; await twice(p) })), async () => { await null; await go('-') }])",
    "nesting": "await wf.phase('A', async () => { await wf.phase('B', () => twice('B')); await go('A') })",
    "a throw": "await wf.phase('A', async () => { await go('A'); throw 1 }).catch(() => go('-'))",
    "a shared promise": "const shared = go('-'); await Promise.all(['A', 'B'].map(p => "
    "wf.phase(p, async () => { await shared; await go(p).then(() => go(p)) })))",
    "a task that outlives its phase": "let late; await wf.phase('A', () => { late = twice('A') }); "
    "await go('-'); await late",
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("case", PHASED)
def test_concurrent_phases_keep_their_own_tasks(case: str, backwards: bool) -> None:
    body = f"""
        const go = prompt => wf.runAgent({{prompt}})
        const twice = async p => {{ await go(p); await null; await go(p) }}
        {PHASED[case]}
        await go('-')"""
    done = run(wf(body), backwards=backwards)
    assert done.value is None
    assert len(done.calls) > 2
    assert [call.phase or "-" for call in done.calls] == [payload(call)["prompt"] for call in done.calls]


def test_nested_scripts_of_both_forms_inherit_the_phase() -> None:
    answer = loading(
        dialect("return [typeof wf, await agent('A')]", name="one"),
        wf(
            "await wf.phase('In', () => wf.runAgent({prompt: 'In'})); await wf.runAgent({prompt: 'B'})", "two"
        ),
    )
    body = """
        const both = await Promise.all([wf.phase('A', () => wf.workflow('one')),
                                        wf.phase('B', () => wf.workflow('two'))])
        await wf.runAgent({prompt: '-'})
        return both"""
    done = run(wf(body), answer=answer)
    assert done.value == [["undefined", "A"], None]
    tasks = [call for call in done.calls if call.op != "load"]
    assert [call.phase or "-" for call in tasks] == [payload(call)["prompt"] for call in tasks]
