"""The invariants of docs/architecture.md. The first is with the sandbox's tests."""

import logging
import random
import threading

import pykka
import pytest

from callboard import RootBusy, Runtime
from callboard.storage.environment import tables
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Reply
from support.runs import (
    assert_edges_pair_up,
    child_processes,
    data_of,
    dialect,
    error_of,
    fan_out,
    finish,
    result_of,
    wait_for_event,
    wf,
)

SCHEMA = "{type: 'object', required: ['n'], properties: {n: {type: 'integer'}}}"


def test_invariant_02_a_handle_follows_publication_and_a_result_follows_its_commit(
    host, tmp_path, monkeypatch
):
    monkeypatch.setattr("callboard.actors.runs.admission._UNRECORDED_SECONDS", PATIENCE)

    def stored(task):
        """What another reader finds on the disk, at the moment the script acts on a reply."""
        state = Reader(tmp_path / ".callboard").state(task.run_id)
        return {id: each.result and each.result.final_text for id, each in state.tasks.items()}

    script = wf("""
        const first = await wf.runAgent({name: 'first', prompt: 'one'})
        const handle = await wf.spawnAgent({name: 'held', prompt: 'held', subagentType: 'gate'})
        const seen = await wf.runAgent({name: 'look', prompt: 'look', subagentType: 'stored'})
        await wf.stop(handle.taskId, 'enough')
        return JSON.parse(seen.finalText)""")
    run = host({"stored": stored}).start(source=script)
    assert run.wait(PATIENCE).result == {"task-1": "one", "task-2": None, "task-3": None}
    order = [(e.type, e.data.get("taskId") or e.data.get("resultOf")) for e in run.events()][1:6]
    assert order == [
        ("agent-started", "task-1"),
        ("agent-completed", "task-1"),
        ("script-reply", "task-1"),
        ("agent-started", "task-2"),
        ("script-reply", None),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_invariant_03_each_child_has_one_start_and_one_end_whatever_races(host, seed):
    chance = random.Random(seed)
    runtime = host()
    run = runtime.start(source=fan_out(400, agent=chance.choice(["echo", "fail"])))
    wait_for_event(run, "agent-started", chance.randint(1, 200))
    controls = [run.stop, run.stop, run.pause, run.resume, *[runtime.close][: seed % 2]]
    threads = [threading.Thread(target=control) for control in chance.sample(controls, len(controls))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert run.wait(PATIENCE).active_agents == 0
    assert_edges_pair_up(run.events())


def test_invariant_04_every_child_ends_in_a_known_status(runtime):
    script = wf("""
        const tasks = []
        for (const type of ['echo', 'fail', 'gate']) {
          tasks.push(await wf.spawnAgent({name: type, prompt: 'p', subagentType: type}))
        }
        await wf.stop(tasks[2].taskId, 'no longer needed')
        return Promise.all(tasks.map(async task => (await wf.wait(task.taskId)).status))""")
    done = finish(runtime, script)
    assert done.result == ["completed", "failed", "stopped"]
    assert (done.outcome.status, done.outcome.unresolved) == ("partial", ("fail", "gate"))
    assert done.outcome.results[2].stop_reason == "no longer needed"


def test_invariant_04_run_control_errors_reach_the_script(runtime, gate, monkeypatch):
    monkeypatch.setattr("callboard.actors.runs.script_state._ABORT_SECONDS", PATIENCE)
    capped = dialect(
        "try { await parallel([1, 2, 3].map(n => () => agent('' + n))) } catch (e) { return e.code }"
    )
    assert result_of(runtime, capped, max_agents=2) == "MAX_AGENTS"

    held = "parallel([() => agent('held', {agentType: 'gate'})])"
    run = runtime.start(source=dialect(f"try {{ await {held} }} catch (error) {{ log(error.code) }}"))
    gate.wait_for(1)
    assert run.stop()
    assert data_of(run, "workflow-log") == [{"message": "RUN_STOPPED"}]
    assert run.snapshot().status == "stopped"


def test_invariant_05_a_pause_publishes_nothing_more_and_holds_no_slot(runtime, gate):
    paused = runtime.start(source=fan_out(115, prefix="a"))
    gate.wait_for(35)
    assert paused.snapshot().process.counts.pending == 80
    assert paused.pause()
    assert not paused.pause()

    other = runtime.start(source=fan_out(40, prefix="b"))
    gate.release(*(f"a{n}" for n in range(115)))
    gate.wait_for(70)
    assert sorted(task.prompt for task in gate.inside.values()) == sorted(f"b{n}" for n in range(35))
    gate.open()
    assert other.wait(PATIENCE).cost.peak_concurrency == 35
    now = paused.snapshot()
    assert (now.status, now.total_spawned, now.active_agents) == ("paused", 35, 0)

    assert paused.resume()
    assert paused.wait(PATIENCE).result == [f"a{n}" for n in range(115)]


def test_invariant_05_holds_when_pauses_race_with_grants(runtime):
    run = runtime.start(source=fan_out(1000, agent="echo"))
    wait_for_event(run, "agent-started")
    while run.pause():
        spawned = run.snapshot(brief=True).total_spawned
        assert run.snapshot(brief=True).total_spawned == spawned
        run.resume()
        wait_for_event(run, "agent-started", min(1000, spawned + 1))
    assert run.wait(PATIENCE).result == [f"t{n}" for n in range(1000)]
    paused = False
    for event in run.events():
        paused = {"workflow-paused": True, "workflow-resumed": False}.get(event.type, paused)
        assert not (paused and event.type == "agent-started")


def test_invariant_06_rerun_by_id_uses_the_stored_source_and_by_name_todays(runtime, tmp_path):
    entry = tmp_path / ".callboard" / "workflows" / "greet.js"
    entry.parent.mkdir()
    entry.write_text(dialect("return agent('old ' + args.who)"))
    first = runtime.start("greet", args={"who": "Ada"}).wait(PATIENCE)
    entry.write_text(dialect("return agent('new ' + args.who)"))

    by_id = runtime.rerun(first.run_id).wait(PATIENCE)
    assert (by_id.result, by_id.source, by_id.source_run_id) == ("old Ada", "run-snapshot", first.run_id)
    assert by_id.cost.agents_started == 1
    assert runtime.rerun("greet").wait(PATIENCE).result == "new Ada"


def test_invariant_08_options_are_honoured(host, serve):
    server = serve(lambda request: "fine")
    runtime = host(default_agent=None, model="openai-chat:default", tiers={"fast": "openai-chat:quick"})
    script = wf("""
        await wf.runAgent({name: 'a', prompt: 'a', model: 'other', effort: 'high', tools: ['Read', 'Grep']})
        await wf.runAgent({name: 'b', prompt: 'b', modelHint: 'fast', readOnly: true, maxTokens: 77})
        await wf.runAgent({name: 'c', prompt: 'c', provider: 'anthropic', model: 'claude-sonnet-4-5'})""")
    result_of(runtime, script)
    a, b, c = server.requests
    assert (a.model, a.body["reasoning_effort"], a.tools) == ("other", "high", ["read", "search"])
    assert (b.model, b.tools) == ("quick", ["read", "list", "search"])
    assert 77 in (b.body.get("max_tokens"), b.body.get("max_completion_tokens"))
    assert (c.wire, c.model) == ("anthropic", "claude-sonnet-4-5")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("effort: 'heroic'", "EFFORT_UNSUPPORTED"),
        ("model: 'gpt-4o', effort: 'high'", "EFFORT_UNSUPPORTED"),
        ("tools: ['teleport']", "UNKNOWN_TOOL"),
        ("isolation: 'container'", "BAD_CALL"),
        ("isolation: 'worktree'", "NO_GIT_REPOSITORY"),
        ("verification: {requiresMagic: true}", "BAD_CALL"),
        ("verification: {checks: [{argv: ['true']}]}", "PERMISSION_DENIED"),
        ("target: {agentId: 'x'}", "NOT_AVAILABLE"),
        ("agentType: 'nobody'", "UNKNOWN_AGENT"),
        ("schema: {type: 'objekt'}", "BAD_SCHEMA"),
    ],
)
def test_invariant_08_or_refused(host, serve, options, code):
    server = serve(lambda request: "fine")
    runtime = host(default_agent=None, model=MODELS["openai"])
    script = dialect(
        f"try {{ await parallel([() => agent('p', {{{options}}})]) }} catch (e) {{ return e.code }}"
    )
    done = finish(runtime, script)
    assert (done.result, done.total_spawned, server.requests) == (code, 0, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("provider: 'nowhere'", "nowhere"),
        ("model: 'nowhere:thing'", "nowhere:thing"),
        ("model: 'rehearsal'", "Only a whole run"),
        ("model: 'deepseek:deepseek-chat'", "DEEPSEEK_API_KEY"),
    ],
)
def test_invariant_08_a_model_that_cannot_work_fails_the_run_even_if_caught(host, serve, options, words):
    serve(lambda request: "fine")
    runtime = host(default_agent=None, model=MODELS["openai"])
    assert words in error_of(runtime, dialect(f"return agent('p', {{{options}}}).catch(() => null)"))


