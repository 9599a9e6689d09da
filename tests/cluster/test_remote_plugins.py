"""A plugin's agent works on a worker without the host's disk, unless it uses the plugin's files."""

from support.model_server import MODELS, Call
from support.runs import data_of, dialect
from support.workspaces import commit, put


def test_patterns_hold_on_a_worker_and_the_plugins_root_keeps_a_task_home(workers, host, serve, tmp_path):
    script = """const isolation = 'worktree'
        return [await agent('a', {agentType: 'acme:lister', isolation}),
            await agent('See ${CLAUDE_PLUGIN_ROOT}', {agentType: 'acme:lister', isolation})]"""
    files = {"agents/lister.md": "---\ntools: Bash(ls:*)\n---\nList.", "workflows/a.js": dialect(script)}
    put(tmp_path / "acme", files)
    commit(tmp_path / "project", {"a.txt": "one\n"})
    serve(lambda r: r.tool_results[0] if r.tool_results else Call("shell", {"command": "cat a.txt"}))
    (tmp_path / "nodes").mkdir()
    workers(1, env={"TMPDIR": str(tmp_path / "nodes")})
    settings = {"default_agent": None, "model": MODELS["openai"], "permissions": "shell"}
    runtime = host(workspace=tmp_path / "project", ray="test", **settings)
    run = runtime.start(str(tmp_path / "acme/workflows/a.js"))
    assert [each.get("stays") for each in data_of(run, "agent-started")] == [None, "plugin"]
    assert ["may only run commands that match 'ls:*'" in each for each in run.wait().result] == [True, True]
