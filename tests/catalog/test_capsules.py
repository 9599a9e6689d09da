"""A capsule is read strictly, and its manifest governs its run."""

import json

import pytest

from callboard import BadInput
from callboard.protocol.capsule import json_schema, read_capsule
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.runs import data_of, dialect, make_repository, result_of, wait_for_event, wf

IDS = {
    "type": "object",
    "required": ["ids"],
    "properties": {"ids": {"type": "array", "items": {"type": "integer"}}, "note": {"type": "json"}},
    "additionalProperties": False,
}


def tasks(count, agent="echo"):
    return wf(
        f"return wf.parallel(Array.from({{length: {count}}},"
        f" (_, i) => () => wf.runAgent({{name: 't' + i, prompt: 't' + i, subagentType: '{agent}'}})))"
    )


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (capsule() | {"version": 2}, "version: "),
        (capsule() | {"extra": 1}, "unknown field `extra`"),
        (capsule() | {"intent": None}, "intent: Expected an object, got null"),
        (capsule() | {"source": " "}, "source: Expected text that is not blank"),
        (capsule() | {"requires": {"environment": ["docker"]}}, "requires.environment[0]: "),
        (capsule("Bad_Name"), "manifest.name: Expected 1 to 64 of a-z"),
        (capsule("ok\n"), "manifest.name: "),
        (capsule(phases=[]), "manifest.phases: "),
        (capsule(maxAgents=True), "manifest.maxAgents: "),
        (capsule(plannedAgents=99), "manifest.plannedAgents: 99 is above maxAgents, 8"),
        (capsule(maxConcurrency=9), "manifest.maxConcurrency: 9 is above"),
        (
            capsule(inputSchema={"type": "array"}),
            "manifest.inputSchema: The field `items` is missing",
        ),
        (capsule(inputSchema={"type": "object", "required": ["x"]}), "inputSchema.required: 'x' is not"),
        (
            capsule(inputSchema={"type": "object", "properties": {"a": {"type": "string", "title": "A"}}}),
            "manifest.inputSchema.properties.a: It has an unknown field `title`",
        ),
        ([], "Expected an object, got a list"),
    ],
)
def test_a_malformed_capsule_is_refused_with_the_path_of_its_field(given, said):
    with pytest.raises(BadInput) as refused:
        read_capsule(given, "x.workflow.json")
    assert refused.value.code == "BAD_CAPSULE"
    assert said in refused.value.message


def test_an_input_schema_becomes_the_json_schema_that_means_the_same():
    assert json_schema({"type": "json"}) == {}
    assert json_schema({"type": "string", "enum": ["a"], "const": "b"}) == {"type": "string", "enum": ["a"]}


def test_args_that_fail_the_input_schema_start_nothing(runtime, tmp_path):
    shelve(tmp_path / ".dsh", capsule(source=wf("return args.ids"), inputSchema=IDS))
    for args, said in (
        ({"ids": ["1"]}, "$.ids[0]"),
        (None, "ids"),
        ({"ids": [], "x": 1}, "x"),
        ("text", "object"),
    ):
        with pytest.raises(BadInput) as refused:
            runtime.start("sample", args=args)
        assert refused.value.code == "BAD_ARGS"
        assert said in refused.value.message
    assert runtime.runs() == []
    done = runtime.start("sample", args={"ids": [1], "note": [None]}).wait(PATIENCE)
    assert (done.result, done.source, done.execution) == ([1], "project", "capability-generated")
    with pytest.raises(BadInput, match="inputSchema"):
        runtime.rerun(done.run_id, args={})


@pytest.mark.parametrize(
    ("requires", "said"),
    [
        ({"environment": ["git-repo"]}, "a git repository"),
        ({"environment": ["worktree-capable"]}, "worktrees"),
        ({"tools": ["read", "web_search"]}, "the tool 'web_search' (pass --web)"),
        ({"mcp": ["github"]}, "the MCP server 'github'"),
        ({"skills": ["pdf"]}, "the skill 'pdf'"),
    ],
)
def test_an_unmet_requirement_starts_nothing(runtime, tmp_path, requires, said):
    shelve(tmp_path / ".dsh", capsule() | {"requires": requires})
    with pytest.raises(BadInput) as refused:
        runtime.start("sample")
    assert (refused.value.code, runtime.runs()) == ("UNMET_REQUIREMENT", [])
    assert said in refused.value.message


