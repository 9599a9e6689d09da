"""A lead's and a member's requests are small, and still lead a model to every tool."""

import json
import re

import pytest

from callboard.actors.teams.tools.registry import tools_for
from support.agents import PATIENCE
from support.model_server import MODELS, Call, Reply
from support.team_model import TeamModel, deliverable, latest, who

RELEASED_BYTES = {"lead": 14_228, "maker": 17_300}
"""Each role's first request in the first release, as `size` counts it."""


@pytest.fixture
def play(host, serve):
    """Run a team to its end, and give its requests."""

    def play(model, **options):
        server = serve(model)
        runtime = host(default_agent=None, model=MODELS["openai"], permissions="write", allow=["test *"])
        done = runtime.start_team("Make it.", **options).wait(PATIENCE)
        assert (done.status, done.team.counts) == ("completed", {"accepted": 1})
        return server.requests

    return play


def size(request):
    body = json.dumps(request.body, separators=(",", ":"), ensure_ascii=False)
    return len(re.sub(r"The workspace is \S+", "The workspace is /tmp/tmp12345678.", body).encode())


def schemas(request):
    return {each["function"]["name"]: each["function"] for each in request.body["tools"]}


def named(request):
    return set(re.findall(r"(\w+)\(", schemas(request)["find_tools"]["description"]))


def use(name, **arguments):
    return Call("use_tool", {"name": name, "arguments": arguments})


def test_requests_are_half_the_released_size_and_name_every_tool(play):
    requests = play(TeamModel([deliverable("a")]), checks=[["test", "-s", "a.txt"]])
    for name, role in (("lead", "lead"), ("maker", "member")):
        first, *later = (each for each in requests if who(each) == name)
        assert size(first) <= RELEASED_BYTES[name] / 2
        assert all(each.body["tools"] == first.body["tools"] for each in later)
        its = {tool.name for tool in tools_for(role) if tool.offered}
        reached = named(first) | set(first.tools)
        assert its == {each for each in reached if each.startswith("team_")}
        assert set(re.findall(r"team_\w+", first.system)) <= reached
        may_write = role == "member"
        assert ("change files" in first.system, "write" in reached) == (may_write, may_write)
        assert ("Change no files" in first.system) != may_write
        assert "`test *`" in first.system
        # A server that enforces schemas would otherwise let no argument through.
        assert schemas(first)["use_tool"]["parameters"]["properties"]["arguments"]["additionalProperties"]


def test_a_model_that_can_call_only_what_its_request_declares_does_its_own_work(play):
    work, team = deliverable("a", execution="self"), TeamModel([])
    plan = {"mission_id": "make", "expected_plan_revision": 0, "deliverables": [work]}
    steps = [
        [Call("team_plan_submit", plan), Call("find_tools", {"query": "team_exec_check"})],
        [use("write", path="a.txt", content="Made."), use("shell", command="rm a.txt")],
        [use("team_work_report", work_id="a", outcome="produced", artifacts=[{"path": "a.txt"}])],
        [
            use("team_exec_check", work_id="a", command="rm", argv=["a.txt"]),
            use("team_finish", summary="No."),
        ],
        [Call("team_exec_check", {"work_id": "a", "check_id": "c"})],
        [Call("team_work_verify", {"work_id": "a", "outcome": "accepted", "run_ids": ["check-1"]})],
        [Call("use_tool", {"name": "team_interrupt", "arguments": '{"scope": "turn"}'})],
    ]

    def model(request):
        if who(request) == "lead":
            return team(request)
        calls = steps[request.responses]  # The last step ends the turn, so no request follows it.
        for call in calls:
            assert set(call.arguments) <= set(schemas(request)[call.name]["parameters"]["properties"])
        return Reply(calls=calls)

    last = [each for each in play(model) if who(each) == "maker"][-1]
    _, found, _, shell, _, check, finish, *_ = last.tool_results
    assert {"cwd", "scope"} <= set(json.loads(found)["schema"]["properties"])
    assert "needs the 'shell' permission" in shell
    assert (json.loads(check)["ok"], json.loads(finish)["code"]) == (False, "TEAM_LEAD_REQUIRED")


def test_a_tool_on_demand_can_still_be_called_by_its_own_name(play):
    team = TeamModel([deliverable("a")])

    def model(request):
        reply = team(request)
        if who(request) == "lead" and not request.responses:
            more = [Call("team_define", {"goal": "Anew."}), Call("write", {"path": "b", "content": ""})]
            return Reply(calls=[*more, *reply.calls])
        return reply

    second = [each for each in play(model) if who(each) == "lead"][1]
    defined, written, *_ = (text for _, _, text in latest(second)[1])
    assert json.loads(defined)["goal"] == "Anew."
    assert written == "Wrote 0 bytes to b."
