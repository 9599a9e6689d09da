"""What people are shown of a team is true, and in plain words."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from callboard.cli.render.team import member_text, team_text, work_text
from support.command import callboard
from support.teams import Team, check_of, deliverable, needs, until

INTERNAL = re.compile(
    r"[A-Z]+_[A-Z]+|_verification|self_running|(intent|attempt)-\d|team_[a-z]+|verified-result"
)


def read(team):
    view = team.view
    members = (member_text(view, member) for member in view.members)
    text = "\n".join([team_text(view), *members, *(work_text(view, work) for work in view.works)])
    assert not INTERNAL.findall(text)
    return text


def test_a_paused_or_stopped_team_says_so_first(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("going")
    team.running(1)
    team.run.pause()
    ann.delegate("queued")
    assert (team.work("going").status, team.work("going").wait) == ("in progress", None)
    assert team.work("queued").wait.reason == "the team to be resumed (it is paused)"
    team.run.stop()
    team.run.wait(20)
    for each in (*team.view.members, *team.view.works):
        assert each.wait.reason.startswith("the team to be resumed (it was stopped)")
    assert {each.status for each in team.view.members} == {"stopped"}
    assert "a slot" not in read(team)
    assert [each.status for each in team.view.works] == ["stopped", "not started"]
    assert (team.work("going").state, team.view.missions[0].status) == ("ready", "stopped")


def test_a_paused_teams_members_hold_slots_only_while_at_work_and_wait_for_none(host):
    team = Team.start(host)
    ann, bob = team.hire(), team.hire("bob")
    ann.delegate("going")
    team.running(1)
    team.run.pause()
    bob.delegate("queued")
    for each in (team.lead, ann, bob):
        each.end()

    def holders():
        return sorted(each.task_id for each in team.runtime.capacity().holders)

    until(lambda: holders() == ["member:ann", "work:going"])
    assert ["keeps its slot" in each.wait.reason for each in team.view.members] == [False, True, False]
    team["going"].produce()
    until(lambda: not holders())
    assert "slot" not in read(team)
    members = [each for each in team.runtime.actors() if each.kind == "Member"]
    assert (team.runtime.capacity().queued, len(members)) == (0, 3)
    for each in members:
        assert each.waits_for.startswith("the team to be resumed (it is paused)")


def test_a_stopped_team_needs_no_second_resume_for_its_members(host):
    team = Team.start(host)
    team.hire().plan("a")
    team.run.stop_member("ann", "Enough")
    assert team.work("a").wait.reason == "a person to resume ann, which is stopped"
    team.run.stop()
    team.run.wait(20)
    waits = {team.work("a").wait.reason, team.member("ann").wait.reason}
    assert waits == {"the team to be resumed (it was stopped)"}
    team.resumed()
    until(lambda: team.member("ann").phase == "active")
    read(team)


def test_a_mission_says_how_far_it_has_come(host):
    team = Team.start(host)
    ann = team.hire()

    def status():
        return team.view.missions[0].status

    assert status() == "assigned"
    plan = ann.plan("a", deliverable("b", dependencies=needs("a")))
    assert status() == "planned"
    ann.dispatch_authorize(plan_revision=plan["plan_revision"], work_ids=["a"])
    team.running(1)
    assert (status(), team.view.missions[0].state) == ("in progress", "planned")
    ann.end()
    wait = until(lambda: team.member("ann").wait)
    assert wait.reason == "what 'b' needs: 'a' of ann to be accepted; it is in progress"
    team["a"].produce(summary="Long. " * 200)
    ann.accept("a")
    team.run.interrupt("work", work_id="b")
    assert status() == "partial"
    read(team)
    ann.delegate("b")
    team["b"].produce(text="bad")
    ann.check("b")
    assert "can have the work repaired" in read(team)
    ann.work_verify(work_id="b", outcome="rejected", note="Bad")
    ann.work_continue(work_id="b", message="Again")
    team["b"].produce(version=2)
    ann.accept("b")
    assert (status(), team.view.errors[0].remedy) == ("completed", "The work has since been accepted.")


def test_a_check_that_a_rule_denies_is_an_error_that_no_permission_mends(host, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Bash(grep:*)"]}}))
    team = Team.start(host)
    ann = team.hire()
    for _ in range(2):
        ann.refused_plan("CHECK_NOT_ALLOWED", "a")
    [error] = until(lambda: [each for each in team.view.errors if each.count == 2])
    assert (error.code, error.owner, "Bash(grep:*)" in error.remedy) == ("CHECK_DENIED", "ann", True)
    assert team.member("ann").log[0].time <= error.first_at <= error.last_at
    assert "--permissions" not in read(team) + " ".join(team.run.snapshot().warnings)


def test_each_need_is_named_with_its_state_and_dependants_are_warned_of(host, tmp_path):
    team = Team.start(host)
    ann = team.hire()
    both = deliverable("app", dependencies=needs("parser") + needs("docs"))
    ann.delegate(
        deliverable("parser", max_attempts=1), deliverable("docs", dependencies=needs("parser")), both
    )
    team["parser"].produce(text="bad")
    failed = ann.check("parser")["run_id"]
    assert "it is produced" in read(team)
    ann.work_verify(work_id="parser", outcome="rejected", note="Bad")
    app, parser = team.work("app"), team.work("parser")
    assert [(each.status, each.met) for each in app.needs] == [("rejected", False), ("blocked", False)]
    assert re.search("'parser'.*it is rejected.*'docs'.*it is blocked", app.wait.reason)
    assert (parser.blocks, parser.wait.code) == (("docs", "app"), "ATTEMPT_BUDGET_EXHAUSTED")
    assert not parser.can_continue
    assert team.view.findings["rejected"][0].run_ids == (failed,)
    assert "Blocks: docs, app" in read(team)
    cancelled = callboard(tmp_path, "team", "interrupt", "last", "work", "parser")
    assert (cancelled.status, "app needs parser" in cancelled.err) == (0, True)


def test_an_interrupted_work_can_be_continued(host):
    team = Team.start(host)
    team.hire().delegate("a")
    team.running(1)
    team.run.interrupt("turn", work_id="a")
    assert (team.work("a").status, team.work("a").can_continue) == ("waiting", True)
    assert "callboard team continue" in read(team)


def test_denied_checks_and_failed_turns_are_errors(host):
    team = Team.start(host, permissions="write")
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce()
    assert ann.check("a")["code"] == "PERMISSION_DENIED"
    ann.end(ValueError("No luck"))
    until(lambda: len(team.view.errors) == 2)
    found = [(each.code, each.work_id, each.owner) for each in team.view.errors]
    assert found == [("CHECK_DENIED", "a", "ann"), ("TURN_FAILED", "", "ann")]
    assert "`grep -q good a.txt` was denied" in team.work("a").wait.reason
    assert "No luck" in read(team)
    assert not INTERNAL.findall(" ".join(team.run.snapshot().warnings))


@pytest.mark.parametrize("approved", [True, False])
def test_a_wait_for_an_approval_names_its_question(host, approved):
    with ThreadPoolExecutor() as pool:
        team = Team.start(host, permissions="write", attended=True)
        ann = team.hire()
        ann.delegate("a")
        team["a"].produce()
        checked = pool.submit(ann.call, "exec_check", work_id="a", **check_of("a"))
        [question] = until(team.runtime.questions)
        waits = team.work("a").wait, team.member("ann").wait
        team.runtime.answer(question.id, approved)
        assert checked.result(20)["ok"] is approved
    assert question.text.endswith(" run a check: grep -q good a.txt")
    assert {(each.reason, each.question_id) for each in waits} == {
        ("a person to approve a check", question.id)
    }
    assert ("was denied" in team.work("a").wait.reason) is not approved


def test_a_rehearsal_proves_nothing(runtime):
    view = runtime.start_team("Try.", model="rehearsal").wait(20).team
    assert [each.rehearsed for each in view.findings["verified"]] == [True] * 4
    assert "verified" not in team_text(view)
