"""Each call that a script can make, through a real Runtime."""

import json
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.model_server import MODELS, Call, Reply, Tokens
from support.runs import (
    data_of,
    dialect,
    error_of,
    finish,
    git,
    make_repository,
    result_of,
    wait_for_event,
    wf,
)

HELD = "await wf.spawnAgent({name: 'held', prompt: 'held', subagentType: 'gate'})"


def caught(call):
    return wf(f"try {{ await {call} }} catch (error) {{ return [error.code, error.message] }}")


def test_a_result_has_the_documented_fields(runtime):
    result = result_of(runtime, wf("return wf.runAgent({name: 'n', prompt: 'p'})"))
    times = {key: result.pop(key) for key in ("startedAt", "endedAt", "durationMs")}
    assert times["endedAt"] - times["startedAt"] == times["durationMs"]
    assert result.pop("childId").startswith("child-")
    assert result == {
        "taskId": "task-1",
        "name": "n",
        "status": "completed",
        "finalText": "p",
        "origin": "executed",
        "artifacts": [],
        "provider": "function",
    }


def test_the_child_gets_the_parts_of_its_task_in_order(runtime, tmp_path):
    make_repository(tmp_path, {"a.txt": "a"})
    script = wf("""
        await wf.runAgent({name: 'first', prompt: 'p'})
        return (await wf.runAgent({name: 'n', prompt: 'Do it.', scopeSummary: 'src', constraints: ['x', 'y'],
          evidenceRefs: ['file:a.txt', 'task_id:task-1'], isolation: 'worktree',
          terseResult: true})).finalText""")
    parts = result_of(runtime, script).split("\n\n")
    assert parts.pop(4).startswith(f"Work in this git worktree: {runtime.root}")
    assert parts == [
        "Do it.",
        "Scope: src",
        "Constraints:\n- x\n- y",
        "References:\n- file:a.txt\n- task_id:task-1",
        "Keep your final answer brief.",
    ]


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        ("wf.runAgent({name: 'n', prompt: 'p', modle: 'x'})", "BAD_CALL", "Did you mean 'model'?"),
        ("wf.runAgent({name: 'n', prompt: 'p', schema: {}})", "BAD_CALL", "Use 'outputSchema'"),
        ("wf.runAgent({name: 'n', prompt: ' '})", "BAD_CALL", "`prompt`: Expected text that is not blank"),
        ("wf.runAgent({prompt: 'p'})", "BAD_CALL", "name"),
        ("wf.runAgent({name: 'n', prompt: 'p', maxTokens: 0})", "BAD_CALL", "maxTokens"),
        ("wf.runAgent({name: 'n', prompt: 'p', evidenceRefs: ['x']})", "BAD_REFERENCE", "file:"),
        (
            "wf.runAgent({name: 'n', prompt: 'p', evidenceRefs: ['task_id:task-9']})",
            "BAD_REFERENCE",
            "task-9",
        ),
        ("wf.runAgent({name: 'n', prompt: 'p', subagentType: 'ecko'})", "UNKNOWN_AGENT", "Known: echo, fail"),
        ("wf.wait('task-7')", "UNKNOWN_TASK", "task-7"),
        ("wf.stop('task-1')", "BAD_CALL", "reason"),
        ("wf.readFile('../outside')", "PATH_OUTSIDE_WORKSPACE", "outside"),
        ("wf.workflow('absent')", "NO_SUCH_SCRIPT", "absent"),
        ("wf.ask('Why?', {schema: {type: 'reason'}})", "BAD_SCHEMA", "reason"),
        ("wf.check({argv: ['true']})", "PERMISSION_DENIED", "--allow 'true *'"),
    ],
)
def test_a_bad_call_is_refused_by_name(runtime, call, code, words):
    found, message = result_of(runtime, caught(call))
    assert found == code
    assert words in message


def test_an_uncaught_refusal_points_at_its_line(runtime):
    error = error_of(runtime, dialect("let agentType = 'nobody'\n  await agent('p', {agentType})"))
    assert error.startswith("inline.js:3:9: ")


