from support.teams import Team, check_of, deliverable


def test_invariant_12_the_runtime_says_who_is_calling(host):
    team = Team.start(host)
    ann, bob = team.hire(), team.hire("bob")
    ann.delegate("a", "b")
    team.running(2)
    forged = {"role": "lead", "actor": "ann", "owner": "ann", "by": "user", "approved": True}
    bob.refused("TEAM_LEAD_REQUIRED", "finish", summary="Done", **forged)
    bob.refused("DELEGATION_SCOPE", "plan_cancel", work_ids=["a"], reason="Mine", **forged)
    team.lead.refused("USER_REQUIRED", "member_pause", name="ann", **forged)
    theirs = {"attempt_id": team.work("b").attempts[0].attempt_id, "lease_epoch": 1}
    team["a"].refused("DELEGATION_SCOPE", "work_report", work_id="b", outcome="failed", **theirs)
    assert team["a"].produce(**theirs)["dropped"] == list(theirs)
    assert team.states() == {"a": "awaiting_verification", "b": "executing"}
    assert bob.message(target="lead", text="Stop", **forged)["dropped"] == list(forged)
    assert (team.lead.news()[-1]["topic"], team.member("lead").inbox[-1].by) == ("message", "bob")


def test_invariant_13_a_leaf_starts_only_on_a_current_intent_and_a_durable_reservation(host):
    team = Team.start(host)
    ann = team.hire()
    team.lead.refused("UNKNOWN_WORK", "subagent_start", work_id="ann")
    ann.plan("a")
    ann.plan("a")
    team.lead.refused("TEAM_MEMBER_REQUIRED", "dispatch_authorize", plan_revision=2, work_ids=["a"])
    team.lead.refused("DISPATCH_NOT_AUTHORIZED", "subagent_start", work_id="a")
    ann.refused("PLAN_REVISION_STALE", "dispatch_authorize", plan_revision=1, work_ids=["a"])
    (intent,) = ann.dispatch_authorize(plan_revision=2, work_ids=["a"])["intents"]
    task = team["a"].turn.task
    (stored,) = team.run._reader.snapshot(team.run.id).team.works[0].attempts
    assert (stored.task_id, stored.intent_id, stored.plan_revision) == (task.id, intent["intent_id"], 2)


def test_invariant_14_acceptance_takes_recorded_checks_over_artifacts_that_still_match(host, tmp_path):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(deliverable("a", outputs=["a.txt", "more.txt"]))
    team["a"].produce()
    verdict = {"work_id": "a", "outcome": "accepted"}
    team.lead.refused("WORK_UNFINISHED", "finish", summary="Done")
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict, run_ids=["grep -q good a.txt"])
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict, run_ids=[ann.check("a")["run_id"]])
    (tmp_path / "more.txt").write_text("1")
    narrow = ann.check("a", artifacts=["a.txt"])["run_id"]
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict, run_ids=[narrow])
    whole = ann.exec_check(work_id="a", **check_of("a"))["run_id"]
    (tmp_path / "more.txt").write_text("2")
    ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict, run_ids=[whole])
    (tmp_path / "more.txt").write_text("1")
    assert ann.work_verify(**verdict, run_ids=[whole], scope="live")["scope"] == "offline"
