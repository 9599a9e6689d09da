"""`create` and `revise`, as a person types them."""

import json
import os
import pty

import pytest
from click.testing import CliRunner

from callboard.cli import main
from callboard.host.drafting.author import guide
from support.command import collect, start
from support.model_server import MODELS

SAVED = ".callboard/workflows/count-words.workflow.json"
BROKEN = "export const meta = { name: 'count-words' }\nreturn await agent(missing)"


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLBOARD_MODEL", MODELS["openai"])
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_a_repaired_script_is_saved_with_provenance_then_revised_and_run(call, model, draft, tmp_path):
    hidden = draft()["source"] + "// \x1b[2J\n"
    served = model(draft(BROKEN), draft(hidden), draft(draft()["source"].replace("{ counts }", "counts")))
    done = call("create", "Count the words", "--yes")
    assert done.exit_code == 0, done.stderr
    assert "missing" in served.prompts[1].partition("<problems>")[2]
    saved = json.loads((tmp_path / SAVED).read_text())
    assert saved["source"] == hidden
    assert saved["provenance"]["pluginVersion"].startswith("callboard ")
    assert "   4 | // \\x1b[2J" in done.stderr
    assert "\x1b" not in done.stderr
    assert "Rehearsed: 2 agents" in done.stderr
    assert "Needs: --permissions read" in done.stderr
    assert """callboard run count-words --args '{"files":["a.md","b.md"]}'""" in done.stdout

    change = ("revise", "count-words", "Return a list", "--args", '{"files": ["c.md"]}')
    done = call(*change, "--replace", "--yes", "--run", "--json")
    assert (done.exit_code, json.loads(done.stdout)["result"]) == (0, ["Seven."])
    assert json.loads((tmp_path / SAVED).read_text())["provenance"]["revisionOf"] == "count-words"
    assert len(list(tmp_path.glob(".callboard/workflows/.archive/*"))) == 1
    assert not list(tmp_path.glob(".callboard/drafts/*"))


def test_after_three_failures_the_last_draft_is_kept(call, model, draft, tmp_path):
    served = model(draft("return 1"), draft("return ("), draft(BROKEN))
    done = call("create", "Count", "--yes", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["error"]["code"], len(served.prompts)) == (1, "NO_VALID_DRAFT", 3)
    assert json.loads((tmp_path / report["path"]).read_text())["source"] == BROKEN
    assert not (tmp_path / SAVED).exists()


def test_with_no_terminal_the_draft_is_kept_and_can_be_saved(call, model, draft, tmp_path):
    model(draft())
    done = call("create", "Count")
    assert done.exit_code == 1
    assert not (tmp_path / SAVED).exists()
    assert call(*done.stderr.partition("To save it: callboard ")[2].split()).exit_code == 0
    assert json.loads((tmp_path / SAVED).read_text())["intent"]["originalRequest"] == "Count"


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 1)])
def test_the_person_decides_while_another_process_is_the_host(host, model, draft, tmp_path, answer, status):
    model(draft())
    runtime = host()
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # Typed ahead, so it must not count.
    process = start(tmp_path, "create", "Count", "--model", MODELS["openai"], stdin=theirs)
    shown = ""
    while not shown.endswith("Save count-words? [y/N] "):
        shown += (more := process.stderr.read(1))
        assert more, shown
    os.write(ours, f"{answer}\n".encode())
    assert collect(process).status == status
    os.close(ours)
    os.close(theirs)
    assert "Count the words in" in shown
    assert len(runtime.runs()) == 2
    assert (tmp_path / SAVED).exists() == (answer == "y")
    assert len(list(tmp_path.glob(".callboard/drafts/*"))) == status


def test_the_guide_needs_no_model_and_writing_does(call, monkeypatch):
    monkeypatch.delenv("CALLBOARD_MODEL")
    assert call("create", "--guide").stdout == guide()
    done = call("create", "Count")
    assert done.exit_code == 2
    assert "needs a real model, and none is set" in done.stderr


def test_last_skips_authoring_and_a_plain_script_gets_true_terms(call, model, tmp_path):
    source = "export const meta = { name: 'plain' }\nreturn await agent('Count.')"
    (tmp_path / "plain.js").write_text(source)
    served = model(*[{"source": source}] * 2)
    run_id = json.loads(call("run", "plain.js", "--json").stdout)["runId"]
    for _ in range(2):
        done = call("revise", "last", "Be brief", "--yes")
        assert "may start 1,000, 35 at a time" in done.stderr
        assert "Needs: --permissions read" in done.stderr
    assert not any("9007199254740991" in p or "authoring-draft" in p for p in served.prompts)
    assert call("save", "last", "kept").exit_code == 0
    kept = json.loads((tmp_path / ".callboard/workflows/kept.workflow.json").read_text())
    assert (kept["source"], kept["provenance"]["fromRunId"]) == (source, run_id)
