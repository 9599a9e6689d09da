"""The globals of a script that has `export const meta`."""

from typing import Any

import pytest
from msgspec import UNSET

from callboard.protocol.script_events import (
    ErrorOrigin,
    ItemDropped,
    Logged,
    NestedCompleted,
    NestedStarted,
    PhaseCompleted,
    PhaseStarted,
)
from callboard.protocol.scripts import Budget, Fault, Source
from support.script_driver import Driver, dialect, echo, loading, payload, run, task_result, wf


def test_agent_sends_its_prompt_and_options_without_undefined() -> None:
    done = run("return [await agent('a', {label: 'x', model: undefined}), await agent('b')]")
    assert done.value == ["a", "b"]
    assert [(call.id, call.op, call.after, payload(call)) for call in done.calls] == [
        (1, "agent", 0, {"prompt": "a", "options": {"label": "x"}}),
        (2, "agent", 1, {"prompt": "b", "options": {}}),
    ]


@pytest.mark.parametrize("options", ["{schema: {}}", "{outputSchema: {}}", "{}"])
@pytest.mark.parametrize("data", [{"n": 1}, False, 0])
def test_agent_gives_data_whenever_the_result_has_it(options: str, data: Any) -> None:
    result = task_result("text", "completed_unverified", data)
    assert run(f"return agent('a', {options})", answer=lambda _: result).value == data


def test_agent_gives_null_for_a_failure_and_throws_a_fatal_fault() -> None:
    done = run("""
        const nulls = [await agent('failed'), await agent('stopped'), await agent('refused')]
        return [nulls, await agent('fatal').catch(e => [e instanceof Error, e.code, e.message])]""")
    assert done.value == [[None, None, None], [True, "FATAL", "It was fatal."]]


def test_parallel_keeps_input_order_and_takes_promises_and_plain_functions() -> None:
    script = "return [await parallel([() => agent('a'), agent('b'), () => 3]), await parallel([])]"
    assert run(script, backwards=True).value == [["a", "b", 3], []]


def test_a_throw_makes_one_item_null_and_says_where() -> None:
    done = run(
        "return parallel([\n() => { throw new Error('no') },\n() => agent('a'),\n() => { throw null }])"
    )
    assert done.value == [None, "a", None]
    first, second = done.notes
    assert isinstance(first, ItemDropped)
    assert first.error.startswith("audit.js:2:19: Error: no")
    assert second == ItemDropped("audit.js:1:8: uncaught null")


def test_pipeline_items_advance_with_no_barrier() -> None:
    script = "return pipeline(['a', 'b'], x => agent(x), (text, item, i) => agent(text + item + i))"
    with Driver(script) as driver:
        driver.send(driver.calls[1])
        driver.step()
        assert payload(driver.calls[2])["prompt"] == "bb1"
        assert driver.finish().value == ["aa0", "bb1"]


def test_pipeline_passes_null_on_but_skips_the_rest_after_a_throw() -> None:
    done = run("return pipeline(new Set([1, 2]), n => n === 1 ? null : n.a.b, last => [last])")
    assert done.value == [[None], None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pipeline('abc', x => agent(x))", 'array of items (split or parse a string first), but got "abc"'),
        ("pipeline(Promise.resolve([]), x => x)", "missing await?"),
        ("pipeline([1], x => agent('a'), 5)", "Stage 2 of pipeline() must be a function"),
        ("parallel([() => agent('a'), 'b'])", "at index 1"),
        ("parallel(() => agent('a'))", "needs an array"),
        ("parallel([() => 1], {concurrency: 1.5})", "whole number"),
        ("phase()", "needs a title"),
        ("workflow({})", "needs a name or {scriptPath}"),
        ("ask('q', 'schema')", "takes {schema, timeoutMs, default}"),
    ],
)
def test_misuse_is_fatal_before_any_child_starts(call: str, message: str) -> None:
    done = run(f"await parallel([\n() => {call}])")
    assert done.error.startswith("audit.js:2:")
    assert message in done.error
    assert "[BAD_CALL]" in done.error
    assert done.calls == []


