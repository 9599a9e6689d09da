import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from callboard.host.operations import diff_and_merge as isolated
from callboard.protocol.errors import CallboardError
from callboard.storage.reader import Reader
from support.command import callboard
from support.merges import LINES, every_kind, everything, files, trees
from support.runs import dialect
from support.workspaces import commit, git, put


def test_the_piped_diff_applies_and_equals_the_merge(work, cli, repo, tmp_path):
    work(all=every_kind)
    before = everything(repo)
    [shown] = json.loads(cli("diff", "last", "--json").stdout)["worktrees"]
    assert {file["path"]: (file["status"], file["oldPath"], file["added"]) for file in shown["files"]} == {
        "a.txt": ("modified", None, 1),
        "committed.txt": ("added", None, 1),
        "gone.txt": ("deleted", None, 0),
        "link": ("added", None, 1),
        "new name.txt": ("renamed", "old.txt", 0),
        "pkg/b.txt": ("modified", None, 0),
        "raw.txt": ("added", None, 1),
        "x.bin": ("added", None, None),
    }
    assert "old.txt -> new name.txt" in cli("diff", "last", "all", "--stat").stdout
    patch = cli("diff", "last").stdout_bytes
    assert everything(repo) == before

    git(tmp_path, "clone", "-q", str(repo), "copy")
    subprocess.run(["git", "apply"], cwd=tmp_path / "copy", input=patch, check=True, capture_output=True)
    assert json.loads(cli("show", "last", "--json").stdout)["nextStep"] == {"action": "merge"}
    assert cli("merge", "last").exit_code == 0
    assert "nextStep" not in json.loads(cli("show", "last", "--json").stdout)
    assert files(repo) == files(tmp_path / "copy")
    assert everything(repo)[".git/index"] == before[".git/index"]
    assert (trees(repo), os.path.exists(shown["path"])) == (0, False)
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    again = cli("merge", "last")
    assert (again.exit_code, again.stdout.startswith("No unmerged changes")) == (0, True)


def test_a_terminal_gets_no_control_characters(work, tmp_path):
    work(one={"raw.txt": "\x1b[2J\n"})
    near, far = os.openpty()
    with open(near, "rb", 0) as terminal, open(far, "wb"):
        assert callboard(tmp_path, "--root", "root", "diff", stdout=far).status == 0
        shown = b""
        while b"[2J" not in shown:
            shown += terminal.read(4096)
    assert b"+\\x1b[2J" in shown


def test_a_merge_is_three_way_into_a_moved_and_dirty_checkout(work, cli, repo):
    work(
        repo / "pkg",
        one={"../a.txt": LINES.replace("\n5\n", "\nfive\n")},
        two={"../a.txt": LINES + "end\n", "c.txt": "c"},
    )
    commit(repo, {"a.txt": "start\n" + LINES})
    git(repo, "update-index", "--assume-unchanged", "a.txt")
    put(repo, {"a.txt": "start\n" + LINES.replace("12", "twelve"), "mine.txt": "mine", "pkg/b.txt": "staged"})
    git(repo, "add", "pkg/b.txt")
    assert cli("merge", "last").exit_code == 0
    wanted = "start\n" + LINES.replace("12", "twelve").replace("\n5\n", "\nfive\n") + "end\n"
    assert (repo / "a.txt").read_text() == wanted
    assert git(repo, "status", "--porcelain").splitlines() == ["M  pkg/b.txt", "?? mine.txt", "?? pkg/c.txt"]


def test_a_conflict_between_worktrees_changes_nothing(work, cli, repo):
    work(fine={"new.txt": ""}, one={"a.txt": "one"}, two={"a.txt": "two"})
    before = everything(repo)
    done = cli("merge", "last")
    assert done.exit_code == 1
    assert "Conflict in a.txt: task-2 (one), task-3 (two)." in done.stderr
    assert (everything(repo), trees(repo)) == (before, 3)
    assert cli("merge", "last", "two").exit_code == 0
    assert ((repo / "a.txt").read_text(), trees(repo)) == ("two", 2)


