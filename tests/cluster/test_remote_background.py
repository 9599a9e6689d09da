"""A task on a worker has its background commands there."""

import json
import os
from pathlib import Path

from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import data_of, dialect
from support.workers import until
from support.workspaces import commit, running


def test_they_end_with_a_lost_worker_and_the_next_one_tells_the_model(workers, host, serve, tmp_path):
    commit(project := tmp_path / "project", {"a.txt": "old\n"})
    (tmp_path / "nodes").mkdir()
    net, pids = workers(1, env={"TMPDIR": str(tmp_path / "nodes")}), []
    serves = Call("shell", {"command": "echo $$ > pid; sleep 600", "background": True})
    asks = Call("shell", {"command": "until [ -s pid ]; do sleep 0.02; done; cat pid; rm pid"})

    def model(request):
        if request.responses < (4 if "no longer running" in request.last_user else 2):
            return (serves, asks)[request.responses % 2]
        pids.append(int(request.tool_results[-1].split()[0]))
        assert running(pids[-1])
        if len(pids) == 1:
            net.kill("worker-1")
            request.disconnected.wait(PATIENCE)
        return json.dumps(request.user_texts[1:])

    serve(model)
    runtime = host(
        ray="test", workspace=project, default_agent=None, model=MODELS["openai"], permissions="shell"
    )
    run = runtime.start(source=dialect("return agent('go', {isolation: 'worktree'})"))
    [notice] = json.loads(run.wait(PATIENCE).result)
    assert "sleep 600" in notice
    assert data_of(run, "agent-started")[0]["node"]
    assert not running(pids[1])
    until(lambda: not running(pids[0]))


def test_what_a_model_read_of_their_files_outlasts_the_worker(workers, host, serve, tmp_path):
    commit(project := tmp_path / "project", {"a.txt": "old\n"})
    (nodes := tmp_path / "nodes").mkdir()
    net, killed = workers(1, env={"TMPDIR": str(nodes)}), []
    builds = "touch began; until [ -e go ]; do sleep 0.02; done; echo built > new; mv new made; sleep 600"

    def model(request):
        if not request.responses:
            return Call("shell", {"command": builds, "background": True})
        if request.responses == 1:
            # Unlike `rglob`, this passes over a folder that goes meanwhile.
            [tree] = until(lambda: [Path(at) for at, _, files in os.walk(nodes) if "began" in files])
            (tree / "go").touch()
            until((tree / "made").exists)
        elif not killed:
            killed.append(net.kill("worker-1"))
            request.disconnected.wait(PATIENCE)
        return (
            Call("read", {"path": "made"}) if request.responses < 3 else json.dumps(request.tool_results[1:])
        )

    serve(model)
    runtime = host(
        ray="test", workspace=project, default_agent=None, model=MODELS["openai"], permissions="shell"
    )
    run = runtime.start(source=dialect("return agent('go', {isolation: 'worktree'})"))
    assert [text.strip() for text in json.loads(run.wait(PATIENCE).result)] == ["built", "built"]
