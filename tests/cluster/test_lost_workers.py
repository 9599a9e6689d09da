"""Where runs and teams put their children, and how those go on when a worker or the cluster is lost."""

import threading

import pytest

from callboard.actors.core import placement
from callboard.protocol.errors import BadInput
from support.agents import PATIENCE
from support.model_server import MODELS, Call
from support.runs import assert_edges_pair_up, data_of, dialect, wait_for_event
from support.team_model import TeamModel, deliverable, who
from support.workers import until
from support.workspaces import commit, git


@pytest.fixture
def on_cluster(host, tmp_path):
    commit(tmp_path, {"a.txt": "a\n", ".gitignore": ".callboard\n"})
    return lambda **settings: host(
        **{"ray": "test", "model": MODELS["openai"], "default_agent": None} | settings
    )


class HoldsOnce:
    """Holds the first request that `when` picks, until its worker hangs up."""

    def __init__(self, script, when):
        self._script, self._when, self.held = script, when, threading.Event()

    def __call__(self, request):
        if self._when(request) and not self.held.is_set():
            self.held.set()
            request.disconnected.wait(PATIENCE)
        return self._script(request)


def reads_then_answers(request):
    return request.last_user if request.responses else Call("read", {"path": "a.txt"})


def test_each_start_says_where_the_child_runs_or_why_it_stays(workers, serve, on_cluster):
    serve(lambda request: "ok")
    workers(2)
    source = """return parallel(
        [{readOnly: true}, {isolation: 'worktree'}, {}, {worktree: 'w'}, {agentType: 'echo'}]
        .map((options, i) => () => agent('t' + i, options)))"""
    runtime = on_cluster(permissions="write", capacity={"host_slots": 1})
    done = (run := runtime.start(source=dialect(source))).wait(PATIENCE)
    starts = sorted(data_of(run, "agent-started"), key=lambda each: each["taskId"])
    assert [each.get("stays") for each in starts] == [
        None,
        None,
        "live-checkout",
        "shared-worktree",
        "function",
    ]
    assert ["node" in each for each in starts] == [True, True, False, False, False]
    assert done.result == ["ok"] * 4 + ["t4"]
    assert any("capacity.host_slots" in each["message"] for each in data_of(run, "workflow-warning"))


def test_a_killed_workers_task_goes_on_with_its_conversation_and_messages(workers, serve, on_cluster):
    server, net = serve(model := HoldsOnce(reads_then_answers, lambda each: each.responses)), workers(2)
    run = on_cluster(max_tokens=10**6).start(source=dialect("return agent('Read.')"))
    assert model.held.wait(PATIENCE)
    assert run.send("task-1", "Say this.")
    net.kill((first := wait_for_event(run, "agent-started").data)["worker"])
    done = run.wait(PATIENCE)
    assert (done.result, done.cost.unreported.requests) == ("Say this.", 1)
    assert [each.responses for each in server.requests] == [0, 1, 1]
    [lost], [again] = data_of(run, "agent-lost"), data_of(run, "agent-continued")
    assert (lost["node"], again["childId"]) == (first["node"], first["childId"])
    assert again["worker"] != first["worker"]
    assert_edges_pair_up(run.events())


@pytest.mark.parametrize("answered", ["before the loss is noticed", "after it"])
def test_an_open_approval_is_asked_once_and_used_once(answered, workers, serve, on_cluster, tmp_path):
    serve(lambda request: "ok" if request.responses else Call("shell", {"command": "echo ran >> log"}))
    net, runtime = workers(2, shares_disk=True), on_cluster(attended=True)
    run = runtime.start(source=dialect("return agent('Run it.')"))
    question = wait_for_event(run, "question-asked").data["questionId"]
    net.cut(worker := wait_for_event(run, "agent-started").data["worker"])
    if answered != "after it":
        runtime.answer(question, True)
    net.kill(worker)
    net.heal(worker)
    if answered == "after it":
        wait_for_event(run, "agent-lost")
        runtime.answer(question, True)
    assert run.wait(PATIENCE).result == "ok"
    assert ((tmp_path / "log").read_text(), len(data_of(run, "question-asked"))) == ("ran\n", 1)


