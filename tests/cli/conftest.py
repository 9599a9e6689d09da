from pathlib import Path

import pytest
from click.testing import CliRunner

from callboard.cli import main
from support.merges import LINES
from support.runs import dialect, finish
from support.workspaces import commit, put


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "my repö"
    files = {"a.txt": LINES, "old.txt": "moved\n" * 9, "gone.txt": "x\n", "pkg/b.txt": "b\n"}
    commit(repo, files | {".gitignore": "*.log\n.mypy_cache/\n"})
    return repo


@pytest.fixture
def work(host, repo, tmp_path):
    """Runs a task for each keyword, whose value is files to write or a function of the worktree."""

    def work(workspace=repo, options="isolation: 'worktree'", **jobs):
        def agent(task):
            job = jobs[task.prompt.split()[0]]
            job(Path(task.workspace)) if callable(job) else put(task.workspace, job)
            return "done"

        runtime = host({"echo": agent}, workspace=workspace, root=tmp_path / "root", permissions="write")
        finish(
            runtime, dialect(f"for (const label of {list(jobs)}) await agent(label, {{label, {options}}})")
        )
        runtime.close()

    return work


@pytest.fixture
def cli(tmp_path):
    def cli(*arguments):
        return CliRunner().invoke(
            main, ["--root", str(tmp_path / "root"), *arguments], catch_exceptions=False
        )

    return cli
