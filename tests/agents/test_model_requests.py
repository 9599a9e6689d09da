"""What a request carries: instructions, a schema and effort."""

import json
import os

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Answered, Failed
from support.model_server import Error
from support.model_turns import both_wires, in_order, scripted

SCHEMA = {"type": "object", "properties": {"größe": {"type": "integer"}}, "required": ["größe"]}


def enforced(request):
    """The schema that the provider is asked to enforce."""
    if request.wire == "openai":
        return request.body.get("response_format", {}).get("json_schema", {}).get("schema")
    return request.body.get("output_config", {}).get("format", {}).get("schema")


def instructions(workspace, **options):
    with scripted("openai", workspace, in_order("ok")) as (bench, server):
        assert bench.run(**options) == Answered("ok")
    return server.requests[0].system


def test_instructions_put_what_is_shared_first(tmp_path):
    (tmp_path / "AGENTS.md").write_bytes("\ufeffUse tabs.\r\nIt costs $5, naïvely.\r\n".encode())
    (tmp_path / "CLAUDE.md").write_text("Use spaces.")
    text = instructions(
        tmp_path, instructions="You review.", output_schema=SCHEMA, permissions="write", allow=("pytest *",)
    )
    sections = [
        "returned to a program",
        "\nUse tabs.\nIt costs $5, naïvely.\n",
        "Use spaces.",
        "read and change files",
        "`pytest *`",
        "You review.",
        str(tmp_path),
        json.dumps(SCHEMA, ensure_ascii=False),
    ]
    assert sorted(sections, key=text.index) == sections


def test_a_read_only_child_is_told_so(tmp_path):
    assert "not change them" in instructions(tmp_path, permissions="shell", read_only=True)


@pytest.mark.parametrize("kind", ["outside", "hidden", "loop", "fifo"])
def test_an_unfit_agents_file_gives_way_to_the_next(kind, tmp_path):
    workspace = tmp_path / "project"
    (workspace / "root").mkdir(parents=True)
    targets = {"outside": tmp_path / "private", "hidden": workspace / "root" / "private"}
    for target in targets.values():
        target.write_text("Not for models.")
    if kind == "fifo":
        os.mkfifo(workspace / "AGENTS.md")
    else:
        (workspace / "AGENTS.md").symlink_to(targets.get(kind, "AGENTS.md"))
    (workspace / "rules.md").write_text("Use spaces.")
    (workspace / "CLAUDE.md").symlink_to("rules.md")
    text = instructions(workspace, data_root=str(workspace / "root"))
    assert "Not for models." not in text
    assert "Use spaces." in text


def test_a_worktree_inside_the_data_root_has_its_instructions(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "AGENTS.md").write_text("Use tabs.")
    assert "Use tabs." in instructions(tmp_path / "tree", data_root=str(tmp_path))


@both_wires
def test_a_schema_is_enforced_only_without_tools(wire, tmp_path):
    given = json.dumps(SCHEMA)
    with scripted(wire, tmp_path, in_order("{}")) as (bench, server):
        assert bench.run(output_schema=SCHEMA) == Answered("{}")
        assert bench.run(output_schema=SCHEMA, tools=()) == Answered("{}")
    with_tools, without = server.requests
    assert "read" in with_tools.tools
    assert enforced(with_tools) is None
    assert without.tools == []
    assert enforced(without)["required"] == ["größe"]
    assert json.dumps(SCHEMA) == given


@both_wires
def test_a_schema_that_a_provider_would_narrow_or_cannot_take_is_not_enforced(wire, tmp_path):
    counts = {"type": "object", "additionalProperties": {"type": "integer"}}
    schemas = [True, {"type": "object"}, {"type": "object", "properties": {"counts": counts}}]
    with scripted(wire, tmp_path, in_order("{}")) as (bench, server):
        for schema in schemas:
            assert bench.run(output_schema=schema, tools=()) == Answered("{}")
    assert [enforced(request) for request in server.requests] == [None] * 3


