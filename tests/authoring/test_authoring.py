"""A scripted scout and author, through the real model loop."""

import re

import pytest
from msgspec import UNSET

from callboard.host.drafting import rehearse as smoking
from callboard.host.drafting.author import author, guide
from callboard.host.drafting.drafts import AuthoringFailed
from callboard.host.operations.catalog import Library
from callboard.protocol.capsule import Capsule, read_wrapper
from callboard.protocol.errors import BadInput
from callboard.protocol.settings import Settings
from support.model_server import MODELS, Reply, Tokens

META = "export const meta = { name: 'count-words' }\n"


@pytest.fixture
def writer(host):
    return host(default_agent=None, model=MODELS["openai"], tiers={"fast": "small", "deep": "large"})


def capsule_of(reply):
    return Capsule.of(read_wrapper({k: v for k, v in reply.items() if k != "source"}, ""), reply["source"])


def smoke(folder, reply):
    return smoking.smoke(capsule_of(reply), UNSET, folder / "root", folder, Settings())


def test_a_broken_draft_is_repaired_and_nothing_is_saved(writer, model, draft, tmp_path):
    forged = draft() | {"provenance": {"createdAt": "never"}}
    served = model(draft(META + "return await agent('x'"), draft(maxConcurrency=9), forged)
    seen = []
    made = author(
        writer, "Count $words", workspace=tmp_path, permissions="shell", on_run=lambda r: seen.append(r.id)
    )

    assert (made.attempts, made.rehearsed_agents, made.permissions) == (3, 2, "read")
    assert made.capsule.intent.original_request == "Count $words"
    assert made.capsule.provenance.created_at.startswith("20")
    assert list(made.run_ids) == seen == [run.run_id for run in reversed(writer.runs())]
    assert {run.permissions for run in writer.runs()} == {"read"}
    assert [request.model for request in served.requests] == ["small", "large", "large", "large"]
    assert all(set(request.tools) == {"read", "list", "search"} for request in served.requests)
    assert guide() in served.prompts[0]
    assert "Two Markdown files." in served.prompts[0]
    assert re.search(r"count-words.workflow.json:2:\d+: error: .*\[SYNTAX\]", served.prompts[1])
    assert "manifest.maxConcurrency: 9 is above maxAgents" in served.prompts[2]
    assert Library(writer.root, tmp_path).starts("count-words") is None


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("agent('x'); return 1", "UNAWAITED_AGENT"),
        ("await agent('x')", "returned nothing"),
        ("return parallel([() => agent(promt)])", "count-words.workflow.json:2:.*promt"),
        ("for (let i = 0; i < 9; i++) await agent('x'); return 1", "used up the 8 agents"),
        ("return args.more ? await agent('x') : 'none'", "started no agent"),
    ],
)
def test_what_the_smoke_test_turns_down(tmp_path, draft, body, problem):
    with pytest.raises(BadInput, match=problem) as raised:
        smoke(tmp_path, draft(META + body))
    assert raised.value.code in ("BAD_SCRIPT", "REHEARSAL_FAILED")
    assert "callboard-rehearsal-" not in raised.value.message


def test_an_endless_rehearsal_is_cut_off(tmp_path, draft, monkeypatch):
    monkeypatch.setattr(smoking, "REHEARSAL_SECONDS", 0.1)
    with pytest.raises(BadInput, match="had not ended") as raised:
        smoke(tmp_path, draft(META + "while ((await check({argv: ['x']})).ok) {}\nreturn await agent('x')"))
    assert raised.value.code == "REHEARSAL_FAILED"


def test_the_guide_is_short_and_its_examples_pass(tmp_path, draft):
    assert len(guide().encode()) < 8000
    finder, writer = re.findall(r"```js\n(.*?)```", guide(), re.DOTALL)
    assert smoke(tmp_path, draft(finder) | {"inputs": {"description": "None"}}) == smoking.Smoke(
        {}, 3, "read", (), ()
    )
    tried = smoke(tmp_path, draft(writer, readOnly=False))
    assert (tried.agents, tried.permissions, tried.allow, tried.warnings) == (1, "write", ("pytest *",), ())


