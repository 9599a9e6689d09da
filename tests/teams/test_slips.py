"""A model's slips are refused early, and cost neither produced work nor a wait for nothing."""

import json
import re
from collections import Counter

import pytest

from support.agents import PATIENCE
from support.model_server import MODELS, Call, Reply
from support.team_model import deliverable, latest, who

TERMS = {"default_agent": None, "model": MODELS["openai"], "permissions": "write", "allow": ["test *"]}
TIDY = {"lead": 3, "maker": 6, "work:a": 4}
"""The requests of a team that makes no slip."""


def checking(command, *argv):
    return [{"check_id": "c", "command": command, "argv": argv, "acceptance_indexes": [0]}]


class SloppyModel:
    """Makes one slip, and otherwise does what results, hints and messages tell it."""

    def __init__(self, slip=None):
        self.slip = slip

    def __call__(self, request):
        news, results = latest(request)
        role = {"lead": self._lead, "maker": self._member, "work:a": self._leaf}[who(request)]
        calls = role(request, news, results)
        return Reply(calls=calls) if calls else Reply("That is done.")

    def _lead(self, request, news, results):
        if not request.responses:
            mission = {"member": "maker", "mission_id": "make", "title": "Make it", "goal": "All of it."}
            member = {"name": "maker", "description": "Makes it."}
            return [Call("team_member_create", member), Call("team_mission_assign", mission)]
        if "has no work left" in news:
            return [Call("team_finish", {"summary": "Verified."})]
        if stall := re.search(r"anything to read\. (.*)", news):
            return [Call("team_message", {"target": "maker", "text": stall[1]})]
        return []

    def _leaf(self, request, news, results):
        steps = [
            Call("grep", {"pattern": "Made"}),
            Call("write", {"path": "a.txt", "content": "Made."}),
            Call("shell", {"command": "test -s a.txt"}),
            Call("team_work_report", {"outcome": "produced", "artifacts": [{"path": "a.txt"}]}),
        ]
        first = "Earlier attempts" not in request.prompt
        if request.responses >= 3 and first and self.slip in ("prose", "only prose"):
            return steps[3:] if self.slip == "prose" and "without a report" in news else []
        return [steps[request.responses]]

    def _member(self, request, news, results):
        revision = int(re.findall(r"Mission make of maker: revision (\d+)|$", news)[0] or 0)
        authorise = Call("team_dispatch_authorize", {"plan_revision": revision, "work_ids": ["a"]})
        if "Your mission" in news:
            return [self._plan(0)]
        if not results:
            if re.search(r"to authorise it|Authorise 'a'", news):
                return [authorise]
            return [self._check()] if "is produced" in news else []
        [(tool, given, text)] = results
        match tool, (result := json.loads(text)).get("code"):
            case "team_plan_submit", None if revision == 2:
                return [self._check()]
            case "team_plan_submit", None:
                return [] if self.slip == "no authorisation" else [authorise]
            case ("team_plan_submit", _) | ("team_exec_check", "PERMISSION_DENIED" | "CHECK_FAILED"):
                return [self._plan(revision, deliverable("a"))]
            case "team_exec_check", "SCHEMA_VIOLATION":
                return [Call(tool, given | {"command": "test", "argv": ["-s", "a.txt"]})]
            case "team_exec_check", None:
                outcome = {"wrong value": "approved", "wrong case": "Accepted"}.get(self.slip, "accepted")
                verdict = {"work_id": "a", "outcome": outcome, "run_ids": [result["run_id"]]}
                return [Call("team_work_verify", verdict)]
            case "team_work_verify", "SCHEMA_VIOLATION":
                return [Call(tool, given | {"outcome": "accepted"})]
            case _:
                return []

    def _first_checks(self):
        return {
            "forbidden check": checking("python", "-m", "pytest"),
            "wrong check": checking("test", "-s", "b.txt"),
            "command line": checking("test -s a.txt"),
        }.get(self.slip, deliverable("a")["checks"])

    def _plan(self, revision, work=None):
        work = work or deliverable("a", checks=self._first_checks())
        plan = {"mission_id": "make", "expected_plan_revision": revision, "deliverables": [work]}
        self._checks = work["checks"]
        return Call("team_plan_submit", plan)

    def _check(self):
        names = ("check_id",) if self.slip == "check id" else ("command", "argv")
        return Call("team_exec_check", {"work_id": "a"} | {name: self._checks[0][name] for name in names})


@pytest.mark.parametrize(
    ("slip", "extra"),
    [
        (None, {}),
        ("forbidden check", {"maker": 1}),
        ("wrong check", {"maker": 2}),
        ("command line", {}),
        ("prose", {"work:a": 1}),
        ("check id", {}),
        ("wrong value", {"maker": 1}),
        ("wrong case", {}),
        ("no authorisation", {"maker": 1}),
    ],
)
def test_a_slip_costs_no_more_requests_than_its_correction(host, serve, slip, extra):
    server = serve(SloppyModel(slip))
    done = host(**TERMS).start_team("Make it.").wait(PATIENCE)
    assert (done.status, [each.state for each in done.team.works[0].attempts]) == ("completed", ["produced"])
    # The lead may finish before the member has ended its last turn.
    made = Counter(
        who(each) for each in server.requests if '"state":"accepted"' not in str(each.tool_results)
    )
    assert made == Counter(TIDY) + Counter(extra) - Counter(["maker"])


def test_a_leaf_is_reminded_only_once(host, serve):
    server = serve(SloppyModel("only prose"))
    done = host(**TERMS).start_team("Make it.").wait(PATIENCE)
    assert [each.code for each in done.team.works[0].attempts] == ["NO_RECEIPT", None]
    assert (
        sum("without a report" in latest(each)[0] for each in server.requests if who(each) == "work:a") == 1
    )


def test_a_member_that_ignores_its_reminder_is_left_to_the_lead(host, serve):
    model = SloppyModel()
    server = serve(lambda request: "I will plan." if who(request) == "maker" else model(request))
    done = host(**TERMS).start_team("Make it.").wait(PATIENCE)
    heard = [latest(each)[0] for each in server.requests if who(each) == "maker"]
    assert done.paused_for == "stalled"
    assert ["Plan the mission 'make'" in each for each in heard] == [False, True, False]