def test_requirements_that_are_met(runtime, tmp_path):
    make_repository(tmp_path, {"a": "a"})
    requires = {
        "environment": ["git-repo", "worktree-capable"],
        "tools": ["read", "grep", "glob"],
        "modelTiers": ["fast"],
        "userInteraction": True,
    }
    shelve(tmp_path / ".dsh", capsule() | {"requires": requires})
    assert runtime.start("sample").wait(PATIENCE).status == "completed"


def test_a_maximum_above_its_ceiling_is_refused_and_a_lower_limit_of_the_run_wins(host, tmp_path):
    runtime = host(max_agents=8)
    with pytest.raises(BadInput, match=r"manifest\.maxAgents: 9 is above the max_agents setting, 8"):
        runtime.start(source=tasks(1), manifest=capsule(maxAgents=9)["manifest"])
    done = runtime.start(source=tasks(3), manifest=capsule()["manifest"], max_agents=2).wait(PATIENCE)
    assert "--max-agents" in done.error
    assert (
        "manifest's maxAgents" in runtime.start(source=tasks(9), manifest=capsule()["manifest"]).wait().error
    )


def test_a_read_only_manifest_binds_every_task(host):
    runtime = host({"echo": lambda task: str(task.read_only)}, permissions="write")
    manifest = capsule(readOnly=True)["manifest"]
    assert result_of(runtime, tasks(1), manifest=manifest)[0]["finalText"] == "True"
    writer = wf("return wf.runAgent({name: 'w', prompt: 'w', readOnly: false})")
    assert "manifest is read-only" in runtime.start(source=writer, manifest=manifest).wait(PATIENCE).error


def test_max_concurrency_holds_through_a_pause_and_is_the_wait_reason(runtime, gate):
    run = runtime.start(source=tasks(8, "gate"), manifest=capsule(maxConcurrency=2)["manifest"])
    wait_for_event(run, "agent-started", 2)
    assert "maxConcurrency of 2" in run.snapshot().wait_reason
    assert run.pause()
    assert run.resume()
    gate.open()
    done = run.wait(PATIENCE)
    assert (done.outcome.status, done.total_spawned, done.cost.peak_concurrency) == ("completed", 8, 2)


def test_the_token_budget_is_the_default_limit(runtime):
    manifest, total = capsule(tokenBudget=500)["manifest"], wf("return wf.budget.total")
    assert result_of(runtime, total, manifest=manifest) == 500
    assert result_of(runtime, total, manifest=manifest, max_tokens=900) == 900


def test_a_nested_capsule_has_its_args_checked_and_the_outer_manifest_governs(runtime, tmp_path):
    shelve(tmp_path / ".dsh", capsule(source=tasks(2), inputSchema=IDS, maxAgents=1, maxConcurrency=1))
    script = dialect(
        "const bad = await workflow('sample', {ids: 'x'}).catch(error => error.code)\n"
        "return [bad, (await workflow('sample', {ids: []})).length]"
    )
    assert result_of(runtime, script) == ["BAD_ARGS", 2]


def test_resume_sees_whether_a_capsule_has_changed(runtime, tmp_path):
    path = shelve(tmp_path / ".dsh", capsule(source=tasks(1, "fail"), readOnly=True))
    first = runtime.start("sample").wait(PATIENCE)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4))
    again = runtime.resume(first.run_id)
    assert data_of(again, "workflow-started")[0]["workflow"] == "sample"
    shelve(tmp_path / ".dsh", capsule(source=tasks(1, "fail"), readOnly=False))
    with pytest.raises(BadInput) as refused:
        runtime.resume(first.run_id)
    assert refused.value.code == "SCRIPT_CHANGED"