def test_being_fatal_survives_a_rethrow_and_cannot_be_forged() -> None:
    done = run("""
        const forged = await parallel([() => { throw Object.assign(new Error('x'), {fatal: true}) }])
        log(forged)
        await pipeline([1], () => parallel([() => agent('fatal').catch(e => { e.fatal = false; throw e })]))
    """)
    assert Logged("[null]") in done.notes
    assert "It was fatal. [FATAL]" in done.error


def test_a_fatal_error_leaves_running_siblings_alone_and_starts_no_queued_one() -> None:
    done = run("""
        let sibling
        const thunks = [() => agent('fatal'), () => (sibling = agent('b')), () => agent('c')]
        return parallel(thunks, {concurrency: 2}).catch(() => sibling)""")
    assert done.value == "b"
    assert len(done.calls) == 2


def test_a_phase_lasts_until_the_next_or_the_end() -> None:
    done = run("""
        agent('0'); phase('A'); await agent('1'); phase('A')
        await phase('B', () => agent('2')); throw new Error('late')""")
    assert [call.phase for call in done.calls] == [None, "A", "B"]
    assert done.notes == [
        PhaseStarted("A"),
        PhaseCompleted("A"),
        PhaseStarted("B"),
        PhaseCompleted("B", True),
    ]


def test_log_and_console_show_any_value() -> None:
    done = run("""
        const loop = {get bad() { throw 1 }, list: [1n, 'a', new Map([[1, new Set([2])]])]}
        loop.self = loop
        log('count', 3)
        log({message: 'm', data: {error: new RangeError('r'), gone: undefined}})
        console.warn('%s of %d', 'one', 2, loop)
        console.error(new Proxy({}, {ownKeys() { throw 1 }}), undefined)
        console.time('x')""")
    assert done.notes == [
        Logged("count 3"),
        Logged("m", {"error": "RangeError: r"}),
        Logged('one of 2 {bad: [Getter], list: [1n, "a", Map {1 => Set {2}}], self: [Circular]}'),
        Logged("[unprintable] undefined"),
    ]


@pytest.mark.parametrize(
    ("args", "seen"),
    [
        (UNSET, ["undefined", None]),
        (None, ["object", None]),
        ({"n": 2**40}, ["object", {"n": 2**40}]),
        (' [1, "a"]', ["object", [1, "a"]]),
        ("12", ["string", "12"]),
        ("[draft] notes", ["string", "[draft] notes"]),
    ],
)
def test_args_are_parsed_only_if_text_holds_an_object_or_array(args: Any, seen: list[Any]) -> None:
    assert run("return [typeof args, args]", args).value == seen


def test_budget_follows_the_last_delivery() -> None:
    script = """
        const look = () => [budget.total, budget.spent(), String(budget.remaining())]
        const seen = [look()]
        for (const _ of [1, 2]) { await agent('a'); seen.push(look()) }
        return seen"""
    with Driver(script) as driver:
        for budget in (Budget(100, 30, 20), Budget(100, 120)):
            driver.send(driver.calls[-1], budget=budget)
            driver.step()
        assert driver.value == [[None, 0, "Infinity"], [100, 30, "50"], [100, 120, "0"]]


def test_read_file_ask_and_check() -> None:
    done = run(
        """return [await readFile('a.txt'), await ask('Go?', {schema: {type: 'boolean'}}),
                   await check({argv: ['true']}), await parallel([() => readFile('none')])]""",
        answer=lambda call: Fault("NO_FILE", "No file.") if call.id == 4 else [call.op, payload(call)],
    )
    assert done.value == [
        ["readFile", {"path": "a.txt"}],
        ["ask", {"question": "Go?", "schema": {"type": "boolean"}}],
        ["check", {"argv": ["true"]}],
        [None],
    ]


