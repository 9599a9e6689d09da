"""What a task lacks on a worker reaches the run."""

from support.model_server import MODELS, Call, Reply
from support.runs import dialect, finish, make_repository


def test_a_worker_reports_what_its_task_lacked(workers, host, serve, tmp_path):
    calls = [Call("WebFetch"), Call("shell", {"command": 'set -u; echo "$DEPLOY_TOKEN"'})]
    serve(lambda request: "done" if request.responses else Reply(calls=calls))
    make_repository(tmp_path, {"a.txt": "a"})
    workers(1)
    runtime = host(ray="test", default_agent=None, model=MODELS["openai"], permissions="shell")
    run = finish(runtime, dialect("return agent('Go.', {isolation: 'worktree'})"))
    assert [item.site.node for item in run.process.items] == ["node-1"]
    assert [each.ability for each in run.missing] == ["web", "credential"]
