"""A worker without the host's disk gets skills, and the files beside them, from the host."""

import json

from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect
from support.workspaces import commit, put


def test_the_host_answers_for_skills_and_keeps_a_task_that_may_run_their_scripts(
    workers, host, serve, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = tmp_path / "home/.claude/skills/notes"
    put(folder, {"SKILL.md": "Take notes.", "form.md": "The form.", "scripts/run.sh": "echo ran"})
    commit(tmp_path / "project", {"a.txt": "one\n"})
    calls = [Call("skill", {"name": "notes"}), Call("read", {"path": f"{folder}/form.md"})]
    serve(lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls))
    (tmp_path / "nodes").mkdir()
    net = workers(1, env={"TMPDIR": str(tmp_path / "nodes")})
    runtime = host(
        workspace=tmp_path / "project",
        ray="test",
        default_agent=None,
        model=MODELS["openai"],
        permissions="shell",
    )
    run = runtime.start(
        source=dialect("""return [await agent('a', {agentType: 'Explore'}),
            await agent('b', {isolation: 'worktree', disallowedTools: ['Bash']}),
            await agent('c', {isolation: 'worktree'})]""")
    )
    assert [each.get("stays") for each in data_of(run, "agent-started")] == [None, None, "skills"]
    for text, form in map(json.loads, run.wait().result):
        assert ("Take notes." in text, form) == (True, "The form.")
    # The worker could have read both from this machine's disk.
    sent = b"".join(net.sent)
    assert (sent.count(b"<skill name="), sent.count(b"The form.")) == (2, 2)
