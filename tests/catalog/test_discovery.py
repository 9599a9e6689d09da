"""Which file a name stands for, and what the listing says of each."""

import json

import pytest

from callboard import BadInput
from callboard.host.scripts.loader import ScriptLoader
from callboard.protocol.limits import MAX_SCRIPT_BYTES
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.runs import dialect, wf


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    return home


def listed(workspace):
    with ScriptLoader(workspace / ".callboard") as loader:
        return [e for e in loader.listing(workspace).entries if e.source in ("project", "personal")]


def test_the_order_of_discovery(runtime, tmp_path, home):
    homes = [base / name for base in (tmp_path, home) for name in (".callboard", ".dsh", ".claude")]
    paths = [shelve(each, capsule("job", wf(f"return {rank}"))) for rank, each in enumerate(homes)]
    paths.insert(1, shelve(homes[0], dialect("return 'script'"), "job.js"))
    entries = listed(tmp_path)
    assert [entry.path for entry in entries] == list(map(str, paths))
    assert [entry.shadowed_by for entry in entries] == [None, *[".callboard/workflows/job.workflow.json"] * 6]
    results = []
    for path in paths:
        done = runtime.start("job").wait(PATIENCE)
        results.append((done.result, done.source))
        path.unlink()
    project, personal = (0, "script", 1, 2), (3, 4, 5)
    assert results == [(n, "project") for n in project] + [(n, "personal") for n in personal]


def test_files_as_people_save_them_run_by_name(runtime, tmp_path):
    script = "export const meta = {name: 'say-it', description: 'Says'}\nreturn `a\nb`\n"
    shelve(tmp_path / ".claude", "\ufeff" + script.replace("\n", "\r\n"), "Say It.js")
    shelve(
        tmp_path / ".dsh",
        "\ufeff" + json.dumps(capsule(), indent=2).replace("\n", "\r\n"),
        "sample.workflow.json",
    )
    results = [runtime.start(name).wait(PATIENCE).result for name in ("Say It", "say-it", "sample")]
    assert results == ["a\nb", "a\nb", "sample"]
    assert [(entry.description, entry.valid) for entry in listed(tmp_path)] == [
        ("Says", True),
        ("A sample", True),
    ]


def test_bad_files_are_listed_with_their_reasons_and_break_nothing_else(runtime, tmp_path):
    ours, dsh = tmp_path / ".callboard", tmp_path / ".dsh"
    shelve(ours, "{", "a.workflow.json")
    shelve(ours, capsule("b", maxAgents="8"))
    shelve(ours, capsule("other"), "c.workflow.json")
    shelve(ours, " " * (MAX_SCRIPT_BYTES + 1), "d.workflow.json")
    shelve(ours, dialect("return ("), "e.js")
    shelve(dsh, "export function run() {}", "f.mjs")
    shelve(ours, "const x: number = 1", "g.ts")
    shelve(ours, capsule("h", maxAgents=5000))
    good = shelve(dsh, capsule("good"))
    (ours / "workflows" / "good.workflow.json").symlink_to(good)
    (ours / "workflows" / "folder.js").mkdir()
    reasons = {
        "a": "not valid JSON",
        "b": "manifest.maxAgents: Expected a whole number",
        "c": "manifest.name: 'other' is not the file's name",
        "d": "larger than the limit",
        "e": "e.js:2:",
        "f": "Rewrite it as a Python workflow",
        "g": "TypeScript",
        "h": "above the max_agents setting",
    }
    entries = listed(tmp_path)
    for name, reason in reasons.items():
        (entry,) = (entry for entry in entries if entry.name == name)
        assert not entry.valid
        assert reason in entry.error
        with pytest.raises(BadInput) as refused:
            runtime.start(name)
        assert reason in refused.value.message
    assert [(e.valid, "symbolic link" in (e.error or "")) for e in entries if e.name == "good"] == [
        (True, False),
        (False, True),
    ]
    assert runtime.start("good").wait(PATIENCE).result == "sample"


def test_an_invalid_file_still_shadows(runtime, tmp_path):
    shelve(tmp_path / ".callboard", "{", "sample.workflow.json")
    shelve(tmp_path / ".dsh", capsule())
    with pytest.raises(BadInput) as refused:
        runtime.start("sample")
    assert refused.value.code == "BAD_JSON"


def test_an_unknown_name_suggests_the_nearest(runtime, tmp_path):
    shelve(tmp_path / ".dsh", capsule())
    with pytest.raises(BadInput, match="Did you mean 'sample'") as refused:
        runtime.start("smaple")
    assert refused.value.code == "NO_SUCH_SCRIPT"


def test_claude_folders_count_up_to_the_repositorys_top_and_the_nearest_wins(tmp_path, home):
    top = tmp_path / "repository"
    folders = (top / "a" / "b", top / "a", top, tmp_path)
    paths = [str(shelve(folder / ".claude", dialect("return 1"), "job.js")) for folder in folders]
    assert [entry.path for entry in listed(folders[0])] == paths[:1]
    (top / ".git").mkdir()
    assert [entry.path for entry in listed(folders[0])] == paths[:3]
