"""Workers that share the host's files keep out of each other's way, as one host's children do."""

import json

from support.agents import PATIENCE
from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect, make_repository

TASKS, EDITS = 4, 25


def test_workers_set_a_shared_worktree_up_once_and_lose_no_edit_to_one_file(workers, host, serve, tmp_path):
    lines = [f"<{task}.{edit}>" for task in range(TASKS) for edit in range(EDITS)]
    make_repository(tmp_path, {"list.txt": "\n".join(lines)})

    def model(request):
        if request.responses:
            return json.dumps(request.tool_results[1:])
        server.wait_until(lambda: len(server.requests) >= TASKS)
        own = [line for line in lines if line.startswith(f"<{request.prompt[0]}.")]
        edits = [Call("edit", {"path": "list.txt", "old_string": line, "new_string": "done"}) for line in own]
        return Reply(calls=[Call("read", {"path": "list.txt"}), *edits])

    server = serve(model)
    workers(2, shares_disk=True)
    runtime = host(
        ray="test",
        default_agent=None,
        model=MODELS["openai"],
        permissions="write",
        worktree={"setup": [["sh", "-c", "echo once >> set-ups"]]},
    )
    task = "agent(`${i}`, {isolation: 'worktree', worktree: 'shared'})"
    run = runtime.start(source=dialect(f"return parallel([...Array({TASKS}).keys()].map(i => () => {task}))"))
    done = run.wait(PATIENCE)
    assert (done.status, done.error, None in done.result) == ("completed", None, False)
    assert {each["node"] for each in data_of(run, "agent-started")} == {"node-1", "node-2"}
    [tree] = (path.parent for path in (tmp_path / ".callboard/worktrees").rglob("set-ups"))
    assert (tree / "set-ups").read_text() == "once\n"
    assert (tree / "list.txt").read_text().split() == ["done"] * len(lines)
