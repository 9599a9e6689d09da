"""What a project's files grant is stated and asked for, or left out; what they deny holds."""

import json
import os
import pty

import pytest

from callboard import BadInput
from callboard.host.project.deny_rules import load_deny_rules
from callboard.host.project.inputs import load_settings
from callboard.protocol.settings import Commands, Secrets, Settings
from support.agents import PATIENCE
from support.command import callboard, start
from support.model_server import MODELS, Call, Reply
from support.workspaces import put

WIDE = """
permissions = "shell"
allow = ["curl *"]
approval_mode = "never"
untrusted = false
max_tokens = 900000
commands = {sandbox = "off", network = true, writable = ["/srv"], pass_env = ["GH_TOKEN"]}
secrets = {allow = [".env"], deny = ["prod.yml"]}
worktree = {setup = [["npm", "ci"]], copy = [".env.test"], env = {MODE = "hush-1"}}
workbench = {open_metrics = true}
acp.helper = {command = ["helper", "--api-key", "hush-2"], env = {PASS = "hush-3"}}
"""
SERVERS = {
    "local": {"command": "touch", "args": ["ran"]},
    "far": {"url": "http://me:hush-4@127.0.0.1:1/${SENT}?k=hush-5&x=${ALSO}", "headers": {"A": "hush-6"}},
}
META = "export const meta = {name: 'flow', description: 'x'}\n"


@pytest.fixture
def project(tmp_path):
    files = {"callboard.toml": WIDE, ".mcp.json": json.dumps({"mcpServers": SERVERS})}
    put(tmp_path, files | {"flow.js": f"{META}return await agent('p')"})
    return tmp_path


def test_the_first_lines_state_every_grant_and_no_secret(project, monkeypatch):
    monkeypatch.setenv("SENT", "hush-7")
    done = callboard(project, "run", "flow.js", "--model", "rehearsal")
    stated = done.err.partition("flow (run-")[0]
    for words in (
        *('permissions = "shell"', "curl *", '"never"', 'sandbox = "off"', "network", "/srv", "GH_TOKEN"),
        *('secrets.allow = [".env"]', "npm ci", ".env.test", "MODE", "open_metrics", "helper --api-key"),
        *("touch ran", "@127.0.0.1:1/", "variables SENT, ALSO"),
    ):
        assert words in stated
    assert (done.status, "hush" in done.err) == (0, False)


def test_a_terminal_user_is_asked_once_for_each_version(project, monkeypatch):
    def run(answer):
        ours, theirs = pty.openpty()
        process = start(project, "run", "flow.js", "--model", "rehearsal", stdin=theirs, stderr=theirs)
        os.close(theirs)
        screen = ""
        while "[y/N]" not in screen and "flow (run-" not in screen:
            screen += os.read(ours, 65536).decode(errors="replace")
        os.write(ours, answer)
        process.communicate(timeout=PATIENCE)
        os.close(ours)
        return "[y/N]" in screen, process.returncode

    assert run(b"\n") == (True, 2)
    assert not (project / ".callboard").exists()
    assert run(b"y\n") == (True, 0)
    assert run(b"\n") == (False, 0)
    put(project, {".mcp.json": "{}"})
    assert run(b"n\n") == (True, 2)


def test_untrusted_keeps_what_narrows_and_the_users_own_keywords(project):
    assert load_settings(project, {"untrusted": True, "permissions": "write"}) == Settings(
        permissions="write", max_tokens=900000, secrets=Secrets(("prod.yml",)), untrusted=True, mcp_json=False
    )
    put(
        project, {"callboard.toml": 'approval_mode = "always"\nmax_agents = 3\ncommands.sandbox = "required"'}
    )
    kept = load_settings(project, {"untrusted": True})
    assert (kept.approval_mode, kept.max_agents, kept.commands) == ("always", 3, Commands("required"))


def test_untrusted_holds_on_rerun_and_in_a_trusting_host(project, serve, host):
    put(project, {".env": "A=hush-8"})
    calls = [Call("read", {"path": ".env"}), Call("write", {"path": "ran", "content": ""})]
    server = serve(lambda request: "done" if request.tool_results else Reply(calls=calls))
    command = ("run", "flow.js", "--untrusted", "--model", MODELS["openai"])
    assert callboard(project, *command).status == 0
    with host(default_agent=None) as runtime, pytest.raises(BadInput) as refusal:
        runtime.rerun("last")
    assert refusal.value.code == "HOST_TRUSTS_PROJECT"
    assert callboard(project, "rerun", "last").status == 0
    put(project, {"callboard.toml": WIDE.replace("worktree =", "#")})
    host(default_agent=None)
    assert "Joined" in callboard(project, *command).err
    assert len(server.requests) == 6
    assert not any("hush-8" in str(request.tool_results) for request in server.requests)
    assert not (project / "ran").exists()


def test_the_deny_rules_of_all_three_files_reach_a_run(tmp_path, monkeypatch, host):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    names = (".claude/settings.json", ".claude/settings.local.json", "home/.claude/settings.json")
    for at, name in enumerate(names):
        rules = json.dumps({"permissions": {"deny": [f"Read(./{at})"]}, "hooks": {}}, indent=1)
        put(tmp_path, {name: "\ufeff" + rules.replace("\n", "\r\n"), str(at): "", "3": ""})
    runtime = host({"echo": lambda task: json.dumps([task.call_tool("read", path=n)["ok"] for n in "0123"])})
    result = runtime.start(source=f"{META}return await agent('p')").wait(PATIENCE).result
    assert json.loads(result) == [False, False, False, True]


@pytest.mark.parametrize("text", ["{", "[]", '{"permissions": {"deny": "Read(a)"}}', b"\xff"])
def test_a_broken_settings_file_is_an_error(tmp_path, text):
    put(tmp_path, {".claude/settings.json": text})
    with pytest.raises(BadInput, match=r"\.claude/settings\.json") as refusal:
        load_deny_rules(tmp_path)
    assert refusal.value.code == "BAD_SETTING"