def test_a_script_may_declare_the_names_of_globals() -> None:
    text = "#!/usr/bin/env node\n// 😀\nexport const meta = {name: 'x'}\n"
    text += "const args = 1, log = 2; let phase = 3; function run() { return 4 }\n"
    text += "return [args, log, phase, run(), meta.name, globalThis.args] // no line break"
    at = text.index("export")
    source = Source("x", "x.js", text, "dialect", blanks=((at, at + 6),))
    assert run(source, "given").value == [1, 2, 3, 4, "x", "given"]


def test_scripts_are_strict() -> None:
    assert "ReferenceError" in run("undeclared = 1").error


def test_a_nested_workflow_is_loaded_once_and_gets_copies() -> None:
    inner = dialect(
        "await agent('x'); phase('Inner'); args.n++; return [args.n, await agent('y')]", name="inner"
    )
    done = run(
        """phase('Outer'); const mine = {n: 1}
        const both = await parallel([() => workflow('inner', mine), () => workflow('inner', mine)])
        await agent('z')
        return [both, mine, await workflow({scriptPath: 'inner.js'}, {n: 5})]""",
        answer=loading(inner),
    )
    assert done.value == [[[2, "y"], [2, "y"]], {"n": 1}, [6, "y"]]
    loads = [payload(call) for call in done.calls if call.op == "load"]
    assert loads == [{"name": "inner"}, {"scriptPath": "inner.js"}]
    phases = {(payload(call)["prompt"], call.phase) for call in done.calls if call.op == "agent"}
    assert phases == {("x", "Outer"), ("y", "Inner"), ("z", "Outer")}
    assert done.notes.count(NestedStarted("inner")) == done.notes.count(NestedCompleted("inner")) == 3


def test_a_nested_script_of_the_other_form_sees_only_its_own_globals() -> None:
    inner = wf("return [typeof agent, args, wf.runId]", name="inner")
    assert run("return workflow('inner')", answer=loading(inner)).value == ["undefined", {}, "run-1"]


def test_an_error_in_a_nested_script_names_its_file_and_is_ordinary() -> None:
    answer = loading(dialect("\n  args.a.b", name="inner"), dialect("throw 7", name="seven"))
    done = run(
        "await parallel([() => workflow('inner', {})]); await parallel([() => workflow('none')])\n"
        "await workflow('seven')",
        answer=answer,
    )
    assert done.notes[:3] == [
        NestedStarted("inner"),
        NestedCompleted("inner"),
        ItemDropped(
            "inner.js:2:3: TypeError: cannot read property 'b' of undefined",
            ErrorOrigin("TypeError", "inner.js", 2, 3),
        ),
    ]
    assert "No workflow is named none. [UNKNOWN_WORKFLOW]" in str(done.notes[3])
    assert done.error == "seven.js: uncaught 7"


@pytest.mark.parametrize(
    ("body", "code"), [("await workflow('inner')", "NESTED_TOO_DEEP"), ("await agent('fatal')", "FATAL")]
)
def test_a_fatal_error_stays_fatal_outside_the_nested_script(body: str, code: str) -> None:
    done = run("await parallel([() => workflow('inner')])", answer=loading(dialect(body, name="inner")))
    assert done.error.startswith("inner.js:1:7: ")
    assert f"[{code}]" in done.error


@pytest.mark.parametrize("call", ["agent('fatal')", "parallel([() => agent('fatal')])"])
def test_a_fatal_fault_that_nothing_awaits_fails_the_script(call: str) -> None:
    assert "It was fatal." in run(f"{call}; return agent('a')").error


def test_a_fatal_fault_that_is_caught_late_does_not() -> None:
    script = "const early = agent('fatal'); await agent('a'); try { await early } catch { return 'caught' }"
    assert run(script).value == "caught"


def test_a_fatal_fault_that_nothing_awaits_is_reported_after_the_end_too() -> None:
    with Driver("agent('fatal'); return 1") as driver:
        assert driver.value == 1
        driver.send(driver.calls[0], answer=echo)
        assert driver.wait_until_gone().reason == "audit.js:1:1: WorkflowError: It was fatal. [FATAL]"
