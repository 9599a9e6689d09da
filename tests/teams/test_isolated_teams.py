"""A team with `isolated` works in one worktree, which `diff`, `merge` and `prune` treat as any other."""

import pytest

from callboard import BadInput
from callboard.host.operations.diff_and_merge import diff, merge
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.merges import trees
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, make_repository
from support.team_model import TeamModel, deliverable
from support.teams import Team, until


@pytest.fixture
def repo(tmp_path):
    make_repository(tmp_path, {"old.txt": "old\n"})
    return tmp_path


def changed(team):
    found = diff(Reader(team.runtime.root), team.run.id, None, binary=False)
    return [(each.status, [file.path for file in each.files]) for each, _ in found]


def test_models_work_in_a_set_up_worktree_and_leave_one_change_to_merge(host, serve, repo):
    serve(TeamModel([deliverable("a"), deliverable("b")]))
    (repo / "draft.txt").write_text("mine")
    setup = {"setup": [["sh", "-c", "echo once >> set-up.log"]]}
    with host(default_agent=None, model=MODELS["openai"], permissions="shell", worktree=setup) as runtime:
        done = runtime.start_team("Make it.", isolated=True).wait(PATIENCE)
        assert runtime.prune(keep=0).deleted == ()
    assert (done.status, done.to_json()["nextStep"], trees(repo)) == ("completed", {"action": "merge"}, 1)
    assert "will not see: draft.txt" in done.warnings[0]
    assert not (repo / "a.txt").exists()
    assert (repo / done.team.worktree / "set-up.log").read_text() == "once\n"
    assert "Changes wait in the team's worktree" in callboard(repo, "show", "last").out
    merged = callboard(repo, "merge", "last")
    assert (merged.status, "unproven" in merged.out, trees(repo)) == (0, False, 0)
    assert sorted(path.name for path in repo.glob("[!.]*")) == ["a.txt", "b.txt", "draft.txt", "old.txt"]


def test_the_worktree_lasts_through_a_lost_host_and_a_stop(host, repo):
    team = Team.start(host, isolated=True)
    ann = team.hire()
    ann.delegate("a", "b")
    team["a"].produce()
    ann.accept("a")
    reader = Reader(team.runtime.root)
    assert changed(team) == [("running", ["a.txt"])]
    team.runtime.close()
    assert changed(team) == [("interrupted", ["a.txt"])]

    team.stage.turns.clear()
    team.runtime = host({"puppet": team.stage})
    with pytest.raises(BadInput, match="must go on there"):
        team.resumed(isolated=False)
    team.resumed()
    team["b"].work_report(outcome="failed", code="NO_INPUT")
    team.run.stop()
    team.run.wait(PATIENCE)
    report = merge(reader, team.run.id, None)
    assert (report.merged, [each.status for each in report.skipped]) == ((), ["stopped"])

    team.resumed()
    team["b"].produce()
    team["ann"].accept("b")
    team.lead.finish(summary="Done.")
    assert team.run.wait(PATIENCE).team.counts == {"accepted": 2}
    [merged] = merge(reader, team.run.id, None).merged
    assert ([file.path for file in merged.files], merged.unproven, merged.kept) == (
        ["a.txt", "b.txt"],
        (),
        None,
    )


def test_two_isolated_teams_may_write_the_same_file_and_an_unchanged_worktree_is_removed(host, repo):
    one = Team.start(host, isolated=True)
    other = one.another()
    for team in (one, other):
        team.hire().delegate("a")
        team.running(1)
    (made := one["a"].turn.task.workspace / "a.txt").write_text("good")
    one["a"].work_report(outcome="produced", artifacts=[{"path": str(made)}])
    assert one.work("a").receipt.artifacts[0].path == "a.txt"
    for team in (one, other):
        team.run.stop()
        team.run.wait(PATIENCE)
    assert (changed(one), changed(other), trees(repo)) == ([("stopped", ["a.txt"])], [], 1)


def test_a_set_up_is_waited_for_and_its_failure_ends_the_team_before_any_turn(host, repo):
    team = Team.start(host, isolated=True, worktree={"setup": [["sleep", "60"]]})
    assert until(lambda: team.run.snapshot().wait_reason) == "its worktree's set-up"
    assert team.member("lead").wait.reason == "its worktree's set-up"
    team.run.stop()
    assert team.run.wait(PATIENCE).status == "stopped"
    team.runtime.close()
    team = Team.start(host, isolated=True, worktree={"setup": [["sh", "-c", "echo no compiler; exit 3"]]})
    done = team.run.wait(PATIENCE)
    assert (done.status, "no compiler" in done.error, team.stage.turns, trees(repo)) == (
        "failed",
        True,
        [],
        0,
    )


def test_it_needs_a_repository_and_is_not_for_workflows(host):
    runtime = host(isolated=True)
    with pytest.raises(BadInput) as refusal:
        runtime.start_team("Make it.")
    assert refusal.value.code == "NO_GIT_REPOSITORY"
    with pytest.raises(BadInput, match="`isolated` is for teams"):
        runtime.start(source=dialect("return 1"), isolated=True)
    assert runtime.start(source=dialect("return agent('hi')")).wait(PATIENCE).result == "hi"
    assert runtime.start_team("Rehearse.", model="rehearsal").wait(PATIENCE).status == "completed"


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_what_a_leads_background_command_spoils_during_the_checks_is_not_merged(host, serve, repo, sandbox):
    spoil = "until [ -e tested ]; do sleep 0.02; done; echo bad > a.txt"
    check = "grep good a.txt && touch tested && until grep bad a.txt; do sleep 0.02; done"
    calls = [
        Call("shell", {"command": "echo good > a.txt"}),
        Call("shell", {"command": spoil, "background": True}),
        Call("team_finish", {"summary": "Done."}),
    ]
    serve(lambda request: Reply("Done.") if request.responses else Reply(calls=calls))
    runtime = host(
        default_agent=None, model=MODELS["openai"], permissions="shell", commands={"sandbox": sandbox}
    )
    done = runtime.start_team("Make it.", isolated=True, checks=[check]).wait(PATIENCE)
    assert (done.status, done.team.gate.status) == ("failed", "failed")
    assert merge(Reader(runtime.root), done.run_id, None).merged == ()
