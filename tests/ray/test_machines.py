"""The fixture itself: the other tests prove little unless it does what it says."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import collect, start
from support.machines import eventually
from support.workspaces import running


def test_only_the_host_sees_the_project_and_each_machine_has_its_own_tmp(network, tmp_path):
    (tmp_path / "file").write_text("mine")
    host, other = network.add("host", sees_projects=True), network.add("other")
    for machine in (host, other):
        assert machine.callboard("/tmp", "hostname > name", command=["sh", "-c"]).status == 0
    assert [(machine.tmp / "name").read_text() for machine in (host, other)] == ["host\n", "other\n"]
    assert [m.callboard("/", tmp_path / "file", command=["cat"]).out for m in (host, other)] == ["mine", ""]


def test_a_machine_that_is_cut_off_reaches_the_model_but_no_other_machine(network):
    one, other, server = network.add("one"), network.add("other"), network.serve(str)
    model, port = server.url.removeprefix("http://").split(":")

    def connect(address, timeout=30):
        with other.socket() as client:
            client.settimeout(timeout)
            client.connect(address)

    with one.socket() as listener:
        listener.bind((one.address, 0))
        listener.listen()
        connect(listener.getsockname())
        network.cut(other)
        with pytest.raises(TimeoutError):
            connect(listener.getsockname(), timeout=0.2)
        connect((model, int(port)))
        network.heal(other)
        connect(listener.getsockname())


def test_a_signal_reaches_the_command_itself(network):
    machine = network.add("one")
    first, second = (machine.start("/", seconds, command=["sleep"]) for seconds in (600, 601))
    assert eventually(lambda: sorted(machine.processes().values()) == ["sleep 600", "sleep 601"])
    first.terminate()
    assert collect(first).status == -signal.SIGTERM
    [pid] = machine.processes()
    machine.kill(pid)
    assert (collect(second).status, machine.processes()) == (-signal.SIGKILL, {})


KILLED_TEST = """
import sys
from support.machines import Network
with Network(sys.argv[1]) as network:
    machine = network.add("one")
    machine.start("/", "setsid sleep 600 &", command=["sh", "-c"]).wait()
    print(machine.pid, flush=True)
    input()
"""


def test_a_killed_test_leaves_no_process(tmp_path):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    test = start(
        tmp_path, tmp_path, command=[sys.executable, "-c", KILLED_TEST], env=env, stdin=subprocess.PIPE
    )
    init = int(test.stdout.readline())
    daemon = int(Path(f"/proc/{init}/task/{init}/children").read_text())
    test.kill()
    collect(test)
    assert eventually(lambda: not running(init) and not running(daemon))
