"""A task's bounds, retries, instructions and sampling options, and the same from an agent file."""

import json
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from callboard.actors.core.actor import now_ms
from callboard.host.launch import launcher
from callboard.protocol.launch import Launch
from callboard.protocol.views.audit import audit
from callboard.storage.reader import Reader
from support import acp_agent
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import (
    assert_edges_pair_up,
    data_of,
    dialect,
    error_of,
    finish,
    make_repository,
    result_of,
    wait_for_event,
    wf,
)
from support.workers import until

MODEL = {"default_agent": None, "model": MODELS["openai"]}
LOOK = Call("read", {"path": "a.txt"})


def task(**options):
    fields = json.dumps({"name": "n", "prompt": "p", **options})
    return wf(f"return wf.wait((await wf.spawnAgent({fields})).taskId)")


def agent(**options):
    return dialect(f"return agent('p', {json.dumps(options)})")


def define(folder, front):
    (folder / ".claude/agents").mkdir(parents=True, exist_ok=True)
    (folder / ".claude/agents/mine.md").write_text(f"---\n{front}\n---\nBe mine.")


def assert_sound(runtime, run):
    assert_edges_pair_up(run.events())
    assert audit(run.id, Reader(runtime.root).records(run.id)) == []


def flaky(failures):
    calls = Counter()

    def work(task):
        calls[task.prompt] += 1
        if calls[task.prompt] <= failures:
            raise ValueError(f"failure {calls[task.prompt]}")
        return f"try {calls[task.prompt]}"

    return work


@pytest.mark.parametrize("form", ["dialect", "wf", "python"])
def test_a_function_is_handed_the_options_in_every_form(host, form):
    runtime = host({"echo": lambda t: repr((t.instructions, t.max_turns, t.temperature, t.seed))})
    options = {"timeoutMs": 9e6, "retries": 1, "maxTurns": 2, "system": "Hush.", "temperature": 0, "seed": 0}

    async def flow(wf, args):
        result = await wf.run_agent(
            "p", timeout_ms=9e6, retries=1, max_turns=2, system="Hush.", temperature=0, seed=0
        )
        return result.final_text

    source = agent(**options) if form == "dialect" else task(**options)
    done = (runtime.start(flow) if form == "python" else runtime.start(source=source)).wait(PATIENCE)
    assert (done.result["finalText"] if form == "wf" else done.result) == "('Hush.', 2, 0.0, 0)"
    assert not done.warnings


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("timeoutMs", 0), ("timeoutMs", "5m"), ("retries", -1), ("retries", True), ("maxTurns", 0)],
        *[("system", ["a"]), ("temperature", 3), ("seed", 1.5)],
    ],
)
def test_a_bad_value_is_refused(runtime, option, value):
    script = dialect(f"return agent('p', {json.dumps({option: value})}).catch(e => [e.code, e.message])")
    code, message = result_of(runtime, script)
    assert code == "BAD_CALL"
    assert f"`{option}`" in message


@pytest.mark.parametrize("option", ["maxTurns", "temperature", "seed"])
def test_an_acp_agent_refuses_what_it_cannot_honour(host, tmp_path, option):
    runtime = host(acp={"it": {"command": acp_agent.command(tmp_path, "resume")}})
    script = dialect(f"return agent('p', {{agentType: 'it', {option}: 1}}).catch(e => e.code)")
    assert result_of(runtime, script) == "OPTION_UNSUPPORTED"


def test_a_rehearsal_takes_them_all(runtime):
    script = agent(timeoutMs=1, retries=1, maxTurns=1, system="s", temperature=1, seed=1, schema={"const": 1})
    assert result_of(runtime, script, model="rehearsal") == 1


def test_each_child_that_times_out_fails(runtime, gate):
    run = runtime.start(source=task(agentType="gate", timeoutMs=50, retries=1))
    result = run.wait(PATIENCE).result
    assert (result["status"], "timeoutMs" in result["error"]) == ("failed", True)
    assert [each["outcome"] for each in data_of(run, "agent-completed")] == ["failed", "failed"]
    assert_sound(runtime, run)


@pytest.fixture
def clock(monkeypatch):
    """The time that runs see, which only the test moves."""
    clock = SimpleNamespace(ms=now_ms())
    for module in ("core", "runs"):
        monkeypatch.setattr(f"callboard.actors.{module}.actor.now_ms", lambda: clock.ms)
    return clock


def worked(run):
    return {each["taskId"]: each["workedMs"] for each in data_of(run, "agent-timed")}


def test_a_wait_for_a_person_does_not_count(host, clock):
    runtime = host({"write": lambda t: t.call_tool("write", path="a", content="x")["ok"]}, attended=True)
    run = runtime.start(source=task(agentType="write", timeoutMs=900))
    for event in ("question-asked", "agent-waiting"):
        wait_for_event(run, event)
        clock.ms += 1000
    runtime.answer(runtime.questions()[0].id, True)
    assert (run.wait(PATIENCE).result["status"], worked(run)) == ("completed", {"task-1": 0})


