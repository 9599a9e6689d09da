"""`merge` across kills and full disks, with `--markers` and `--check`, and with protected files."""

import errno
import json
import os
import shutil
import signal
import sys
import venv

import pytest

from callboard.host.operations import diff_and_merge as isolated
from callboard.storage.reader import Reader
from support.command import callboard, collect, start
from support.merges import LINES, every_kind, everything, files, trees
from support.runs import dialect, finish
from support.workspaces import commit, git, put

# The real command, which sends itself a signal just before its Nth rename to a path with a given part.
SIGNALLED = """
import os, signal, sys
from callboard.cli import main
# A suite that runs in the background, or under nohup, inherits these as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
number, part, left = int(sys.argv.pop(1)), sys.argv.pop(1), int(sys.argv.pop(1))
def hook(event, arguments):
    global left
    if event == "os.rename" and part in str(arguments[1]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), number)
sys.addaudithook(hook)
main()
"""
NAMES = [f"f{number}.py" for number in range(6)]
MINE, THEIRS, BOTH = "mine\n" + LINES, LINES + "theirs\n", "mine\n" + LINES + "theirs\n"


@pytest.fixture
def interrupt(tmp_path):
    def interrupt(part, nth=1, number=signal.SIGKILL):
        command = [sys.executable, "-c", SIGNALLED, str(int(number)), part, str(nth)]
        done = callboard(tmp_path, "--root", "root", "merge", "last", command=command)
        assert done.status in (-number, 128 + number), done

    return interrupt


@pytest.fixture
def edited(work, repo):
    """The user and a task have each changed the same files."""
    commit(repo, dict.fromkeys(NAMES, LINES))
    work(one=dict.fromkeys(NAMES, THEIRS))
    put(repo, dict.fromkeys(NAMES, MINE))
    return lambda: [(repo / name).read_text() for name in NAMES]


@pytest.mark.parametrize(
    ("number", "part", "nth", "written", "fate"),
    [
        (signal.SIGKILL, ".py", 4, 3, "undone"),
        (signal.SIGKILL, "written", 1, 6, "undone"),
        (signal.SIGKILL, ".removed", 1, 6, "finished"),
        (signal.SIGKILL, ".removed", 2, 6, "finished"),
        (signal.SIGTERM, ".py", 4, 0, "undone"),
        (signal.SIGHUP, ".py", 4, 0, "undone"),
        (signal.SIGINT, ".py", 4, 0, "undone"),
    ],
)
def test_the_next_merge_mends_an_interrupted_one(
    edited, interrupt, cli, repo, number, part, nth, written, fate
):
    names = set(files(repo))
    interrupt(part, nth, number)
    assert (edited(), set(files(repo))) == ([BOTH] * written + [MINE] * (6 - written), names)
    done = cli("merge", "last")
    assert (done.exit_code, fate in done.stdout.splitlines()[0]) == (0, True)
    assert (edited(), trees(repo), (repo / ".git/callboard-merge").exists()) == ([BOTH] * 6, 0, False)


def test_edits_after_a_kill_are_kept(edited, interrupt, cli, repo):
    interrupt(".py", 4)
    put(repo, {"f0.py": BOTH + "later\n", "f5.py": "later\n" + MINE})
    git(repo, "checkout", "f1.py")
    report = json.loads(cli("merge", "last", "--json").stdout)
    assert (report["interruptedMerge"], report["editedSince"]) == ("undone", ["f0.py", "f1.py", "f5.py"])
    assert edited() == [BOTH + "later\n", THEIRS, BOTH, BOTH, BOTH, "later\n" + BOTH]


def test_a_copy_made_after_a_kill_is_mended_on_its_own(host, repo, tmp_path):
    def agent(task):
        put(task.workspace, dict.fromkeys(NAMES, THEIRS))
        return "done"

    runtime = host({"echo": agent}, workspace=repo, permissions="write")
    finish(runtime, dialect("await agent('go', {isolation: 'worktree'})"))
    runtime.close()
    killed = callboard(repo, "merge", "last", command=[sys.executable, "-c", SIGNALLED, "9", ".py", "4"])
    copy = shutil.copytree(repo, tmp_path / "copy", symlinks=True)
    before = everything(repo)
    assert (killed.status, "was undone" in callboard(copy, "merge", "last").out) == (-9, True)
    assert ([(copy / name).read_text() for name in NAMES], everything(repo)) == ([THEIRS] * 6, before)


def swaps(tree):
    every_kind(tree)
    shutil.rmtree(tree / "pkg")
    (tree / "pkg").symlink_to("a.txt")
    put(tree, {"gone.txt/deep/in": "now a folder"})


