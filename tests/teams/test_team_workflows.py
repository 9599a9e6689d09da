"""A work that is handed to a catalog workflow: a run that belongs to the team."""

import json
import threading

import pytest

from callboard import BadInput, Refusal
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import Call, Error, Reply, Tokens
from support.runs import dialect, git, make_repository
from support.team_model import TeamModel
from support.team_model import deliverable as made
from support.teams import Team, deliverable, slots, until

EACH = "return parallel(args.map(name => () => agent(name, {agentType: 'gate'})))"
WRITE_EACH = "return parallel(args.map(name => () => agent(`Write ${name}`, {label: name})))"
MODEL = {"model": "openai-chat:scripted", "permissions": "write", "allow": ["test *"]}


@pytest.fixture
def shelve(tmp_path):
    def save(body, name="flow.js"):
        folder = tmp_path / ".callboard/workflows"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dialect(body) if name.endswith(".js") else body)

    return save


def by_flow(id="a", args=("x", "y"), make=deliverable, **more):
    return make(id, **{"execution": "workflow", "workflow": "flow", "args": args, **more})


def runs_of(runtime):
    """The runs that belong to teams, oldest first."""
    return [run for run in reversed(runtime.runs()) if run.team_id]


def reaches(team, state, id="a"):
    until(lambda: team.states()[id] == state)
    return team.work(id)


def writer(team_model, before_writing=lambda request: None):
    """Plays a team, and the tasks of WRITE_EACH."""

    def answer(request):
        if not request.prompt.startswith("Write "):
            return team_model(request)
        if request.responses:
            return Reply(request.tool_results[0], usage=Tokens(3000, 5))
        before_writing(request)
        path = request.prompt.split()[1]
        return Reply(calls=[Call("write", {"path": path, "content": "Made."})], usage=Tokens(3000, 5))

    return answer


def test_its_result_is_the_receipt_and_acceptance_takes_checks(host, gate, shelve, tmp_path):
    shelve(EACH)
    team = Team.start(host, capacity=slots(2), approval_mode="generated-and-local")
    ann = team.hire()
    own, *built_in = ann.workflows()["workflows"]
    assert (own["name"], "read_only" in own, built_in[0]["read_only"]) == ("flow", False, True)
    assert "args.map" in ann.workflows(name="flow")["script"]
    assert "properties" in ann.workflows(name="tournament")["args_schema"]
    ann.delegate(by_flow(args='["x", "y"]'))
    ann.end()
    gate.wait_until(lambda: len(gate.inside) == 2)  # Both slots, so the attempt holds none.
    gate.open()
    work = reaches(team, "awaiting_verification")
    assert json.loads(work.receipt.summary) == ["x", "y"]
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", work_id="a", outcome="accepted")
    (tmp_path / "a.txt").write_text("good")
    ann.accept("a")
    team.lead.finish(summary="Done.")
    assert team.run.wait(PATIENCE).status == "completed"
    [run] = runs_of(team.runtime)
    assert (run.status, run.team_id, run.work_id) == ("completed", team.run.id, "a")
    assert team.runtime.get("last").id == team.run.id

    with pytest.raises(Refusal, match="belongs to the team"):
        team.runtime.delete_run(run.run_id)
    team.runtime.delete_run(team.run.id)
    assert team.runtime.runs() == []


def test_a_plan_that_could_not_run_is_refused(host, shelve, tmp_path):
    shelve("async def run(wf, args):\n    return 1\n", "trusted.py")
    (tmp_path / "loose.js").write_text(dialect("return 1"))
    ann = Team.start(host).hire()
    ann.refused_plan("NO_SUCH_SCRIPT", by_flow())
    ann.refused_plan("NO_SUCH_SCRIPT", by_flow(workflow="./loose.js"))
    ann.refused_plan("BAD_ARGS", by_flow(workflow="tournament", args={"nonsense": 1}))
    ann.refused_plan("WORKFLOW_NOT_GRANTED", by_flow(workflow="trusted"))
    ann.refused_plan("SCHEMA_VIOLATION", by_flow(workflow=None))
    ann.refused_plan("SCHEMA_VIOLATION", by_flow(execution="self"))


def test_a_python_workflow_waits_for_its_grant_and_a_denial_is_final(host, shelve):
    shelve("async def run(wf, args):\n    return 'ran'\n", "flow.py")
    team = Team.start(host, attended=True)
    ann = team.hire()
    for verdict, state in ((False, "blocked"), (True, "awaiting_verification")):
        ann.delegate(by_flow())
        [question] = until(lambda: team.run.snapshot().questions)
        assert "Python" in question.text
        team.runtime.answer(question.id, verdict)
        work = reaches(team, state)
    assert ([each.code for each in work.attempts], work.receipt.summary) == (
        ["WORKFLOW_REFUSED", None],
        "ran",
    )
    assert not team.run.snapshot().questions


