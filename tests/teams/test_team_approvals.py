"""A team's tool approvals outlast its host, as a run's do."""

import queue
import sys

import pytest

from support.agents import PATIENCE
from support.command import start
from support.model_server import MODELS, Call
from support.runs import data_of, wait_for_event
from support.team_model import TeamModel, deliverable, who

TERMS = {"default_agent": None, "model": MODELS["openai"], "permissions": "write", "allow": ["test *"]}


class Asking(TeamModel):
    """The leaf runs a command beyond the team's permissions, and never repeats it."""

    def __call__(self, request):
        if who(request) == "work:a" and not request.tool_results:
            return Call("shell", {"command": "echo ran >> a.txt"})
        return super().__call__(request)


def interrupted_while_asking(host, serve):
    server = serve(Asking([deliverable("a")]))
    with host(**TERMS, attended=True) as runtime:
        team = runtime.start_team("Make it.")
        wait_for_event(team, "question-asked")
        [question] = runtime.questions()
    return server, team.id, question


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("answered", ["before the resume", "after the resume"])
def test_a_tool_approval_outlasts_a_restart(host, serve, answered, approved):
    server, id, question = interrupted_while_asking(host, serve)
    runtime = host(**TERMS)
    if answered == "before the resume":
        runtime.answer(question.id, approved)
    team = runtime.resume(id)
    if answered == "after the resume":
        assert runtime.questions() == [question]
        runtime.answer(question.id, approved)
    assert team.wait(PATIENCE).team.counts == {"accepted": 1}
    assert (len(data_of(team, "question-asked")), data_of(team, "question-withdrawn")) == (1, [])
    heard = [each for each in server.requests if who(each) == "work:a"][-1].tool_results
    assert ("exited with code 0" if approved else "turned down") in heard[0]


def test_a_kept_approval_is_withdrawn_with_its_work(host, serve):
    _, id, question = interrupted_while_asking(host, serve)
    runtime = host(**TERMS)
    team = runtime.resume(id)
    team.stop_member("maker")
    wait_for_event(team, "question-withdrawn")
    assert question not in runtime.questions()


_DIES_WHILE_ASKING = """
import os, signal
from callboard import Runtime
runtime = Runtime(workspace=".", approver=lambda _: os.kill(os.getpid(), signal.SIGKILL), **{terms!r})
runtime.start_team("Make it.").wait()
"""


def test_a_tool_approval_outlasts_a_kill(host, serve, tmp_path):
    server = serve(Asking([deliverable("a")]))
    with start(tmp_path, command=[sys.executable, "-c", _DIES_WHILE_ASKING.format(terms=TERMS)]) as first:
        assert first.wait(PATIENCE) == -9
    runtime = host(**TERMS)
    [question] = runtime.questions()
    team = runtime.resume(question.run_id)
    runtime.answer(question.id, True)
    assert team.wait(PATIENCE).team.counts == {"accepted": 1}
    assert (len(data_of(team, "question-asked")), data_of(team, "question-withdrawn")) == (1, [])
    heard = [each for each in server.requests if who(each) == "work:a"][-1].tool_results
    assert "exited with code 0" in heard[0]


def test_a_members_kept_approval_is_withdrawn_when_it_is_stopped(host, serve):
    model = TeamModel([])
    serve(lambda request: Call("shell", {"command": "echo"}) if who(request) == "maker" else model(request))
    with host(**TERMS, attended=True) as runtime:
        team = runtime.start_team("Make it.")
        wait_for_event(team, "question-asked")
        team.pause_member("maker")
    runtime = host(**TERMS)
    team = runtime.resume(team.id)
    assert len(runtime.questions()) == 1
    team.stop_member("maker")
    assert runtime.questions() == []


def test_a_stopped_turn_drops_its_waiting_call(host, serve, tmp_path):
    model, heard = TeamModel([]), queue.Queue()

    def script(request):
        if who(request) != "maker":
            return model(request)
        if not request.tool_results:
            return Call("shell", {"command": "echo > ran"})
        heard.put(request.tool_results[0])
        return "Done."

    serve(script)
    team = host(**TERMS, attended=True).start_team("Make it.")
    wait_for_event(team, "question-asked")
    team.stop_member("maker")
    wait_for_event(team, "question-withdrawn")
    team.resume_member("maker")
    team.instruct("Go on.", to="maker")
    assert "was not run" in heard.get(timeout=PATIENCE)
    assert (len(data_of(team, "question-asked")), (tmp_path / "ran").exists()) == (1, False)


def test_a_teams_own_check_goes_on_waiting(host, serve):
    serve(TeamModel([deliverable("a")]))
    terms = TERMS | {"allow": []}
    with host(**terms, attended=True) as runtime:
        team = runtime.start_team("Make it.")
        wait_for_event(team, "question-asked")
        [question] = runtime.questions()
    runtime = host(**terms, approver=lambda _: True)
    runtime.answer(question.id, True)
    team = runtime.resume(team.id)
    assert team.wait(PATIENCE).team.counts == {"accepted": 1}
    assert (len(data_of(team, "question-asked")), len(data_of(team, "check-ran"))) == (1, 1)
