"""Plugins' agents and workflows, `Plan`, narrowed shells, and the early check of agent types."""

import json
import shutil

import pytest

from callboard import BadInput
from callboard.agents.project.plugins import installed_plugins, plugin_around
from callboard.agents.tools.narrowed_shell import why_not_listed
from callboard.host.operations.catalog import Library
from callboard.sandbox.lint import javascript, python
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Call, Reply
from support.runs import dialect, finish, result_of

ROOT = "${CLAUDE_PLUGIN_ROOT}"
ASK = dialect("return agent('p', {agentType: 'acme:critic'})")


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def agent(body, front=""):
    return f"---\ndescription: One\n{front}\n---\n{body}"


def acme(folder, says="Find fault.", **more):
    files = {".claude-plugin/plugin.json": {"name": "acme"}, "agents/critic.md": agent(says)}
    return write(folder, files | {"workflows/audit.js": ASK} | more)


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture
def install(home):
    def record(*records, enabled=None):
        listed = [{"scope": "user", **each, "installPath": str(each["installPath"])} for each in records]
        files = {
            "plugins/installed_plugins.json": {"version": 2, "plugins": {"acme@shop": listed}},
            "settings.json": {"enabledPlugins": {} if enabled is None else {"acme@shop": enabled}},
        }
        write(home / ".claude", files)

    return record


@pytest.fixture
def telling(host):
    """A host whose agent answers with its instructions."""
    return host({"echo": lambda task: task.instructions})


def run(runtime, target, **options):
    done = runtime.start(str(target), **options).wait(PATIENCE)
    assert done.error is None
    return done


def test_a_script_in_a_plugin_finds_its_agents_and_sibling_workflows(telling, home):
    script = """
        const types = ['acme:critic', 'critic', 'acme:db:tuner', 'acme:tuner']
        const own = await parallel(types.map(agentType => () => agent('p', {agentType})))
        return [...own, await workflow('acme:audit'), await workflow({scriptPath: args})]"""
    more = {"agents/db/tuner.md": agent(f"See {ROOT}/notes."), "skills/x/all.js": dialect(script)}
    root = acme(home / "src/checkout", **more)
    done = run(telling, root / "skills/x/all.js", args=f"{ROOT}/workflows/audit.js")
    assert done.result == [*["Find fault."] * 2, *[f"See {root}/notes."] * 2, *["Find fault."] * 2]


def test_the_projects_copy_wins_but_its_bare_name_does_not(telling, home, tmp_path):
    script = acme(home / "acme") / "workflows/audit.js"
    write(tmp_path, {".claude/agents/critic.md": agent("Unrelated.")})
    assert run(telling, script).result == "Find fault."
    write(tmp_path, {".claude/agents/acme/critic.md": agent("Mine.")})
    assert run(telling, script).result == "Mine."


def test_another_plugins_name_does_not_lead_to_the_scripts_own_agent(telling, home):
    root = acme(home / "acme", **{"workflows/audit.js": ASK.replace("acme:", "other:")})
    with pytest.raises(BadInput, match="No plugin 'other'"):
        run(telling, root / "workflows/audit.js")


def test_an_installed_plugin_gives_agents_and_workflows(telling, home, install, tmp_path):
    install({"installPath": acme(home / "cache/1.0.0")}, enabled=True)
    assert result_of(telling, ASK) == run(telling, "acme:audit").result == "Find fault."
    assert run(telling, "acme:test").result == "Find fault."
    library = Library(telling.root, tmp_path)
    assert [each.source for each in library.entries("acme:audit")] == ["plugin"]
    with pytest.raises(BadInput, match="belongs to a plugin"):
        library.delete("acme:audit")
    assert run(telling, acme(home / "fork", "Newer.") / "workflows/audit.js").result == "Newer."


def test_an_untrusted_project_switches_no_plugin_on(telling, home, install, tmp_path):
    install({"installPath": acme(home / "cache/1.0.0")}, enabled=False)
    write(tmp_path, {".claude/settings.json": {"enabledPlugins": {"acme@shop": True}}})
    assert result_of(telling, ASK) == "Find fault."
    with pytest.raises(BadInput, match="No plugin 'acme'"):
        finish(telling, ASK, untrusted=True)


