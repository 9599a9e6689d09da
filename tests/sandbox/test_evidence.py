"""What the host records of a check, and what it sees of a workspace's changes."""

import asyncio
import hashlib
import os
import sys

import msgspec
import pytest

from callboard.actors.routing.check_permission import may_run
from callboard.protocol.errors import Refusal
from callboard.protocol.evidence import ArtifactState, Check, Digest, Verification
from callboard.protocol.turns import Access
from callboard.sandbox.evidence.baseline import MAX_NAMED, UNNAMED, changes_since, excuse, take_baseline
from callboard.sandbox.evidence.checks import digests, run_check_with_output
from callboard.sandbox.evidence.verification import precheck
from support.workspaces import commit, fifo, git, put, running, timed_from


@pytest.fixture
def folder(tmp_path):
    put(tmp_path, {"secret": "s", "work/a.txt": "a"})
    return tmp_path / "work"


@pytest.fixture
def access(folder):
    return Access(str(folder), "shell", data_root=str(folder / ".callboard"))


def sh(script, **fields):
    return Check(("sh", "-c", script), **fields)


def evidence_of(check, access):
    return asyncio.run(run_check_with_output(check, access, "e-1"))[0]


def digest(data):
    return Digest(len(data), hashlib.sha256(data).hexdigest())


def test_the_record_has_the_exit_code_and_the_hash_of_each_whole_stream(access, folder):
    code = "import sys; sys.stdout.buffer.write('€'.encode() * 2_000_000); sys.exit('bad')"
    evidence = evidence_of(Check((sys.executable, "-c", code)), access)
    assert (evidence.id, evidence.status, evidence.exit_code) == ("e-1", "failed", 1)
    assert evidence.cwd == str(folder.resolve())
    assert Digest(evidence.stdout.size, evidence.stdout.sha256) == digest("€".encode() * 2_000_000)
    assert (evidence.stdout.tail, evidence.stderr.tail) == ("€" * 2000, "bad\n")


def test_there_is_no_shell_and_no_input(access):
    assert evidence_of(Check(("echo", "$HOME;", "*")), access).stdout.tail == "$HOME; *\n"
    evidence = evidence_of(Check(("cat",)), access)
    assert (evidence.status, evidence.exit_code, evidence.stdout.size) == ("completed", 0, 0)


def test_a_folders_digest_follows_its_names_contents_and_links(access, folder):
    put(folder, {"one/a": "1", "one/sub/b": "22", "two/sub/b": "22", "two/a": "1", "empty/__pycache__/a": ""})
    one, *others = digests(("one", "two/", "empty", "missing", ".."), access)
    assert (one.size, others) == (3, [one, None, None, None])
    changes = ["echo 2 > a", "mv a c", "touch d", "ln -s ../../secret l", "ln -sfn .. l", "rm sub/b"]
    seen = [evidence_of(sh(each, cwd="one", artifacts=("one",)), access).artifacts[0] for each in changes]
    assert len({one, *(state.after for state in seen)}) == len(changes) + 1


def test_what_a_check_leaves_behind_does_not_change_a_folders_digest(access, folder):
    before = digests((".",), access)
    litter = ("sub/__pycache__/a.pyc", ".pytest_cache/v", ".git/HEAD", "node_modules/x", ".coverage")
    put(folder, dict.fromkeys((*litter, ".callboard/log"), "x"))
    fifo(folder / "pipe")
    assert digests((".",), access) == before != [None]


def test_the_output_given_back_is_cut_but_the_record_covers_it_all(access):
    evidence, stdout, _ = asyncio.run(run_check_with_output(sh("seq 10000"), access, "e-1", stream_bytes=100))
    assert (evidence.stdout.size, stdout[:2], stdout.split()[-1]) == (48894, "1\n", "10000")
    assert len(stdout) < 400


def test_artifacts_are_hashed_before_and_after(access, folder):
    put(folder, {"gone": "g"})
    (folder / "sub").mkdir()
    fifo(folder / "pipe")
    script = "cd ..; printf b > a.txt; printf n > new; rm gone; ln -s ../secret link"
    check = sh(script, cwd="sub", artifacts=("a.txt", "new", "gone", "pipe", "sub", "link"))
    assert evidence_of(check, access).artifacts == (
        ArtifactState("a.txt", digest(b"a"), digest(b"b")),
        ArtifactState("new", None, digest(b"n")),
        ArtifactState("gone", digest(b"g"), None),
        *(ArtifactState(path, None, None) for path in ("pipe", "sub", "link")),
    )


@pytest.mark.parametrize("path", ["..", "link", ".callboard"])
def test_a_folder_or_artifact_outside_the_workspace_is_refused(access, folder, path):
    (folder / "link").symlink_to(folder.parent)
    for fields, code in (
        ({"cwd": path}, "RUN_CWD_OUTSIDE_ROOTS"),
        ({"artifacts": (f"{path}/secret",)}, "RUN_ARTIFACT_OUTSIDE_ROOTS"),
    ):
        with pytest.raises(Refusal) as refusal:
            evidence_of(sh("touch ran", **fields), access)
        assert refusal.value.code == code
    assert not list(folder.parent.glob("**/ran"))


@pytest.mark.parametrize("check", [Check(("no-such-program",)), Check(("./a.txt",)), sh(":", cwd="missing")])
def test_what_cannot_be_started_is_a_spawn_error(access, check):
    evidence = evidence_of(check, access)
    assert (evidence.status, evidence.exit_code) == ("spawn-error", None)
    assert evidence.stderr.tail