@both_wires
def test_a_rejected_schema_falls_back_to_instructions_and_is_remembered(wire, tmp_path):
    def script(request):
        return Error(400, "Invalid schema") if enforced(request) else "{}"

    with scripted(wire, tmp_path, script) as (bench, server):
        for _ in range(2):
            assert bench.run(output_schema=SCHEMA, tools=()) == Answered("{}")
    assert [bool(enforced(request)) for request in server.requests] == [True, False, False]
    assert "größe" in server.requests[1].system


@both_wires
def test_a_repair_is_one_request_without_tools_or_project_instructions(wire, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    with scripted(wire, tmp_path, lambda request: "{}" if request.prompt == "Fix it." else "") as (
        bench,
        server,
    ):
        child = bench.start("Fix it.", repair=True, output_schema=SCHEMA, steers=("late",))
        assert child.finish() == Answered("{}")
        assert isinstance(bench.run("Say nothing.", repair=True, output_schema=SCHEMA), Failed)
    request, _ = server.requests
    assert (request.tools, request.user_texts) == ([], ["Fix it."])
    assert not enforced(request), "it could not say that there was no answer"
    assert "Use tabs." not in request.system
    assert [entry.repair for entry in child.history] == [True]


@pytest.mark.parametrize(
    ("model", "effort", "path", "value"),
    [
        ("openai-chat:scripted", "max", ["reasoning_effort"], "max"),
        ("openai-chat:gpt-5", "low", ["reasoning_effort"], "low"),
        ("anthropic:claude-sonnet-5-5", "xhigh", ["output_config", "effort"], "xhigh"),
        ("anthropic:claude-sonnet-4-5", "medium", ["thinking", "budget_tokens"], 10_000),
        ("anthropic:claude-sonnet-4-5", "max", ["thinking", "budget_tokens"], 32_768),
    ],
)
def test_effort_reaches_the_server(model, effort, path, value, tmp_path):
    with scripted("openai", tmp_path, in_order("ok")) as (bench, server):
        assert bench.run(model=model, effort=effort) == Answered("ok")
    found = body = server.requests[0].body
    for key in path:
        found = found[key]
    assert found == value
    assert body.get("max_tokens", 1) > body.get("thinking", {}).get("budget_tokens", 0)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "openai-chat:scripted", "effort": "heroic"},
        {"model": "openai-chat:gpt-4o"},
        {"model": "openai-chat:gpt-5.4"},
        {"model": "anthropic:claude-3-5-haiku-latest"},
        {"model": "anthropic:claude-sonnet-4-5", "max_tokens": 500},
        {"model": "deepseek:deepseek-chat"},
    ],
    ids=str,
)
def test_effort_that_cannot_work_is_refused(options, tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "dummy")
    with scripted("openai", tmp_path, in_order()) as (bench, _), pytest.raises(Refusal) as refusal:
        bench.turn(**{"effort": "high"} | options)
    assert refusal.value.code == "EFFORT_UNSUPPORTED"


def test_a_child_is_told_its_write_scopes(tmp_path):
    assert "`src`, `a.txt`" in instructions(tmp_path, permissions="write", write_scopes=("src", "a.txt"))


def test_anthropic_is_asked_to_cache_what_will_be_sent_again(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Keep changes small.\n" * 200)
    with scripted("anthropic", tmp_path, in_order("ok")) as (bench, server):
        bench.run()
        bench.run(tools=())
    with_tools, without = (request.body for request in server.requests)
    assert "cache_control" in with_tools or "cache_control" in json.dumps(with_tools["messages"])
    assert "cache_control" in without["system"][0]
    assert "cache_control" not in without
    assert "cache_control" not in json.dumps(without["messages"])


def test_the_anthropic_sdk_makes_no_spans_of_its_own(tmp_path, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with scripted("anthropic", tmp_path, in_order("ok")) as (bench, _):
        assert bench.run() == Answered("ok")
    assert exporter.get_finished_spans() == ()