def test_a_task_that_kills_its_workers_fails_and_the_run_goes_on(
    workers, serve, on_cluster, monkeypatch, tmp_path
):
    monkeypatch.setattr(placement, "MOST_LOSSES", 2)

    def answer(request):
        if "Poison." in request.prompt:
            net.kill(until(lambda: next((e.info.id for e in net.cluster.status if e.children), None)))
            request.disconnected.wait(PATIENCE)
        return "ok"

    server, net = serve(answer), workers(2, shares_disk=True)
    source = "return [await agent('Poison.', {isolation: 'worktree'}), await agent('Next.')]"
    run = on_cluster(permissions="write").start(source=dialect(source))
    assert (run.wait(PATIENCE).result, len(server.requests)) == ([None, "ok"], 3)
    assert "lost its worker 2 times" in data_of(run, "agent-completed")[0]["error"]
    assert len(git(tmp_path, "worktree", "list").splitlines()) == 1


def test_with_the_cluster_gone_a_run_pauses_and_resumes_without_it(workers, serve, on_cluster):
    server, net = serve(model := HoldsOnce(reads_then_answers, lambda each: each.responses)), workers(1)
    run = (runtime := on_cluster()).start(source=dialect("return agent('Read.')"))
    assert model.held.wait(PATIENCE)
    net.lose_cluster("the head does not answer")
    paused = run.wait(PATIENCE)
    assert (paused.status, paused.paused_for) == ("paused", "cluster")
    assert "the head does not answer" in paused.wait_reason
    runtime.close()
    resumed = on_cluster(ray=None).resume(run.id)
    assert resumed.wait(PATIENCE).result == "Read."
    assert [each.responses for each in server.requests] == [0, 1, 1]
    assert "node" not in data_of(resumed, "agent-continued")[0]
    assert_edges_pair_up(resumed.events())


@pytest.mark.parametrize("victim", ["lead", "work:a"])
def test_a_team_outlasts_the_loss_of_a_worker(victim, workers, serve, on_cluster):
    model = HoldsOnce(TeamModel([deliverable("a")]), lambda each: who(each) == victim and each.responses)
    serve(model)
    net = workers(2, shares_disk=True)
    team = on_cluster(permissions="write", allow=["test *"]).start_team("Make a file.")
    assert model.held.wait(PATIENCE)
    name = victim.removeprefix("work:")
    start = next(
        each.data for each in team.events() if each.type == "agent-started" and each.data["name"] == name
    )
    for worker in net.ids:
        net.kill(worker)
    done = team.wait(PATIENCE)
    assert (done.status, done.team.counts, len(done.team.works[0].attempts)) == (
        "completed",
        {"accepted": 1},
        1,
    )
    assert start["taskId"] in [each["taskId"] for each in data_of(team, "agent-lost")]
    assert_edges_pair_up(team.events())


def test_a_team_pauses_with_its_cluster_gone_and_resumes_when_it_is_back(workers, serve, on_cluster):
    model = HoldsOnce(TeamModel([deliverable("a")]), lambda each: who(each) == "work:a" and each.responses)
    serve(model)
    net, runtime = workers(1, shares_disk=True), on_cluster(permissions="write", allow=["test *"])
    team = runtime.start_team("Make a file.")
    assert model.held.wait(PATIENCE)
    net.lose_cluster()
    assert team.wait(PATIENCE).paused_for == "cluster"
    assert runtime.resume(team.id).wait(PATIENCE).paused_for == "cluster"
    back = net.add()
    done = (resumed := runtime.resume(team.id)).wait(PATIENCE)
    assert (done.status, len(done.team.works[0].attempts)) == ("completed", 1)
    assert data_of(resumed, "agent-continued")[-1]["worker"] == back
    assert_edges_pair_up(resumed.events())


def test_a_cluster_that_cannot_be_joined_gives_its_error_and_no_other(on_cluster, caplog):
    with pytest.raises(BadInput, match="HOST:PORT"):
        on_cluster(ray="no address")
    assert not caplog.text
