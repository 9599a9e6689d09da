"""A hundred agents on two Ray nodes, while a worker, the network and the host each fail."""

import json
import re
import threading
from collections import Counter, defaultdict

import pytest

from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import collect
from support.machines import eventually
from support.merges import trees
from support.model_server import KEY, MODELS, Call
from support.runs import assert_edges_pair_up, dialect
from support.workspaces import commit, git

FILES = [f"parts/{number}.txt" for number in range(100)]
LIMIT = 4
SCRIPT = """
return parallel(args.map(file => () => agent(file, {
  isolation: 'worktree',
  verification: {requiresMutation: true, checks: [{argv: ['cmp', file, 'wanted.txt']}]},
})))"""
LONG_COMMAND = "sleep 600"


def file_of(request):
    return request.prompt.split()[0]


class Trap:
    """Catches a node at its worst moment: one task is in a command, and another has a request open."""

    def __init__(self, node):
        self.node, self.in_command, self.request = node, None, None


class Model:
    """Appends a line to the task's file. The check then fails if that edit is lost, or is made twice."""

    def __init__(self, network):
        self.network, self.trap = network, None
        self.server = network.serve(self)
        self.answered = set()
        self._lock = threading.Lock()
        self._commands = {}
        """By file, the node that its long command was started on."""

    def __call__(self, request):
        # The first requests wait for each other, so the limit is reached however slowly tasks start.
        self.server.wait_until(lambda: self.server.peak >= LIMIT, PATIENCE)
        file, results = file_of(request), request.tool_results
        if node := self._commands.pop(file, None):
            assert LONG_COMMAND not in node.processes().values(), "A task went on beside its old command."
        edited = any("edited" in each for each in results)
        if edited and (call := self._spring(request)):
            return call
        # While the trapped request is open, so is every other: a place that is freed too soon then shows.
        if (trap := self.trap) and trap.request:
            assert trap.request.disconnected.wait(PATIENCE), "A lost worker kept its request open."
        if edited:
            self.answered.add(file)
            return file
        # After a command whose outcome is unknown, it looks first.
        unless = f"grep -q new {file} || " if results else ""
        return Call("shell", {"command": f"{unless}echo new >> {file}; echo edited"})

    def _spring(self, request):
        with self._lock:
            if not (trap := self.trap) or self.network.sender(request) is not trap.node:
                return None
            if not trap.in_command:
                trap.in_command = file_of(request)
                self._commands[trap.in_command] = trap.node
                # An earlier answer may have gone to a worker that was lost.
                self.answered.discard(trap.in_command)
                return Call("shell", {"command": f"setsid {LONG_COMMAND} & {LONG_COMMAND}"})
            if not trap.request and [*trap.node.processes().values()].count(LONG_COMMAND) == 2:
                trap.request = request
            return None

    def wait_for_answers(self, count, host):
        """One at a time, so that only a run which stands still uses up the patience."""
        while (so_far := len(self.answered)) < count:
            wait(lambda: len(self.answered) > so_far, host)

    def catch(self, node, after, host):
        """Returns once `after` tasks are answered, and the node is then trapped."""
        self.wait_for_answers(after, host)
        trap = self.trap = Trap(node)
        wait(lambda: trap.request, host)
        return trap


def wait(condition, host):
    eventually(lambda: condition() or host.poll() is not None, 2 * PATIENCE)
    if not condition():
        host.terminate()
        pytest.fail(f"The run went no further: {collect(host)}")


def worker_on(node):
    """Its shell, its guardian and the worker itself start in that order."""
    return [pid for pid, line in node.processes().items() if "callboard.host.cluster.worker" in line][2]


def not_of_ray(machine):
    """Ray's daemons and its pool of idle processes stay for as long as the cluster."""
    lines = machine.processes().values()
    return [line for line in lines if not re.search(r"/site-packages/ray/|^ray::(IDLE|\w+Agent)", line)]


