"""A run's totals, phases, costs and advice, when it is paused, stopped, killed or resumed."""

import json
import threading

import pytest
from starlette.testclient import TestClient

from callboard import Workbench
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import start
from support.model_server import Reply, Tokens
from support.runs import dialect, finish, wait_for_event, wf
from support.workspaces import put

WIDE = dialect("""phase('Audit')
const task = i => agent('t' + i, {agentType: i < 10 ? 'echo' : 'gate'})
return parallel(Array.from({length: 50}, (_, i) => () => task(i)))
""")


def phases(run):
    return {item.title: item.detail or item.status for item in run.process.items if item.kind == "phase"}


def page(runtime, path):
    app = Workbench(runtime)
    client = TestClient(app, "http://localhost", headers={"authorization": f"Bearer {app.token}"})
    return client.get(f"/runs/{path}").json()


@pytest.mark.parametrize("end", ["close", "stop", "close, then stop"])
def test_the_total_counts_tasks_that_never_started(host, gate, cli, tmp_path, end):
    runtime = host(root=tmp_path / "root", slots=2)
    run = runtime.start(source=WIDE)
    gate.wait_for(2)
    if end == "stop":
        run.stop()
        run.wait(PATIENCE)
        (phase,) = page(runtime, run.id)["phases"]
        assert phase["counts"] == {"completed": 10, "cancelled": 2, "pending": 38}
    runtime.close()
    if end == "close, then stop":
        assert cli("stop", "last").exit_code == 0
    reader = Reader(tmp_path / "root")
    for shown in (reader.brief(run.id), reader.snapshot(run.id)):
        assert (shown.process.counts.completed, shown.process.counts.total) == (10, 50)
    assert phases(shown) == {"Audit": "interrupted" if end == "close" else "cancelled"}
    assert ("40 pending" if end == "close" else "38 never started") in cli("show", "last").output


def test_a_task_that_waits_alone_is_recorded_before_any_kill(host, gate):
    runtime = host(slots=1)
    runtime.start(source=dialect("await agent('holder', {agentType: 'gate'})"))
    gate.wait_for(1)
    run = runtime.start(source=dialect("await agent('lone')"))
    wait_for_event(run, "tasks-queued")
    assert Reader(runtime.root).snapshot(run.id).process.counts.total == 1


def test_a_chain_records_no_queue(runtime, monkeypatch):
    monkeypatch.setattr("callboard.actors.runs.admission._UNRECORDED_SECONDS", PATIENCE)
    run = runtime.start(source=dialect("phase('A'); for (let i = 0; i < 5; i++) await agent('t' + i)"))
    assert "tasks-queued" not in {event.type for event in run.events()}


def test_each_phase_shows_its_real_end(runtime):
    script = dialect("""
    phase('good'); await agent('a')
    phase('lost'); await agent('b', {agentType: 'fail'})
    phase('mixed'); await agent('c'); await agent('d', {agentType: 'fail'})
    phase('bare')
    phase('threw'); await agent('e'); throw new Error('no')""")
    shown = phases(finish(runtime, script))
    assert shown.pop("bare") == "empty"
    assert shown == {"good": "completed", "lost": "failed", "mixed": "partial", "threw": "failed"}


def test_a_phase_that_is_stopped_with_no_task_is_cancelled(runtime):
    run = runtime.start(source=wf("await wf.phase('Ask', () => wf.ask('Why?'))"))
    wait_for_event(run, "question-asked")
    run.pause()
    assert phases(run.snapshot()) == {"Ask": "paused"}
    run.stop()
    assert phases(run.wait(PATIENCE)) == {"Ask": "cancelled"}