@pytest.mark.parametrize(
    ("settings", "limits", "reason"),
    [
        ({"slots": 1}, {}, "1 queued for a slot"),
        ({}, {"max_tokens": 20_000}, "room in the budget"),
        ({"providers": {"openai-chat": {"max_concurrency": 1}}}, {}, "at its max_concurrency"),
    ],
    ids=["slot", "budget", "provider"],
)
def test_a_wait_behind_another_task_does_not_count(host, serve, clock, settings, limits, reason):
    def answer(request):
        if request.prompt == "slow":
            request.disconnected.wait(PATIENCE)
        return "ok"

    server, runtime = serve(answer), host(**MODEL, **settings)
    script = wf("""const slow = await wf.spawnAgent({name: 'slow', prompt: 'slow', timeoutMs: 1200})
        await wf.ask('Has it been sent?')
        const quick = await wf.runAgent({name: 'quick', prompt: 'quick', timeoutMs: 800})
        return [await wf.wait(slow.taskId), quick]""")
    run = runtime.start(source=script, **limits)
    server.wait_until(lambda: server.requests)
    wait_for_event(run, "question-asked")
    runtime.answer(runtime.questions()[0].id, "yes")
    until(lambda: reason in (run.snapshot().wait_reason or ""))
    assert [request.prompt for request in server.requests] == ["slow"]
    clock.ms += 1200
    assert [each["status"] for each in run.wait(PATIENCE).result] == ["failed", "completed"]
    assert worked(run) == {"task-1": 1200, "task-2": 0}


@pytest.mark.parametrize(("retries", "result", "children"), [(0, None, 1), (1, None, 2), (5, "try 3", 3)])
def test_retries_are_further_children(host, retries, result, children):
    runtime = host({"echo": flaky(2)})
    run = runtime.start(source=agent(retries=retries))
    done = run.wait(PATIENCE)
    assert (done.result, done.cost.agents_started, done.process.counts.total) == (result, children, 1)
    assert_sound(runtime, run)


def test_retries_count_against_max_agents(host):
    done = finish(host({"echo": flaky(9)}), agent(retries=9), max_agents=3)
    assert (done.result, done.cost.agents_started) == (None, 3)
    assert any("not retried" in warning for warning in done.warnings)


def test_a_stopped_task_is_not_retried(runtime, gate):
    script = wf("""
        const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'p', agentType: 'gate', retries: 3})
        await wf.stop(taskId, 'enough'); return (await wf.wait(taskId)).status""")
    done = finish(runtime, script)
    assert (done.result, done.cost.agents_started) == ("stopped", 1)


def test_a_retry_waits_out_a_pause_and_a_restart_and_gets_the_messages(host, gate):
    def work(task):
        gate(task)
        raise ValueError("no")

    script = wf("""const {taskId} = await wf.spawnAgent({name: 'n', prompt: 'p', retries: 2})
        await wf.send(taskId, 'hint'); return (await wf.wait(taskId)).error""")
    with host({"echo": work}) as runtime:
        run = runtime.start(source=script)
        wait_for_event(run, "agent-message")
        run.pause()
        gate.open()
        wait_for_event(run, "task-retried")
    assert gate.entered == ["p"]

    def later(task):
        raise ValueError(task.inbox.get_nowait())

    runtime = host({"echo": later})
    run = runtime.resume(run.id)
    done = run.wait(PATIENCE)
    assert ("hint" in done.result, done.cost.agents_started) == (True, 3)
    assert_sound(runtime, run)


def test_a_retried_model_starts_afresh_with_its_own_repair_and_all_usage_counts(host, serve):
    replies = iter(["no", "no", "no", '{"n": 1}'])
    server, runtime = serve(lambda _: next(replies)), host(**MODEL)
    run = runtime.start(source=task(retries=1, system="Hush.", outputSchema={"type": "object"}))
    result = run.wait(PATIENCE).result
    assert (result["structured"], result["iterations"], result["tokenUsage"]) == ({"n": 1}, 4, 60)
    again = server.requests[2]
    assert (again.user_texts, again.responses, "Hush." in again.system) == (["p"], 0, True)
    assert_sound(runtime, run)


def test_a_retry_is_credited_with_what_the_failed_child_changed(host, tmp_path):
    make_repository(tmp_path, {"a.txt": "a"})

    def work(task):
        if (task.workspace / "a.txt").read_text() == "a":
            task.call_tool("read", path="a.txt")
            assert task.call_tool("write", path="a.txt", content="b")["ok"]
            raise ValueError("no")
        return "It is done."

    script = task(retries=1, isolation="worktree", verification={"requiredChangedPaths": ["a.txt"]})
    assert result_of(host({"echo": work}, permissions="write"), script)["status"] == "completed"


