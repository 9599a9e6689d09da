"""What whole runs are billed by a provider with a prompt cache."""

import json

import pytest
from click.testing import CliRunner

from callboard.agents.model.instructions import prompt
from callboard.cli.commands.usage import usage
from callboard.storage.reader import Reader
from callboard.storage.spending import spending_of_root
from support.agents import PATIENCE
from support.billing_server import CACHING_MODELS, PATIENT, blocks_of
from support.model_server import MODELS, Call
from support.runs import dialect, make_repository, result_of


def text(label, lines=200):
    return "".join(f"{label} {n}: say why it is needed.\n" for n in range(lines))


def fan_out(host, prompts, model=CACHING_MODELS["anthropic"], options=None, **settings):
    runtime = host(default_agent=None, model=model, **{"slots": 4} | PATIENT | settings)
    tasks = json.dumps([[each, options(n) if options else {}] for n, each in enumerate(prompts)])
    assert all(result_of(runtime, dialect(f"return parallel({tasks}.map(task => () => agent(...task)))")))
    return runtime


def writes(server, tokens=1000):
    return sum(charge.cache_write > tokens for charge in server.charges)


@pytest.mark.parametrize("api", CACHING_MODELS)
def test_prompts_that_share_their_start_pay_for_it_once_and_read_the_same(host, provider, tmp_path, api):
    server, prompts = provider(), [f"{text('Criterion')}Judge item {n}." for n in range(6)]
    fan_out(host, prompts, CACHING_MODELS[api], lambda _: {"tools": []} if api == "chat" else {})
    assert server.bill / server.ideal < 1.1
    assert sorted("".join(request.user_texts) for request in server.requests) == prompts
    system = "\n\n".join(
        [
            *(prompt("role"), prompt("material")),
            prompt("project", name="AGENTS.md", text=(tmp_path / "AGENTS.md").read_text().strip()),
            *(prompt("no_tools" if api == "chat" else "may_read"), prompt("workspace", path=str(tmp_path))),
        ]
    )
    assert {request.system for request in server.requests} == {system}
    keys = {request.body.get("prompt_cache_key") for request in server.requests}
    assert len(keys) == 1
    assert (None not in keys) == (api == "automatic")


