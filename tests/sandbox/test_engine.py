"""The worker process, and the order of what it reports."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from callboard.protocol.script_events import Logged
from callboard.protocol.scripts import Boot, Budget, Delivery, Fault, Returned, ScriptGone, ScriptReport, Step
from callboard.sandbox.quickjs_worker import engine
from support.script_driver import Driver, dialect, payload, run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def workers(monkeypatch: pytest.MonkeyPatch) -> list[subprocess.Popen[bytes]]:
    """The processes that the test starts."""
    started: list[subprocess.Popen[bytes]] = []

    class Recorded(subprocess.Popen[bytes]):
        def __init__(self, *arguments, **options) -> None:
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return started


def test_a_batch_is_drained_after_each_delivery_and_gives_one_step() -> None:
    script = """
        const slow = async () => { await agent('a'); for (let i = 0; i < 20; i++) await 0; await agent('a2') }
        await Promise.all([slow(), agent('b').then(() => agent('b2'))])"""
    with Driver(script) as driver:
        driver.send(*driver.calls)
        assert driver.step().delivered == 2
        assert [(payload(call)["prompt"], call.after) for call in driver.calls[2:]] == [("a2", 1), ("b2", 2)]


def test_deliveries_may_be_sent_ahead_of_their_steps() -> None:
    with Driver("return parallel(['a', 'b'].map(p => () => agent(p)))") as driver:
        driver.send(driver.calls[0])
        driver.send()
        driver.send(driver.calls[1])
        assert [driver.step() for _ in range(3)] == [Step(1), Step(1), Step(2, ended=Returned(["a", "b"]))]


def test_a_script_takes_deliveries_after_it_ends() -> None:
    with Driver("agent('a').then(log); return 1") as driver:
        assert driver.value == 1
        driver.send(driver.calls[0])
        assert driver.step() == Step(1, (Logged("a"),))


def test_a_script_that_waits_on_nothing_gives_an_empty_step() -> None:
    assert run("await new Promise(() => {})").first == Step(0)


def test_abort_throws_into_every_pending_call() -> None:
    with Driver("agent('x'); return Promise.all(['a', 'b'].map(p => agent(p).catch(e => e.code)))") as driver:
        driver.script.abort(Fault("STOPPED", "Stopped.", fatal=True))
        assert driver.step() == Step(0, ended=Returned(["STOPPED", "STOPPED"]), aborted=True)


def test_a_delivery_for_no_pending_call_is_a_divergence() -> None:
    with Driver("await readFile('a'); await readFile('b')") as driver:
        driver.script.deliver([Delivery(1, Budget()), Delivery(1, Budget())])
        assert driver.next() == ScriptGone("audit.js has no pending call 1 to answer.", diverged=True)


def test_a_delivery_that_is_not_json_ends_the_script_not_the_caller() -> None:
    with Driver("await readFile('a')") as driver:
        driver.script.deliver([Delivery(1, Budget(), object())])
        assert "not JSON data" in str(driver.wait_until_gone().reason)


def test_values_larger_than_a_pipe_cross_both_ways() -> None:
    text = 'é"\n' * 500_000
    assert run("return parallel([1, 2].map(() => () => agent(args)))", text).value == [text, text]


def test_twenty_thousand_calls_fit_in_little_memory() -> None:
    done = run("return parallel(Array.from({length: 20000}, (_, i) => () => agent(`${i}`)))", memory_mb=64)
    assert done.value == [str(i) for i in range(20_000)]


def test_close_ends_a_busy_script_and_reaps_it(workers: list[subprocess.Popen[bytes]]) -> None:
    with Driver("await agent('a'); for (;;);", cpu_seconds=1e300) as driver:
        driver.send(driver.calls[0])
    assert driver.gone == ScriptGone()
    assert workers[0].returncode == -signal.SIGKILL


def test_a_worker_killed_from_outside_is_reported(workers: list[subprocess.Popen[bytes]]) -> None:
    with Driver("await agent('a')") as driver:
        os.kill(workers[0].pid, signal.SIGKILL)
        assert "audit.js: the script's process was killed by signal 9" in str(driver.wait_until_gone().reason)


def test_a_failed_spawn_is_reported(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert "audit.js: the script's process could not start" in str(run("return 1").first)


def test_a_closed_loop_is_a_failed_spawn() -> None:
    loop = asyncio.new_event_loop()
    loop.close()
    reports: list[ScriptReport] = []
    engine.QuickJsEngine(loop).start(Boot(dialect(""), "run-1", Budget(), 1, 8), reports.append).close()
    assert len(reports) == 1
    assert "could not start" in str(reports[0])


STEP = """print('{"type":"Step","delivered":0}', flush=True)\n"""


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("print('garbage', flush=True)", "sent a bad report"),
        ("""print('{"type":"Step","delivered":"x"}', flush=True)""", "sent a bad report"),
        (STEP * 2, "sent a bad report: nothing was asked"),
        ("while True: print('x' * 65536, end='')", "script_memory_mb"),
        ("raise SystemExit('no QuickJS here')", "exited with status 1. no QuickJS here"),
    ],
)
def test_a_broken_worker_is_reported(
    program: str, reason: str, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    (tmp_path / "worker.py").write_text(f"input()\n{program}\n")
    monkeypatch.setattr(engine, "_WORKER", str(tmp_path / "worker.py"))
    with Driver("return 1", memory_mb=8) as driver:
        assert reason in str(driver.wait_until_gone().reason)


@linux_only
def test_the_worker_is_confined(workers: list[subprocess.Popen[bytes]]) -> None:
    with Driver("await agent('a')"):
        pid = workers[0].pid
        assert Path(f"/proc/{pid}/environ").read_bytes() == b"TZ=UTC0\0"
        assert os.getsid(pid) == pid
        limits = {
            row[:25].strip(): row[25:].split()[1]
            for row in Path(f"/proc/{pid}/limits").read_text().splitlines()
        }
    assert limits["Max file size"] == limits["Max core file size"] == limits["Max processes"] == "0"
    assert limits["Max open files"] == "3"
    assert limits["Max address space"] != "unlimited"


HOST = """
import os, signal, subprocess, sys
from support.script_driver import Driver

class Holding(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options, pass_fds=[os.dup(1)])

subprocess.Popen = Holding
print(len(Driver("await agent('a')").calls), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_worker_exits_when_its_host_is_killed() -> None:
    # The worker holds the host's stdout open here, so the pipe closes only when both have gone.
    host = subprocess.run(
        [sys.executable, "-c", HOST], cwd=Path(__file__).parents[1], capture_output=True, timeout=60
    )
    assert (host.returncode, host.stdout, host.stderr) == (-signal.SIGKILL, b"1\n", b"")
