"""Every script that would run or grow for ever ends with a reason."""

from typing import Any

import pytest

from callboard.protocol.script_events import Logged
from callboard.protocol.scripts import Threw
from support.script_driver import Driver, run


def reason(script: str, **limits: Any) -> str:
    done = run(script, **limits)
    if isinstance(done.ended, Threw):
        return done.ended.error
    assert done.ended is None
    return str(done.wait_until_gone().reason)


@pytest.mark.parametrize(
    "script",
    [
        "while (true) {}",
        "await agent('a'); while (true) {}",
        "for (;;) try { for (;;); } catch {}",
        "await parallel([() => { for (;;); }])",
        "for (;;) await 0",
        "const again = () => { Promise.resolve().then(again) }; again()",
        "for (;;) log('x')",
        "/^(a+)+$/.test('a'.repeat(50) + 'b')",
        "new Promise(() => { for (;;); }); return 1",
        "for (;;) new Promise(() => { for (;;); })",
        "throw Object.assign(new Error(), {message: {toString() { for (;;); }}})",
        "return {toJSON() { for (;;); }}",
        "new Array(2 ** 32 - 1).join('')",
        "new Array(2 ** 32 - 1).sort()",
        "'a'.repeat(4e6).indexOf('a'.repeat(2e6) + 'b')",
        "const text = 'a'.repeat(4e6); for (;;) text.toUpperCase()",
    ],
)
def test_the_cpu_limit(script: str) -> None:
    why = reason(script, cpu_seconds=0.05)
    assert why.startswith("audit.js:")
    assert "limit of 0.05 s of CPU time" in why
    assert "script_cpu_seconds" in why


def test_an_interrupt_says_where_and_keeps_the_first_logs_but_not_the_calls() -> None:
    done = run(
        "log('start'); agent('a')\nfunction spin(n) {\n  n++; while (n) {}\n}\nspin(1)", cpu_seconds=0.1
    )
    assert done.error.startswith("audit.js:3:")
    assert (done.notes, done.calls) == ([Logged("start")], [])


def test_an_endless_log_does_not_flood_the_host() -> None:
    assert len(run("for (;;) log('x')", cpu_seconds=0.1).notes) == 100


def test_a_thrown_object_is_never_asked_for_its_text() -> None:
    assert reason("throw {toString() { for (;;); }}") == "audit.js: uncaught {toString: [Function toString]}"


def test_the_cpu_limit_starts_afresh_with_each_delivery_of_a_batch() -> None:
    script = """
        const work = () => { let n = 0; for (let i = 0; i < 1e5; i++) n += i }
        return (await pipeline(Array(100).fill('a'), p => agent(p), work)).length"""
    assert run(script, cpu_seconds=0.1).value == 100


def test_a_runaway_after_the_end_is_still_reported() -> None:
    with Driver("agent('a').then(() => { for (;;); }); return 1", cpu_seconds=0.1) as driver:
        driver.send(driver.calls[0])
        assert "script_cpu_seconds" in str(driver.wait_until_gone().reason)


GROWTH = [
    "let s = 'x'; for (;;) s += s",
    "new Array(1e9).fill(0)",
    "new Uint8Array(2 ** 30)",
    "2n ** 2n ** 40n",
    "const all = []; for (;;) all.push({})",
    "let chain = null; for (;;) chain = {chain}",
    "await 0; for (;;) globalThis.chain = [globalThis.chain]",
    "let chain = null; for (;;) { chain = {chain}; await 0 }",
    "const deeper = async () => { await 0; await deeper() }; await deeper()",
    "for (;;) log('x'.repeat(1e4))",
    "for (;;) agent('x')",
]


@pytest.mark.parametrize("frame", ["{}", "await parallel([async () => {{ {} }}]); return 'swallowed'"])
@pytest.mark.parametrize("script", GROWTH)
def test_the_memory_limit(script: str, frame: str) -> None:
    why = reason(frame.format(script), memory_mb=8)
    assert why.startswith("audit.js:")
    assert "8 MiB" in why
    assert "script_memory_mb" in why


def test_a_reply_larger_than_the_heap() -> None:
    assert "script_memory_mb" in reason("await readFile('a')", answer=lambda _: "x" * 10**7, memory_mb=8)


@pytest.mark.parametrize(
    "script",
    [
        "function f() { f() } f()",
        "const f = async () => { await f() }; await f()",
        "await pipeline([1], function f() { f() }); return 'swallowed'",
        "const f = () => parallel([f]); return f()",
        "JSON.parse('['.repeat(1e6))",
    ],
)
def test_the_stack_limit(script: str) -> None:
    why = reason(script)
    assert why.startswith("audit.js:")
    assert "its stack" in why


def test_a_runaway_leaves_other_scripts_alone() -> None:
    with Driver("return agent('fine')") as other:
        assert "script_cpu_seconds" in reason("for (;;);", cpu_seconds=0.05)
        assert other.finish().value == "fine"