def test_it_pauses_and_stops_with_its_team_and_a_linked_team_repeats_no_task(host, gate, shelve):
    shelve("for (const name of args) await agent(name, {agentType: 'gate'})")
    team = Team.start(host)
    team.hire().delegate(by_flow(args=["x", "y", "z"]))
    gate.wait_for(1)
    run = team.runtime.get(runs_of(team.runtime)[0].run_id)
    assert team.run.pause()
    assert run.snapshot().status == "paused"
    for act in (run.resume, lambda: team.runtime.resume(run.id), lambda: team.runtime.rerun(run.id)):
        with pytest.raises(BadInput) as refusal:
            act()
        assert refusal.value.code == "RUN_BELONGS_TO_TEAM"
    gate.release("x")
    until(lambda: run.snapshot().process.counts.completed)
    assert gate.entered == ["x"]
    team.run.resume()
    gate.wait_for(2)
    team.run.stop()
    assert (team.run.wait(PATIENCE).status, run.snapshot().status) == ("stopped", "stopped")
    gate.open()
    team.resumed()
    reaches(team, "awaiting_verification")
    assert gate.entered == ["x", "y", "y", "z"]


def test_stopping_a_team_with_no_host_stops_its_run(host, gate, shelve):
    shelve(EACH)
    team = Team.start(host)
    team.hire().delegate(by_flow())
    gate.wait_for(2)
    team.runtime.close()
    later = host()
    assert [run.status for run in later.runs()] == ["interrupted", "interrupted"]
    later.get(team.run.id).stop()
    assert [run.status for run in later.runs()] == ["stopped", "stopped"]


def test_a_held_or_stopped_run_waits_for_its_owner(host, gate, shelve):
    shelve("for (const name of args) await agent(name, {agentType: 'gate'})")
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(by_flow())
    gate.wait_for(1)
    ann.refused("WORK_NOT_CONTINUABLE", "work_continue", work_id="a", message="Faster.")
    ann.interrupt(scope="turn", work_id="a")
    run = team.runtime.get(runs_of(team.runtime)[0].run_id)
    until(lambda: run.id not in {each.id for each in team.runtime.actors()} or gate.release("x"))
    ann.work_continue(work_id="a", message="Go on.")
    gate.wait_until(lambda: "y" in gate.entered)
    run.stop()
    assert reaches(team, "blocked").wait.code == "WORKFLOW_STOPPED"
    assert (gate.entered.count("x"), len(runs_of(team.runtime))) == (1, 1)


def test_a_failed_run_is_tried_once_more_and_a_leaf_repairs_a_rejected_one(host, gate, shelve):
    shelve("await agent('x', {agentType: 'gate'}); if (args.bad) throw new Error('No luck')")
    gate.open()
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(by_flow(args={"bad": True}))
    work = reaches(team, "blocked")
    assert [(each.code, "No luck" in each.detail) for each in work.attempts] == [
        ("WORKFLOW_FAILED", True)
    ] * 2
    ann.delegate(by_flow(args={}))
    assert "No task ran" in reaches(team, "awaiting_verification").receipt.unresolved[0]
    assert gate.entered == ["x"]
    ann.work_verify(work_id="a", outcome="rejected", note="It wrote nothing.")
    ann.work_continue(work_id="a", message="Write it.")
    assert "The workflow 'flow' made the outputs" in team["a"].prompt
    team["a"].produce(version=2)
    ann.accept("a")


def test_it_keeps_to_the_works_scopes_and_to_the_teams_files(host, serve, shelve, tmp_path):
    shelve("""
        const tried = (call) => call().catch(error => error.message)
        const write = (path, options) => tried(() => agent(`Write ${path}`, options))
        const secret = await tried(() => readFile('.env'))
        return [await write('a.txt', {writeScopes: ['.']}), await write('other.txt'), secret]
    """)
    (tmp_path / ".env").write_text("TOKEN=hidden")
    serve(writer(TeamModel([by_flow(make=made)])))
    done = host(default_agent=None, **MODEL).start_team("Make it.").wait(PATIENCE)
    _, outside, secret = json.loads(done.team.works[0].receipt.summary)
    assert (done.status, (tmp_path / "other.txt").exists()) == ("completed", False)
    assert "outside what this task may change" in outside
    assert "closed to agents" in secret


@pytest.mark.parametrize("option", ["isolation: 'worktree'", "writeScopes: ['b']"])
def test_a_task_that_would_leave_the_work_fails_the_run(host, shelve, option):
    shelve(f"await agent('x', {{agentType: 'echo', {option}}})")
    team = Team.start(host)
    team.hire().delegate(by_flow())
    detail = reaches(team, "blocked").attempts[0].detail
    assert "no worktree" in detail or "may change only a.txt" in detail