def test_a_program_that_exits_with_127_did_start(access):
    evidence = evidence_of(sh("exit 127"), access)
    assert (evidence.status, evidence.exit_code) == ("failed", 127)


def test_a_timeout_ends_a_background_process_that_holds_stdout(access, folder, monkeypatch):
    timed_from(folder / "begun", monkeypatch)
    evidence = evidence_of(sh("sleep 600 & echo $!; echo > begun; wait", timeout_ms=50), access)
    assert (evidence.status, evidence.exit_code) == ("timeout", None)
    assert not running(int(evidence.stdout.tail))


def test_a_cancelled_check_leaves_no_process(access, folder):
    pipe = fifo(folder / "pipe")

    async def cancel():
        task = asyncio.create_task(
            run_check_with_output(sh("sleep 600 & echo $! > pipe; wait"), access, "e-1")
        )
        pid = int(await asyncio.to_thread(pipe.read_text))
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), running(pid)

    assert asyncio.run(cancel()) == (True, False)


def test_a_check_needs_the_shell_level_or_a_pattern():
    allowed = Access("/", "write", allow=("pytest *",))
    assert may_run(Check(("anything",)), Access("/", "shell"))
    assert may_run(Check(("pytest", "-k", "it's a; $b")), allowed)
    assert not may_run(Check(("sh", "-c", "pytest")), allowed)
    assert not may_run(Check(("pytest x",)), allowed)


@pytest.mark.parametrize(
    "rules",
    [
        {"required_read_paths": ("missing",)},
        {"required_read_paths": ("../secret",)},
        {"required_changed_paths": ("../secret",)},
        {"checks": (sh(":", cwd=".."),)},
    ],
)
def test_the_precheck_refuses_only_under_hard_enforcement(folder, rules):
    precheck(Verification(enforcement="warn", **rules), str(folder))
    precheck(Verification(required_read_paths=("a.txt",), required_changed_paths=("new",)), str(folder))
    with pytest.raises(Refusal) as refusal:
        precheck(Verification(**rules), str(folder))
    assert refusal.value.code == "VERIFICATION_PRECHECK"


@pytest.mark.parametrize("where", ["git", "a sub-folder of git", "ignored by git", "no commit", "no git"])
def test_only_real_changes_count(access, folder, where):
    put(folder, {"gone": "g", "same": "s", "dirty": "1"})
    if where == "git":
        commit(folder, {})
    elif where == "no commit":
        git(folder, "init", "-q")
    elif where != "no git":
        commit(folder.parent, {".gitignore": "work\n" if where == "ignored by git" else ""})
    put(folder, {"dirty": "2", "untouched": "u"})
    baseline = take_baseline(access, ())
    put(folder, {"same": "s", "__pycache__/a.pyc": "c", ".callboard/log": "l", "../secret": "t"})
    assert changes_since(baseline, access).paths == {}
    put(folder, {"a.txt": "b", "dirty": "1", "new/é f": "n"})
    (folder / "gone").unlink()
    assert list(changes_since(baseline, access).paths) == ["a.txt", "dirty", "gone", "new/é f"]


def test_a_commit_counts_and_the_index_is_left_alone(access, folder):
    commit(folder, {"b.txt": "b"})
    os.utime(folder / "b.txt", (1, 1))
    index = (folder / ".git/index").read_bytes()
    baseline = take_baseline(access, ())
    assert changes_since(baseline, access).paths == {}
    assert (folder / ".git/index").read_bytes() == index
    commit(folder, {"a.txt": "changed"})
    assert list(changes_since(baseline, access).paths) == ["a.txt"]


def test_a_path_that_is_asked_for_counts_even_if_git_ignores_it(access, folder):
    commit(folder, {".gitignore": "out\n"})
    baseline = take_baseline(access, ("out", "out/report", "a.txt"))
    put(folder, {"out/report": "r"})
    assert list(changes_since(baseline, access).watched) == ["out", "out/report"]


def test_changes_outside_the_write_scopes_are_somebody_elses(access, folder):
    access = msgspec.structs.replace(access, write_scopes=("mine",))
    baseline = take_baseline(access, ())
    put(folder, {"mine/a": "a", "mine2": "b"})
    assert list(changes_since(baseline, access).paths) == ["mine/a"]


def test_the_baseline_of_many_files_is_small_and_still_shows_a_change(access, folder):
    put(folder, {f"many/file-{n}": "x" for n in range(11 * MAX_NAMED)})
    baseline = take_baseline(access, ())
    assert len(msgspec.json.encode(baseline)) < 6000
    assert changes_since(baseline, access).paths == {}
    (folder / "many/file-1").unlink()
    put(folder, {"many/file-2": "longer"})
    assert list(changes_since(baseline, access).paths) == [UNNAMED, "many/file-2"]


def test_what_is_excused_counts_again_once_it_changes_again(access, folder):
    baseline = take_baseline(access, ("log",))
    put(folder, {"a.txt": "the child's"})
    before = changes_since(baseline, access)
    put(folder, {"a.txt": "formatted", "log": "the check's"})
    baseline = excuse(baseline, before, access)
    changes = changes_since(baseline, access)
    assert (list(changes.paths), changes.watched) == (["a.txt"], {})
    put(folder, {"log": "the child's"})
    changes = changes_since(baseline, access)
    assert (list(changes.paths), list(changes.watched)) == (["a.txt", "log"], ["log"])
