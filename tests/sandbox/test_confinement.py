import asyncio
import os
import socket
import subprocess
import sys

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.settings import Commands, WorktreeSettings
from callboard.protocol.tasks import WorktreePath
from callboard.protocol.turns import Access
from callboard.sandbox.commands.confinement import describe_confinement, run_confined
from callboard.sandbox.working_copy.setup import open_working_copy
from support.workspaces import commit, fifo, put, running

confining = pytest.mark.skipif(
    not describe_confinement(Commands())[0], reason="bubblewrap does not work here"
)
either_way = pytest.mark.parametrize("sandbox", ["auto", "off"])


@pytest.fixture
def top(tmp_path):
    top = tmp_path / "top"
    commit(
        top, {"a": "a", "pkg/b": "b", "callboard.toml": "", ".mcp.json": "{}", ".gitignore": ".callboard/"}
    )
    put(top, {".callboard/data": "journal"})
    return top


def access_to(top, workspace=None, **commands):
    root = str(top / ".callboard")
    return Access(str(workspace or top), "shell", data_root=root, commands=Commands(**commands))


def run(access, *argv, **options):
    return asyncio.run(run_confined(argv, access.workspace, access, **options))


def writable(access, *paths):
    script = 'for each; do if (: >> "$each"); then echo "$each"; fi; done'
    return run(access, "sh", "-c", script, "sh", *map(str, paths)).stdout.splitlines()


@either_way
def test_output_and_exit_code_come_through(top, sandbox):
    seen = {1: b"", 2: b""}

    def see(fd, chunk):
        seen[fd] += chunk

    script = "printf %0100d 0; echo oh >&2; exit 127"
    done = run(access_to(top, sandbox=sandbox), "sh", "-c", script, stream_bytes=10, on_output=see)
    assert (done.exit_code, done.started, done.truncated) == (127, True, True)
    assert done.confined == describe_confinement(Commands(sandbox))[0]
    assert seen == {1: b"0" * 100, 2: b"oh\n"}


@either_way
@pytest.mark.parametrize("program", ["no-such-program", "./a"])
def test_a_program_that_cannot_run_has_not_started(top, sandbox, program):
    done = run(access_to(top, sandbox=sandbox), program)
    assert not done.started
    assert program in done.stderr


@either_way
def test_only_named_variables_are_added(top, sandbox, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("MINE", "passed")
    shown = run(access_to(top, sandbox=sandbox, pass_env=("MINE", "UNSET")), "env").stdout
    assert "MINE=passed" in shown
    assert "dummy" not in shown


@either_way
def test_cancelling_ends_background_processes(top, sandbox):
    line, access = fifo(top / "line"), access_to(top, sandbox=sandbox)

    async def scenario():
        argv = ("sh", "-c", "sleep 600 & echo $! > line; wait")
        task = asyncio.create_task(run_confined(argv, str(top), access))
        pid = int(await asyncio.to_thread(line.read_text))
        assert running(pid)
        task.cancel()
        await asyncio.wait([task])
        return pid

    assert not running(asyncio.run(scenario()))


@pytest.mark.parametrize("installed", [False, True])
def test_without_a_working_bubblewrap_auto_runs_and_required_refuses(top, tmp_path, monkeypatch, installed):
    if installed:
        put(tmp_path, {"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
        (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    done = run(access_to(top), "/bin/sh", "-c", "echo ran")
    assert (done.stdout, done.confined) == ("ran\n", False)
    confined, sentence = describe_confinement(Commands())
    assert not confined
    assert ("no namespaces" in sentence) == installed
    with pytest.raises(Refusal) as refusal:
        run(access_to(top, sandbox="required"), "/bin/sh", "-c", ":")
    assert refusal.value.code == "SANDBOX_UNAVAILABLE"


@confining
def test_writes_stay_in_the_workspace_and_the_named_folders(top, tmp_path):
    put(tmp_path, {"cache/old": "", "other/old": "readable"})
    access = access_to(top, writable=("../cache", "missing"))
    allowed = ["a", "pkg/new", "../cache/new"]
    refused = ["../other/old", "../new", ".git/config", "callboard.toml", ".mcp.json", ".callboard/new"]
    assert writable(access, *allowed, *refused) == allowed
    assert run(access, "cat", "../other/old", ".callboard/data").stdout == "readable"
    assert run(access, "git", "status", "--porcelain").stdout == "?? pkg/new\n"


@confining
def test_tmp_is_private_and_the_interpreter_works(top):
    done = run(access_to(top), sys.executable, "-c", "import pytest, tempfile; print(tempfile.mkdtemp())")
    assert done.stdout.startswith("/tmp/")
    assert not os.path.exists(done.stdout.strip())


@confining
def test_a_worktree_is_writable_whole_and_its_parent_is_not(top):
    place = WorktreePath(str(top / ".callboard/worktrees/r/1"), "callboard/r/one")
    access = asyncio.run(open_working_copy(access_to(top, top / "pkg"), place, WorktreeSettings())).access
    assert writable(access, "b", "../a", "../.git", "../callboard.toml", "../../x") == ["b", "../a"]
    done = run(access, "sh", "-c", f"echo new > {top}/pkg/b; pwd; git status --porcelain; ls ../.callboard")
    assert done.stdout == f"{top}/pkg\n M pkg/b\n"
    assert (top / "pkg/b").read_text() == "b"


@confining
def test_the_network_is_by_setting(top):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert "ConnectionRefusedError" in run(access_to(top), sys.executable, "-c", code).stderr
        assert run(access_to(top, network=True), sys.executable, "-c", code).exit_code == 0


@confining
def test_another_processs_environment_cannot_be_read(top):
    env = {"KEY": "dummy", "PATH": os.defpath}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=env) as holder:
        path = f"/proc/{holder.pid}/environ"
        assert "KEY=dummy" in run(access_to(top, sandbox="off"), "cat", path).stdout
        done = run(access_to(top), "cat", path)
    assert (done.exit_code, done.stdout) == (1, "")


@confining
def test_settings_that_a_command_creates_are_set_aside(top):
    (top / "callboard.toml").unlink()
    done = run(access_to(top), "sh", "-c", "echo 'permissions = \"shell\"' > callboard.toml")
    assert "renamed to callboard.toml.refused" in done.stderr
    assert sorted(path.name for path in top.glob("callboard.*")) == ["callboard.toml.refused"]
    assert (top / ".mcp.json").exists()