def test_invariant_09_all_runs_and_workspaces_share_the_slots_and_none_leaks(runtime, gate, tmp_path):
    runs = []
    for name in "abc":
        (tmp_path / name).mkdir()
        runs.append(runtime.start(source=fan_out(30, prefix=name), workspace=tmp_path / name))
    gate.wait_for(35)
    assert all(task.workspace.name == task.prompt[0] for task in gate.inside.values())
    assert sum(run.snapshot().active_agents for run in runs) == 35
    for run in runs:
        assert run.stop()
    assert finish(runtime, fan_out(50, agent="fail")).outcome.status == "partial"

    entered = len(gate.entered)
    last = runtime.start(source=fan_out(36))
    gate.wait_for(entered + 35)
    gate.open()
    assert last.wait(PATIENCE).cost.peak_concurrency == gate.peak == 35


def test_invariant_10_close_leaves_no_child_process_or_thread(host, gate):
    def shell(task):
        return task.call_tool("shell", command="touch started; sleep 600")

    threads, processes = set(threading.enumerate()), child_processes()
    runtime = host({"shell": shell}, permissions="shell")
    runs = [runtime.start(source=fan_out(15, agent=agent)) for agent in ("gate", "shell", "gate")]
    runs.append(runtime.start(source=dialect("for (;;) {}")))
    gate.wait_for(20)
    wait_for_event(runs[1], "agent-started", 5)
    runtime.close()

    assert not gate.inside
    assert set(threading.enumerate()) <= threads
    assert child_processes() <= processes
    assert pykka.ActorRegistry.get_all() == []
    assert [run.wait(0).status for run in runs] == ["interrupted"] * 4


