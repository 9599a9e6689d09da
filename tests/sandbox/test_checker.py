"""The pool of killable processes, through real processes."""

import asyncio
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import pytest

from callboard.protocol.errors import BadInput, Refusal
from callboard.sandbox.checker import pool as checker_module
from callboard.sandbox.checker.pool import MAX_PROCESSES, Checker, Invalid, Valid

pytestmark = pytest.mark.usefixtures("cold")

RUNAWAY = ("sandbox.schemas.validate:validate_data", {"pattern": "^(a+)+$"}, "a" * 60 + "!")


def run(scenario: Callable[[Checker], Awaitable[None]]) -> None:
    async def main() -> None:
        checker = Checker()
        try:
            await scenario(checker)
        finally:
            await checker.close()

    asyncio.run(main())


async def echo(checker: Checker, text: str = "hello") -> str:
    return await checker.call("protocol.values:as_text", text, seconds=5)


async def occupy(checker: Checker) -> asyncio.Task[object]:
    """Start a call that never ends, and return once it holds the idle process."""
    task = asyncio.create_task(checker.call(*RUNAWAY, seconds=100))
    await asyncio.sleep(0)
    return task


def is_reaped(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def environment_of(pid: int) -> bytes:
    return Path(f"/proc/{pid}/environ").read_bytes()


def test_importing_and_constructing_load_no_library_and_start_no_process():
    code = (
        "import sys; from callboard.sandbox.checker.pool import Checker; "
        "print(set(Checker().pids), {'jsonschema', 'tree_sitter', 'quickjs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() set()\n"


def test_values_and_errors_cross_unchanged():
    async def scenario(checker: Checker) -> None:
        text = "é\0😀\ud800" * 200_000
        assert await echo(checker, text) == text
        pids = checker.pids
        with pytest.raises(BadInput, match="args is not valid JSON") as raised:
            await checker.call("protocol.values:parse_json", "{", "args", seconds=5)
        assert (type(raised.value), raised.value.code) == (BadInput, "BAD_JSON")
        assert checker.pids == pids

        with pytest.raises(Refusal, match="TypeError") as refused:
            await checker.call("protocol.values:clip", 1, seconds=5)
        assert refused.value.code == "CHECK_CRASHED"
        assert await echo(checker) == "hello"

    run(scenario)


def test_each_kind_of_check():
    async def scenario(checker: Checker) -> None:
        inspection = await checker.inspect(
            "export const meta = {name: 'é'}\nawait agent('x')", "a.js", "/a.js"
        )
        assert inspection.source is not None
        assert (inspection.source.name, inspection.source.blanks) == ("é", ((0, 6),))

        schema = {"type": ["integer", "null"]}
        assert await checker.check_schema(schema) is None
        assert await checker.validate(schema, "```json\n7\n```") == Valid(7)
        assert await checker.validate(schema, "7", None) == Valid(None)
        for data in ("7", float("nan"), {1, 2}):
            assert isinstance(await checker.validate(schema, "7", data), Invalid)
        assert await checker.placeholder(schema) == 1

        deep: object = {}
        for _ in range(100_000):
            deep = {"items": deep}
        for bad in ({"type": "str"}, deep):
            with pytest.raises(Refusal) as refused:
                await checker.check_schema(bad)
            assert refused.value.code == "BAD_SCHEMA"

    run(scenario)


def test_a_value_at_the_depth_limit_is_validated():
    async def scenario(checker: Checker) -> None:
        schema = {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]}
        assert isinstance(await checker.validate(schema, "[" * 200 + "]" * 200), Valid)
        for depth in (201, 1_000_000):
            verdict = await checker.validate(schema, "[" * depth + "]" * depth)
            assert verdict == Invalid("The answer is nested deeper than the limit of 200 levels.")

    run(scenario)


def test_a_runaway_is_killed_and_later_calls_work():
    async def scenario(checker: Checker) -> None:
        await echo(checker)
        (pid,) = checker.pids
        with pytest.raises(Refusal, match="CPU time") as refused:
            await checker.call(*RUNAWAY, seconds=0.05)
        assert refused.value.code == "CHECK_TIMEOUT"
        assert is_reaped(pid)
        assert await echo(checker) == "hello"

    run(scenario)


def test_a_process_that_is_stuck_without_using_cpu_is_killed(monkeypatch):
    async def scenario(checker: Checker) -> None:
        await echo(checker)
        (pid,) = checker.pids
        os.kill(pid, signal.SIGSTOP)
        monkeypatch.setattr(checker_module, "WALL_SECONDS", 0)
        with pytest.raises(Refusal) as refused:
            await checker.call("protocol.values:as_text", "x", seconds=0.001)
        assert refused.value.code == "CHECK_TIMEOUT"
        assert is_reaped(pid)

    run(scenario)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the cap")
def test_memory_is_capped():
    async def scenario(checker: Checker) -> None:
        schema = {"enum": ["a"]}
        await checker.check_schema(schema)
        (pid,) = checker.pids
        assert resource.prlimit(pid, resource.RLIMIT_AS)[1] == 2 * 1024**3
        resource.prlimit(pid, resource.RLIMIT_AS, (1, 1))
        with pytest.raises(Refusal) as refused:
            await checker.placeholder({"type": "string", "minLength": 30_000_000})
        assert refused.value.code == "CHECK_CRASHED"
        assert is_reaped(pid)
        assert await checker.placeholder(schema) == "a"

    run(scenario)


def test_a_process_that_died_while_idle_is_replaced():
    async def scenario(checker: Checker) -> None:
        await echo(checker)
        (pid,) = checker.pids
        os.kill(pid, signal.SIGKILL)
        assert await echo(checker) == "hello"
        assert is_reaped(pid)

    run(scenario)


def test_a_slow_call_holds_up_no_other_and_cancelling_it_kills_its_process():
    async def scenario(checker: Checker) -> None:
        await echo(checker)
        (pid,) = checker.pids
        slow = await occupy(checker)
        assert await echo(checker) == "hello"
        assert not slow.done()
        slow.cancel()
        await asyncio.wait([slow])
        assert is_reaped(pid)
        assert len(checker.pids) == 1

    run(scenario)


def test_cancelling_a_waiting_call_harms_no_other():
    async def scenario(checker: Checker) -> None:
        calls = [asyncio.create_task(echo(checker, text)) for text in "abc"]
        await asyncio.sleep(0)
        pids = checker.pids
        calls[1].cancel()
        assert [await calls[0], await calls[2]] == ["a", "c"]
        assert pids <= checker.pids

    run(scenario)


def test_a_burst_of_quick_calls_does_not_fill_the_pool():
    async def scenario(checker: Checker) -> None:
        verdicts = await asyncio.gather(*(checker.validate({"type": "integer"}, str(n)) for n in range(35)))
        assert verdicts == [Valid(n) for n in range(35)]
        assert len(checker.pids) < MAX_PROCESSES

    run(scenario)


def test_close_reaps_every_process_and_refuses_every_call(monkeypatch):
    monkeypatch.setattr(checker_module, "PATIENCE", 0)
    monkeypatch.setattr(checker_module, "IMPORT_PATIENCE", 0)

    async def scenario(checker: Checker) -> None:
        calls = [await occupy(checker) for _ in range(MAX_PROCESSES + 2)]
        pids = checker.pids
        assert len(pids) == MAX_PROCESSES
        await checker.close()
        assert all(map(is_reaped, pids))
        errors = await asyncio.gather(*calls, echo(checker), return_exceptions=True)
        assert {error.code for error in errors} == {"CHECKER_CLOSED"}
        assert not checker.pids

    run(scenario)


def test_a_process_takes_nothing_from_the_hosts_surroundings(tmp_path, monkeypatch):
    for name in ("json", "jsonschema", "callboard", "rfc3987"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async def scenario(checker: Checker) -> None:
        assert await checker.validate(True, "1") == Valid(1)
        (pid,) = checker.pids
        assert os.getsid(pid) == pid
        if sys.platform == "linux":
            assert environment_of(pid) == b""

    run(scenario)


def test_a_process_exits_when_its_host_is_gone():
    program = [sys.executable, "-I", checker_module.checker_process.__file__]
    assert subprocess.run(program, input=b"", check=False).returncode == 0
