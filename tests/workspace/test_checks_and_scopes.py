"""A script's `check`, shared worktrees, and write scopes."""

import hashlib
import json
from pathlib import Path

from support.agents import PATIENCE
from support.runs import data_of, dialect, finish, git, make_repository, result_of, wait_for_event


def scoped(*scopes):
    """Each task's prompt is its position, then its scope."""
    return dialect(
        f"return parallel({json.dumps(scopes)}.map((scope, n) => () =>"
        " agent(n + scope, {agentType: 'gate', writeScopes: [scope]})))"
    )


def test_a_check_gives_its_outcome_and_records_evidence(host):
    argv = ["sh", "-c", "seq 2000; echo made > out; echo oops >&2; exit 3"]
    run = host(permissions="shell").start(
        source=dialect(f"return check({{argv: {argv}, artifacts: ['out']}})")
    )
    found = run.wait(PATIENCE).result
    [evidence] = [each["evidence"] for each in data_of(run, "evidence-recorded")]
    numbers = "".join(f"{n}\n" for n in range(1, 2001))
    assert found == {
        "ok": False,
        "status": "failed",
        "exitCode": 3,
        "stdout": numbers,
        "stderr": "oops\n",
        "evidenceId": evidence["id"],
    }
    assert evidence["stdout"]["sha256"] == hashlib.sha256(numbers.encode()).hexdigest()
    assert evidence["artifacts"] == [
        {"path": "out", "before": None, "after": {"size": 5, "sha256": hashlib.sha256(b"made\n").hexdigest()}}
    ]
    assert run.snapshot().total_spawned == 0


def test_a_check_needs_permission_a_pattern_or_approval(host):
    script = dialect("return check({argv: ['echo', 'a; b']}).then(done => done.stdout, error => error.code)")
    verdicts = [True, False]
    runtime = host(approver=lambda question: verdicts.pop(0))
    assert result_of(runtime, script, attended=False) == "PERMISSION_DENIED"
    assert result_of(runtime, script, attended=False, allow=["echo *"]) == "a; b\n"
    assert [result_of(runtime, script), result_of(runtime, script)] == ["a; b\n", "PERMISSION_DENIED"]


def test_a_check_is_replayed_under_the_same_id_and_run_again_in_a_linked_run(host, gate, tmp_path):
    script = dialect(
        "await check({argv: ['sh', '-c', 'echo >> count']});"
        "await agent('p', {agentType: 'gate'}); await agent('q', {agentType: 'fail'})"
    )
    with host(permissions="shell") as runtime:
        run = runtime.start(source=script)
        gate.wait_for(1)
    gate.open()
    runtime = host()
    for lines in ("\n", "\n\n"):
        assert runtime.resume(run.id).wait(PATIENCE).status == "completed"
        assert (tmp_path / "count").read_text() == lines


def test_a_rehearsed_check_runs_nothing(host, tmp_path):
    done = finish(host(model="rehearsal"), dialect("return (await check({argv: ['touch', 'a']})).ok"))
    assert (done.result, (tmp_path / "a").exists()) == (True, False)
    assert any("--permissions shell" in warning for warning in done.warnings)


def test_stages_share_a_worktree_through_a_resume_and_a_dirty_checkout_is_reported(host, tmp_path):
    broken = [True]

    def work(task):
        verb, item = task.prompt.split()
        if verb == "write":
            return task.call_tool("write", path="a.txt", content=item)["output"] if item != "idle" else ""
        assert not broken
        return task.call_tool("read", path="a.txt")["text"]

    make_repository(tmp_path, {"a.txt": "first"})
    (tmp_path / "a.txt").write_text("dirty")
    script = dialect("""return pipeline(['one', 'two', 'idle'],
        item => agent('write ' + item, {worktree: 'src/' + item}),
        (_, item) => agent('read ' + item, {worktree: 'src/' + item}),
        async (text, item) =>
          [text, (await check({argv: ['cat', 'a.txt'], worktree: 'src/' + item})).stdout])""")
    runtime = host({"echo": work}, permissions="shell")
    first = finish(runtime, script)
    assert any("uncommitted" in warning for warning in first.warnings)
    broken.clear()
    done = runtime.resume(first.run_id).wait(PATIENCE)
    assert done.result == [["one", "one"], ["two", "two"], ["first", "first"]]
    kept = {r.worktree.path for r in done.outcome.results if Path(r.worktree.path).exists()}
    assert len(kept) == len(git(tmp_path, "branch", "--list", "callboard/*").splitlines()) == 2


def test_overlapping_scopes_never_run_together_across_runs(runtime, gate, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "link").symlink_to("src")
    first = runtime.start(source=scoped("src/a.py", "docs"))
    gate.wait_for(2)
    second = runtime.start(source=scoped("link/**", "./src/b.py", "srcs"))
    gate.wait_for(3)
    assert sorted(gate.entered) == ["0src/a.py", "1docs", "2srcs"]
    [waiters] = runtime.capacity().queue
    assert (waiters.count, waiters.reason) == (2, f"its write scope overlaps that of task-1 of {first.id}")
    gate.release("0src/a.py")
    gate.wait_for(4)
    assert (gate.entered[3:], runtime.capacity().queued) == (["0link/**"], 1)
    gate.open()
    assert second.wait(PATIENCE).result == ["0link/**", "1./src/b.py", "2srcs"]


def test_a_paused_runs_queued_task_keeps_nobody_from_a_scope(host, gate):
    runtime = host(capacity={"host_activation_limit": 6})
    paused = runtime.start(source=scoped("other", "src"))
    gate.wait_for(1)
    while not runtime.capacity().queued:
        pass
    paused.pause()
    gate.open()
    assert result_of(runtime, scoped("src")) == ["0src"]
    paused.resume()
    assert paused.wait(PATIENCE).result == ["0other", "1src"]


def test_a_child_that_waits_for_approval_keeps_its_scope(host, gate):
    runtime = host(
        {"echo": lambda task: task.call_tool("write", path=task.prompt, content="").get("code", "ok")},
        attended=True,
    )
    run = runtime.start(
        source=dialect("return parallel(['src/a', 'b'].map(p => () => agent(p, {writeScopes: ['src']})))")
    )
    wait_for_event(run, "agent-waiting")
    assert run.pause()
    assert run.resume()
    assert run.snapshot().total_spawned == 1
    for number in (1, 2):
        runtime.answer(wait_for_event(run, "question-asked", number).data["questionId"], True)
    assert run.wait(PATIENCE).result == ["ok", "PATH_OUTSIDE_SCOPES"]


def test_a_scope_outside_the_workspace_or_with_a_pattern_is_refused(runtime):
    script = dialect(
        "return Promise.all(args.map(s => agent('p', {writeScopes: [s]}).catch(error => error.code)))"
    )
    assert result_of(runtime, script, args=["../up", "src/*.py"]) == ["PATH_OUTSIDE_WORKSPACE", "BAD_CALL"]
