"""The six patterns and parallel-investigation: their results, and what a failed child does to them."""

import json

import pytest

from callboard.protocol.capsule import PATTERNS
from callboard.protocol.errors import BadInput
from callboard.workflows.catalog import BUILT_IN
from support.agents import PATIENCE

STEPS = {
    "classify-and-act": ["classifier", "worker: diagnose"],
    "fan-out-and-synthesize": ["scope", "evidence", "risk", "recommendation"],
    "adversarial-verification": ["candidate", "verifier"],
    "generate-and-filter": ["simplest", "sturdiest", "reuse", "unconventional", "filter"],
    "tournament": ["conservative", "inventive", "risk-first"],
    "loop-until-done": ["round 1", "round 2"],
}


@pytest.fixture
def play(host):
    """Gives the final snapshot, and each task's prompt by its name."""
    prompts, plan = {}, {}

    def agent(task):
        assert task.read_only
        prompts[task.name] = task.prompt
        if task.name in plan["failing"]:
            raise ValueError("no luck")
        if task.name == "classifier":
            return {"kind": "diagnose", "reason": "It asks why."}
        if task.prompt.startswith("Investigate"):
            return {"finding": f"<{task.name}>"}
        return f"<{task.name}>" + (f"\n{plan['last']}" if task.name == "round 2" else "")

    runtime = host({"echo": agent})

    def run(name, args="Why is it slow?", failing=(), last="NO_NEW_FINDINGS"):
        prompts.clear()
        plan.update(failing=failing, last=last)
        return runtime.start(name, args=args).wait(PATIENCE), prompts

    return run


def test_every_built_in_rehearses_its_example_and_lints_clean(host):
    runtime = host(default_agent=None, model="rehearsal")
    names = sorted(path.stem for path in BUILT_IN.glob("*.js"))
    assert names == sorted([*PATTERNS, "parallel-investigation", "scoped-review"])
    for name in names:
        (example,) = json.loads((BUILT_IN / f"{name}.json").read_text())["inputs"]["examples"]
        done = runtime.start(name, args=example).wait(PATIENCE)
        assert (name, done.outcome.status, done.error, done.warnings or ()) == (name, "completed", None, ())
        assert "Placeholder answer for synthesis" in json.dumps(done.result)


def test_each_pattern_passes_its_steps_work_on_to_the_synthesis(play):
    for name, steps in STEPS.items():
        done, prompts = play(name)
        assert (done.result, done.outcome.status) == ({"text": "<synthesis>"}, "completed")
        assert sorted(prompts) == sorted([*steps, "synthesis"])
        assert all("Why is it slow?" in prompt for prompt in prompts.values())
        for step in set(steps) - {"classifier"}:
            assert f"<{step}>" in prompts["synthesis"] + prompts.get("filter", "")


def test_a_failed_step_that_the_rest_needs_gives_no_answer(play):
    for name, failing in [
        ("classify-and-act", ["classifier"]),
        ("classify-and-act", ["worker: diagnose"]),
        ("adversarial-verification", ["candidate"]),
        ("generate-and-filter", ["filter"]),
        ("loop-until-done", ["round 1"]),
        *((name, STEPS[name]) for name in ("fan-out-and-synthesize", "generate-and-filter", "tournament")),
    ]:
        done, prompts = play(name, failing=failing)
        assert done.result.startswith("No answer: ")
        assert done.outcome.status == "partial"
        assert "synthesis" not in prompts


def test_any_other_failed_step_is_named_in_the_result(play):
    for name, step, text in [
        ("fan-out-and-synthesize", "risk", "<synthesis>"),
        ("generate-and-filter", "reuse", "<synthesis>"),
        ("tournament", "inventive", "<synthesis>"),
        ("adversarial-verification", "verifier", "UNVERIFIED: the verifier failed.\n\n<synthesis>"),
        ("loop-until-done", "round 2", "INCOMPLETE: round 2 failed.\n\n<synthesis>"),
    ]:
        done, prompts = play(name, failing=[step])
        assert (done.result, done.outcome.status) == ({"text": text, "failed": [step]}, "partial")
        assert step in prompts["synthesis"]


def test_a_failed_synthesis_fails_a_pattern(play):
    for name in PATTERNS:
        done, _ = play(name, failing=["synthesis"])
        assert done.status == "failed"
        assert "gave no answer" in done.error


def test_a_search_that_is_cut_short_says_so(play):
    done, prompts = play("loop-until-done", last="I cannot say NO_NEW_FINDINGS yet.")
    assert done.result["text"].startswith("INCOMPLETE: round 4")
    assert all(f"<round {n}>" in prompts["round 4"] for n in (1, 2, 3))


def test_an_investigation_keeps_failed_and_skipped_targets(play):
    done, _ = play("parallel-investigation")
    assert (done.result["synthesis"], done.result["degraded"]) == ("<synthesis>", False)
    assert [each["status"] for each in done.result["findings"]] == ["completed"] * 3

    args = {
        "question": "Why?",
        "targets": ["a", "b", "c"],
        "maxAgents": 3,
        "maxConcurrency": 1,
        "rubric": "Rhyme.",
    }
    done, prompts = play("parallel-investigation", args, failing=["b"])
    a, b, c = done.result["findings"]
    assert a == {"angle": "a", "status": "completed", "text": "<a>"}
    assert (b["status"], c["status"], done.result["degraded"]) == ("failed", "skipped", True)
    assert "no luck" in b["text"]
    assert "Rhyme." in prompts["synthesis"]
    assert done.cost.peak_concurrency == 1

    done, _ = play("parallel-investigation", failing=["synthesis"])
    assert (done.result["synthesis"], done.result["degraded"]) == ("No answer: the synthesis failed.", True)


def test_bad_args_start_no_agent(play):
    with pytest.raises(BadInput) as refused:
        play("tournament", {"reqest": "Why?"})
    assert refused.value.code == "BAD_ARGS"
    for name, args, cause in [
        ("tournament", " ", "not blank"),
        ("fan-out-and-synthesize", {"request": "Why?", "angles": list("abcdef")}, "at most 5"),
        ("parallel-investigation", {"question": "Why?", "maxAgents": 1}, "at least 2"),
    ]:
        done, prompts = play(name, args)
        assert (done.status, prompts) == ("failed", {})
        assert cause in done.error
