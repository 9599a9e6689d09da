"""The workbench's POST routes, and the timeline and overview of runs that are under way."""

import sys

import pytest
from test_web_reads import client_of, code_of

from callboard import Workbench, connect
from callboard.host.api.client import Client
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import Reply
from support.runs import dialect, fan_out, finish, wait_for_event
from support.team_model import TeamModel, deliverable, who
from support.teams import Team, until


def save(folder, source):
    (folder / ".claude/workflows").mkdir(parents=True, exist_ok=True)
    (folder / ".claude/workflows/test.js").write_text(source)


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def bars(client, run_id):
    rows = client.get(f"/runs/{run_id}/tasks").json()["items"]
    for spans in (row["spans"] for row in rows):
        times = [time for span in spans for time in (span["start"], span["end"]) if time]
        assert times == sorted(times)
    return [(row["status"], *(span["kind"] for span in row["spans"])) for row in rows]


@pytest.mark.parametrize("connected", [False, True])
def test_a_run_is_started_paused_resumed_and_stopped(runtime, gate, tmp_path, connected):
    save(tmp_path, fan_out(3))
    client = client_of(Workbench(connect(runtime.root) if connected else runtime, workspace=tmp_path))
    id = post(client, "/runs", name="test", key="once")["runId"]
    assert post(client, "/runs", name="test", key="once")["runId"] == id
    gate.wait_for(3)
    assert client.get("/state").json()["capacity"]["used"] == 3
    assert post(client, f"/runs/{id}/tasks/task-1/send", text="Hurry.") == {"ok": True}
    assert "Hurry." in client.get(f"/runs/{id}/tasks/task-1").text
    post(client, f"/runs/{id}/pause")
    assert client.get(f"/runs/{id}").json()["run"]["status"] == "paused"
    assert code_of(client.post(f"/runs/{id}/pause")) == (409, "NOT_APPLICABLE")
    assert post(client, f"/runs/{id}/resume")["runId"] == id
    post(client, f"/runs/{id}/stop")
    assert bars(client, id) == [("stopped", "queued", "running")] * 3
    assert code_of(client.post(f"/runs/{id}/stop")) == (409, "NOT_APPLICABLE")
    save(tmp_path, dialect("return 'edited'"))
    assert code_of(client.post(f"/runs/{id}/resume")) == (400, "SCRIPT_CHANGED")
    linked = post(client, f"/runs/{id}/resume", script="edited")["runId"]
    assert runtime.get(linked).wait(PATIENCE).result == "edited"
    assert client.get(f"/runs/{id}").json()["successor"] == linked
    runtime.close()
    assert (client.get("/health").status_code, client.get("/state").json()["capacity"]) == (503, None)
    assert client.post("/runs", json={"name": "test"}).status_code == 503


def test_a_question_is_answered_once(runtime):
    client = client_of(Workbench(runtime))
    run = runtime.start(source=dialect("return ask('How many?', {schema: {type: 'integer'}})"))
    wait_for_event(run, "question-asked")
    at = f"/questions/{client.get('/state').json()['questions'][0]['id']}/answer"
    assert code_of(client.post(at, json={"value": "many"})) == (400, "BAD_ANSWER")
    assert post(client, at, value="7", typed=True) == {"runId": run.id}
    assert run.wait(PATIENCE).result == 7
    assert code_of(client.post(at, json={"value": 8})) == (404, "UNKNOWN_QUESTION")


def test_a_team_is_started_and_steered(host, serve):
    team = TeamModel([deliverable("a")])

    def script(request):
        if who(request) == "lead" and request.responses:
            return Reply("Noted.")
        if who(request) != "work:a":
            return team(request)
        request.disconnected.wait(PATIENCE)
        return Reply("Late.")

    model = serve(script)
    client = client_of(Workbench(host(default_agent=None, model="openai-chat:scripted")))
    id = post(client, "/teams", goal="Make it.", permissions="write", allow=["test *"])["runId"]
    at = f"/teams/{id}"

    def heard(name, text):
        model.wait_until(lambda: any(who(r) == name and text in str(r.user_texts) for r in model.requests))

    heard("work:a", "")
    post(client, f"{at}/instruct", text="Be brief.")
    heard("lead", "Be brief.")
    for action, paused in ("pause", True), ("resume", False):
        post(client, f"{at}/member", member="maker", action=action)
        assert client.get(f"{at}/members/maker").json()["member"]["paused"] is paused
    post(client, f"{at}/interrupt", scope="turn", workId="a")
    assert client.get(f"{at}/works/a").json()["wait"]["code"] == "ATTEMPT_WAITING"
    # With nothing left to do, the team pauses itself, and an order then waits for `resume`.
    until(lambda: client.get(f"/runs/{id}").json()["run"].get("pausedFor") == "stalled")
    post(client, f"{at}/continue", workId="a", text="Once more.")
    post(client, f"/runs/{id}/resume")
    heard("work:a", "Once more.")
    for route, body in [
        ("instruct", {"text": "Hello.", "to": "nobody"}),
        ("member", {"member": "nobody", "action": "stop"}),
        ("continue", {"workId": "nothing", "text": "Go."}),
        ("interrupt", {"scope": "work", "workId": "nothing"}),
    ]:
        status, code = code_of(client.post(f"{at}/{route}", json=body))
        assert status == 404, code
    assert code_of(client.post(f"{at}/interrupt", json={"scope": "work"})) == (400, "SCHEMA_VIOLATION")
    post(client, f"{at}/interrupt", scope="work", workId="a")
    until(lambda: client.get(at).json()["counts"] == {"cancelled": 1})
    post(client, f"/runs/{id}/stop")
    assert client.get(f"/runs/{id}").json()["run"]["status"] == "stopped"


