"""People in the loop: `ask`, and approvals of tools and of runs."""

import pytest

from callboard import BadInput
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import data_of, dialect, fan_out, finish, result_of, wait_for_event

ONE_SLOT = {"host_activation_limit": 6}


def write(task):
    return task.call_tool("write", path=task.prompt, content="x").get("code", "written")


def asked(runtime, run, count=1):
    wait_for_event(run, "question-asked", count)
    return runtime.questions()


def test_two_questions_answered_in_reverse_order_each_get_their_own_and_hold_no_slot(runtime):
    run = runtime.start(
        source=dialect("return Promise.all([ask('Name?'), ask('Age?', {schema: {type: 'integer'}})])")
    )
    questions = {question.text: question.id for question in asked(runtime, run, 2)}
    assert runtime.capacity().used == 0
    assert run.snapshot().wait_reason.startswith("a person's answer to q-")
    with pytest.raises(BadInput) as refusal:
        runtime.answer(questions["Age?"], "old")
    assert refusal.value.code == "BAD_ANSWER"
    runtime.answer(questions["Age?"], 36)
    with pytest.raises(BadInput) as refusal:
        runtime.answer(questions["Age?"], 37)
    assert refusal.value.code == "UNKNOWN_QUESTION"
    runtime.answer(questions["Name?"], "Ada")
    assert run.wait(PATIENCE).result == ["Ada", 36]


@pytest.mark.parametrize("answered", ["before the resume", "after the resume"])
def test_a_question_outlasts_a_restart_under_its_id(host, answered):
    with host() as runtime:
        run = runtime.start(source=dialect("return ask('Go?')"))
        before = asked(runtime, run)
    runtime = host()
    assert runtime.questions() == before
    if answered == "before the resume":
        runtime.answer(before[0].id, "go")
        assert runtime.runs()[0].status == "interrupted"
    run = runtime.resume(run.id)
    if answered == "after the resume":
        runtime.answer(before[0].id, "go")
    assert run.wait(PATIENCE).result == "go"
    assert len(data_of(run, "question-asked")) == 1


def test_an_answer_is_reused_in_a_linked_run(runtime):
    run = runtime.start(source=dialect("return [await ask('Go?'), await agent('p', {agentType: 'fail'})]"))
    runtime.answer(asked(runtime, run)[0].id, "go")
    run.wait(PATIENCE)
    assert runtime.resume(run.id).wait(PATIENCE).result == ["go", None]


def test_a_stop_withdraws_the_questions(runtime):
    run = runtime.start(source=dialect("return ask('Go?')"))
    asked(runtime, run)
    run.stop()
    assert runtime.questions() == []


def test_a_rehearsal_asks_nobody(host):
    script = dialect("return [await ask('Why?'), await ask('Sure?', {schema: {type: 'boolean'}})]")
    assert result_of(host(model="rehearsal"), script) == ["[rehearsal] Placeholder answer.", True]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_the_approver_decides_each_tool_call(host, tmp_path, kind):
    def plain(question):
        if question.arguments["path"] == "raises":
            raise KeyError
        return {"yes": True, "no": False, "truthy": "no"}[question.arguments["path"]]

    async def later(question):
        return plain(question)

    runtime = host({"echo": write}, approver=plain if kind == "plain" else later)
    done = finish(
        runtime, dialect("return parallel(['yes', 'no', 'truthy', 'raises'].map(p => () => agent(p)))")
    )
    assert done.result == ["written", *["PERMISSION_DENIED"] * 3]
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["yes"]
    assert "refused 3 times" in done.warnings[0]


def test_a_child_that_waits_for_a_person_gives_up_its_slot_and_gets_the_next_one(host, gate):
    runtime = host({"write": write}, attended=True, capacity=ONE_SLOT)
    script = dialect(
        "return parallel([['a', 'write'], ['b', 'gate'], ['c', 'gate']]"
        ".map(([p, agentType]) => () => agent(p, {agentType})))"
    )
    run = runtime.start(source=script)
    gate.wait_for(1)
    [question] = runtime.questions()
    assert (question.kind, question.tool, question.task_id) == ("tool", "write", "task-1")
    runtime.answer(question.id, True)
    assert [holder.name for holder in runtime.capacity().holders] == ["b"]
    gate.open()
    done = run.wait(PATIENCE)
    assert (done.result, done.cost.peak_concurrency) == (["written", "b", "c"], 1)
    assert [end["taskId"] for end in data_of(run, "agent-completed")] == ["task-2", "task-1", "task-3"]


