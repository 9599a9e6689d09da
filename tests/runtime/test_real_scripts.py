"""Scripts in the style of published ones run unchanged."""

import json
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect, make_repository, result_of

SCRIPTS = Path(__file__).parent.parent / "scripts"
ARGS = {"modules": ["auth", "db", "auth"], "site": "https://Example.com:443/docs/guide/"}


def answer(request):
    if request.prompt.startswith("Review"):
        findings = [
            {"id": "AB-1", "severity": "high", "line": 3},
            {"id": "AB-2", "severity": "low", "line": None},
        ]
        return f"```json\n{json.dumps({'findings': findings})}\n```"
    return (
        json.dumps({"ok": "AB-1" in request.prompt}) if request.prompt.startswith("Confirm") else "Sound work"
    )


@pytest.mark.parametrize(
    ("model", "verdict", "confirmed"),
    [(MODELS["openai"], "Sound", 2), (MODELS["anthropic"], "Sound", 2), ("rehearsal", "[rehearsal]", 4)],
)
def test_a_script_with_every_common_feature(host, serve, tmp_path, model, verdict, confirmed):
    serve(answer)
    make_repository(tmp_path, {"a.txt": "a"})
    done = (
        host(default_agent=None, model=model)
        .start(SCRIPTS / "review.js", args=json.dumps(ARGS))
        .wait(PATIENCE)
    )
    assert done.result == {
        "home": "nowhere",
        "site": "https://example.com/docs/api/v2?tab=bugs#top",
        "verdicts": [verdict] * 2,
        "patched": True,
        "tally": {"confirmed": confirmed},
        "epoch": "1970-01-01T00:00:00.000Z",
    }
    assert (done.workflow, done.outcome.status, done.total_spawned) == ("review-modules", "completed", 9)
    assert [w for w in done.warnings if "tier" not in w] == [
        "agent() has no option '__seen', so it has no effect. Did you mean 'seed'?"
    ]
    assert {item.title: item.status for item in done.process.items if item.kind == "phase"} == {
        "Find": "completed",
        "Judge": "completed",
        "Never reached": "skipped",
        "Tally": "completed",
    }


def test_a_minified_script_on_its_own(host):
    run = host(model="rehearsal").start(SCRIPTS / "minified.js", args={"findings": [{"id": "A-1"}]})
    done = run.wait(PATIENCE)
    assert (done.result, done.outcome.coverage, done.warnings) == ({"confirmed": 1}, ("A_1",), ())


def test_a_script_larger_than_any_published(runtime):
    prompts = "".join(f"prompts.push(`Step {n}: {'é' * 200} ${{args}}`)\n" for n in range(1000))
    script = dialect(f"const prompts = []\n{prompts}return (await agent(prompts.at(-1))).slice(0, 10)")
    assert result_of(runtime, script) == "Step 999: "