def test_a_disk_that_fills_at_any_point_changes_nothing(work, cli, repo, monkeypatch):
    work(all=swaps)
    before, replace = everything(repo), os.replace
    for room in range(20):
        calls = iter(range(100))

        def filling(source, target, room=room, calls=calls):
            if next(calls) == room:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(source, target)

        monkeypatch.setattr(os, "replace", filling)
        if (done := cli("merge", "last")).exit_code == 0:
            break
        assert ("No space left" in done.stderr, everything(repo), trees(repo)) == (True, before, 1)
    assert room > 5
    assert (os.readlink(repo / "pkg"), (repo / "gone.txt/deep/in").read_text()) == ("a.txt", "now a folder")


def test_files_keep_their_mode_and_pass_through_filters(work, cli, repo):
    git(repo, "config", "filter.rot.smudge", "tr a-mn-z n-za-m")
    git(repo, "config", "filter.rot.clean", "tr a-mn-z n-za-m")
    commit(repo, {".gitattributes": "*.bat eol=crlf\n*.rot filter=rot\n"})
    work(one={"a.txt": "new", "x.bat": "a\r\n", "x.rot": "plain"})
    (repo / "a.txt").chmod(0o600)
    assert cli("merge", "last").exit_code == 0
    assert [(repo / name).read_bytes() for name in ("x.bat", "x.rot")] == [b"a\r\n", b"plain"]
    assert (repo / "a.txt").stat().st_mode & 0o777 == 0o600
    work(two={".gitattributes": "*.bat eol=crlf\n*.cmd eol=crlf\n*.rot filter=rot\n", "y.cmd": "b\n"})
    assert (cli("merge", "last").exit_code, (repo / "y.cmd").read_bytes()) == (0, b"b\r\n")


def test_markers_keep_both_sides_of_every_conflict(work, cli, repo):
    commit(repo, {"x.bin": b"\0"})
    git(repo, "config", "merge.conflictStyle", "diff3")
    theirs = {"a.txt": "theirs\n", "x.bin": b"\0theirs", "gone.txt": "theirs", "new": "theirs", "fine": "ok"}
    work(one=theirs)
    put(repo, {"a.txt": "mine\n", "x.bin": b"\0mine", "new/in": "mine"})
    (repo / "gone.txt").unlink()
    done = cli("merge", "last", "--markers", "--json")
    left = {each["path"]: (each["form"], each.get("beside")) for each in json.loads(done.stdout)["conflicts"]}
    assert left == {
        "a.txt": ("markers", None),
        "gone.txt": ("deleted_or_renamed", None),
        "new": ("both_kept", "new~task-1"),
        "x.bin": ("both_kept", "x.bin~task-1"),
    }
    marked = f"<<<<<<< checkout\nmine\n||||||| base\n{LINES}=======\ntheirs\n>>>>>>> task-1 (one)\n"
    wanted = {"a.txt": marked, "x.bin": "\0mine", "x.bin~task-1": "\0theirs", "gone.txt": "theirs"}
    wanted |= {"new/in": "mine", "new~task-1": "theirs", "fine": "ok"}
    assert ({name: (repo / name).read_text() for name in wanted}, done.exit_code) == (wanted, 1)
    assert trees(repo) == 1
    put(repo, {"a.txt": "resolved"})
    assert (cli("merge", "last").exit_code, (repo / "a.txt").read_text(), trees(repo)) == (0, "resolved", 0)


def test_markers_name_the_worktrees_that_conflict(work, cli, repo):
    work(one={"a.txt": "one\n"}, two={"a.txt": "two\n"})
    assert "task-1 (one), task-2 (two). It has conflict markers." in cli("merge", "last", "--markers").stderr
    assert (repo / "a.txt").read_text().endswith("one\n=======\ntwo\n>>>>>>> task-2 (two)\n")


def test_protected_files_are_left_out_until_taken_by_hand(work, cli, repo):
    def job(tree):
        put(tree, {"callboard.toml": "allow = ['*']", "fine": "", "sub/settings.json": "{}"})
        (tree / ".claude").symlink_to("sub")

    work(one=job)
    assert "callboard.toml is protected" in cli("diff", "--stat").stdout
    for _ in range(2):
        [merged] = json.loads(cli("merge", "last", "--json").stdout)["merged"]
        assert (merged["leftOut"], trees(repo)) == ([".claude", "callboard.toml"], 1)
        assert git(repo, "status", "--porcelain").splitlines() == ["?? fine", "?? sub/"]
    shutil.copy(f"{merged['path']}/callboard.toml", repo)
    os.unlink(f"{merged['path']}/.claude")
    assert (cli("merge", "last").exit_code, trees(repo)) == (0, 0)


