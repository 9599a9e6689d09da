"""Interrupts, questions, leases, stalls and limits."""

import pytest

from support.teams import Team, deliverable, until


def busy(host, **settings):
    team = Team.start(host, **settings)
    team.hire().delegate("a", "b")
    team.running(2)
    return team


@pytest.mark.parametrize("by", ["ann", "lead", "user"])
def test_a_turn_an_attempt_and_a_work_are_interrupted(host, by):
    team = busy(host)
    interrupt = team.run.interrupt if by == "user" else team[by].interrupt
    interrupt(scope="turn", work_id="a")
    assert team.work("a").wait.code == "ATTEMPT_WAITING"
    team.run.continue_work("a", "Carry on")
    assert "Carry on" in team["a"].prompt
    interrupt(scope="attempt", work_id="a")
    until(lambda: len(team["a"].turns) == 3)
    assert [each.state for each in team.work("a").attempts] == ["cancelled", "executing"]
    interrupt(scope="work", work_id="a")
    assert team["a"].turns[-1].task.cancelled.wait(20)
    assert team.states() == {"a": "cancelled", "b": "executing"}
    team.order_refused("WORK_TERMINAL", "interrupt", "work", "a")
    team.order_refused("NO_OPEN_ATTEMPT", "interrupt", "attempt", "a")
    team.order_refused("SCHEMA_VIOLATION", "interrupt", "work")


@pytest.mark.parametrize("by", ["lead", "user"])
def test_members_and_then_the_team_are_interrupted(host, by):
    team = busy(host)
    interrupt = team.run.interrupt if by == "user" else team.lead.interrupt
    for scope in ("members", "team"):
        team["ann"].refused("TEAM_LEAD_REQUIRED", "interrupt", scope=scope)
    result = interrupt(scope="members")
    assert (result["members"], result["work_ids"]) == (["ann"], ["a", "b"])
    until(lambda: team.runtime.capacity().used == 0)
    assert [work.attempts[0].state for work in team.view.works] == ["waiting"] * 2
    interrupt(scope="team")
    done = team.run.wait(20)
    assert (done.status, done.team.counts) == ("stopped", {"cancelled": 2})
    assert {member.phase for member in done.team.members} == {"stopped"}
    team.order_refused("TEAM_ENDED", "instruct", "More")


