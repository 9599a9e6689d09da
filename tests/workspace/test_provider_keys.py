"""The host's provider keys enter neither a request's body nor the data root, however they arrive."""

import itertools
import json
import os
import random
import re
import sys
import threading
import uuid
from pathlib import Path

import pytest
from pydantic_ai import providers

from callboard import BadInput
from callboard.protocol import provider_keys
from callboard.protocol.provider_keys import KeyFilter, hide_keys, hide_keys_in_json, learn_keys
from support import acp_agent
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS, Call, Error, Reply
from support.runs import dialect, make_repository, result_of, wf
from support.team_model import TeamModel, deliverable

HIDDEN = "[hidden:GROQ_API_KEY]"


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Call it to stand for a new process."""

    def forget():
        for name in ("_keys", "_forms", "_encoded_forms"):
            monkeypatch.setattr(provider_keys, name, {})

    forget()
    return forget


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", key := f"gsk_{uuid.uuid4().hex}")
    return key


@pytest.fixture
def model_host(host):
    return lambda **settings: host(**{"default_agent": None, "model": MODELS["openai"], **settings})


def assert_kept_home(key, folder, server=None):
    """Not even a part of it, as a cut would leave."""
    places = {str(path): path.read_bytes() for path in (folder / ".callboard").rglob("*") if path.is_file()}
    assert any(name.endswith("data.mdb") for name in places)
    if server:
        assert server.requests
        places["a request"] = json.dumps([request.body for request in server.requests]).encode()
    parts = [key[at : at + 10].encode() for at in range(len(key) - 9)]
    assert [name for name, data in places.items() if any(part in data for part in parts)] == []


def calling(*calls):
    """A model that makes these calls one by one, and answers with their results."""
    return lambda r: calls[r.responses] if r.responses < len(calls) else json.dumps(r.tool_results)


@pytest.mark.parametrize("wire", MODELS)
def test_the_key_is_in_the_header_alone(wire, key, monkeypatch, model_host, serve, tmp_path):
    server = serve(lambda request: "done")
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, key)
    (tmp_path / "AGENTS.md").write_text(f"Use {key}.")
    (tmp_path / "notes.txt").write_text(f"file {key}")
    (tmp_path / "inner.js").write_text(dialect(f"return 'inner {key}'"))
    script = f"""// {key}
        export const meta = {{name: 'test', description: '{key}'}}
        const made = {json.dumps(list(key))}.join('')
        log(made)
        const all = [args.key, await readFile('notes.txt'), await workflow({{scriptPath: 'inner.js'}}), made]
        return agent('x'.repeat(45) + all.reverse().join(' '))"""
    assert result_of(model_host(model=MODELS[wire]), script, args={"key": key}) == "done"
    [request] = server.requests
    assert request.prompt.count("[hidden:ANTHROPIC_API_KEY]") == 4
    assert any(key in value for value in request.headers.values())
    assert_kept_home(key, tmp_path, server)


def test_tools_and_checks_hide_it_before_they_cut(key, model_host, serve, tmp_path):
    # Wherever a cut falls, it is inside a key.
    (tmp_path / "dense.txt").write_text("abcdefg" + key * 3000)
    (tmp_path / "AGENTS.md").write_text("abcdefg" + key * 3000)
    (tmp_path / "lines.txt").write_text("".join(f"needle{'-' * n}{key * 20}\n" for n in (0, 12, 24)))

    def dump() -> str:
        """Give it all."""
        return "abcdefg" + key * 3000

    def explode() -> str:
        """Fail."""
        raise ValueError("abcdefg" + key * 3000)

    mcp = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
    calls = [
        Call("read", {"path": "dense.txt"}),
        Call("read", {"path": "dense.txt", "column": 20}),
        Call("search", {"pattern": "needle"}),
        Call("shell", {"command": "cat dense.txt; cat dense.txt >&2"}),
        Call("dump"),
        Call("explode"),
        Call("mcp__s__variable", {"name": "IT"}),
    ]
    server = serve(calling(*calls))
    servers = {"s": {"command": sys.executable, "args": [mcp], "env": {"IT": key}}}
    runtime = model_host(permissions="shell", tools=[dump, explode], mcp=servers)
    evidence, _ = result_of(
        runtime, dialect("return [await check({argv: ['cat', 'dense.txt']}), await agent('go')]")
    )
    assert HIDDEN in json.dumps(evidence)
    assert [HIDDEN in result for result in server.requests[-1].tool_results] == [True] * len(calls)
    assert list((tmp_path / ".callboard" / "outputs").rglob("*"))
    assert_kept_home(key, tmp_path, server)


def test_functions_steers_and_a_providers_error(key, model_host, serve, tmp_path):
    def answer(request):
        if request.prompt == "fail":
            return Error(400, f"No good: {key}")
        if not request.responses:
            assert run_ready.wait(PATIENCE)
            runs[0].send("talk", f"try {key}")
        return Reply(f"I know {key}")

    run_ready, runs = threading.Event(), []
    server = serve(answer)
    runtime = model_host(agents={"give": lambda task: key, "raise": lambda task: {}[key]})
    script = wf("""const run = (name, prompt, subagentType) => wf.runAgent({name, prompt, subagentType})
        return [await run('give', 'x', 'give'), await run('raise', 'x', 'raise'),
          await run('bad', 'fail'), await run('talk', 'hi')]""")
    runs.append(runtime.start(source=script))
    run_ready.set()
    gave, _, _, talked = runs[0].wait(PATIENCE).result
    assert (gave["finalText"], talked["finalText"]) == (HIDDEN, f"I know {HIDDEN}")
    assert HIDDEN in server.requests[-1].last_user
    assert_kept_home(key, tmp_path, server)


def test_an_artifact_and_a_result(key, runtime, tmp_path):
    body = f"const made = {json.dumps(list(key))}.join(''); await wf.artifact(made, [made]); return made"
    result_of(runtime, wf(body))
    [artifact] = (tmp_path / ".callboard" / "artifacts").glob("*/hidden-GROQ_API_KEY-*.json")
    assert json.loads(artifact.read_text()) == [HIDDEN]
    assert_kept_home(key, tmp_path)


def test_a_teams_goal_and_tool_calls(key, model_host, serve, tmp_path):
    model = TeamModel([deliverable("w") | {"objective": f"Write it with {key}."}])
    server = serve(model)
    team = model_host(permissions="write", allow=["test *"]).start_team(f"Make a file with the key {key}.")
    assert team.wait(PATIENCE).status == "completed"
    assert HIDDEN in json.dumps(server.requests[0].body)
    assert_kept_home(key, tmp_path, server)


def test_an_acp_agents_own_key_and_prompt(key, monkeypatch, host, tmp_path, tmp_path_factory):
    sessions, own = tmp_path_factory.mktemp("sessions"), uuid.uuid4().hex
    runtime = host(acp={"it": {"command": acp_agent.command(sessions, "resume"), "env": {"ITS_SECRET": own}}})

    async def flow(wf):
        return await wf.run_agent(f"Use {key} and {own}.", subagent_type="it")

    assert runtime.start(flow).wait(PATIENCE).error is None
    [session] = sessions.iterdir()
    assert f"Use {HIDDEN} and [hidden:ITS_SECRET]." in session.read_text()
    assert_kept_home(key, tmp_path)
    assert_kept_home(own, tmp_path)


def test_a_review_packet(key, serve, tmp_path):
    server = serve(lambda request: "{}")
    make_repository(tmp_path, {"app.py": "pass\n"})
    (tmp_path / "app.py").write_text(f"KEY = '{key * 100}'\n")
    callboard(tmp_path, "review", "--lean", "--model", MODELS["openai"])
    assert HIDDEN in server.requests[0].prompt
    assert_kept_home(key, tmp_path, server)


def test_a_file_that_is_written_back_keeps_its_key(key, model_host, serve, tmp_path):
    (tmp_path / "app.cfg").write_text(f"key = {key}\n")
    (tmp_path / "other.cfg").write_text("none\n")
    calls = [
        Call("read", {"path": "app.cfg"}),
        Call("write", {"path": "app.cfg", "content": f"key = {HIDDEN}\nmore = 1\n"}),
        Call("edit", {"path": "app.cfg", "old_string": f"key = {HIDDEN}", "new_string": f"api = {HIDDEN}"}),
        Call("shell", {"command": f"echo 'key = {HIDDEN}' > app.cfg"}),
        Call("edit", {"path": "other.cfg", "old_string": "none", "new_string": HIDDEN}),
        Call("write", {"path": "new.cfg", "content": HIDDEN}),
    ]
    server = serve(calling(*calls))
    results = json.loads(result_of(model_host(permissions="shell"), dialect("return agent('go')")))
    assert ["stands for a key" in each for each in results] == [False, False, False, True, True, False]
    texts = [(tmp_path / f"{name}.cfg").read_text() for name in ("app", "other", "new")]
    assert texts == [f"api = {key}\nmore = 1\n", "none\n", HIDDEN]
    assert_kept_home(key, tmp_path, server)


def flow_with(key, folder, more="''"):
    (folder / "notes.txt").write_text(key)
    body = f"""const first = await agent('{"x" * 40}' + args.key + await readFile('notes.txt') + '{key}')
        const second = await agent(first + {more} + await agent('give', {{agentType: 'give'}}))
        return agent('last', {{agentType: 'end'}})"""
    (folder / "flow.js").write_text(dialect(body))
    return folder / "flow.js"


@pytest.mark.parametrize("rotated", [False, True])
def test_a_run_continues_without_paying_again(rotated, key, forget, monkeypatch, host, gate, tmp_path):
    script = flow_with(key, tmp_path, "first.length")
    first = host({"give": lambda task: key, "end": gate})
    run_id = first.start(script, args={"key": key}).id
    gate.wait_for(1)
    first.close()
    assert_kept_home(key, tmp_path)

    forget()
    if rotated:
        monkeypatch.setenv("GROQ_API_KEY", uuid.uuid4().hex)
    prompts = []
    second = host(dict.fromkeys(("echo", "give", "end"), lambda task: prompts.append(task.prompt) or "ok"))
    done = second.resume(run_id, args={"key": key}).wait(PATIENCE)
    assert (done.run_id, done.result, prompts) == (run_id, "ok", ["last"])
    script.write_text(script.read_text().replace("last", "other"))
    with pytest.raises(BadInput) as refusal:
        second.resume(run_id)
    assert refusal.value.code == "SCRIPT_CHANGED"


@pytest.mark.parametrize("linked", [False, True])
def test_a_run_that_was_stored_with_its_key_resumes(linked, monkeypatch, host, gate, tmp_path):
    key = uuid.uuid4().hex
    for known in (False, True):
        runtime = host({"give": lambda task: key, "end": gate})
        run = runtime.resume("last") if known else runtime.start(flow_with(key, tmp_path), args={"key": key})
        gate.wait_for(1 + known)
        if linked:
            run.stop()
            assert run.wait(PATIENCE).cost.cache_hits == (3 if known else 0)
        runtime.close()
        monkeypatch.setenv("GROQ_API_KEY", key)
    prompts = []
    last = host(dict.fromkeys(("echo", "give", "end"), lambda task: prompts.append(task.prompt) or "ok"))
    done = last.resume(run.id).wait(PATIENCE)
    assert (done.result, prompts, done.run_id == run.id) == ("ok", ["last"], not linked)


def test_every_variable_that_a_provider_reads_is_known():
    source = "".join(path.read_text() for path in Path(providers.__file__).parent.glob("*.py"))
    lists = re.findall(r"credential_env_vars\b[^=\n]*= \(([^)]*)\)", source)
    names = set(re.findall(r"'([A-Z_]+(?:KEY|TOKEN|BEDROCK))'", "".join(lists)))
    assert {"OPENAI_API_KEY", "HF_TOKEN"} <= names
    learn_keys({name: f"<value of {name}>" for name in names})
    assert [name for name in names if hide_keys(f"<value of {name}>") != f"[hidden:{name}]"] == []


def test_short_values_and_other_variables_are_left_alone():
    learn_keys({"A_API_KEY": "a" * 15, "B_API_KEY": "b" * 16, "GPG_KEY": "c" * 40})
    assert hide_keys(f"{'a' * 15} {'b' * 16} {'c' * 40}") == f"{'a' * 15} [hidden:B_API_KEY] {'c' * 40}"


def test_json_stays_json():
    digits, odd, after_escape = "1234567890123456", 'quote"and\\slash-in-key', "nabcdefghijklmnop"
    learn_keys({"A_API_KEY": digits, "B_API_KEY": odd, "C_API_KEY": after_escape})
    value = [int(digits), digits, odd, json.dumps([odd]), f"\n{after_escape[1:]}"]
    hidden = [int(digits), "[hidden:A_API_KEY]", "[hidden:B_API_KEY]", '["[hidden:B_API_KEY]"]', value[-1]]
    assert json.loads(hide_keys_in_json(json.dumps(value).encode())) == hidden


def test_a_stream_is_filtered_wherever_its_chunks_end(key):
    learn_keys(os.environ)
    text, chance = f"gsk{key}{key} g {key[:20]} {key}{key[:9]}", random.Random(1)
    for _ in range(200):
        cuts, keys = [0, *sorted(chance.sample(range(len(text)), 12)), len(text)], KeyFilter()
        passed = b"".join(keys.feed(text[a:b].encode()) for a, b in itertools.pairwise(cuts))
        assert (passed + keys.flush()).decode() == text.replace(key, HIDDEN)