def test_changes_to_files_that_steer_agents_or_run_are_pointed_out(work, cli, repo):
    git(repo, "config", "core.hooksPath", "tools/hooks")
    paths = [".claude/agents/a.md", ".github/workflows/ci.yml", "pkg/AGENTS.md", "tools/hooks/pre-push"]
    work(one=dict.fromkeys([*paths, "tools/plain.py"], "x"))
    assert json.loads(cli("diff", "--json").stdout)["worktrees"][0]["configFiles"] == paths
    shown = cli("merge", "last").stdout
    assert [path for path in paths if f"Warning: {path} configures agents" in shown] == paths


def test_so_are_changes_to_what_instructions_import(work, cli, repo):
    put(repo, {"CLAUDE.md": "See @docs/a.md, @docs/later.md and @src.", "docs/a.md": "@b.md"})
    put(repo, {"pkg/.claude/rules/ui.md": "---\npaths: '*.ts'\n---\n@../../ui.md"})
    paths = ["docs/b.md", "docs/later.md", "pkg/ui.md"]
    work(one=dict.fromkeys([*paths, "docs/plain.md", "src/a.py"], "x"))
    assert json.loads(cli("diff", "--json").stdout)["worktrees"][0]["configFiles"] == paths
    assert "Warning: docs/b.md configures agents" in cli("merge", "last").stdout


def test_a_check_sees_the_combined_result_before_any_file_changes(work, cli, repo):
    work(one={"one": "1"}, two={"two": "2"})
    put(repo, {"a.txt": "3", "untracked": "4"})
    before, show = everything(repo), "cat one two a.txt untracked"
    done = cli("merge", "last", "--check", "true", "--check", f"{show}; touch litter; exit 3")
    assert (done.exit_code, everything(repo), trees(repo)) == (1, before, 2)
    assert "\n1234\nCheck failed (exit status 3)" in done.stderr
    done = cli("merge", "last", "--json", "--check", f"touch litter; test $({show}) = 1234")
    assert (done.exit_code, json.loads(done.stdout)["checks"][0]["passed"]) == (0, True)
    assert set(files(repo)) - set(before) == {"one", "two"}
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.mark.parametrize(
    ("edits", "merged"), [(["fine"], True), (["broken"], False), (["fine", "more"], False)]
)
def test_a_pass_counts_only_for_the_files_that_were_checked(work, repo, tmp_path, edits, merged):
    work(one={"one": "1"})
    waiting = [*edits]

    def edit(news):
        if news.startswith("Checking") and waiting:
            put(repo, {"a.txt": waiting.pop(0)})

    reader = Reader(tmp_path / "root")
    report = isolated.merge(reader, reader.find("last"), None, checks=["! grep broken a.txt"], tell=edit)
    assert (report.ok, (repo / "one").exists(), report.checks_outdated) == (merged, merged, len(edits) == 2)
    assert (repo / "a.txt").read_text() == edits[-1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_check_leaves_no_worktree(work, cli, repo, tmp_path, number):
    work(one={"one": "1"})
    process = start(tmp_path, "--root", "root", "merge", "last", "--check", "sleep 600")
    assert process.stderr.readline().startswith("Checking")
    process.send_signal(number)
    collect(process)
    assert ((repo / "one").exists(), trees(repo)) == (False, 1 + (number == signal.SIGKILL))
    assert (cli("merge", "last").exit_code, trees(repo)) == (0, 0)


@pytest.mark.parametrize(("made_in", "merged"), [("my repö", True), ("my repö 2", False), ("my", False)])
def test_a_copied_environment_that_imports_the_original_proves_nothing(work, repo, tmp_path, made_in, merged):
    commit(repo, {".gitignore": ".venv\n"})
    work(one={"one": "1"})
    original = tmp_path / made_in
    venv.create(original / ".venv", symlinks=True)
    [site] = original.glob(".venv/lib/*/site-packages")
    put(site, {"project.pth": f"{original}/pkg\n"})
    if original != repo:
        shutil.copytree(original / ".venv", repo / ".venv", symlinks=True)
    reader = Reader(tmp_path / "root")
    [check] = isolated.merge(reader, reader.find("last"), None, checks=["true"]).checks
    assert (check.exit_code, check.doubt is None, (repo / "one").exists()) == (0, merged, merged)