def test_a_revision_keeps_its_scope_and_first_request(writer, model, draft, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / "home"))
    old = draft() | {"intent": {"taskClass": "counting", "originalRequest": "Count words"}}
    Library(writer.root, tmp_path).save_capsule(capsule_of(old), scope="personal")
    served = model(draft(name="other"), draft(readOnly=False) | {"requires": {"tools": ["Bash"]}})

    beside = author(writer, "Be brief", workspace=tmp_path, revise="count-words", args={"files": ["c"]})
    assert (beside.capsule.manifest.name, beside.scope, beside.replaces) == (
        "count-words-2",
        "personal",
        False,
    )
    assert beside.capsule.provenance.revision_of == "count-words"
    assert beside.capsule.intent.original_request == "Count words"
    assert beside.rehearsed_agents == 1
    assert "Count the words in" in served.prompts[0]
    assert "Be brief" in served.prompts[0]

    instead = author(writer, "Use wc", workspace=tmp_path, revise="count-words", replace=True)
    assert (instead.capsule.manifest.name, instead.replaces, instead.permissions) == (
        "count-words",
        True,
        "shell",
    )
    assert instead.capsule.provenance.replaces_workflow_name == "count-words"


def test_bad_input_spends_nothing(host, model, draft, tmp_path):
    runtime, served = host(agents={}, default_agent=None), model()
    Library(runtime.root, tmp_path).save_capsule(capsule_of(draft()))
    for code, given in [
        ("BAD_CALL", {"request": " \n"}),
        ("BAD_CALL", {"request": "x" * 100_001}),
        ("NO_MODEL", {"model": "rehearsal"}),
        ("BAD_NAME", {"name": "../Up"}),
        ("NAME_TAKEN", {"name": "count-words"}),
        ("NO_SUCH_WORKFLOW", {"revise": "count-wrds"}),
    ]:
        with pytest.raises(BadInput) as raised:
            author(runtime, **{"request": "Count", "model": MODELS["openai"]} | given, workspace=tmp_path)
        assert raised.value.code == code
    assert (served.requests, runtime.runs()) == ([], [])


def test_a_failed_author_aborts(writer, model, tmp_path):
    served = model(Reply(stop="filter"))
    with pytest.raises(AuthoringFailed, match="The author did not finish") as raised:
        author(writer, "Count", workspace=tmp_path)
    assert (raised.value.code, len(raised.value.run_ids), len(served.prompts)) == ("AGENT_FAILED", 2, 1)


@pytest.mark.parametrize(("limit", "most"), [("max_tokens", 1500), ("max_cost", 1.5)])
def test_one_limit_covers_all_the_runs(host, model, tmp_path, limit, most):
    served = model(scout=Reply("Files.", usage=Tokens(800, 100)))
    price = {"provider": "*", "model": "*", "input": 1000, "output": 1000}
    writer = host(default_agent=None, model=MODELS["openai"], prices=[price], max_response_tokens=100)
    with pytest.raises(AuthoringFailed) as raised:
        author(writer, "Count", workspace=tmp_path, **{limit: most})
    assert (raised.value.code, served.prompts) == ("LIMIT_REACHED", [])
    left = pytest.approx(most * 0.4)  # The scout used 900 tokens.
    assert [(getattr(r, limit), r.status) for r in writer.runs()] == [(left, "stopped"), (most, "completed")]


@pytest.mark.parametrize(
    "bad", [['{"source": "x'] * 2, ["[1]", "[2]"], ["", ""], [Reply('{"source": "x', stop="length")] * 2]
)
def test_a_reply_that_is_no_draft_costs_one_attempt(writer, model, draft, tmp_path, bad):
    model(*bad, draft())
    assert author(writer, "Count", workspace=tmp_path).attempts > 1


def test_a_revision_keeps_what_its_author_leaves_out(writer, model, draft, tmp_path):
    old = draft(tokenBudget=900_000, plannedAgents=2) | {
        "requires": {"tools": ["read"]},
        "intent": {"taskClass": "counting", "notFor": ["code"]},
    }
    Library(writer.root, tmp_path).save_capsule(capsule_of(old))
    model({"source": old["source"], "manifest": {"plannedAgents": None}, "intent": {"taskClass": "sums"}})
    new = author(writer, "Be brief", workspace=tmp_path, revise="count-words").capsule
    assert (new.requires, new.inputs) == (capsule_of(old).requires, capsule_of(old).inputs)
    assert (new.intent.task_class, new.intent.not_for) == ("sums", ("code",))
    assert (new.manifest.token_budget, new.manifest.planned_agents) == (900_000, UNSET)
