import asyncio
import gc
import os
import subprocess
import sys
import tracemalloc

import pytest

from callboard.protocol.errors import Refusal
from callboard.sandbox.processes.run import MAX_STREAM_BYTES, run_command
from support.workspaces import fifo, running, timed_from


def sh(script, cwd, **options):
    return asyncio.run(run_command(["sh", "-c", script], str(cwd), **options))


def test_gives_both_streams_and_the_exit_code(tmp_path):
    done = sh(r"pwd -P; printf 'b\377d' >&2; cat; exit 3", tmp_path)
    assert (done.exit_code, done.stdout, done.stderr) == (3, f"{tmp_path.resolve()}\n", "b\ufffdd")
    assert not done.timed_out
    assert not done.truncated


def test_a_signal_and_a_missing_program_have_a_shells_codes(tmp_path):
    assert sh("kill -9 0", tmp_path).exit_code == 137
    missing = asyncio.run(run_command(["no-such-program"], str(tmp_path)))
    assert missing.exit_code == 127
    assert "no-such-program" in missing.stderr


@pytest.mark.parametrize(
    ("argv", "folder", "seconds", "code"),
    [
        ([], ".", 1, "BAD_COMMAND"),
        (["echo", "a\0"], ".", 1, "BAD_COMMAND"),
        (["true"], ".", 86_401, "BAD_COMMAND"),
        (["true"], "missing", 1, "COMMAND_NOT_STARTED"),
        (["echo", "x" * 5_000_000], ".", 1, "COMMAND_NOT_STARTED"),
    ],
)
def test_refuses_what_cannot_run(tmp_path, argv, folder, seconds, code):
    with pytest.raises(Refusal) as refusal:
        asyncio.run(run_command(argv, str(tmp_path / folder), seconds=seconds))
    assert refusal.value.code == code


def test_a_flood_keeps_its_head_and_tail_in_flat_memory(tmp_path):
    tracemalloc.start()
    try:
        done = sh("echo first; yes | head -c 50000000; echo last", tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert done.truncated
    assert done.stdout.startswith("first\n")
    assert done.stdout.endswith("last\n")
    assert f"{50_000_011 - MAX_STREAM_BYTES:,} bytes left out" in done.stdout
    assert peak < 5_000_000


def test_the_environment_has_toolchains_but_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    monkeypatch.setenv("DATABASE_URL", "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:s3cret@index.invalid/simple")
    monkeypatch.setenv("CARGO_HOME", "/usr/lib/cargo")
    lines = sh("env", tmp_path).stdout.splitlines()
    assert not [line for line in lines if "s3cret" in line]
    assert {"CARGO_HOME=/usr/lib/cargo", f"PATH={os.environ['PATH']}"} <= set(lines)


def test_a_normal_exit_ends_a_background_process_that_holds_stdout(tmp_path):
    done = sh("sleep 600 & echo $!", tmp_path)
    assert (done.exit_code, done.timed_out) == (0, False)
    assert not running(int(done.stdout))


def test_a_timeout_ends_the_group(tmp_path, monkeypatch):
    timed_from(tmp_path / "begun", monkeypatch)
    done = sh("sleep 600 & echo $! $$; echo > begun; wait", tmp_path, seconds=0.05)
    assert done.timed_out
    assert [running(int(pid)) for pid in done.stdout.split()] == [False, False]


def test_cancelling_again_and_again_still_ends_a_group_that_ignores_sigterm(tmp_path):
    started = fifo(tmp_path / "started")

    async def main():
        script = "trap '' TERM; sleep 600 & echo $! $$ > started; wait"
        command = asyncio.create_task(run_command(["sh", "-c", script], str(tmp_path)))
        pids = (await asyncio.to_thread(started.read_text)).split()
        for _ in range(3):
            command.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await command
        return [running(int(pid)) for pid in pids]

    assert asyncio.run(main()) == [False, False]


def test_no_descriptor_leaks_even_when_cancelled_while_starting(tmp_path):
    async def main():
        gc.collect()  # Earlier tests' garbage would close its descriptors meanwhile.
        before = os.listdir("/dev/fd")
        for steps in range(8):
            command = asyncio.create_task(run_command(["sleep", "600"], str(tmp_path)))
            for _ in range(steps):
                await asyncio.sleep(0)
            command.cancel()
            await asyncio.wait([command])
        await run_command(["true"], str(tmp_path))
        assert os.listdir("/dev/fd") == before

    asyncio.run(main())


def test_the_group_dies_with_a_host_that_is_killed(tmp_path):
    held = fifo(tmp_path / "held")
    program = (
        "import asyncio, sys; from callboard.sandbox.processes.run import run_command;"
        "asyncio.run(run_command(['sh', '-c', sys.argv[1]], sys.argv[2]))"
    )
    script = "trap '' TERM HUP; exec 3> held; sleep 600 & echo started >&3; wait"
    with (
        subprocess.Popen([sys.executable, "-c", program, script, str(tmp_path)]) as host,
        held.open() as pipe,
    ):
        assert pipe.readline() == "started\n"
        host.kill()
        # The pipe ends only when the shell and its background process are both dead.
        assert pipe.read() == ""
