"""Rejections that a script never handles."""

import pytest

from callboard.protocol.script_events import Unhandled
from support.script_driver import Driver, run


@pytest.mark.parametrize(
    "dropped",
    [
        "agent('x').then(r => r.a.b)",
        "agent('x').then(r => r.a.b).then(r => r).finally(() => {})",
        "agent('x').then(r => r.a.b).catch(e => { throw e })",
        "agent('x').then(async r => { await agent('y'); r.a.b })",
        "['x', 'y'].forEach(async i => { await agent(i); null.x })",
        "['x'].map(async i => null.x)",
        "new Set(['x']).forEach(async i => { await agent(i); null.x })",
        "Promise.all([agent('x').then(r => r.a.b)])",
        "Promise.reject(new TypeError('no'))",
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_a_dropped_rejection_is_told_once_with_its_place(dropped: str, backwards: bool) -> None:
    done = run(f";\n{dropped}\nawait agent('b'); await agent('c'); return agent('d')", backwards=backwards)
    assert done.value == "d"
    (note,) = done.notes
    assert isinstance(note, Unhandled)
    assert note.error.startswith("audit.js:2:")
    assert "TypeError" in note.error


@pytest.mark.parametrize(
    "handling",
    [
        "try { await p } catch {}",
        "p.catch(() => {})",
        "await p.finally(() => {}).catch(() => {})",
        "await Promise.allSettled([p])",
        "await Promise.all([p, p.then()]).catch(() => {})",
        "await Promise.any([p, 1]); await Promise.race([1, p])",
        "try { await (async () => p)() } catch {}",
        "try { for await (const x of [p]); } catch {}",
        "try { await (async function* () { yield p })().next() } catch {}",
        "await new Promise(resolve => resolve(p)).catch(() => {})",
        "await Promise.allSettled([1].map(async () => p))",
        "class Mine extends Promise {}; try { await Mine.resolve(p).then() } catch {}",
    ],
)
def test_a_rejection_that_is_handled_later_is_not_told(handling: str) -> None:
    done = run(
        f"const p = agent('x').then(r => r.a.b); await agent('b'); await agent('c'); {handling}; return 1"
    )
    assert done.value == 1
    assert not done.notes


def test_a_rejection_may_be_handled_after_the_script_returns() -> None:
    with Driver("const p = Promise.reject(1); agent('b').then(() => p.catch(() => {}))") as driver:
        driver.send(driver.calls[0])
        driver.step()
        assert not driver.notes


def test_a_reason_that_cannot_be_read_does_not_end_the_script() -> None:
    done = run("Promise.reject({get a() { throw 1 }, toString() { throw 2 }}); return 1")
    assert done.value == 1
    assert len(done.notes) == 1
