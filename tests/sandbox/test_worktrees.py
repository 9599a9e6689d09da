import asyncio
import os
import shutil
from pathlib import Path

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.settings import WorktreeSettings
from callboard.protocol.tasks import WorktreePath
from callboard.protocol.turns import Access
from callboard.sandbox.git import worktrees
from callboard.sandbox.working_copy.setup import open_working_copy
from support.workspaces import commit, git, put

BRANCH = "callboard/one"


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "my repö"
    commit(repo, {"a.txt": "a", "pkg/b.txt": "b", ".gitignore": ".callboard/\n__pycache__/\nout/\n"})
    return repo


async def working_copy(workspace, path, branch):
    access = Access(workspace, "shell", data_root=f"{workspace}/.callboard")
    return await open_working_copy(access, WorktreePath(path, branch), WorktreeSettings())


async def opened(*where):
    return (await working_copy(*where)).worktree


def create(repo, workspace=None):
    return asyncio.run(opened(str(workspace or repo), str(repo / ".callboard/trees/one"), BRANCH))


def remove(repo, worktree):
    return asyncio.run(worktrees.remove_if_unchanged(str(repo), worktree))


def test_vet_wants_a_work_tree_with_a_commit(repo, tmp_path):
    asyncio.run(worktrees.vet(str(repo / "pkg")))
    git(tmp_path, "init", "-q", "unborn")
    for folder, reason in {
        tmp_path: "not a git repository",
        tmp_path / "unborn": "no commit yet",
        tmp_path / "missing": "No such file",
        repo / ".git": "no work tree",
    }.items():
        with pytest.raises(Refusal, match=reason) as refusal:
            asyncio.run(worktrees.vet(str(folder)))
        assert refusal.value.code == "NO_GIT_REPOSITORY"


def test_an_unchanged_worktree_goes_with_its_branch(repo):
    put(repo, {"a.txt": "not committed"})
    worktree = create(repo)
    assert worktree.base == git(repo, "rev-parse", "HEAD")
    assert git(worktree.path, "branch", "--show-current") == BRANCH
    assert Path(worktree.path, "a.txt").read_text() == "a"
    put(worktree.path, {"pkg/__pycache__/b.pyc": "cache"})
    assert remove(repo, worktree)
    assert not os.path.exists(worktree.path)
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert (repo / "a.txt").read_text() == "not committed"
    assert remove(repo, worktree)


def test_the_runs_folder_goes_with_its_last_worktree(repo):
    folder = repo / ".callboard/worktrees/run-1"

    async def scenario():
        def make(name):
            return opened(str(repo), str(folder / name), f"callboard/{name}")

        first = await make("a")
        removed, second = await asyncio.gather(worktrees.remove_if_unchanged(str(repo), first), make("b"))
        assert removed
        assert await worktrees.remove_if_unchanged(str(repo), await make("c"))
        assert os.listdir(folder) == ["b"]
        assert await worktrees.remove_if_unchanged(str(repo), second)

    asyncio.run(scenario())
    assert os.listdir(folder.parent) == []


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda path: put(path, {"a.txt": "changed"}), id="modified"),
        pytest.param(lambda path: put(path, {"new/c.txt": "c"}), id="untracked"),
        pytest.param(lambda path: put(path, {"out/report.md": "work"}), id="ignored"),
        pytest.param(lambda path: commit(path, {"c.txt": "c"}), id="committed"),
        pytest.param(lambda path: (git(path, "switch", "-d"), commit(path, {"c": ""})), id="detached"),
        pytest.param(lambda path: (commit(path, {"c": ""}), git(path, "switch", "-d", "HEAD~")), id="left"),
        pytest.param(lambda path: os.unlink(f"{path}/.git"), id="unlinked"),
    ],
)
def test_a_changed_worktree_is_kept(repo, change):
    git(repo, "config", "status.showUntrackedFiles", "no")
    worktree = create(repo)
    change(worktree.path)
    assert not remove(repo, worktree)
    assert Path(worktree.path, "a.txt").exists()
    assert git(repo, "branch", "--list", BRANCH)


def test_creating_again_keeps_the_changes_and_the_base(repo):
    first = create(repo)
    commit(first.path, {"c.txt": "committed"})
    put(first.path, {"a.txt": "changed"})
    commit(repo, {"later.txt": ""})
    assert create(repo) == first
    assert Path(first.path, "a.txt").read_text() == "changed"


