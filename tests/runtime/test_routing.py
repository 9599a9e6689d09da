"""Which agent, model and tools a task gets."""

import socket

import pytest

from callboard import BadInput, Runtime
from support.agents import PATIENCE
from support.model_server import MODELS, Call, Error
from support.runs import assert_edges_pair_up, dialect, fan_out, finish, result_of, wf


@pytest.fixture
def on_model(tmp_path):
    with Runtime(workspace=tmp_path, model=MODELS["openai"]) as runtime:
        yield runtime


def test_tiers_and_aliases_pick_models_and_a_bare_tier_is_reported_once(host, serve):
    serve(lambda request: request.model)
    tiers, aliases = {"fast": "openai-chat:small"}, {"tiny": "fast"}
    runtime = host(default_agent=None, model="openai-chat:usual", tiers=tiers, aliases=aliases)
    script = dialect("return parallel(args.map(model => () => agent('p', {model})))")
    done = finish(runtime, script, args=["haiku", "tiny", "opus", "fable", "inherit", "named"])
    assert done.result == ["small", "small", "usual", "usual", "usual", "named"]
    assert len(done.warnings) == 1
    assert done.warnings[0].startswith("The deep tier has no model of its own")


def test_a_function_receives_the_options_as_written(host):
    runtime = host({"echo": lambda t: [t.model, t.effort, t.tools, t.read_only, t.output_schema]})
    script = dialect(
        "return agent('p', {model: 'opus', effort: 'max', tools: ['Read'], agentType: 'Explore', schema: {}})"
    )
    assert result_of(runtime, script) == ["opus", "max", ["Read"], True, {}]


def test_a_definition_and_the_projects_instructions_reach_the_model(on_model, serve, tmp_path):
    server = serve(lambda request: "fine")
    (tmp_path / "AGENTS.md").write_text("Always use tabs.")
    (tmp_path / ".claude" / "agents").mkdir(parents=True)
    definition = "---\nname: critic\ntools: Read, Bash, WebFetch\nmodel: picky\n---\nFind fault."
    (tmp_path / ".claude" / "agents" / "critic.md").write_text(definition)
    done = finish(on_model, dialect("return agent('p', {agentType: 'kit:critic', tools: ['read', 'write']})"))
    [request] = server.requests
    assert (request.model, request.tools) == ("picky", ["read"])
    assert "Find fault." in request.system
    assert "Always use tabs." in request.system
    assert "WebFetch" in done.warnings[0]


def test_a_tool_beyond_the_permissions_is_refused_and_the_run_names_the_flag(on_model, serve, tmp_path):
    serve(lambda r: r.tool_results[0] if r.tool_results else Call("write", {"path": "a.txt", "content": "x"}))
    done = finish(on_model, dialect("return agent('p')"))
    assert not (tmp_path / "a.txt").exists()
    assert done.warnings == ("The write tool was refused once (a.txt). --permissions write would allow it.",)
    assert finish(on_model, dialect("return agent('p')"), permissions="write").warnings == ()
    assert (tmp_path / "a.txt").read_text() == "x"


def test_a_model_that_must_change_a_file_and_may_not_is_refused_before_it_costs(on_model, serve):
    server = serve(lambda request: "fine")
    script = dialect("return agent('p', {verification: {requiresMutation: true, ...args}})")
    assert "requiresMutation needs --permissions write" in finish(on_model, script, args={}).error
    [warning] = finish(on_model, script, args={}, model="rehearsal").warnings
    assert (warning.startswith("In a real run"), server.requests) == (True, [])
    assert finish(on_model, script, args={"enforcement": "warn"}).result == "fine"
    assert finish(on_model, script, args={}, allow=["touch *"]).process.counts.failed == 1
    assert len(server.requests) == 4


def test_a_hosts_own_tool_can_be_the_mutation_at_any_level(host, serve, tmp_path):
    def stamp() -> str:
        """Write the stamp."""
        return str((tmp_path / "stamp.txt").write_text("x"))

    serve(lambda request: "done" if request.tool_results else Call("stamp"))
    runtime = host(default_agent=None, model=MODELS["openai"], tools=[stamp])
    script = dialect("return agent('p', {tools: ['stamp'], verification: {requiresMutation: true}})")
    assert result_of(runtime, script) == "done"


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("status", [401, 404])
def test_a_wrong_key_or_model_fails_the_run_once_even_if_the_script_catches(host, serve, wire, status):
    server = serve(lambda request: Error(status))
    runtime = host(default_agent=None, model=MODELS[wire])
    script = dialect(
        "return Promise.all(Array.from({length: 500}, (_, i) => agent('t' + i).catch(() => null)))"
    )
    run = runtime.start(source=script)
    done = run.wait(PATIENCE)
    assert done.status == "failed"
    assert MODELS[wire] in done.error
    assert len(server.requests) <= 35
    assert_edges_pair_up(run.events())


def test_an_unreachable_server_fails_the_run_and_is_named(on_model, monkeypatch):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        done = finish(on_model, fan_out(100, agent="general-purpose"))
    assert (done.status, done.total_spawned) == ("failed", 35)
    assert url in done.error


def test_one_bad_response_fails_only_its_task(on_model, serve):
    serve(lambda request: Error(400) if request.prompt == "t1" else "fine")
    assert result_of(on_model, fan_out(3, agent="general-purpose")) == ["fine", None, "fine"]


def test_stop_closes_the_request(on_model, serve):
    server = serve(lambda request: str(request.disconnected.wait(PATIENCE)))
    run = on_model.start(source=dialect("return agent('p')"))
    server.wait_until(lambda: server.in_flight)
    assert run.stop("Enough.")
    assert server.requests[0].disconnected.wait(PATIENCE)
    assert (run.wait(0).status, run.wait(0).error) == ("stopped", "Enough.")
    assert not run.stop()


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({}, "NO_MODEL"),
        ({"model": "claude"}, "UNKNOWN_MODEL"),
        ({"model": MODELS["anthropic"]}, "MISSING_KEY"),
        ({"default_agent": "nobody"}, "UNKNOWN_AGENT"),
    ],
)
def test_no_run_exists_without_a_usable_agent(tmp_path, settings, code):
    with Runtime(workspace=tmp_path, **settings) as runtime:
        with pytest.raises(BadInput) as refusal:
            runtime.start(source=dialect("return agent('p')"))
        assert refusal.value.code == code
        assert runtime.runs() == []


def test_a_script_without_agents_needs_no_model(tmp_path):
    with Runtime(workspace=tmp_path) as runtime:
        assert result_of(runtime, wf("return 6 * 7")) == 42


def test_a_rehearsal_replaces_every_agent_and_touches_nothing(host, gate, tmp_path):
    script = wf("""
        const outputSchema = {type: 'object', properties: {files: {type: 'array', items: {type: 'string'}}}}
        const task = {name: 'n', prompt: 'p', subagentType: 'gate', model: 'opus',
          isolation: 'worktree', outputSchema}
        const {taskId} = await wf.spawnAgent(task)
        const {structured} = await wf.wait(taskId)
        await wf.send(taskId, 'more')
        return structured.files.length""")
    done = finish(host(model="rehearsal"), script)
    assert (done.result >= 1, done.rehearsal, done.warnings, gate.entered) == (True, True, (), [])
    assert [path.name for path in tmp_path.iterdir()] == [".callboard"]


def test_the_original_default_transport_stands_for_the_default_agent(runtime):
    script = wf("return wf.runAgent({name: 'a', prompt: 'hello', subagentType: 'spawn'})")
    assert result_of(runtime, script)["finalText"] == "hello"