def test_it_spends_from_the_teams_budget(host, serve, shelve):
    shelve(WRITE_EACH)
    files = [f"out/{number}" for number in range(10)]
    server = serve(writer(TeamModel([by_flow(args=["a.txt", *files], make=made, write_scopes=["out"])])))
    runtime = host(default_agent=None, grace_seconds=PATIENCE, **MODEL)
    paused = runtime.start_team("Make it.", max_tokens=30_000).wait(PATIENCE)
    [run] = runs_of(runtime)
    assert (paused.paused_for, run.status) == ("budget", "interrupted")
    assert 15_000 < run.cost.token_usage < paused.cost.token_usage <= 33_005
    done = runtime.resume(paused.run_id, max_tokens=1_000_000).wait(PATIENCE)
    assert (done.status, done.cost.model_requests) == ("completed", len(server.requests))
    assert [run.cost.model_requests for run in runs_of(runtime)] == [22]


def test_the_team_pauses_when_its_run_is_out_of_agents_or_quota(host, serve, shelve):
    shelve("for (const name of args) await agent(`Write ${name}`)")
    answer, refusals = writer(TeamModel([by_flow(args=["a.txt", "b", "c"], make=made)])), []

    def out_of_quota_once(request):
        if request.prompt == "Write c" and not refusals:
            refusals.append(Error(429, code="insufficient_quota"))
            return refusals[0]
        return answer(request)

    server = serve(out_of_quota_once)
    runtime = host(default_agent=None, **MODEL)
    team = runtime.start_team("Make it.", max_agents=2)
    assert team.wait(PATIENCE).next_step.limit == "maxAgents"
    assert runtime.resume(team.id, max_agents=5).wait(PATIENCE).paused_for == "quota"
    done = runtime.resume(team.id).wait(PATIENCE)
    assert (done.status, len(done.team.works[0].attempts)) == ("completed", 1)
    assert sum(request.prompt == "Write a.txt" for request in server.requests) == 2


def test_max_agents_counts_the_leaves_and_the_tasks_of_all_runs_together(host, gate, shelve):
    shelve(EACH)
    gate.open()
    team = Team.start(host, max_agents=5)
    ann = team.hire()
    ann.delegate("leaf")
    team["leaf"].produce()
    ann.delegate(by_flow("a", ["a1", "a2", "a3"]), by_flow("b", ["b1", "b2", "b3"]))
    until(lambda: team.run.snapshot().paused_for)
    ann.end()
    team.lead.end()
    assert (team.run.wait(PATIENCE).next_step.limit, len(gate.entered)) == ("maxAgents", 4)
    team.resumed(max_agents=7)
    for id in "ab":
        reaches(team, "awaiting_verification", id)
    assert sorted(gate.entered) == ["a1", "a2", "a3", "b1", "b2", "b3"]
    team["ann"].delegate("more")
    assert until(lambda: team.work("more").wait).code == "MAX_AGENTS"


def test_the_scripts_budget_shows_what_the_whole_team_has_left(host, serve, shelve):
    shelve("await agent('Write a.txt'); await agent('Write b'); return budget.remaining()")
    team = TeamModel([by_flow(make=made), made("beside")])
    begun, spent = threading.Event(), threading.Event()

    def answer(request):
        reply = team(request)
        if request.prompt.startswith('Your work is "beside"') and not request.responses:
            begun.wait(PATIENCE)
            return Reply(calls=reply.calls, usage=Tokens(500_000, 5))
        if request.prompt.startswith('Your work is "beside"'):
            spent.set()
        return reply

    serve(writer(answer, lambda _: begun.set() or spent.wait(PATIENCE)))
    done = host(default_agent=None, **MODEL).start_team("Make it.", max_tokens=2_000_000).wait(PATIENCE)
    [work] = (each for each in done.team.works if each.work_id == "a")
    assert 2_000_000 - done.cost.token_usage <= int(work.receipt.summary) < 1_500_000


def test_after_a_kill_an_isolated_team_goes_on_task_by_task(serve, shelve, tmp_path):
    make_repository(tmp_path, {"README": "A project."})
    shelve("for (const name of args) await agent(`Write ${name}`); return readFile('a.txt')")
    midway = threading.Event()

    def hang_once(request):
        if request.prompt == "Write b.txt" and not midway.is_set():
            midway.set()
            request.disconnected.wait(PATIENCE)

    plan = by_flow(args=["a.txt", "b.txt"], make=made, write_scopes=["b.txt"])
    server = serve(writer(TeamModel([plan]), hang_once))
    flags = ["--model", MODEL["model"], "--permissions", "write", "--allow", "test *", "--isolated"]
    first = start(tmp_path, "team", "run", "Make it.", *flags)
    assert midway.wait(PATIENCE)
    first.kill()
    collect(first)
    done = callboard(tmp_path, "resume", "last", "--json").json
    assert (done["status"], done["team"]["works"][0]["receipt"]["summary"]) == ("completed", "Made.")
    assert sum(request.prompt == "Write a.txt" for request in server.requests) == 2
    assert (len(Reader(tmp_path / ".callboard").runs()), (tmp_path / "a.txt").exists()) == (2, False)
    assert callboard(tmp_path, "merge", "last").status == 0
    assert {"a.txt", "b.txt"} <= set(git(tmp_path, "status", "--short").split())