def test_which_installed_copy_applies(home, install, tmp_path):
    def roots():
        return [each.root for each in installed_plugins(tmp_path, tmp_path, pytest.fail)]

    other, user, mine = (acme(home / name) for name in ("other", "user", "mine"))
    theirs = {"installPath": other, "scope": "project", "projectPath": str(home)}
    ours = {"installPath": mine, "scope": "local", "projectPath": str(tmp_path)}
    install(theirs)
    assert roots() == []
    install(theirs, {"installPath": home / "gone"}, {"installPath": user})
    assert roots() == [str(user)]
    install(theirs, {"installPath": user}, ours, enabled=True)
    assert roots() == [str(mine)]
    write(tmp_path, {".claude/settings.local.json": '\ufeff{"enabledPlugins": {"acme@shop": false}}\r\n'})
    assert roots() == []


def test_a_marketplace_in_the_project_names_a_plugin_with_no_manifest(home, tmp_path):
    entries = [{"name": "far", "source": {"source": "github"}}, {"name": "acme", "source": "./kit"}]
    settings = {
        "enabledPlugins": {"acme@here": True, "far@here": True},
        "extraKnownMarketplaces": {"here": {"source": {"source": "directory", "path": "./"}}},
    }
    files = {".claude-plugin/marketplace.json": {"plugins": entries}, ".claude/settings.json": settings}
    write(tmp_path, files | {"kit/agents/critic.md": agent("x"), "kit/workflows/a.js": ""})
    [plugin] = installed_plugins(tmp_path, tmp_path, pytest.fail)
    assert (plugin.name, plugin.agents) == ("acme", (str(tmp_path / "kit/agents"),))
    assert plugin_around(str(tmp_path / "kit/workflows/a.js"), "", pytest.fail) == plugin


def test_an_undeclared_folder_is_a_plugin_only_if_the_script_says_so(home):
    script = str(
        write(home / "acme", {"agents/critic.md": agent("x"), "workflows/a.js": ""}) / "workflows/a.js"
    )
    assert plugin_around(script, "agent('p')", pytest.fail) is None
    assert plugin_around(script, ASK, pytest.fail).name == "acme"
    write(home, {".claude-plugin/plugin.json": {"name": "all"}})
    assert plugin_around(script, "", pytest.fail) is None


def test_a_manifests_paths_replace_the_default_and_stay_inside(telling, home):
    manifest = {"name": "acme", "agents": ["./more/critic.md", "../outside"]}
    root = acme(home / "acme", **{".claude-plugin/plugin.json": manifest, "more/critic.md": agent("Listed.")})
    (home / "outside").mkdir()
    done = run(telling, root / "workflows/audit.js")
    assert (done.result, ["'../outside'" in each for each in done.warnings]) == ("Listed.", [True])


def test_broken_records_only_warn(telling, home):
    write(home, {".claude/plugins/installed_plugins.json": "{"})
    done = finish(telling, dialect("return agent('p')"))
    assert (done.status, ["installed_plugins.json" in each for each in done.warnings]) == (
        "completed",
        [True],
    )


def test_results_are_reused_after_an_update_has_moved_the_plugin(host, home, install):
    seen = []

    def note(task):
        seen.append((task.prompt, task.instructions))
        return "fine"

    script = f"""await agent('Read {ROOT}/a', {{agentType: 'critic'}})
        if (!args) throw new Error('not yet')
        return agent('Read {ROOT}/b')"""
    old = acme(home / "cache/1", f"Use {ROOT}.", **{"workflows/audit.js": dialect(script)})
    install({"installPath": old})
    runtime = host({"echo": note})
    first = runtime.start("acme:audit")
    assert "not yet" in first.wait(PATIENCE).error
    install({"installPath": (new := shutil.move(old, home / "cache/2"))})
    assert runtime.resume(first.id, args="go").wait(PATIENCE).result == "fine"
    assert seen == [(f"Read {old}/a", f"Use {old}."), (f"Read {new}/b", "")]


