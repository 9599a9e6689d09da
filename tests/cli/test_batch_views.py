"""What people see of a run that uses batches: flags, refusals, views, and advice when its host goes."""

import json
import signal
import subprocess

import pytest
from click.testing import CliRunner

from callboard import Runtime, connect
from callboard.cli import main
from callboard.host.mcp.policy import McpPolicy
from callboard.host.mcp.results import account
from callboard.protocol.errors import BadInput, Refusal
from support.agents import PATIENCE
from support.batch_server import BATCH_MODELS, BatchServer
from support.command import collect, start
from support.runs import dialect, finish, wait_for_event

MODEL = BATCH_MODELS["anthropic"]
FAN = dialect("phase('Ask'); return parallel(['a', 'b', 'c'].map(p => () => agent(p, {tools: []})))")
BATCH_LINE = f"batch batch_1: 3 requests to {MODEL}, since 20"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fan.js").write_text(FAN)
    with BatchServer(lambda request: request.prompt.upper(), hold=True) as server:
        for name, value in (server.env | {"CALLBOARD_MODEL": MODEL}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def waiting(server, host):
    runtime = host(default_agent=None, batch=True)
    wait_for_event(run := runtime.start("fan.js"), "batch-created")
    return runtime, run


def cli(*arguments, status=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.mark.parametrize("hosted", [True, False])
def test_show_names_the_batch_and_its_tasks_are_neither_queued_nor_running(waiting, hosted):
    runtime, run = waiting
    if not hosted:
        runtime.close()
    text = cli("show").output
    assert BATCH_LINE in text
    assert "Tasks: 3 in batches;" in text
    assert (f"`callboard resume {run.id[:12]}` collects it" in text) == (not hosted)
    full, [brief] = json.loads(cli("show", "--json").stdout), json.loads(cli("runs", "--json").stdout)
    for shown in (full, brief):
        [batch], counts = shown["batches"], shown["process"]["counts"]
        assert batch.pop("since") >= shown["startedAt"]
        assert batch == {"id": "batch_1", "model": MODEL, "requests": 3, "unanswered": 3}
        assert (counts["running"], counts["pending"], counts["batched"]) == (0, 3, 3)
        assert shown["waitReason"] == "batch batch_1 of 3 requests"
    phase, *tasks = full["process"]["items"]
    assert phase["status"] == ("running" if hosted else "pending")
    assert [task["detail"] for task in tasks] == ["batched"] * 3
    assert "batch batch_1" in cli("show", "last", "a").output


def test_operators_see_the_batch(waiting):
    runtime, run = waiting
    assert BATCH_LINE in cli("top", "--once").output
    assert "batch batch_1 of 3 requests" in cli("actors").output
    [batch] = json.loads(cli("top", "--json").stdout)["batches"]
    assert (batch["runId"], batch["id"]) == (run.id, "batch_1")
    sample = runtime.registry.get_sample_value
    assert (sample("callboard_open_batches"), sample("callboard_open_batch_requests")) == (1, 3)
    assert sample("callboard_oldest_batch_age_seconds") > 0


def test_an_mcp_server_starts_batch_runs_and_tells_its_model_of_the_batch(server, host, tmp_path):
    (tmp_path / "callboard.toml").write_text('approval_mode = "never"')
    runtime = host(default_agent=None)
    policy = McpPolicy(runtime.root, tmp_path, {"batch": True})
    wait_for_event(run := runtime.get(policy.start(source=FAN).id), "batch-created")
    told = account(run.snapshot(), policy)
    assert ([each["id"] for each in told["batches"]], "waits for a batch" in told["next"]) == (
        ["batch_1"],
        True,
    )
    runtime.close()
    assert "collects them" in account(policy.reader.snapshot(run.id), policy)["next"]


@pytest.mark.parametrize("signalled", [False, True])
def test_an_mcp_server_that_exits_names_the_runs_whose_batches_go_on(server, tmp_path, signalled):
    (tmp_path / "callboard.toml").write_text('approval_mode = "never"')
    process = start(tmp_path, "mcp", "--batch", stdin=subprocess.PIPE)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        return "id" in message and json.loads(process.stdout.readline())["result"]

    client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(id=1, method="initialize", params={"protocolVersion": "2025-06-18", **client})
    send(method="notifications/initialized")
    call = {"name": "run_workflow", "arguments": {"source": FAN, "wait": False}}
    run_id = json.loads(send(id=2, method="tools/call", params=call)["content"][0]["text"])["runId"]
    wait_for_event(connect(tmp_path / ".callboard").get(run_id), "batch-created")
    if signalled:
        process.terminate()
        process.wait(PATIENCE)
    done = collect(process)
    assert (done.status, done.out) == (143 if signalled else 0, "")
    assert done.err.count(f"The batch goes on at the provider. `callboard resume {run_id[:12]}`") == 1


def test_ctrl_c_leaves_the_batch_and_resume_collects_it_at_batch_prices(server, tmp_path):
    process = start(tmp_path, "run", "fan.js", "--batch")
    assert any("waiting for batch batch_1: 3 requests" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    said = process.stderr.read()
    assert "The batch goes on at the provider." in said
    assert "Closed, but" not in said
    assert collect(process).status == 130
    assert "Would collect from open batches: 3 tasks" in cli("resume", "--dry-run").output
    server.release()
    done = cli("resume", "--no-batch")
    assert (json.loads(done.stdout), len(server.billed), server.direct) == (["A", "B", "C"], 3, [])
    assert "(3 requests at batch prices)" in done.stderr
    assert "3 of 3 requests went in batches" in cli("usage").output
    assert "Open:" not in cli("show").output


def test_a_stop_that_waits_for_the_provider_says_so(server, waiting, tmp_path):
    server.slow_cancel, (_, run) = True, waiting
    assert not run.snapshot().cost.nothing_spent
    process = start(tmp_path, "stop")
    assert process.stderr.readline().startswith("Cancelling batch batch_1 of 3 requests")
    server.wait_until(lambda: "cancel" in server.calls)
    assert "ending as stopped once the provider has cancelled batch batch_1" in cli("show").output
    server.release(run=1)
    assert (collect(process).status, run.wait(PATIENCE).cost.model_requests) == (0, 1)


def test_removal_does_not_forget_an_open_batch(waiting, host):
    runtime, run = waiting
    runtime.close()
    with host() as other:
        assert [each.code for each in other.prune(keep=0).kept] == ["OPEN_BATCH"]
        with pytest.raises(Refusal) as refusal:
            other.delete_run(run.id)
        assert refusal.value.code == "OPEN_BATCH"
    assert f"not cancelled, and still billed: {BATCH_LINE}" in cli("delete", run.id, "--force").stderr


@pytest.mark.parametrize("first", [True, False])
def test_batched_and_direct_runs_reuse_each_others_results(server, host, tmp_path, first):
    server.hold, runtime = False, host(default_agent=None)
    done = finish(runtime, FAN, batch=first)
    (tmp_path / "fan.js").write_text(f"{FAN}\n// Edited.")
    again = runtime.resume(done.run_id, script="fan.js", batch=not first).wait(PATIENCE)
    assert (again.result, again.cost.cache_hits, len(server.requests)) == (["A", "B", "C"], 3, 3)


@pytest.mark.parametrize("default", [True, False])
def test_a_task_overrides_its_run_in_both_languages(server, host, default):
    async def workflow(wf, args):
        return [await wf.run_agent("usual"), await wf.run_agent("other", batch=not default)]

    server.hold, runtime = False, host(default_agent=None, batch=default)
    script = dialect(f"return [await agent('usual'), await agent('other', {{batch: !{int(default)}}})]")
    assert (finish(runtime, script).error, runtime.start(workflow).wait(PATIENCE).error) == (None, None)
    batched, direct = ("usual", "other") if default else ("other", "usual")
    assert [each.prompt for each in (*server.billed, *server.direct)] == [batched] * 2 + [direct] * 2


def test_a_provider_with_no_batches_is_refused_before_a_run_exists(serve, tmp_path):
    server = serve(lambda request: "Paid.")
    with Runtime(workspace=tmp_path, model=MODEL) as runtime:
        with pytest.raises(BadInput) as refusal:
            runtime.start(source=FAN, batch=True)
        assert (refusal.value.code, runtime.runs(), server.requests) == ("BATCH_UNSUPPORTED", [], [])


def test_rehearsals_and_functions_just_run_and_a_team_is_refused(host):
    runtime = host(batch=True)
    assert finish(runtime, FAN).result == ["a", "b", "c"]
    assert finish(runtime, FAN, model="rehearsal").outcome.status == "completed"
    with pytest.raises(BadInput) as refusal:
        runtime.start_team("Do it.", model="rehearsal", batch=True)
    assert refusal.value.code == "BATCH_UNSUPPORTED"
    team = runtime.start_team("Do it.", model="rehearsal").wait(PATIENCE)
    assert any("`batch` setting is for workflows" in each for each in team.warnings)
