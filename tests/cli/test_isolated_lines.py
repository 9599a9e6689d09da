"""`diff` and `merge` across linked runs, checks and unproven tasks."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from callboard.cli import main
from support.agents import PATIENCE
from support.runs import dialect, finish
from support.workspaces import commit, git, put


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", {"a.txt": "a", ".gitignore": "node_modules/\n"})
    return tmp_path / "repo"


@pytest.fixture
def broken():
    return {"bad"}


@pytest.fixture
def runtime(host, repo, tmp_path, broken):
    """Its agent writes the file that the prompt names, fails if that is broken, and lists its folder."""

    def agent(task):
        name = task.prompt.split()[0]
        put(task.workspace, {name: "x"})
        assert name not in broken
        return " ".join(path.name for path in Path(task.workspace).iterdir())

    return host({"echo": agent}, workspace=repo, root=tmp_path / "root", permissions="shell")


@pytest.fixture
def cli(tmp_path):
    def cli(*arguments):
        done = CliRunner().invoke(main, ["--root", str(tmp_path / "root"), *arguments])
        assert done.exit_code == 0, (done.output, done.exception)
        return done

    return cli


def shown(cli, *arguments):
    return json.loads(cli("diff", *arguments, "--json").stdout)["worktrees"]


@pytest.mark.parametrize("ending", ["return seen", "if (!seen) throw Error('no'); return seen"])
def test_a_shared_worktree_stays_while_its_run_can_be_resumed(runtime, cli, repo, broken, ending):
    script = "await agent('one', {worktree: 'w'}); const seen = await agent('bad', {worktree: 'w'});"
    first = finish(runtime, dialect(script + ending))
    assert "can be resumed" in cli("merge", "last", "task-1").stdout
    broken.clear()
    assert "one" in runtime.resume(first.run_id).wait(PATIENCE).result.split()
    [merged] = json.loads(cli("merge", first.run_id, "--json").stdout)["merged"]
    assert (merged["kept"], merged["unproven"], git(repo, "branch", "--list", "callboard/*")) == (
        None,
        [],
        "",
    )


def test_what_only_a_check_changed_is_shown_and_merged(runtime, cli, repo):
    finish(runtime, dialect("await check({argv: ['touch', 'made'], worktree: 'w'})"))
    assert "Changes wait in 1 worktree (checks)" in cli("show", "last").stdout
    [tree] = shown(cli)
    assert (tree["status"], shown(cli, "last", tree["tasks"][0]["id"])) == ("checks_only", [tree])
    assert "(checks in w)" in cli("merge", "last").stdout
    assert ((repo / "made").exists(), Path(tree["path"]).exists()) == (True, False)


def test_a_worktree_that_only_an_ancestor_used_is_shown_and_merged(runtime, cli, repo, tmp_path):
    first = finish(runtime, dialect("await agent('old', {label: 'old', worktree: 'old'})"))
    put(tmp_path, {"new.js": dialect("await agent('new', {worktree: 'new'})")})
    second = runtime.resume(first.run_id, script=tmp_path / "new.js").wait(PATIENCE)
    old, new = shown(cli)
    assert [tree["tasks"][0]["runId"] for tree in (old, new)] == [first.run_id, second.run_id]
    assert shown(cli, "last", "old") == shown(cli, first.run_id) == [old]
    assert "(old) of " in cli("merge", "last").stdout
    assert git(repo, "status", "--porcelain").splitlines() == ["?? new", "?? old"]


def test_unproven_changes_are_flagged(runtime, cli):
    script = """await agent('bad', {label: 'bad', worktree: 'w'}); await agent('fine', {worktree: 'w'})
        await agent('weak', {label: 'weak', isolation: 'worktree',
          verification: {enforcement: 'warn', checks: [{argv: ['false']}]}})"""
    finish(runtime, dialect(script))
    statuses = [[each["status"] for each in tree["unproven"]] for tree in shown(cli)]
    assert statuses == [["failed"], ["completed_unverified"]]
    for text in (cli("diff").stderr, cli("diff", "--stat").stdout, cli("merge", "last").stdout):
        assert "Warning: task-1 (bad) failed" in text
        assert "Warning: task-3 (weak) did not pass its verification" in text


def test_a_merge_keeps_a_verified_output_that_git_ignores(runtime, cli):
    options = "{isolation: 'worktree', verification: {requiredChangedPaths: ['node_modules/x']}}"
    finish(runtime, dialect(f"await agent('node_modules/x', {options})"))
    [merged] = json.loads(cli("merge", "last", "--json").stdout)["merged"]
    assert merged["kept"].endswith("node_modules/x")
    assert Path(merged["path"], "node_modules/x").exists()


def test_a_worktree_discarded_as_the_manual_says_is_gone(runtime, cli, repo):
    finish(runtime, dialect("await agent('one', {worktree: 'w'})"))
    [tree] = shown(cli)
    git(repo, "worktree", "remove", "--force", tree["path"])
    git(repo, "branch", "-D", tree["branch"])
    assert shown(cli) == []
