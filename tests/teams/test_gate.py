"""The user's checks of a team."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from callboard import BadInput
from callboard.cli import main
from callboard.cli.foreground.wait import exit_status
from callboard.cli.render.summary import summary
from callboard.cli.render.team import team_text, work_text
from callboard.host.operations.diff_and_merge import merge
from callboard.protocol.settings import Settings, with_settings
from callboard.protocol.teams.events import GateRan
from callboard.protocol.teams.progress import team_line
from callboard.protocol.turns import Access
from callboard.sandbox.evidence.tests_changed import changed_tests, hash_tests
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.runs import make_repository
from support.teams import Team, until
from support.workspaces import put

GREP = ["grep", "-q", "good", "a.txt"]
BEST = "cat a.txt; grep -q best a.txt"


def accepted(team, text, version=1):
    team["ann"].delegate("a")
    team["a"].produce(text=text, version=version)
    team["ann"].accept("a")


def test_the_lead_is_refused_until_the_checks_pass_and_changed_tests_are_shown(host, tmp_path):
    put(tmp_path, {"tests/test_a.py": "1", "tests/test_b.py": "2", "tests/test_c.py": "3"})
    team = Team.start(host, permissions="write", checks=[GREP, BEST], grace_seconds=0.05)
    assert "- grep -q good a.txt (failed at the start)\n  | grep: a.txt: No such file" in team.lead.prompt
    ann = team.hire()
    ann.delegate("a")
    assert all(BEST in each.prompt and "No such file" not in each.prompt for each in (ann, team["a"]))
    team["a"].produce(text="good enough")
    ann.accept("a")
    team.lead.define(goal="Anything, with no checks.")
    refusal = team.lead.call("finish", summary="Done.")
    assert (refusal["code"], [each["stdout"] for each in refusal["checks"]]) == (
        "GATE_FAILED",
        ["good enough"],
    )
    assert (team.view.gate.status, "cut short for the user's checks" in ann.prompt) == ("failed", True)

    put(tmp_path, {"tests/test_a.py": "skip", "tests/test_new.py": "", "conftest.py": ""})
    (tmp_path / "tests/test_b.py").unlink()
    accepted(team, "good, the best", version=2)
    team.lead.finish(summary="Done.")
    done = team.run.wait(PATIENCE)
    gate = done.to_json()["team"]["gate"]
    assert (done.status, gate["status"], gate["refusals"]) == ("completed", "passed", 1)
    assert [[each["exitCode"] for each in gate[stage]] for stage in ("atStart", "atFinish")] == [
        [2, 2],
        [0, 0],
    ]
    text = summary(done, Reader(team.runtime.root))
    assert "Your checks: passed; the lead was refused 1 time" in text
    assert "\n    | good, the best\n" in text
    assert ":\n  added   conftest.py\n  changed tests/test_a.py\n  removed tests/test_b.py" in text
    assert "test_c.py" not in text


def test_giving_work_up_does_not_lift_the_checks_and_only_they_need_no_permission(host):
    team = Team.start(host, permissions="write", checks=[["grep", "-q", "good", "z.txt"]])
    ann = team.hire()
    ann.refused_plan("CHECK_NOT_ALLOWED", "a")
    ann.delegate("z")
    assert not ann.turn.task.call_tool("shell", command="grep -q good z.txt")["ok"]
    team.lead.mission_cancel(mission_id="ann", reason="Too hard.")
    ann.end()
    assert team.lead.call("finish", summary="Done.")["code"] == "GATE_FAILED"


def test_no_other_agent_has_a_turn_while_the_checks_run(host, tmp_path):
    team = Team.start(host, checks=[GREP], grace_seconds=PATIENCE)
    ann = team.hire()
    accepted(team, "good")
    with ThreadPoolExecutor() as pool:
        finish = pool.submit(team.lead.call, "finish", summary="Done.")
        until(lambda: "the other turns to end" in (team.run.snapshot().wait_reason or ""))
        (tmp_path / "a.txt").write_text("spoilt")
        ann.end()
        assert finish.result(PATIENCE)["code"] == "GATE_FAILED"


def finished_and_still_in_its_turn(host, tmp_path, check):
    make_repository(tmp_path, {"a.txt": "bad"})
    team = Team.start(host, checks=[check], isolated=True, grace_seconds=PATIENCE)
    turn = team.lead.turn
    (file := turn.task.workspace / "a.txt").write_text("good")
    assert turn.task.call_tool("team_finish", summary="Done.")["ok"]
    return team, turn, file


@pytest.mark.parametrize(("text", "status"), [("good still", "completed"), ("spoilt", "failed")])
def test_an_edit_after_the_pass_is_checked_too(host, tmp_path, text, status):
    team, turn, file = finished_and_still_in_its_turn(host, tmp_path, GREP)
    file.write_text(text)
    turn.over.set()
    done = team.run.wait(PATIENCE)
    assert (done.status, done.team.gate.at_finish[0].id) == (status, "gate-2-1")
    merge(Reader(team.runtime.root), team.run.id, None)
    assert (tmp_path / "a.txt").read_text() == (text if status == "completed" else "bad")
    if status == "failed":
        assert "failed on the files that the team ended with" in done.error
        team.resumed()
        assert team.lead.call("finish", summary="Done.")["code"] == "GATE_FAILED"
        file.write_text("good")
        team.lead.finish(summary="Done.")
        done = team.run.wait(PATIENCE)
        assert (done.status, done.team.gate.at_finish[0].id) == ("completed", "gate-4-1")


def test_an_edit_while_the_checks_run_is_checked_too(host, tmp_path):
    team, turn, _ = finished_and_still_in_its_turn(host, tmp_path, "grep good a.txt && echo spoilt > a.txt")
    turn.over.set()
    assert team.run.wait(PATIENCE).status == "failed"


def test_a_host_that_closes_during_the_last_run_leaves_it_to_the_next(host, tmp_path):
    team, turn, file = finished_and_still_in_its_turn(
        host, tmp_path, "grep slow a.txt && sleep 60; grep good a.txt"
    )
    file.write_text("slow")
    turn.over.set()
    until(lambda: "the user's check" in (team.run.snapshot().wait_reason or ""))
    team.runtime.close()
    assert Reader(team.runtime.root).snapshot(team.run.id).status != "completed"
    file.write_text("spoilt")
    team.runtime = host({"puppet": team.stage})
    team.resumed()
    assert team.run.wait(PATIENCE).status == "failed"


@pytest.mark.parametrize(("check", "status"), [("grep slow a.txt", "completed"), ("false", "failed")])
def test_a_finished_team_is_held_to_the_checks_that_it_is_resumed_with(host, tmp_path, check, status):
    team, turn, file = finished_and_still_in_its_turn(host, tmp_path, "! grep slow a.txt || sleep 60")
    file.write_text("slow")
    turn.over.set()
    until(lambda: "the user's check" in (team.run.snapshot().wait_reason or ""))
    team.runtime.close()
    file.write_text("slower" if status == "completed" else "good")
    team.runtime = host({"puppet": team.stage})
    team.resumed(checks=[check])
    done = team.run.wait(PATIENCE)
    assert (done.status, [each.argv for each in done.team.gate.at_finish]) == (status, [(*check.split(),)])
    assert "checks were changed" in summary(done, Reader(team.runtime.root))


def test_a_pause_that_comes_after_the_finish_is_told_why(host, tmp_path):
    team, _, _ = finished_and_still_in_its_turn(host, tmp_path, GREP)
    done = CliRunner().invoke(main, ["--root", str(team.runtime.root), "pause"])
    assert (done.exit_code, "is ending, so it cannot be paused" in done.output) == (1, True)


@pytest.mark.parametrize("rerunning", [False, True])
def test_a_person_can_stop_a_team_until_its_pass_is_confirmed(host, tmp_path, rerunning):
    team, turn, file = finished_and_still_in_its_turn(
        host, tmp_path, "grep slow a.txt && sleep 60; grep good a.txt"
    )
    file.write_text("slow")
    if rerunning:
        turn.over.set()
        until(lambda: "the user's check" in (team.run.snapshot().wait_reason or ""))
    assert team.run.stop()
    done, reader = team.run.wait(PATIENCE), Reader(team.runtime.root)
    assert (done.status, done.wait_reason, done.team.gate.status) == ("stopped", None, "pending")
    assert "Your checks: not yet passed" in summary(done, reader)
    assert merge(reader, team.run.id, None).merged == ()
    file.write_text("good")
    team.resumed()
    team.lead.finish(summary="Done.")
    done = team.run.wait(PATIENCE)
    assert (done.status, done.team.gate.status) == ("completed", "passed")


def test_a_pass_in_doubt_is_nowhere_shown_as_proof(host, tmp_path):
    team = Team.finished_in_doubt(host, tmp_path)
    done, reader = team.run.wait(PATIENCE), Reader(team.runtime.root)
    assert (done.status, done.team.gate.status, exit_status(done)) == ("completed", "in-doubt", 3)
    assert (done.process.counts.unverified, reader.brief(done.run_id).outcome.status) == (1, "partial")
    text = "\n".join((summary(done, reader), team_text(done.team), work_text(done.team, team.work("a"))))
    for words in ("completed, but is unproven,", "0 accepted; 1 unverified", "  unverified a (check-1)"):
        assert words in text
    assert "passed, exit" not in text
    lines = [
        team_line(each.fact, True) for each in reader.records(done.run_id) if isinstance(each.fact, GateRan)
    ]
    assert lines[-1] == "your checks pass at the finish, but prove nothing"
    [merged] = merge(reader, team.run.id, None).merged
    assert [(each.task.id, each.status) for each in merged.unproven] == [
        ("work:a", "completed_unverified"),
        ("checkout", "completed_unverified"),
    ]


def test_the_first_run_stands_after_a_lost_host_and_a_stop_and_a_person_may_change_the_checks(host, tmp_path):
    make_repository(tmp_path, {"a_test.go": "1"})
    team = Team.start(host, checks=["false"], isolated=True)
    (team.lead.turn.task.workspace / "a_test.go").write_text("2")
    first = team.view.gate.at_start
    team.runtime.close()
    team.stage.turns.clear()
    team.runtime = host({"puppet": team.stage})
    team.resumed()
    assert team.lead.call("finish", summary="Done.")["code"] == "GATE_FAILED"
    team.lead.end()
    assert "The user's check `false` exited with code 1" in until(lambda: team.lead.prompt)
    team.run.stop()
    team.run.wait(PATIENCE)
    team.resumed(checks=["grep 2 a_test.go"])
    assert "The user has changed their checks" in team.lead.prompt
    team.lead.finish(summary="Done.")
    done = team.run.wait(PATIENCE)
    gate = done.team.gate
    assert (gate.status, gate.at_start, [each.path for each in gate.changed_tests]) == (
        "passed",
        first,
        ["a_test.go"],
    )
    assert "were changed when it was resumed" in done.warnings[-1]


def test_a_check_that_cannot_start_ends_the_team_before_any_turn(host):
    team = Team.start(host, checks=["pytset -q"])
    done = team.run.wait(PATIENCE)
    assert (done.status, "`pytset -q` cannot be started" in done.error, team.stage.turns) == (
        "failed",
        True,
        [],
    )
    team.resumed(checks=["./made-later.sh"])
    assert "./made-later.sh (failed at the start)" in team.lead.prompt


def test_a_rehearsal_runs_no_check(tmp_path):
    done = callboard(
        tmp_path, "team", "run", "Go.", "--model", "rehearsal", "--check", "touch ran", "--isolated"
    )
    assert (done.status, "Your checks: not run in a rehearsal\n  touch ran" in done.err) == (0, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("given", "argv"),
    [
        (" pytest -k 'a or b'\r\n", ("pytest", "-k", "a or b")),
        (["pytest", "a;b"], ("pytest", "a;b")),
        *((line, ("sh", "-c", line)) for line in ("make && make test", "CI=1 npm test", "ls *.py", "exit 1")),
        *((bad, None) for bad in (" ", [], "-q", "echo 'a", ["a\0"], 5)),
    ],
)
def test_a_check_is_words_or_a_command_line(given, argv):
    if argv:
        assert with_settings(Settings(), {"checks": [given]}, "here").checks == (argv,)
    else:
        with pytest.raises(BadInput, match="bad value for `checks"):
            with_settings(Settings(), {"checks": [given]}, "here")


def test_settings_that_git_ignores_are_pointed_out(tmp_path):
    (tmp_path / "tests").mkdir()
    make_repository(tmp_path, {"tests/test_a.py": "", "pyproject.toml": "", "package.json": ""})
    access, checks = Access(str(tmp_path), "read"), (("python", "-m", "pytest", "tests/test_a.py"),)
    before = hash_tests(access, checks)
    edits = ["pyproject.toml", "pytest/__main__.py", "tests/.gitignore", "tests/conftest.py"]
    put(tmp_path, dict.fromkeys([*edits, "package.json"], "*"))
    assert [each.path for each in changed_tests(access, checks, before)] == edits


def test_which_files_count_as_tests(tmp_path):
    tests = (
        "test_a.py pkg/a_test.go src/a.test.ts a.spec.js spec/b.rb tests/data/x.json src/ATest.java tests.py"
    )
    tests += " __snapshots__/a.snap A.Tests/B.cs sub/conftest.py jest.config.js ci/run.sh package.json"
    tests += " Makefile pyproject.toml web/package.json"
    others = "latest.py contest/a.py src/attest.c inspect.py README.md"
    access, checks = Access(str(tmp_path), "read"), (("sh", "-c", "./ci/run.sh&&npm test"),)
    put(tmp_path, dict.fromkeys((tests + " " + others).split(), "old"))
    before = hash_tests(access, checks)
    put(tmp_path, dict.fromkeys((tests + " " + others).split(), "new"))
    assert [each.path for each in changed_tests(access, checks, before)] == sorted(tests.split())
