"""A missing ability is told to the model, and named with its remedy wherever the run is shown."""

import json
import re
import shlex
import socket
import sys

import pytest

from callboard import Runtime
from callboard.cli.render.summary import summary
from callboard.protocol.abilities.tools import tools_named
from callboard.protocol.settings import Commands
from callboard.protocol.turns import Access
from callboard.sandbox.commands.confinement import find_bubblewrap
from callboard.sandbox.commands.lacks import lacks_of
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, finish, wf
from support.site import Page, Site
from support.teams import Team, deliverable

confined = pytest.mark.skipif(not find_bubblewrap(Commands())[0], reason="needs bubblewrap")
MODEL = MODELS["openai"]
ID = re.compile(r"background command (\S+)")
GH_LOGIN = "To get started with GitHub CLI, please run:  gh auth login"


def calling(*calls):
    return lambda request: "done" if request.responses else Reply(calls=calls)


def remedies(run):
    return {each.ability: each.remedy for each in run.missing or ()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_calls_of_absent_tools_are_explained_and_summed_up(tmp_path, serve):
    names = ["WebSearch", "web_fetch", "Task", "Bash", "mcp__jira__find", "Edit", "Read", "reed"]
    server = serve(calling(*map(Call, names)))
    body = "return parallel(['a', 'b'].map(label => () => agent('Go.', {label, disallowedTools: ['Edit']})))"
    with Runtime(workspace=tmp_path, model=MODEL) as runtime:
        run = finish(runtime, dialect(body))
        shown = summary(run, Reader(runtime.root))
    told = dict(zip(names, server.requests[-1].tool_results, strict=True))
    for name, cause in {
        "WebSearch": "--web",
        "web_fetch": "--web",
        "Task": "Do the work yourself",
        "Bash": "--permissions shell",
        "mcp__jira__find": ".mcp.json",
        "Edit": "disallowedTools",
        "Read": "is called read",
        "reed": "Did you mean 'read'",
    }.items():
        assert cause in told[name]
    assert run.status == "completed"
    assert set(remedies(run)) == {"web", "Task", "shell", "mcp__jira", "edit"}
    web = next(each for each in run.to_json()["missing"] if each["ability"] == "web")
    assert sorted(web["taskIds"]) == ["task-1", "task-2"]
    assert "--web (web.enabled) would allow it. Needed by 2 tasks" in web["message"]
    assert shown.count(web["message"]) == 1


@pytest.mark.parametrize("paths", [["/forbidden"], ["/paper"], ["/loop"], ["/", "/absent"]])
def test_a_task_that_gets_no_page_is_no_plain_success(tmp_path, serve, paths):
    with Site() as site:
        site.pages |= {
            "/": Page("Home", "text/plain"),
            "/forbidden": Page(status=403),
            "/paper": Page(b"%PDF-1.7", "application/pdf"),
            "/loop": Page(status=302, location="/loop"),
        }
        steps = [*(Call("WebFetch", {"url": site.url + path}) for path in paths), "done"]
        serve(lambda request: steps[request.responses])
        with Runtime(workspace=tmp_path, model=MODEL, web={"enabled": True, "allow_local": True}) as runtime:
            run = finish(runtime, dialect("return agent('Go.', {tools: ['WebFetch']})"))
    assert [paths[0] in each.example for each in run.missing or ()] == ([] if "/" in paths else [True])
    assert bool(run.warnings) == ("/" not in paths)


def test_a_model_that_invents_tools_cannot_flood_the_run(tmp_path, serve):
    serve(calling(*(Call(f"invented_{n}") for n in range(100))))
    with Runtime(workspace=tmp_path, model=MODEL) as runtime:
        assert len(finish(runtime, dialect("return agent('Go.')")).missing) == 10


def test_a_reused_result_still_says_what_it_was_made_without(tmp_path, serve):
    server = serve(calling(Call("WebSearch", {"query": "x"})))
    script, body = tmp_path / "a.js", dialect("await agent('Go.', {label: 'find'})\nreturn ")
    script.write_text(body + "0")
    with Runtime(workspace=tmp_path, model=MODEL) as runtime:
        run = runtime.start(str(script)).wait(PATIENCE)
        for edit in "12":
            script.write_text(body + edit)
            run = runtime.resume(run.run_id, script=str(script), web=True).wait(PATIENCE)
            assert (run.cost.cache_hits, len(server.requests), list(remedies(run))) == (1, 2, ["web"])
            assert "1 task (find). `resume --redo NAME`" in run.warnings[1]


@confined
@pytest.mark.parametrize("network", [False, True])
def test_a_command_or_check_that_cannot_reach_a_server_is_told_why(tmp_path, serve, network):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        write(tmp_path, {"reach.py": f"import socket\nsocket.create_connection({listener.getsockname()})"})
        server = serve(calling(Call("shell", {"command": f"{sys.executable} reach.py 2>&1 | tail -1"})))
        check = json.dumps({"argv": [sys.executable, "reach.py"]})
        settings = {"model": MODEL, "permissions": "shell", "commands": {"network": network}}
        with Runtime(workspace=tmp_path, **settings) as runtime:
            run = finish(runtime, dialect("return agent('Go.')"))
            checked = finish(runtime, dialect(f"return check({check})"))
    assert ("commands.network = true" in server.requests[-1].tool_results[0]) != network
    assert list(remedies(run)) == list(remedies(checked)) == ([] if network else ["network"])


@pytest.mark.parametrize("passed", [False, True])
def test_a_command_with_no_login_names_the_variable_to_pass(tmp_path, serve, monkeypatch, passed):
    monkeypatch.setenv("GH_TOKEN", "dummy-token")
    write(tmp_path, {"gh": f'[ "$GH_TOKEN" ] || {{ echo "{GH_LOGIN}" >&2; exit 4; }}'})
    server = serve(calling(Call("shell", {"command": "sh gh pr list"})))
    commands = {"pass_env": ["GH_TOKEN"] * passed, "network": True}
    with Runtime(workspace=tmp_path, model=MODEL, permissions="shell", commands=commands) as runtime:
        run = finish(runtime, dialect("return agent('Go.')"))
    for text in (server.requests[-1].tool_results[0], " ".join(run.warnings)):
        assert ('commands.pass_env = ["GH_TOKEN"]' in text.replace("\\", "")) != passed
        assert "dummy-token" not in text


@confined
@pytest.mark.parametrize(
    ("line", "code", "stdout", "stderr", "expected"),
    [
        ("git fetch", 128, "", "fatal: unable to access: Could not resolve host: a.test", ["network"]),
        ("npm ci 2>&1 | tail", 0, "npm error getaddrinfo EAI_AGAIN a.test", "", ["network"]),
        ("curl -s https://a.test | jq .", 0, "", "", ["network"]),
        ("curl -s localhost:5432", 7, "", "", ["network"]),
        ("gh pr list", 4, "", GH_LOGIN, ["credential", "network"]),
        ("python a.py", 1, "", "KeyError: 'STRIPE_API_KEY'", ["credential"]),
        ("./serve & curl -s http://localhost:3000", 7, "", "", []),
        ("cat old.log", 0, f"Network is unreachable\n{GH_LOGIN}", "", []),
        ("echo curl https://a.test", 0, "", "", []),
        ("pytest", 1, "E   OSError: [Errno -3] Temporary failure in name resolution", "", ["network"]),
        ("npm test", 1, "Error: connect ECONNREFUSED 127.0.0.1:5432", "", ["network"]),
        ("npm test", 1, "  \u2713 retries on connection refused\n  \u2715 adds", "", []),
        ("npm test", 1, "  12 |  if (e.code === 'ENOTFOUND') retry()", "", []),
        ("npm test", 1, "", "ReferenceError: MAPS_API_KEY is not defined", []),
        ("cargo test", 101, "error: name resolution failed for `x`", "", []),
        ("pytest", 1, "E   KeyError: 'PRIMARY_KEY'\nE   ValueError: missing END_TOKEN", "", []),
        ("pytest", 1, '    raise ValueError("MAPS_API_KEY is not set")\nE   assert 1 == 2', "", []),
        ("pytest", 1, "E   AssertionError: assert 'ok' == 'Connection refused'", "", []),
        ("pytest -s 2>&1", 0, "WARNING retrying: Connection refused\n3 passed", "", []),
        ("pytest", 1, "assert STRIPE_API_KEY == 'x'", "", []),
    ],
)
def test_the_cause_is_read_from_the_outcome(tmp_path, line, code, stdout, stderr, expected):
    found = lacks_of(line, code, stdout, stderr, Access(str(tmp_path), "shell"))
    assert [each.ability for each in found] == expected
    unconfined = Access(str(tmp_path), "shell", commands=Commands(sandbox="off"))
    assert "network" not in [each.ability for each in lacks_of(line, code, stdout, stderr, unconfined)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use WebSearch/WebFetch, then the `Task` tool.", ["WebSearch", "WebFetch", "Task"]),
        ("Search the web. Call mcp__jira__find.", ["WebSearch", "mcp__jira__find"]),
        ("If you are not sure, use WebFetch. Don't guess, search the web.", ["WebFetch", "WebSearch"]),
        ("Use web search to find prices. Research each vendor online.", ["WebSearch"] * 2),
        ("Search the web folder, search the web/ tests and look up the online flag.", []),
        ("Never edit, commit, or search the web. Do not use Bash, WebSearch or WebFetch.", []),
        ("Do not edit files. Use TodoWrite.", ["TodoWrite"]),
        ("Do NOT use WebSearch or WebFetch, and don't call the Agent tool.", []),
        ("Task: review the Agent class in src/web_fetch.py and MyWebSearch.", []),
    ],
)
def test_a_text_asks_for_a_tool_only_by_naming_it_as_one(text, expected):
    assert [name for name, _ in tools_named(text)] == expected


