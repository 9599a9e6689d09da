"""The team's tools as a model meets them."""

import json
import re

from support.model_server import MODELS
from support.teams import Team, deliverable, until


def test_each_role_is_offered_only_its_own_tools(host, serve):
    server = serve(lambda request: "Nothing to do.")
    first = Team.start(host)
    first.run.stop()
    offered = {}
    for role in ("lead", "member", "leaf"):
        team = first.another(**{role: MODELS["openai"]})
        seen = len(server.requests)
        if role == "member":
            team.lead.member_create(name="ann", description="Files")
            team.lead.mission_assign(member="ann", title="T", goal="G")
        elif role == "leaf":
            team.hire().delegate("a")
        request = until(lambda seen=seen: server.requests[seen:])[0]
        on_demand = re.findall(r"(\w+)\(", str(request.body["tools"]))
        names = (*request.tools, *on_demand)
        offered[role] = {name.removeprefix("team_") for name in names if name.startswith("team_")}
        team.run.stop()
    assert offered["leaf"] == {"work_report", "ask_owner", "snapshot"}
    leads = {"define", "member_create", "member_stop", "mission_assign", "mission_cancel", "finish"}
    assert offered["lead"] - offered["member"] == leads
    owners = {"plan_submit", "dispatch_authorize", "plan_cancel", "work_continue", "work_report"}
    assert offered["member"] - offered["lead"] == owners


def test_arguments_are_taken_as_models_send_them(host):
    team = Team.start(host)
    ann = team.hire(budget='{"max_attempts": "9"}', acceptance="One thing")
    work = deliverable("a", outputs="a.txt", brief=None, priority="2", colour="red")
    result = ann.plan_submit(mission_id="ann", expected_plan_revision="0", deliverables=json.dumps([work]))
    assert result["dropped"] == ["deliverables[0].colour"]
    assert "colour" in result["warnings"][0]
    ann.dispatch_authorize(plan_revision=1.0, work_ids="a")
    team["a"].work_report(outcome="produced", artifacts=["a.txt"], work_id="", code="", unresolved="")
    assert [(each.path, each.version) for each in team.work("a").receipt.artifacts] == [("a.txt", 1)]
    ann.plan(deliverable("b", work_id=7, part_of=""))
    assert team.work("7").plan.part_of is None
    refusal = ann.refused("SCHEMA_VIOLATION", "work_verify", workId="a", outcome="accepted")
    assert "work_id" in refusal["hint"]


def test_a_long_result_reaches_its_owner_as_a_preview(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce(summary=(summary := "0123456789" * 900))
    preview = ann.news()[-1]["text"]
    assert len(preview) < 1000
    assert "team_context_query(work_id='a') gives 4,000 of its 9,000 characters" in preview
    assert len(ann.context_query(work_id="a")["summary"]) == 4000
    text, cursor = "", 0
    while cursor is not None:
        page = ann.context_query(work_id="a", cursor=cursor)
        text, cursor = text + page["summary"], page["next_cursor"]
    assert text == summary


def test_a_preview_promises_only_what_the_query_has(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a", "b")
    team["a"].work_report(outcome="failed", summary="x" * 700, unresolved=["The rest."])
    assert "gives all 700 characters]\nUnresolved: The rest." in ann.news()[-1]["text"]
    team["b"].end(RuntimeError("y" * 700))
    told = until(lambda: [each["text"] for each in ann.news() if each["subject"] == "b"])[0]
    assert "yyy" in told
    assert "team_context_query" not in told


def test_the_compact_state_keeps_to_its_limit_and_a_leaf_sees_only_its_work(host):
    team = Team.start(host)
    ann = team.hire()
    ids = [f"{n}{'x' * 90}" for n in range(12)]
    ann.plan(*ids)
    state = ann.briefing()["output"]
    assert len(state) <= 1200
    assert state.startswith("[Team state] You are ann.")
    assert "Cut short" in state
    ann.delegate("a")
    assert "xxx" not in team["a"].briefing()["output"] + str(team["a"].snapshot())
    page = ann.context_query(limit=2)
    assert ([each["work_id"] for each in page["items"]], page["next_cursor"]) == (["a", ids[-1]], 2)
    assert ann.usage()["cost"] is None