def test_invariant_10_a_function_that_ignores_cancellation_is_abandoned_and_named(host, caplog):
    entered, let_go = threading.Event(), threading.Event()

    def stubborn(task):
        entered.set()
        let_go.wait()

    runtime = host({"stubborn": stubborn}, grace_seconds=0.05)
    run = runtime.start(source=fan_out(1, agent="stubborn"))
    assert entered.wait(PATIENCE)
    with caplog.at_level(logging.WARNING, "callboard"):
        runtime.close()
    let_go.set()
    assert "'stubborn' of task-1" in caplog.text
    assert "'stubborn' of task-1" in run.wait(0).warnings[0]


@pytest.mark.parametrize("wire", MODELS)
def test_invariant_11_output_is_validated_with_one_tool_free_repair(host, serve, wire):
    first = {"good": '{"n": 1}', "fenced": 'Here:\n```json\n{"n": 2}\n```', "half": '```json\n{"n": 3}'}
    first |= {"mendable": "It is four.", "hopeless": "No idea."}
    server = serve(lambda r: first.get(r.prompt) or ('{"n": 4}' if "four" in r.prompt else '{"n": "?"}'))
    script = dialect(f"return parallel(args.map(p => () => agent(p, {{schema: {SCHEMA}}})))")
    done = finish(host(default_agent=None, model=MODELS[wire]), script, args=list(first))

    assert done.result == [{"n": 1}, {"n": 2}, {"n": 3}, {"n": 4}, None]
    repairs = [request for request in server.requests if request.prompt not in first]
    assert [request.tools for request in repairs] == [[], []]
    assert len({request.model for request in server.requests}) == 1
    mended, hopeless = done.outcome.results[3:]
    assert (mended.final_text, mended.iterations) == ("It is four.", 2)
    assert (hopeless.status, hopeless.final_text) == ("failed", "No idea.")
    assert "even after one repair" in hopeless.error