RESEARCH = {
    "a.js": dialect(
        "// TodoWrite\n"
        "await agent('Look it up with WebSearch.', {disallowedTools: ['NotebookEdit']})\n"
        "return agent('Go on. ' + (args?.more ?? ''), {agentType: 'digger'})"
    ),
    ".claude/agents/digger.md": "---\ntools: Read, WebFetch\n---\nAsk with AskUserQuestion.",
}


def test_lint_points_out_prompts_and_agent_files(tmp_path):
    write(tmp_path, RESEARCH)
    done = callboard(tmp_path, "lint", "a.js", "--json")
    assert done.status == 0
    assert [(each["code"], each["line"], each["message"].split(".")[0]) for each in done.json] == [
        ("MISSING_TOOL", 3, "The script asks for WebSearch"),
        ("MISSING_TOOL", 4, "The agent type 'digger' asks for WebFetch"),
        ("MISSING_TOOL", 4, "The agent type 'digger' asks for AskUserQuestion"),
    ]
    write(tmp_path, {"callboard.toml": "[web]\nenabled = true"})
    assert len(callboard(tmp_path, "lint", "a.js", "--json").json) == 1


def test_lint_reads_the_agent_files_of_the_scripts_plugin(tmp_path):
    files = {
        "kit/.claude-plugin/plugin.json": "{}",
        "kit/agents/digger.md": "---\ntools: Task\n---\nDig.",
        "kit/workflows/a.js": dialect("return agent('Go.', {agentType: 'kit:digger'})"),
    }
    write(tmp_path, files)
    assert "'kit:digger' asks for Task" in callboard(tmp_path, "lint", "kit/workflows/a.js").out


