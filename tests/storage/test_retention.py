"""Naming, deleting and pruning runs."""

import gzip
import json
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from callboard import CallboardError, connect
from callboard.cli import main
from callboard.cli.commands.retention import delete_run, rename_run
from callboard.host.operations.diff_and_merge import merge
from callboard.host.operations.doctor import diagnose
from callboard.protocol.retention import Erase, Hide, Removal
from callboard.storage import codec, writer
from callboard.storage.environment import tables
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.runs import dialect, fan_out, finish, git, make_repository, wf

ONE = dialect("return agent('hi')")
PARTIAL = dialect("return parallel([() => agent('fine'), () => agent('bad', {agentType: 'fail'})])")
WITH_FILES = wf("await wf.artifact('notes', {a: 1}); return 1")


@pytest.fixture
def root(tmp_path):
    return tmp_path / ".callboard"


def refusal(call, *arguments, **keywords):
    with pytest.raises(CallboardError) as raised:
        call(*arguments, **keywords)
    return raised.value


def ids(front):
    return [run.run_id for run in front.runs()]


def assert_empty(root):
    with tables(root) as db, db.env.begin() as txn:
        assert [key for key, _ in txn.cursor(db.meta)] == [b"format", b"runs"]
        for table in (db.rows, db.launches, db.events, db.lines, *db.indexes):
            assert txn.stat(table)["entries"] == 0
    assert [path for name in ("artifacts", "outputs", "worktrees") for path in root.glob(f"{name}/*")] == []
    assert_sound(root)


def assert_sound(root):
    found = diagnose(root, root.parent)
    assert found.breaches == ()
    assert "REMOVAL_UNFINISHED" not in [each.code for each in found.warnings]


def test_a_live_run_is_named_and_keeps_its_name_across_hosts(host, gate, root):
    first = host()
    run = first.start(source=fan_out(2))
    gate.wait_for(2)
    connect(root).name_run(run.id, " nightly é ")
    assert run.snapshot().display_name == first.runs()[0].display_name == "nightly é"
    first.close()
    gate.open()
    done = host().resume("nightly é").wait(PATIENCE)
    assert (done.run_id, done.display_name, done.workflow) == (run.id, "nightly é", "test")
    assert_sound(root)


def test_a_name_follows_a_linked_run_and_must_be_unique_to_stand_for_one(runtime):
    run = runtime.start(source=PARTIAL)
    run.wait(PATIENCE)
    runtime.name_run(run.id, "old")
    runtime.name_run("old", "audit")
    assert run.snapshot().display_name == "audit"
    assert refusal(runtime.get, "old").code == "UNKNOWN_RUN"
    linked = runtime.resume("audit").wait(PATIENCE)
    assert linked.display_name == "audit"
    assert runtime.get("audit").id == linked.run_id != run.id
    runtime.name_run(finish(runtime, ONE).run_id, "audit")
    assert refusal(runtime.get, "audit").code == "AMBIGUOUS_RUN"
    for name in ("", " ", "a\nb", "\x1b[31m", "x" * 201, "last", run.id[:12], None):
        assert refusal(runtime.name_run, run.id, name).code == "BAD_NAME"


def test_a_team_is_named_and_deleted(host, root):
    runtime = host(default_agent=None)
    team = runtime.start_team("Write a note.", model="rehearsal")
    runtime.name_run(team.id, "crew")
    team.wait(PATIENCE)
    assert runtime.get("crew").snapshot().display_name == "crew"
    runtime.delete_run("crew")
    assert_empty(root)


def test_deleting_leaves_nothing_and_frees_the_key(host, serve, root):
    serve(lambda request: "hello")
    runtime = host(default_agent=None, model="openai-chat:m")
    talk, files = finish(runtime, ONE).run_id, finish(runtime, WITH_FILES, key="k").run_id
    assert Reader(root).conversation(talk, "task-1")
    assert list(root.glob("artifacts/*/*"))
    (root / "outputs" / talk / "task-1").mkdir(parents=True)
    runtime.name_run(files, "mine")
    connect(root).delete_run("mine")
    runtime.delete_run(talk)
    assert_empty(root)
    assert finish(runtime, WITH_FILES, key="k").run_id != files


