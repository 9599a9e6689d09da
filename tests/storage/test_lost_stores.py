"""A store that is taken away during a run, and a first run on a full disk."""

import json
import shutil
import subprocess
import sys
import threading

import lmdb
import pytest

from callboard import StorageError, connect
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import REPOSITORY, collect, start
from support.model_server import MODELS
from support.runs import dialect, fan_out, git, make_repository, result_of


def replace_store(project):
    (project / ".callboard" / "store").rename(project / "aside")
    shutil.copytree(project / "aside", project / ".callboard" / "store", ignore=lambda *_: ["lock.mdb"])


LOSSES = {
    "removed": lambda project: shutil.rmtree(project / ".callboard"),
    "moved": lambda project: project.rename(project.with_name("elsewhere")),
    "replaced": replace_store,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_waiting_runs_stop_and_everybody_hears_why(host, gate, tmp_path, loss):
    (project := tmp_path / "project").mkdir()
    runtime = host(workspace=project)
    run = runtime.start(source=fan_out(2))
    gate.wait_for(2)
    remote, following = connect(runtime.root).get(run.id), Reader(runtime.root).follow(run.id)
    next(following)
    LOSSES[loss](project)
    for hear in (
        lambda: run.wait(PATIENCE),
        lambda: remote.wait(PATIENCE),
        lambda: list(run.events()),
        lambda: list(following),
        lambda: runtime.start(source=fan_out(1)),
    ):
        with pytest.raises(StorageError) as raised:
            hear()
        assert raised.value.code == "STORE_REMOVED"
    runtime.close()
    assert runtime.root.exists() == (loss == "replaced")


def test_git_clean_stops_a_command_that_waits_on_its_model(serve, tmp_path):
    answer = threading.Event()
    server = serve(lambda _: answer.wait(PATIENCE) and "late")
    make_repository(tmp_path, {"flow.js": dialect("await agent('one'); return agent('two')")})
    process = start(tmp_path, "run", "flow.js", "--model", MODELS["openai"])
    try:
        server.wait_until(lambda: server.requests)
        git(tmp_path, "clean", "-fdx")
        done = collect(process)
    finally:
        answer.set()
    assert (done.status != 0, len(server.requests)) == (True, 1)
    assert "was removed, replaced or moved" in done.err
    assert not (tmp_path / ".callboard").exists()


def test_a_store_that_was_left_half_made_is_made_again(host, tmp_path):
    (store := tmp_path / ".callboard" / "store").mkdir(parents=True)
    lmdb.Environment(str(store), lib_version=0).close()
    (store / "data.mdb").write_bytes((store / "data.mdb").read_bytes()[:4096])
    assert Reader(store.parent).runs() == []
    assert result_of(host(), dialect("return agent('hello')")) == "hello"


def test_a_first_start_on_a_full_disk_is_a_clear_error_and_leaves_a_usable_root(tmp_path):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    program = REPOSITORY / "tests" / "support" / "faults" / "full_disk.py"
    done = subprocess.run([*private, sys.executable, program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for outcomes in json.loads(done.stdout):
        assert (outcomes[0], outcomes[-1]) == ("STORE_UNAVAILABLE", "opened")
        assert set(outcomes) == {"STORE_UNAVAILABLE", "opened"}