def test_a_deleted_worktree_comes_back_with_its_commits(repo):
    first = create(repo)
    commit(first.path, {"c.txt": "committed"})
    shutil.rmtree(first.path)
    assert create(repo) == first
    assert Path(first.path, "c.txt").read_text() == "committed"


def test_a_half_made_worktree_is_made_again(repo):
    first = create(repo)
    record = repo / ".git/worktrees/one"
    (record / "index").rename(record / "index.lock")
    put(record, {"locked": "initializing", "commondir": ""})
    os.unlink(f"{first.path}/a.txt")
    assert create(repo) == first
    assert Path(first.path, "a.txt").read_text() == "a"
    assert remove(repo, first)


def test_a_folder_with_other_files_is_not_touched(repo):
    put(repo, {".callboard/trees/one/mine.txt": "keep"})
    with pytest.raises(Refusal) as refusal:
        create(repo)
    assert refusal.value.code == "WORKTREE_FAILED"
    assert (repo / ".callboard/trees/one/mine.txt").read_text() == "keep"


def test_a_failure_has_gits_message(repo):
    with pytest.raises(Refusal, match="not a valid branch name") as refusal:
        asyncio.run(opened(str(repo), str(repo / ".callboard/x"), "bad..name"))
    assert refusal.value.code == "WORKTREE_FAILED"


@pytest.mark.parametrize("below", ["", "pkg", "not/tracked"])
def test_the_workspace_is_the_same_folder_of_the_worktree(repo, below):
    (repo / below).mkdir(parents=True, exist_ok=True)
    copy = asyncio.run(working_copy(str(repo / below), str(repo / ".callboard/trees/one"), BRANCH))
    worktree, inside = copy.worktree, Path(copy.access.workspace)
    assert inside == Path(worktree.path, below)
    assert inside.is_dir()
    assert remove(repo / below, worktree)


def test_35_at_once(repo):
    async def child(number):
        worktree = await opened(str(repo), str(repo / f".callboard/{number}/tree"), f"c/{number}")
        put(worktree.path, {} if number % 5 else {"a.txt": "changed"})
        return await worktrees.remove_if_unchanged(str(repo), worktree)

    async def main():
        return await asyncio.gather(*map(child, range(35)))

    assert asyncio.run(main()) == [bool(number % 5) for number in range(35)]
    assert len(git(repo, "worktree", "list").splitlines()) == 1 + 7
    assert len(git(repo, "branch").splitlines()) == 1 + 7


@pytest.mark.parametrize("crashed", [False, True])
def test_many_can_ask_for_one_worktree_at_once(repo, crashed):
    path = str(repo / ".callboard/trees/one")
    if crashed:
        git(repo, "worktree", "add", "--no-checkout", "-b", BRANCH, path)

    async def join(name):
        worktree = await opened(str(repo), path, BRANCH)
        put(path, {name: ""})
        return worktree

    async def scenario():
        return await asyncio.gather(*map(join, "wxyz"))

    assert len(set(asyncio.run(scenario()))) == 1
    assert git(path, "status", "--porcelain").splitlines() == [f"?? {name}" for name in "wxyz"]


def test_a_dirty_checkout_is_noted(repo):
    assert asyncio.run(worktrees.dirty_note(str(repo))) is None
    put(repo, {"a.txt": "changed", "new.txt": "", "out/ignored": ""})
    assert asyncio.run(worktrees.dirty_note(str(repo / "pkg"))).endswith("will not see: a.txt, new.txt.")


def test_bytecode_that_is_not_ignored_is_no_work(repo):
    commit(repo, {".gitignore": ".callboard/"})
    worktree = create(repo)
    put(worktree.path, {"pkg/__pycache__/b.pyc": "cache"})
    assert remove(repo, worktree)
    assert not os.path.exists(worktree.path)


def test_a_branch_named_callboard_is_refused_with_a_remedy_that_works(repo):
    git(repo, "branch", "callboard")
    for attempt in (lambda: asyncio.run(worktrees.vet(str(repo))), lambda: create(repo)):
        with pytest.raises(Refusal, match="Rename it: git branch -m callboard ") as refusal:
            attempt()
    git(repo, *refusal.value.message.partition(": git ")[2].split())
    assert create(repo).branch == BRANCH
    asyncio.run(worktrees.vet(str(repo)))