def test_a_live_run_stays_and_a_resumable_one_needs_force(host, gate, root):
    first = host()
    run = first.start(source=fan_out(1))
    gate.wait_for(1)
    assert refusal(first.delete_run, run.id, force=True).code == "RUN_IS_LIVE"
    assert [each.code for each in first.prune(0).kept] == ["RUN_IS_LIVE"]
    first.close()
    with host() as second:
        assert [each.code for each in second.prune(0).kept] == ["RUN_IS_RESUMABLE"]
    assert rename_run(root, "last", "cut short") == run.id
    assert refusal(delete_run, root, "cut short", False).code == "RUN_IS_RESUMABLE"
    assert delete_run(root, "cut short", True) == (run.id,)
    assert_empty(root)


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_linked_runs_go_together_or_not_at_all(runtime, root, how):
    first = finish(runtime, PARTIAL).run_id
    second = runtime.resume(first).wait(PATIENCE).run_id
    needed = refusal(runtime.delete_run, first, force=True)
    assert (needed.code, second in needed.message) == ("RUN_IS_NEEDED", True)
    warned = refusal(runtime.delete_run, second)
    assert (warned.code, first in warned.message) == ("RUN_HAS_ANCESTORS", True)
    pruned = runtime.prune(keep=1)
    assert (pruned.deleted, [(e.run_id, e.code) for e in pruned.kept]) == ((), [(first, "RUN_IS_NEEDED")])
    third = runtime.resume(first).wait(PATIENCE)
    assert third.cost.cache_hits == 1
    if how == "delete":
        runtime.delete_run(third.run_id, force=True)
    else:
        assert runtime.prune(keep=0).deleted == (third.run_id, second, first)
    assert_empty(root)


def test_prune_goes_by_count_and_age(runtime, root):
    newest, *older = reversed([finish(runtime, ONE).run_id for _ in range(4)])
    assert runtime.prune().candidates == runtime.prune(0, timedelta(hours=1)).candidates == ()
    dry = connect(root).prune(keep=1, dry_run=True)
    assert (list(dry.candidates), dry.deleted, len(ids(runtime))) == (older, (), 4)
    for bad in ({"keep": -1}, {"keep": "3"}, {"older_than": "7d"}, {"older_than": float("nan")}):
        assert refusal(runtime.prune, **bad).code == "BAD_CALL"

    def cli(*arguments):
        return CliRunner().invoke(main, ["--root", str(root), *arguments])

    assert "3 more" in cli("runs", "--limit", "1").stdout
    assert cli("prune", "--older-than", "7").exit_code == 2
    assert "Nothing to delete" in cli("prune", "--keep", "0", "--older-than", "24h").stdout
    assert "Would delete 3 runs" in cli("prune", "--keep", "1", "--dry-run").stdout
    assert json.loads(cli("prune", "--keep", "1", "--older-than", "0s", "--json").stdout)["deleted"] == older
    assert ids(runtime) == [newest]


@pytest.mark.parametrize("file", ["new.txt", "ignored.log"])
def test_unmerged_work_is_kept_unless_forced(host, tmp_path, root, file):
    make_repository(tmp_path, {".gitignore": "*.log\n"})
    runtime = host({"echo": lambda task: str(Path(task.workspace, file).write_text("work"))})
    run = finish(runtime, dialect("return agent('a', {isolation: 'worktree'})"), permissions="write")
    assert [each.code for each in runtime.prune(0).kept] == ["UNMERGED_WORK"]
    assert refusal(runtime.delete_run, run.run_id).code == "UNMERGED_WORK"
    assert list(root.glob(f"worktrees/*/*/{file}"))
    runtime.delete_run(run.run_id, force=True)
    assert_empty(root)
    assert "callboard" not in git(tmp_path, "branch") + git(tmp_path, "worktree", "list")