def test_invariant_11_holds_for_functions(host):
    runtime = host({"wrong": lambda task: {"n": "one"}})
    done = finish(runtime, dialect(f"return agent('p', {{agentType: 'wrong', schema: {SCHEMA}}})"))
    assert done.result is None
    assert "does not fit the schema" in done.outcome.errors[0].message
    assert result_of(runtime, dialect(f"return agent('{{\"n\": 5}}', {{schema: {SCHEMA}}})")) == {"n": 5}


def test_invariant_15_a_freed_slot_is_refilled_at_once(runtime, gate):
    run = runtime.start(source=fan_out(40))
    gate.wait_for(35)
    for number in range(5):
        gate.release(f"t{number}")
        gate.wait_for(36 + number)
        assert gate.entered[-1] == f"t{35 + number}"
        assert run.snapshot().active_agents == 35


def test_invariant_17_a_read_writes_nothing_and_wakes_nobody(runtime, gate, tmp_path):
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    with tables(runtime.root) as db:
        before = db.env.info()["last_txnid"]
        assert run.snapshot().active_agents == runtime.runs()[0].active_agents == 2
        for command in (["runs"], ["show", "last"], ["show", "last", "t0"], ["events", "last"]):
            assert callboard(tmp_path, *command).status == 0
        assert db.env.info()["last_txnid"] == before
    assert len(gate.entered) == 2

    (tmp_path / "empty").mkdir()
    assert callboard(tmp_path / "empty", "runs", "--json").json == []
    assert list((tmp_path / "empty").iterdir()) == []


def test_invariant_17_unknown_usage_stays_unknown(host, serve):
    serve(lambda request: Reply("fine", usage=None))
    done = finish(host(default_agent=None, model=MODELS["openai"]), dialect("return agent('p')"))
    assert (done.cost.token_usage, done.cost.unmeasured_requests, done.outcome.usage) == (None, 1, None)
    assert done.outcome.results[0].token_usage is None


def test_invariant_18_one_writer_per_root(runtime, tmp_path):
    with pytest.raises(RootBusy) as refusal:
        Runtime(workspace=tmp_path)
    assert refusal.value.code == "ROOT_BUSY"
    assert result_of(runtime, dialect("return agent('still fine')")) == "still fine"
    runtime.close()
    with Runtime(workspace=tmp_path) as second:
        assert len(second.runs()) == 1


def test_invariant_19_close_interrupts_and_keeps_finished_work(host, gate):
    runtime = host()
    run = runtime.start(source=fan_out(3))
    gate.release("t1")
    wait_for_event(run, "agent-completed")
    runtime.close()

    for snapshot in (run.wait(0), host().get(run.id).snapshot()):
        assert (snapshot.status, snapshot.outcome, snapshot.active_agents) == ("interrupted", None, 0)
        assert [item.status for item in snapshot.process.items] == ["pending", "completed", "pending"]
    assert_edges_pair_up(run.events())
    assert "stopped" not in {end["outcome"] for end in data_of(run, "agent-completed")}


def test_a_script_that_fails_does_so_alone(runtime, gate):
    other = runtime.start(source=fan_out(3))
    assert "nothing will settle" in error_of(runtime, dialect("await new Promise(() => {})"))
    gate.open()
    assert other.wait(PATIENCE).status == "completed"
