"""Check runs, verdicts, failures and file operations."""

import hashlib
import json

import pytest

from support.teams import Team, check_of, deliverable
from support.workspaces import put


def own(id, *words):
    """Work that the member does itself. `words` replace its check's."""
    work = deliverable(id, execution="self")
    if words:
        work["checks"][0] |= {"command": words[0], "argv": words[1:]}
    return work


def test_a_check_is_declared_and_stays_in_the_workspace(host, tmp_path, tmp_path_factory):
    team = Team.start(host)
    ann = team.hire()
    ann.plan(own("a"))
    (tmp_path / "link").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    check = {"work_id": "a", **check_of("a")}
    ann.refused("VERIFICATION_COMMAND_NOT_DECLARED", "exec_check", work_id="a", command="true")
    ann.refused("RUN_CWD_OUTSIDE_ROOTS", "exec_check", **check, cwd="link")
    ann.refused("RUN_ARTIFACT_OUTSIDE_ROOTS", "exec_check", **check, artifacts=["link/x"])
    ann.refused("LIVE_SCOPE_UNAVAILABLE", "exec_check", **check, scope="live")
    ann.refused("TEAM_LEAD_REQUIRED", "exec_check", **check, scope="batch")
    ann.refused("WORK_NOT_PRODUCED", "work_verify", work_id="a", outcome="accepted")
    ann.produce("a")
    ann.refused("SCHEMA_VIOLATION", "work_verify", work_id="a", outcome="rejected")
    run_id = team.lead.exec_check(**check, scope="batch")["run_id"]
    assert team.lead.work_verify(work_id="a", outcome="accepted", run_ids=[run_id])["scope"] == "batch"
    (run,) = team.work("a").runs
    assert run.evidence.artifacts[0].after.sha256 == hashlib.sha256(b"good").hexdigest()
    assert ann.findings()["verified"][0]["run_ids"] == [run_id]


def test_a_run_vouches_only_for_its_work_and_revision(host):
    ann = Team.start(host).hire()
    ann.plan(own("a"), own("b"))
    for id in "ab":
        ann.produce(id)
    old, other = ann.check("a")["run_id"], ann.check("b")["run_id"]
    ann.plan(own("a"))
    ann.produce("a")
    verdict = {"work_id": "a", "outcome": "accepted", "run_ids": [old, other]}
    gaps = ann.refused("EVIDENCE_INSUFFICIENT", "work_verify", **verdict)["gaps"]
    assert "plan revision 1" in gaps[0]
    assert "checked 'b'" in gaps[1]


def test_a_repeat_is_forced_with_a_reason_and_twice_at_most(host):
    ann = Team.start(host).hire()
    ann.plan(own("a"))
    check = {"work_id": "a", **check_of("a")}
    assert ann.check("a")["code"] == "CHECK_FAILED"
    ann.refused("REPEATED_DETERMINISTIC_FAILURE", "exec_check", **check, force_reason="short")
    for _ in "12":
        assert ann.check("a", force_reason="The disk was full")["code"] == "CHECK_FAILED"
    ann.refused("REPEATED_DETERMINISTIC_FAILURE", "exec_check", **check, force_reason="The disk was full")
    (error,) = ann.error_fingerprints()["errors"]
    assert (error["count"], error["forced"], error["kind"]) == (3, 2, "deterministic")


def test_failures_are_classed(host):
    ann = Team.start(host).hire()
    net = ["-c", "echo Connection refused >&2; exit 1"]
    ann.plan(own("slow", "sleep", "30"), own("none", "no-such-program"), own("net", "sh", *net))
    slow = {"work_id": "slow", "command": "sleep", "argv": ["30"]}
    assert ann.call("exec_check", **slow, timeout_ms=30)["code"] == "CHECK_TIMEOUT"
    ann.refused("REPEATED_DETERMINISTIC_FAILURE", "exec_check", **slow, timeout_ms=30)
    assert ann.call("exec_check", **slow, timeout_ms=60)["code"] == "CHECK_TIMEOUT"
    assert ann.call("exec_check", work_id="none", command="no-such-program")["code"] == "CHECK_NOT_STARTED"
    for _ in "12":
        assert ann.call("exec_check", work_id="net", command="sh", argv=net)["code"] == "CHECK_FAILED"


@pytest.mark.parametrize("argv", [["made"], "made", json.dumps(["made"])])
def test_no_form_of_argv_runs_a_check_beyond_the_permissions(host, tmp_path, argv):
    team = Team.start(host, permissions="write")
    ann = team.hire()
    ann.plan(own("a", "touch", "made"))
    code = "PERMISSION_DENIED" if isinstance(argv, list) else "SCHEMA_VIOLATION"
    ann.refused(code, "exec_check", work_id="a", command="touch", argv=argv)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("words", [("touch", "made"), ("sh", "-c", "true && touch made")])
def test_a_deny_rule_holds_for_a_check(host, tmp_path, words):
    put(tmp_path, {".claude/settings.json": '{"permissions": {"deny": ["Bash(touch:*)"]}}'})
    ann = Team.start(host, permissions="shell").hire()
    assert "Bash(touch:*)" in ann.refused_plan("CHECK_NOT_ALLOWED", own("a", *words))["message"]
    assert not (tmp_path / "made").exists()


def test_a_number_in_argv_runs_no_check_beyond_the_permissions(host):
    ann = Team.start(host, permissions="write").hire()
    ann.plan(own("a", "touch", "7"))
    ann.refused("SCHEMA_VIOLATION", "exec_check", work_id="a", command="touch", argv=[7])


def test_the_approver_decides_on_a_check_beyond_the_permissions(host):
    asked, verdicts = [], [False, True]
    team = Team.start(host, permissions="write", approver=lambda q: asked.append(q) or verdicts.pop(0))
    ann = team.hire()
    ann.plan(own("a"))
    ann.produce("a")
    ann.refused("PERMISSION_DENIED", "exec_check", work_id="a", **check_of("a"), approved=True)
    assert ann.accept("a")["state"] == "accepted"
    assert [(each.kind, each.tool) for each in asked] == [("tool", "team_exec_check")] * 2


def test_files_are_copied_and_hashed_without_being_shown(host, tmp_path):
    ann = Team.start(host, materialize={"max_bytes": 10}).hire()
    ann.plan(deliverable("a", write_scopes=["out"]))
    for name, text in {
        "from": "secret",
        "a.txt": "other",
        "big": "x" * 11,
        ".git/x": "",
        "out/x": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    copy = {"work_id": "a", "op": "copy", "from": "from", "to": "out/deep/to"}
    for code, change in {
        "OUTSIDE_ROOTS": {"to": "../to"},
        "SCOPE_DENIED": {"to": "to"},
        "TARGET_EXISTS": {"to": "a.txt"},
        "SOURCE_MISSING": {"from": "none"},
        "SOURCE_HASH_MISMATCH": {"expect_sha256": "0" * 64},
        "TOO_LARGE": {"from": "big"},
        "PERMISSION_DENIED": {"to": ".git/config"},
    }.items():
        ann.refused(f"MATERIALIZE_{code}", "materialize", **copy | change)
    result = ann.materialize(**copy)
    assert (result["sha256"], result["changed"]) == (hashlib.sha256(b"secret").hexdigest(), True)
    assert "secret" not in str(result)
    assert (tmp_path / "out/deep/to").read_text() == "secret"
    assert ann.materialize(**copy)["changed"] is False