def test_a_breakpoint_never_divides_a_provider_key(host, provider, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", key := "dummy-divided-in-two-halves")
    server, start = provider(), "x" * 500
    fan_out(host, [f"{start}{key}", f"{start}{key[:9]}!"])
    sent = {"".join(request.user_texts) for request in server.requests}
    assert sent == {f"{start}[hidden:OTHER_API_KEY]", f"{start}{key[:9]}!"}


def test_an_unknown_server_is_sent_nothing_about_caches(host, provider):
    server = provider()
    fan_out(host, [f"{text('Criterion')}Judge item {n}." for n in range(2)], MODELS["openai"])
    for request in server.requests:
        assert "cache" not in json.dumps([*request.body, request.body["messages"][1:]])
        assert [type(message["content"]) for message in request.body["messages"]] == [str, str]


def test_each_group_within_a_fan_out_pays_for_its_own_text_once(host, provider):
    server = provider()
    fan_out(host, [f"{text('Criterion')}{text(f'File {n % 3}')}Judge aspect {n}." for n in range(9)])
    assert writes(server) == 3
    assert server.bill / server.ideal < 1.05


def test_a_request_keeps_to_four_breakpoints_however_deep_groups_nest(host, provider):
    server = provider()
    prompts = [
        "".join(text(f"Part {k}", 20) for k in range(depth)) + f"Item {depth}." for depth in range(1, 8)
    ]
    fan_out(host, prompts)
    assert max(sum(block.marked for block in blocks_of(each.body)) for each in server.requests) == 4
    assert sorted("".join(request.user_texts) for request in server.requests) == sorted(prompts)


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_what_differs_by_task_comes_after_the_shared_instructions(host, provider, tmp_path, api):
    def options(n):
        return {"schema": {"type": "string", "title": f"Answer {n}"}, "writeScopes": [f"{n}.txt"]}

    server = provider(lambda _: '"Done."')
    fan_out(host, ["Do it."] * 4, CACHING_MODELS[api], options, permissions="write")
    assert writes(server) == 1
    assert not any(request.body.get("instructions") for request in server.requests)


@pytest.mark.parametrize("api", ["anthropic", "responses", "chat"])
def test_agent_types_share_the_projects_instructions_and_each_its_own(host, provider, tmp_path, api):
    (folder := tmp_path / ".claude/agents").mkdir(parents=True)
    for name in "ab":
        (folder / f"{name}.md").write_text(f"---\nname: {name}\ndescription: d\n---\n{text(name)}")
    server = provider()
    fan_out(
        host,
        [f"Item {n}." for n in range(6)],
        CACHING_MODELS[api],
        lambda n: {"agentType": "ab"[n % 2], "tools": []},
    )
    assert writes(server) == 2
    assert server.bill / server.ideal < 1.05


def test_agents_in_worktrees_share_a_prefix_and_each_caches_its_conversation(host, provider, tmp_path):
    make_repository(tmp_path, {"AGENTS.md": text("Rule"), "part.txt": text("Line", 50)})
    server = provider(lambda r: Call("read", {"path": "part.txt"}) if r.responses < 2 else "Read.")
    fan_out(host, [f"Review topic {n}." for n in range(3)], options=lambda _: {"isolation": "worktree"})
    assert writes(server) == 1
    assert server.bill / server.ideal < 1.15


def test_a_loop_caches_the_text_that_keeps_coming_back(host, provider):
    server, runtime = provider(), host(default_agent=None, model=CACHING_MODELS["anthropic"])
    loop = f"for (let n = 0; n < 5; n++) await agent({json.dumps(text('Criterion'))} + n, {{tools: []}})"
    result_of(runtime, dialect(loop))
    assert [charge.input > 1000 for charge in server.charges] == [True, True, False, False, False]
    assert [charge.cache_write > 1000 for charge in server.charges] == [True, False, True, False, False]


def test_prompts_stop_being_written_once_tasks_prove_to_end_at_their_first_response(host, provider):
    server = provider()
    fan_out(host, [text(f"{n} File") for n in range(14)], slots=1)
    assert server.charges[1].cache_write > 1000
    assert server.charges[-1].cache_write == 0


def test_a_resume_reuses_results_whatever_their_breakpoints_were(host, provider, tmp_path):
    server, runtime = provider(), host(default_agent=None, model=CACHING_MODELS["anthropic"])

    def script(count):
        prompts = json.dumps([f"{text('Criterion')}Item {n}." for n in range(count)])
        return dialect(f"return parallel({prompts}.map(prompt => () => agent(prompt)))")

    (first := runtime.start(source=script(1))).wait(PATIENCE)
    (longer := tmp_path / "longer.js").write_text(script(3))
    assert runtime.resume(first.id, script=longer).wait(PATIENCE).cost.cache_hits == 1
    assert len(server.requests) == 3


def test_usage_gives_the_share_that_was_read_and_what_that_saved(host, provider, tmp_path):
    server = provider()
    rates = {
        "provider": "*",
        "model": "*",
        "input": 1e6,
        "output": 5e6,
        "cache_read": 1e5,
        "cache_write": 1.25e6,
    }
    fan_out(host, [f"Item {n}." for n in range(4)], prices=[rates])
    spending = spending_of_root(Reader(tmp_path / ".callboard"))
    input = sum(each.input + each.cache_read + each.cache_write for each in server.charges)
    uncached = input + 5 * sum(each.output for each in server.charges)
    assert spending.cache_read_share == pytest.approx(sum(each.cache_read for each in server.charges) / input)
    assert spending.total.cache_savings == {"USD": pytest.approx(uncached - server.bill)}
    said = CliRunner().invoke(usage, obj=tmp_path / ".callboard").output
    assert f"{spending.cache_read_share:.0%} of input was read from the prompt cache, which saved " in said