def test_a_run_whose_work_was_merged_is_pruned(host, tmp_path, root):
    make_repository(tmp_path, {"a.txt": "a"})
    runtime = host({"echo": lambda task: str(Path(task.workspace, "new.txt").write_text("work"))})
    body = "await agent('a', {isolation: 'worktree'}); throw Error('late')"
    run = finish(runtime, dialect(body), permissions="write")
    assert merge(Reader(root), run.run_id, None).merged
    assert runtime.prune(0).deleted == (run.run_id,)
    assert (tmp_path / "new.txt").read_text() == "work"
    assert_empty(root)


def test_a_removal_cut_short_shows_nothing_and_the_next_host_ends_it(host, root, monkeypatch):
    with host() as runtime:
        run_id = finish(runtime, fan_out(10, agent="echo")).run_id
        files = finish(runtime, WITH_FILES).run_id
    reader = Reader(root)
    following = reader.follow(run_id)
    monkeypatch.setattr("callboard.storage.reader._PAGE_BYTES", 1)
    next(following)
    monkeypatch.setattr(writer, "_MOST_ERASED", 2)
    dying = writer.Writer(root, 100)
    dying.tidy(Hide((Removal(run_id), Removal(files))))
    assert not dying.tidy(Erase((run_id,)))
    dying.close()
    assert reader.runs() == []
    for read in (reader.find, reader.brief, reader.launch, reader.snapshot, lambda _: list(following)):
        assert refusal(read, run_id).code == "UNKNOWN_RUN"
    assert refusal(reader.conversation, run_id, "task-1").code == "UNKNOWN_RUN"
    found = diagnose(root, root.parent)
    assert (found.breaches, found.warnings[-1].code) == ((), "REMOVAL_UNFINISHED")
    host()
    assert_empty(root)


def test_space_is_reused(runtime, root):
    sizes = []
    for _ in range(8):
        finish(runtime, dialect("for (let n = 0; n < 10; n++) await agent(n + 'x'.repeat(50000))"))
        assert len(runtime.prune(0).deleted) == 1
        sizes.append((root / "store" / "data.mdb").stat().st_size)
    assert sizes[-1] - sizes[2] < sizes[0] / 2


def test_a_full_store_can_be_pruned(host):
    filler = dialect("for (let n = 0; n < 5; n++) await agent(n + 'x'.repeat(5000))")
    runtime = host(max_store_mb=1)
    assert refusal(lambda: [finish(runtime, filler) for _ in range(100)]).code == "STORE_FULL"
    assert runtime.prune(0).deleted
    assert finish(runtime, filler).status == "completed"


def test_an_earlier_store_gets_indexes_and_then_only_listed_rows_are_read(host, root, monkeypatch):
    (root / "store").mkdir(parents=True)
    sample = Path(__file__).parents[1] / "stores" / "format-1.mdb.gz"
    (root / "store" / "data.mdb").write_bytes(gzip.decompress(sample.read_bytes()))
    reader = Reader(root)
    everything = reader.runs()
    linked = everything[2]
    for _ in ("without indexes", "with them"):
        assert reader.runs(2, skip=1) == everything[1:3]
        assert reader.runs(2, skip=50) == reader.runs(0) == []
        assert reader.successor(linked.resumed_from_run_id) == linked.run_id
        host().close()
    rename_run(root, linked.run_id, "mine")
    decoded, unpack = [], codec.unpack
    monkeypatch.setattr(codec, "unpack", lambda *given: decoded.append(1) or unpack(*given))
    assert (reader.find("last"), reader.find("mine")) == (everything[0].run_id, linked.run_id)
    assert (len(reader.runs(2)), len(decoded)) == (2, 3)
