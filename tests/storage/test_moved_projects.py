"""A project that is moved or copied goes on where it is now, and its original is never touched."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from callboard import CallboardError
from callboard.host.operations.diff_and_merge import diff, merge
from callboard.protocol.moves import followed_by, with_new_paths
from callboard.storage import codec
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import REPOSITORY, callboard
from support.runs import dialect, git, make_repository, wait_for_event, wf
from support.team_model import TeamModel

SCRIPT = wf("""
const first = await wf.runAgent({name: 'first', prompt: 'one', isolation: 'worktree'})
await wf.runAgent({name: 'second', prompt: `two ${first.worktree.path}`})
const last = await wf.runAgent({name: 'last', prompt: `last ${first.worktree.path}`})
return last.finalText
""")


class Project:
    """Its run stops short of its last task: interrupted, or else with that task failed."""

    def __init__(self, host, gate, monkeypatch):
        self.host, self.gate, self.monkeypatch = host, gate, monkeypatch
        self.prompts, self.last = [], None

    def work(self, task):
        word = task.prompt.split()[0]
        if word == "last" and self.last:
            return self.last(task)
        self.prompts.append(word)
        Path(task.workspace, f"{word}.txt").write_text(word)
        return task.prompt

    def open(self, workspace, root=None, **settings):
        self.monkeypatch.chdir(workspace)
        given = {"workspace": workspace, "root": root, "default_agent": "work", "permissions": "write"}
        return self.host({"work": self.work}, **given, **settings)

    def begin(self, workspace, root=None, *, released=False, failed=False):
        (workspace / "flow.js").write_text(SCRIPT)
        self.last = (lambda _: 1 / 0) if failed else self.gate
        with self.monkeypatch.context() as patch, self.open(workspace, root) as runtime:
            if released:
                patch.setattr(codec, "pack_launch", lambda launch, _: codec.pack(launch))
            run = runtime.start("flow.js")
            run.wait(PATIENCE) if failed else wait_for_event(run, "agent-started", 3)
        self.prompts, self.last = [], None
        return run.id

    def finish(self, run_id, workspace, root):
        with self.open(workspace, root) as runtime:
            done = runtime.resume(run_id).wait(PATIENCE)
            assert (done.status, self.prompts) == ("completed", ["last"]), done.error
            assert done.result == f"last {root}/worktrees/{run_id}/task-1"
            assert done.outcome.results[0].worktree.path.startswith(str(root))
            assert (workspace / "last.txt").exists()
            assert b"one.txt" in diff(Reader(root), done.run_id, None, binary=False)[0][1]
            assert [each.kept for each in merge(Reader(root), done.run_id, None).merged] == [None]
            assert (workspace / "one.txt").read_text() == "one"
            again = runtime.rerun(done.run_id).wait(PATIENCE)
            runtime.delete_run(again.run_id, force=True)
        assert git(workspace, "branch", "--list", "callboard/*") == ""


@pytest.fixture
def project(host, gate, monkeypatch):
    return Project(host, gate, monkeypatch)


def repository(folder):
    (folder / "sub").mkdir(parents=True)
    make_repository(folder, {"sub/a.txt": "a"})
    return folder


def copy(one, other):
    subprocess.run(["cp", "-a", one, other], check=True)


def contents(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def code_of(action, *arguments):
    with pytest.raises(CallboardError) as raised:
        action(*arguments)
    return raised.value.code


LAYOUTS = {
    "usual": ("app", "app/.callboard"),
    "sub-folder": ("app/sub", "app/sub/.callboard"),
    "root above": ("app/sub", "app/.callboard"),
    "root beside": ("app", "data"),
}


@pytest.mark.parametrize(
    ("layout", "carry", "released", "failed"),
    [
        ("usual", Path.rename, True, True),
        ("sub-folder", copy, True, False),
        ("root above", Path.rename, True, True),
        ("root beside", copy, True, False),
        ("usual", copy, False, True),
        ("root beside", Path.rename, False, False),
    ],
)
def test_a_run_goes_on_in_the_new_place(project, tmp_path, layout, carry, released, failed):
    old, new, (workspace, root) = tmp_path / "old", tmp_path / "new place", LAYOUTS[layout]
    repository(old / "app")
    run_id = project.begin(old / workspace, old / root, released=released, failed=failed)
    carry(old, new)
    before = contents(old)
    project.finish(run_id, new / workspace, new / root)
    assert contents(old) == before


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("moved", ["project", "root", "both apart"])
def test_a_project_and_its_root_may_part(project, tmp_path, moved, released):
    workspace = repository(tmp_path / "app")
    root = workspace / ".callboard" if moved == "root" else tmp_path / "data"
    run_id = project.begin(workspace, root, released=released)
    (tmp_path / "far").mkdir()
    if moved != "project":
        root = root.rename(tmp_path / "far" / ".callboard")
    if moved != "root":
        workspace = workspace.rename(tmp_path / "renamed")
    project.finish(run_id, workspace, root)


def test_a_project_moves_twice_and_another_takes_its_old_place(project, tmp_path):
    run_id = project.begin(repository(tmp_path / "a"), failed=True)
    project.last = lambda _: 1 / 0
    with project.open((tmp_path / "a").rename(tmp_path / "b")) as runtime:
        runtime.resume(run_id).wait(PATIENCE)
    project.last, last = None, (tmp_path / "b").rename(tmp_path / "c")
    before = contents(repository(tmp_path / "b"))
    project.finish(run_id, last, last / ".callboard")
    assert contents(tmp_path / "b") == before


def test_a_worktree_that_git_pruned_after_a_move_is_not_lost(project, tmp_path):
    old, new = repository(tmp_path / "old"), tmp_path / "new"
    run_id = project.begin(old)
    old.rename(new)
    git(new, "worktree", "prune")
    assert not (new / ".git/worktrees").exists()
    project.finish(run_id, new, new / ".callboard")
    assert (new / "sub/a.txt").read_text() == "a"


def test_deleting_in_a_copy_spares_the_original_and_its_live_host(project, tmp_path):
    old, new = repository(tmp_path / "old"), tmp_path / "new"
    run_id = project.begin(old)
    with project.open(old) as original:
        copy(old, new)
        assert callboard(new, "delete", run_id, "--force").status == 0
        assert [run.run_id for run in original.runs()] == [run_id]
    assert git(new, "branch", "--list", "callboard/*") == ""
    project.finish(run_id, old, old / ".callboard")


@pytest.mark.parametrize("command", ["resume", "rerun", "merge"])
def test_a_copy_that_shares_the_root_is_refused(project, tmp_path, command):
    old, new = repository(tmp_path / "old"), tmp_path / "new"
    run_id = project.begin(old, tmp_path / "data", failed=True)
    copy(old, new)
    before = contents(old)
    with project.open(new, tmp_path / "data") as runtime:
        assert code_of(runtime.resume, run_id) == "WORKSPACE_UNCERTAIN"
    done = callboard(new, "--root", tmp_path / "data", command, run_id)
    assert (done.status, "is a copy of it" in done.err, contents(old)) == (2, True, before)


@pytest.mark.parametrize("released", [False, True])
def test_a_lost_workspace_of_a_shared_root_is_not_taken_for_another(project, tmp_path, released):
    home, guest = repository(tmp_path / "home"), repository(tmp_path / "guest")
    project.begin(home, released=released, failed=True)
    run_id = project.begin(guest, home / ".callboard", released=released, failed=True)
    guest.rename(tmp_path / "away")
    assert code_of(project.open(home).resume, run_id) == "NO_WORKSPACE"


def test_a_linked_worktree_may_move_but_its_copy_shares_the_repository(project, tmp_path):
    main, old = repository(tmp_path / "main"), tmp_path / "old"
    git(main, "worktree", "add", "-q", old)
    run_id = project.begin(old)
    copy(old, tmp_path / "copy")
    before = contents(main), contents(old)
    with project.open(tmp_path / "copy") as runtime:
        assert code_of(runtime.resume, run_id) == "WORKTREE_IS_SHARED"
        assert code_of(merge, Reader(runtime.root), run_id, None) == "WORKTREE_IS_SHARED"
        runtime.delete_run(run_id, force=True)
    assert (contents(main), contents(old)) == before
    new = old.rename(tmp_path / "new")
    project.finish(run_id, new, new / ".callboard")


def test_paths_in_the_args_of_a_released_run_lead_to_the_copy(host, gate, tmp_path, monkeypatch):
    old, new = repository(tmp_path / "old"), tmp_path / "new"
    source = dialect("""await agent('wait', {agentType: 'gate'})
        return [await readFile(args), (await check({argv: ['cat', args]})).stdout]""")
    with monkeypatch.context() as patch, host(workspace=old, permissions="shell") as runtime:
        patch.setattr(codec, "pack_launch", lambda launch, _: codec.pack(launch))
        run = runtime.start(source=source, args=str(old / "sub" / "a.txt"))
        gate.wait_for(1)
    copy(old, new)
    (new / "sub" / "a.txt").write_text("copied")
    gate.open()
    done = host(workspace=new, resume=True).get(run.id).wait(PATIENCE)
    assert (done.error, done.result) == (None, ["copied", "copied"])


def test_a_team_goes_on_in_the_copy(serve, tmp_path):
    serve(TeamModel([]))
    old, new = repository(tmp_path / "old"), tmp_path / "new"
    program = {
        "command": [sys.executable, "-m", "support.team_model_host"],
        "env": os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")},
    }
    callboard(old, "model", "attempt-reserved", 2, **program)
    copy(old, new)
    before = contents(old)
    run_id = callboard(new, "model", "none", 1, **program).out.strip()
    assert Reader(new / ".callboard").snapshot(run_id).team.counts == {"accepted": 2}
    assert ((new / "b.txt").exists(), contents(old)) == (True, before)


def test_only_whole_paths_are_rewritten():
    moves = followed_by((("/a", "/p"),), (("/p", "/p/copy"),))
    assert with_new_paths("/a/x '/p' /p/copy/y /p2 /p.bak /q/p /p.", moves) == (
        "/p/copy/x '/p/copy' /p/copy/y /p2 /p.bak /q/p /p/copy."
    )