def test_an_unverified_task_is_not_shown_as_completed(host, cli, tmp_path):
    runtime = host(root=tmp_path / "root", permissions="write")
    task = "{name: 'a', prompt: 'a', verification: {enforcement: 'warn', minFinalTextChars: 100}}"
    done = finish(runtime, wf(f"await wf.phase('P', () => wf.runAgent({task}))"))
    assert (phases(done), done.process.counts.unverified) == ({"P": "unverified"}, 1), done.error
    (row,) = page(runtime, f"{done.run_id}/tasks")["items"]
    assert (row["status"], row["detail"]) == ("completed", "unverified")
    for status, total in {"completed": 1, "unverified": 1, "clean": 0}.items():
        assert page(runtime, f"{done.run_id}/tasks?status={status}")["total"] == total
    assert "Tasks: 1 unverified" in cli("show", "last").output


@pytest.mark.parametrize("limit", [(), ("--max-tokens", "900000")])
def test_a_linked_run_shows_the_total_its_share_and_what_a_kill_cut_off(serve, cli, tmp_path, limit):
    asked, killed = threading.Event(), threading.Event()

    def model(request):
        if request.prompt.startswith("second"):
            asked.set()
            killed.wait(PATIENCE)
        return Reply("ok", usage=Tokens(90, 10))

    serve(model)
    (tmp_path / "two.js").write_text(dialect("await agent('first'); await agent('second')"))
    options = ("--root", "root", "run", "two.js", "--model", "openai-chat:scripted", *limit)
    with start(tmp_path, *options) as process:
        assert asked.wait(PATIENCE)
        process.kill()
    killed.set()
    assert "Cut off, and perhaps paid for: up to 1 request" in cli("show", "last").output
    assert cli("stop", "last").exit_code == 0
    with start(tmp_path, "--root", "root", "resume") as process:
        process.communicate(timeout=PATIENCE)
    cost = json.loads(cli("show", "last", "--json").stdout)["cost"]
    assert (cost["tokenUsage"], cost["withEarlierRuns"]["usage"]["totalTokens"]) == (100, 200)
    assert (cost["unreported"]["requests"], "tokens" in cost["unreported"].get("assumed", {})) == (
        1,
        bool(limit),
    )
    assert "Total with earlier runs: 200 tokens in 2 requests" in cli("show", "last").output
    assert "200 (this run: 100)" in cli("runs").output


def test_nothing_spent_is_said_only_when_it_is_known(runtime):
    assert finish(runtime, dialect("return 1")).cost.nothing_spent
    assert not finish(runtime, dialect("await agent('a function may spend unseen')")).cost.nothing_spent


@pytest.mark.parametrize(("size", "end"), [(20_000, "xx!"), (200_000, "x… [cut from 200,001 characters]")])
def test_a_long_error_is_kept_whole_or_says_that_it_is_cut(host, cli, tmp_path, size, end):
    def verbose(task):
        raise ValueError("x" * size + "!")

    runtime = host({"verbose": verbose}, root=tmp_path / "root")
    finish(runtime, dialect("await agent('a', {agentType: 'verbose'})"))
    assert end in cli("show", "last", "task-1").output


def test_a_reused_task_has_its_diff(work, host, repo, tmp_path):
    work(good={"new.txt": "new"}, bad=lambda _: 1 / 0)
    runtime = host(workspace=repo, root=tmp_path / "root", permissions="write")
    linked = runtime.resume("last").wait(PATIENCE)
    task = page(runtime, f"{linked.run_id}/tasks/good")
    assert (task["task"]["status"], task["hasWorktree"]) == ("replayed", True)
    assert "+new" in page(runtime, f"{linked.run_id}/tasks/good/diff")["patch"]["text"]


def test_merge_is_not_advised_when_every_worktree_task_failed(work, cli):
    def fail(tree):
        put(tree, {"half.txt": "half"})
        raise ValueError("no luck")

    work(bad=fail)
    shown = cli("show", "last").output
    assert "Changes wait" not in shown
    assert "Tasks that did not complete left changes in 1 worktree (bad)" in shown
    merge = cli("merge", "last")
    assert (merge.exit_code, "Nothing was merged" in merge.output) == (1, True)
    for task, expected in ((), (1, False)), (("task-1",), (0, True)):
        merge = cli("merge", "last", *task, "--json")
        assert (merge.exit_code, json.loads(merge.stdout)["ok"]) == expected