def test_a_leaf_asks_and_is_continued_at_no_cost(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(deliverable("a", max_attempts=1))
    ann.refused("LEAF_IDENTITY_REQUIRED", "ask_owner", question="Me?")
    assert "turn_over" not in team["a"].ask_owner(report="Halfway")
    team["a"].ask_owner(question="Which colour?")
    assert [each["from"] for each in ann.news() if each["topic"] == "question"] == ["work:a"] * 2
    until(lambda: team.runtime.capacity().leaves == 0)
    ann.work_continue(work_id="a", message="Blue")
    assert "Blue" in team["a"].prompt
    team["a"].produce()
    assert len(team.work("a").attempts) == 1
    ann.refused("WORK_NOT_CONTINUABLE", "work_continue", work_id="a", message="More")
    ann.work_verify(work_id="a", outcome="rejected", note="Red")
    ann.refused("ATTEMPT_BUDGET_EXHAUSTED", "work_continue", work_id="a", message="More")


def test_a_lease_expires_unless_the_attempt_waits_and_a_late_receipt_is_only_kept(host):
    team = Team.start(host, scheduler={"lease_ttl_ms": 700})
    ann = team.hire()
    ann.delegate("waits")
    team["waits"].ask_owner(question="Well?")
    ann.delegate(deliverable("a", max_attempts=1))
    leaf = team["a"].turn
    leaf.stubborn = True
    assert leaf.task.cancelled.wait(20)
    late = leaf.task.call_tool("team_work_report", outcome="produced", artifacts=[{"path": "a.txt"}])
    leaf.over.set()
    work = team.work("a")
    assert late["code"] == work.attempts[0].code == work.late_results[0].code == "LEASE_EXPIRED"
    assert (work.state, work.receipt) == ("blocked", None)
    assert team.work("waits").attempts[0].state == "waiting"


def test_arrivals_in_a_turn_cause_one_more_and_merge_only_by_topic_and_subject(host):
    team = busy(host)
    ann = team["ann"]
    team["a"].work_report(outcome="failed", summary="First try")
    team["a"].produce(summary="Second try")
    team["b"].produce(summary="The other")
    for text in ("One", "Two"):
        team.lead.message(target="ann", text=text)
    ann.end()
    assert all(text in ann.prompt for text in ("Second try", "The other", "One", "Two"))
    assert "attempt-1 of 'a'" not in ann.prompt
    ann.end()
    until(lambda: not team.member("ann").in_turn)
    assert (len(ann.turns), team.member("ann").unread) == (2, 0)


@pytest.mark.parametrize("instructed", [False, True])
def test_a_stall_is_told_to_the_lead_once_and_then_pauses_the_team(host, instructed):
    team = Team.start(host)
    ann = team.hire()
    ann.plan("a")
    ann.end()
    team.lead.end()
    assert "ann to authorise it" in team.lead.prompt
    team.lead.end()
    paused = team.run.wait(20)
    assert (paused.status, paused.paused_for, len(team.lead.turns)) == ("paused", "stalled", 2)
    assert "ann to authorise it" in paused.wait_reason
    if instructed:
        team.run.instruct("Authorise it", to="ann")
    team.resumed()
    if instructed:
        assert "[instruction from user]\n  Authorise it" in ann.prompt
    else:
        assert "a person has resumed it" in ann.prompt
        ann.end()
        assert "ann to authorise it" in team.lead.prompt


def test_a_member_that_fails_three_times_is_reported_and_can_be_brought_back(host):
    team = Team.start(host)
    ann = team.hire()
    ann.plan("a")
    for _ in range(3):
        ann.end(ValueError("No luck"))
    until(lambda: team.member("ann").phase == "failed")
    assert "No luck" in team.lead.news()[-1]["text"]
    team.lead.refused("OWNER_UNAVAILABLE", "subagent_start", work_id="a")
    team.lead.refused("OWNER_UNAVAILABLE", "mission_assign", member="ann", title="T", goal="G")
    assert len(ann.turns) == 3
    team.run.resume_member("ann")
    assert "Make them" in ann.prompt


def test_a_paused_member_starts_nothing_and_a_stopped_one_frees_its_slots(host):
    team = busy(host)
    team.run.pause_member("ann")
    team["ann"].delegate("c")
    team.lead.refused("WORK_PAUSED_BY_USER", "subagent_start", work_id="c")
    team.run.resume_member("ann")
    team.running(3)
    team.run.stop_member("ann")
    until(lambda: team.runtime.capacity().used == 0)
    assert {work.wait.code for work in team.view.works} == {"OWNER_UNAVAILABLE"}
    team.order_refused("LEAD_NOT_STOPPABLE", "stop_member", "lead")
    assert team.run.cancel_mission("ann")["cancelled"] == ["a", "b", "c"]
    team.run.instruct("Wind up")
    team.lead.refused("INSTRUCTION_UNREAD", "finish", summary="Gave up")
    team.lead.news()
    team.lead.finish(summary="Gave up")
    assert team.run.wait(20).outcome.status == "partial"


def test_max_agents_pauses_the_team_until_it_is_raised(host):
    team = Team.start(host, max_agents=1)
    ann = team.hire()
    ann.delegate("a", "b")
    team.lead.end()
    assert team.work("b").wait.code == "MAX_AGENTS"
    team["a"].produce()
    ann.news()
    ann.end()
    paused = team.run.wait(20)
    assert (paused.paused_for, paused.team.works[1].attempts) == ("budget", ())
    assert paused.next_step.limit == "maxAgents"
    team.resumed(max_agents=2)
    assert team.running(1) == {"b"}


def test_a_stopped_team_goes_on_without_redoing_accepted_work(host):
    team = busy(host)
    team["a"].produce()
    team["ann"].accept("a")
    assert team.run.stop()
    assert team.run.snapshot().status == "stopped"
    team.resumed()
    assert team.running(1) == {"b"}
    team["b"].produce()
    team["ann"].accept("b")
    team.lead.finish(summary="Done")
    team["ann"].end()
    assert team.run.wait(20).outcome.coverage == ("a", "b")
    assert team["a"].turns == []
