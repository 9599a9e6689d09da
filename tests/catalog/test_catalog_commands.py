"""`list`, `save`, `rename`, `archive` and `delete`."""

import json
import re

import pytest
from click.testing import CliRunner

from callboard.cli import main
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.command import REPOSITORY
from support.runs import dialect, finish


@pytest.fixture
def command(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))

    def invoke(*arguments, status=0):
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return invoke


def test_list_gives_reasons_and_keeps_text_as_text(command, tmp_path):
    shelve(tmp_path / ".callboard", capsule("job", description="Red \x1b[31m\nand more"))
    shelve(tmp_path / ".claude", dialect("return 1"), "job.js")
    shelve(tmp_path / ".dsh", capsule("bad", maxAgents="8"))
    text = command("list")
    assert re.search(r"^job +project +Red \\x1b\[31m and more$", text, re.M)
    assert "Invalid:\n  bad: .dsh/workflows/bad.workflow.json: manifest.maxAgents: Expected a whole" in text
    assert "Shadowed:\n  .claude/workflows/job.js, by .callboard/workflows/job.workflow.json" in text
    entries = [e for e in json.loads(command("list", "--json"))["entries"] if e["source"] == "project"]
    assert [(e["name"], e["valid"], "shadowedBy" in e) for e in entries] == [
        ("bad", False, False),
        ("job", True, False),
        ("job", True, True),
    ]
    assert "Did you mean 'job'?" in command("list", "jobb", status=2)


def test_the_manuals_capsule_is_shown_with_its_args_and_runs(command, tmp_path, runtime):
    text = re.search(r"```json\n(.*?)```", (REPOSITORY / "docs" / "catalog.md").read_text(), re.S)[1]
    shelve(tmp_path / ".dsh", text, "explain.workflow.json")
    head, _, schema = command("list", "explain").partition("Args")
    assert head.startswith("explain: Explains one file\n")
    assert "1 agent, 1 at once" in head
    assert json.loads(schema) == json.loads(text)["manifest"]["inputSchema"]
    assert (
        "Explain a.py" in runtime.start("explain", args={"path": "a.py"}).wait(PATIENCE).result["finalText"]
    )


def test_an_entry_from_save_to_delete_beside_a_live_host(command, tmp_path, runtime):
    finish(runtime, dialect("return 7"))
    assert "`callboard run job` starts it." in command("save", "last", "job")
    assert "--replace" in command("save", "last", "job", status=2)
    command("save", "last", "job", "--replace")
    shadowed = command("save", "last", "job", "--scope", "personal")
    assert ("It is shadowed" in shadowed, "starts it" in shadowed) == (True, False)
    assert "'job' now starts /" in command("rename", "job", "chore")
    assert runtime.start("chore").wait(PATIENCE).result == 7
    assert ".callboard/workflows/.archive/chore-" in command("archive", "chore")
    command("delete", "job")
    assert "no run or saved workflow 'job'" in command("delete", "job", status=2)
    assert len(list((tmp_path / ".callboard" / "workflows" / ".archive").iterdir())) == 2


def test_a_target_that_is_both_a_run_and_an_entry_needs_a_flag(command, tmp_path, runtime):
    run_id = finish(runtime, dialect("return 7")).run_id
    runtime.close()
    reader, both = Reader(tmp_path / ".callboard"), run_id[:12]
    path = shelve(tmp_path / ".callboard", capsule(both))
    for arguments in (("rename", both, "other"), ("delete", both)):
        assert "--run or --saved" in command(*arguments, status=2)
    assert "neither" in command("delete", both, "--run", "--saved", status=2)
    assert "Nightly run" in command("rename", both, "Nightly run", "--run")
    assert (reader.brief(run_id).display_name, path.exists()) == ("Nightly run", True)
    command("delete", both, "--saved")
    assert (len(reader.runs()), path.exists()) == (1, False)
    assert "Deleted" in command("delete", both)
    assert reader.runs() == []


def test_save_takes_a_runs_name_unless_an_entry_has_it_too(command, runtime):
    finish(runtime, dialect("return 7"))
    command("rename", "last", "nightly")
    assert "Did you mean 'nightly'?" in command("save", "nighlty", status=2)
    command("save", "nightly", "nightly")
    assert "both a run and a workflow" in command("save", "nightly", "copy", status=2)


@pytest.mark.parametrize("name", ["", "x" * 5000, "\udcff", "../job"], ids=["empty", "long", "bytes", "path"])
def test_odd_names_are_refused(command, name):
    for verb, *more in (("list",), ("save",), ("rename", "job"), ("archive",), ("delete",)):
        assert len(command(verb, name, *more, status=2)) < 500


def test_each_change_has_a_json_form(command, tmp_path, runtime):
    def as_json(*arguments):
        return json.loads(command(*arguments, "--json"))

    first = finish(runtime, dialect("return 7"))
    folder = tmp_path / ".callboard" / "workflows"
    assert as_json("save", "last", "job") == {"path": str(folder / "job.workflow.json")}
    assert "savedWorkflowName" not in as_json("show", "last")
    assert runtime.start("job").wait(PATIENCE).to_json()["savedWorkflowName"] == "job"
    assert "No workflow has that name. Did you mean 'job'?" in command("rerun", "jobb", status=2)
    assert as_json("rename", "job", "work") == {"path": str(folder / "work.workflow.json")}
    assert as_json("archive", "work") == {"path": str(*(folder / ".archive").iterdir())}
    command("save", "last", "job")
    assert as_json("delete", "job") == {"deleted": [str(folder / "job.workflow.json")]}
    assert as_json("rename", first.run_id, "seven") == {"runId": first.run_id}
    assert as_json("delete", "seven") == {"deleted": [first.run_id]}
