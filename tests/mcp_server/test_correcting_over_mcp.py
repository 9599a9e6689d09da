"""An MCP client corrects some tasks of a run with a script of its own."""

from support.runs import dialect

ROWS = dialect("return parallel(['a', 'b', 'c'].map(row => () => agent('%s ' + row, {label: row})))")


def test_a_changed_script_is_approved_and_runs_only_the_named_tasks(open_session, model, tmp_path):
    with open_session(tmp_path) as mcp:
        first = mcp.run(source=ROWS % "old")
        before = len(model.requests)
        second = mcp.manage("resume-run", first["runId"], source=ROWS % "newer", only=["b"], wait=True)
        assert "'newer ' + row" in mcp.shown[-1]
        tasks = mcp.manage("tasks", second["runId"])
        mcp.manage("resume-run", second["runId"], redo=["[c]"], wait=True)
    assert [request.prompt for request in model.requests[before:]] == ["newer b", "newer c"]
    assert [task["title"] for task in tasks if task.get("kept")] == ["a", "c"]
