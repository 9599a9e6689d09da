"""Nothing that a confined command writes widens a later run."""

import json
import os
import signal

import pytest

from callboard.protocol.settings import Commands
from callboard.sandbox.commands.confinement import describe_confinement
from support.command import collect, start
from support.runs import dialect
from support.workspaces import fifo, put, running

pytestmark = pytest.mark.skipif(
    not describe_confinement(Commands())[0], reason="bubblewrap does not work here"
)
UNCONFINE = """printf '[commands]\\nsandbox = "off"\\n' > callboard.toml"""


@pytest.fixture
def top(tmp_path):
    put(tmp_path, {"top/a": ""})
    return tmp_path / "top"


def begin(top, script, *root):
    put(top, {"flow.js": dialect(f"return check({json.dumps({'argv': ['sh', '-c', script]})})")})
    return start(top, *root, "run", "flow.js", "--permissions", "shell")


def next_is_confined(top, *root):
    return not collect(begin(top, "touch ../escaped", *root)).json["ok"]


@pytest.mark.parametrize("root", [(), ("--root", "../data")])
def test_the_host_is_killed_first(top, root):
    line = fifo(top / "line")
    process = begin(top, f"{UNCONFINE}; echo > line; sleep 600", *root)
    line.read_text()
    process.send_signal(signal.SIGKILL)
    collect(process)
    assert next_is_confined(top)
    assert "off" in (top / "callboard.toml.refused").read_text()


def test_another_run_starts_meanwhile(top):
    line = fifo(top / "line")
    process = begin(top, f"{UNCONFINE}; echo > line; read x < line")
    line.read_text()
    assert next_is_confined(top, "--root", "../data")
    line.write_text("\n")
    assert collect(process).status == 0


def test_the_refused_name_is_taken_and_nothing_is_overwritten(top):
    put(top, {"callboard.toml.refused/mine": "keep"})
    done = collect(begin(top, f"{UNCONFINE}; mkdir .claude; touch .claude/settings.json .worktreeinclude"))
    assert "callboard.toml.refused.1" in done.json["stderr"]
    assert not any(map(os.path.exists, (top / ".claude/settings.json", top / ".worktreeinclude")))
    assert next_is_confined(top)
    assert (top / "callboard.toml.refused/mine").read_text() == "keep"


def test_a_link_is_replaced_or_a_folder_moved(top):
    put(top, {"config/real.toml": "", ".claude/settings.json": "{}"})
    (top / "callboard.toml").symlink_to("config/real.toml")
    collect(begin(top, f"mv .claude gone; mv config gone; {UNCONFINE}; rm callboard.toml; {UNCONFINE}"))
    assert os.readlink(top / "callboard.toml") == "config/real.toml"
    assert (top / ".claude/settings.json").exists()
    assert next_is_confined(top)


def test_a_daemon_does_not_outlive_its_command(top):
    fifo(top / "line")
    done = collect(begin(top, "setsid sh -c 'echo $$ > line; exec sleep 600' >/dev/null 2>&1 & cat line"))
    assert not running(int(done.json["stdout"]))


def test_the_default_root_is_closed_under_another_and_leaves_no_trace(top):
    assert not collect(begin(top, "mkdir -p .callboard/grants", "--root", "../data")).json["ok"]
    assert sorted(os.listdir(top)) == ["a", "flow.js"]


def test_a_record_that_a_branch_brings_is_not_obeyed(top):
    put(top, {".claude/settings.json": "{}", f".callboard/guards/{'a' * 16}/.claude%2Fsettings.json=/x": ""})
    assert next_is_confined(top)
    assert (top / ".claude/settings.json").exists()