def test_bad_bodies_are_refused_on_every_control(runtime):
    app = Workbench(runtime)
    client, id = client_of(app), finish(runtime, fan_out(1, "echo")).run_id
    bodies = {
        b'{"colour": 1}': (400, "BAD_FIELD"),
        b"[]": (400, "BAD_FIELD"),
        b"{": (400, "BAD_JSON"),
        b"\xff": (400, "NOT_UTF8"),
        b" " * (2**20 + 1): (413, "BODY_TOO_LARGE"),
    }
    for route in [route for route in app.routes if "POST" in route.methods]:
        path = route.path_format.format(run=id, task="task-1", id="q-1")
        assert client.get(path).status_code == 405, path
        assert {body: code_of(client.post(path, content=body)) for body in bodies} == bodies
        assert client.post(path, content=b"[" * 100_000).status_code == 400
    assert "`maxCost`" in client.post("/runs", json={"name": "x", "maxCost": -1}).text
    assert "`goal`: Expected text that is not blank" in client.post("/teams", json={"goal": " "}).text
    for odd in ('"\\u0000"', '"\\ud800"', f'"{"x" * 5000}"', '"~nobody-at-all/x"', '"."'):
        for path, body in [
            ("/runs", '{"name": %s}'),
            ("/teams", '{"goal": "Go.", "model": %s}'),
            (f"/teams/{id}/instruct", '{"text": %s}'),
            (f"/runs/{id}/tasks/task-1/send", '{"text": %s}'),
        ]:
            assert client.post(path, content=body % odd).status_code < 500, (path, odd[:20])


def test_pages_cross_from_started_to_queued_tasks(runtime, gate):
    client, run = client_of(Workbench(runtime)), runtime.start(source=fan_out(50))
    gate.wait_until(lambda: len(gate.entered) == 35)

    def page(**parameters):
        return client.get(f"/runs/{run.id}/tasks", params=parameters).json()

    until(lambda: page()["total"] == 50)
    assert bars(client, run.id) == [("running", "queued", "running")] * 35 + [("waiting", "queued")] * 15
    rows = [row for number in range(1, 6) for row in page(page=number, page_size=12)["items"]]
    assert [row["taskId"] for row in rows] == [f"task-{n}" for n in range(1, 51)]
    assert "slot" in rows[-1]["note"]
    assert [page(status=each)["total"] for each in ("running", "waiting", "failed")] == [35, 15, 0]
    assert (page(q="T4")["total"], page(phase="none")["total"], page(page=2**31)["items"]) == (11, 0, [])


def test_failed_and_replayed_bars(runtime):
    client = client_of(Workbench(runtime))
    first = finish(runtime, dialect("await agent('a'); await agent('b', {agentType: 'fail'})"))
    assert bars(client, first.run_id) == [("completed", "queued", "running"), ("failed", "queued", "running")]
    assert "no luck" in client.get(f"/runs/{first.run_id}/tasks/2").json()["task"]["note"]
    again = runtime.resume(first.run_id)
    again.wait(PATIENCE)
    assert bars(client, again.id) == [("replayed",), ("failed", "queued", "running")]
    assert client.get(f"/runs/{again.id}/tasks/1").json()["replayedFrom"] == first.run_id


def test_a_bar_waits_after_a_kill_and_runs_again(host, tmp_path):
    (tmp_path / "one.js").write_text(dialect("return agent('a')"))
    program = (
        "import os, callboard;"
        "callboard.Runtime(agents={'echo': lambda _: os.kill(os.getpid(), 9)}, default_agent='echo')"
        ".start('one.js').wait()"
    )
    assert callboard(tmp_path, "-c", program, command=[sys.executable]).status == -9
    client = client_of(Workbench(Client(tmp_path / ".callboard"), workspace=tmp_path))
    assert bars(client, "last") == [("waiting", "queued", "running", "waiting")]
    runtime = host()
    runtime.resume_interrupted()
    assert runtime.get("last").wait(PATIENCE).result == "a"
    assert bars(client, "last") == [("completed", "queued", "running", "waiting", "running")]


def test_the_state_stays_small(runtime):
    client = client_of(Workbench(runtime))
    assert finish(runtime, fan_out(900, "echo")).status == "completed"
    assert len(client.get("/state").content) < 5000
    long = "界" * 2000
    for _ in range(3):
        runtime.start_team(long, model="rehearsal").wait(PATIENCE)
    body = "const t = args; phase(t); await parallel([() => ask(t), ...[1, 2, 3].map(n => () =>"
    body += " agent(t + n, {agentType: 'gate', label: t}))])"
    for _ in range(22):
        run = runtime.start(source=f"export const meta = {{name: '{long[:60]}'}}\n{body}", args=long)
        runtime.name_run(run.id, long[:200])
    until(lambda: len(runtime.questions()) == 22 and runtime.capacity().used == 35)
    response = client_of(Workbench(runtime)).get("/state")
    state = response.json()
    assert len(response.content) < 50_000
    assert (state["openQuestions"], len(state["capacity"]["holders"]) >= 35) == (22, True)
    assert min(len(state[name]) for name in ("runs", "questions", "teams", "members")) > 0


def test_a_message_to_a_paused_team_says_when_it_is_read(host):
    team = Team.start(host)
    team.run.pause()
    sent = post(client_of(Workbench(team.runtime)), f"/teams/{team.run.id}/instruct", text="Go on.")
    assert sent["warnings"] == ["The team is paused: resume it to have this read."]
