"""Resuming: what is reused, what runs again, and under which id."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callboard import BadInput, RootBusy
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import assert_edges_pair_up, data_of, dialect, fan_out, finish, wait_for_event, wf


class Worker:
    """Notes its prompts, and fails those that are `broken`."""

    def __init__(self, *broken):
        self.broken = set(broken)
        self.prompts = []

    def __call__(self, task):
        self.prompts.append(task.prompt)
        if task.prompt in self.broken:
            raise ValueError("broken")
        return f"<{task.prompt}>"

    def mend(self):
        self.broken, self.prompts = set(), []


STAGES = """return pipeline(['a', 'b', 'c'],
  item => agent('read ' + item), text => agent('%s ' + text), text => agent('sum ' + text, {label: 'sum'}))"""


def test_in_a_chain_of_100_with_two_failures_exactly_two_run_again(host):
    worker = Worker("4", "60")
    runtime = host({"echo": worker})
    first = finish(
        runtime,
        dialect("const all = []; for (let n = 1; n <= 100; n++) all.push(await agent('' + n)); return all"),
    )
    worker.mend()
    second = runtime.resume(first.run_id).wait(PATIENCE)
    assert worker.prompts == ["4", "60"]
    assert second.result == [f"<{n}>" for n in range(1, 101)]
    assert (second.resumed_from_run_id, second.cost.cache_hits, second.total_spawned) == (first.run_id, 98, 2)
    new = [r.task_id for r in second.outcome.results if r.origin == "executed"]
    assert new == ["task-101", "task-102"]

    assert runtime.resume(first.run_id).id == second.run_id
    assert worker.prompts == ["4", "60"]


def test_after_an_edit_only_that_stage_and_what_depends_on_it_run(host, tmp_path):
    worker, script = Worker(), tmp_path / "flow.js"
    runtime = host({"echo": worker})
    script.write_text(dialect(STAGES % "judge"))
    first = runtime.start(script).wait(PATIENCE)
    script.write_text(dialect("// A new comment.\n" + STAGES % "weigh"))
    worker.mend()
    with pytest.raises(BadInput) as refusal:
        runtime.resume(first.run_id)
    assert refusal.value.code == "SCRIPT_CHANGED"
    assert runtime.resume(first.run_id, stored=True).id == first.run_id

    assert runtime.resume(first.run_id, script=script).wait(PATIENCE).result[0] == "<sum <weigh <read a>>>"
    assert sorted(worker.prompts) == [f"sum <weigh <read {i}>>" for i in "abc"] + [
        f"weigh <read {i}>" for i in "abc"
    ]


def test_redo_forces_tasks_by_name_or_id(host):
    worker = Worker()
    runtime = host({"echo": worker})
    first = finish(runtime, dialect(STAGES % "judge"))
    worker.mend()
    runtime.resume(first.run_id, redo=["sum", "task-1"]).wait(PATIENCE)
    assert sorted(prompt.split()[0] for prompt in worker.prompts) == ["read", "sum", "sum", "sum"]
    with pytest.raises(BadInput, match="Did you mean 'sum'"):
        runtime.resume(first.run_id, redo="summ")


def test_a_hit_is_byte_identical_and_can_be_sent_to_and_the_run_id_holds(host):
    worker = Worker("last")
    runtime = host({"echo": worker})
    script = wf("""
        const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'in ' + wf.runId})
        const result = await wf.wait(taskId)
        const sent = await wf.send(taskId, 'hello').catch(error => error.code)
        await wf.runAgent({name: 'last', prompt: 'last'})
        return [JSON.stringify(result), sent]""")
    first = finish(runtime, script)
    worker.mend()
    second = runtime.resume(first.run_id).wait(PATIENCE)
    assert (second.result, worker.prompts) == ([first.result[0], None], ["last"])
    assert [item.replayed for item in second.process.items] == [True, False]


def test_a_failure_that_the_script_retried_is_not_run_again(host):
    calls = []

    def flaky(task):
        calls.append(task.prompt)
        if task.prompt == "try" and calls.count("try") == 1:
            raise ValueError("once")
        return "ok"

    runtime = host({"echo": flaky})
    first = finish(runtime, dialect("return (await agent('try')) ?? (await agent('try'))"))
    second = runtime.resume(first.run_id).wait(PATIENCE)
    assert (calls, second.result, second.outcome.status) == (["try", "try"], "ok", "completed")


def test_hits_come_in_their_first_order(host, gate):
    runtime = host()
    script = dialect("""
        const order = []
        await parallel(['a', 'b', 'c'].map(p => async () => order.push(await agent(p, {agentType: 'gate'}))))
        return [await agent(order.join('')), await agent('x', {agentType: 'fail'})]""")
    run = runtime.start(source=script)
    for number, prompt in enumerate("cab", 1):
        gate.release(prompt)
        wait_for_event(run, "agent-completed", number)
    run.wait(PATIENCE)
    second = runtime.resume(run.id).wait(PATIENCE)
    assert (second.result, second.cost.cache_hits) == (["cab", None], 4)


def test_a_hit_after_a_writer_is_flagged(host):
    broken = [True]

    def edit(task):
        assert not broken
        return task.call_tool("write", path="a.txt", content="new")["output"]

    runtime = host({"edit": edit}, permissions="write")
    first = finish(
        runtime, dialect("await agent('before'); await agent('p', {agentType: 'edit'}); await agent('after')")
    )
    broken.clear()
    second = runtime.resume(first.run_id).wait(PATIENCE)
    assert [item.title for item in second.process.items if item.possibly_stale] == ["after"]
    assert "--redo" in second.warnings[0]


def test_a_rehearsals_results_never_serve_a_real_run(host, serve):
    server = serve(lambda request: "real")
    runtime = host(default_agent=None)
    first = finish(runtime, dialect("return agent('p')"), model="rehearsal")
    assert runtime.resume(first.run_id, model=MODELS["openai"]).wait(PATIENCE).result == "real"
    assert len(server.requests) == 1


def interrupted(host, gate, source, entered, finished=0):
    runtime = host()
    run = runtime.start(source=source)
    gate.wait_for(entered)
    if finished:
        wait_for_event(run, "agent-completed", finished)
    runtime.close()
    gate.entered.clear()
    return run.id


def test_after_close_a_run_goes_on_under_its_id_and_logs_once(host, gate):
    gate.release("t1")
    script = dialect(
        "log('begin'); phase('P');"
        "const all = await parallel([0, 1, 2].map(n => () => agent('t' + n, {agentType: 'gate'})));"
        "log('end'); return all"
    )
    run_id = interrupted(host, gate, script, 3, finished=1)
    gate.open()
    run = host(resume=True).get(run_id)
    assert run.wait(PATIENCE).result == ["t0", "t1", "t2"]
    assert sorted(gate.entered) == ["t0", "t2"]
    assert [each["message"] for each in data_of(run, "workflow-log")] == ["begin", "end"]
    assert len(data_of(run, "phase-started")) == 1
    assert_edges_pair_up(run.events())


def test_simultaneous_resumes_run_it_once(host, gate):
    run_id = interrupted(host, gate, fan_out(3), 3)
    runtime = host()
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(runtime.resume, [run_id] * 4))
    gate.open()
    assert [run.wait(PATIENCE).result for run in runs] == [["t0", "t1", "t2"]] * 4
    assert len(gate.entered) == 3


def test_a_run_that_was_resumed_as_another_is_not_taken_up_again(host, gate):
    run_id = interrupted(host, gate, fan_out(1), 1)
    gate.open()
    with host() as runtime:
        assert runtime.resume(run_id, args=[1]).wait(PATIENCE).resumed_from_run_id == run_id
    assert [run.status for run in host(resume=True).runs()] == ["completed", "interrupted"]
    assert gate.entered == ["t0"]


def test_a_paused_run_is_taken_up_paused(host, gate):
    with host() as runtime:
        run = runtime.start(source=fan_out(1))
        gate.wait_for(1)
        run.pause()
    gate.open()
    runtime = host(resume=True)
    assert runtime.get(run.id).snapshot().status == "paused"
    assert runtime.resume(run.id).wait(PATIENCE).result == ["t0"]


def test_an_interrupted_run_can_be_stopped_and_then_resumed(host, gate):
    run_id = interrupted(host, gate, fan_out(2), 2)
    runtime = host()
    assert runtime.get(run_id).stop()
    assert runtime.get(run_id).snapshot().process.counts.cancelled == 2
    gate.open()
    assert runtime.resume(run_id).wait(PATIENCE).resumed_from_run_id == run_id


def test_a_host_without_the_functions_says_so_and_changes_nothing(host, gate, tmp_path, caplog):
    from callboard import Runtime

    run_id = interrupted(host, gate, fan_out(1), 1)
    with Runtime(workspace=tmp_path, resume=True) as runtime:
        assert f"Could not resume {run_id}" in caplog.text
        with pytest.raises(BadInput, match="echo, gate") as refusal:
            runtime.resume(run_id)
        assert (refusal.value.code, runtime.runs()[0].status) == ("MISSING_AGENTS", "interrupted")


def test_real_divergence_is_one_clear_error_and_the_next_resume_gets_past_it(host, gate):
    # Whether this much fits depends on the host's memory limit, which is not part of the record.
    script = dialect("""
        let room = 'wide'
        try { new Uint8Array(20e6) } catch { room = 'tight' }
        return [await agent('same'), await agent(room), await agent('held', {agentType: 'gate'})]""")
    run_id = interrupted(host, gate, script, 1)
    gate.open()
    runtime = host(script_memory_mb=16)
    failed = runtime.resume(run_id).wait(PATIENCE)
    assert (failed.run_id, failed.status, gate.entered) == (run_id, "failed", [])
    assert "its call number 2 asks for something else" in failed.error
    linked = runtime.resume(run_id).wait(PATIENCE)
    assert (linked.result, linked.cost.cache_hits) == (["same", "tight", "held"], 1)


def test_a_model_child_goes_on_with_its_conversation_and_its_messages(host, serve, tmp_path):
    (tmp_path / "a.txt").write_text("alpha")
    hold = [True]

    def answer(request):
        if not request.tool_results:
            return Call("read", {"path": "a.txt"})
        if hold:
            request.disconnected.wait(PATIENCE)
        return f"{request.tool_results} {request.last_user}"

    server = serve(answer)
    with host(default_agent=None, model=MODELS["anthropic"]) as runtime:
        run = runtime.start(source=dialect("return agent('p')"))
        server.wait_until(lambda: len(server.requests) == 2)
        assert run.send("p", "hurry")
    hold.clear()
    run = host(default_agent=None).resume(run.id)
    done = run.wait(PATIENCE)
    assert (done.result, len(server.requests), done.total_spawned) == ("['alpha'] hurry", 3, 1)
    assert done.outcome.results[0].iterations == 2
    assert_edges_pair_up(run.events())


def test_wait_for_root_waits_for_the_old_host(host):
    old = host()
    with pytest.raises(RootBusy):
        host(wait_for_root=0.05)
    threading.Thread(target=old.close).start()
    assert host(wait_for_root=PATIENCE).runs() == []


def test_a_long_conversation_grows_the_store_linearly(host, serve, tmp_path):
    (tmp_path / "a.txt").write_text("x" * 10_000)

    def answer(request):
        # No two calls are the same, or the task would fail for repeating itself.
        call = Call("read", {"path": "a.txt", "limit": request.responses + 1})
        return call if request.responses < int(request.prompt) else "done"

    serve(answer)

    def size_after(turns):
        with host(root=tmp_path / f"root{turns}", default_agent=None, model=MODELS["openai"]) as runtime:
            assert finish(runtime, dialect(f"return agent('{turns}')")).cost.model_requests == turns + 1
        return (runtime.root / "store" / "data.mdb").stat().st_size

    assert size_after(100) < min(4 * size_after(25), 2 * 100 * 10_000)


def test_an_older_id_goes_on_with_the_newest_runs_permissions_and_script(host, gate, tmp_path):
    script = tmp_path / "flow.js"
    script.write_text(fan_out(1))
    with host() as runtime:
        first = runtime.start(script, permissions="shell")
        first.stop()
        script.write_text(fan_out(2))
        second = runtime.resume(first.id, script=script, permissions="read")
    gate.open()
    done = host().resume(first.id).wait(PATIENCE)
    assert (done.run_id, done.permissions, done.result) == (second.id, "read", ["t0", "t1"])


def test_an_edit_to_a_nested_workflow_counts_as_an_edit(runtime, tmp_path):
    (tmp_path / "outer.js").write_text(dialect("return [await agent('kept'), await workflow('inner.js')]"))
    (tmp_path / "inner.js").write_text(dialect("return agent('old')"))
    first = runtime.start("outer.js").wait(PATIENCE)
    (tmp_path / "inner.js").write_text(dialect("return agent('new')"))
    with pytest.raises(BadInput, match=r"inner\.js has changed"):
        runtime.resume(first.run_id)
    done = runtime.resume(first.run_id, script="outer.js").wait(PATIENCE)
    assert (done.result, done.cost.cache_hits) == (["kept", "new"], 1)


def test_a_new_message_to_a_reused_task_is_a_warning(host):
    runtime = host({"echo": lambda task: task.inbox.get(timeout=PATIENCE)})
    script = wf(
        "const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'p'})\nawait wf.send(taskId, args.say)"
    )
    first = finish(runtime, script, args={"say": "a"})
    assert runtime.resume(first.run_id, args={"say": "a", "n": 2}).wait(PATIENCE).warnings == ()
    assert "--redo task-1" in runtime.resume(first.run_id, args={"say": "b"}).wait(PATIENCE).warnings[0]


def test_a_redo_holds_even_if_its_run_is_stopped_first(host, gate):
    worker = Worker()
    runtime = host({"echo": worker})
    script = dialect("if (args) await agent('held', {agentType: 'gate'}); return agent('doubted')")
    first = finish(runtime, script)
    runtime.resume(first.run_id, args=[1], redo="doubted").stop()
    gate.open()
    runtime.resume(first.run_id).wait(PATIENCE)
    assert worker.prompts == ["doubted", "doubted"]


def test_a_rehearsal_cannot_take_a_real_runs_place(host, gate):
    run_id = interrupted(host, gate, fan_out(1), 1)
    with pytest.raises(BadInput, match="--dry-run"):
        host().resume(run_id, model="rehearsal")
