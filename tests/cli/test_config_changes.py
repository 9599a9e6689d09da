"""A run's summary points out changes to files that configure agents or run by themselves."""

import pytest

from support.command import callboard
from support.model_server import MODELS, Call, Reply
from support.runs import dialect
from support.team_model import TeamModel, deliverable
from support.workspaces import commit, put

BEFORE = {"AGENTS.md": "See @style.md.", ".github/workflows/ci.yml": "on: push", ".gitignore": ".envrc\n"}


@pytest.mark.parametrize(("make", "isolated"), [(commit, False), (commit, True), (put, False)])
def test_the_summary_names_what_tools_and_commands_changed(serve, tmp_path, make, isolated):
    calls = [
        Call("write", {"path": ".claude/agents/a.md", "content": "x"}),
        Call("write", {"path": "style.md", "content": "x"}),
        Call("write", {"path": "plain.txt", "content": "x"}),
        Call("shell", {"command": "mkdir -p web/.husky; touch web/.husky/pre-commit .envrc"}),
        Call("shell", {"command": "rm .github/workflows/ci.yml"}),
    ]
    replies = iter([Reply(calls=calls), Reply("done")])
    serve(lambda _: next(replies))
    options = "{isolation: 'worktree'}" if isolated else "{}"
    make(tmp_path, BEFORE | {"run.js": dialect(f"return agent('go', {options})")})
    run = callboard(
        tmp_path, "run", "run.js", "--model", MODELS["openai"], "--permissions", "shell", "--json"
    ).json
    wanted = {".claude/agents/a.md", "style.md", "web/.husky/pre-commit"}
    wanted |= set() if isolated else {".envrc"}
    wanted |= {".github/workflows/ci.yml"} if make is commit else set()
    assert {(each["path"], each.get("inWorktree", False)) for each in run["configChanges"]} == {
        (path, isolated) for path in wanted
    }
    assert "run by themselves:\n  .claude/agents/a.md" in callboard(tmp_path, "show", "last").out


def test_a_teams_summary_names_them_too(serve, tmp_path):
    serve(
        TeamModel(
            [deliverable("a", outputs=["a.txt", "AGENTS.md"])], lambda *_: {"a.txt": "x", "AGENTS.md": "x"}
        )
    )
    flags = ("--model", MODELS["openai"], "--permissions", "shell", "--json")
    run = callboard(tmp_path, "team", "run", "Make it.", *flags).json
    assert [each["path"] for each in run["configChanges"]] == ["AGENTS.md"]