def test_a_tool_approval_outlasts_a_restart(host, serve, tmp_path):
    call = Call("shell", {"command": "echo hi > out"})
    serve(lambda r: "done" if r.tool_results and "exited with code 0" in r.tool_results[-1] else call)
    with host(default_agent=None, model=MODELS["openai"], attended=True) as runtime:
        run = runtime.start(source=dialect("return agent('p')"))
        [question] = asked(runtime, run)
    runtime = host(default_agent=None, resume=True)
    run = runtime.get(run.id)
    runtime.answer(question.id, "yes")
    assert run.wait(PATIENCE).result == "done"
    assert ((tmp_path / "out").read_text(), len(data_of(run, "question-asked"))) == ("hi\n", 1)


@pytest.mark.parametrize(
    ("mode", "generated", "asks"),
    [
        ("never", True, False),
        ("generated-and-local", False, False),
        ("generated-and-local", True, True),
        ("always", False, True),
    ],
)
def test_approval_modes(host, mode, generated, asks):
    seen = []
    runtime = host(approval_mode=mode, approver=lambda question: seen.append(question.source) or True)
    assert result_of(runtime, fan_out(1, "echo"), generated=generated) == ["t0"]
    assert seen == [fan_out(1, "echo")] * asks


def test_a_refused_run_is_denied_and_with_nobody_to_ask_it_fails(host):
    runtime = host(approval_mode="always", approver=lambda question: False)
    denied = finish(runtime, fan_out(1, "echo"))
    assert (denied.status, denied.outcome.status, denied.total_spawned) == ("denied", "interrupted", 0)
    assert runtime.resume(denied.run_id).wait(PATIENCE).status == "denied"
    unasked = finish(runtime, fan_out(1, "echo"), attended=False)
    assert (unasked.status, unasked.total_spawned) == ("failed", 0)
    assert "--yes" in unasked.error


def test_approving_a_run_approves_no_tool(host):
    runtime = host({"echo": write}, approval_mode="always")
    assert result_of(runtime, dialect("return agent('a')"), approved=True) == "PERMISSION_DENIED"


def test_an_approved_run_is_not_asked_again_after_a_restart(host, gate):
    with host(approval_mode="always") as runtime:
        run = runtime.start(source=fan_out(1), approved=True)
        gate.wait_for(1)
    gate.open()
    assert host(approval_mode="always").resume(run.id).wait(PATIENCE).result == ["t0"]


def test_an_approval_is_only_for_the_permissions_that_it_named(host):
    with host(approval_mode="always", attended=True) as runtime:
        run = runtime.start(source=fan_out(1, "echo"))
    runtime = host(attended=True)
    run = runtime.resume(run.id, permissions="write", allow=["make *"])
    [question] = runtime.questions()
    assert question.text.endswith("with the permission 'write', and the commands 'make *'?")


def test_a_denied_run_needs_approval_on_any_host(host):
    with host(approval_mode="always", approver=lambda question: False) as runtime:
        denied = finish(runtime, fan_out(1, "echo"))
    runtime = host()
    for again in (runtime.rerun, runtime.resume):
        done = again(denied.run_id).wait(PATIENCE)
        assert (done.status, done.total_spawned) == ("failed", 0)


def test_a_verdict_given_with_no_host_reaches_the_child_of_an_unattended_resume(host):
    with host({"echo": write}, attended=True) as runtime:
        run = runtime.start(source=dialect("return agent('a')"))
        [question] = asked(runtime, run)
    runtime = host({"echo": write})
    runtime.answer(question.id, True)
    assert runtime.resume(run.id).wait(PATIENCE).result == "written"


def test_the_approver_of_a_run_sees_its_args_and_limits(host, tmp_path):
    seen = []
    runtime = host(approver=seen.append)
    runtime.start(source=dialect("return 1"), args={"to": "all"}, max_tokens=50, generated=True).wait(
        PATIENCE
    )
    limits = {"maxAgents": 1000, "maxTokens": 50}
    shown = {"workspace": str(tmp_path), "model": "echo", "limits": limits, "args": {"to": "all"}}
    assert [question.arguments for question in seen] == [shown]