@confined
def test_gh_is_not_stopped_by_the_login_that_it_may_not_read(tmp_path_factory, host, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    write(home, {".config/gh/hosts.yml": "oauth_token: dummy"})
    monkeypatch.setenv("HOME", str(home))
    runtime = host(
        {"echo": lambda task: task.call_tool("shell", command="echo $GH_CONFIG_DIR")["stdout"]},
        permissions="shell",
    )
    assert finish(runtime, dialect("return agent('a')")).result == "/tmp/.gh\n"


@pytest.mark.parametrize("model", ["rehearsal", MODEL])
def test_a_run_warns_of_named_tools_though_no_agent_calls_them(tmp_path, serve, model):
    serve(lambda _: "done")
    write(tmp_path, RESEARCH)
    with Runtime(workspace=tmp_path, model=model) as runtime:
        args = {"more": "Use the Task tool."}
        off, on = (runtime.start("a.js", args=args, web=web).wait(PATIENCE) for web in (False, True))
    assert any("A prompt asks for WebSearch" in each and "--web" in each for each in off.warnings)
    assert any("'digger' asks for AskUserQuestion" in each for each in off.warnings)
    assert any("asks for Task" in each for each in off.warnings) == (model == "rehearsal")
    assert not any("--web" in each and "asks for" in each for each in on.warnings)


@pytest.mark.parametrize(
    ("permissions", "flags"), [("read", ["shell", "write"]), ("write", ["shell"]), ("shell", [])]
)
def test_listed_tools_that_the_permissions_withhold_are_named(tmp_path, permissions, flags):
    write(tmp_path, {".claude/agents/fixer.md": "---\ntools: Bash(git:*), Edit\n---\nFix."})
    with Runtime(workspace=tmp_path, model="rehearsal", permissions=permissions) as runtime:
        run = finish(runtime, dialect("return agent('Go.', {agentType: 'fixer'})"))
        plain = finish(runtime, dialect("return agent('Go.', {disallowedTools: ['Write']})"))
    assert re.findall(r"--permissions (\w+)", " ".join(run.warnings or ())) == flags
    assert not plain.warnings


def test_a_teams_goal_is_a_prompt_too(tmp_path):
    with Runtime(workspace=tmp_path, model="rehearsal") as runtime:
        run = runtime.start_team("Use WebSearch to compare parsers.").wait(PATIENCE)
    assert sum("--web" in each for each in run.warnings) == 1


HOOKS = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}


