"""A linked run's retry of a task that changed files before it failed."""

import json

import pytest

from support.agents import PATIENCE
from support.runs import dialect, finish
from support.workspaces import commit


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, "completed"), ({"worktree": "shared"}, "completed"), ({"isolation": "worktree"}, "failed")],
)
def test_the_failed_attempts_change_counts_where_it_is_still_there(host, tmp_path, options, status):
    commit(tmp_path, {"a.txt": "bad"})
    calls = []

    def fix(task):
        calls.append(task.id)
        if len(calls) == 1:
            task.call_tool("write", path="a.txt", content="good")
        if len(calls) <= 2:
            raise ValueError("It broke.")
        return "It is fixed already."

    runtime = host({"fix": fix}, default_agent="fix", permissions="write")
    options = json.dumps({"verification": {"requiresMutation": True}, **options})
    done = finish(runtime, dialect(f"return agent('Fix it.', {options})"))
    for _ in range(2):
        assert done.outcome.status == "partial"
        done = runtime.resume(done.run_id).wait(PATIENCE)
    assert [result.status for result in done.outcome.results] == [status]
    assert calls[:3] == ["task-1", "task-2", "task-3"]