def test_the_dialect_is_lenient_and_warns_once(runtime):
    script = dialect("""
        const options = {label: 7, model: undefined, effort: null, phase: '', colour: 2}
        return [await agent('a', options), await agent('b', options), await agent('  Long\\nprompt')]""")
    done = finish(runtime, script)
    assert done.result == ["a", "b", "  Long\nprompt"]
    assert done.outcome.coverage == ("7", "7", "Long")
    assert done.warnings == ("agent() has no option 'colour', so it has no effect.",)


def test_a_wait_can_time_out_and_be_repeated(runtime, gate):
    script = wf(f"""
        const {{taskId}} = {HELD}
        const [timedOut] = await wf.parallel([() => wf.wait(taskId, {{timeoutMs: 1}})])
        const during = await wf.snapshot(taskId)
        wf.log('go on')
        const results = [await wf.wait(taskId), await wf.wait(taskId, {{timeoutMs: 5}})]
        const after = await wf.output(taskId)
        return [timedOut, during.status, results.map(r => r.finalText), after.finalText]""")
    run = runtime.start(source=script)
    wait_for_event(run, "workflow-log")
    gate.open()
    assert run.wait(PATIENCE).result == [None, "running", ["held", "held"], "held"]


def test_polling_a_task_is_slowed_down_and_still_sees_its_end(runtime, gate):
    script = wf(f"const {{taskId}} = {HELD}\nwhile ((await wf.snapshot(taskId)).status === 'running');")
    run = runtime.start(source=script)
    wait_for_event(run, "script-reply", 22)
    gate.open()
    assert run.wait(PATIENCE).status == "completed"
    assert len(data_of(run, "script-reply")) < 200


def test_send_reaches_a_function_and_is_refused_once_it_has_ended(host):
    runtime = host({"listen": lambda task: task.inbox.get(timeout=PATIENCE)})
    script = wf("""
        const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'p', subagentType: 'listen'})
        await wf.send(taskId, 'hello')
        const {finalText} = await wf.wait(taskId)
        return [finalText, await wf.send(taskId, 'late').catch(error => error.code)]""")
    run = runtime.start(source=script)
    assert run.wait(PATIENCE).result == ["hello", "TASK_NOT_RUNNING"]
    assert data_of(run, "agent-message") == [{"taskId": "task-1", "content": "hello"}]


def test_send_steers_a_model(host, serve):
    def answer(request):
        if not request.responses:
            wait_for_event(runtime.get("last"), "agent-message")
        return f"last: {request.last_user}"

    serve(answer)
    runtime = host(default_agent=None, model=MODELS["openai"])
    script = wf("""
        const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'go north'})
        await wf.send(taskId, 'go south')
        return (await wf.wait(taskId)).finalText""")
    assert "go south" in result_of(runtime, script)


def test_budget_and_usage_count_every_request(host, serve, tmp_path):
    (tmp_path / "a.txt").write_text("alpha")
    usage = Tokens(input=100, output=10, cache_read=50)
    serve(
        lambda r: Reply(r.tool_results[0], usage=usage) if r.tool_results else Call("read", {"path": "a.txt"})
    )
    runtime = host(default_agent=None, model=MODELS["openai"])
    script = dialect(
        "return [await agent('p'), budget.total, budget.spent(), budget.remaining() === Infinity]"
    )
    run = runtime.start(source=script)
    assert run.wait(PATIENCE).result == ["alpha", None, 175, True]
    assert [each["usage"]["totalTokens"] for each in data_of(run, "model-request")] == [15, 160]
    assert run.snapshot().outcome.usage.cache_read_tokens == 50


def test_artifacts_are_files_and_their_names_are_taken_once(runtime):
    script = wf("""
        const [made, again] = await wf.parallel([1, 2].map(n => () => wf.artifact('../é report', {n})))
        return [made, again]""")
    done = finish(runtime, script)
    made, again = done.result
    assert again is None
    assert Path(made["path"]).is_relative_to(runtime.root / "artifacts" / done.run_id)
    assert json.loads(Path(made["path"]).read_text()) == {"n": 1}
    assert [(each.name, each.path) for each in done.artifacts] == [("../é report", made["path"])]


def test_read_file_reads_the_workspace_but_not_the_store(runtime, tmp_path):
    (tmp_path / "notes.txt").write_bytes("\ufeffgrüß\r\ndich".encode())
    script = dialect(
        "return parallel(['notes.txt', 'absent', '.callboard/.gitignore'].map(p => () => readFile(p)))"
    )
    assert result_of(runtime, script) == ["grüß\ndich", None, None]