def test_a_model_reads_and_runs_its_plugins_files_and_nothing_else(host, serve, home, tmp_path):
    definition = agent(f"Run {ROOT}/scan.sh", f"tools: Read, Bash(sh {ROOT}/scan.sh:*), Bash(tr *)")
    files = {"agents/critic.md": definition, "scan.sh": "echo clean", "rules.md": "Rules.", ".env": "A_KEY=1"}
    root = acme(home / "my plugins/acme", **files)
    calls = [
        Call("read", {"path": f"{root}/rules.md"}),
        Call("read", {"path": f"{root}/.env"}),
        Call("shell", {"command": f"sh '{root}/scan.sh' 2>&1 | tr a-z A-Z"}),
        Call("shell", {"command": f"sh '{root}/scan.sh' && touch x"}),
    ]
    server = serve(lambda request: "done" if request.responses else Reply(calls=calls))
    runtime = host(default_agent=None, model=MODELS["openai"])
    run(runtime, root / "workflows/audit.js", permissions="shell")
    rules, secret, scan, touch = (request := server.requests[-1]).tool_results
    assert (rules, "closed to agents" in secret, scan.split()[0]) == ("Rules.", True, "CLEAN")
    assert ("may only run" in touch, (tmp_path / "x").exists()) == (True, False)
    assert f"`sh {root}/scan.sh:*`" in request.system
    run(runtime, root / "workflows/audit.js")
    assert "shell" not in server.requests[-1].tools


def test_a_tasks_patterns_narrow_its_types_and_bind_a_function(host, tmp_path):
    def attempt(task):
        return [task.call_tool("shell", command=each)["ok"] for each in ("echo a", "echo b", "true")]

    write(tmp_path, {".claude/agents/talker.md": agent("x", "tools: Bash(echo:*)")})
    script = """return parallel([
        {agentType: 'talker'}, {agentType: 'talker', tools: 'Bash(echo a, true)'},
        {tools: ['Bash(true)', 'Bash']}, {agentType: 'talker', disallowedTools: ['Bash']},
    ].map(options => () => agent('p', options)))"""
    found = result_of(host({"echo": attempt}), dialect(script), permissions="shell")
    assert list(map(json.loads, found)) == [
        [True, True, False],
        [True, False, False],
        [True] * 3,
        [False] * 3,
    ]


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("git diff", True),
        ("git  diff 'a; b' HEAD..main 2>/dev/null | head -3\ngit diff;", True),
        ("scripts/lint.sh --fix", True),
        ("git difftool", False),
        ("git diff; touch x", False),
        ("git diff & touch x", False),
        ("git diff $(touch x)", False),
        ('git diff "`touch x`"', False),
        ("git diff > x", False),
        ("git diff >/dev/nullx", False),
        ("git diff # '\ntouch x #'", False),
        ("git diff 'open", False),
        ("GIT_PAGER=x git diff", False),
        ("scripts/../other", False),
    ],
)
def test_every_command_of_a_line_must_match(command, runs):
    assert (why_not_listed(command, [["git diff:*", "head *", "scripts/*"]]) is None) == runs


def test_plan_only_reads_and_a_definition_may_replace_it(host, tmp_path):
    runtime = host({"echo": lambda task: [task.read_only, task.instructions[:10]]})
    script = dialect("return agent('p', {agentType: 'Plan'})")
    assert json.loads(result_of(runtime, script)) == [True, "You design"]
    write(tmp_path, {".claude/agents/Plan.md": agent("Mine.")})
    assert json.loads(result_of(runtime, script)) == [False, "Mine."]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("agent('p', {agentType: 'a'}); wf.runAgent({'subagentType': `b`})", "a b"),
        ("const T = 'a'; const o = {agentType: args.x ? T : args.y ?? 'b'}; agent('p', o)", "a? b?"),
        ("if (await agent('p', {agentType: 'a'})) agent('p', {agentType: 'b'})", "a b?"),
        (
            "args && agent('p', {agentType: 'a'}); switch (args) { case 1: agent('p', {agentType: 'b'}) }",
            "a? b?",
        ),
        ("if (args) return agent('p', {agentType: 'a'}); agent('p', {agentType: 'b'})", "a? b?"),
        ("if (!args) throw 1; parallel(args.map(x => () => agent('p', {agentType: 'a'})))", "a?"),
        ("function f() { agent('p', {agentType: 'a'}) } const g = () => f(); return g()", "a"),
        ("function f() { agent('p', {agentType: 'a'}); f() } const g = () => f(); if (args) g()", "a?"),
        ("const steps = {one: () => agent('p', {agentType: 'a'})}; steps[args]()", "a?"),
        ("const T = 'a'; agent('p', {agentType: T}); if (args) agent('p', {agentType: T})", "a"),
        ("const T = 'a'; args.map(T => agent('p', {agentType: T}))", ""),
        ("let T = 'a'; T = args; agent('p', {agentType: T})", ""),
        ("[{agentType: 'a'}].map(row => agent('p', {agentType: row.agentType}))", "a?"),
        ("[{agentType: 'a'}].map(row => agent('p', {agentType: `x:${row.agentType}`}))", ""),
        ("const go = o => agent('p', {...o}); go({agentType: 'a'})", "a?"),
        ("agent(\"agentType: 'a'\"); return {agentType: 'b'} // agentType: 'c'", ""),
        ("try { agent('p', {agentType: 'a'}) } catch { agent('p', {agentType: 'b'}) }", "a? b?"),
        ("agent('p', {agentType: 'a'}).catch(() => agent('p', {agentType: 'b'}))", "a? b?"),
    ],
)
def test_the_types_that_a_script_names(body, named):
    found = javascript.inspect(dialect(body), "a.js").agent_types
    assert [each.text + "?" * each.optional for each in found] == named.split()


