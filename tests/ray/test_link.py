"""The host's link to real Ray: how it starts, fails, follows the cluster and ends."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.command import collect
from support.machines import eventually
from support.model_server import KEY, MODELS, Call
from support.runs import dialect
from support.workspaces import commit

pytestmark = pytest.mark.timeout(600)

HOST = [sys.executable, "-P", str(Path(__file__).with_name("host.py"))]


class Host:
    def __init__(self, machine, folder, address, env):
        self.process = machine.start(folder, address, command=HOST, env=env, stdin=subprocess.PIPE)

    def __call__(self, expression):
        """Anything else that reaches the host's stdout makes this fail."""
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)


def runs_the_prompt(request):
    return request.tool_results[0] if request.responses else Call("shell", {"command": request.prompt})


def project_in(tmp_path):
    (project := tmp_path / "project").mkdir()
    commit(project, {"a.txt": "a\n", ".gitignore": ".callboard\n"})
    return project


def pids(machine, pattern):
    return [pid for pid, line in machine.processes().items() if re.search(pattern, line)]


def proc(machine, *parts):
    return Path(f"/proc/{machine.pid}/root/proc", *map(str, parts))


def unroutable(machine):
    """How often the machine's processes have tried an IPv4 address that is not on the test's network."""
    names, values = (line.split() for line in proc(machine, 1, "net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


def memory_holds(machine, pid, text):
    with proc(machine, pid, "mem").open("rb", buffering=0) as memory:
        for span in re.findall(r"^(\w+)-(\w+) rw", proc(machine, pid, "maps").read_text(), re.MULTILINE):
            start, end = (int(each, 16) for each in span)
            with suppress(OSError):  # It has been unmapped since.
                if text.encode() in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


def assert_ray_has_no_key(head, *nodes):
    [gcs] = pids(head, r"^\S+/gcs_server ")
    assert memory_holds(head, gcs, "callboard.host.cluster.ray.relay")
    assert not memory_holds(head, gcs, KEY)
    for machine in (head, *nodes):
        assert list(machine.tmp.rglob("raylet.out"))
        for path in machine.tmp.rglob("*"):
            with suppress(FileNotFoundError):
                assert not (path.is_file() and KEY.encode() in path.read_bytes()), path
        for pid in set(machine.processes()) - set(pids(machine, "host.py")):
            with suppress(FileNotFoundError, ProcessLookupError):
                assert KEY.encode() not in proc(machine, pid, "environ").read_bytes()


def assert_nothing_is_left(machine):
    eventually(lambda: not machine.processes())
    assert machine.processes() == {}
    assert [path.name for path in machine.tmp.iterdir() if "ray" in path.name or "node" in path.name] == []
    assert unroutable(machine) == 0


def test_a_local_cluster_keeps_to_itself_comes_back_and_ends_with_a_killed_host(network, tmp_path):
    machine, server = network.add("one", sees_projects=True), network.serve(runs_the_prompt)
    meant_for_another = {"RAY_ADDRESS": "ray://elsewhere", "RAY_USAGE_STATS_ENABLED": "1"}
    host = Host(machine, project_in(tmp_path), "local", server.env | meant_for_another)
    assert host("ask('echo $HOME')").split()[0] == "/tmp/home"
    assert host("untouched()")
    assert_ray_has_no_key(machine)
    # Ray logs this after the point at which it would ask for cloud metadata.
    assert eventually(
        lambda: any("reporting is disabled" in log.read_text() for log in machine.tmp.rglob("dashboard.log"))
    )

    machine.kill(*pids(machine, r"^\S+/gcs_server "))
    assert eventually(lambda: host("gone()"))
    assert eventually(lambda: host("ready()"), 3 * PATIENCE)
    host("start('setsid sleep 600 & sleep 601').id")
    assert eventually(lambda: len(pids(machine, "^sleep 60")) == 2)
    host.process.kill()
    assert_nothing_is_left(machine)


def test_the_command_runs_a_writer_on_a_local_cluster_and_leaves_nothing(network, tmp_path):
    machine, server = network.add("one", sees_projects=True), network.serve(runs_the_prompt)
    project = project_in(tmp_path)
    (project / "flow.js").write_text(dialect("return agent('echo b | tee -a a.txt')"))
    options = ("--ray", "local", "--model", MODELS["openai"], "--permissions", "shell", "--json")
    done = machine.callboard(project, "run", "flow.js", *options, env=server.env)
    assert (done.status, done.json["result"].split()[0]) == (0, "b"), done.err
    assert (project / "a.txt").read_text() == "a\nb\n"
    assert "Tasks by node: 127.0.0.1 (1)" in machine.callboard(project, "show", "last").out
    assert_nothing_is_left(machine)


def test_each_way_of_not_joining_gives_one_clear_error(ray_cluster, network, tmp_path):
    head, outsider = ray_cluster.head, network.add("outsider")
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": ray_cluster.token}

    def error(machine, address, prelude="", **env):
        """`prelude` runs first in each Python process."""
        (machine.tmp / "sitecustomize.py").write_text(prelude)
        done = machine.callboard("/tmp/home", address, command=HOST, env={"PYTHONPATH": "/tmp"} | env)
        assert (done.status, done.out, done.err.count("\n")) == (1, "", 1), done.err
        return done.err

    assert error(head, "local", "import sys; sys.modules['ray'] = None").startswith("MISSING_PACKAGE")
    assert error(head, "ray://head:10001").startswith("RAY_BAD_ADDRESS")
    assert error(outsider, "auto").startswith("RAY_NOT_FOUND")
    assert "is not a node" in error(outsider, ray_cluster.address, **token)
    assert error(head, f"{outsider.address}:6379").startswith("RAY_UNREACHABLE")
    assert error(head, "auto", RAY_AUTH_TOKEN="0" * 64).startswith("RAY_TOKEN")
    assert error(head, "auto", RAY_AUTH_TOKEN=None, RAY_AUTH_MODE=None).startswith("RAY_TOKEN")
    assert error(head, "auto", RAY_AUTH_TOKEN=None).startswith("RAY_TOKEN")
    assert re.match(r"WORKER_MISMATCH.*Ray: 0\.1", error(head, "auto", "import ray; ray.__version__ = '0.1'"))
    assert error(head, "head:6379").startswith("RAY_NO_WORKERS")
    bare = add_node_without_callboard(ray_cluster)
    assert re.match(rf"WORKER_MISMATCH.*{bare.address}.*not installed", error(head, "auto"))


def add_node_without_callboard(cluster):
    folder = cluster.network.disks / f"node-{len(cluster.network.machines)}"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['callboard'] = None")
    return cluster.add_node(env={"PYTHONPATH": "/tmp"})


def test_nodes_join_and_leave_and_the_cluster_goes_and_comes_back(ray_cluster, network, tmp_path):
    head, first, server = ray_cluster.head, ray_cluster.add_node(), network.serve(runs_the_prompt)
    host = Host(head, project_in(tmp_path), "auto", server.env | {"RAY_ADDRESS": None})
    assert host("ask('hostname')").split()[0] == first.name
    bare, second = add_node_without_callboard(ray_cluster), ray_cluster.add_node()
    assert eventually(lambda: host("ready()") == [first.address, second.address])
    assert_ray_has_no_key(head, first, second)
    first.power_off()
    assert eventually(lambda: host("ready()") == [second.address])
    assert host("ask('hostname')").split()[0] == second.name

    for pid in pids(head, r"^\S+/(gcs_server|raylet) "):
        head.kill(pid)
    assert eventually(lambda: host("gone()"))
    assert eventually(lambda: not pids(second, r"cluster\.worker"))
    second.power_off()
    bare.power_off()
    ray_cluster.start_head()
    third = ray_cluster.add_node()
    assert eventually(lambda: host("ready()") == [third.address])
    assert host("untouched()")

    host("start('setsid sleep 600 & sleep 601').id")
    assert eventually(lambda: len(pids(third, "^sleep 60")) == 2)
    host.process.kill()
    assert eventually(
        lambda: not pids(third, "sleep|callboard.host|ray::Relay") + pids(head, "callboard.host")
    )
    [warning] = collect(host.process).err.splitlines()
    assert bare.address in warning