@pytest.mark.parametrize(
    ("settings", "times"), [(HOOKS, 1), ({"hooks": {"Stop": []}}, 0), (HOOKS | {"disableAllHooks": True}, 0)]
)
def test_hooks_are_not_run_and_the_run_says_so_once(tmp_path, host, settings, times):
    write(
        tmp_path,
        dict.fromkeys((".claude/settings.json", ".claude/settings.local.json"), json.dumps(settings)),
    )
    run = finish(host(), dialect("await agent('a'); return agent('b')"))
    assert sum("does not run hooks" in each for each in run.warnings) == times
    assert not (tmp_path / "ran").exists()


NO_KEY = ["sh", "-uc", "echo DEPLOY_TOKEN is not set >&2; exit 1"]


def test_a_failed_verification_tells_its_agent_and_the_run(tmp_path, serve):
    server = serve(lambda _: "done")
    task = json.dumps({"name": "a", "prompt": "a", "verification": {"checks": [{"argv": NO_KEY}]}})
    with Runtime(workspace=tmp_path, model=MODEL, permissions="shell") as runtime:
        run = finish(runtime, wf(f"await wf.runAgent({task})"))
    assert "Commands were not given DEPLOY_TOKEN" in server.requests[-1].last_user
    assert [(each.ability, each.task_ids) for each in run.missing] == [("credential", ("task-1",))]


def test_a_background_command_is_explained_too(tmp_path, serve):
    server = serve(
        lambda request: [
            Call("shell", {"command": shlex.join(NO_KEY), "background": True}),
            Call(
                "shell_output",
                {"id": request.responses and ID.search(request.tool_results[0])[1], "wait_seconds": 20},
            ),
            "done",
        ][request.responses]
    )
    with Runtime(workspace=tmp_path, model=MODEL, permissions="shell") as runtime:
        run = finish(runtime, dialect("return agent('Go.')"))
    assert "commands.pass_env" in "".join(server.requests[-1].tool_results)
    assert [each.example for each in run.missing] == [shlex.join(NO_KEY)]


def test_in_a_team_calls_and_checks_are_named_alike(host):
    team = Team.start(host)
    ann, check = team.hire(), {"command": NO_KEY[0], "argv": NO_KEY[1:]}
    ann.delegate(deliverable("a", checks=[{"check_id": "c", "acceptance_indexes": [0], **check}]))
    assert "--web" in team["a"].turn.task.call_tool("WebSearch", query="x")["message"]
    team["a"].produce()
    assert "commands.pass_env" in ann.call("exec_check", work_id="a", **check)["hint"]
    assert set(remedies(team.run.snapshot())) == {"web", "credential"}