def assert_nothing_is_left(head, *nodes):
    def left():
        files = [path for node in nodes for path in node.tmp.glob("callboard-*")]
        return files + [line for machine in (head, *nodes) for line in not_of_ray(machine)]

    assert eventually(lambda: not left()), left()


def stored(project):
    reader = Reader(project / ".callboard")
    return [record.event() for record in reader.records(reader.find("last"))]


def data(events, type):
    return [event.data for event in events if event.type == type]


@pytest.mark.timeout(600)
def test_a_hundred_worktree_agents_survive_a_killed_worker_a_partition_and_a_killed_host(
    network, ray_cluster, tmp_path
):
    head, first, second = ray_cluster.head, ray_cluster.add_node(), ray_cluster.add_node()
    project, model = tmp_path / "project", Model(network)
    server, settings = model.server, f"[providers.openai]\nmax_concurrency = {LIMIT}\n"
    others = {"flow.js": dialect(SCRIPT), "callboard.toml": settings, "wanted.txt": "old\nnew\n"}
    commit(project, dict.fromkeys(FILES, "old\n") | others)
    for node in (first, second):
        assert node.callboard("/", "-e", project, command=["test"]).status == 1

    def start(*arguments):
        options = ("--ray", "auto", "--slots", 16, "--json", "--quiet")
        return head.start(project, *arguments, *options, env=server.env)

    terms = ("--model", MODELS["openai"], "--permissions", "shell", "--max-tokens", 10**9)
    host = start("run", "flow.js", "--args", json.dumps(FILES), *terms)

    killed = model.catch(first, 5, host)
    first.kill(worker_on(first))

    cut_off = model.catch(second, 25, host)
    network.cut(second)
    wait(lambda: cut_off.in_command in model.answered, host)
    network.heal(second)

    model.catch(first, 50, host)
    host.kill()
    collect(host)
    assert_nothing_is_left(head, first, second)
    before, asked_before = stored(project), len(server.requests)

    host = start("resume", "last")
    model.wait_for_answers(len(FILES), host)
    done = collect(host)
    assert (done.status, done.json["result"]) == (0, FILES), done.err
    assert_nothing_is_left(head, first, second)
    assert server.peak == LIMIT
    assert {network.sender(each) for each in server.requests} == {first, second}

    # Each task started once, and passed its check at the first try.
    events = stored(project)
    assert_edges_pair_up(events)
    files = {each["taskId"]: each["prompt"].split()[0] for each in data(events, "agent-started")}
    assert sorted(files.values()) == sorted(FILES)
    assert data(events, "verification-failed") == data(events, "task-retried") == []
    passed = {e["taskId"] for e in data(events, "evidence-recorded") if e["evidence"]["exitCode"] == 0}
    assert passed == set(files)
    lost = {files[each["taskId"]] for each in data(events, "agent-lost")}
    for trap in (killed, cut_off):
        assert {trap.in_command, file_of(trap.request)} <= lost

    # No finished task or recorded response was asked for again, and every other request counts as maybe paid.
    finished = {files[each["taskId"]] for each in data(before, "agent-completed")}
    assert finished
    assert not finished & {file_of(each) for each in server.requests[asked_before:]}
    steps = defaultdict(list)
    for request in server.requests:
        steps[file_of(request)].append(request.responses)
    assert all(each == sorted(each) for each in steps.values())
    recorded = Counter(files[each["taskId"]] for each in data(events, "model-request"))
    assert recorded == {file: len(set(each)) for file, each in steps.items()}
    assert 3 <= len(server.requests) - recorded.total() <= done.json["cost"]["unreported"]["requests"]

    doctor = head.callboard(project, "doctor", "--json", env=server.env).json
    assert (doctor["runsAudited"], doctor["breaches"]) == (1, [])
    assert head.callboard(project, "merge", "last", "--json").json["ok"]
    assert {(project / file).read_text() for file in FILES} == {"old\nnew\n"}
    assert sorted(git(project, "status", "--porcelain").split()[1::2]) == sorted(FILES)
    assert trees(project) == 0
    written = (path for path in network.disks.rglob("*") if path.is_file())
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []
