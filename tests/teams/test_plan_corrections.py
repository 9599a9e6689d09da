"""Plans that could never succeed are refused, and a correction keeps what it can."""

import pytest

from callboard.cli.render.summary import summary
from callboard.cli.render.team import work_text
from callboard.storage.reader import Reader
from support.model_server import MODELS
from support.teams import Team, check_of, deliverable, needs, until

SIZE = [{"check_id": "size", "command": "test", "argv": ["-s", "a.txt"], "acceptance_indexes": [0]}]


def with_check(id, command, *argv):
    check = {"check_id": "c", "command": command, "argv": argv, "acceptance_indexes": [0]}
    return deliverable(id, checks=[check])


def test_all_obstacles_are_told_at_once_with_what_is_allowed(host):
    team = Team.start(host, permissions="write", allow=["pytest *"])
    ann = team.hire()
    works = with_check("a", "python", "-m", "pytest"), deliverable("b", checks=[])
    message = ann.refused_plan("CHECK_NOT_ALLOWED", *works)["message"]
    assert all(part in message for part in ("`python -m pytest`", "`pytest *`", "'b'", "criteria [0]"))
    assert [each.code for each in team.view.errors] == ["CHECK_DENIED"]
    ann.refused_plan("CRITERIA_UNCOVERED", works[1])
    ann.refused_plan("SCHEMA_VIOLATION", with_check("a", "pytest -q && true"))
    ann.plan(with_check("a", "pytest -k 'a b'", "-q"))
    assert team.work("a").plan.checks[0].words == ("pytest", "-k", "a b", "-q")


def test_what_a_person_or_another_work_may_yet_mend_is_only_a_warning(host):
    ann = Team.start(host, permissions="write").hire()
    own_script = with_check("b", "./b.txt")
    [grant, doubts] = ann.plan(with_check("a", "no-such-program", "&&", "true"), own_script)["warnings"]
    assert "--allow" in grant
    assert ("no-such-program" in doubts, "`&&`" in doubts, "b.txt" in doubts) == (True, True, False)


def test_an_output_that_its_leaf_cannot_write_is_refused(host, tmp_path, tmp_path_factory, serve):
    serve(lambda _: "Unused.")
    (tmp_path / "link").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    (tmp_path / ".env").write_text("KEY=1")
    first = Team.start(host)
    first.run.stop()
    ann = first.another(leaf=MODELS["openai"]).hire()
    for path in (".env", ".git/config", "link/x"):
        assert path in ann.refused_plan("OUTPUT_NOT_WRITABLE", deliverable("a", outputs=[path]))["message"]
    ann = first.another(leaf=MODELS["openai"], permissions="read").hire()
    assert "--permissions write" in ann.refused_plan("OUTPUT_NOT_WRITABLE", "a")["hint"]


def test_work_that_could_never_start_is_refused_and_a_stranded_owner_is_told(host):
    team = Team.start(host)
    ann, bob = team.hire(budget={"max_attempts": 1}), team.hire("bob")
    ann.plan("gone")
    ann.plan_cancel(work_ids=["gone"], reason="No")
    ann.delegate("a")
    bob.delegate(deliverable("b", dependencies=needs("a", version=2)))
    team["a"].produce()
    ann.accept("a")
    assert "accepted at version 1: revise it" in bob.news()[-1]["text"]
    ann.refused_plan("ATTEMPT_BUDGET_EXHAUSTED", "c")
    for lost in (needs("gone"), needs("a", version=2)):
        bob.refused_plan("DEPENDENCY_UNREACHABLE", deliverable("c", dependencies=lost))


@pytest.mark.parametrize("stage", ["executing", "produced", "rejected", "accepted"])
def test_corrected_checks_keep_the_work_across_a_restart(host, stage):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    team.running(1)
    if stage != "executing":
        team["a"].produce()
        old = ann.check("a")["run_id"]
    if stage in ("rejected", "accepted"):
        ann.work_verify(work_id="a", outcome=stage, run_ids=[old], note="Judged")
    assert ann.plan({"work_id": "a", "checks": SIZE})["kept"] == ["a"]
    if stage == "executing":
        team["a"].produce()
    else:
        ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", work_id="a", outcome="accepted", run_ids=[old])
    team.runtime.close()
    team.runtime = host({"puppet": team.stage}, default_agent="puppet", permissions="shell")
    team.resumed()
    assert "check_id (size)" in ann.dispatch_authorize(plan_revision=2, work_ids=["a"])["next"]
    ann.work_verify(work_id="a", outcome="accepted", run_ids=[ann.exec_check(check_id="size")["run_id"]])
    work = team.work("a")
    assert (work.state, len(work.attempts), work.plan.deliverable) == ("accepted", 1, "Write a.txt")
    assert "ann changed `grep -q good a.txt` to `test -s a.txt`" in work_text(team.view, work)
    assert "checks were changed" in team.view.findings["verified"][0].text


@pytest.mark.parametrize("afresh", [{}, {"execution": "self"}])
def test_the_lead_and_the_user_are_told_of_a_weakened_check(host, afresh):
    team = Team.start(host)
    ann = team.hire()
    ann.plan(deliverable("a", checks=SIZE))
    ann.plan(deliverable("a", acceptance=["It is good."]))
    ann.dispatch_authorize(plan_revision=2, work_ids=["a"])
    team["a"].produce(text="bad")
    assert ann.check("a")["code"] == "CHECK_FAILED"
    ann.plan({"work_id": "a", "checks": SIZE, "acceptance": ["It exists."]} | afresh)
    if afresh:
        ann.work_report(work_id="a", outcome="produced", artifacts=[{"path": "a.txt"}])
    ann.work_verify(work_id="a", outcome="accepted", run_ids=[ann.exec_check(check_id="size")["run_id"]])
    told = 'ann changed its criteria, and `grep -q good a.txt` to `test -s a.txt`, dropping "It is good."'
    assert [each.text for each in team.work("a").check_changes] == [told]
    assert told in team.lead.news()[-1]["text"]
    assert f"  a: {told}" in summary(team.run.snapshot(), Reader(team.runtime.root))


def test_a_whole_plan_sent_again_restarts_only_what_is_to_be_made_otherwise(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a", "done", "busy", "other", deliverable("less", outputs=["less.txt", "never.txt"]))
    for id in ("a", "done", "other", "less"):
        team[id].produce()
    ann.accept("done")
    verdict = {"work_id": "less", "outcome": "accepted", "run_ids": [ann.check("less")["run_id"]]}
    assert "{work_id, outputs}" in ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict)["hint"]
    works = [deliverable("a", checks=SIZE), "done", "busy", "less", deliverable("other", brief="In French")]
    plan = ann.plan(*works)
    assert plan["warnings"] == ["'other' starts afresh, as its brief changed. Its files are still there."]
    assert [each["state"] for each in plan["works"]] == [
        "awaiting_verification",
        "accepted",
        "executing",
        "awaiting_verification",
        "planned",
    ]
    ann.dispatch_authorize(plan_revision=2, work_ids=plan["work_ids"])
    assert team.running(2) == {"busy", "other"}
    ann.accept("less")
    assert ann.plan("a")["kept"] == ["a"]
    assert ann.plan("done")["works"][0]["state"] == "planned"


def test_the_same_leaf_repairs_work_that_fails_its_new_check(host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate(deliverable("a", checks=SIZE, max_attempts=1))
    team["a"].produce(text="bad")
    ann.plan({"work_id": "a", "checks": deliverable("a")["checks"]})
    assert ann.check("a")["code"] == "CHECK_FAILED"
    ann.work_verify(work_id="a", outcome="rejected", note="Bad")
    ann.work_continue(work_id="a", message="Say good")
    team["a"].produce()
    ann.accept("a")
    assert len({each.task_id for each in team.work("a").attempts}) == 1


def test_a_check_named_by_its_id_is_approved_as_its_command(host):
    asked = []
    team = Team.start(host, permissions="write", approver=lambda question: asked.append(question) or False)
    ann = team.hire()
    ann.plan("a", "b")
    assert "a, b" in ann.refused("SCHEMA_VIOLATION", "exec_check", check_id="grep")["message"]
    for wrong in ({"check_id": "other"}, {"check_id": "grep", "command": "true"}):
        refusal = ann.refused("VERIFICATION_COMMAND_NOT_DECLARED", "exec_check", work_id="a", **wrong)
        assert refusal["declared"] == [{"check_id": "grep", **check_of("a")}]
    for name in ({"check_id": "grep"}, {"command": "grep -q good a.txt"}, {}):
        ann.refused("PERMISSION_DENIED", "exec_check", work_id="a", **name)
    assert [each.text.rpartition(": ")[2] for each in asked] == ["grep -q good a.txt"] * 3


def test_a_refusal_lists_what_would_be_right(host):
    ann = Team.start(host).hire()
    ann.plan("a")
    for given in ({"outcome": "approved"}, {}):
        refusal = ann.refused("SCHEMA_VIOLATION", "work_verify", work_id="a", **given)
        assert "accepted, rejected" in refusal["message"]
    refusal = ann.refused_plan("SCHEMA_VIOLATION", deliverable("b", dependencies=needs("a", "done")))
    assert refusal["path"] == "deliverables[0].dependencies[0].requires"
    assert "published-interface, verified-result" in refusal["message"]
    assert ann.refused("UNKNOWN_WORK", "subagent_start", work_id="first")["hint"] == "Use one of: a."


def test_no_hint_says_to_wait_for_what_only_its_reader_can_bring_about(host):
    team = Team.start(host)
    ann = team.hire()
    ann.plan("a", deliverable("b", dependencies=needs("a")))

    def hints():
        return {
            ann.refused("WORK_NOT_PRODUCED", "work_verify", work_id="a", outcome="accepted")["hint"],
            ann.dispatch_authorize(plan_revision=1, work_ids=["b"])["next"],
            ann.refused("WORK_BLOCKED", "subagent_start", work_id="b")["hint"],
        }

    assert hints() == {"Authorise 'a' with team_dispatch_authorize, at plan_revision 1."}
    ann.dispatch_authorize(plan_revision=1, work_ids=["a"])
    team.running(1)
    assert all(each.startswith("End your turn") for each in hints())
    team["a"].ask_owner(question="Which?")
    assert hints() == {"'a' waits for your team_work_continue."}
    ann.news()
    ann.end()
    until(lambda: not team.member("ann").in_turn)
    assert "Tell ann" in team.lead.refused("WORK_UNFINISHED", "finish", summary="Done")["hint"]