def test_a_kill_keeps_the_time_worked_the_retries_used_and_the_last_conversation(host, serve, tmp_path):
    def answer(request):
        if not request.responses:
            return LOOK
        request.disconnected.wait(PATIENCE)
        return "late"

    server = serve(answer)
    (tmp_path / "flow.js").write_text(task(timeoutMs=1500, retries=1))
    program = f"""
import os, callboard
run = callboard.Runtime(model={MODELS["openai"]!r}).start("flow.js")
seen = []
for event in run.events():
    seen.append(event.type)
    if seen[-1] == "agent-timed" and "task-retried" in seen and event.data["workedMs"] >= 750:
        os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, timeout=PATIENCE).returncode == -9
    runtime = host(**MODEL)
    run = runtime.resume(runtime.runs()[0].run_id)
    done = run.wait(PATIENCE)
    assert (done.result["status"], done.cost.agents_started) == ("failed", 2)
    events = list(run.events())
    after = events[[event.type for event in events].index("task-retried") :]
    worked = [event.data["workedMs"] for event in after if event.type == "agent-timed"]
    assert worked == sorted(worked)
    assert max(request.responses for request in server.requests) <= 1
    assert_sound(runtime, run)


@pytest.mark.parametrize(
    ("change", "hits"),
    [({"timeoutMs": 9e6, "retries": 2, "maxTurns": 9}, 1), ({"system": "s"}, 0), ({"seed": 1}, 0)],
)
def test_only_what_shapes_an_answer_prevents_its_reuse(runtime, tmp_path, change, hits):
    first = finish(runtime, agent())
    (tmp_path / "new.js").write_text(agent(**change))
    assert runtime.resume(first.run_id, script="new.js").wait(PATIENCE).cost.cache_hits == hits


def test_a_run_from_before_the_options_resumes_without_them(host, gate, tmp_path, monkeypatch):
    define(tmp_path, "maxTurns: 1\npermissionMode: plan")
    script = dialect("""const options = {timeoutMs: '5m', retries: -1, system: 's', temperature: 9, seed: 1}
        return [await agent('a', {...options, agentType: 'mine'}),
                await agent('b', {...options, agentType: 'gate'})]""")
    with monkeypatch.context() as patch, host() as runtime:
        patch.setattr(launcher, "Launch", lambda task_controls, **fields: Launch(**fields))
        run = runtime.start(source=script)
        gate.wait_for(1)
    gate.open()
    runtime = host()
    run = runtime.resume(run.id)
    assert run.wait(PATIENCE).result == ["a", "b"]
    # As the first release gave it.
    assert data_of(run, "agent-started")[0]["cacheKey"] == "515e0c4e8d186d24bd7beef6416ee4e3-1"
    assert runtime.resume(run.id, redo=["b"]).wait(PATIENCE).cost.cache_hits == 1
    assert "bad value" in error_of(runtime, script)


def test_an_agent_file_bounds_turns_and_plans(host, serve, tmp_path):
    define(tmp_path, "maxTurns: 2\npermissionMode: plan\ncolor: red")
    server, runtime = serve(lambda _: LOOK), host(**MODEL, permissions="shell")
    done = finish(runtime, task(agentType="mine"))
    assert (done.result["status"], len(server.requests)) == ("failed", 2)
    assert not {"write", "edit", "shell"} & set(server.requests[0].tools)
    assert not any("front matter" in warning for warning in done.warnings)
    assert result_of(runtime, task(agentType="mine", maxTurns=1))["iterations"] == 1


@pytest.mark.parametrize("description", ["plain", "not: valid: YAML"])
def test_other_front_matter_warns_when_the_agent_is_used(runtime, tmp_path, description):
    front = "maxTurns: lots\npermissionMode: acceptEdits\nhooks:\n  Stop: x\nbackground: false"
    define(tmp_path, f"description: {description}\n{front}")
    assert not finish(runtime, agent()).warnings
    named = [warning.split("`")[1] for warning in finish(runtime, agent(agentType="mine")).warnings]
    assert named == ["hooks", "maxTurns: lots", "permissionMode: acceptEdits"]


@pytest.mark.parametrize("form", [dialect, wf])
def test_unknown_options_of_read_file_and_ask_warn(runtime, tmp_path, form):
    (tmp_path / "a.txt").write_text("a")
    body = """await Promise.all(['a.txt'].map(wf.readFile)); await wf.readFile('a.txt', 'utf8')
        await wf.readFile('a.txt', {limit: 3, offset: undefined}); await wf.readFile('a.txt', 'base64')
        await wf.ask('Go?', {schema: {type: 'boolean'}, choices: ['y']})"""
    done = finish(runtime, form(body if form is wf else body.replace("wf.", "")), model="rehearsal")
    # The first says that the script starts no agent.
    assert done.warnings[1:] == tuple(
        f"{call}() has no option '{option}', so it has no effect."
        for call, option in [("readFile", "limit"), ("readFile", "encoding"), ("ask", "choices")]
    )