@pytest.mark.parametrize(
    ("theirs", "mine", "path"),
    [
        ("a.txt", "a.txt", "a.txt"),
        ("new", "new", "new"),
        ("x.log", "x.log", "x.log"),
        ("x.log/in", "x.log", "x.log"),
        ("new", "new/x.log", "new"),
    ],
)
def test_the_users_own_files_are_never_overwritten(work, cli, repo, theirs, mine, path):
    work(one={theirs: "theirs", ".gitignore": ""})
    put(repo, {mine: "mine"})
    before = everything(repo)
    done = cli("merge", "last", "--json")
    assert done.exit_code == 1
    report = json.loads(done.stdout)
    tasks = [{"id": "task-1", "name": "one", "runId": report["runId"]}]
    assert report["conflicts"] == [{"path": path, "tasks": tasks, "withCheckout": True}]
    assert everything(repo) == before


def test_a_failed_task_is_taken_only_by_name(work, cli, repo):
    def fail(tree):
        put(tree, {"half.txt": ""})
        raise ValueError("no luck")

    work(good={"new.txt": ""}, bad=fail)
    assert "Skipped task-2 (bad): failed." in cli("merge", "last").stdout
    assert git(repo, "status", "--porcelain") == "?? new.txt"
    assert cli("merge", "last", "bad").exit_code == 0
    assert ((repo / "half.txt").exists(), trees(repo)) == (True, 0)


def test_what_a_merge_does_not_carry_keeps_the_worktree(work, cli, repo):
    def nest(tree):
        commit(tree / "vendor", {"v.txt": "v"})

    work(one={"a.txt": "one", "report.log": "kept"}, two=nest)
    first, second = json.loads(cli("merge", "last", "--json").stdout)["merged"]
    assert (first["kept"].endswith("report.log"), second["kept"].endswith("vendor/")) == (True, True)
    put(repo, {"a.txt": "edited since"})
    Path(first["path"], "report.log").unlink()
    assert cli("merge", "last").exit_code == 0
    assert ((repo / "a.txt").read_text(), trees(repo)) == ("edited since", 1)


def test_commits_are_merged_even_if_the_folder_is_gone(work, cli, repo):
    work(one=lambda tree: commit(tree, {"new.txt": "new"}))
    shutil.rmtree(json.loads(cli("diff", "--json").stdout)["worktrees"][0]["path"])
    assert cli("merge", "last").exit_code == 0
    assert ((repo / "new.txt").read_text(), trees(repo)) == ("new", 0)


def test_a_live_run_keeps_what_it_is_using(host, gate, cli, repo, tmp_path):
    def agent(task):
        name = task.prompt.split()[0]
        put(task.workspace, {name: ""})
        return gate(task) if name == "slow" else "done"

    runtime = host({"echo": agent}, workspace=repo, root=tmp_path / "root", permissions="write")
    script = """await agent('first', {worktree: 'item'}); await agent('plain', {label: 'plain'})
        await agent('slow', {label: 'slow', isolation: 'worktree'})
        await agent('second', {worktree: 'item'})"""
    run = runtime.start(source=dialect(script))
    gate.wait_for(1)
    reader = Reader(runtime.root)
    for task, code in {"slow": "TASK_RUNNING", "plain": "NO_WORKTREE"}.items():
        with pytest.raises(CallboardError) as refusal:
            isolated.merge(reader, reader.find("last"), task)
        assert refusal.value.code == code
    assert "(slow): running." in cli("merge", "last").stdout
    assert ((repo / "first").exists(), (repo / "slow").exists(), trees(repo)) == (True, False, 2)
    gate.open()
    run.wait()
    report = json.loads(cli("merge", "last", "--json").stdout)
    assert [[file["path"] for file in each["files"]] for each in report["merged"]] == [["second"], ["slow"]]
    assert trees(repo) == 0