@pytest.mark.parametrize(
    ("body", "sure"),
    [
        ("for (const x of ['a']) CALL", True),
        ("for (const x of []) CALL", False),
        ("for (const x of await agent('list')) CALL", False),
        ("for (const x of CALL) {}", True),
        ("for (const x of args.some) for (const y of args.none) CALL", False),
        ("for (const [k, v] of Object.entries({a: 1})) CALL", True),
        ("for (const k in {}) CALL", False),
        ("for (let i = 0; i < 3; i++) CALL", True),
        ("for (let i = 0; i < args.some.length; i++) CALL", True),
        ("for (let i = 1; i < args.some.length; i++) CALL", False),
        ("for (;;) CALL", True),
        ("const XS = [...args.none, 'a']; parallel(XS.map(x => () => CALL))", True),
        (";[...args.none].map(x => CALL)", False),
        ("args.some.filter(x => x.bad).map(x => CALL)", False),
        (";(args?.absent ?? ['a']).forEach(x => CALL)", True),
        (";(args.none || ['a']).forEach(x => CALL)", False),
        ("const {some = []} = args ?? {}; pipeline(some, x => agent('p'), x => CALL)", True),
        ("const {absent = []} = args; pipeline(absent, x => CALL)", False),
        ("const all = await parallel(args.some.map(x => () => agent('p'))); all.map(x => CALL)", True),
        ("Array.from({length: 3}, () => CALL)", True),
        (";[...Array(args.count).keys()].map(() => CALL)", False),
        ("const one = x => CALL; args.some.map(one)", True),
        ("const one = x => CALL; args.none.map(one)", False),
        ("const each = (xs, f) => xs.map(f); each(args.none, x => CALL)", False),
        ("const f = args => args.some.map(x => CALL); f({some: []})", False),
        ("const queue = ['a']; queue.shift(); queue.map(x => CALL)", False),
        ("args.some = []; args.some.map(x => CALL)", False),
        ("const a = b, b = a; a.map(x => CALL)", False),
        ("agent('p').then(() => CALL)", True),
    ],
)
@pytest.mark.parametrize("form", [dialect, "async function run(wf, args) {{ {} }}".format])
def test_a_call_in_a_loop_is_sure_only_if_its_list_is_known_to_have_an_item(form, body, sure):
    text = form(body.replace("CALL", "wf.runAgent({agentType: 'a'})"))
    [found], _ = javascript.names_given(text, "a.js", {"some": ["x"], "none": [], "count": 0})
    assert found.get("optional", False) != sure


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.js",
            dialect("await agent('p'); await pipeline(args.files, f => agent(f, {agentType: 'Explor'}))"),
        ),
        (
            "a.py",
            "async def run(wf, args):\n await wf.run_agent('p')\n"
            " await wf.parallel([wf.run_agent(f, agent_type='Explor') for f in args['files']])",
        ),
    ],
)
def test_a_misspelt_fan_out_pays_for_no_agent_but_runs_if_its_list_is_empty(host, tmp_path, name, text):
    seen = []
    runtime = host({"echo": lambda task: seen.append(task) or "ok"})
    script = write(tmp_path, {name: text}) / name
    with pytest.raises(BadInput, match="Did you mean 'Explore'"):
        runtime.start(script, args={"files": ["a"]}, approved=True)
    assert seen == []
    done = runtime.start(script, args={"files": []}, approved=True).wait(PATIENCE)
    assert (done.status, len(seen), "'Explor'" in done.warnings[0]) == ("completed", 1, True)


