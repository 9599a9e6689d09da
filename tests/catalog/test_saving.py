"""Saving, renaming, archiving and deleting catalog entries."""

import itertools
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from callboard import BadInput
from callboard.host.operations.catalog import Library
from callboard.host.scripts.loader import ScriptLoader
from callboard.protocol.capsule import read_capsule
from callboard.protocol.errors import CallboardError
from callboard.protocol.limits import MAX_SCRIPT_BYTES
from callboard.workflows.saving import Shelves
from support.agents import PATIENCE
from support.capsules import capsule, shelve
from support.command import REPOSITORY
from support.runs import dialect, fan_out, finish, wf

PYTHON = 'async def run(wf, args):\n    """Does little."""\n    return 1\n'


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    with ScriptLoader(tmp_path_factory.mktemp("kit")) as loader:
        yield loader


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in ("CALLBOARD_HOME", "DSH_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def ours(tmp_path):
    return tmp_path / ".callboard"


@pytest.fixture
def library(tmp_path, ours, home, loader):
    return Library(ours, tmp_path, kit=loader)


def made(name="job", result=1, **manifest):
    return read_capsule(capsule(name, wf(f"return {result}"), **manifest), "test")


def refusal(call, *arguments, **keywords):
    with pytest.raises(CallboardError) as caught:
        call(*arguments, **keywords)
    return caught.value


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_saved_run_is_a_capsule_with_provenance(runtime, library, ours):
    source = dialect("return await agent('héllo')")
    done = finish(runtime, source)
    path = library.save(done.run_id[:12], "job")
    assert path == ours / "workflows" / "job.workflow.json"
    text = path.read_text("utf-8")
    saved = json.loads(text)
    assert text == json.dumps(saved, indent=2, ensure_ascii=False) + "\n"
    assert (next(iter(saved)), saved["source"]) == ("format", source)
    origin = saved["provenance"]
    assert (origin["fromRunId"], origin["fromWorkflowName"]) == (done.run_id, "test")
    assert runtime.start("job").wait(PATIENCE).result == done.result == "héllo"


def test_a_bare_script_keeps_its_limits_and_may_write(runtime, library, tmp_path):
    (tmp_path / "Wide Job.js").write_text(wf("return wf.runAgent({name: 'a', prompt: 'b', readOnly: false})"))
    manifest = library.load("Wide Job.js").manifest
    assert (manifest.read_only, manifest.max_agents, manifest.max_concurrency) == (
        False,
        2**53 - 1,
        2**53 - 1,
    )
    assert library.save("Wide Job.js").name == "wide-job.workflow.json"
    assert runtime.start("wide-job", permissions="write").wait(PATIENCE).result["status"] == "completed"


def test_a_saved_bare_script_takes_the_limits_of_each_run(host, library):
    runtime = host(max_agents=2)
    finish(runtime, fan_out(3, "echo"), max_agents=5)
    library.save("last", "job")
    assert "--max-agents" in runtime.start("job").wait(PATIENCE).error
    done = runtime.start("job", max_agents=3).wait(PATIENCE)
    assert [item.title for item in done.process.items] == done.result == ["t0", "t1", "t2"]


def test_rerun_by_id_uses_the_stored_capsule_and_by_name_the_new_one(runtime, library):
    library.save_capsule(made(result="args.n", inputSchema={"type": "object"}))
    first = runtime.start("job", args={"n": 1}).wait(PATIENCE)
    library.save_capsule(made(result="args.n + 10"), replace=True)
    assert runtime.rerun(first.run_id).wait(PATIENCE).result == 1
    assert runtime.rerun("job").wait(PATIENCE).result == 11
    library.delete("job")
    assert runtime.rerun(first.run_id).wait(PATIENCE).result == 1
    assert library.load(first.run_id).manifest.input_schema == {"type": "object"}


def test_a_bom_and_crlf_make_no_difference(library, tmp_path):
    source = dialect("return 1\n")
    (tmp_path / "a.js").write_bytes(("\ufeff" + source.replace("\n", "\r\n")).encode())
    assert json.loads(library.save("a.js").read_bytes())["source"] == source


def test_python_is_saved_as_it_is(library, tmp_path):
    (tmp_path / "my_job.py").write_text(PYTHON)
    path = library.save("my_job.py", "job")
    assert (path.name, path.read_text()) == ("job.py", PYTHON)
    assert refusal(library.load, "job").code == "NOT_A_CAPSULE"


def test_a_hosts_function_cannot_be_saved(runtime, library):
    async def job(wf, args):
        return 1

    runtime.start(job).wait(PATIENCE)
    assert refusal(library.save, "last").code == "NOT_A_WORKFLOW"


def test_a_team_cannot_be_saved(runtime, library):
    team = runtime.start_team("Mend it", model="rehearsal")
    assert refusal(library.save, team.id, "job").code == "NOT_A_WORKFLOW"


def test_replace_archives_every_file_of_the_name(library, ours):
    old = [shelve(ours, capsule("job")), shelve(ours, dialect("return 0"), "job.js")]
    old[0].chmod(0o600)
    before = files_of(ours / "workflows")
    assert refusal(library.save_capsule, made()).code == "NAME_TAKEN"
    assert files_of(ours / "workflows") == before
    path = library.save_capsule(made(), replace=True)
    assert (list(files_of(path.parent)), library.load("job")) == ([path.name], made())
    assert path.stat().st_mode & 0o777 == 0o600
    archived = files_of(path.with_name(".archive"))
    assert {re.sub(r"-[0-9a-z]+-[0-9a-f]{8}", "", name): text for name, text in archived.items()} == before


def test_nothing_invalid_is_saved(library, ours, tmp_path):
    good = made()
    (tmp_path / "broken.js").write_text(dialect("return ("))
    errors = [
        refusal(library.save_capsule, replace(good, manifest=replace(good.manifest, max_agents=0))),
        refusal(library.save_capsule, replace(good, source="return (")),
        refusal(library.save, "broken.js"),
        refusal(library.save_capsule, replace(good, source=good.source + "\n" * (MAX_SCRIPT_BYTES // 2))),
        refusal(library.save_capsule, good, scope="built-in"),
        refusal(library.save_capsule, made("tournament"), replace=True),
        *(refusal(library.save, "broken.js", name) for name in ("../job", "", "Job", "job\n", "j" * 65)),
    ]
    assert [error.code for error in errors] == [
        *("BAD_CAPSULE", "BAD_SCRIPT", "BAD_SCRIPT", "FILE_TOO_LARGE", "BAD_CALL", "BUILT_IN"),
        *["BAD_NAME"] * 5,
    ]
    assert not ours.exists()


def test_shadowing_is_remarked_on_and_the_best_entry_goes_first(library, home):
    project = library.save_capsule(made())
    personal = library.save_capsule(made(), scope="personal")
    assert personal == home / ".callboard" / "workflows" / "job.workflow.json"
    assert library.remarks(personal) == (
        "It is shadowed: 'job' starts .callboard/workflows/job.workflow.json.",
    )
    assert library.remarks(project) == (f"It shadows {personal}.",)
    assert library.delete("job") == project
    assert refusal(library.delete, "job", scope="project").code == "NO_SUCH_WORKFLOW"
    assert (library.remarks(personal), library.delete("job")) == ((), personal)


def test_rename_rewrites_a_capsule_and_moves_a_script(library, ours, tmp_path):
    shelve(tmp_path / ".dsh", capsule("misnamed"), "job.workflow.json")
    script = shelve(tmp_path / ".claude", "\ufeff" + dialect("return 1\r\n"), "Say It.js")
    text = script.read_bytes()
    assert refusal(library.rename, "Say It", "job").code == "NAME_TAKEN"
    assert refusal(library.rename, "job", "tournament").code == "BUILT_IN"
    path = library.rename("job", "chore")
    assert files_of(path.parent).keys() == {"chore.workflow.json"}
    assert json.loads(path.read_bytes()) == capsule("chore")
    library.rename("test", "say")
    assert files_of(script.parent) == {"say.js": text}
    place = library.archive("say")
    assert (files_of(script.parent), files_of(script.with_name(".archive"))) == ({}, {place.name: text})


@pytest.mark.parametrize("content", ["{", "[]", '{"manifest": 1}', "{}"])
def test_a_malformed_capsule_is_not_renamed_but_can_be_deleted(library, ours, content):
    path = shelve(ours, content, "job.workflow.json")
    assert path.name in refusal(library.rename, "job", "chore").message
    assert files_of(path.parent) == {path.name: content.encode()}
    library.delete("job")
    assert files_of(path.parent) == {}


def test_a_built_in_stays_but_a_file_under_its_name_can_go(library, ours):
    path = shelve(ours, capsule("tournament"))
    assert library.delete("tournament") == path
    assert [refusal(act, "tournament").code for act in (library.delete, library.archive)] == ["BUILT_IN"] * 2


def test_an_unknown_name_suggests_the_nearest(library):
    library.save_capsule(made("nightly"))
    for act in (library.delete, library.archive, library.load, library.save, library.kind_of):
        error = refusal(act, "nighlty")
        assert (error.code, "Did you mean 'nightly'?" in error.message) == ("NO_SUCH_WORKFLOW", True)


@pytest.mark.parametrize("scope", ["project", "personal"])
@pytest.mark.parametrize("linked", ["", "workflows", "workflows/job.workflow.json"])
def test_nothing_is_changed_through_a_link(library, tmp_path, home, scope, linked):
    real = shelve(tmp_path / "elsewhere", capsule("job"))
    link = (tmp_path if scope == "project" else home) / ".callboard" / linked
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(tmp_path / "elsewhere" / linked)
    before = files_of(real.parent)
    errors = [
        refusal(library.save_capsule, made(), scope=scope, replace=True),
        refusal(library.rename, "job", "chore"),
        refusal(library.archive, "job"),
        refusal(library.delete, "job"),
    ]
    assert [error.code for error in errors] == ["SYMLINK"] * 4
    assert (files_of(real.parent), link.is_symlink()) == (before, True)


def test_a_linked_archive_is_refused(library, ours, tmp_path):
    path = shelve(ours, capsule("job"))
    path.with_name(".archive").symlink_to(tmp_path)
    assert refusal(library.archive, "job").code == "SYMLINK"
    assert refusal(library.save_capsule, made(), replace=True).code == "SYMLINK"
    assert json.loads(path.read_bytes()) == capsule("job")


def test_a_folder_that_cannot_be_made_is_named(library, ours):
    ours.write_text("a file")
    error = refusal(library.save_capsule, made())
    assert (error.code, ".callboard/workflows" in error.message) == ("CATALOG_UNWRITABLE", True)


def test_of_writers_racing_for_a_name_one_wins(tmp_path, ours, home):
    def publish(number):
        try:
            return Shelves(ours, tmp_path).publish("job", ".py", b"%d" % number, "project", False).name
        except BadInput as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(publish, range(8)))
    assert sorted(results) == ["NAME_TAKEN"] * 7 + ["job.py"]
    assert files_of(ours / "workflows") == {"job.py": b"%d" % results.index("job.py")}


def test_a_kill_at_any_step_of_a_save_leaves_the_old_entry_or_the_new(tmp_path, home):
    done = subprocess.run(
        [sys.executable, "-m", "support.faults.killed_save", tmp_path],
        cwd=REPOSITORY / "tests",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    *killed, last = map(int, done.stdout.split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    seen = []
    for step in range(len(killed)):
        workspace = tmp_path / str(step)
        shelves, folder = Shelves(workspace / ".callboard", workspace), workspace / ".callboard" / "workflows"
        (file,) = shelves.matching("job", None)
        seen.append(file.path.read_bytes())
        if seen[-1] == b"new":
            assert list(files_of(folder / ".archive").values()) == [b"old"]
        shelves.publish("job", ".py", b"newer", "project", True)
        assert not list(folder.rglob(".draft"))
    assert [text for text, _ in itertools.groupby(seen)] == [b"old", b"new"]


def test_a_misnamed_capsule_is_mended_by_renaming_it_to_its_own_name(runtime, library, tmp_path):
    shelve(tmp_path / ".callboard", capsule("explain"), "other.workflow.json")
    library.rename("other", "other")
    assert runtime.start("other").wait(PATIENCE).result == "sample"


def test_a_saved_built_in_still_takes_plain_text(runtime, library):
    runtime.start("tournament", args="Why?").wait(PATIENCE)
    library.save("last", "mine")
    assert "Why?" in runtime.start("mine", args="Why?").wait(PATIENCE).result["text"]