def test_nested_workflows_resolve_by_name_and_by_path_and_share_ids(runtime, tmp_path):
    (tmp_path / ".callboard" / "workflows").mkdir()
    (tmp_path / ".callboard" / "workflows" / "shout.js").write_text(dialect("return agent(args + '!')"))
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows" / "id.js").write_text(
        wf("return (await wf.runAgent({name: 'n', prompt: 'p'})).taskId")
    )
    outer = "return [await workflow('shout', 'hi'), await workflow({scriptPath: 'id.js'})]"
    (tmp_path / "flows" / "outer.js").write_text(dialect(outer))
    run = runtime.start("flows/outer.js")
    assert run.wait(PATIENCE).result == ["hi!", "task-2"]
    assert len(data_of(run, "nested-completed")) == 2


def test_synthesize_is_a_read_only_deep_task(host):
    runtime = host(
        {"echo": lambda task: f"{task.name} {task.model} {task.read_only} {'RUBRIC' in task.prompt}"}
    )
    script = wf("return wf.synthesize({inputs: [1], rubric: 'RUBRIC'})")
    assert result_of(runtime, script) == {"text": "synthesis deep True True"}


def test_unawaited_tasks_finish_before_a_run_completes(runtime, gate):
    run = runtime.start(source=wf(f"{HELD}; wf.log('returning'); return 1"))
    wait_for_event(run, "workflow-log")
    assert run.snapshot().status == "running"
    gate.open()
    assert run.wait(PATIENCE).outcome.coverage == ("held",)


def test_a_failing_script_keeps_work_it_was_waiting_for_and_starts_no_more(host, gate):
    runtime = host(capacity={"host_activation_limit": 8})
    script = wf(f"""
        {HELD}
        const task = (prompt, subagentType) => wf.runAgent({{name: prompt, prompt, subagentType}})
        await Promise.all([task('paid', 'gate'), task('quick', 'echo').then(() => null.x)])""")
    run = runtime.start(source=script)
    wait_for_event(run, "agent-completed", 2)
    assert "once its 1 running" in run.snapshot().wait_reason
    gate.release("paid")
    done = run.wait(PATIENCE)
    assert done.status == "failed"
    assert done.error.startswith("inline.js:5:")
    assert {r.name: r.status for r in done.outcome.results} == {
        "held": "stopped",
        "paid": "completed",
        "quick": "completed",
    }


def test_a_loop_that_only_catches_refusals_fails(runtime, monkeypatch):
    monkeypatch.setattr("callboard.actors.runs.decisions._MOST_IDLE_STEPS", 50)
    error = error_of(runtime, dialect("for (;;) try { await agent('p') } catch {}"), max_agents=2)
    assert "in a row with no agent at work" in error


def test_a_throw_inside_a_pipeline_is_reported(runtime):
    done = finish(runtime, dialect("return pipeline([1, 2], n => n.missing.field)"))
    assert done.result == [None, None]
    assert done.warnings[-1].startswith("2 items became null after a throw: inline.js:2:")


def test_a_worktree_is_kept_only_if_it_changed(host, tmp_path):
    def work(task):
        if task.prompt == "change":
            assert task.call_tool("write", path="a.txt", content="changed")["ok"]
        return str(task.workspace)

    make_repository(tmp_path, {"a.txt": "first"})
    runtime = host({"echo": work}, permissions="write")
    done = finish(
        runtime,
        dialect("return parallel(['change', 'look'].map(p => () => agent(p, {isolation: 'worktree'})))"),
    )
    changed, looked = map(Path, done.result)
    assert [(changed / "a.txt").read_text(), (tmp_path / "a.txt").read_text()] == ["changed", "first"]
    assert not looked.exists()
    kept, removed = (result.worktree for result in done.outcome.results)
    assert (kept.path, removed) == (str(changed), None)
    assert git(tmp_path, "branch", "--list", "callboard/*", "--format=%(refname:short)").split() == [
        kept.branch
    ]
    assert git(tmp_path, "status", "--porcelain") == ""
