"""The acceptance scenarios of teams, by number."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.teams import Team, check_of, deliverable, needs, slots, until


def test_1_a_mission_or_an_unauthorised_plan_starts_nothing(host):
    team = Team.start(host)
    ann = team.hire()
    assert team.view.works == ()
    ann.plan("a")
    ann.delegate("b")
    assert team.running(1) == {"b"}
    assert (team.work("a").state, team.work("a").attempts) == ("planned", ())
    ann.refused("DISPATCH_NOT_AUTHORIZED", "subagent_start", work_id="a")


def test_2_roles_are_enforced_and_a_forged_author_is_ignored(host):
    team = Team.start(host)
    ann = team.hire()
    team.lead.refused("TEAM_MEMBER_REQUIRED", "plan_submit", **ann.planning("a"))
    result = ann.plan_submit(**ann.planning("a"), author="lead")
    assert result["dropped"] == ["author"]
    assert [(each.by, each.call) for each in team.work("a").log] == [("ann", "team_plan_submit")]
    ann.dispatch_authorize(plan_revision=1, work_ids=["a"])
    team["a"].refused("TEAM_LEAD_REQUIRED", "member_create", name="bob", description="More")


def test_3_a_stale_revision_or_one_bad_deliverable_stores_none(host):
    ann = Team.start(host).hire()
    ann.refused("PLAN_CAS_MISMATCH", "plan_submit", **ann.planning("a") | {"expected_plan_revision": 1})
    refusal = ann.refused_plan("SCHEMA_VIOLATION", "a", deliverable("b", outputs=[]))
    assert refusal["path"] == "deliverables[1].outputs"
    ann.refused_plan("DEPENDENCY_UNRESOLVED", "a", deliverable("b", dependencies=needs("nobody")))
    assert ann.plan("a", "b")["plan_revision"] == 1


def test_4_revised_work_waits_for_fresh_authorisation(host):
    team = Team.start(host)
    ann = team.hire()
    team.run.pause()
    ann.delegate("a", "b")
    ann.plan(deliverable("a", brief="Otherwise"))
    team.run.resume()
    assert team.running(1) == {"b"}
    assert (team.work("a").state, team.work("a").intent) == ("planned", None)
    ann.refused("PLAN_REVISION_STALE", "dispatch_authorize", plan_revision=1, work_ids=["a"])
    ann.dispatch_authorize(plan_revision=2, work_ids=["a"])
    assert "Otherwise" in team["a"].prompt


def test_5_outputs_under_a_new_id_are_refused_with_the_old_id(host):
    ann = Team.start(host).hire()
    ann.plan("old")
    refusal = ann.refused_plan("IDENTITY_REUSE_REQUIRED", deliverable("new", outputs=["./x/../old.txt"]))
    assert "'old'" in refusal["message"]


def test_6_one_report_starts_exactly_one_more(host):
    team = Team.start(host, capacity={"global_leaf_limit": 10})
    team.hire().delegate(*(f"w{n}" for n in range(20)))
    assert team.running(10) == {f"w{n}" for n in range(10)}
    team["w1"].produce()
    assert team.running(10) == {f"w{n}" for n in range(11)} - {"w1"}
    assert team.view.counts == {"executing": 10, "awaiting_verification": 1, "ready": 9}


def test_7_a_report_releases_only_published_interface_dependants(host):
    team = Team.start(host)
    ann = team.hire()
    early = needs("a", "published-interface")
    ann.delegate("a", deliverable("b", dependencies=early), deliverable("c", dependencies=needs("a")))
    ann.plan(deliverable("own", execution="self", dependencies=early))
    team.running(1)
    assert team.states() == {"a": "executing", "b": "blocked", "c": "blocked", "own": "blocked"}
    ann.refused("WORK_BLOCKED", "subagent_start", work_id="b")
    ann.refused("WORK_BLOCKED", "work_report", work_id="own", outcome="produced", artifacts=[{"path": "x"}])
    team["a"].produce()
    assert team.running(1) == {"b"}
    assert (team.work("c").state, team.work("own").state) == ("blocked", "self_running")
    assert ("dependency", "own") in [(each["topic"], each["subject"]) for each in ann.news()]
    ann.accept("a")
    assert team.running(2) == {"b", "c"}


def test_8_five_members_run_six_leaves_each_and_all_35_works_are_accepted_on_checks(host):
    team = Team.start(host)
    members = [team.hire(name) for name in "abcde"]
    team.run.pause()
    for member in members:
        member.delegate(*(f"{member.name}{n}" for n in range(7)))
    team.run.resume()
    assert Counter(id[0] for id in team.running(30)) == dict.fromkeys("abcde", 6)
    capacity = team.runtime.capacity()
    assert (capacity.used, capacity.leaves, capacity.members) == (35, 30, 5)
    ids = [f"{name}{n}" for n in range(7) for name in "abcde"]
    for id in ids:
        team[id].produce(summary="All tests pass.")
    for id in ids:
        team[id[0]].refused("EVIDENCE_INSUFFICIENT", "work_verify", work_id=id, outcome="accepted")
        team[id[0]].accept(id)
    team.lead.finish(summary="Done")
    for member in members:
        member.end()
    done = team.run.wait(20)
    assert (done.status, done.result, done.team.counts) == ("completed", "Done", {"accepted": 35})
    assert all(work.verdicts[0].run_ids == (work.runs[0].evidence.id,) for work in done.team.works)
    until(lambda: team.runtime.capacity().used == 0)


def test_9_two_busy_teams_share_ten_leaves_and_a_lone_member_gets_all(host):
    one = Team.start(host, capacity={"global_leaf_limit": 10})
    two = one.another()
    one.hire().delegate(*(f"a{n}" for n in range(20)))
    first = one.running(10)
    two.hire().delegate(*(f"b{n}" for n in range(20)))
    until(lambda: one.runtime.capacity().queued == 30)
    for id in sorted(first):
        one[id].produce()
    assert (len(one.running(5)), len(two.running(5))) == (5, 5)


def test_10_overlapping_scopes_across_teams_run_one_after_the_other(host):
    one = Team.start(host)
    two = one.another()
    one.hire().delegate(deliverable("a", write_scopes=["src"]))
    one.running(1)
    two.hire().delegate(deliverable("b", write_scopes=["src/b.py"]))
    refusal = two["ann"].refused("WRITE_SCOPE_CONFLICT", "subagent_start", work_id="b")
    assert one.run.id in refusal["message"]
    one["a"].produce()
    assert two.running(1) == {"b"}


def test_11_targeted_starts_that_race_a_pass_make_one_attempt(host):
    team = Team.start(host)
    ann = team.hire()
    ann.plan("a", "b")
    other = team.work("b")
    with ThreadPoolExecutor(6) as pool:
        ann.dispatch_authorize(plan_revision=1, work_ids=["a"])
        results = list(pool.map(lambda who: who.subagent_start(work_id="a"), [ann, team.lead] * 3))
    team.running(1)
    (attempt,) = team.work("a").attempts
    assert {each.get("attempt_id", attempt.attempt_id) for each in results} == {attempt.attempt_id}
    assert ann.subagent_start(work_id="a")["reused"] is True
    assert team.work("b") == other


def test_13_work_that_fails_twice_with_one_code_is_blocked_even_after_a_restart(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    for code in ("NO_DISK", "NO_INPUT", "NO_INPUT"):
        team["a"].work_report(outcome="failed", code=code)
    team.runtime.close()
    team.runtime = host({"puppet": team.stage}, default_agent="puppet", permissions="shell")
    team.resumed()
    refusal = ann.refused("WORK_BLOCKED", "subagent_start", work_id="a")
    assert refusal["cause"] == team.work("a").wait.code == "REPEATED_IDENTICAL_FAILURE"
    assert len(team.work("a").attempts) == 3
    ann.delegate("a")
    assert "NO_INPUT" in team["a"].prompt


def test_14_a_stale_or_repeated_receipt_leaves_the_work_unchanged(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    receipt = {"outcome": "produced", "artifacts": [{"path": "a.txt", "version": 1}]}
    old = team["a"].turn
    old.stubborn = True
    ann.interrupt(scope="attempt", work_id="a")
    assert old.task.call_tool("team_work_report", **receipt)["code"] == "LEASE_EPOCH_STALE"
    work = team.work("a")
    assert (work.state, work.receipt, len(work.late_results)) == ("ready", None, 1)
    old.over.set()
    task = team["a"].turn.task
    assert task.call_tool("team_work_report", **receipt)["ok"]
    team["a"].refused("ALREADY_SETTLED", "work_report", outcome="failed")


def test_15_a_stopped_turn_spares_children_and_a_stopped_child_keeps_its_scopes(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(deliverable("a", write_scopes=["src"]))
    leaf = team["a"].turn
    team.lead.interrupt(scope="turn")
    until(lambda: not team.member("lead").in_turn)
    assert leaf.open
    ann.interrupt(scope="turn", work_id="a")
    assert leaf.task.cancelled.wait(20)
    ann.delegate(deliverable("b", write_scopes=["src"]))
    ann.refused("WRITE_SCOPE_CONFLICT", "subagent_start", work_id="b")
    ann.work_continue(work_id="a", message="Go on, in French")
    assert "in French" in team["a"].prompt
    assert team["a"].turn.task.id == leaf.task.id
    assert [(each.state, each.lease_epoch) for each in team.work("a").attempts] == [("executing", 2)]
    team["a"].produce()
    assert team.running(1) == {"b"}


def test_16_plan_cancelled_work_finishes_but_is_never_retried(host):
    team = Team.start(host, capacity=slots(3))
    ann = team.hire()
    ann.delegate("a", "b", "c")
    team.running(2)
    ann.plan_cancel(work_ids=["a", "b", "c"], reason="Not needed")
    team["a"].produce()
    team["b"].work_report(outcome="failed")
    assert team.states() == {"a": "awaiting_verification", "b": "cancelled", "c": "cancelled"}
    ann.work_verify(work_id="a", outcome="rejected", note="Poor")
    ann.refused("DISPATCH_NOT_AUTHORIZED", "work_continue", work_id="a", message="Again")
    assert [len(work.attempts) for work in team.view.works] == [1, 1, 0]


def test_17_acceptance_needs_evidence_and_the_same_child_repairs_rejected_work(host):
    team = Team.start(host)
    ann = team.hire()
    exists = {"command": "test", "argv": ["-s", "a.txt"]}
    checks = [*deliverable("a")["checks"], {"check_id": "size", "acceptance_indexes": [1], **exists}]
    ann.delegate(deliverable("a", acceptance=["Good", "Not empty"], checks=checks))
    team["a"].produce(text="bad")

    def gaps(*run_ids):
        verdict = {"work_id": "a", "outcome": "accepted", "run_ids": run_ids}
        return " ".join(ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict)["gaps"])

    failed, partial = ann.check("a")["run_id"], ann.exec_check(work_id="a", **exists)["run_id"]
    assert "claim is not evidence" in gaps()
    assert f"{failed} did not pass" in gaps(failed, partial)
    assert gaps(partial) == "No passing run covers criterion 0: Good"
    ann.work_verify(work_id="a", outcome="rejected", note="It says bad")
    ann.work_continue(work_id="a", message="Say good")
    assert "It says bad" in team["a"].prompt
    team["a"].produce(version=2)
    first, second = team.work("a").attempts
    assert first.child_id == second.child_id
    passed = ann.check("a")["run_id"]
    assert f"changed after {partial}" in gaps(passed, partial)
    runs = [passed, ann.exec_check(work_id="a", **exists)["run_id"]]
    assert ann.work_verify(work_id="a", outcome="accepted", run_ids=runs)["state"] == "accepted"


def test_18_a_changed_output_invalidates_accepted_work_and_dependants_wait(host, tmp_path):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce()
    ann.accept("a")
    (tmp_path / "a.txt").write_text("good, but other")
    ann.delegate(deliverable("b", dependencies=needs("a")))
    until(lambda: team.work("b").state == "blocked")
    assert (team.work("b").wait.code, team.work("b").attempts) == ("EVIDENCE_STALE", ())
    assert ann.findings()["counts"] == {"invalidated": 1, "unfinished": 1}
    team.lead.refused("EVIDENCE_STALE", "finish", summary="Done")
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", work_id="a", outcome="accepted", run_ids=["check-1"])
    ann.accept("a")
    assert team.running(1) == {"b"}
    assert len(team.work("a").verdicts) == 2


def test_20_a_failed_check_is_refused_unchanged_and_runs_after_a_fix(host, tmp_path):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce(text="bad")
    assert ann.check("a")["code"] == "CHECK_FAILED"
    ann.refused("REPEATED_DETERMINISTIC_FAILURE", "exec_check", work_id="a", **check_of("a"))
    ann.refused("REPEATED_DETERMINISTIC_FAILURE", "exec_check", work_id="a", **check_of("a"), timeout_ms=9000)
    (tmp_path / "a.txt").write_text("good")
    assert ann.check("a")["exit_code"] == 0
