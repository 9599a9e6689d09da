"""Whole runs whose requests go in batches: rounds, slots, lost hosts, stops, limits and retries."""

import re
import threading
from contextlib import ExitStack
from itertools import pairwise

import pytest
from click.testing import CliRunner

from callboard import BadInput
from callboard.actors.runs.batches import following, gathering
from callboard.agents.model.batch import api
from callboard.cli import main
from callboard.protocol.views.audit import audit
from support.agents import PATIENCE
from support.batch_server import BATCH_MODELS, BatchServer, Lost, Unrun
from support.model_server import Call, Error, Reply, Tokens
from support.runs import data_of, dialect, finish, make_repository, result_of, wait_for_event, wf
from support.workspaces import running

PRICES = [
    {"provider": "*", "model": "*", "input": 1000, "output": 1000, "cache_read": 100, "cache_write": 1250}
]
SCHEMA = "{type: 'object', properties: {n: {type: 'number'}}, required: ['n']}"


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(api, "LISTING_LAG_SECONDS", 0)
    monkeypatch.setattr(gathering, "_TICK_SECONDS", 0.005)
    monkeypatch.setitem(gathering._QUIET_TICKS, "likely", 2000)
    monkeypatch.setattr(following, "_POLL_SECONDS", (0.02, 0.02))
    with ExitStack() as stack:

        def start(script=lambda request: request.prompt.upper(), **options):
            server = stack.enter_context(BatchServer(script, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture
def batched(host):
    defaults = {"default_agent": None, "model": BATCH_MODELS["anthropic"], "batch": True, "prices": PRICES}
    return lambda **settings: host(**defaults | settings)


def fan(count, options="tools: []"):
    return dialect(
        f"return parallel(Array.from({{length: {count}}}, (_, n) => () => agent('t' + n, {{{options}}})))"
    )


def answers(count):
    return [f"T{n}" for n in range(count)]


def sizes(server):
    return [len(batch.requests) for batch in server.batches]


def completed(run):
    done = run.wait(PATIENCE)
    assert (done.status, done.error) == ("completed", None)
    assert list(audit(run.id, run.records())) == []
    return done


def test_invariant_15_a_task_that_waits_for_a_batch_holds_no_slot(provider, batched):
    server, runtime = provider(hold=True), batched()
    run = runtime.start(source=fan(40))
    wait_for_event(run, "batch-created")
    assert (sizes(server), runtime.capacity().used, run.snapshot().active_agents) == ([40], 0, 0)
    server.release()
    done = completed(run)
    assert (done.result, server.direct) == (answers(40), [])
    assert [each["price"]["amount"] for each in data_of(run, "model-request")] == [0.0075] * 40
    assert list((runtime.root / "batches").iterdir()) == []


@pytest.mark.parametrize("model", BATCH_MODELS.values())
def test_a_tool_loop_goes_round_by_round(provider, batched, tmp_path, model):
    (tmp_path / "a.txt").write_text("apple")
    server = provider(lambda r: r.tool_results[-1] if r.responses == 2 else Call("read", {"path": "a.txt"}))
    assert ["apple" in each for each in result_of(batched(model=model), fan(3, ""))] == [True] * 3
    assert (sizes(server), server.direct) == ([3, 3, 3], [])


def test_a_follow_up_and_then_a_repair_go_in_batches_and_the_worktree_stays(provider, batched, tmp_path):
    make_repository(tmp_path, {"a.txt": "a"})
    replies = iter(['{"n": 1}', Call("write", {"path": "b.txt", "content": "b"}), "Two.", '{"n": 2}'])
    server = provider(lambda _: next(replies))
    rules = "verification: {requiresMutation: true}"
    task = f"prompt: 'p', isolation: 'worktree', outputSchema: {SCHEMA}, {rules}"
    result = result_of(batched(permissions="write"), wf(f"return wf.runAgent({{name: 'a', {task}}})"))
    assert (result["status"], result["structured"], result["repaired"]) == ("completed", {"n": 2}, True)
    assert (result["verification"]["changedPaths"], sizes(server)) == (["b.txt"], [1] * 4)


def test_follow_ups_are_bounded_across_batches(provider, batched):
    server = provider()
    task = "{name: 'a', prompt: 'p', verification: {requiresMutation: true}}"
    assert result_of(batched(permissions="write"), wf(f"return wf.runAgent({task})")) is None
    assert sizes(server) == [1] * 3


def test_a_waiting_task_keeps_its_write_scopes(provider, batched):
    server = provider()
    task = "wf.runAgent({name: p, prompt: p, writeScopes: ['src']})"
    finish(batched(permissions="write"), wf(f"return Promise.all(['a', 'b'].map(p => {task}))"))
    assert sizes(server) == [1, 1]


def test_a_message_reaches_a_waiting_task_and_the_wait_is_not_timed(provider, batched):
    server = provider(lambda request: request.last_user, hold=True)
    run = batched().start(source=dialect("return agent('p', {timeoutMs: 600000})"))
    wait_for_event(run, "batch-created")
    assert run.send("task-1", "More.")
    server.hold = False
    polls = server.calls.count("status")
    server.wait_until(lambda: server.calls.count("status") > polls + 1)
    server.release()
    assert completed(run).result == "More."
    events = list(run.events())
    waited = sum(
        b.time - a.time for a, b in pairwise(events) if (a.type, b.type) == ("agent-message", "model-request")
    )
    assert 0 < waited <= events[-1].time - events[0].time - data_of(run, "agent-timed")[-1]["workedMs"]


@pytest.mark.parametrize("redo", [(), ("first",)], ids=["same id", "linked"])
@pytest.mark.parametrize("moment", ["created", "unrecorded"])
def test_a_resume_collects_a_batch_without_paying_again(provider, batched, moment, redo):
    server, runtime, closed = provider(hold=True), batched(), threading.Event()
    if moment == "unrecorded":
        server.fail("create", Lost(then=lambda: closed.wait(PATIENCE)))
    source = fan(5).replace("return", "await agent('x', {label: 'first', agentType: 'echo'}); return", 1)
    run = runtime.start(source=source)
    server.wait_until(lambda: server.batches) if moment == "unrecorded" else wait_for_event(
        run, "batch-created"
    )
    runtime.close()
    closed.set()
    server.release()
    resumed = batched().resume(run.id, redo=redo)
    done = completed(resumed)
    assert (done.result, sizes(server), resumed.id != run.id) == (answers(5), [5], bool(redo))
    assert (done.cost.token_usage, done.cost.unreported) == (75, None)


def test_a_linked_run_counts_what_its_script_no_longer_asks_for(provider, batched, tmp_path):
    server, runtime = provider(hold=True), batched()
    wait_for_event(run := runtime.start(source=fan(5)), "batch-created")
    runtime.close()
    server.release()
    (tmp_path / "fewer.js").write_text(fan(2))
    done = completed(batched().resume(run.id, script=str(tmp_path / "fewer.js")))
    assert (done.result, sizes(server), done.cost.token_usage) == (answers(2), [5], 75)


@pytest.mark.parametrize("hosted", [True, False], ids=["live", "no host"])
def test_stop_cancels_and_keeps_what_was_billed(provider, batched, hosted):
    server, runtime = provider(hold=True), batched()
    server.slow_cancel = True
    wait_for_event(run := runtime.start(source=fan(5)), "batch-created")
    if not hosted:
        runtime.close()
        run = (runtime := batched()).get(run.id)
    stopping = threading.Thread(target=run.stop)
    stopping.start()
    server.wait_until(lambda: "cancel" in server.calls)
    server.release(run=2)
    stopping.join()
    stopped = run.wait(PATIENCE)
    assert (stopped.status, stopped.cost.token_usage, list(audit(run.id, run.records()))) == (
        "stopped",
        30,
        [],
    )
    server.hold = False
    assert (completed(runtime.resume(run.id)).result, sizes(server)) == (answers(5), [5, 3])


def test_a_paused_run_collects_but_creates_no_batch(provider, batched):
    server = provider(lambda r: "Done." if r.responses else Call("list"), hold=True)
    wait_for_event(run := batched().start(source=fan(2, "")), "batch-created")
    assert run.pause()
    server.hold = False
    server.release()
    wait_for_event(run, "model-request", 2)
    assert (run.snapshot().active_agents, sizes(server)) == (0, [2])
    assert run.resume()
    assert (completed(run).result, sizes(server)) == (["Done."] * 2, [2, 2])


def test_a_batch_takes_what_fits_the_limit(provider, batched):
    server = provider(lambda request: Reply(request.prompt.upper(), usage=Tokens(10, 10)))
    run = batched().start(source=fan(6, "tools: [], maxTokens: 10000"), max_cost=19)
    assert (completed(run).result, sizes(server)) == (answers(6), [3, 3])


@pytest.mark.parametrize("limit", [{"max_cost": 30}, {"max_tokens": 60_000}], ids=["cost", "tokens"])
def test_a_sliver_pauses_and_names_what_would_do(provider, batched, limit):
    server, runtime = provider(), batched()
    paused = finish(runtime, fan(12, "tools: [], maxTokens: 50000"), **limit)
    assert (paused.status, paused.paused_for, server.batches) == ("paused", "budget", [])
    [name] = limit
    enough = re.search(rf"--{name.replace('_', '-')} ([\d.]+)", paused.wait_reason)[1]
    completed(runtime.resume(paused.run_id, **{name: float(enough) if "." in enough else int(enough)}))
    cap = re.search(r"maxTokens: \d+", paused.wait_reason)[0]
    assert (result_of(runtime, fan(12, f"tools: [], {cap}"), **limit), sizes(server)) == (
        answers(12),
        [12, 12],
    )


def test_unanswered_requests_are_retried_within_bounds(provider, batched):
    fates = {"t0": [Unrun()], "t1": [Error(500)], "t2": [Unrun()] * 9, "t3": [Error(400)], "t4": []}
    server = provider(lambda r: fates[r.prompt].pop() if fates[r.prompt] else r.prompt.upper())
    done = finish(batched(max_retries=2), fan(5))
    assert (done.result, sizes(server)) == (["T0", "T1", None, None, "T4"], [5, 3, 1])


def test_a_schema_that_is_rejected_in_a_batch_is_sent_as_instructions(provider, batched):
    server = provider(lambda r: Error(400, "Bad schema") if "response_format" in r.body else '{"n": 1}')
    schema = SCHEMA[:-1] + ", additionalProperties: false}"
    assert (
        result_of(batched(model=BATCH_MODELS["chat"]), fan(2, f"tools: [], schema: {schema}"))
        == [{"n": 1}] * 2
    )
    assert sizes(server) == [2, 2]


def test_a_schema_may_be_rejected_after_an_expiry_and_other_errors_end_the_task(provider, batched):
    fates = {"t0": [Unrun(), Error(400), '{"n": 1}'], "t1": [Error(500), Error(400), Error(400)]}
    server = provider(lambda r: fates[r.prompt[:2]].pop(0))
    schema = SCHEMA[:-1] + ", additionalProperties: false}"
    result = result_of(batched(model=BATCH_MODELS["chat"]), fan(2, f"tools: [], schema: {schema}"))
    assert (result, sizes(server)) == ([{"n": 1}, None], [2, 2, 2])


@pytest.mark.parametrize(("model", "route"), [("anthropic", "create"), ("chat", "upload")])
def test_a_batch_that_is_too_large_is_split(provider, batched, model, route):
    server, runtime = provider(), batched(model=BATCH_MODELS[model], max_retries=0)
    server.fail(route, Error(413))
    assert (result_of(runtime, fan(4)), sizes(server)) == (answers(4), [2, 2])
    server.fail(route, Error(413), Error(413))
    assert result_of(runtime, fan(2)) in ([None, "T1"], ["T0", None])


def test_batches_grow_again_once_a_full_queue_has_room(provider, batched, monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_HOLD_SECONDS", 0.005)
    server = provider(hold=True)
    server.fail("create", *[Error(429)] * 5)
    wait_for_event(run := batched().start(source=fan(7)), "batch-created", 3)
    assert sizes(server) == [1, 2, 4]
    server.release()
    assert completed(run).result == answers(7)


def test_a_batch_that_was_never_created_is_sent_after_all(provider, batched):
    server, runtime, closed = provider(), batched(model=BATCH_MODELS["responses"]), threading.Event()
    server.fail("upload", Lost(then=lambda: closed.wait(PATIENCE)))
    run = runtime.start(source=fan(2))
    server.wait_until(lambda: "upload" in server.calls)
    runtime.close()
    closed.set()
    assert (completed(batched().resume(run.id)).result, sizes(server)) == (answers(2), [2])


def test_a_full_queue_waits(provider, batched):
    server = provider()
    server.fail_validation()
    run = batched(model=BATCH_MODELS["chat"], max_retries=0).start(source=fan(4))
    assert (completed(run).result, len(server.billed)) == (answers(4), 4)
    assert [each["reason"] for each in data_of(run, "batch-unanswered")] == ["queue full"]


def test_a_creation_whose_reply_is_lost_is_not_repeated(provider, batched):
    server = provider()
    server.fail("create", Lost(Error(500)))
    server.fail("results", Error(500))
    assert (result_of(batched(), fan(3)), sizes(server)) == (answers(3), [3])


def test_a_batch_that_cannot_be_read_pauses_its_run_and_is_not_sent_again(provider, batched):
    server, runtime = provider(), batched()
    server.fail("status", Error(401))
    paused = finish(runtime, fan(2))
    assert (paused.status, paused.paused_for) == ("paused", "outage")
    assert (completed(runtime.resume(paused.run_id)).result, sizes(server)) == (answers(2), [2])


@pytest.mark.parametrize(("count", "warmings"), [(6, 1), (2, 0)])
def test_shared_text_is_warmed_once_where_that_pays(provider, batched, tmp_path, count, warmings):
    (tmp_path / "AGENTS.md").write_text("Keep each change small.\n" * 400)
    server = provider(lambda r: "Done." if r.responses else Call("list"))
    completed(run := batched().start(source=fan(count, "")))
    assert [each.body["max_tokens"] for each in server.direct] == [0] * warmings
    assert (sum("warming" in each for each in data_of(run, "model-request")), sizes(server)) == (
        warmings,
        [count] * 2,
    )


def test_a_task_that_its_script_stops_has_its_batch_cancelled_and_its_worktree_removed(
    provider, batched, tmp_path
):
    make_repository(tmp_path, {"a.txt": "a"})
    server, runtime = provider(hold=True), batched()
    body = """const task = await wf.spawnAgent({name: 'a', prompt: 'p', isolation: 'worktree'})
        await wf.ask('Stop it?')
        await wf.stop(task.taskId, 'Enough.')
        return (await wf.wait(task.taskId)).status"""
    wait_for_event(run := runtime.start(source=wf(body)), "batch-created")
    runtime.answer(runtime.questions()[0].id, "yes")
    assert (completed(run).result, server.batches[0].cancelled) == ("stopped", True)
    assert list(runtime.root.glob("worktrees/*/*")) == []


def test_a_batched_call_waits_for_its_approval_and_runs_once(provider, batched, tmp_path):
    server = provider(lambda r: "Done." if r.responses else Call("shell", {"command": "echo x >> log"}))
    runtime = batched(attended=True)
    wait_for_event(run := runtime.start(source=fan(1, "")), "question-asked")
    runtime.close()
    run = (runtime := batched(attended=True)).resume(run.id)
    runtime.answer(runtime.questions()[0].id, True)
    assert (completed(run).result, sizes(server), (tmp_path / "log").read_text()) == (
        ["Done."],
        [1, 1],
        "x\n",
    )


def test_a_conversation_that_overflows_in_a_batch_is_trimmed(provider, batched, tmp_path):
    (tmp_path / "a.txt").write_text("A long line of text.\n" * 1500)

    def answer(request):
        if sum(map(len, request.tool_results)) > 20_000:
            return Error(400, "prompt is too long: 12000 tokens > 8000 maximum")
        return "Done." if request.responses else Call("read", {"path": "a.txt"})

    server = provider(answer)
    assert (result_of(batched(), fan(1, "")), sizes(server)) == (["Done."], [1, 1, 1])


def test_a_linked_run_uses_a_repair_that_was_in_a_batch(provider, batched):
    replies = iter(["One.", '{"n": 1}'])
    server, runtime = provider(lambda _: next(replies), hold=True), batched()
    source = (
        f"await agent('x', {{label: 'first', agentType: 'echo'}}); return agent('p', {{schema: {SCHEMA}}})"
    )
    wait_for_event(run := runtime.start(source=dialect(source)), "batch-created")
    server.release()
    wait_for_event(run, "batch-created", 2)
    runtime.close()
    server.release()
    assert (completed(batched().resume(run.id, redo=["first"])).result, sizes(server)) == ({"n": 1}, [1, 1])


def test_results_outlast_a_linked_run_that_fails_before_it_asks_for_them(provider, batched, tmp_path):
    server, runtime = provider(hold=True), batched()
    wait_for_event(run := runtime.start(source=fan(3)), "batch-created")
    runtime.close()
    server.release()
    (script := tmp_path / "edited.js").write_text(dialect("throw new Error('A slip.')"))
    failed = (runtime := batched()).resume(run.id, script=str(script)).wait(PATIENCE)
    assert (failed.status, failed.cost.token_usage) == ("failed", 45)
    script.write_text(fan(3))
    assert (completed(runtime.resume(run.id, script=str(script))).result, sizes(server)) == (answers(3), [3])


def test_a_task_with_a_background_command_goes_on_directly(provider, batched, tmp_path):
    def model(request):
        if request.prompt == "other":
            return Call("list") if request.responses < 2 else "Done."
        if not request.responses:
            return Call("shell", {"command": "echo $$ > pid; sleep 600", "background": True})
        if request.responses == 1:
            return Call("shell", {"command": "until [ -s pid ]; do sleep 0.02; done"})
        return str(running(int((tmp_path / "pid").read_text())))

    server = provider(model)
    source = dialect("return parallel(['serve', 'other'].map(prompt => () => agent(prompt)))")
    done = completed(batched(permissions="shell", max_cost=1e5).start(source=source))
    assert (done.result, sizes(server)) == (["True", "Done."], [2, 1, 1])
    assert not running(int((tmp_path / "pid").read_text()))
    assert "at the full price" in " ".join(done.warnings)


@pytest.mark.parametrize("batch", ["open", "collected"])
def test_a_correction_never_loses_a_batchs_answers(provider, batched, tmp_path, batch):
    def script(first, rest):
        body = f"""return [await agent('{first}', {{label: 'first', agentType: 'echo'}}),
            ...await parallel(['a', 'b'].map(label => () => agent('{rest} ' + label, {{label}})))]"""
        (file := tmp_path / "flow.js").write_text(dialect(body))
        return file

    server, runtime = provider(hold=True), batched()
    wait_for_event(run := runtime.start(script("one", "old")), "batch-created")
    runtime.close()
    server.release()
    runtime = batched()
    if batch == "collected":
        runtime.get(run.id).stop()
        assert runtime.get(run.id).wait(PATIENCE).cost.token_usage == 30
    with pytest.raises(BadInput, match=f"for 'b', .* resume {run.id} --stored") as refusal:
        runtime.resume(run.id, script=script("two", "new"), only=["first", "a"])
    assert (refusal.value.code, len(runtime.runs())) == ("BATCH_NOT_COLLECTED", 1)
    if batch == "open":
        completed(runtime.resume(run.id, stored=True))
    done = runtime.resume(run.id, script=script("two", "new" if batch == "open" else "old"), only=["first"])
    assert (completed(done).result, sizes(server)) == (["two", "OLD A", "OLD B"], [2])


def release_spoiled(server, pattern, replacement):
    """End the open batch with the first match in its results replaced. Later batches end at once."""
    server.fail("results", *[Error(500)] * 1000)
    server.release()
    [name] = (name for name in server.files if "output" in name)
    server.files[name] = re.sub(pattern, replacement, server.files[name], count=1)
    server.hold = False
    server._faults.clear()


@pytest.mark.parametrize("model", BATCH_MODELS.values())
def test_a_billed_response_that_cannot_be_decoded_is_counted(provider, batched, model):
    server, runtime = provider(hold=True), batched(model=model)
    wait_for_event(run := runtime.start(source=fan(2)), "batch-created")
    release_spoiled(server, rb'"(content|output|choices)": \[(?=.*T1")', rb'"\1": 7, "was": [')
    done = completed(run)
    assert (done.result, done.cost.token_usage, done.cost.unreported) == (["T0", None], 30, None)
    [spend] = done.cost.by_model.values()
    assert (spend.estimate, spend.batched_requests) == ({"USD": 0.015}, 2)
    assert "billed, but could not be read" in " ".join(done.warnings)
    done = completed(runtime.resume(run.id))
    assert (done.result, done.cost.with_earlier_runs.tokens, len(server.billed)) == (answers(2), 45, 3)


def test_a_stop_with_no_host_counts_what_it_cannot_decode(provider, batched):
    server, runtime = provider(hold=True), batched()
    wait_for_event(run := runtime.start(source=fan(2)), "batch-created")
    runtime.close()
    release_spoiled(server, rb'"content": \[', b'"content": 7, "was": [')
    (run := (runtime := batched()).get(run.id)).stop()
    assert (run.wait(PATIENCE).cost.token_usage, list(audit(run.id, run.records()))) == (30, [])
    assert (completed(runtime.resume(run.id)).result, sizes(server)) == (answers(2), [2, 1])


@pytest.mark.parametrize("model", ["anthropic", "chat"])
def test_a_billed_response_whose_line_is_corrupt_counts_at_its_worst(provider, batched, model):
    server = provider(hold=True)
    wait_for_event(run := batched(model=BATCH_MODELS[model]).start(source=fan(3)), "batch-created")
    release_spoiled(server, rb'T1"', b"")
    done = completed(run)
    assert (done.result, sizes(server)) == (answers(3), [3, 1])
    assert (done.cost.model_requests, done.cost.unmeasured_requests) == (len(server.billed), 1)
    worst = data_of(run, "batch-planned")[0]["requests"]["task-2"]
    assert done.cost.unreported.assumed.cost == worst["cost"] > 0


def test_a_run_says_why_it_still_waits_for_a_batch_that_has_ended(provider, batched):
    server = provider(hold=True)
    wait_for_event(run := batched(max_retries=0).start(source=fan(1)), "batch-created")
    release_spoiled(server, rb'T0"', b"")
    wait_for_event(run, "workflow-warning")
    assert "batch_1 has ended, and is billed, but cannot be read yet" in " ".join(run.snapshot().warnings)


def test_stop_names_but_never_cancels_a_batch_that_may_be_anothers(provider, batched, monkeypatch):
    monkeypatch.setattr(following, "_FIND_MS", 0)
    server, runtime, closed = provider(hold=True), batched(), threading.Event()
    server.fail("create", Lost(then=lambda: closed.wait(PATIENCE)))
    run = runtime.start(source=fan(5))
    server.wait_until(lambda: server.batches)
    runtime.close()
    closed.set()
    said = CliRunner().invoke(main, ["--root", str(runtime.root), "stop", run.id]).output
    worst = sum(each["tokens"] for each in data_of(run, "batch-planned")[0]["requests"].values())
    assert "cancel" not in server.calls
    assert "Cancelling" not in said
    for part in ("was not cancelled", f"up to {worst:,} tokens", "It may be batch_1,", "provider's console"):
        assert part in said
    server.release()
    done = completed(batched().resume(run.id))
    assert (done.result, sizes(server), done.cost.token_usage) == (answers(5), [5], 75)


@pytest.mark.parametrize("batch", [True, False], ids=["batched", "direct"])
def test_a_resume_gives_a_failed_request_its_retries_again_at_no_cost(provider, batched, batch):
    server = provider(lambda r: Error(500) if r.prompt == "bad" else "Fine.")
    runtime = batched(max_retries=1, batch=batch)
    done = finish(runtime, dialect("return [await agent('good'), await agent('bad')]"))
    assert (done.result, len(server.requests)) == (["Fine.", None], 3)
    again = runtime.resume(done.run_id).wait(PATIENCE)
    assert (len(server.requests), again.cost.with_earlier_runs.tokens, again.cost.unreported) == (5, 15, None)


@pytest.mark.parametrize("drained", [False, True])
def test_close_warns_once_of_the_batches_that_it_leaves_open(provider, batched, caplog, drained):
    server, runtime = provider(), batched()
    finish(runtime, fan(1))
    server.hold = True
    wait_for_event(run := runtime.start(source=fan(2)), "batch-created")
    if drained:
        runtime.drain()
    runtime.close()
    runtime.close()
    [warning] = caplog.messages
    assert f"{run.id} the provider still has batch batch_2 of 2 requests, and bills for it" in warning
    server.release()
    with batched() as runtime:
        completed(runtime.resume(run.id))
    assert caplog.messages == [warning]
