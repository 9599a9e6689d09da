"""The data root when things go wrong."""

import hashlib
import resource

import lmdb
import pytest

from callboard import Runtime, StorageError
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.runs import dialect, fan_out, finish, git, make_repository

FILLER = dialect("for (let n = 0; n < 500; n++) await agent(n + 'x'.repeat(20000), {label: 'n' + n})")


@pytest.fixture
def data_file(host, tmp_path):
    with host() as runtime:
        finish(runtime, fan_out(200, agent="echo"))
        finish(runtime, dialect("return 'a needle'"))
    return tmp_path / ".callboard" / "store" / "data.mdb"


def newer_format(path):
    with lmdb.open(str(path.parent), max_dbs=16, lib_version=0) as env, env.begin(write=True) as txn:
        txn.put(b"format", b"999", db=env.open_db(b"meta", txn=txn))


@pytest.mark.parametrize(
    ("harm", "code"),
    [
        (newer_format, "STORE_TOO_NEW"),
        (lambda path: path.write_bytes(b"not a database" * 1000), "STORE_DAMAGED"),
        (lambda path: path.write_bytes(path.read_bytes()[:20000]), "STORE_DAMAGED"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "STORE_DAMAGED"),
    ],
)
def test_a_store_that_cannot_be_used_is_named_and_left_alone(data_file, tmp_path, harm, code):
    harm(data_file)
    before = hashlib.sha256(data_file.read_bytes()).digest()
    listed = callboard(tmp_path, "runs")
    assert (listed.status, listed.err.count("\n")) == (2, 1)
    with pytest.raises(StorageError) as refusal:
        Runtime(workspace=tmp_path)
    assert refusal.value.code == code
    assert hashlib.sha256(data_file.read_bytes()).digest() == before


def test_a_changed_byte_is_noticed(data_file, tmp_path):
    data_file.write_bytes(data_file.read_bytes().replace(b"a needle", b"a noodle"))
    with pytest.raises(StorageError) as refusal:
        Reader(tmp_path / ".callboard").runs()
    assert refusal.value.code == "STORE_DAMAGED"


def test_a_full_store_interrupts_the_run_and_keeps_every_result_the_script_saw(host):
    prompts = []
    runtime = host({"echo": lambda task: prompts.append(task.prompt) or "done"}, max_store_mb=1)
    run = runtime.start(source=FILLER)
    with pytest.raises(StorageError, match="max_store_mb") as failure:
        run.wait(PATIENCE)
    assert failure.value.code == "STORE_FULL"
    runtime.close()
    stored = host().get(run.id).snapshot()
    assert stored.status == "interrupted"
    assert stored.total_spawned == len(prompts) > 5
    assert stored.process.counts.completed >= len(prompts) - 1


def test_a_disk_that_takes_no_more_gives_one_message(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (tmp_path / "fill.js").write_text(FILLER)
    done = callboard(tmp_path, "run", "fill.js", "--model", "rehearsal", preexec_fn=limit)
    assert (done.status, done.err.count("Error:")) == (1, 1)
    assert "disk is not full" in done.err
    [stored] = callboard(tmp_path, "runs", "--json").json
    assert stored["status"] == "interrupted"
    assert stored["process"]["counts"]["completed"] > 5


def test_a_root_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "root").write_text("mine")
    with pytest.raises(StorageError) as refusal:
        Runtime(tmp_path / "root", tmp_path)
    assert refusal.value.code == "STORE_UNAVAILABLE"


def test_git_ignores_all_of_the_root_but_its_workflows(runtime, tmp_path):
    make_repository(tmp_path, {"a.txt": "a"})
    (runtime.root / "workflows").mkdir()
    (runtime.root / "workflows" / "mine.js").write_text("")
    assert git(tmp_path, "status", "--porcelain", "-uall") == "?? .callboard/workflows/mine.js\n"