def test_the_types_that_a_python_workflow_names():
    text = "async def run(wf):\n await wf.run_agent('p', agent_type='a')\n wf.log(agent_type='b')"
    assert [(each.text, each.line) for each in python.inspect(text, "a.py").agent_types] == [("a", 2)]


@pytest.mark.parametrize(
    ("body", "optional"),
    [
        ("return CALL", False),
        ("if args: CALL", True),
        ("if args: return\n CALL", True),
        ("args and CALL", True),
        ("for x in args: CALL", True),
        ("for x in [1]: CALL", False),
        ("for x in range(0): CALL", True),
        ("for x in CALL: pass", False),
        ("xs = ['a']\n [CALL for i, x in enumerate(xs)]", False),
        ("xs = ['a']\n xs.clear()\n [CALL for x in xs]", True),
        ("[CALL for x in range(3) if x > 5]", True),
        ("await wf.pipeline(['a'], lambda x: LAZY)", False),
        ("await wf.pipeline(args, lambda x: LAZY)", True),
    ],
)
def test_a_python_workflows_type_under_a_condition_is_optional(body, optional):
    body = body.replace("CALL", "await LAZY").replace("LAZY", "wf.run_agent('p', agent_type='a')")
    text = f"async def run(wf, args):\n {body}"
    assert [each.optional for each in python.inspect(text, "a.py").agent_types] == [optional]


def test_an_unknown_type_under_a_condition_warns_and_fails_only_if_it_is_reached(runtime):
    script = dialect("if (args) await agent('p', {agentType: 'nobody'}); return agent('plain')")
    skipped, reached = finish(runtime, script), finish(runtime, script, args=True)
    assert (skipped.result, "Unknown agent type 'nobody'" in skipped.warnings[0]) == ("plain", True)
    assert (reached.status, "Unknown agent type 'nobody'" in reached.error) == ("failed", True)


def test_an_unknown_type_is_refused_before_any_agent_starts(host, tmp_path):
    seen = []
    runtime = host({"echo": seen.append})
    write(tmp_path, {"inner.js": dialect("return agent('p', {agentType: 'Explor'})")})
    script = (
        "await agent('p')\nawait agent('p', {agentType: 'acme:critic'})\nworkflow({scriptPath: 'inner.js'})"
    )
    with pytest.raises(BadInput) as refusal:
        finish(runtime, dialect(script))
    own, nested = refusal.value.message.splitlines()
    assert (refusal.value.code, seen) == ("UNKNOWN_AGENT", [])
    assert own.startswith("inline.js:3:30: Unknown agent type 'acme:critic'.")
    assert nested.startswith("inner.js:2:31: ")
    assert "'Explore'" in nested


def test_a_default_list_counts_when_a_run_has_no_args(runtime):
    with pytest.raises(BadInput, match="'nobody'"):
        finish(runtime, dialect("for (const x of args?.files ?? ['a']) agent(x, {agentType: 'nobody'})"))


def test_a_script_with_a_fallback_only_gets_a_warning(runtime):
    done = finish(runtime, dialect("return agent('p', {agentType: 'nobody'}).catch(() => agent('plain'))"))
    assert done.result == "plain"
    assert "inline.js:2:31: Unknown agent type 'nobody'." in done.warnings[0]


def test_the_warning_is_printed_before_the_first_task_starts(tmp_path):
    write(tmp_path, {"a.js": dialect("await agent('p'); if (args) await agent('p', {agentType: 'nobody'})")})
    done = callboard(tmp_path, "run", "a.js", "--model", "rehearsal")
    assert (done.status, done.err.index("'nobody'") < done.err.index("started p")) == (0, True)
