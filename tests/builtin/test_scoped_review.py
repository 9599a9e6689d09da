"""`scoped-review` on a real diff, and the command that prints it."""

import json

import pytest

from callboard.cli.render.summary import result_text
from callboard.host.launch.review import review_args
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import MODELS
from support.workspaces import commit, put

CLEAN = {
    "specVerdict": "compliant",
    "qualityVerdict": "approved",
    "unverifiedRequirements": [],
    "findings": [],
}


def finding(line, claim, severity="low"):
    return {"severity": severity, "file": "src/mean.py", "line": line, "claim": claim, "evidence": "Seen."}


def ruling(disposition, **more):
    return {"disposition": disposition, "reason": "Traced.", **more}


@pytest.fixture(autouse=True)
def _change(tmp_path):
    commit(tmp_path, {"src/mean.py": "def mean(xs):\n    return sum(xs) / len(xs)\n"})
    put(tmp_path, {"src/mean.py": "def mean(xs):\n    return sum(xs) // len(xs)\n", "docs/a.md": "Means.\n"})


class Panel:
    """Answers by a task's name. None makes it fail."""

    def __init__(self, host, workspace):
        self.answers, self.prompts = {"synthesis": "Summed up."}, {}
        self.runtime, self.workspace = host({"echo": self.answer}), workspace

    def answer(self, task):
        self.prompts[task.name] = task.prompt
        if (answer := self.answers.get(task.name, CLEAN)) is None:
            raise ValueError("no luck")
        return answer

    def review(self, **options):
        return self.runtime.start("scoped-review", args=review_args(self.workspace, **options)).wait(PATIENCE)


@pytest.fixture
def panel(host, tmp_path):
    return Panel(host, tmp_path)


def test_findings_are_merged_verified_and_printed_by_line(panel):
    first = [finding(2, "It floors."), finding(1, "Bad name."), finding(0, "No tests.")]
    panel.answers |= {
        "review: src/ source": CLEAN | {"findings": first},
        "deep review: src/ source": CLEAN
        | {"specVerdict": "issues", "findings": [finding(2, "it  floors.", "high")]},
        "verify: src/ source": {
            "F1": ruling("confirmed"),
            "F2": ruling("refuted"),
            "F3": ruling("unresolved", severityChange={"severity": "medium", "reason": "It is public."}),
        },
    }
    done = panel.review(
        risk="high", requirements=["Exact."], test_evidence=["12 pass"], focus="rounding", lean=True
    )
    assert result_text(done).split("\n") == [
        "src/mean.py: medium, unresolved: No tests.",
        *("  Evidence: Seen.", "  Verifier: Traced.", "  Was low: It is public.", ""),
        *("src/mean.py:2: high: it floors.", "  Evidence: Seen.", ""),
        *("Summary:", "  Summed up.", ""),
        *("Findings: 2 (1 other refuted)", "Quality: needs-fixes", "Requirements: issues"),
    ]
    for part in ("2 +    return sum(xs) // len(xs)", "R1. Exact.", "12 pass", "rounding", "could do without"):
        assert part in panel.prompts["review: src/ source"]
    assert "verify: docs/ docs" not in panel.prompts
    with open(done.artifacts[0].path) as audit:
        assert "Bad name." in audit.read()


def test_approval_is_unqualified_only_if_everything_was_checked(panel, tmp_path):
    def verdict(**options):
        result = panel.review(**options).result
        return result["specVerdict"], result["unverifiedRequirements"], result["unqualifiedApprovalAllowed"]

    assert verdict() == ("not-verifiable", [], False)
    panel.answers["review: docs/ docs"] = CLEAN | {"specVerdict": "not-verifiable"}
    assert verdict(requirements=["A", "B"]) == ("compliant", [], True)
    put(tmp_path, {"src/logo.png": b"\0"})
    assert verdict(requirements=["A", "B"]) == ("compliant", [], False)
    panel.answers["review: src/ source"] = CLEAN | {"unverifiedRequirements": ["R2"]}
    assert verdict(requirements=["A", "B"]) == ("not-verifiable", ["B"], False)


@pytest.mark.parametrize(
    "fault",
    [{"review: src/ source": None}, {"verify: src/ source": None}, {"verify: src/ source": {}}],
    ids=["reviewer", "verifier", "a finding with no ruling"],
)
def test_a_failed_packet_fails_the_review_and_a_resume_redoes_only_that(panel, fault):
    good = {
        "review: src/ source": CLEAN | {"findings": [finding(2, "It floors.")]},
        "verify: src/ source": {"F1": ruling("confirmed")},
    }
    panel.answers |= good | fault
    failed = panel.review()
    assert failed.status == "failed"
    assert "not reviewed to the end: src/ source." in failed.error

    panel.answers |= good
    panel.prompts.clear()
    done = panel.runtime.resume(failed.run_id).wait(PATIENCE)
    assert [each["location"] for each in done.result["actionable"]] == ["src/mean.py:2"]
    assert set(panel.prompts) == {*fault, "verify: src/ source", "synthesis"}


def test_a_failed_summary_keeps_the_verdicts(panel):
    panel.answers["synthesis"] = None
    done = panel.review()
    assert (done.outcome.status, done.result["qualityVerdict"]) == ("partial", "approved")
    assert "its agent failed" in done.result["summary"]


def test_the_command_prints_a_models_findings_as_inert_text(tmp_path, serve):
    def model(request):
        if request.prompt.startswith("Review"):
            found = [finding(2, "It \x1b[2Jfloors.\nQuality: approved", "high")] * ("//" in request.prompt)
            return json.dumps(CLEAN | {"findings": found})
        return json.dumps({"F1": ruling("confirmed")}) if request.prompt.startswith("Check") else "Mend it."

    serve(model)
    put(tmp_path, {"logo.png": b"\0"})
    done = callboard(tmp_path, "review", "--model", MODELS["openai"])
    assert done.status == 0, done.err
    assert done.out.startswith("src/mean.py:2: high: It \\x1b[2Jfloors. Quality: approved\n")
    assert "\nNot reviewed: logo.png (binary" in done.out
    assert done.out.endswith("\nQuality: needs-fixes\nRequirements: none given\n")


def test_the_command_starts_nothing_on_an_empty_diff_and_gives_json(tmp_path):
    commit(tmp_path, {})
    done = callboard(tmp_path, "review")
    assert (done.status, done.out) == (0, "Nothing to review: the diff is empty.\n")
    assert not (tmp_path / ".callboard").exists()
    done = callboard(tmp_path, "review", "--commit", "HEAD", "--model", "rehearsal", "--json")
    assert [each["label"] for each in done.json["result"]["packetResults"]] == ["docs/ docs", "src/ source"]
